//! Prometheus metrics. Counters and histograms are per process; gauges describe the whole installation.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder};

const DURATION_BUCKETS_SECONDS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];

pub static OUTCOMES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_counter("payonce_operations_total", "Operations that reached a status.", &["vendor", "kind", "status"])
});
pub static VENDOR_CALLS: LazyLock<HistogramVec> = LazyLock::new(|| {
    register_histogram(
        "payonce_vendor_call_duration_seconds",
        "Duration of vendor calls.",
        &["vendor", "purpose", "outcome"],
    )
});
pub static REJECTED_VENDOR_WEBHOOKS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_counter(
        "payonce_vendor_webhooks_rejected_total",
        "Vendor webhooks that were rejected.",
        &["vendor", "reason"],
    )
});
pub static UNMATCHED_VENDOR_WEBHOOKS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_counter(
        "payonce_vendor_webhooks_unmatched_total",
        "Vendor webhooks that matched no operation on arrival.",
        &["vendor"],
    )
});
pub static REQUESTS: LazyLock<HistogramVec> = LazyLock::new(|| {
    register_histogram(
        "payonce_http_request_duration_seconds",
        "Duration of HTTP requests.",
        &["method", "route", "status"],
    )
});
pub static UNDECODABLE_ROWS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_counter(
        "payonce_undecodable_rows_total",
        "Reads that skipped a row which this release cannot decode.",
        &["table"],
    )
});

pub fn register_counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register_metric(prometheus::default_registry(), IntCounterVec::new(Opts::new(name, help), labels))
}

pub fn register_histogram(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    let options = HistogramOpts::new(name, help).buckets(DURATION_BUCKETS_SECONDS.into());
    register_metric(prometheus::default_registry(), HistogramVec::new(options, labels))
}

fn register_metric<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let result = metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    result.expect("metric names are valid, unique constants")
}

/// The gauges of one scrape. They are recreated for each scrape, so no stale series is exported.
#[derive(Default)]
pub struct Scrape(Registry);

impl Scrape {
    pub fn register_gauge(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        register_metric(&self.0, GaugeVec::new(Opts::new(name, help), labels))
    }

    pub fn encode_text(&self) -> String {
        let families = [prometheus::gather(), self.0.gather()].concat();
        TextEncoder::new().encode_to_string(&families).expect("gathered families are never empty")
    }
}

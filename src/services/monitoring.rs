//! Readiness, the installation's Prometheus gauges, and the statistics of the console's overview.

use std::time::{Duration, Instant};

use strum::VariantArray;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::vendors::VendorService;
use super::{Error, Result, VendorStatus};
use crate::domain::Timestamp;
use crate::pipeline::run_hedged;
use crate::store::{ActivityBucket, Store, UnknownTotal};
use crate::telemetry::metrics::Scrape;

/// Bounds the rate of queries, however many probes arrive.
const MIN_READINESS_INTERVAL: Duration = Duration::from_millis(50);
/// Below the usual timeouts of probes and scrapes.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct MonitoringService {
    store: Store,
    vendors: VendorService,
    stopping: CancellationToken,
    /// The last check and the time at which it ended. Locked during a check, so that concurrent probes share one.
    readiness: Mutex<Option<(Result<()>, Instant)>>,
}

impl MonitoringService {
    pub fn new(store: &Store, vendors: VendorService, stopping: CancellationToken) -> Self {
        Self { store: store.clone(), vendors, stopping, readiness: Mutex::default() }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Fails unless the database accepts writes.
    pub async fn check_database(&self) -> Result<()> {
        self.get_readiness(Duration::ZERO).await
    }

    /// Returns the result of a check that ended at most `max_age` before this call.
    async fn get_readiness(&self, max_age: Duration) -> Result<()> {
        let (arrived_at, mut readiness) = (Instant::now(), self.readiness.lock().await);
        match &*readiness {
            Some((result, checked_at)) if *checked_at + max_age > arrived_at => return result.clone(),
            Some((_, checked_at)) => tokio::time::sleep_until((*checked_at + MIN_READINESS_INTERVAL).into()).await,
            None => {}
        }
        let check = timeout(DATABASE_TIMEOUT, run_hedged(|| self.store.database.check_writable())).await;
        let result = check.map_or(Err(Error::Unavailable), |result| Ok(result?));
        readiness.insert((result, Instant::now())).0.clone()
    }

    pub async fn list_activity(&self, start: Timestamp, bucket_width: Duration) -> Result<Vec<ActivityBucket>> {
        Ok(self.store.activity.list_activity(start, bucket_width).await?)
    }

    pub async fn list_unknown_totals(&self) -> Result<Vec<UnknownTotal>> {
        Ok(self.store.queue_counts.list_unknown_totals().await?)
    }

    /// Returns Prometheus's text format. If the database cannot be read, omits the installation's gauges.
    pub async fn render_metrics(&self) -> String {
        let scrape = Scrape::default();
        let (gauges, readiness) = tokio::join!(
            timeout(DATABASE_TIMEOUT, self.add_installation_gauges(&scrape)),
            self.get_readiness(MIN_READINESS_INTERVAL)
        );
        let is_up = matches!(gauges, Ok(Ok(()))) && readiness.is_ok();
        let help = "1 if this replica can read the installation's gauges and the database accepts writes.";
        scrape.register_gauge("payonce_database_up", help, &[]).with_label_values::<&str>(&[]).set(is_up.into());
        scrape.encode_text()
    }

    async fn add_installation_gauges(&self, scrape: &Scrape) -> Result<()> {
        let now = self.store.now();
        add_vendor_gauges(scrape, &self.vendors.list_vendors().await?, now);

        let (exception_counts, alert_counts) =
            tokio::try_join!(self.store.exceptions.count_open_exceptions(), self.store.alerts.count_open_alerts())?;
        add_count_gauge(
            scrape,
            "payonce_open_exceptions",
            "Exceptions that wait for a person.",
            "reason",
            &exception_counts,
        );
        add_count_gauge(scrape, "payonce_open_alerts", "Alerts that are open.", "kind", &alert_counts);

        let help = "The age of the oldest event that a webhook endpoint has not been sent yet.";
        let lag = scrape.register_gauge("payonce_webhook_lag_seconds", help, &["endpoint"]);
        for (endpoint_id, event_id) in self.store.webhook_leases.list_first_pending_events().await? {
            let age = event_id.map_or(0.0, |id| now.duration_since(id.time()).as_secs_f64());
            lag.with_label_values(&[endpoint_id.to_string()]).set(age);
        }
        Ok(())
    }
}

fn add_vendor_gauges(scrape: &Scrape, vendors: &[VendorStatus], now: Timestamp) {
    let add_gauge = |name, help, get_value: &dyn Fn(&VendorStatus) -> f64| {
        let gauge = scrape.register_gauge(name, help, &["vendor"]);
        vendors.iter().for_each(|vendor| gauge.with_label_values(&[&vendor.state.name]).set(get_value(vendor)));
    };
    add_gauge("payonce_backlog", "Operations in a call or waiting for one.", &|vendor| vendor.backlog.waiting as f64);
    add_gauge("payonce_backlog_age_seconds", "The age of the oldest operation in the backlog.", &|vendor| {
        vendor.backlog.oldest_created_at.map_or(0.0, |created_at| now.duration_since(created_at).as_secs_f64())
    });
    add_gauge("payonce_unknown_operations", "Operations that may have moved money.", &|vendor| {
        vendor.backlog.unknown as f64
    });
    add_gauge("payonce_polled_operations", "Operations that are looked up periodically.", &|vendor| {
        vendor.backlog.polling as f64
    });
    add_gauge("payonce_circuit_open", "1 while the circuit is open.", &|vendor| vendor.state.circuit.is_open().into());
    add_gauge("payonce_vendor_paused", "1 while the vendor is paused.", &|vendor| {
        vendor.state.paused_by.is_some().into()
    });
}

/// Adds a series for every variant of `T`, so that a zero is reported instead of being absent.
fn add_count_gauge<T>(scrape: &Scrape, name: &str, help: &str, label: &str, counts: &[(T, i64)])
where
    T: Copy + PartialEq + VariantArray + Into<&'static str>,
{
    let gauge = scrape.register_gauge(name, help, &[label]);
    for variant in T::VARIANTS {
        let count = counts.iter().find(|(counted, _)| counted == variant).map_or(0, |(_, count)| *count);
        gauge.with_label_values(&[(*variant).into()]).set(count as f64);
    }
}

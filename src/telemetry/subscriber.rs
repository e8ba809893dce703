//! The `tracing` subscriber. Events go to the log only, and spans go to the exporter only.

use opentelemetry_sdk::trace::SdkTracer;
use tracing::level_filters::LevelFilter;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;

use super::logs::LogSettings;

/// Without a `tracer`, every span is disabled at its call site and its fields are not evaluated.
pub fn build_subscriber(settings: &LogSettings, tracer: Option<SdkTracer>) -> impl Subscriber + Send + Sync + use<> {
    let span_level = if tracer.is_some() { LevelFilter::INFO } else { LevelFilter::OFF };
    let max_level = span_level.max(settings.level.into());
    let log_targets = settings.build_targets();
    let is_enabled = move |metadata: &Metadata<'_>| {
        if metadata.is_span() {
            *metadata.level() <= span_level && metadata.target().starts_with("payonce")
        } else {
            log_targets.would_enable(metadata.target(), metadata.level())
        }
    };
    let span_layer = tracer.map(|tracer| {
        tracing_opentelemetry::layer()
            .with_tracer(tracer)
            // Context activation starts a span when it is entered, after which its parent cannot be set.
            .with_context_activation(false)
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(filter_fn(|metadata| metadata.is_span()).with_max_level_hint(max_level))
    });
    let log_filter = filter_fn(|metadata| !metadata.is_span()).with_max_level_hint(max_level);
    // Levels are filtered globally: after a library's `log_enabled!` check, a per-layer filter can drop the next event.
    tracing_subscriber::registry()
        .with(settings.build_layer().with_filter(log_filter))
        .with(span_layer)
        .with(filter_fn(is_enabled).with_max_level_hint(max_level))
}

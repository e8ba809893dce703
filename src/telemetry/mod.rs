//! Logs, metrics and traces. Callers must not pass secrets, payment method tokens or request bodies to this module.

mod exporter;
pub mod logs;
pub mod metrics;
mod subscriber;
pub mod traces;

pub use exporter::Exporter;
use logs::LogSettings;
use tracing_subscriber::util::SubscriberInitExt;

/// Installs the global `tracing` subscriber, and starts the span exporter if one is configured. Call it outside the
/// async runtime, because the exporter uses a blocking HTTP client.
pub fn init(settings: &LogSettings) -> anyhow::Result<Option<Exporter>> {
    // The global subscriber needs the exporter, which logs its configuration warnings while it is being built.
    let exporter = tracing::subscriber::with_default(subscriber::build_subscriber(settings, None), Exporter::from_env)?;
    let tracer = exporter.as_ref().map(|exporter| traces::TRACER.get_or_init(|| exporter.create_tracer()).clone());
    subscriber::build_subscriber(settings, tracer).try_init()?;
    Ok(exporter)
}

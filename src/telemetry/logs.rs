//! Structured logs, written to standard error.

use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Layer, Registry};

use crate::domain::string_enum;

/// The `[log]` settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    pub level: Level,
    pub format: Format,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self { level: Level::Info, format: Format::Json }
    }
}

string_enum! {
    pub enum Level { Error, Warn, Info, Debug }
}

string_enum! {
    pub enum Format { Json, Text }
}

impl From<Level> for LevelFilter {
    fn from(level: Level) -> Self {
        match level {
            Level::Error => Self::ERROR,
            Level::Warn => Self::WARN,
            Level::Info => Self::INFO,
            Level::Debug => Self::DEBUG,
        }
    }
}

impl LogSettings {
    /// Libraries log at `warn` at most, because their debug output can contain headers and bodies.
    pub(super) fn build_targets(&self) -> Targets {
        Targets::new()
            .with_default(self.level.min(Level::Warn))
            .with_target("sqlx", Level::Error)
            .with_target("payonce", self.level)
    }

    pub(super) fn build_layer(&self) -> Box<dyn Layer<Registry> + Send + Sync> {
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false);
        // The layer reports a failed write with `eprintln!`, which panics if standard error is closed.
        let layer = layer.log_internal_errors(false);
        match self.format {
            Format::Json => layer.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
            Format::Text => layer.boxed(),
        }
    }
}

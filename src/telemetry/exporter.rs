//! The OTLP span exporter, configured by the standard `OTEL_*` environment variables.

use anyhow::anyhow;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

const ENDPOINT_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];

/// Flushes the buffered spans when dropped.
pub struct Exporter(SdkTracerProvider);

impl Exporter {
    /// Returns `None` if no endpoint is set or export is disabled.
    pub(super) fn from_env() -> anyhow::Result<Option<Self>> {
        let has_endpoint = ENDPOINT_VARIABLES.into_iter().any(|name| !read_variable(name).is_empty());
        let is_disabled = read_variable("OTEL_SDK_DISABLED").eq_ignore_ascii_case("true")
            || read_variable("OTEL_TRACES_EXPORTER").eq_ignore_ascii_case("none");
        if !has_endpoint || is_disabled {
            return Ok(None);
        }
        let has_service_name = !read_variable("OTEL_SERVICE_NAME").is_empty()
            || read_variable("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=");
        let resource =
            if has_service_name { Resource::builder() } else { Resource::builder().with_service_name("payonce") };
        let exporter = SpanExporter::builder().with_http().build();
        let exporter = exporter.map_err(|error| anyhow!(redact_endpoints(error.to_string())))?;
        Ok(Some(Self(
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build(),
        )))
    }

    pub(super) fn create_tracer(&self) -> SdkTracer {
        self.0.tracer("payonce")
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::warn!(%error, "failed to flush buffered spans at shutdown");
        }
    }
}

fn read_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default().trim().into()
}

/// The library's error quotes an invalid endpoint URL, which can contain credentials.
fn redact_endpoints(message: String) -> String {
    let endpoints = ENDPOINT_VARIABLES.into_iter().map(read_variable).filter(|endpoint| !endpoint.is_empty());
    endpoints.fold(message, |message, endpoint| message.replace(&endpoint, "[redacted]"))
}

//! Health probes and the metrics endpoint.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa_axum::routes;

use super::openapi::security::authorized_route;
use super::{Routes, ServicesState};
use crate::http::auth::MetricsKey;
use crate::http::problem::{Code, Problem, Result};

pub fn build_routes() -> Routes {
    Routes::new().routes(routes!(check_health)).routes(routes!(check_readiness)).routes(authorized_route!(read_metrics))
}

/// Liveness
#[utoipa::path(get, path = "/healthz", tag = "Health", security(()),
    responses((status = OK, description = "The process is up.", body = String, content_type = "text/plain", example = "ok")))]
async fn check_health() -> &'static str {
    "ok"
}

/// Readiness
///
/// Checks that the database accepts writes. Vendors are not checked, because payments are accepted during a vendor outage.
#[utoipa::path(get, path = "/readyz", tag = "Health", security(()),
    responses((status = OK, description = "Requests can be served.", body = String, content_type = "text/plain", example = "ok")))]
async fn check_readiness(State(services): ServicesState) -> Result<&'static str> {
    if services.monitoring.is_stopping() {
        return Err(Problem::new(Code::Overloaded, "This replica is shutting down."));
    }
    services.monitoring.check_database().await?;
    Ok("ok")
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "Health",
    responses((status = OK, description = "Prometheus's text format.", body = String, content_type = "text/plain")))]
async fn read_metrics(State(services): ServicesState, _: MetricsKey) -> impl IntoResponse {
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], services.monitoring.render_metrics().await)
}

//! The CSV export of operations.

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::openapi::security::authorized_route;
use super::{Routes, ServicesState};
use crate::http::auth::AnyKey;
use crate::http::problem::{Code, Problem, Result};
use crate::services::Period;

pub fn build_routes() -> Routes {
    Routes::new().routes(authorized_route!(export_operations))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct PeriodQuery {
    /// The first day or month, in UTC, or an RFC 3339 time.
    #[param(example = "2027-01-01", required = true)]
    #[serde(default)]
    from: String,
    /// The last day or month (inclusive), or an RFC 3339 time (exclusive).
    #[param(example = "2027-01-31", required = true)]
    #[serde(default)]
    to: String,
}

/// Export a period as CSV
///
/// One row per operation that became final in the period, and one per correction. Over any periods, `signed_amount`
/// sums to the captured amount minus the refunded amount. An app gets only its own rows. If the export fails while
/// streaming, the connection is closed before the end of the body.
#[utoipa::path(get, path = "/v1/export", tag = "Events", params(PeriodQuery),
    responses((status = OK, description = "The file, streamed.", body = String, content_type = "text/csv")))]
async fn export_operations(
    State(services): ServicesState,
    AnyKey(caller): AnyKey,
    query: Result<Query<PeriodQuery>, QueryRejection>,
) -> Result<Response> {
    let query = query.map_err(|_| {
        Problem::new(Code::InvalidRequest, "The query must contain `from` and `to` once each, and no other parameter.")
    })?;
    let export = services.export.export_period(caller.app().cloned(), Period::parse(&query.from, &query.to)?).await?;
    Ok((export.headers, Body::from_stream(export.body)).into_response())
}

//! Listing operational alerts.

use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;

use super::fields::EnumValue;
use super::openapi::security::authorized_route;
use super::{Routes, ServicesState};
use crate::http::auth::OperatorOrViewerKey;
use crate::http::pagination::{List, ListQuery, Pagination, build_list_response};
use crate::http::problem::Result;
use crate::resources::{Alert, ResolutionStatus};
use crate::store::AlertFilter;

pub fn build_routes() -> Routes {
    Routes::new().routes(authorized_route!(list_alerts))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct AlertQuery {
    #[param(value_type = Option<ResolutionStatus>, nullable = false)]
    status: Option<EnumValue<ResolutionStatus>>,
}

/// List alerts, newest first
///
/// Operational problems: a vendor outage, rejected vendor credentials, an old backlog or a failing webhook endpoint.
#[utoipa::path(get, path = "/v1/alerts", tag = "Operations", params(AlertQuery, Pagination),
    responses((status = OK, description = "A page of results.", body = List<Alert>)))]
async fn list_alerts(
    State(services): ServicesState,
    _: OperatorOrViewerKey,
    ListQuery(filter, pagination): ListQuery<AlertQuery>,
) -> Result<Response> {
    let filter = AlertFilter { is_open: filter.status.map(|status| status.0 == ResolutionStatus::Open) };
    let after = pagination.parse_cursor(|id| id.strip_prefix(Alert::ID_PREFIX)?.parse().ok())?;
    Ok(build_list_response(&services.alerts.list_alerts(&filter, after, pagination.limit).await?, Alert::from))
}

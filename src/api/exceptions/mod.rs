//! Listing and reading exceptions. Operator actions are in `actions`.

mod actions;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::fields::{EnumValue, Label, PaymentId, VendorName};
use super::openapi::security::authorized_route;
use super::{Routes, ServicesState};
use crate::domain::Reason;
use crate::http::auth::OperatorOrViewerKey;
use crate::http::pagination::{List, ListQuery, Pagination, build_list_response};
use crate::http::path::PathParam;
use crate::http::problem::Result;
use crate::resources::{Exception, ResolutionStatus};
use crate::services::Services;
use crate::store::{self, ExceptionOrder, StoredException};

pub fn build_routes() -> Routes {
    Routes::new()
        .routes(authorized_route!(list_exceptions))
        .routes(authorized_route!(read_exception))
        .merge(actions::build_routes())
}

/// All specified fields must match.
#[derive(Deserialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ExceptionFilter {
    /// A bulk action accepts only `open`.
    #[param(value_type = Option<ResolutionStatus>, nullable = false)]
    #[schema(value_type = Option<ResolutionStatus>)]
    status: Option<EnumValue<ResolutionStatus>>,
    /// The payment's own exceptions, and those of its refunds, captures and cancels.
    #[param(value_type = Option<String>, nullable = false)]
    #[schema(value_type = Option<String>)]
    payment_id: Option<PaymentId>,
    #[param(value_type = Option<Reason>, nullable = false)]
    #[schema(value_type = Option<Reason>)]
    reason: Option<EnumValue<Reason>>,
    #[param(value_type = Option<String>, nullable = false)]
    #[schema(value_type = Option<String>)]
    assignee: Option<Label>,
    #[param(value_type = Option<String>, nullable = false)]
    #[schema(value_type = Option<String>)]
    vendor: Option<VendorName>,
    /// The sort order of a list. A bulk action always processes the oldest first.
    #[param(value_type = Option<ExceptionOrder>, inline, nullable = false)]
    #[schema(value_type = Option<ExceptionOrder>)]
    sort: Option<EnumValue<ExceptionOrder>>,
}

impl From<ExceptionFilter> for store::ExceptionFilter {
    fn from(filter: ExceptionFilter) -> Self {
        Self {
            is_open: filter.status.map(|status| status.0 == ResolutionStatus::Open),
            payment_id: filter.payment_id.map(|id| id.0),
            reason: filter.reason.map(|reason| reason.0),
            assignee: filter.assignee.map(|assignee| assignee.0),
            vendor: filter.vendor.map(|vendor| vendor.0.to_string()),
        }
    }
}

/// List exceptions, oldest first
#[utoipa::path(get, path = "/v1/exceptions", tag = "Exceptions", params(ExceptionFilter, Pagination),
    responses((status = OK, description = "A page of results.", body = List<Exception>)))]
async fn list_exceptions(
    State(services): ServicesState,
    _: OperatorOrViewerKey,
    ListQuery(filter, pagination): ListQuery<ExceptionFilter>,
) -> Result<Response> {
    let (order, after) =
        (filter.sort.as_ref().map(|order| order.0).unwrap_or_default(), pagination.parse_cursor(|id| id.parse().ok())?);
    let page = services.exceptions.list_exceptions(&filter.into(), order, after, pagination.limit).await?;
    Ok(build_list_response(&page, |stored| build_resource(&services, stored)))
}

/// Read an exception
#[utoipa::path(get, path = "/v1/exceptions/{id}", tag = "Exceptions", params(("id" = String, Path)),
    responses((status = OK, description = "The exception.", body = Exception)))]
async fn read_exception(State(services): ServicesState, _: OperatorOrViewerKey, id: PathParam) -> Result<Response> {
    let stored = services.exceptions.get_exception(id.parse_id("exception")?).await?;
    Ok(Json(build_resource(&services, &stored)).into_response())
}

fn build_resource<'a>(services: &Services, stored: &'a StoredException) -> Exception<'a> {
    Exception::new(&stored.exception, &stored.operation, services.now())
}

//! Vendor status, and pausing and resuming a vendor.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;

use super::openapi::security::authorized_route;
use super::{Routes, ServicesState};
use crate::domain::circuit::Phase;
use crate::domain::{Timestamp, string_enum};
use crate::http::auth::{OperatorKey, OperatorOrViewerKey};
use crate::http::pagination::{EmptyParams, List, ListQuery, Pagination, build_list_response};
use crate::http::path::PathParam;
use crate::http::problem::Result;
use crate::services::{Services, VendorStatus};
use crate::store::Page;

pub fn build_routes() -> Routes {
    Routes::new()
        .routes(authorized_route!(list_vendors))
        .routes(authorized_route!(pause_vendor))
        .routes(authorized_route!(resume_vendor))
}

string_enum! {
    /// `open`: the vendor is unavailable and only probe calls are sent. `recovering`: calls are ramping up.
    pub enum CircuitState { Closed, Open, Recovering }
}

#[derive(Serialize, ToSchema)]
struct Vendor {
    /// The same as `name`.
    #[schema(example = "acme")]
    id: String,
    #[schema(example = "vendor")]
    object: &'static str,
    #[schema(example = "acme")]
    name: String,
    /// False if the vendor was removed from the settings but still has open operations.
    configured: bool,
    circuit: CircuitState,
    paused: bool,
    #[schema(required)]
    paused_by: Option<String>,
    /// The number of operations with a vendor call in flight or queued, including polls that are over 5 seconds late.
    #[schema(example = 12)]
    backlog: i64,
    /// The age of the oldest operation in the backlog.
    #[schema(required, example = 3)]
    oldest_age_seconds: Option<u64>,
    /// The number of operations with the status `unknown`, which may have moved money.
    unknown: i64,
    /// The number of operations that are looked up periodically, such as those that the vendor is processing.
    polling: i64,
}

impl Vendor {
    fn new(VendorStatus { state, backlog, is_configured }: &VendorStatus, now: Timestamp) -> Self {
        Self {
            id: state.name.to_string(),
            object: "vendor",
            name: state.name.to_string(),
            configured: *is_configured,
            circuit: match state.circuit.phase {
                Phase::Closed => CircuitState::Closed,
                Phase::Open { .. } => CircuitState::Open,
                Phase::Recovering { .. } => CircuitState::Recovering,
            },
            paused: state.paused_by.is_some(),
            paused_by: state.paused_by.as_deref().map(String::from),
            backlog: backlog.waiting,
            oldest_age_seconds: backlog.oldest_created_at.map(|created| now.duration_since(created).as_secs()),
            unknown: backlog.unknown,
            polling: backlog.polling,
        }
    }
}

/// List vendors, by name
#[utoipa::path(get, path = "/v1/vendors", tag = "Operations", params(Pagination),
    responses((status = OK, description = "A page of results.", body = List<Vendor>)))]
async fn list_vendors(
    State(services): ServicesState,
    _: OperatorOrViewerKey,
    ListQuery(EmptyParams {}, pagination): ListQuery<EmptyParams>,
) -> Result<Response> {
    let after = pagination.parse_cursor(|name| Some(name.to_owned()))?.unwrap_or_default();
    let vendors = services.vendors.list_vendors().await?.into_iter().filter(|vendor| *vendor.state.name > *after);
    Ok(build_list_response(&Page::new(vendors, pagination.limit), |vendor| Vendor::new(vendor, services.now())))
}

/// Pause a vendor
///
/// After this request returns, no replica starts another send. Payments are still accepted, and stay queued until they
/// expire.
#[utoipa::path(post, path = "/v1/vendors/{name}/pause", tag = "Operations", params(("name" = String, Path, example = "acme")),
    responses((status = OK, description = "The updated vendor.", body = Vendor)))]
async fn pause_vendor(
    State(services): ServicesState,
    OperatorKey(operator): OperatorKey,
    PathParam(name): PathParam,
) -> Result<Json<Vendor>> {
    set_paused(&services, &name, Some(&operator.name)).await
}

/// Resume a vendor
#[utoipa::path(post, path = "/v1/vendors/{name}/resume", tag = "Operations", params(("name" = String, Path, example = "acme")),
    responses((status = OK, description = "The updated vendor.", body = Vendor)))]
async fn resume_vendor(
    State(services): ServicesState,
    _: OperatorKey,
    PathParam(name): PathParam,
) -> Result<Json<Vendor>> {
    set_paused(&services, &name, None).await
}

async fn set_paused(services: &Services, name: &str, paused_by: Option<&str>) -> Result<Json<Vendor>> {
    let name = name.to_lowercase();
    services.vendors.set_paused(&name, paused_by).await?;
    Ok(Json(Vendor::new(&services.vendors.get_vendor(&name).await?, services.now())))
}

//! Inbound webhooks from vendors.

use axum::extract::{FromRequest, Request, State};
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::openapi::security::authorized_route;
use super::{Routes, ServicesState};
use crate::http::auth::OperatorOrViewerKey;
use crate::http::body::RawBody;
use crate::http::connections::get_connection;
use crate::http::pagination::{EmptyParams, List, ListQuery, Pagination, build_list_response};
use crate::http::path::PathParam;
use crate::http::problem::Result;
use crate::resources::Time;
use crate::store::VendorWebhook;

/// Above the default limit, because a vendor's event contains the whole object and some vendors batch events.
const MAX_WEBHOOK_BYTES: usize = 512 * 1024;

pub fn build_routes() -> Routes {
    Routes::new().routes(routes!(receive_vendor_webhook)).routes(authorized_route!(list_unmatched_webhooks))
}

/// Receive a vendor's webhook
///
/// Called by the vendor. It requires no API key: the signature is verified with the vendor's `webhook_secret`.
#[utoipa::path(post, path = "/v1/vendors/{name}/webhook", tag = "Operations", security(()),
    params(("name" = String, Path, example = "acme")), request_body(content = Object, description = "In the vendor's own format."),
    responses((status = OK, description = "Committed.", body = String, content_type = "text/plain")))]
async fn receive_vendor_webhook(
    State(services): ServicesState,
    PathParam(name): PathParam,
    request: Request,
) -> Result<&'static str> {
    let connector = services.vendor_webhooks.get_connector(&name.to_lowercase())?;
    let (headers, connection) = (request.headers().clone(), get_connection(request.extensions()).clone());
    let RawBody(body) = RawBody::<MAX_WEBHOOK_BYTES>::from_request(request, &()).await?;
    let events = services.vendor_webhooks.verify_webhook(connector, &headers, &body)?;
    connection.start_request(services.admission.admit_vendor(connector.name(), body.len())?);
    Ok(services.vendor_webhooks.apply_events(connector, events).await?)
}

/// A vendor webhook that matches no operation.
#[derive(Serialize, ToSchema)]
struct UnmatchedWebhook<'a> {
    #[schema(example = "vwh_5a1f0c3e9b2d4e6f8a7c1d0b2e3f4a5c")]
    id: String,
    #[schema(example = "unmatched_webhook")]
    object: &'static str,
    #[schema(example = "acme")]
    vendor: &'a str,
    event_id: &'a str,
    event_type: &'a str,
    #[schema(required)]
    vendor_transaction_id: Option<&'a str>,
    summary: &'a str,
    received_at: Time,
}

impl<'a> From<&'a VendorWebhook> for UnmatchedWebhook<'a> {
    fn from(webhook: &'a VendorWebhook) -> Self {
        Self {
            id: format!("vwh_{}", webhook.id.simple()),
            object: "unmatched_webhook",
            vendor: &webhook.vendor,
            event_id: &webhook.event_id,
            event_type: &webhook.event_type,
            vendor_transaction_id: webhook.vendor_transaction_id.as_deref(),
            summary: &webhook.summary,
            received_at: Time(webhook.received_at),
        }
    }
}

/// List unmatched vendor webhooks, newest first
#[utoipa::path(get, path = "/v1/unmatched-webhooks", tag = "Operations", params(Pagination),
    responses((status = OK, description = "A page of results.", body = List<UnmatchedWebhook>)))]
async fn list_unmatched_webhooks(
    State(services): ServicesState,
    _: OperatorOrViewerKey,
    ListQuery(EmptyParams {}, pagination): ListQuery<EmptyParams>,
) -> Result<Response> {
    let after = pagination.parse_cursor(|id| id.strip_prefix("vwh_")?.parse().ok())?;
    Ok(build_list_response(
        &services.vendor_webhooks.list_unmatched_webhooks(after, pagination.limit).await?,
        UnmatchedWebhook::from,
    ))
}

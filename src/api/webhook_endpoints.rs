//! Webhook endpoints, their secrets and their deliveries.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::fields::{EnumValue, Parsed, Time};
use super::openapi::security::authorized_route;
use super::{Routes, ServicesState};
use crate::domain::EventType;
use crate::http::auth::{AnyKey, AppOrOperatorKey};
use crate::http::body::{JsonBody, OptionalJsonBody};
use crate::http::pagination::{EmptyParams, List, ListQuery, Pagination, build_list_response};
use crate::http::path::PathParam;
use crate::http::problem::{Code, Problem, Result};
use crate::resources::{WebhookDelivery, WebhookEndpoint, is_owner};
use crate::services::{DeliveryFilter, NewEndpoint};
use crate::store::{ApiKey, DeliveryStatus, Endpoint, EventId};
use crate::webhooks;

const RESOURCE_NAME: &str = "webhook endpoint";
const DEFAULT_SECRET_OVERLAP: Duration = Duration::from_hours(24);

pub fn build_routes() -> Routes {
    Routes::new()
        .routes(authorized_route!(create_webhook_endpoint))
        .routes(authorized_route!(list_webhook_endpoints))
        .routes(authorized_route!(read_webhook_endpoint))
        .routes(authorized_route!(delete_webhook_endpoint))
        .routes(authorized_route!(rotate_webhook_secret))
        .routes(authorized_route!(list_webhook_deliveries))
        .routes(authorized_route!(redeliver_webhooks))
}

fn build_response_with_secret<'a>(endpoint: &'a Endpoint, caller: &ApiKey) -> Json<WebhookEndpoint<'a>> {
    Json(WebhookEndpoint::new(endpoint, caller).with_secret(webhooks::encode_newest_secret(endpoint)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"url": "https://shop.example/webhooks", "events": ["payment.succeeded", "payment.failed"]}))]
struct NewWebhookEndpoint {
    /// Must be a public HTTPS URL, unless the setting `webhooks.allow_networks` includes its address.
    #[schema(max_length = 2048)]
    url: String,
    /// The event types to deliver. Defaults to all types.
    #[schema(value_type = Option<Vec<String>>, min_items = 1)]
    events: Option<Vec<Parsed<EventType>>>,
    /// Sent with each delivery, and never returned by the API. At most 20 headers and 8 KiB in total.
    headers: Option<BTreeMap<String, String>>,
}

/// Create a webhook endpoint
///
/// An app's endpoint gets that app's events; an operator's gets `exception.*` and `alert.*`. Each is delivered at least
/// once, in no fixed order, signed as in Standard Webhooks. Store the `secret`: it is returned only once.
#[utoipa::path(post, path = "/v1/webhook-endpoints", tag = "Webhooks", request_body = NewWebhookEndpoint,
    responses((status = CREATED, description = "The endpoint, with its secret.", body = WebhookEndpoint)))]
async fn create_webhook_endpoint(
    State(services): ServicesState,
    AppOrOperatorKey(caller): AppOrOperatorKey,
    JsonBody(request): JsonBody<NewWebhookEndpoint>,
) -> Result<Response> {
    let request = NewEndpoint {
        app: caller.app().cloned(),
        url: request.url,
        types: request.events.map(|types| types.into_iter().map(|event_type| event_type.0).collect()),
        headers: request.headers.unwrap_or_default(),
    };
    let endpoint = services.webhook_endpoints.create_endpoint(request).await?;
    let location = [(LOCATION, format!("/v1/webhook-endpoints/{}", endpoint.id))];
    Ok((StatusCode::CREATED, location, build_response_with_secret(&endpoint, &caller)).into_response())
}

/// List webhook endpoints, newest first
///
/// An app lists its own endpoints; operators and viewers list all endpoints.
#[utoipa::path(get, path = "/v1/webhook-endpoints", tag = "Webhooks", params(Pagination),
    responses((status = OK, description = "A page of results.", body = List<WebhookEndpoint>)))]
async fn list_webhook_endpoints(
    State(services): ServicesState,
    AnyKey(caller): AnyKey,
    ListQuery(_, pagination): ListQuery<EmptyParams>,
) -> Result<Response> {
    let after = pagination.parse_cursor(|id| id.parse().ok())?;
    let page = services.webhook_endpoints.list_endpoints(caller.app(), after, pagination.limit).await?;
    Ok(build_list_response(&page, |endpoint| WebhookEndpoint::new(endpoint, &caller)))
}

/// Read a webhook endpoint
#[utoipa::path(get, path = "/v1/webhook-endpoints/{id}", tag = "Webhooks", params(("id" = String, Path)),
    responses((status = OK, description = "The endpoint.", body = WebhookEndpoint)))]
async fn read_webhook_endpoint(
    State(services): ServicesState,
    AnyKey(caller): AnyKey,
    id: PathParam,
) -> Result<Response> {
    Ok(Json(WebhookEndpoint::new(
        &services.webhook_endpoints.get_endpoint(caller.app(), id.parse_id(RESOURCE_NAME)?).await?,
        &caller,
    ))
    .into_response())
}

/// Delete a webhook endpoint
///
/// Discards its pending retries and resolves its alert. An operator may delete any endpoint.
#[utoipa::path(delete, path = "/v1/webhook-endpoints/{id}", tag = "Webhooks", params(("id" = String, Path)),
    responses((status = NO_CONTENT, description = "The endpoint was deleted.")))]
async fn delete_webhook_endpoint(
    State(services): ServicesState,
    AppOrOperatorKey(caller): AppOrOperatorKey,
    id: PathParam,
) -> Result<StatusCode> {
    services
        .webhook_endpoints
        .delete_endpoint(&services.webhook_endpoints.get_endpoint(caller.app(), id.parse_id(RESOURCE_NAME)?).await?)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SecretRotation {
    /// How long deliveries are also signed with the previous secrets. Use 0 if a secret has leaked.
    #[schema(maximum = 604800, default = 86400)]
    overlap_seconds: Option<u32>,
}

/// Rotate an endpoint's secret
///
/// During the overlap each delivery has a signature for each secret, so the receiver can switch secrets at any time.
#[utoipa::path(post, path = "/v1/webhook-endpoints/{id}/rotate-secret", tag = "Webhooks", params(("id" = String, Path)),
    request_body = Option<SecretRotation>,
    responses((status = OK, description = "The endpoint, with its new secret.", body = WebhookEndpoint)))]
async fn rotate_webhook_secret(
    State(services): ServicesState,
    AppOrOperatorKey(caller): AppOrOperatorKey,
    id: PathParam,
    OptionalJsonBody(rotation): OptionalJsonBody<SecretRotation>,
) -> Result<Response> {
    let endpoint = services.webhook_endpoints.get_endpoint(caller.app(), id.parse_id(RESOURCE_NAME)?).await?;
    // Only the owner may get the secret, because it allows forging a `payment.succeeded` webhook.
    if !is_owner(&caller, &endpoint) {
        return Err(Problem::new(
            Code::Forbidden,
            "Rotating the secret requires an API key of the app that owns the endpoint.",
        ));
    }
    let overlap =
        rotation.overlap_seconds.map_or(DEFAULT_SECRET_OVERLAP, |seconds| Duration::from_secs(seconds.into()));
    Ok(build_response_with_secret(&services.webhook_endpoints.rotate_secret(&endpoint, overlap).await?, &caller)
        .into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DeliveryQuery {
    #[param(value_type = Option<DeliveryStatus>, nullable = false)]
    status: Option<EnumValue<DeliveryStatus>>,
    #[param(value_type = Option<String>, nullable = false)]
    event_id: Option<Parsed<EventId>>,
}

/// List an endpoint's deliveries, newest first
///
/// One entry per delivery attempt, retained for `webhooks.log_retention`: 30 days by default.
#[utoipa::path(get, path = "/v1/webhook-endpoints/{id}/deliveries", tag = "Webhooks",
    params(("id" = String, Path), DeliveryQuery, Pagination),
    responses((status = OK, description = "A page of results.", body = List<WebhookDelivery>)))]
async fn list_webhook_deliveries(
    State(services): ServicesState,
    AnyKey(caller): AnyKey,
    id: PathParam,
    ListQuery(filter, pagination): ListQuery<DeliveryQuery>,
) -> Result<Response> {
    let endpoint = services.webhook_endpoints.get_endpoint(caller.app(), id.parse_id(RESOURCE_NAME)?).await?;
    let filter = DeliveryFilter { status: filter.status.map(|status| status.0), event: filter.event_id.map(|id| id.0) };
    let after = pagination.parse_cursor(|id| id.parse().ok())?;
    Ok(build_list_response(
        &services.webhook_endpoints.list_deliveries(&endpoint, filter, after, pagination.limit).await?,
        WebhookDelivery::from,
    ))
}

/// Exactly one of `event_id` and `since` is required.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"since": "2027-01-01T09:30:00Z"}))]
struct Redelivery {
    #[schema(value_type = Option<String>)]
    event_id: Option<Parsed<EventId>>,
    /// Redelivers all of the endpoint's events since this time, whether or not they were delivered.
    #[schema(value_type = Option<String>, format = DateTime)]
    since: Option<Time>,
}

/// Redeliver events
///
/// Redelivered events keep their ids and bodies. An operator may request this for any endpoint.
#[utoipa::path(post, path = "/v1/webhook-endpoints/{id}/redeliver", tag = "Webhooks", params(("id" = String, Path)),
    request_body = Redelivery, responses((status = ACCEPTED, description = "The events are queued for delivery.", body = WebhookEndpoint)))]
async fn redeliver_webhooks(
    State(services): ServicesState,
    AppOrOperatorKey(caller): AppOrOperatorKey,
    id: PathParam,
    JsonBody(redelivery): JsonBody<Redelivery>,
) -> Result<Response> {
    let endpoint = services.webhook_endpoints.get_endpoint(caller.app(), id.parse_id(RESOURCE_NAME)?).await?;
    match (redelivery.event_id, redelivery.since) {
        (Some(event), None) => services.webhook_endpoints.redeliver_event(&endpoint, event.0).await?,
        (None, Some(since)) => services.webhook_endpoints.redeliver_since(&endpoint, since.0).await?,
        _ => return Err(Problem::invalid("event_id", "or `since` is required, but not both")),
    }
    Ok((StatusCode::ACCEPTED, Json(WebhookEndpoint::new(&endpoint, &caller))).into_response())
}

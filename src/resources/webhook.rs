//! The webhook endpoint and delivery resources.

use std::borrow::Cow;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Time, is_owner, redact_url};
use crate::store::{ApiKey, Delivery, DeliveryStatus, Endpoint};

/// A URL that events are sent to.
#[derive(Serialize, ToSchema)]
pub struct WebhookEndpoint<'a> {
    #[schema(example = "we_5b1f0c3e9a7d4e2f8c6b0a1f2e3d4c5b")]
    id: String,
    #[schema(example = "webhook_endpoint")]
    object: &'static str,
    /// Null for an endpoint that belongs to the operators.
    #[schema(required, example = "shop")]
    app: Option<&'a str>,
    /// Only the owner reads the path and the query, which may contain a token. Other callers get `/[redacted]`.
    #[schema(value_type = String, example = "https://shop.example/webhooks")]
    url: Cow<'a, str>,
    /// Null if the endpoint receives every event type available to its owner.
    #[schema(required, example = json!(["payment.succeeded"]))]
    events: Option<Vec<String>>,
    /// The names of the custom headers. Their values are never returned.
    #[schema(example = json!(["x-api-key"]))]
    header_names: Vec<&'a str>,
    /// Whether an event exhausted its retries and no delivery has succeeded since.
    failing: bool,
    created_at: Time,
    /// Returned only when the endpoint is created or its secret is rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    secret: Option<String>,
}

impl<'a> WebhookEndpoint<'a> {
    pub fn with_secret(self, secret: Option<String>) -> Self {
        Self { secret, ..self }
    }

    /// The representation of `endpoint` that `caller` may read.
    pub fn new(endpoint: &'a Endpoint, caller: &ApiKey) -> Self {
        Self {
            id: endpoint.id.to_string(),
            object: "webhook_endpoint",
            app: endpoint.app.as_deref(),
            url: if is_owner(caller, endpoint) {
                Cow::Borrowed(&endpoint.url)
            } else {
                redact_url(&endpoint.url).into()
            },
            events: (!endpoint.types.is_empty()).then(|| endpoint.types.iter().map(ToString::to_string).collect()),
            header_names: endpoint.headers.keys().map(String::as_str).collect(),
            failing: endpoint.has_alert,
            created_at: Time(endpoint.created_at),
            secret: None,
        }
    }
}

/// One attempt to deliver an event.
#[derive(Serialize, ToSchema)]
pub struct WebhookDelivery<'a> {
    #[schema(example = "dlv_1801387800004567")]
    id: String,
    #[schema(example = "webhook_delivery")]
    object: &'static str,
    #[schema(example = "evt_1801387800000123")]
    event_id: String,
    #[schema(example = "payment.succeeded")]
    event_type: String,
    /// The attempt number for this event. It starts at 1, and restarts after a redelivery.
    number: i32,
    status: DeliveryStatus,
    #[schema(required, example = 503)]
    http_status: Option<i32>,
    #[schema(required, example = "The receiver returned HTTP 503.")]
    error: Option<&'a str>,
    started_at: Time,
    duration_ms: i32,
    /// Null after a success, and when the retries are exhausted.
    #[schema(required)]
    next_try_at: Option<Time>,
}

impl<'a> From<&'a Delivery> for WebhookDelivery<'a> {
    fn from(delivery: &'a Delivery) -> Self {
        Self {
            id: delivery.id.to_string(),
            object: "webhook_delivery",
            event_id: delivery.event_id.to_string(),
            event_type: delivery.event_type.to_string(),
            number: delivery.number,
            status: delivery.status(),
            http_status: delivery.http_status,
            error: delivery.error.as_deref(),
            started_at: Time(delivery.id.time()),
            duration_ms: delivery.duration_ms,
            next_try_at: delivery.next_attempt_at.map(Time),
        }
    }
}

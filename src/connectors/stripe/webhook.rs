//! Verifies and parses Stripe's webhook events.

use http::HeaderMap;

use super::objects;
use crate::connectors::webhook_event::{
    SigningKeys, build_summary, get_required_header, parse_operation_id, validate_timestamp,
};
use crate::connectors::{WebhookError, WebhookEvent, json};
use crate::domain::{Kind, Timestamp};

pub(super) fn verify_signature(
    keys: &SigningKeys,
    headers: &HeaderMap,
    body: &[u8],
    now: Timestamp,
) -> Result<(), WebhookError> {
    let header = get_required_header(headers, "stripe-signature")?;
    let find_values = |prefix: &'static str| header.split(',').filter_map(move |item| item.trim().strip_prefix(prefix));
    let timestamp = find_values("t=").next().ok_or(WebhookError::BadSignature)?;
    validate_timestamp(timestamp, now)?;
    keys.verify(&[timestamp.as_bytes(), b".", body], find_values("v1=").filter_map(|digits| hex::decode(digits).ok()))
}

pub(super) fn parse_event(body: &[u8], is_live: Option<bool>) -> Option<WebhookEvent> {
    let event = json::parse_body(body);
    let (event_type, object) = (json::to_string(&event["type"])?, &event["data"]["object"]);
    let (kind, vendor_transaction_id) = match object["object"].as_str() {
        Some("payment_intent") => (Some(Kind::Payment), &object["id"]),
        Some("refund") => (Some(Kind::Refund), &object["id"]),
        // A charge or dispute event is attributed to its payment.
        _ => (object["payment_intent"].is_string().then_some(Kind::Payment), &object["payment_intent"]),
    };
    let reports_outcome = match (object["object"].as_str(), object["status"].as_str()) {
        (Some("refund"), _) => true,
        // A canceled manual-capture intent may be a released authorization, which does not make the authorization a
        // failure.
        (Some("payment_intent"), Some("canceled")) => !objects::is_authorization(object),
        (Some("payment_intent"), Some("requires_payment_method")) => event_type == "payment_intent.payment_failed",
        // `requires_action` is accepted only from responses. A delayed event would redirect the customer to a completed
        // challenge.
        (Some("payment_intent"), Some("succeeded" | "requires_capture" | "processing")) => true,
        _ => false,
    };
    let summary_fields = ["id", "status", "amount", "currency", "reason"].map(|field| &object[field]);
    let webhook_event = WebhookEvent {
        event_id: json::to_string(&event["id"])?,
        operation_id: kind.and_then(|kind| parse_operation_id(objects::extract_operation_id(object), kind)),
        vendor_transaction_id: json::to_string(vendor_transaction_id),
        kind,
        call_result: kind.filter(|_| reports_outcome).map(|kind| objects::parse_object(kind, object, false)),
        summary: build_summary(&event_type, summary_fields),
        event_type,
    };
    let is_other_mode = is_live.is_some_and(|is_live| event["livemode"] == !is_live);
    Some(if is_other_mode { webhook_event.detach_from_operations() } else { webhook_event })
}

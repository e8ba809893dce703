//! Adyen's standard webhooks. The signature covers an item's ids, amount, `eventCode` and `success`. The unsigned
//! fields (`live`, `reason`, `eventDate`, `additionalData`) only qualify a signed result.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{AdyenConnector, is_in_manual_review, parse_success};
use crate::connectors::webhook_event::{build_summary, parse_operation_id};
use crate::connectors::{WebhookError, WebhookEvent, json};
use crate::domain::{CallResult, Decline, Evidence, Kind};

/// The `reason`, in lower case, of the `CAPTURE` event that follows Adyen's own retry.
const RECAPTURE_REASON: &str = "transaction recaptured";

pub(super) fn parse_events(adyen: &AdyenConnector, body: &[u8]) -> Result<Vec<WebhookEvent>, WebhookError> {
    let batch = json::parse_body(body);
    let items = batch["notificationItems"].as_array().filter(|items| !items.is_empty());
    // The signatures are in the items, so a body without any is unsigned.
    let items = items.ok_or(WebhookError::BadSignature)?.iter().map(|item| &item["NotificationRequestItem"]);
    let is_live = json::to_text(&batch["live"]).and_then(|live| live.parse::<bool>().ok());
    let is_other_mode = adyen.is_live.zip(is_live).is_some_and(|(expected, actual)| expected != actual);
    items
        .map(|item| {
            verify_signature(adyen, item)?;
            let webhook_event = parse_item(adyen, item).ok_or(WebhookError::Unreadable)?;
            Ok(if is_other_mode { webhook_event.detach_from_operations() } else { webhook_event })
        })
        .collect()
}

fn verify_signature(adyen: &AdyenConnector, item: &Value) -> Result<(), WebhookError> {
    let signed_fields = [
        &item["pspReference"],
        &item["originalReference"],
        &item["merchantAccountCode"],
        &item["merchantReference"],
        &item["amount"]["value"],
        &item["amount"]["currency"],
        &item["eventCode"],
        &item["success"],
    ];
    let text = signed_fields.map(|field| json::to_text(field).unwrap_or_default()).join(":");
    let signature = item["additionalData"]["hmacSignature"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
    adyen.webhook_keys.verify(&[text.as_bytes()], signature)
}

/// The operation result that an event reports.
#[derive(Clone, Copy, PartialEq)]
enum EventResult {
    Succeeded,
    InReview,
    Failed,
    /// Adyen retries a capture or refund that failed for a technical reason.
    ProvisionallyFailed,
    Recovered,
}

fn classify_event(item: &Value, event_code: &str, success: Option<bool>) -> (Kind, Option<EventResult>) {
    let result = success.map(|success| if success { EventResult::Succeeded } else { EventResult::Failed });
    let is_recapture =
        item["reason"].as_str().is_some_and(|reason| reason.to_ascii_lowercase().contains(RECAPTURE_REASON));
    // An automatic capture has no capture operation, and `merchantReference` can be missing. Such an event is
    // attributed to the payment.
    let capture_kind =
        parse_operation_id(item["merchantReference"].as_str(), Kind::Capture).map_or(Kind::Payment, |_| Kind::Capture);
    match (event_code, success) {
        ("AUTHORISATION", Some(true)) if is_in_manual_review(item) => (Kind::Payment, Some(EventResult::InReview)),
        ("AUTHORISATION", _) | ("MANUAL_REVIEW_ACCEPT", Some(true)) => (Kind::Payment, result),
        ("CAPTURE", Some(true)) if is_recapture => (capture_kind, Some(EventResult::Recovered)),
        ("CAPTURE", _) => (Kind::Capture, result),
        ("CANCELLATION", _) => (Kind::Cancel, result),
        ("REFUND", _) => (Kind::Refund, result),
        ("CAPTURE_FAILED", Some(true)) => (capture_kind, Some(EventResult::ProvisionallyFailed)),
        ("REFUND_FAILED", Some(true)) => (Kind::Refund, Some(EventResult::ProvisionallyFailed)),
        ("REFUNDED_REVERSED", Some(true)) => (Kind::Refund, Some(EventResult::Failed)),
        _ => (Kind::Payment, None),
    }
}

fn build_call_result(item: &Value, event_code: &str, result: EventResult, vendor_transaction_id: &str) -> CallResult {
    let decline = Decline {
        code: json::to_string(&item["additionalData"]["refusalReasonCode"]),
        message: json::to_string(&item["reason"]),
        advice: None,
    };
    let mut call_result = match result {
        EventResult::Succeeded | EventResult::Recovered => parse_success(vendor_transaction_id, &item["amount"])
            .unwrap_or_else(|| CallResult::new(Evidence::Ambiguous)),
        EventResult::InReview => CallResult::new(Evidence::Processing {
            vendor_transaction_id: Some(vendor_transaction_id.into()),
            redirect_url: None,
        }),
        EventResult::Failed => {
            CallResult::new(Evidence::Declined { vendor_transaction_id: Some(vendor_transaction_id.into()), decline })
        }
        EventResult::ProvisionallyFailed => {
            let detail = build_summary(event_code, [&item["additionalData"]["refusalReasonCode"], &item["reason"]]);
            CallResult::with_detail(Evidence::ProvisionalFailure { decline }, detail)
        }
    };
    if let (EventResult::Recovered, Evidence::Succeeded { money, .. }) = (result, &call_result.evidence) {
        call_result.evidence =
            Evidence::Recovered { vendor_transaction_id: vendor_transaction_id.into(), money: *money };
    }
    call_result.detail.get_or_insert_with(|| event_code.into());
    call_result
}

/// Adyen events have no id. A capture or refund can fail and succeed repeatedly under one `pspReference`, so the id of
/// those events includes `eventDate`, which is unchanged in a redelivery.
fn build_event_id(item: &Value, event_code: &str, success: &str, result: Option<EventResult>) -> String {
    let mut id = format!("{event_code}:{}:{success}", json::to_text(&item["pspReference"]).unwrap_or_default());
    if result == Some(EventResult::Recovered) {
        id += ":recovered";
    }
    if matches!(event_code, "CAPTURE" | "CAPTURE_FAILED" | "REFUND" | "REFUND_FAILED")
        && let Some(date) = item["eventDate"].as_str()
    {
        id.extend([":", date]);
    }
    id
}

fn parse_item(adyen: &AdyenConnector, item: &Value) -> Option<WebhookEvent> {
    let (event_code, success) = (item["eventCode"].as_str()?, json::to_text(&item["success"])?);
    let (kind, result) = classify_event(item, event_code, success.parse().ok());
    let payment_id =
        json::to_string(&item["originalReference"]).filter(|_| kind == Kind::Payment && event_code != "AUTHORISATION");
    let vendor_transaction_id = payment_id.or_else(|| json::to_string(&item["pspReference"]));
    // One webhook can serve all the merchant accounts of a company.
    let is_configured_account = item["merchantAccountCode"] == adyen.merchant_account.as_str();
    let call_result = result.filter(|_| is_configured_account).zip(vendor_transaction_id.as_deref());
    let call_result = call_result
        .map(|(result, vendor_transaction_id)| build_call_result(item, event_code, result, vendor_transaction_id));
    let summary_fields =
        [&item["pspReference"], &item["amount"]["value"], &item["amount"]["currency"], &item["reason"]];
    Some(WebhookEvent {
        event_id: build_event_id(item, event_code, &success, result),
        event_type: event_code.into(),
        operation_id: parse_operation_id(item["merchantReference"].as_str(), kind).filter(|_| is_configured_account),
        vendor_transaction_id,
        kind: Some(kind),
        call_result,
        summary: build_summary(&format!("{event_code} success={success}"), summary_fields),
    })
}

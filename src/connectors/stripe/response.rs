//! Parses Stripe's responses to sends and lookups.

use serde_json::Value;

use super::FIRST_LIST_PAGE;
use super::objects::{self, extract_operation_id};
use crate::connectors::VendorRequest;
use crate::connectors::connector::LookupResult;
use crate::connectors::http_message::Response;
use crate::connectors::json;
use crate::domain::{CallResult, Evidence, Kind, NotSentReason, Step};

/// Error codes caused by the account or the API key, and not by the payment.
const ACCOUNT_ERROR_CODES: [&str; 7] = [
    "api_key_expired",
    "capability_not_active",
    "livemode_mismatch",
    "payment_method_unactivated",
    "platform_api_key_expired",
    "secret_key_required",
    "testmode_charges_only",
];

pub(super) fn parse_response(request: &VendorRequest, response: &Response) -> CallResult {
    if !response.status.is_success() {
        return parse_error(request, response);
    }
    match parse_matching_object(request, &response.json) {
        CallResult { evidence: Evidence::NotFound, .. } => CallResult::with_detail(
            Evidence::Ambiguous,
            "The response shows that the call did not change the object's status.",
        ),
        call_result => call_result,
    }
}

fn parse_error(request: &VendorRequest, response: &Response) -> CallResult {
    let error = &response.json["error"];
    let (error_type, code) = (error["type"].as_str(), error["code"].as_str());
    let is_confirm = request.is_payment() && request.step == Step::Execute;
    let evidence = match (error_type, code, response.status.as_u16()) {
        (_, Some("rate_limit" | "lock_timeout"), 400..500) => Evidence::NotSent(NotSentReason::Throttled),
        (_, Some(code), 400..500) if ACCOUNT_ERROR_CODES.contains(&code) => Evidence::NotSent(NotSentReason::Setup),
        // No earlier send can have executed, so the existing refund was not created by this operation.
        (_, Some("charge_already_refunded"), 400) if request.kind == Kind::Refund && !request.may_have_executed => {
            Evidence::Rejected { message: describe_error(response) }
        }
        // Each of these may mean that an earlier send executed. A lookup determines the result.
        (Some("idempotency_error"), ..)
        | (_, Some("payment_intent_unexpected_state" | "charge_already_captured" | "charge_already_refunded"), _) => {
            Evidence::Ambiguous
        }
        (Some(_), _, 402) if is_confirm && let Some(intent) = request.transaction_id => {
            return objects::build_declined_attempt(intent.into(), objects::parse_decline(error));
        }
        (Some("invalid_request_error" | "card_error"), _, 400 | 402) | (_, Some("resource_missing"), 404) => {
            Evidence::Rejected { message: describe_error(response) }
        }
        _ => response.classify_status(),
    };
    // This error includes the intent, which makes a lookup unnecessary.
    if code == Some("payment_intent_unexpected_state") && request.kind != Kind::Refund {
        let call_result = parse_matching_object(request, &error["payment_intent"]);
        if matches!(call_result.evidence, Evidence::Succeeded { .. } | Evidence::Declined { .. }) {
            return call_result;
        }
    }
    CallResult::with_detail(evidence, describe_error(response))
}

pub(super) fn parse_lookup_response(request: &VendorRequest, response: &Response) -> LookupResult {
    if request.payment.transaction_id.is_none() && is_search_unavailable(response) {
        return LookupResult::NextPage(FIRST_LIST_PAGE.into());
    }
    if !response.status.is_success() {
        return LookupResult::Complete(CallResult::with_detail(response.classify_status(), describe_error(response)));
    }
    let is_list = request.transaction_id.is_none() && matches!(request.kind, Kind::Payment | Kind::Refund);
    let Some(objects) = response.json["data"].as_array().filter(|_| is_list) else {
        return LookupResult::Complete(parse_matching_object(request, &response.json));
    };
    let id = request.format_operation_id();
    let matching_objects: Vec<_> = objects.iter().filter(|object| extract_operation_id(object) == Some(&id)).collect();
    let next_cursor =
        objects.last().filter(|_| response.json["has_more"] == true).and_then(|last| json::to_string(&last["id"]));
    LookupResult::Complete(match (&matching_objects[..], next_cursor) {
        ([], Some(last)) if response.json["object"] != "search_result" => return LookupResult::NextPage(last),
        ([], _) => CallResult::new(Evidence::NotFound),
        ([object], _) => parse_matching_object(request, object),
        _ => CallResult::with_detail(Evidence::Ambiguous, "Stripe has several objects with this operation's id."),
    })
}

/// Stripe does not offer search to accounts in India. The error has no code.
fn is_search_unavailable(response: &Response) -> bool {
    let message = response.json["error"]["message"].as_str().unwrap_or_default();
    response.is_request_error() && message.to_ascii_lowercase().contains("search feature")
}

fn parse_matching_object(request: &VendorRequest, object: &Value) -> CallResult {
    let kind = request.kind;
    let (expected_type, expected_id) = if kind == Kind::Refund {
        ("refund", request.format_operation_id())
    } else {
        ("payment_intent", request.format_payment_id())
    };
    if object["object"] != expected_type || extract_operation_id(object).is_some_and(|id| id != expected_id) {
        return CallResult::with_detail(
            Evidence::Ambiguous,
            format!("The response is not this operation's {expected_type}."),
        );
    }
    if kind == Kind::Payment
        && request.transaction_id.is_none()
        && object["status"] == "requires_confirmation"
        && let Some(vendor_transaction_id) = json::to_string(&object["id"])
    {
        return CallResult::new(Evidence::Prepared { vendor_transaction_id });
    }
    objects::parse_object(kind, object, request.get_payment_params().is_some_and(|params| params.return_url.is_some()))
}

fn describe_error(response: &Response) -> String {
    let error = &response.json["error"];
    response.describe_error(error["code"].as_str().or(error["type"].as_str()), error["message"].as_str())
}

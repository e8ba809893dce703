//! Parses Adyen's responses to sends.

use serde_json::Value;

use super::{is_in_manual_review, parse_success};
use crate::connectors::VendorRequest;
use crate::connectors::connector::build_authentication_decline;
use crate::connectors::http_message::Response;
use crate::connectors::json;
use crate::connectors::webhook_event::build_summary;
use crate::domain::{Advice, CallResult, Decline, Evidence, NotSentReason};

pub(super) fn parse_response(request: &VendorRequest, response: &Response) -> CallResult {
    if !response.status.is_success() {
        return parse_error(response);
    }
    let (body, vendor_transaction_id) = (&response.json, json::to_string(&response.json["pspReference"]));
    let reference = body[if !request.is_payment() { "reference" } else { "merchantReference" }].as_str();
    if reference.is_some_and(|reference| reference != request.format_operation_id()) {
        return CallResult::with_detail(Evidence::Ambiguous, "The result belongs to a different operation.");
    }
    match body["resultCode"].as_str() {
        Some(result_code) if request.is_payment() => parse_payment_result(result_code, vendor_transaction_id, body),
        _ if !request.is_payment() && body["status"] == "received" && vendor_transaction_id.is_some() => {
            CallResult::new(Evidence::Processing { vendor_transaction_id, redirect_url: None })
        }
        _ => CallResult::with_detail(Evidence::Ambiguous, response.describe_error(None, None)),
    }
}

fn parse_payment_result(result_code: &str, vendor_transaction_id: Option<String>, body: &Value) -> CallResult {
    let success = vendor_transaction_id.as_deref().and_then(|id| parse_success(id, &body["amount"]));
    let evidence = match (result_code, success, vendor_transaction_id) {
        ("Authorised", _, vendor_transaction_id @ Some(_)) if is_in_manual_review(body) => {
            return CallResult::with_detail(
                Evidence::Processing { vendor_transaction_id, redirect_url: None },
                "Authorised, in manual review",
            );
        }
        ("Authorised", Some(success), _) => return success,
        // A success requires the amount, which the webhook will provide.
        ("Authorised", None, vendor_transaction_id @ Some(_)) | ("Received" | "Pending", _, vendor_transaction_id) => {
            Evidence::Processing { vendor_transaction_id, redirect_url: None }
        }
        ("PartiallyAuthorised", _, Some(vendor_transaction_id)) => {
            let detail = build_summary(result_code, [&body["amount"]["value"], &body["amount"]["currency"]]);
            return CallResult::with_detail(Evidence::Succeeded { vendor_transaction_id, money: None }, detail);
        }
        ("Refused" | "Error" | "Cancelled", _, vendor_transaction_id) => {
            let code = json::to_string(&body["refusalReasonCode"]);
            let advice = get_advice(code.as_deref(), body["additionalData"]["merchantAdviceCode"].as_str());
            Evidence::Declined {
                vendor_transaction_id,
                decline: Decline { code, message: json::to_string(&body["refusalReason"]), advice },
            }
        }
        // The payment can continue only through this response's `action`, which payonce does not expose.
        ("RedirectShopper" | "IdentifyShopper" | "ChallengeShopper", _, vendor_transaction_id) => {
            Evidence::Declined { vendor_transaction_id, decline: build_authentication_decline() }
        }
        _ => Evidence::Ambiguous,
    };
    CallResult::with_detail(evidence, result_code)
}

fn parse_error(response: &Response) -> CallResult {
    let (code, error_type) = (response.json["errorCode"].as_str(), response.json["errorType"].as_str());
    let detail = response.describe_error(code, response.json["message"].as_str());
    let is_transient = response.headers.get("transient-error").is_some_and(|value| value == "true");
    let evidence = match (code, error_type) {
        // The first request with this idempotency key is in progress or complete, or Adyen's key store is unavailable.
        (Some("703" | "704"), _) => Evidence::Ambiguous,
        // Error 905 has HTTP status 500, but Adyen raises it before it contacts an acquirer.
        (Some(_), Some("configuration")) if !is_transient && response.status == 500 => {
            Evidence::NotSent(NotSentReason::Setup)
        }
        _ if is_transient || !response.is_request_error() => response.classify_status(),
        (Some(_), Some("security" | "configuration")) => Evidence::NotSent(NotSentReason::Setup),
        (Some(_), Some("validation")) if matches!(response.status.as_u16(), 400 | 422) => {
            Evidence::Rejected { message: detail.clone() }
        }
        _ => response.classify_status(),
    };
    CallResult::with_detail(evidence, detail)
}

/// Mastercard's merchant advice, which starts with a two-digit code, takes precedence over Adyen's refusal code.
fn get_advice(refusal_code: Option<&str>, merchant_advice: Option<&str>) -> Option<Advice> {
    match (merchant_advice.and_then(|advice| advice.get(..2)), refusal_code?.parse().ok()?) {
        (Some("03" | "21"), _) | (_, 5 | 6 | 8 | 10 | 14 | 20 | 22 | 23 | 25 | 26 | 31 | 46 | 50) => {
            Some(Advice::NeverRetry)
        }
        (Some("01"), _) | (_, 3 | 11 | 24 | 32 | 38 | 42) => Some(Advice::NeedsCustomer),
        (_, 2 | 4 | 9 | 12 | 28 | 29) => Some(Advice::RetryLater),
        _ => None,
    }
}

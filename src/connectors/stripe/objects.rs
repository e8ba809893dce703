//! Converts a PaymentIntent or a Refund to a call result, for responses, lookups and webhooks alike.

use serde_json::Value;

use super::{OPERATION_ID_KEY, get_decimal_places};
use crate::connectors::connector::build_authentication_decline;
use crate::connectors::{amount, json};
use crate::domain::{Advice, CallResult, Decline, Evidence, Kind, Timestamp, VendorAction};

pub(super) fn extract_operation_id(object: &Value) -> Option<&str> {
    object["metadata"][OPERATION_ID_KEY].as_str()
}

/// Returns `NotFound` if `object` shows that the operation has not been executed.
pub(super) fn parse_object(kind: Kind, object: &Value, is_customer_present: bool) -> CallResult {
    let (Some(vendor_transaction_id), Some(status)) = (json::to_string(&object["id"]), object["status"].as_str())
    else {
        return CallResult::with_detail(Evidence::Ambiguous, "The response has no `id` or no `status`.");
    };
    let build_success = |field: &str| match (object[field].as_i64(), object["currency"].as_str()) {
        (Some(units), Some(currency)) => amount::build_success_result(
            vendor_transaction_id.clone(),
            amount::from_units(units, currency, get_decimal_places),
            units,
            currency,
        ),
        _ => CallResult::with_detail(
            Evidence::Ambiguous,
            format!("The successful response has no `{field}` or no `currency`."),
        ),
    };
    let build_declined = |decline| {
        CallResult::with_detail(
            Evidence::Declined { vendor_transaction_id: Some(vendor_transaction_id.clone()), decline },
            status,
        )
    };
    let build_processing = || {
        CallResult::new(Evidence::Processing {
            vendor_transaction_id: Some(vendor_transaction_id.clone()),
            redirect_url: None,
        })
    };
    match (kind, status) {
        (Kind::Refund, "succeeded") => build_success("amount"),
        (Kind::Refund, "pending" | "requires_action") => build_processing(),
        (Kind::Refund, "failed" | "canceled") => {
            build_declined(Decline { code: json::to_string(&object["failure_reason"]), ..Decline::default() })
        }

        (Kind::Payment, "requires_confirmation") | (Kind::Capture | Kind::Cancel, "requires_capture") => {
            CallResult::new(Evidence::NotFound)
        }
        (Kind::Payment, "requires_capture") => {
            CallResult { capture_before: parse_capture_deadline(object), ..build_success("amount_capturable") }
        }
        // The payment operation is the authorization, so it reports the authorized amount even after a partial capture.
        (Kind::Payment, "succeeded") if is_authorization(object) => build_success("amount"),
        (Kind::Payment | Kind::Capture, "succeeded") => build_success("amount_received"),
        (Kind::Payment | Kind::Capture, "processing") => build_processing(),
        (Kind::Payment | Kind::Capture, "canceled") => build_declined(parse_decline(&object["last_payment_error"])),
        (Kind::Payment, "requires_payment_method") => {
            build_declined_attempt(vendor_transaction_id, parse_decline(&object["last_payment_error"]))
        }
        (Kind::Payment, "requires_action") => {
            parse_next_action(vendor_transaction_id, &object["next_action"], is_customer_present)
        }

        (Kind::Cancel, "canceled") => build_success("amount"),
        (Kind::Cancel, "succeeded") => CallResult::with_detail(
            Evidence::Succeeded { vendor_transaction_id, money: None },
            format!(
                "Stripe reports `amount_received` {} {}, and not from a capture that payonce knows to have succeeded.",
                object["amount_received"],
                object["currency"].as_str().unwrap_or_default(),
            ),
        ),
        _ => CallResult::with_detail(Evidence::Ambiguous, format!("Unrecognized status: {status}")),
    }
}

/// Returns `None` unless `latest_charge` is expanded, which it never is in a webhook.
fn parse_capture_deadline(intent: &Value) -> Option<Timestamp> {
    let details = intent["latest_charge"]["payment_method_details"].as_object()?;
    details.values().find_map(|method| json::parse_timestamp(&method["capture_before"]))
}

fn parse_next_action(vendor_transaction_id: String, next_action: &Value, is_customer_present: bool) -> CallResult {
    match (json::to_string(&next_action["redirect_to_url"]["url"]), next_action["type"].as_str()) {
        (redirect_url @ Some(_), _) if is_customer_present => {
            CallResult::new(Evidence::Processing { vendor_transaction_id: Some(vendor_transaction_id), redirect_url })
        }
        // `use_stripe_sdk` is 3-D Secure, which requires the customer to be present. The other actions can be completed
        // later.
        (None, Some(kind)) if is_customer_present || !matches!(kind, "use_stripe_sdk" | "redirect_to_url") => {
            let action = VendorAction { kind: kind.into(), details: next_action[kind].clone() };
            CallResult::with_detail(Evidence::ActionRequired { vendor_transaction_id, action }, kind)
        }
        _ => build_declined_attempt(vendor_transaction_id, build_authentication_decline()),
    }
}

pub(super) fn is_authorization(intent: &Value) -> bool {
    intent["capture_method"] == "manual"
}

/// The intent can still be paid, so the decline is not terminal until the intent is canceled.
pub(super) fn build_declined_attempt(vendor_transaction_id: String, decline: Decline) -> CallResult {
    let detail = decline.code.clone().unwrap_or_else(|| "The payment attempt failed.".into());
    CallResult::with_detail(Evidence::Refused { vendor_transaction_id, decline }, detail)
}

pub(super) fn parse_decline(error: &Value) -> Decline {
    let code = json::to_string(&error["decline_code"]).or_else(|| json::to_string(&error["code"]));
    let advice = match (error["advice_code"].as_str(), code.as_deref()) {
        (_, Some("authentication_required" | "payment_intent_authentication_failure")) => Some(Advice::NeedsCustomer),
        (Some("do_not_try_again"), _) => Some(Advice::NeverRetry),
        (Some("try_again_later"), _) => Some(Advice::RetryLater),
        (Some("confirm_card_data"), _) => Some(Advice::NeedsCustomer),
        (_, code) => code.and_then(get_advice),
    };
    Decline { code, message: json::to_string(&error["message"]), advice }
}

fn get_advice(decline_code: &str) -> Option<Advice> {
    match decline_code {
        "incorrect_number"
        | "lost_card"
        | "pickup_card"
        | "stolen_card"
        | "revocation_of_authorization"
        | "revocation_of_all_authorizations"
        | "highest_risk_level"
        | "transaction_not_allowed"
        | "fraudulent"
        | "merchant_blacklist"
        | "restricted_card"
        | "invalid_account"
        | "stop_payment_order"
        | "expired_card" => Some(Advice::NeverRetry),
        "incorrect_cvc" | "invalid_cvc" | "incorrect_zip" | "call_issuer" => Some(Advice::NeedsCustomer),
        "insufficient_funds"
        | "issuer_not_available"
        | "processing_error"
        | "reenter_transaction"
        | "card_velocity_exceeded"
        | "do_not_honor"
        | "generic_decline" => Some(Advice::RetryLater),
        _ => None,
    }
}

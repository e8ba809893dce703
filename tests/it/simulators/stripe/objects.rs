//! JSON serialization of Stripe's objects and errors.

use serde_json::{Value, json};

use crate::simulators::Decline;
use crate::simulators::protocol::{ApiResponse, remove_null_fields};
use crate::simulators::store::{Modification, ModificationState, Payment, PaymentState};

pub fn get_status(payment: &Payment) -> &'static str {
    match payment.state {
        PaymentState::Created if !payment.details.card.is_empty() => "requires_confirmation",
        PaymentState::Created | PaymentState::Declined(_) => "requires_payment_method",
        PaymentState::Challenged => "requires_action",
        PaymentState::Processing => "processing",
        PaymentState::Authorized => "requires_capture",
        PaymentState::Captured => "succeeded",
        PaymentState::Canceled => "canceled",
    }
}

pub fn serialize_intent(payment: &Payment) -> Value {
    let Payment { id, details, state, params, .. } = payment;
    let next_action = (*state == PaymentState::Challenged).then(|| match params.get("return_url") {
        Some(return_url) => json!({
            "type": "redirect_to_url",
            "redirect_to_url": {"url": params["challenge_url"], "return_url": return_url},
        }),
        None => json!({"type": "use_stripe_sdk", "use_stripe_sdk": {}}),
    });
    let has_charge = !matches!(state, PaymentState::Created | PaymentState::Challenged | PaymentState::Canceled);
    json!({
        "id": id,
        "object": "payment_intent",
        "amount": details.amount,
        "amount_capturable": if *state == PaymentState::Authorized { details.amount } else { 0 },
        "amount_received": payment.captured,
        "cancellation_reason": params["cancellation_reason"],
        "capture_method": if details.capture { "automatic" } else { "manual" },
        "client_secret": build_client_secret(payment),
        "confirmation_method": "automatic",
        "created": payment.created.unix_timestamp(),
        "currency": details.currency.to_lowercase(),
        "customer": params["customer"],
        "description": params["description"],
        "last_payment_error": build_card_error(payment),
        "latest_charge": has_charge.then(|| get_charge_id(payment)),
        "livemode": false,
        "metadata": get_metadata(params),
        "next_action": next_action,
        "payment_method": (get_status(payment) != "requires_payment_method").then_some(&details.card),
        "payment_method_types": ["card"],
        "statement_descriptor_suffix": params["statement_descriptor_suffix"],
        "status": get_status(payment),
    })
}

pub fn serialize_refund(refund: &Modification, payment: &Payment) -> Value {
    let (status, failure_reason) = match refund.state {
        ModificationState::Pending => ("pending", None),
        ModificationState::Succeeded => ("succeeded", None),
        ModificationState::Failed => ("failed", Some("declined")),
        ModificationState::Reversed => ("failed", Some("expired_or_canceled_card")),
    };
    remove_null_fields(json!({
        "id": refund.id,
        "object": "refund",
        "amount": refund.amount,
        "charge": get_charge_id(payment),
        "created": refund.created.unix_timestamp(),
        "currency": payment.details.currency.to_lowercase(),
        "failure_reason": failure_reason,
        "metadata": get_metadata(&refund.params),
        "payment_intent": payment.id,
        "reason": refund.params["reason"],
        "status": status,
    }))
}

pub fn build_card_error(payment: &Payment) -> Option<Value> {
    let PaymentState::Declined(decline) = payment.state else { return None };
    let (code, decline_code, advice, network_code) = match decline {
        Decline::Soft => ("card_declined", Some("insufficient_funds"), Some("try_again_later"), Some("51")),
        Decline::Hard => ("card_declined", Some("stolen_card"), Some("do_not_try_again"), Some("43")),
        Decline::NeedsCustomer if payment.params.get("challenge_url").is_some() => {
            ("payment_intent_authentication_failure", None, None, None)
        }
        Decline::NeedsCustomer => ("authentication_required", Some("authentication_required"), None, None),
    };
    Some(remove_null_fields(json!({
        "type": "card_error",
        "code": code,
        "decline_code": decline_code,
        "advice_code": advice,
        "network_decline_code": network_code,
        "charge": get_charge_id(payment),
        "message": "The card was declined.",
    })))
}

pub fn build_client_secret(payment: &Payment) -> String {
    format!("{}_secret_simulator", payment.id)
}

pub fn build_error(status: u16, kind: &str, code: Option<&str>, message: &str) -> ApiResponse {
    ApiResponse::new(
        status,
        json!({"error": remove_null_fields(json!({"type": kind, "code": code, "message": message}))}),
    )
}

pub fn build_validation_error(code: Option<&str>, param: &str, message: &str) -> ApiResponse {
    let mut response = build_error(400, "invalid_request_error", code, message);
    response.body["error"]["param"] = param.into();
    response
}

pub fn build_not_found_error(kind: &str, id: &str) -> ApiResponse {
    build_error(404, "invalid_request_error", Some("resource_missing"), &format!("No such {kind}: '{id}'"))
}

pub fn build_unexpected_state_error(payment: &Payment) -> ApiResponse {
    let message = format!("Not possible while this PaymentIntent has a status of {}.", get_status(payment));
    attach_intent(payment, build_error(400, "invalid_request_error", Some("payment_intent_unexpected_state"), &message))
}

/// Adds the PaymentIntent of `payment` to `error`.
pub fn attach_intent(payment: &Payment, mut error: ApiResponse) -> ApiResponse {
    error.body["error"]["payment_intent"] = serialize_intent(payment);
    error
}

fn get_charge_id(payment: &Payment) -> String {
    payment.id.replacen("pi_", "ch_", 1)
}

fn get_metadata(params: &Value) -> Value {
    params.get("metadata").cloned().unwrap_or_else(|| json!({}))
}

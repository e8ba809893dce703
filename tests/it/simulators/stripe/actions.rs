//! Stripe's mutating endpoints.

use serde_json::{Value, json};
use url::Url;

use super::objects::{
    self, attach_intent, build_error, build_unexpected_state_error, build_validation_error, serialize_intent,
};
use super::validation::parse_integer;
use crate::simulators::Decline;
use crate::simulators::protocol::{ApiResponse, Request, generate_id};
use crate::simulators::store::{
    IssuerDecision, Modification, ModificationError, ModificationKind, PaymentDetails, PaymentState, PaymentStore,
};

pub fn create_intent(
    request: &Request,
    store: &mut PaymentStore,
    decision: IssuerDecision,
) -> Result<Value, ApiResponse> {
    let details = PaymentDetails {
        card: request.get_text("/payment_method").unwrap_or_default().to_owned(),
        amount: parse_integer(&request.params["amount"]).unwrap_or_default(),
        currency: request.get_text("/currency").unwrap_or_default().to_uppercase(),
        capture: request.params["capture_method"] != "manual",
    };
    let id = generate_id("pi_");
    store.create_payment(&id, details, &request.params);
    if request.params["confirm"] == "true" {
        confirm_intent(&id, request, store, decision)
    } else {
        Ok(serialize_intent(store.get_payment(&id)))
    }
}

pub fn confirm_intent(
    id: &str,
    request: &Request,
    store: &mut PaymentStore,
    decision: IssuerDecision,
) -> Result<Value, ApiResponse> {
    let payment = store.get_payment_mut(id);
    let card = match (objects::get_status(payment), request.get_text("/payment_method")) {
        ("requires_payment_method" | "requires_confirmation" | "requires_action", Some(card)) => card.to_owned(),
        ("requires_confirmation" | "requires_action", None) => payment.details.card.clone(),
        _ => return Err(build_unexpected_state_error(payment)),
    };
    let off_session = request.get_text("/off_session").is_some_and(|value| value != "false");
    let may_redirect = payment.params["automatic_payment_methods"]["allow_redirects"] != "never"
        && [&payment.params, &request.params].iter().all(|params| params["allowed_payment_method_types"].is_null());
    let return_url = request.get_text("/return_url");
    if may_redirect && !off_session && return_url.is_none() {
        return Err(build_validation_error(
            None,
            "return_url",
            "Some of this intent's payment methods redirect: return_url is required.",
        ));
    }

    let is_off_session = off_session || request.params["error_on_requires_action"] == "true";
    let decision = if is_off_session { decision.for_off_session() } else { decision };
    payment.details.card = card;
    if let Some(method) = request.get_text("/capture_method") {
        payment.details.capture = method != "manual";
    }
    if let Some(return_url) = return_url {
        payment.params["return_url"] = return_url.into();
    }
    if decision == IssuerDecision::Challenge {
        payment.params["challenge_url"] = format!("{}/authenticate/{id}", request.origin).into();
    }
    let payment = store.authorize(id, decision);
    match objects::build_card_error(&payment) {
        Some(error) => Err(attach_intent(&payment, ApiResponse::new(402, json!({"error": error})))),
        None => Ok(serialize_intent(&payment)),
    }
}

pub fn capture_intent(
    id: &str,
    request: &Request,
    store: &mut PaymentStore,
    decision: IssuerDecision,
) -> Result<Value, ApiResponse> {
    let payment = store.get_payment(id);
    let amount = parse_integer(&request.params["amount_to_capture"]).unwrap_or(payment.details.amount);
    let capture = Modification::new(generate_id(""), ModificationKind::Capture, payment, amount, &request.params);
    match (store.find_modification_error(&capture), decision) {
        (Some(ModificationError::InvalidState), _) => Err(build_unexpected_state_error(payment)),
        (Some(ModificationError::InvalidAmount), _) => Err(build_validation_error(
            Some("amount_too_large"),
            "amount_to_capture",
            "amount_to_capture exceeds the authorized amount.",
        )),
        (None, IssuerDecision::Decline(_)) => {
            release_authorization(id, "automatic".into(), store)?;
            Err(build_error(
                400,
                "invalid_request_error",
                Some("charge_expired_for_capture"),
                "The authorization expired.",
            ))
        }
        (None, _) => {
            store.record_modification(capture, IssuerDecision::Approve);
            Ok(serialize_intent(store.get_payment(id)))
        }
    }
}

pub fn cancel_intent(id: &str, request: &Request, store: &mut PaymentStore) -> Result<Value, ApiResponse> {
    release_authorization(id, request.params["cancellation_reason"].clone(), store)
}

fn release_authorization(id: &str, reason: Value, store: &mut PaymentStore) -> Result<Value, ApiResponse> {
    let payment = store.get_payment(id);
    let cancel =
        Modification::new(generate_id(""), ModificationKind::Cancel, payment, payment.details.amount, &Value::Null);
    if store.find_modification_error(&cancel).is_some() {
        return Err(build_unexpected_state_error(payment));
    }
    store.get_payment_mut(id).params["cancellation_reason"] = reason;
    store.record_modification(cancel, IssuerDecision::Approve);
    Ok(serialize_intent(store.get_payment(id)))
}

pub fn create_refund(
    request: &Request,
    store: &mut PaymentStore,
    decision: IssuerDecision,
) -> Result<Value, ApiResponse> {
    let payment = store.get_payment(request.get_text("/payment_intent").unwrap_or_default()).clone();
    let refundable_amount = store.get_refundable_amount(&payment);
    let amount = parse_integer(&request.params["amount"]).unwrap_or(refundable_amount);
    let refund = Modification::new(generate_id("re_"), ModificationKind::Refund, &payment, amount, &request.params);
    match store.find_modification_error(&refund) {
        Some(ModificationError::InvalidState) => {
            Err(build_validation_error(None, "payment_intent", "There is no successful charge to refund."))
        }
        Some(ModificationError::InvalidAmount) if refundable_amount == 0 => Err(build_error(
            400,
            "invalid_request_error",
            Some("charge_already_refunded"),
            "The charge is already fully refunded.",
        )),
        Some(ModificationError::InvalidAmount) => {
            Err(build_validation_error(None, "amount", "amount exceeds the refundable amount."))
        }
        None => Ok(objects::serialize_refund(&store.record_modification(refund, decision), &payment)),
    }
}

/// Serves the issuer's 3-D Secure page, which redirects the customer to `return_url`.
pub fn authenticate_customer(id: &str, request: &Request, store: &mut PaymentStore) -> ApiResponse {
    let payment = store.get_payment(id);
    let return_url = payment.params["return_url"].as_str().and_then(|url| Url::parse(url).ok());
    let (PaymentState::Challenged, Some(mut url)) = (payment.state, return_url) else {
        return build_unexpected_state_error(payment);
    };
    let failed = request.params["result"] == "fail";
    let payment = store
        .authorize(id, if failed { IssuerDecision::Decline(Decline::NeedsCustomer) } else { IssuerDecision::Approve });
    url.query_pairs_mut()
        .append_pair("payment_intent", id)
        .append_pair("payment_intent_client_secret", &objects::build_client_secret(&payment));
    ApiResponse::new(303, json!({})).with_header("location", url.as_str())
}

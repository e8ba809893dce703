//! Validation that Stripe runs before the idempotency check, so these errors are never stored.

use serde_json::Value;

use super::objects::{build_error, build_validation_error};
use super::{API_KEY, Route, Stripe, VERSION};
use crate::simulators::protocol::{ApiResponse, Protocol, Request};

const MAX_AMOUNT: i64 = 99_999_999;

/// Parameters that both create and confirm accept.
const CONFIRM_PARAMS: &str = "allowed_payment_method_types capture_method error_on_requires_action mandate mandate_data \
    off_session payment_method payment_method_options radar_options receipt_email return_url setup_future_usage \
    shipping use_stripe_sdk";
/// Parameters that both create and capture accept.
const CAPTURE_PARAMS: &str =
    "application_fee_amount metadata statement_descriptor statement_descriptor_suffix transfer_data";
const CREATE_PARAMS: &str = "amount automatic_payment_methods confirm confirmation_method currency customer description \
    on_behalf_of transfer_group";
const PAGINATION_PARAMS: &str = "created limit starting_after";

const ENUM_VALUES: [(&str, &[&str]); 7] = [
    ("cancellation_reason", &["abandoned", "duplicate", "fraudulent", "requested_by_customer"]),
    ("capture_method", &["automatic", "automatic_async", "manual"]),
    ("confirm", &["true", "false"]),
    ("error_on_requires_action", &["true", "false"]),
    ("off_session", &["true", "false", "one_off", "recurring"]),
    ("reason", &["duplicate", "fraudulent", "requested_by_customer"]),
    ("setup_future_usage", &["off_session", "on_session"]),
];

pub fn validate_headers(request: &Request) -> Result<(), ApiResponse> {
    let (status, message) = if !request.has_bearer_token(API_KEY) {
        (401, "Invalid API Key provided.")
    } else if request.get_header("stripe-version") != Some(VERSION) {
        // Stripe would use the account's default version, on which a connector must not depend.
        (400, "Stripe-Version is missing, or is not the version simulated.")
    } else if Stripe::get_idempotency_key(request).is_some_and(|key| key.len() > 255) {
        (400, "An idempotency key has at most 255 characters.")
    } else if request.params.is_null() {
        (400, "The body must be application/x-www-form-urlencoded.")
    } else {
        return Ok(());
    };
    Err(build_error(status, "invalid_request_error", None, message))
}

pub fn validate_params(request: &Request, route: Route) -> Result<(), ApiResponse> {
    let (known, required): (&[&str], &[&str]) = match route {
        Route::Create => (&[CREATE_PARAMS, CONFIRM_PARAMS, CAPTURE_PARAMS], &["amount", "currency"]),
        Route::Confirm(_) => (&[CONFIRM_PARAMS, "expand"], &[]),
        Route::Capture(_) => (&["amount_to_capture", CAPTURE_PARAMS], &[]),
        Route::Cancel(_) => (&["cancellation_reason"], &[]),
        Route::Refund => {
            (&["amount metadata payment_intent reason refund_application_fee reverse_transfer"], &["payment_intent"])
        }
        Route::List => (&["customer", PAGINATION_PARAMS], &[]),
        Route::ListRefunds => (&["payment_intent", PAGINATION_PARAMS], &[]),
        Route::Search => (&["limit page query"], &["query"]),
        Route::Retrieve(_) => (&["expand"], &[]),
        Route::RetrieveRefund(_) | Route::Authenticate(_) => (&[], &[]),
    };
    for (name, value) in request.params.as_object().into_iter().flatten() {
        if !known.iter().flat_map(|names| names.split(' ')).any(|known| known == name) {
            return Err(build_validation_error(
                Some("parameter_unknown"),
                name,
                &format!("Received unknown parameter: {name}"),
            ));
        }
        validate_param(name, value)?;
    }
    if let Some(name) = required.iter().find(|&&name| request.params[name].is_null()) {
        return Err(build_validation_error(
            Some("parameter_missing"),
            name,
            &format!("Missing required param: {name}."),
        ));
    }
    if matches!(route, Route::Create) { validate_creation(request) } else { Ok(()) }
}

fn validate_param(name: &str, value: &Value) -> Result<(), ApiResponse> {
    let is_within_length =
        |value: &Value, max_length| value.as_str().is_some_and(|text| text.chars().count() <= max_length);
    let (is_valid, code) = match name {
        _ if value == "" => (false, Some("parameter_invalid_empty")),
        "amount" | "amount_to_capture" => {
            (parse_integer(value).is_some_and(|n| n > 0), Some("parameter_invalid_integer"))
        }
        "limit" => (matches!(parse_integer(value), Some(1..=100)), Some("parameter_invalid_integer")),
        "currency" => (value.as_str().is_some_and(|code| code.len() == 3), None),
        "description" => (is_within_length(value, 1000), None),
        "statement_descriptor" | "statement_descriptor_suffix" => (is_within_length(value, 22), None),
        "return_url" => (value.as_str().is_some_and(|url| url::Url::parse(url).is_ok()), Some("url_invalid")),
        "metadata" => {
            let is_valid_pair = |(key, value): (&String, _)| key.chars().count() <= 40 && is_within_length(value, 500);
            (value.as_object().is_some_and(|pairs| pairs.len() <= 50 && pairs.iter().all(is_valid_pair)), None)
        }
        _ => {
            let allowed_values = ENUM_VALUES.iter().find(|(param, _)| *param == name);
            (
                allowed_values.is_none_or(|(_, allowed_values)| allowed_values.iter().any(|allowed| value == allowed)),
                None,
            )
        }
    };
    if is_valid { Ok(()) } else { Err(build_validation_error(code, name, &format!("Invalid {name}."))) }
}

fn validate_creation(request: &Request) -> Result<(), ApiResponse> {
    let params = &request.params;
    let needs_confirm = ["off_session", "error_on_requires_action", "return_url", "mandate", "mandate_data"];
    if let Some(name) = needs_confirm.iter().find(|&&name| !params[name].is_null() && params["confirm"] != "true") {
        return Err(build_validation_error(None, name, &format!("{name} can only be passed when confirm is true.")));
    }
    let (min_amount, amount_multiple) = match request.get_text("/currency").unwrap_or_default().to_lowercase().as_str()
    {
        "usd" | "eur" | "cad" | "aud" | "chf" | "jpy" => (50, 1),
        "gbp" => (30, 1),
        "huf" => (17_500, 1),
        "mxn" => (1_000, 1),
        "isk" | "ugx" => (1, 100),
        "bhd" | "jod" | "kwd" | "omr" | "tnd" => (1, 10),
        _ => (1, 1),
    };
    let (code, message) = match parse_integer(&params["amount"]).unwrap_or_default() {
        amount if amount < min_amount => (Some("amount_too_small"), format!("Amount must be at least {min_amount}.")),
        amount if amount > MAX_AMOUNT => (Some("amount_too_large"), format!("Amount must be at most {MAX_AMOUNT}.")),
        amount if amount % amount_multiple != 0 => {
            (None, format!("Amount must be divisible by {amount_multiple} in this currency."))
        }
        _ => return Ok(()),
    };
    Err(build_validation_error(code, "amount", &message))
}

pub fn parse_integer(value: &Value) -> Option<i64> {
    value.as_str()?.parse().ok()
}

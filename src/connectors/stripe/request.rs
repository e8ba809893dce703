//! Validates and builds the form-encoded requests to Stripe.

use serde_json::Value;
use url::form_urlencoded::Serializer;

use super::{OPERATION_ID_KEY, get_decimal_places};
use crate::connectors::connector::{require_payment_transaction_id, validate_length};
use crate::connectors::digest::RequestFormat;
use crate::connectors::http_message::{BaseUrl, HttpRequest, percent_encode};
use crate::connectors::options::validate_option_names;
use crate::connectors::{Unsupported, VendorRequest, amount, json};
use crate::domain::{Kind, Money, Step};

/// The `vendor_options` allowed in each step. Excludes `payment_method_options`, which can change the capture method.
const CREATE_OPTIONS: [&str; 10] = [
    "application_fee_amount",
    "on_behalf_of",
    "radar_options",
    "receipt_email",
    "setup_future_usage",
    "shipping",
    "statement_descriptor",
    "statement_descriptor_suffix",
    "transfer_data",
    "transfer_group",
];
const CONFIRM_OPTIONS: [&str; 2] = ["mandate", "mandate_data"];
const CAPTURE_OPTIONS: [&str; 3] = ["application_fee_amount", "statement_descriptor_suffix", "transfer_data"];
const REFUND_OPTIONS: [&str; 4] = ["instructions_email", "reason", "refund_application_fee", "reverse_transfer"];
/// Stripe allows 50 pairs, and payonce uses two of them.
const MAX_METADATA_PAIRS: usize = 48;
const MAX_METADATA_CHARS: usize = 500;

type Form = Serializer<'static, String>;

pub(super) fn validate(request: &VendorRequest) -> Result<(), Unsupported> {
    convert_amount(request.money)?;
    validate_options(request)?;
    if !matches!(request.kind, Kind::Payment | Kind::Refund) {
        return Ok(());
    }
    validate_length("reason", request.reason.unwrap_or_default(), MAX_METADATA_CHARS)?;
    let metadata = request.metadata;
    let is_invalid_key = |key: &String| key.is_empty() || key.contains(['[', ']']) || key.starts_with("payonce_");
    if metadata.len() > MAX_METADATA_PAIRS || metadata.keys().any(is_invalid_key) {
        let message = format!(
            "For Stripe, metadata has at most {MAX_METADATA_PAIRS} pairs, and no key that is empty, has a square \
             bracket or starts with payonce_."
        );
        return Err(Unsupported::new("metadata", message));
    }
    Ok(())
}

fn validate_options(request: &VendorRequest) -> Result<(), Unsupported> {
    validate_option_names(request, |name| match request.kind {
        Kind::Payment => CREATE_OPTIONS.contains(&name) || CONFIRM_OPTIONS.contains(&name),
        Kind::Capture => CAPTURE_OPTIONS.contains(&name),
        Kind::Refund => REFUND_OPTIONS.contains(&name),
        Kind::Cancel => false,
    })?;
    let is_off_session = request.get_payment_params().is_some_and(|params| params.return_url.is_none());
    let conflict = request.list_options().find_map(|(name, _)| match name.as_str() {
        "setup_future_usage" if is_off_session => {
            Some("Stripe rejects `setup_future_usage` in an off-session payment. Remove it, or set `return_url`.")
        }
        // Intake cannot distinguish a card from other payment methods. The option remains in `CREATE_OPTIONS` for
        // payments that were already accepted.
        "statement_descriptor" => {
            Some("Stripe rejects `statement_descriptor` for a card. Use `statement_descriptor_suffix`.")
        }
        _ => None,
    });
    conflict.map_or(Ok(()), |message| Err(Unsupported::new("vendor_options", message)))
}

pub(super) fn build_request(
    base_url: &BaseUrl,
    request: &VendorRequest,
    format: RequestFormat,
) -> Result<HttpRequest, Unsupported> {
    let (mut form, amount) = (Form::new(String::new()), convert_amount(request.money)?.to_string());
    let params = request.payment.params;
    let build_intent_path = |action| {
        require_payment_transaction_id(request).map(|id| format!("/v1/payment_intents/{}/{action}", percent_encode(id)))
    };
    let path = match (request.kind, request.step) {
        (Kind::Payment, Step::Prepare) => {
            append_create_fields(form.append_pair("amount", &amount), request);
            "/v1/payment_intents".into()
        }
        (Kind::Payment, Step::Execute) => {
            match &params.return_url {
                Some(url) => form.append_pair("return_url", url),
                None => form.append_pair("off_session", "true"),
            };
            append_options(&mut form, request, &CONFIRM_OPTIONS);
            if !params.is_auto_capture() && format != RequestFormat::V1 {
                // The charge contains the authorization's capture deadline.
                form.append_pair("expand[]", "latest_charge");
            }
            build_intent_path("confirm")?
        }
        (Kind::Refund, _) => {
            form.append_pair("payment_intent", require_payment_transaction_id(request)?).append_pair("amount", &amount);
            append_metadata(&mut form, request, ("payonce_reason", request.reason));
            append_options(&mut form, request, &REFUND_OPTIONS);
            "/v1/refunds".into()
        }
        (Kind::Capture, _) => {
            form.append_pair("amount_to_capture", &amount);
            append_options(&mut form, request, &CAPTURE_OPTIONS);
            build_intent_path("capture")?
        }
        _ => build_intent_path("cancel")?,
    };
    Ok(HttpRequest::post_form(
        base_url.join_path(&path),
        Some(request.derive_idempotency_key(request.step)),
        form.finish(),
    ))
}

fn append_create_fields(form: &mut Form, request: &VendorRequest) {
    let params = request.payment.params;
    let currency = params.currency.code().to_ascii_lowercase();
    let fields = [
        ("currency", Some(currency.as_str())),
        ("payment_method", Some(request.payment.payment_method)),
        ("customer", request.payment.customer),
        ("description", params.description.as_deref()),
        ("capture_method", (!params.is_auto_capture()).then_some("manual")),
        ("automatic_payment_methods[enabled]", Some("true")),
        // Without this, the confirm request would require a `return_url`.
        ("automatic_payment_methods[allow_redirects]", params.return_url.is_none().then_some("never")),
    ];
    form.extend_pairs(fields.into_iter().filter_map(|(name, value)| Some((name, value?))));
    append_metadata(form, request, ("payonce_reference", params.reference.as_deref()));
    append_options(form, request, &CREATE_OPTIONS);
}

fn append_metadata(form: &mut Form, request: &VendorRequest, (name, value): (&str, Option<&str>)) {
    let id = request.format_operation_id();
    let payonce_pairs = [(OPERATION_ID_KEY, id.as_str())].into_iter().chain(value.map(|value| (name, value)));
    let caller_pairs = request.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    form.extend_pairs(payonce_pairs.chain(caller_pairs).map(|(key, value)| (format!("metadata[{key}]"), value)));
}

fn append_options(form: &mut Form, request: &VendorRequest, names: &[&str]) {
    for (name, value) in request.list_options().filter(|(name, _)| names.contains(&name.as_str())) {
        append_nested_value(form, name, value);
    }
}

fn append_nested_value(form: &mut Form, name: &str, value: &Value) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(key, item)| append_nested_value(form, &format!("{name}[{key}]"), item))
        }
        Value::Array(items) => {
            (0..).zip(items).for_each(|(index, item)| append_nested_value(form, &format!("{name}[{index}]"), item))
        }
        scalar => _ = form.append_pair(name, &json::to_text(scalar).unwrap_or_default()),
    }
}

fn convert_amount(money: Money) -> Result<i64, Unsupported> {
    let units = amount::to_units(money, get_decimal_places(money.currency))?;
    if money.currency.exponent() == 3 && units % 10 != 0 {
        return Err(Unsupported::new(
            "amount",
            format!("Stripe requires the last digit of an amount in {} to be 0.", money.currency),
        ));
    }
    if units > Money::MAX_AMOUNT {
        return Err(Unsupported::new("amount", format!("{money} exceeds Stripe's maximum amount.")));
    }
    Ok(units)
}

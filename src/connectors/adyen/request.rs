//! Validates and builds the requests to Adyen. `reference` is always the operation id, because it is the only
//! caller-supplied identifier that a webhook's signature covers.

use serde_json::{Value, json};

use super::{AdyenConnector, CaptureMode, get_decimal_places};
use crate::connectors::connector::{require_payment_transaction_id, validate_length};
use crate::connectors::digest::RequestFormat;
use crate::connectors::http_message::{HttpRequest, percent_encode};
use crate::connectors::options::validate_option_names;
use crate::connectors::{Unsupported, VendorRequest, amount};
use crate::domain::{Kind, Step};

/// The allowed `vendor_options`. Excludes `additionalData`, which can change the capture method.
const PAYMENT_OPTIONS: [&str; 19] = [
    "accountInfo",
    "billingAddress",
    "countryCode",
    "deliveryAddress",
    "installments",
    "lineItems",
    "localizedShopperStatement",
    "mandate",
    "mcc",
    "merchantRiskIndicator",
    "recurringProcessingModel",
    "riskData",
    "shopperEmail",
    "shopperIP",
    "shopperLocale",
    "shopperName",
    "shopperStatement",
    "splits",
    "store",
];
const CAPTURE_OPTIONS: [&str; 4] = ["lineItems", "platformChargebackLogic", "splits", "subMerchants"];
const REFUND_OPTIONS: [&str; 4] = ["lineItems", "merchantRefundReason", "splits", "store"];
/// Adyen requires `returnUrl` even if no customer is present.
const PLACEHOLDER_RETURN_URL: &str = "https://payonce.invalid/";

pub(super) fn validate(adyen: &AdyenConnector, request: &VendorRequest) -> Result<(), Unsupported> {
    amount::to_units(request.money, get_decimal_places(request.money.currency))?;
    validate_option_names(request, |name| match request.kind {
        Kind::Payment => PAYMENT_OPTIONS.contains(&name),
        Kind::Capture => CAPTURE_OPTIONS.contains(&name),
        Kind::Refund => REFUND_OPTIONS.contains(&name),
        Kind::Cancel => false,
    })?;
    let Some(params) = request.get_payment_params() else { return Ok(()) };
    if params.return_url.is_some() {
        let message = "payonce supports only off-session payments at Adyen. Omit `return_url`.";
        return Err(Unsupported::new("return_url", message));
    }
    if params.is_auto_capture() && adyen.capture_mode == CaptureMode::Manual {
        let message = "This Adyen account captures manually. Send `capture: false`, then capture the payment.";
        return Err(Unsupported::new("capture", message));
    }
    if request.payment.customer.is_none_or(|customer| customer.chars().count() < 3) {
        let message = "Adyen requires `customer`: the shopperReference of the stored card, of 3 characters or more.";
        return Err(Unsupported::new("customer", message));
    }
    validate_length("payment_method", request.payment.payment_method, 64)?;
    let is_too_long = |(key, value): (&String, &String)| key.chars().count() > 20 || value.chars().count() > 80;
    if params.metadata.len() > 20 || params.metadata.iter().any(is_too_long) {
        let message = "For Adyen, metadata has at most 20 pairs, with keys of 20 characters and values of 80.";
        return Err(Unsupported::new("metadata", message));
    }
    Ok(())
}

pub(super) fn build_request(
    adyen: &AdyenConnector,
    request: &VendorRequest,
    format: RequestFormat,
) -> Result<HttpRequest, Unsupported> {
    // The capture mode may have changed since intake.
    validate(adyen, request)?;
    let money = request.money;
    let mut body = json!({"merchantAccount": adyen.merchant_account, "reference": request.format_operation_id()});
    if request.kind != Kind::Cancel {
        body["amount"] =
            json!({"currency": money.currency, "value": amount::to_units(money, get_decimal_places(money.currency))?});
    }
    let path = match request.get_payment_params() {
        Some(params) => {
            add_payment_fields(&mut body, request);
            if params.is_auto_capture() && format != RequestFormat::V1 {
                // Overrides the account's capture delay, so that `Authorised` means captured.
                body["captureDelayHours"] = 0.into();
            }
            "/payments".into()
        }
        None => format!("/payments/{}/{}s", percent_encode(require_payment_transaction_id(request)?), request.kind),
    };
    for (name, value) in request.list_options() {
        body[name] = value.clone();
    }
    Ok(HttpRequest::post_json(
        adyen.base_url.join_path(&path),
        Some(request.derive_idempotency_key(Step::Execute)),
        body.to_string().into(),
    ))
}

fn add_payment_fields(body: &mut Value, request: &VendorRequest) {
    let params = request.payment.params;
    body["paymentMethod"] = json!({"type": "scheme", "storedPaymentMethodId": request.payment.payment_method});
    body["shopperReference"] = request.payment.customer.into();
    body["shopperInteraction"] = "ContAuth".into();
    body["recurringProcessingModel"] = "UnscheduledCardOnFile".into();
    body["returnUrl"] = PLACEHOLDER_RETURN_URL.into();
    if let Some(reference) = &params.reference {
        body["merchantOrderReference"] = json!(reference);
    }
    if !params.metadata.is_empty() {
        body["metadata"] = json!(params.metadata);
    }
    if !params.is_auto_capture() {
        body["additionalData"] = json!({"manualCapture": "true"});
    }
}

//! Tests the connectors without I/O: each test builds an HTTP request or parses a response or a webhook.

mod adyen;
mod amounts;
mod digests;
mod mapped;
mod options;
mod properties;
mod settings;
mod stripe;
mod vendor_request;

use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use sha2::Sha256;

use super::connector::LookupResult;
use super::http_message::{HttpRequest, Response};
use super::{Vendor, VendorRequest, VendorSettings};
use crate::domain::{CallResult, Evidence, Kind, Money, NotSentReason, PaymentRequest, Timestamp};

const API_KEY: &str = "vendor-secret-0451";
const HTTP_SETTINGS: &str = r#"kind = "http"
base_url = "https://vendor.example/api/"
key_window = "1h"
lookup = true
"#;
const STRIPE_SETTINGS: &str = r#"kind = "stripe"
webhook_secret = "whsec_example"
"#;
const ADYEN_SETTINGS: &str = r#"kind = "adyen"
base_url = "https://adyen.example/v72"
merchant_account = "TestMerchant"
capture_mode = "automatic"
webhook_secret = "44782DEF547AAA06C910C43932B1EB0C71FC68D9D0C057550C48EC2ACF6BA056"
"#;
const PAYMENT_ID: &str = "pay_11111111111141119111111111111111";
const REFUND_ID: &str = "ref_2222222222224222a222222222222222";
const NOW: Timestamp = Timestamp(1_700_000_000_000_000);

/// Loads the table at `key` as the service does. `overrides` are strings, like environment variables.
fn load_from_toml(toml: &str, key: &str, overrides: &[(&str, &str)]) -> Result<Vendor, String> {
    let mut builder = config::Config::builder().add_source(config::File::from_str(toml, config::FileFormat::Toml));
    for (name, value) in [("api_key", API_KEY)].iter().chain(overrides) {
        builder = builder.set_override(format!("{key}.{name}"), *value).unwrap();
    }
    let table: config::Value = builder.build().and_then(|config| config.get(key)).map_err(|cause| cause.to_string())?;
    let settings: VendorSettings = table.try_deserialize().map_err(|cause| cause.to_string())?;
    Vendor::new("acme".into(), settings).map_err(|cause| cause.to_string())
}

fn try_load_vendor(table: &str, overrides: &[(&str, &str)]) -> Result<Vendor, String> {
    load_from_toml(&format!("[v]\n{}", table.replace("[mapping", "[v.mapping")), "v", overrides)
}

fn load_vendor(table: &str) -> Vendor {
    try_load_vendor(table, &[]).unwrap()
}

fn load_square() -> Vendor {
    let webhook = [("webhook_secret", "signature-key"), ("mapping.webhook.url", "https://webhook.site/webhooks")];
    load_from_toml(include_str!("../../../config/square.toml"), "vendors.square", &webhook).unwrap()
}

/// Builds the parameters of a 20.00 USD payment, with the fields in `overrides` replaced.
fn build_payment_params(overrides: Value) -> PaymentRequest {
    let mut fields = json!({"amount": 2000, "currency": "USD", "payment_method": "tok_1", "customer": "cus_1"});
    overrides.as_object().unwrap().iter().for_each(|(name, value)| fields[name] = value.clone());
    serde_json::from_value(fields).unwrap()
}

/// Leaks the parameters, so that the request can borrow them for `'static`.
fn build_payment(overrides: Value) -> VendorRequest<'static> {
    VendorRequest::build_sample_payment("acme", Box::leak(Box::new(build_payment_params(overrides))))
}

fn build_default_payment() -> VendorRequest<'static> {
    build_payment(json!({}))
}

/// Builds an operation on the full amount of a payment whose vendor transaction id is `CHARGE_ID`.
fn build_child(kind: Kind) -> VendorRequest<'static> {
    build_payment(json!({"capture": kind == Kind::Refund})).build_sample_child(kind)
}

fn build_http_request(vendor: &Vendor, request: &VendorRequest) -> HttpRequest {
    vendor.prepare_request(request).http_request.unwrap()
}

fn build_json_body(vendor: &Vendor, request: &VendorRequest) -> Value {
    serde_json::from_slice(&build_http_request(vendor, request).body).unwrap()
}

fn find_rejected_param(vendor: &Vendor, request: &VendorRequest) -> Option<&'static str> {
    vendor.validate(request).err().map(|unsupported| unsupported.param)
}

fn build_headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// If `body` is a JSON string, its content is used as a raw, non-JSON body.
fn build_response(status: u16, body: &Value) -> Response {
    let body = body.as_str().map_or_else(|| body.to_string(), String::from);
    Response::new(StatusCode::from_u16(status).unwrap(), HeaderMap::new(), body.into())
}

fn parse_response(vendor: &Vendor, request: &VendorRequest, response: &Response) -> CallResult {
    vendor.sanitize_result(response.add_metadata(vendor.connector.parse_response(request, response)))
}

fn parse_lookup_response(vendor: &Vendor, request: &VendorRequest, response: &Response) -> CallResult {
    match vendor.connector.parse_lookup_response(request, response) {
        LookupResult::Complete(call_result) => vendor.sanitize_result(call_result),
        LookupResult::NextPage(cursor) => vendor.sanitize_result(CallResult::with_detail(Evidence::Ambiguous, cursor)),
    }
}

/// Returns the outcome's name, or a more specific label where several kinds of evidence share an outcome.
fn get_evidence_label(call_result: &CallResult) -> String {
    match &call_result.evidence {
        Evidence::Recovered { .. } => "recovered".into(),
        Evidence::ActionRequired { .. } => "action_required".into(),
        Evidence::Refused { .. } => "refused".into(),
        Evidence::NotSent(NotSentReason::Setup) => "setup".into(),
        Evidence::NotSent(NotSentReason::Throttled) => "throttled".into(),
        evidence => evidence.to_outcome(Money { amount: 2000, currency: "USD".parse().unwrap() }).to_string(),
    }
}

#[track_caller]
fn assert_evidence(
    parse: fn(&Vendor, &VendorRequest, &Response) -> CallResult,
    vendor: &Vendor,
    request: &VendorRequest,
    rows: &[(u16, Value, &str)],
) {
    for (status, body, expected) in rows {
        assert_eq!(
            get_evidence_label(&parse(vendor, request, &build_response(*status, body))),
            *expected,
            "{status} {body}"
        );
    }
}

fn compute_hmac(key: &[u8], text: &str) -> Vec<u8> {
    Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(text).finalize().into_bytes().to_vec()
}

//! The Adyen Checkout API connector. Adyen has no lookup, so a lost response is recovered by a re-send with the same
//! idempotency key or by a webhook. The response to a capture, cancel or refund only acknowledges it, and a webhook
//! reports its result.

mod request;
mod response;
mod webhook;

use std::ops::RangeInclusive;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use serde::Deserialize;
use serde_json::{Value, json};

use super::auth::Auth;
use super::connector::{Connector, LookupResult, VendorProfile};
use super::digest::RequestFormat;
use super::http_message::{BaseUrl, HttpRequest, Response};
use super::settings::{InvalidSetting, ensure};
use super::webhook_event::SigningKeys;
use super::{Unsupported, VendorRequest, VendorSettings, WebhookError, WebhookEvent, amount};
use crate::domain::{CallResult, Currency, Evidence, Timestamp};

/// The accepted Checkout API versions. The connector is tested against the last.
const API_VERSIONS: RangeInclusive<u32> = 68..=72;
const KEY_RETENTION: Duration = Duration::from_hours(7 * 24);
const DEFAULT_KEY_WINDOW: Duration = Duration::from_hours(6 * 24);

/// The merchant account's capture setting, which determines whether `Authorised` means that the payment was captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CaptureMode {
    Automatic,
    Manual,
}

struct AdyenConnector {
    base_url: BaseUrl,
    merchant_account: String,
    capture_mode: CaptureMode,
    webhook_keys: SigningKeys,
    /// `None` if `base_url` does not show the mode.
    is_live: Option<bool>,
}

pub(super) fn build_connector(
    settings: &VendorSettings,
) -> Result<(Box<dyn Connector>, VendorProfile), InvalidSetting> {
    let base_url = settings.parse_base_url(None)?;
    validate_api_version(&base_url)?;
    let merchant_account = settings.require_setting("merchant_account", settings.merchant_account.as_deref())?.trim();
    ensure(!merchant_account.is_empty(), "merchant_account", "is empty")?;
    let capture_mode = settings.require_setting("capture_mode", settings.capture_mode)?;
    let webhook_secrets = settings.require_setting("webhook_secret", settings.get_webhook_secrets())?;
    let webhook_keys = webhook_secrets
        .into_iter()
        .map(hex::decode)
        .collect::<Result<Vec<_>, _>>()
        .map_err(|_| InvalidSetting::new("webhook_secret", "must be the webhook's HMAC key, in hex digits"))?;
    let probe = json!({"merchantAccount": merchant_account}).to_string();
    let profile = VendorProfile {
        auth: Auth::from_header(HeaderName::from_static("x-api-key"), settings.get_api_key())?,
        headers: HeaderMap::new(),
        v1_headers: HeaderMap::new(),
        idempotency_key_header: Some(HeaderName::from_static("idempotency-key")),
        key_window: settings.get_key_window(DEFAULT_KEY_WINDOW, KEY_RETENTION)?,
        rate_limit: None,
        probe: Some(HttpRequest::post_json(base_url.join_path("/paymentMethods"), None, probe.into())),
        sample_currency: None,
        webhook_ack: "[accepted]",
    };
    let (merchant_account, webhook_keys) = (merchant_account.into(), SigningKeys::new(webhook_keys));
    let is_live = is_live_host(&base_url);
    Ok((Box::new(AdyenConnector { base_url, merchant_account, capture_mode, webhook_keys, is_live }), profile))
}

impl Connector for AdyenConnector {
    fn is_two_step(&self, _: &VendorRequest) -> bool {
        false
    }

    fn can_look_up(&self, _: &VendorRequest) -> bool {
        false
    }

    fn validate(&self, request: &VendorRequest) -> Result<(), Unsupported> {
        request::validate(self, request)
    }

    fn is_third_party_option(&self, name: &str) -> bool {
        name == "splits"
    }

    fn build_request(&self, request: &VendorRequest, format: RequestFormat) -> Result<HttpRequest, Unsupported> {
        request::build_request(self, request, format)
    }

    fn parse_response(&self, request: &VendorRequest, response: &Response) -> CallResult {
        response::parse_response(request, response)
    }

    fn build_lookup_request(&self, _: &VendorRequest, _: Option<&str>) -> Option<HttpRequest> {
        None
    }

    fn parse_lookup_response(&self, _: &VendorRequest, _: &Response) -> LookupResult {
        LookupResult::Complete(CallResult::with_detail(Evidence::Ambiguous, "Adyen has no lookup."))
    }

    fn parse_webhook(&self, _: &HeaderMap, body: &[u8], _: Timestamp) -> Result<Vec<WebhookEvent>, WebhookError> {
        webhook::parse_events(self, body)
    }

    fn find_account_problem(&self, body: &Value) -> Option<&'static str> {
        let has_cards = body["paymentMethods"].as_array()?.iter().any(|method| method["type"] == "scheme");
        (!has_cards).then_some("the merchant account has no card payment method, so payments would get error 905")
    }
}

/// Returns Adyen's decimal places for `currency`, or `None` if its documentation does not list them.
fn get_decimal_places(currency: Currency) -> Option<u32> {
    match currency.code() {
        "CLP" | "ISK" => Some(2),
        "CVE" | "IDR" => Some(0),
        "BIF" | "CLF" | "UYI" | "UYW" => None,
        _ => Some(currency.exponent()),
    }
}

/// Returns `None` if `amount` lacks its value or currency.
fn parse_success(vendor_transaction_id: &str, amount: &Value) -> Option<CallResult> {
    let (units, currency) = (amount["value"].as_i64()?, amount["currency"].as_str()?);
    Some(amount::build_success_result(
        vendor_transaction_id.into(),
        amount::from_units(units, currency, get_decimal_places),
        units,
        currency,
    ))
}

/// Whether a risk rule holds the payment for manual review, during which Adyen does not capture it.
fn is_in_manual_review(payment: &Value) -> bool {
    payment["additionalData"]["fraudResultType"] == "AMBER"
}

fn validate_api_version(base_url: &BaseUrl) -> Result<(), InvalidSetting> {
    let url = base_url.join_path("");
    let version = url.path().rsplit_once("/v").and_then(|(_, digits)| digits.parse().ok());
    let problem =
        format!("must end with a Checkout API version from /v{} to /v{}", API_VERSIONS.start(), API_VERSIONS.end());
    ensure(version.is_some_and(|version| API_VERSIONS.contains(&version)), "base_url", problem)
}

/// Returns `None` for a host that is not Adyen's, such as a proxy.
fn is_live_host(base_url: &BaseUrl) -> Option<bool> {
    match base_url.join_path("").host_str()? {
        host if host.ends_with(".adyenpayments.com") || host.ends_with("-live.adyen.com") => Some(true),
        host if host.ends_with("-test.adyen.com") => Some(false),
        _ => None,
    }
}

//! The Stripe PaymentIntents connector. A payment is created unconfirmed, and confirmed after its id is committed. An
//! intent is paid at most once regardless of the idempotency key's age, can always be retrieved, and can be canceled to
//! prove failure.

mod objects;
mod request;
mod response;
mod webhook;

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::auth::Auth;
use super::connector::{Connector, LookupResult, VendorProfile};
use super::digest::RequestFormat;
use super::http_message::{BaseUrl, HttpRequest, Response, percent_encode};
use super::settings::InvalidSetting;
use super::webhook_event::SigningKeys;
use super::{Unsupported, VendorRequest, VendorSettings, WebhookError, WebhookEvent};
use crate::domain::{CallResult, Currency, Kind, Timestamp};

const API_VERSION: &str = "2026-12-16.endive";
/// Part of stored [`RequestFormat::V1`] digests, so it must not follow `API_VERSION`.
const V1_DIGEST_VERSION: &str = "2026-12-16.endive";
const KEY_RETENTION: Duration = Duration::from_hours(24);
const DEFAULT_KEY_WINDOW: Duration = Duration::from_hours(23);
/// Stripe allows 25 calls per second per endpoint, and 25 in total in a sandbox.
const DEFAULT_RATE_LIMIT: f64 = 20.0;
/// The metadata key that contains the payonce operation id.
const OPERATION_ID_KEY: &str = "payonce_id";
/// The lookup cursor for the first page of the intent list, which replaces search where that is unavailable.
const FIRST_LIST_PAGE: &str = "";
/// The maximum time by which Stripe's clock may lag the local clock.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);

struct StripeConnector {
    base_url: BaseUrl,
    webhook_keys: Option<SigningKeys>,
    /// `None` if the API key's prefix does not show its mode.
    is_live: Option<bool>,
}

pub(super) fn build_connector(
    settings: &VendorSettings,
) -> Result<(Box<dyn Connector>, VendorProfile), InvalidSetting> {
    let base_url = settings.parse_base_url(Some("https://api.stripe.com"))?;
    let build_headers = |version| {
        HeaderMap::from_iter([(HeaderName::from_static("stripe-version"), HeaderValue::from_static(version))])
    };
    let profile = VendorProfile {
        auth: Auth::bearer(settings.get_api_key())?,
        headers: build_headers(API_VERSION),
        v1_headers: build_headers(V1_DIGEST_VERSION),
        idempotency_key_header: Some(HeaderName::from_static("idempotency-key")),
        key_window: settings.get_key_window(DEFAULT_KEY_WINDOW, KEY_RETENTION)?,
        rate_limit: Some(DEFAULT_RATE_LIMIT),
        probe: Some(HttpRequest::get(base_url.join_path("/v1/payment_intents?limit=1"))),
        sample_currency: None,
        webhook_ack: "",
    };
    let webhook_keys = settings.get_webhook_secrets().map(SigningKeys::new);
    let is_live = settings.get_api_key().split('_').find_map(|part| match part {
        "live" => Some(true),
        "test" => Some(false),
        _ => None,
    });
    Ok((Box::new(StripeConnector { base_url, webhook_keys, is_live }), profile))
}

impl Connector for StripeConnector {
    fn is_two_step(&self, request: &VendorRequest) -> bool {
        request.is_payment()
    }

    /// A payment with no intent has not been confirmed, unless a restore has lost the intent's id.
    fn can_look_up(&self, request: &VendorRequest) -> bool {
        request.payment.transaction_id.is_some() || request.payment.may_have_executed
    }

    fn validate(&self, request: &VendorRequest) -> Result<(), Unsupported> {
        request::validate(request)
    }

    fn validate_imported_id(&self, transaction_id: &str) -> Result<(), Unsupported> {
        let message = "For Stripe, `vendor_transaction_id` must be the id of a PaymentIntent, which starts with pi_.";
        transaction_id.starts_with("pi_").ok_or_else(|| Unsupported::new("vendor_transaction_id", message))
    }

    fn is_third_party_option(&self, name: &str) -> bool {
        matches!(name, "transfer_data" | "application_fee_amount")
    }

    fn build_request(&self, request: &VendorRequest, format: RequestFormat) -> Result<HttpRequest, Unsupported> {
        request::build_request(&self.base_url, request, format)
    }

    fn parse_response(&self, request: &VendorRequest, response: &Response) -> CallResult {
        response::parse_response(request, response)
    }

    fn build_lookup_request(&self, request: &VendorRequest, cursor: Option<&str>) -> Option<HttpRequest> {
        let intent = request.payment.transaction_id.map(percent_encode);
        let path = match (request.kind, request.transaction_id, intent) {
            (Kind::Refund, Some(refund), _) => format!("/v1/refunds/{}", percent_encode(refund)),
            (Kind::Refund, None, Some(intent)) => {
                let after =
                    cursor.map(|last_id| format!("&starting_after={}", percent_encode(last_id))).unwrap_or_default();
                format!("/v1/refunds?payment_intent={intent}&limit=100{after}")
            }
            (Kind::Payment, _, Some(intent)) if !request.payment.params.is_auto_capture() => {
                format!("/v1/payment_intents/{intent}?expand%5B%5D=latest_charge")
            }
            (_, _, Some(intent)) => format!("/v1/payment_intents/{intent}"),
            (Kind::Payment, _, None) if let Some(cursor) = cursor => build_list_path(request, cursor),
            (Kind::Payment, _, None) => {
                let query = format!("metadata['{OPERATION_ID_KEY}']:'{}'", request.format_operation_id());
                format!("/v1/payment_intents/search?query={}&limit=100", percent_encode(&query))
            }
            (_, _, None) => return None,
        };
        Some(HttpRequest::get(self.base_url.join_path(&path)))
    }

    fn parse_lookup_response(&self, request: &VendorRequest, response: &Response) -> LookupResult {
        response::parse_lookup_response(request, response)
    }

    fn parse_webhook(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Result<Vec<WebhookEvent>, WebhookError> {
        webhook::verify_signature(self.webhook_keys.as_ref().ok_or(WebhookError::NotConfigured)?, headers, body, now)?;
        Ok(vec![webhook::parse_event(body, self.is_live).ok_or(WebhookError::Unreadable)?])
    }

    /// Returns `None` in test mode, which can charge regardless of the account's status.
    fn build_account_request(&self) -> Option<HttpRequest> {
        (self.is_live == Some(true)).then(|| HttpRequest::get(self.base_url.join_path("/v1/account")))
    }

    fn find_account_problem(&self, body: &Value) -> Option<&'static str> {
        (body["charges_enabled"] == false).then_some("the account cannot make live charges: charges_enabled is false")
    }
}

/// Returns the path of one page of the intents created since the payment's earliest possible send.
fn build_list_path(request: &VendorRequest, cursor: &str) -> String {
    let since = request.get_earliest_send_time() - MAX_CLOCK_SKEW;
    let mut path = format!("/v1/payment_intents?created%5Bgte%5D={}&limit=100", since.seconds());
    if let Some(customer) = request.payment.customer {
        path += &format!("&customer={}", percent_encode(customer));
    }
    if cursor != FIRST_LIST_PAGE {
        path += &format!("&starting_after={}", percent_encode(cursor));
    }
    path
}

/// Returns Stripe's decimal places for `currency`, or `None` if its documentation is missing or contradictory.
fn get_decimal_places(currency: Currency) -> Option<u32> {
    match currency.code() {
        "ISK" => Some(2),
        "MGA" => Some(0),
        "UGX" | "IQD" | "LYD" | "CLF" | "UYI" | "UYW" => None,
        _ => Some(currency.exponent()),
    }
}

//! The trait that each vendor protocol implements, and the helpers that the implementations share.

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use serde_json::Value;

use super::auth::Auth;
use super::digest::RequestFormat;
use super::http_message::{HttpRequest, Response};
use super::{VendorRequest, WebhookError, WebhookEvent};
use crate::domain::{Advice, CallResult, Currency, Decline, Timestamp};

/// One vendor's protocol. It does no I/O and keeps no state.
pub(super) trait Connector: Send + Sync {
    fn is_two_step(&self, request: &VendorRequest) -> bool;
    fn can_look_up(&self, request: &VendorRequest) -> bool;
    fn validate(&self, request: &VendorRequest) -> Result<(), Unsupported>;
    /// Whether this name in a payment's `vendor_options` moves money to a third party.
    fn is_third_party_option(&self, name: &str) -> bool;
    fn build_request(&self, request: &VendorRequest, format: RequestFormat) -> Result<HttpRequest, Unsupported>;
    fn parse_response(&self, request: &VendorRequest, response: &Response) -> CallResult;
    fn build_lookup_request(&self, request: &VendorRequest, cursor: Option<&str>) -> Option<HttpRequest>;
    fn parse_lookup_response(&self, request: &VendorRequest, response: &Response) -> LookupResult;
    fn parse_webhook(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Result<Vec<WebhookEvent>, WebhookError>;

    /// Rejects the id of an imported payment if a refund cannot refer to it.
    fn validate_imported_id(&self, _transaction_id: &str) -> Result<(), Unsupported> {
        Ok(())
    }

    /// Returns a request for the account's status, if the probe's response does not show it.
    fn build_account_request(&self) -> Option<HttpRequest> {
        None
    }

    /// Returns why the account cannot charge, if the body of a successful account or probe response shows that.
    fn find_account_problem(&self, _body: &Value) -> Option<&'static str> {
        None
    }
}

/// The values that apply to every call to a vendor.
pub(super) struct VendorProfile {
    pub auth: Auth,
    pub headers: HeaderMap,
    /// The fixed headers in [`RequestFormat::V1`] digests.
    pub v1_headers: HeaderMap,
    pub idempotency_key_header: Option<HeaderName>,
    pub key_window: Duration,
    pub rate_limit: Option<f64>,
    /// A request that moves no money, and returns 2xx only if the credentials are valid.
    pub probe: Option<HttpRequest>,
    /// A currency that the vendor supports, for sample requests. Defaults to USD.
    pub sample_currency: Option<Currency>,
    pub webhook_ack: &'static str,
}

/// An operation that the vendor does not support. `param` is the request parameter that causes this.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Unsupported {
    pub param: &'static str,
    pub message: String,
}

impl Unsupported {
    pub(super) fn new(param: &'static str, message: impl Into<String>) -> Self {
        Self { param, message: message.into() }
    }
}

/// The result of parsing one page of a lookup.
pub(super) enum LookupResult {
    Complete(CallResult),
    /// The operation is not on this page. Contains the cursor of the next page.
    NextPage(String),
}

/// Returns the decline for a 3-D Secure challenge when no customer is present to complete it.
pub(super) fn build_authentication_decline() -> Decline {
    Decline {
        code: Some("authentication_required".into()),
        message: Some("The card's issuer requires the customer to authenticate.".into()),
        advice: Some(Advice::NeedsCustomer),
    }
}

/// Returns the vendor's transaction id of the payment, which the domain requires before it accepts a child operation.
pub(super) fn require_payment_transaction_id<'a>(request: &VendorRequest<'a>) -> Result<&'a str, Unsupported> {
    request
        .payment
        .transaction_id
        .ok_or_else(|| Unsupported::new("vendor", "The payment has no vendor transaction id."))
}

pub(super) fn validate_length(param: &'static str, text: &str, max_chars: usize) -> Result<(), Unsupported> {
    if text.chars().count() > max_chars {
        return Err(Unsupported::new(
            param,
            format!("This vendor accepts at most {max_chars} characters in `{param}`."),
        ));
    }
    Ok(())
}

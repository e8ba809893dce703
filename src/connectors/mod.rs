//! Payment vendor clients: one [`Vendor`] for each `[vendors.NAME]` table.
//!
//! Each connector has its own directory, and builds requests and parses responses without I/O. `transport` sends each
//! request once, and `sanitizer` redacts the results. Retries and state are the caller's responsibility.

mod adyen;
mod amount;
mod auth;
mod check;
mod connector;
mod digest;
mod http_message;
mod json;
mod mapped;
mod options;
mod rejected_webhooks;
mod samples;
mod sanitizer;
mod settings;
mod stripe;
#[cfg(test)]
mod tests;
mod transport;
mod vendor_request;
mod webhook_event;

use std::fmt;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;

pub use connector::Unsupported;
use connector::{Connector, LookupResult};
use digest::{RequestFormat, RequestHasher};
use http_message::HttpRequest;
pub use http_message::parse_retry_after;
use rejected_webhooks::RejectedWebhooks;
use sanitizer::Sanitizer;
use settings::{InvalidSetting, Protocol};
pub use settings::{SettingsError, VendorSettings, is_loopback};
use transport::Transport;
pub use transport::{USER_AGENT_VALUE, describe_failure};
pub use vendor_request::VendorRequest;
pub use webhook_event::{WebhookError, WebhookEvent};

use crate::domain::{CallResult, Currency, Evidence, Kind, Name, NotSentReason, Timestamp, VendorCapabilities};

const MAX_LOOKUP_PAGES: usize = 20;
/// Applies to a refund, capture or cancel that may repeat one that a restore lost, at a vendor with no lookup. The
/// webhook with its result may have been lost too, and the vendor does not redeliver an acknowledged webhook.
const MAX_PROCESSING_AFTER_RESTORE: Duration = Duration::from_hours(1);

pub struct Vendor {
    name: Name,
    connector: Box<dyn Connector>,
    transport: Transport,
    sanitizer: Sanitizer,
    hasher: RequestHasher,
    rejected_webhooks: RejectedWebhooks,
    /// The capabilities that do not depend on the operation.
    base_capabilities: VendorCapabilities,
    max_in_flight: usize,
    rate_limit: Option<f64>,
    allowed_apps: Option<Vec<String>>,
    webhook_ack: &'static str,
    probe: Option<HttpRequest>,
    sample_currency: Currency,
}

/// A serialized request and its digest.
#[derive(Clone, Debug)]
pub struct PreparedRequest {
    /// `Err` if the settings changed after intake and the vendor no longer supports the operation. Boxed, because the
    /// value is moved through queues and futures.
    http_request: Box<Result<HttpRequest, Unsupported>>,
    digest: u64,
}

impl PreparedRequest {
    /// Covers the whole request except the credentials and the API version. It is stored, so its algorithm is fixed.
    pub fn digest(&self) -> u64 {
        self.digest
    }
}

impl Vendor {
    pub fn new(name: Name, settings: VendorSettings) -> Result<Self, SettingsError> {
        Self::from_settings(name.clone(), settings).map_err(|invalid| invalid.into_settings_error(name))
    }

    fn from_settings(name: Name, settings: VendorSettings) -> Result<Self, InvalidSetting> {
        settings.validate()?;
        let (connector, profile) = match settings.kind {
            Protocol::Http => mapped::build_connector(&settings)?,
            Protocol::Stripe => stripe::build_connector(&settings)?,
            Protocol::Adyen => adyen::build_connector(&settings)?,
        };
        let account = settings.account.as_deref().unwrap_or_default();
        let hasher = RequestHasher::new(account, &profile.v1_headers, &profile.headers);
        let base_capabilities = VendorCapabilities {
            key_window: profile.key_window,
            lookup: false,
            two_step: false,
            timeout: settings.timeout,
            max_processing: settings.get_max_processing(),
            authorization_window: settings.get_authorization_window(),
            is_authorization_window_configured: settings.hold_window.is_some(),
            redirect_window: settings.redirect_window,
        };
        Ok(Self {
            rejected_webhooks: RejectedWebhooks::new(name.clone()),
            name,
            connector,
            hasher,
            base_capabilities,
            sanitizer: Sanitizer::new(settings.list_secrets().chain(profile.auth.get_credential())),
            max_in_flight: settings.max_in_flight,
            rate_limit: settings.rate_limit.or(profile.rate_limit),
            webhook_ack: profile.webhook_ack,
            probe: profile.probe.clone(),
            sample_currency: profile.sample_currency.unwrap_or_else(|| "USD".parse().expect("USD is a currency")),
            transport: Transport::new(&settings, profile)?,
            allowed_apps: settings.apps,
        })
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn max_in_flight(&self) -> usize {
        self.max_in_flight
    }

    /// The maximum number of calls per second, summed over all replicas.
    pub fn rate_limit(&self) -> Option<f64> {
        self.rate_limit
    }

    pub fn timeout(&self) -> Duration {
        self.base_capabilities.timeout
    }

    pub fn serves_app(&self, app: &str) -> bool {
        self.allowed_apps.as_ref().is_none_or(|apps| apps.iter().any(|allowed| allowed.trim() == app))
    }

    /// Returns the vendor's capabilities for `request`. They depend on the operation's current state.
    pub fn get_capabilities(&self, request: &VendorRequest) -> VendorCapabilities {
        let (lookup, two_step) = (self.connector.can_look_up(request), self.connector.is_two_step(request));
        let mut capabilities = VendorCapabilities { lookup, two_step, ..self.base_capabilities };
        if !lookup && !request.is_payment() && request.maybe_sent_since.is_some() {
            capabilities.max_processing = capabilities.max_processing.min(MAX_PROCESSING_AFTER_RESTORE);
        }
        capabilities
    }

    /// Rejects, at intake, a request that the vendor could not execute exactly as specified.
    pub fn validate(&self, request: &VendorRequest) -> Result<(), Unsupported> {
        if request.kind == Kind::Cancel {
            options::validate_option_names(request, |_| false)?;
            if !request.payment.has_authorization {
                return Ok(());
            }
        }
        self.connector.validate(request)?;
        options::require_explicit_options(&*self.connector, request)
    }

    pub fn validate_imported_id(&self, transaction_id: &str) -> Result<(), Unsupported> {
        self.connector.validate_imported_id(transaction_id)
    }

    /// Serializes the operation's next send. A re-send uses the format of the first send, so its bytes are identical.
    pub fn prepare_request(&self, request: &VendorRequest) -> PreparedRequest {
        let current = self.prepare_request_in_format(request, RequestFormat::V2);
        request
            .stored_digest
            .filter(|&digest| digest != current.digest)
            .map(|_| self.prepare_request_in_format(request, RequestFormat::V1))
            .filter(|previous| Some(previous.digest) == request.stored_digest)
            .unwrap_or(current)
    }

    fn prepare_request_in_format(&self, request: &VendorRequest, format: RequestFormat) -> PreparedRequest {
        let http_request = self.connector.build_request(request, format);
        let digest = self.hasher.compute_digest(format, http_request.as_ref().ok());
        PreparedRequest { digest, http_request: Box::new(http_request) }
    }

    /// Sends `prepared` once, within the vendor's timeout.
    ///
    /// `trace_context` is a `traceparent` value, optionally followed by a space and a `tracestate` value.
    pub async fn send(
        &self,
        request: &VendorRequest<'_>,
        prepared: PreparedRequest,
        trace_context: Option<&str>,
    ) -> CallResult {
        let call_result = match *prepared.http_request {
            Ok(http_request) => {
                match self.transport.send_request(http_request, trace_context, self.compute_deadline()).await {
                    Ok(response) => response.add_metadata(self.connector.parse_response(request, &response)),
                    Err(call_result) => call_result,
                }
            }
            Err(unsupported) => CallResult::with_detail(Evidence::NotSent(NotSentReason::Setup), unsupported.message),
        };
        self.sanitize_result(call_result)
    }

    /// Queries the vendor for the operation's result. The timeout applies to all pages together.
    pub async fn look_up(&self, request: &VendorRequest<'_>, trace_context: Option<&str>) -> CallResult {
        self.sanitize_result(self.fetch_lookup_pages(request, trace_context).await)
    }

    async fn fetch_lookup_pages(&self, request: &VendorRequest<'_>, trace_context: Option<&str>) -> CallResult {
        let (deadline, mut cursor) = (self.compute_deadline(), None::<String>);
        for _ in 0..MAX_LOOKUP_PAGES {
            let Some(http_request) = self.connector.build_lookup_request(request, cursor.as_deref()) else {
                let detail = "The vendor has no lookup for this operation.";
                return CallResult::with_detail(Evidence::NotSent(NotSentReason::Aborted), detail);
            };
            let response = match self.transport.send_request(http_request, trace_context, deadline).await {
                Ok(response) => response,
                Err(call_result) => return call_result,
            };
            match self.connector.parse_lookup_response(request, &response) {
                LookupResult::Complete(call_result) => return response.add_metadata(call_result),
                LookupResult::NextPage(next_cursor) => cursor = Some(next_cursor),
            }
        }
        CallResult::with_detail(
            Evidence::Ambiguous,
            format!("The lookup stopped at the limit of {MAX_LOOKUP_PAGES} pages."),
        )
    }

    /// Verifies a webhook's signature, and returns its events with their text sanitized.
    pub fn parse_webhook(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Result<Vec<WebhookEvent>, WebhookError> {
        let events = self
            .connector
            .parse_webhook(headers, body, now)
            .inspect_err(|&error| self.rejected_webhooks.record_rejection(error))?;
        Ok(events.into_iter().map(|event| self.sanitizer.sanitize_event(event)).collect())
    }

    /// The response body with which the vendor expects a webhook to be acknowledged.
    pub fn webhook_ack(&self) -> &'static str {
        self.webhook_ack
    }

    fn compute_deadline(&self) -> Instant {
        Instant::now() + self.timeout()
    }

    fn sanitize_result(&self, call_result: CallResult) -> CallResult {
        match self.transport.auth().get_cached_token() {
            Some(token) => self.sanitizer.with_secret(&token).sanitize_result(call_result),
            None => self.sanitizer.sanitize_result(call_result),
        }
    }
}

impl fmt::Debug for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vendor").field("name", &self.name).finish_non_exhaustive()
    }
}

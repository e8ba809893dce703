//! `kind = "http"`: any JSON API, described by a mapping. The default protocol is the mapping in `default.toml`.

mod amounts;
mod builder;
mod mapping;
mod response;
mod template;
mod webhook;

use std::time::Duration;

use http::{HeaderMap, Method};
use url::Url;

use amounts::AmountCodec;
pub(super) use builder::build_connector;
pub(super) use mapping::Mapping;
use mapping::{ByOperation, CodeList, HttpMethod, OperationKind, OperationMapping, Statuses};
use response::ResponseParser;
use template::{Field, FieldValue};
use webhook::WebhookParser;

use super::connector::{Connector, LookupResult, validate_length};
use super::digest::RequestFormat;
use super::http_message::{BaseUrl, HttpRequest, Response};
use super::options::validate_option_names;
use super::{Unsupported, VendorRequest, WebhookError, WebhookEvent};
use crate::domain::{CallResult, Evidence, Kind, Step, Timestamp};

/// Option names that are always rejected, regardless of the member names in the body template.
const RESERVED_OPTIONS: [&str; 6] = ["amount", "currency", "payment_method", "capture", "key", "idempotency_key"];
/// The maximum time by which the vendor's clock may lag the local clock.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);

struct MappedConnector {
    base_url: BaseUrl,
    endpoints: ByOperation<Endpoint>,
    is_lookup_enabled: bool,
    max_lengths: Vec<(Field, usize)>,
    allowed_options: CodeList,
    third_party_options: CodeList,
    parser: ResponseParser,
    webhooks: Option<WebhookParser>,
}

struct Endpoint {
    mapping: OperationMapping,
    statuses: Statuses,
    /// The parsed URL, if the path has no placeholder.
    url: Option<Url>,
}

impl MappedConnector {
    fn get_endpoint(&self, request: &VendorRequest) -> Result<&Endpoint, Unsupported> {
        let operation_kind = match request.kind {
            Kind::Payment if request.payment.params.is_auto_capture() => OperationKind::Charge,
            Kind::Payment => OperationKind::Authorize,
            Kind::Capture => OperationKind::Capture,
            Kind::Cancel => OperationKind::Cancel,
            Kind::Refund => OperationKind::Refund,
        };
        self.endpoints.get(operation_kind).ok_or_else(|| {
            let param = if operation_kind == OperationKind::Authorize { "capture" } else { "vendor" };
            Unsupported::new(param, format!("This vendor is not configured to {operation_kind} a payment."))
        })
    }

    /// Returns `None` if the operation has no value for `field`.
    fn resolve_field<'a>(&self, request: &VendorRequest<'a>, field: Field) -> Option<FieldValue<'a>> {
        let (payment, params) = (&request.payment, request.payment.params);
        Some(FieldValue::Text(match field {
            Field::Key => request.derive_idempotency_key(Step::Execute).into(),
            Field::OperationId => request.format_operation_id().into(),
            Field::PaymentId => request.format_payment_id().into(),
            Field::Amount => return self.parser.amount_codec.format_amount(request.money),
            Field::Currency => params.currency.code().into(),
            Field::CurrencyLower => params.currency.code().to_ascii_lowercase().into(),
            Field::PaymentMethod => payment.payment_method.into(),
            Field::Customer => payment.customer?.into(),
            Field::Reference => params.reference.as_ref()?.into(),
            Field::Description => params.description.as_ref()?.into(),
            Field::ReturnUrl => params.return_url.as_ref()?.into(),
            Field::Capture => return Some(FieldValue::Boolean(params.is_auto_capture())),
            Field::CustomerPresent => return Some(FieldValue::Boolean(params.return_url.is_some())),
            Field::Metadata => return (!request.metadata.is_empty()).then_some(FieldValue::Metadata(request.metadata)),
            Field::Reason => request.reason?.into(),
            Field::Since => (request.get_earliest_send_time() - MAX_CLOCK_SKEW).to_string().into(),
            Field::Charge => payment.transaction_id?.into(),
            Field::VendorId => request.transaction_id?.into(),
        }))
    }

    fn validate_payment(&self, request: &VendorRequest, mapping: &OperationMapping) -> Result<(), Unsupported> {
        let Some(params) = request.get_payment_params() else { return Ok(()) };
        if !params.is_auto_capture() && (self.endpoints.capture.is_none() || self.endpoints.cancel.is_none()) {
            return Err(Unsupported::new(
                "capture",
                "This vendor is not configured to capture and cancel authorizations.",
            ));
        }
        if params.return_url.is_some()
            && !mapping.sends_field(Field::ReturnUrl)
            && !mapping.sends_field(Field::CustomerPresent)
        {
            return Err(Unsupported::new("return_url", "This vendor is not configured to redirect a customer."));
        }
        Ok(())
    }

    fn validate_options(&self, request: &VendorRequest, mapping: &OperationMapping) -> Result<(), Unsupported> {
        let allowed_options = mapping.vendor_options.as_ref().unwrap_or(&self.allowed_options);
        validate_option_names(request, |name| {
            let is_available = mapping.body.as_ref().is_some_and(|body| !body.has_member(name))
                && !RESERVED_OPTIONS.iter().any(|reserved| reserved.eq_ignore_ascii_case(name.trim()));
            is_available && (allowed_options.contains("*") || allowed_options.contains(name))
        })
    }
}

impl Connector for MappedConnector {
    fn is_two_step(&self, _: &VendorRequest) -> bool {
        false
    }

    fn can_look_up(&self, request: &VendorRequest) -> bool {
        self.is_lookup_enabled
            && self.get_endpoint(request).is_ok_and(|endpoint| endpoint.mapping.select_lookup_path(request).is_some())
    }

    fn validate(&self, request: &VendorRequest) -> Result<(), Unsupported> {
        let Endpoint { mapping, url, .. } = self.get_endpoint(request)?;
        self.parser.amount_codec.to_units(request.money)?;
        if request.is_partial && !mapping.sends_field(Field::Amount) {
            return Err(Unsupported::new("amount", "This vendor supports this operation only for the full amount."));
        }
        if url.is_none() {
            mapping.path.render(&|field| self.resolve_field(request, field))?;
        }
        for &(field, max_chars) in self.max_lengths.iter().filter(|(field, _)| mapping.sends_field(*field)) {
            if let Some(FieldValue::Text(text)) = self.resolve_field(request, field) {
                validate_length(field.into(), &text, max_chars)?;
            }
        }
        self.validate_payment(request, mapping)?;
        self.validate_options(request, mapping)
    }

    fn is_third_party_option(&self, name: &str) -> bool {
        self.third_party_options.contains(name.trim())
    }

    fn build_request(&self, request: &VendorRequest, _: RequestFormat) -> Result<HttpRequest, Unsupported> {
        // The mapping may have changed since intake.
        self.validate(request)?;
        let Endpoint { mapping, url, .. } = self.get_endpoint(request)?;
        let resolve_field = |field| self.resolve_field(request, field);
        let url = match url {
            Some(url) => url.clone(),
            None => self.base_url.join_path(&mapping.path.render(&resolve_field)?),
        };
        let body = mapping
            .body
            .as_ref()
            .map(|template| template.render(&resolve_field, request.list_options()))
            .unwrap_or_default();
        let method = match mapping.method {
            HttpMethod::Post => Method::POST,
            HttpMethod::Put => Method::PUT,
            HttpMethod::Patch => Method::PATCH,
            HttpMethod::Delete => Method::DELETE,
        };
        Ok(HttpRequest {
            method,
            ..HttpRequest::post_json(url, Some(request.derive_idempotency_key(Step::Execute)), body)
        })
    }

    fn parse_response(&self, request: &VendorRequest, response: &Response) -> CallResult {
        match self.get_endpoint(request) {
            Ok(endpoint) => self.parser.parse_response(endpoint, request, response),
            Err(unsupported) => CallResult::with_detail(Evidence::Ambiguous, unsupported.message),
        }
    }

    fn build_lookup_request(&self, request: &VendorRequest, cursor: Option<&str>) -> Option<HttpRequest> {
        let (path, search) =
            self.get_endpoint(request).ok()?.mapping.select_lookup_path(request).filter(|_| self.is_lookup_enabled)?;
        let mut url = self.base_url.join_path(&path.render(&|field| self.resolve_field(request, field)).ok()?);
        if let Some((cursor, next_page)) = cursor.zip(search.and_then(|search| search.next_page.as_ref())) {
            url.query_pairs_mut().append_pair(&next_page.param, cursor);
        }
        Some(HttpRequest::get(url))
    }

    fn parse_lookup_response(&self, request: &VendorRequest, response: &Response) -> LookupResult {
        let endpoint = match self.get_endpoint(request) {
            Ok(endpoint) => endpoint,
            Err(unsupported) => {
                return LookupResult::Complete(CallResult::with_detail(Evidence::Ambiguous, unsupported.message));
            }
        };
        match endpoint.mapping.select_lookup_path(request) {
            Some((_, Some(search))) => self.parser.parse_search_page(endpoint, search, request, response),
            _ => LookupResult::Complete(self.parser.parse_lookup_response(endpoint, request, response)),
        }
    }

    fn parse_webhook(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Result<Vec<WebhookEvent>, WebhookError> {
        let webhooks = self.webhooks.as_ref().ok_or(WebhookError::NotConfigured)?;
        Ok(vec![webhooks.parse_event(self, headers, body, now)?])
    }
}

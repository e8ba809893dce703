//! Performs one delivery attempt, and records its span and its metric.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use prometheus::HistogramVec;
use reqwest::{Client, ClientBuilder, Request, redirect, retry};
use tracing::Span;
use tracing::field::Empty;
use url::Url;

use super::context::DeliveryContext;
use super::{AddressFilter, WebhookSettings, parse_headers, signature, throttle};
use crate::domain::Timestamp;
use crate::store::{Delivery, DeliveryId, Endpoint, EndpointId, SigningSecret, StoredEvent};
use crate::telemetry::metrics;
use crate::telemetry::traces;
use crate::{connectors, resources};

/// The response body is read up to this size, so that the connection can be reused. It is never stored, because it may
/// echo the endpoint's secret headers.
const MAX_RESPONSE_BYTES: usize = 64 * 1024;

static DELIVERY_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    metrics::register_histogram(
        "payonce_webhook_delivery_duration_seconds",
        "Duration of webhook delivery attempts.",
        &["outcome"],
    )
});

/// One HTTP client per URL scheme, because the address filter depends on the scheme and a DNS resolver does not receive
/// it.
pub struct WebhookClient {
    http: (AddressFilter, Client),
    https: (AddressFilter, Client),
    timeout: Duration,
}

impl WebhookClient {
    pub fn new(settings: &WebhookSettings) -> reqwest::Result<Self> {
        let build_client = |builder: ClientBuilder, is_https| {
            let address_filter = AddressFilter::new(settings, is_https);
            let builder = builder
                .dns_resolver(address_filter.clone())
                .no_proxy()
                .redirect(redirect::Policy::none())
                .retry(retry::never())
                // Without keep-alive pings, a dead HTTP/2 connection would fail every delivery until TCP times out.
                .http2_keep_alive_interval(settings.timeout)
                // Many servers close an idle connection after 5 seconds.
                .pool_idle_timeout(Duration::from_secs(4))
                .timeout(settings.timeout);
            builder.build().map(|client| (address_filter, client))
        };
        Ok(Self {
            http: build_client(Client::builder().tls_certs_only([]), false)?,
            https: build_client(Client::builder(), true)?,
            timeout: settings.timeout,
        })
    }

    pub fn get_address_filter(&self, url: &Url) -> &AddressFilter {
        &self.select_by_scheme(url).0
    }

    fn select_by_scheme(&self, url: &Url) -> &(AddressFilter, Client) {
        if url.scheme() == "https" { &self.https } else { &self.http }
    }

    async fn send_request(&self, request: Request) -> DeliveryResponse {
        let mut response = match self.select_by_scheme(request.url()).1.execute(request).await {
            Ok(response) => response,
            Err(error) if error.is_timeout() => {
                let timeout = humantime::format_duration(self.timeout);
                return DeliveryResponse::Failed(format!(
                    "The request timed out after {timeout} (`webhooks.timeout`)."
                ));
            }
            // Omits the URL, which may contain a secret.
            Err(error) => {
                return DeliveryResponse::Failed(format!("{:.300}", connectors::describe_failure(error.without_url())));
            }
        };
        let mut byte_count = 0;
        while byte_count <= MAX_RESPONSE_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            byte_count += chunk.len();
        }
        let retry_after = connectors::parse_retry_after(response.headers()).unwrap_or_default();
        DeliveryResponse::Received { status: response.status().as_u16(), retry_after }
    }
}

pub enum DeliveryResponse {
    Received {
        status: u16,
        retry_after: Duration,
    },
    /// No response was received. Contains the error message.
    Failed(String),
}

impl DeliveryResponse {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Received { status, .. } => Some(*status),
            Self::Failed(_) => None,
        }
    }

    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Received { retry_after, .. } => *retry_after,
            Self::Failed(_) => Duration::ZERO,
        }
    }

    fn describe_error(&self) -> Option<String> {
        match self {
            Self::Received { status: 200..=299, .. } => None,
            Self::Received { status: 300..=399, .. } => {
                Some("The receiver returned a redirect, and redirects are not followed.".into())
            }
            Self::Received { status, .. } => Some(format!("The receiver returned HTTP {status}.")),
            Self::Failed(cause) => Some(cause.clone()),
        }
    }
}

/// Signs and sends the deliveries to one endpoint.
pub struct EndpointSender {
    context: Arc<DeliveryContext>,
    endpoint_id: EndpointId,
    secrets: Vec<SigningSecret>,
    /// The URL and headers of every request, or the reason why the endpoint must not be called.
    destination: Result<(Url, HeaderMap), String>,
}

impl EndpointSender {
    pub fn new(context: Arc<DeliveryContext>, endpoint: &Endpoint) -> Self {
        let build_destination = || {
            let url = Url::parse(&endpoint.url).map_err(|error| error.to_string())?;
            context
                .client
                .get_address_filter(&url)
                .check_ip_literal(&url)
                .map_err(|error| format!("The URL {error}."))?;
            let mut headers = parse_headers(&endpoint.headers).map_err(|rule| format!("The headers {rule}."))?;
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            headers.insert(USER_AGENT, connectors::USER_AGENT_VALUE);
            Ok((url, headers))
        };
        Self { destination: build_destination(), context, endpoint_id: endpoint.id, secrets: endpoint.secrets.clone() }
    }

    /// Performs the attempt with this `number`, and returns its entry for the delivery log and the response.
    pub async fn deliver_event(&self, stored: &StoredEvent, number: i32) -> (Delivery, DeliveryResponse) {
        let (event, store) = (&stored.event, &self.context.store);
        let intent = event.subject.operation().map(|operation| &operation.intent);
        let parent = intent.and_then(|intent| intent.traceparent.as_deref());
        let span = tracing::info_span!(
            "webhook_delivery",
            otel.name = format!("webhook {}", event.kind),
            otel.kind = "client",
            otel.status_code = Empty,
            payonce.webhook_endpoint = %self.endpoint_id,
            payonce.event = %stored.id,
            payonce.outcome = Empty,
        );
        let (trace_context, started_at) = (traces::start_span(&span, parent), store.now());
        let response = match self.build_request(stored, started_at, trace_context.as_deref()) {
            Ok(request) => self.context.client.send_request(request).await,
            Err(cause) => DeliveryResponse::Failed(cause),
        };
        let (ended_at, error, schedule) = (store.now(), response.describe_error(), &self.context.settings.schedule);
        let retry_delay = error
            .as_ref()
            .and_then(|_| throttle::compute_retry_delay(schedule, number, response.retry_after(), rand::random()));
        let delivery = Delivery {
            endpoint_id: self.endpoint_id,
            id: DeliveryId(started_at.0),
            event_id: stored.id,
            subject_created_at: event.subject.created_at(),
            operation_id: intent.map(|intent| intent.id),
            next_attempt_at: retry_delay.map(|retry_delay| ended_at + retry_delay),
            number,
            duration_ms: ended_at.duration_since(started_at).as_millis() as i32,
            http_status: response.status().map(i32::from),
            event_type: event.kind,
            error,
        };
        record_telemetry(&delivery, ended_at.duration_since(started_at), &span, trace_context.as_deref());
        (delivery, response)
    }

    fn build_request(
        &self,
        event: &StoredEvent,
        now: Timestamp,
        trace_context: Option<&str>,
    ) -> Result<Request, String> {
        let (url, mut headers) = self.destination.clone()?;
        let (id, mut body) = (event.id.to_string(), Vec::with_capacity(1024));
        serde_json::to_writer(&mut body, &resources::Event::from(event)).expect("an event is always serializable");
        let signature_headers = [
            ("webhook-signature", signature::sign_payload(&self.secrets, &id, now, &body)),
            ("webhook-timestamp", now.seconds().to_string()),
            ("webhook-id", id),
        ];
        for (name, value) in signature_headers {
            headers.insert(
                HeaderName::from_static(name),
                value.try_into().expect("the generated header values are ASCII"),
            );
        }
        if let Some(context) = trace_context {
            traces::inject_context(context, &mut headers);
        }
        let mut request = Request::new(Method::POST, url);
        (*request.headers_mut(), *request.body_mut()) = (headers, Some(body.into()));
        Ok(request)
    }
}

fn record_telemetry(delivery: &Delivery, duration: Duration, span: &Span, trace_context: Option<&str>) {
    let Delivery { endpoint_id: endpoint, event_id: event, number, http_status, error, .. } = delivery;
    let outcome = if delivery.has_exhausted_retries() { "given_up" } else { delivery.status().into() };
    DELIVERY_DURATION.with_label_values(&[outcome]).observe(duration.as_secs_f64());
    span.record("payonce.outcome", outcome);
    if error.is_some() {
        span.record("otel.status_code", "error");
    }
    let trace_id = trace_context.and_then(traces::get_trace_id);
    if delivery.has_exhausted_retries() {
        tracing::warn!(%endpoint, %event, number, http_status, error, trace_id, "webhook delivery failed and its retries are exhausted");
    } else {
        tracing::debug!(%endpoint, %event, number, http_status, outcome, trace_id, "webhook delivery attempt completed");
    }
}

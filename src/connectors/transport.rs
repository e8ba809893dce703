//! Sends each HTTP request once, and distinguishes a request that was not sent from one that may have been received.

use std::error::Error;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::{Client, Proxy, redirect, retry};
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout, timeout_at};

use super::VendorSettings;
use super::auth::{Auth, TokenCache};
use super::connector::VendorProfile;
use super::http_message::{HttpRequest, Response};
use super::settings::InvalidSetting;
use crate::domain::{CallResult, Evidence, NotSentReason};
use crate::telemetry::traces;

const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// Below the 60 s after which load balancers close an idle connection. A send on a closed connection is ambiguous.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
const MIN_HTTP2_PING_INTERVAL: Duration = Duration::from_secs(10);
pub const USER_AGENT_VALUE: HeaderValue = HeaderValue::from_static(concat!("payonce/", env!("CARGO_PKG_VERSION")));

pub(super) struct Transport {
    client: Client,
    auth: Auth,
    headers: HeaderMap,
    idempotency_key_header: Option<HeaderName>,
    /// Limits connecting, and separately fetching an OAuth2 token. Their sum is below the call timeout, so that either
    /// one expiring is classified as `NotSent`.
    setup_timeout: Duration,
}

#[expect(clippy::result_large_err, reason = "the Ok variant is larger than the error, so boxing would save nothing")]
impl Transport {
    pub fn new(settings: &VendorSettings, profile: VendorProfile) -> Result<Self, InvalidSetting> {
        let setup_timeout = settings.timeout * 2 / 5;
        let client = build_client(settings, setup_timeout)?;
        let VendorProfile { auth, mut headers, idempotency_key_header, .. } = profile;
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        headers.entry(USER_AGENT).or_insert(USER_AGENT_VALUE);
        Ok(Self { client, auth, headers, idempotency_key_header, setup_timeout })
    }

    pub fn auth(&self) -> &Auth {
        &self.auth
    }

    /// Returns `Err` with the call's result if no complete response is received by `deadline`.
    ///
    /// `trace_context` is a `traceparent` value, optionally followed by a space and a `tracestate` value.
    pub async fn send_request(
        &self,
        http_request: HttpRequest,
        trace_context: Option<&str>,
        deadline: Instant,
    ) -> Result<Response, CallResult> {
        let credential = match &self.auth.token_cache {
            // Boxed, so that the future of every call does not reserve memory for two HTTP exchanges.
            Some(token_cache) => Box::pin(self.get_or_fetch_token(token_cache)).await?,
            None => self.auth.header_value.clone(),
        };
        let mut headers = self.build_headers(&http_request, credential.clone());
        if let Some(trace_context) = trace_context {
            traces::inject_context(trace_context, &mut headers);
        }
        let response = timeout_at(deadline, self.execute_request(http_request, headers)).await.map_err(|_| {
            CallResult::with_detail(
                Evidence::Ambiguous,
                "No complete response was received within the vendor's timeout.",
            )
        })??;
        if let Some(token_cache) = &self.auth.token_cache
            && response.status == StatusCode::UNAUTHORIZED
        {
            token_cache.invalidate_token(&credential);
        }
        Ok(response)
    }

    pub fn build_headers(&self, http_request: &HttpRequest, credential: HeaderValue) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 6);
        headers.extend(self.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers.insert(&self.auth.header_name, credential);
        if let Some(content_type) = &http_request.content_type {
            headers.entry(CONTENT_TYPE).or_insert_with(|| content_type.clone());
        }
        if http_request.body.is_empty() && http_request.method != Method::GET {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        if let (Some(name), Some(key)) = (&self.idempotency_key_header, &http_request.idempotency_key) {
            headers.insert(name, HeaderValue::from_str(key).expect("an idempotency key is ASCII"));
        }
        headers
    }

    /// Every failure is `NotSent`, because the request that needs the token has not been sent yet.
    async fn get_or_fetch_token(&self, token_cache: &TokenCache) -> Result<HeaderValue, CallResult> {
        let fetch = async {
            let _guard = token_cache.fetch_lock.lock().await;
            if let Some(token) = token_cache.get_valid_token() {
                return Ok(token);
            }
            let headers = self.build_headers(&token_cache.token_request, self.auth.header_value.clone());
            match self.execute_request(token_cache.token_request.clone(), headers).await {
                Ok(response) => token_cache.store_token(&response),
                Err(call_result) => Err((NotSentReason::Unreachable, call_result.detail.unwrap_or_default())),
            }
        };
        let result = timeout(self.setup_timeout, fetch)
            .await
            .unwrap_or_else(|_| Err((NotSentReason::Unreachable, format!("timed out after {:?}", self.setup_timeout))));
        result.map_err(|(reason, cause)| {
            CallResult::with_detail(Evidence::NotSent(reason), format!("No OAuth2 token could be fetched: {cause}"))
        })
    }

    async fn execute_request(&self, http_request: HttpRequest, headers: HeaderMap) -> Result<Response, CallResult> {
        // `RequestBuilder` would validate the URL again and copy the headers.
        let mut request = reqwest::Request::new(http_request.method, http_request.url);
        *request.headers_mut() = headers;
        *request.body_mut() = Some(http_request.body).filter(|body| !body.is_empty()).map(Into::into);
        let response = self.client.execute(request).await.map_err(classify_request_error)?;
        let (Parts { status, headers, .. }, body) = http::Response::from(response).into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(|cause| {
            let detail = if cause.is::<LengthLimitError>() {
                "The response body exceeds 1 MiB.".into()
            } else {
                describe_failure(cause)
            };
            CallResult { http_status: Some(status.as_u16()), ..CallResult::with_detail(Evidence::Ambiguous, detail) }
        })?;
        Ok(Response::new(status, headers, body.to_bytes()))
    }
}

/// Builds a client that does not retry, does not follow redirects and ignores the proxy environment variables.
fn build_client(settings: &VendorSettings, connect_timeout: Duration) -> Result<Client, InvalidSetting> {
    let mut builder = Client::builder()
        .retry(retry::never())
        .redirect(redirect::Policy::none())
        .no_proxy()
        // Divided among a host's addresses, so that an unreachable address leaves time to try the next.
        .connect_timeout(connect_timeout)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .tcp_keepalive(TCP_KEEPALIVE)
        // All calls share one HTTP/2 connection, so a broken connection must be detected.
        .http2_keep_alive_interval(settings.timeout.max(MIN_HTTP2_PING_INTERVAL));
    if let Some(proxy_url) = &settings.proxy {
        builder = builder.proxy(parse_proxy(proxy_url.expose_secret().trim())?);
    }
    builder
        .build()
        .map_err(|cause| InvalidSetting::new("base_url", format!("cannot be used: {}", describe_failure(cause))))
}

/// A URL without a scheme defaults to `http`. The error omits the URL, which may contain credentials.
fn parse_proxy(url: &str) -> Result<Proxy, InvalidSetting> {
    let (scheme, address) = url.split_once("://").unwrap_or(("http", url));
    let is_http = ["http", "https"].iter().any(|supported| scheme.eq_ignore_ascii_case(supported));
    let proxy = url::Url::parse(&format!("{scheme}://{address}")).ok().and_then(|url| Proxy::all(url).ok());
    proxy.filter(|_| is_http).ok_or_else(|| InvalidSetting::new("proxy", "is not the URL of an HTTP proxy"))
}

/// Only an invalid URL or a failure to connect (DNS, TCP, proxy tunnel or TLS) proves that nothing was sent.
fn classify_request_error(error: reqwest::Error) -> CallResult {
    let evidence = if error.is_builder() {
        Evidence::NotSent(NotSentReason::Setup)
    } else if error.is_connect() {
        Evidence::NotSent(NotSentReason::Unreachable)
    } else {
        Evidence::Ambiguous
    };
    // The URL may contain a customer id or a payment method token.
    CallResult::with_detail(evidence, describe_failure(error.without_url()))
}

/// Formats `error` with its source chain, because only the root cause is specific.
pub fn describe_failure(error: impl Into<Box<dyn Error + Send + Sync>>) -> String {
    format!("{:#}", anyhow::Error::from_boxed(error.into()))
}

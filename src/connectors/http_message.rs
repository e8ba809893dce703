//! The HTTP requests that connectors build and the responses that they parse.

use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use super::json;
use crate::domain::{CallResult, Evidence, NotSentReason};

/// A longer `Retry-After` is assumed to be a mistake, and is clamped to this value.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);

#[derive(Clone, Debug)]
pub(super) struct HttpRequest {
    pub method: Method,
    pub url: Url,
    /// Sent in the vendor's idempotency key header, if the vendor has one.
    pub idempotency_key: Option<String>,
    pub content_type: Option<HeaderValue>,
    pub body: Bytes,
}

impl HttpRequest {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, idempotency_key: None, content_type: None, body: Bytes::new() }
    }

    pub fn post_json(url: Url, idempotency_key: Option<String>, body: Vec<u8>) -> Self {
        let content_type = (!body.is_empty()).then(|| HeaderValue::from_static("application/json"));
        Self { method: Method::POST, url, idempotency_key, content_type, body: body.into() }
    }

    pub fn post_form(url: Url, idempotency_key: Option<String>, body: String) -> Self {
        let content_type = Some(HeaderValue::from_static("application/x-www-form-urlencoded"));
        Self { method: Method::POST, url, idempotency_key, content_type, body: body.into() }
    }
}

pub(super) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Response {
    pub fn new(status: StatusCode, headers: HeaderMap, body: Bytes) -> Self {
        Self { status, headers, json: json::parse_body(&body), body }
    }

    /// Classifies a response by its status alone, when no vendor error code applies. The evidence is never terminal.
    pub fn classify_status(&self) -> Evidence {
        match self.status.as_u16() {
            429 => Evidence::NotSent(NotSentReason::Throttled),
            401 | 403 | 404 | 405 => Evidence::NotSent(NotSentReason::Setup),
            _ => Evidence::Ambiguous,
        }
    }

    /// Whether the status is a 4xx caused by the request's content, as opposed to a timeout, conflict or rate limit.
    pub fn is_request_error(&self) -> bool {
        self.status.is_client_error() && !matches!(self.status.as_u16(), 408 | 409 | 429)
    }

    /// Formats the vendor's error for the attempt log. Omits other JSON, which may contain customer data.
    pub fn describe_error(&self, code: Option<&str>, message: Option<&str>) -> String {
        match (code, message) {
            (Some(code), Some(message)) => format!("{code}: {message}"),
            (Some(text), None) | (None, Some(text)) => text.into(),
            _ if self.body.is_empty() => "The response body is empty.".into(),
            _ if self.json.is_null() => {
                format!("The response body is not JSON: {}", String::from_utf8_lossy(&self.body))
            }
            _ => "The response contains neither a result nor an error in the expected format.".into(),
        }
    }

    /// Adds the HTTP status, `Retry-After` and the replay flag to `call_result`.
    pub fn add_metadata(&self, call_result: CallResult) -> CallResult {
        let replayed = self.headers.get("idempotent-replayed").is_some_and(|value| value == "true");
        CallResult {
            http_status: Some(self.status.as_u16()),
            retry_after: parse_retry_after(&self.headers),
            replayed,
            ..call_result
        }
    }
}

/// Parses the `Retry-After` header, which is a number of seconds or an HTTP date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let parse_date = || httpdate::parse_http_date(text).ok()?.duration_since(std::time::SystemTime::now()).ok();
    Some(text.parse().ok().map(Duration::from_secs).or_else(parse_date)?.min(MAX_RETRY_AFTER))
}

/// A vendor's base URL, without a trailing slash.
#[derive(Clone, Debug)]
pub(super) struct BaseUrl(String);

impl BaseUrl {
    pub fn new(url: &Url) -> Self {
        Self(url.as_str().trim_end_matches('/').into())
    }

    /// `path` must start with a slash, and its variable parts must be encoded with [`percent_encode`].
    pub fn join_path(&self, path: &str) -> Url {
        Url::parse(&[&self.0, path].concat()).expect("appending a path keeps a URL valid")
    }
}

/// Encodes `value` so that it stays within one path segment or query parameter.
pub(super) fn percent_encode(value: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(value, RESERVED)
}

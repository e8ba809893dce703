//! Extractors for the `Idempotency-Key`, trace context and `Prefer` headers.

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use utoipa::IntoParams;

use super::connections::get_connection;
use super::problem::{Code, Problem, Result};
use super::request_monitor::TraceContext;
use crate::services::{Submission, Wait};
use crate::store::ApiKey;

const IDEMPOTENCY_KEY_HEADER: &str = "Idempotency-Key";
const MAX_KEY_CHARS: usize = 255;
const MAX_WAIT_SECONDS: u64 = 30;

/// The headers of a request that creates an operation.
#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct CreationHeaders {
    /// A unique key per operation, such as an order id. Retry with the same key after a timeout or a 5xx.
    #[param(rename = "Idempotency-Key", min_length = 1, max_length = 255, example = "order-1042")]
    key: String,
    /// W3C trace context. The operation's vendor calls and webhooks join this trace, and propagate `tracestate` too.
    #[param(nullable = false)]
    traceparent: Option<String>,
}

impl CreationHeaders {
    pub fn into_submission(self, app: &ApiKey) -> Submission {
        Submission { app: app.name.clone(), idempotency_key: self.key, traceparent: self.traceparent }
    }
}

impl<S: Sync> FromRequestParts<S> for CreationHeaders {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let mut values = parts.headers.get_all(IDEMPOTENCY_KEY_HEADER).iter();
        let first_value = values.next().map_or(&[][..], |value| value.as_bytes());
        let key =
            str::from_utf8(first_value).ok().filter(|_| values.all(|other| other == first_value)).map(unquote_key);
        let (code, detail) = match key {
            Some(key) if key.is_empty() => (
                Code::IdempotencyKeyMissing,
                "The `Idempotency-Key` header is required. Use a unique key per operation, such as an order id.",
            ),
            Some(key) if key.chars().count() <= MAX_KEY_CHARS => {
                return Ok(Self {
                    key,
                    traceparent: parts.extensions.remove::<TraceContext>().map(|context| context.0),
                });
            }
            _ => (
                Code::IdempotencyKeyInvalid,
                "`Idempotency-Key` must have a single value: UTF-8 text of 1 to 255 characters.",
            ),
        };
        Err(Problem::new(code, detail).with_param(IDEMPOTENCY_KEY_HEADER))
    }
}

/// The IETF draft defines the key as a quoted string, but most clients omit the quotes. Both forms are the same key.
pub fn unquote_key(key: &str) -> String {
    match key.trim().strip_circumfix('"', '"') {
        Some(quoted) => quoted.split(r"\\").map(|part| part.replace(r#"\""#, "\"")).collect::<Vec<_>>().join(r"\"),
        None => key.trim().into(),
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Prefer {
    /// `wait=N` delays the response until the object is final or has a `next_action`, for at most N seconds (up to 30).
    #[param(rename = "Prefer", value_type = Option<String>, nullable = false, example = "wait=10")]
    pub wait: Option<Wait>,
}

impl<S: Sync> FromRequestParts<S> for Prefer {
    type Rejection = !;

    /// Never fails: RFC 7240 requires a server to ignore unrecognized preferences.
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, !> {
        let parse_wait_seconds = |preference: &str| {
            let (_, value) = preference.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
            value.trim().trim_matches('"').parse::<u64>().ok()
        };
        let preferences = parts.headers.get_all("prefer").iter().filter_map(|value| value.to_str().ok());
        let wait = preferences.flat_map(|list| list.split([',', ';'])).find_map(parse_wait_seconds);
        let timeout = wait.map(|seconds| Duration::from_secs(seconds.min(MAX_WAIT_SECONDS)));
        Ok(Self {
            wait: timeout.map(|timeout| Wait { timeout, admission: get_connection(&parts.extensions).get_admission() }),
        })
    }
}

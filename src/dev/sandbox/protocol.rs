//! The HTTP layer of the default protocol, including injected response faults.

use std::future::pending;
use std::num::NonZeroU64;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::{Html, IntoResponse, Response};
use futures_util::stream;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, LOCATION, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::time::{sleep, timeout};

use super::Sandbox;
use super::records::{OperationKind, RecordIndex};
use super::step::{Fault, Reply};
use super::vendor::{OperationRequest, Outcome, ProtocolError};

const MAX_BODY_BYTES: usize = 64 * 1024;
const BODY_READ_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_KEY_BYTES: usize = 255;
const SLOW_RESPONSE_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error("connection dropped by fault injection")]
pub(super) struct ConnectionDropped;

pub(super) async fn handle_request(sandbox: &Sandbox, request: Request) -> Result<Response, ConnectionDropped> {
    let (parts, body) = request.into_parts();
    // Reads the body before any rejection: closing a socket with unread data can reset it and lose the response.
    let Ok(Ok(body)) = timeout(BODY_READ_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await else {
        return Ok(build_error_response(
            StatusCode::PAYLOAD_TOO_LARGE,
            "body_too_large",
            "the body exceeds 64 KiB or 30 s",
        ));
    };
    if let Some(rejection) = check_api_key(sandbox, &parts.headers) {
        return Ok(rejection);
    }
    let kind = match (&parts.method, parts.uri.path()) {
        (&Method::POST, "/charges") => OperationKind::Charge,
        (&Method::POST, "/refunds") => OperationKind::Refund,
        (&Method::POST, "/captures") => OperationKind::Capture,
        (&Method::POST, "/cancels") => OperationKind::Cancel,
        (&Method::GET, path) if let Some(key) = path.strip_prefix("/operations/") => {
            return Ok(handle_lookup(sandbox, key, &parts.headers).await);
        }
        _ => return Ok(build_rejection((StatusCode::NOT_FOUND, "no_such_route"))),
    };
    match parse_request(kind, &parts.headers, &body) {
        Ok(request) => handle_post(sandbox, &request, &parts.headers).await,
        Err(error) => Ok(build_error_response(StatusCode::BAD_REQUEST, "invalid_request", &error)),
    }
}

/// Returns a 401 response unless `headers` contain the correct API key.
pub(super) fn check_api_key(sandbox: &Sandbox, headers: &HeaderMap) -> Option<Response> {
    let key = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let is_valid = key.is_some_and(|key| key.ct_eq(sandbox.api_key.as_bytes()).into());
    (!is_valid).then(|| {
        build_error_response(StatusCode::UNAUTHORIZED, "wrong_api_key", "send the header Authorization: Bearer KEY")
    })
}

pub(super) fn build_error_response(status: StatusCode, code: &str, message: &str) -> Response {
    (status, Json(json!({"error": {"code": code, "message": message}}))).into_response()
}

fn parse_request(kind: OperationKind, headers: &HeaderMap, body: &[u8]) -> Result<OperationRequest, String> {
    #[derive(Deserialize)]
    struct Fields {
        operation_id: String,
        amount: NonZeroU64,
        currency: String,
        payment_method: Option<String>,
        capture: Option<bool>,
        charge: Option<String>,
        reference: Option<String>,
        return_url: Option<String>,
    }

    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
    let key = key.filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    let body = str::from_utf8(body).map_err(|_| "the body is not UTF-8")?;
    let fields: Fields = serde_json::from_str(body).map_err(|error| error.to_string())?;
    let target = match kind {
        OperationKind::Charge => fields.payment_method.ok_or("missing field `payment_method`")?,
        _ => fields.charge.ok_or("missing field `charge`")?,
    };
    Ok(OperationRequest {
        kind: if kind == OperationKind::Charge && fields.capture == Some(false) {
            OperationKind::Authorization
        } else {
            kind
        },
        key: key.ok_or("Idempotency-Key must have 1 to 255 characters")?.to_owned(),
        body: body.to_owned(),
        operation_id: fields.operation_id,
        amount: fields.amount.get(),
        currency: fields.currency.as_bytes().try_into().map_err(|_| "`currency` must be a three-letter code")?,
        target,
        reference: fields.reference,
        return_url: fields.return_url,
    })
}

async fn handle_lookup(sandbox: &Sandbox, encoded_key: &str, headers: &HeaderMap) -> Response {
    let key = percent_encoding::percent_decode_str(encoded_key).decode_utf8_lossy();
    let (result, latency) = {
        let mut vendor = sandbox.lock_vendor();
        (vendor.look_up_key(&key), vendor.conditions().latency)
    };
    apply_latency(latency).await;
    result.map_or_else(build_rejection, |outcome| build_outcome_response(StatusCode::OK, outcome, headers))
}

/// Releases an idempotency key when the response is sent or the client disconnects.
struct KeyGuard<'a>(&'a Sandbox, RecordIndex);

impl Drop for KeyGuard<'_> {
    fn drop(&mut self) {
        self.0.lock_vendor().release_key(self.1);
    }
}

async fn handle_post(
    sandbox: &Sandbox,
    request: &OperationRequest,
    headers: &HeaderMap,
) -> Result<Response, ConnectionDropped> {
    let (plan, latency) = {
        let mut vendor = sandbox.lock_vendor();
        (vendor.receive_request(request), vendor.conditions().latency)
    };
    let _key_guard = plan.locked_record.map(|index| KeyGuard(sandbox, index));
    apply_latency(latency).await;
    match plan.reply {
        Some(Reply::Status(status)) => return Ok(build_injected_status_response(status)),
        Some(Reply::Fault(Fault::Drop)) => return Err(ConnectionDropped),
        Some(Reply::Fault(Fault::Garbage)) => return Ok(Html("<html>ok</html>").into_response()),
        Some(Reply::Fault(Fault::Endless)) => return Ok(build_endless_response()),
        Some(Reply::Fault(Fault::Hang)) => pending().await,
        Some(Reply::Fault(Fault::Slow)) => sleep(SLOW_RESPONSE_DELAY).await,
        Some(Reply::Fault(Fault::AwaitRelease)) | None => {}
    }
    if let Some(release) = plan.release {
        release.cancelled().await;
    }
    // `result` is `None` if the step executes nothing. The connection is then dropped.
    Ok(match plan.result.ok_or(ConnectionDropped)? {
        Ok(outcome) if outcome.decline_code.is_some() => {
            build_outcome_response(StatusCode::PAYMENT_REQUIRED, outcome, headers)
        }
        Ok(outcome) => build_outcome_response(StatusCode::OK, outcome, headers),
        Err(rejection) => build_rejection(rejection),
    })
}

/// Skips a `latency` of zero, because even that sleep would wait for the next timer tick.
async fn apply_latency(latency: Duration) {
    if !latency.is_zero() {
        sleep(latency).await;
    }
}

fn build_outcome_response(status: StatusCode, outcome: Outcome, headers: &HeaderMap) -> Response {
    #[derive(Serialize)]
    struct WithRedirect {
        #[serde(flatten)]
        outcome: Outcome,
        redirect_url: String,
    }

    if !outcome.requires_authentication {
        return (status, Json(outcome)).into_response();
    }
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    let redirect_url = format!("http://{host}/sandbox/authenticate/{}", outcome.id);
    (status, Json(WithRedirect { outcome, redirect_url })).into_response()
}

fn build_rejection((status, code): ProtocolError) -> Response {
    build_error_response(status, code, &code.replace('_', " "))
}

fn build_injected_status_response(status: StatusCode) -> Response {
    if status == StatusCode::BAD_GATEWAY {
        // A real 502 comes from a proxy, so its body is not in the protocol's format.
        return (status, Html("<html>Bad gateway</html>")).into_response();
    }
    let message = status.canonical_reason().unwrap_or("Injected failure");
    let mut response = build_error_response(status, &format!("status_{}", status.as_str()), message);
    if status == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    } else if status.is_redirection() {
        response.headers_mut().insert(LOCATION, HeaderValue::from_static("/moved"));
    }
    response
}

fn build_endless_response() -> Response {
    static PADDING: [u8; 16 * 1024] = [b' '; 16 * 1024];
    let body = Body::from_stream(stream::repeat(Ok::<_, !>(&PADDING[..])));
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

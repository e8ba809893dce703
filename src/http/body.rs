//! Request body extractors, with a size limit, a read timeout and errors that name the invalid field.

use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::connections::get_connection;
use super::problem::{Code, Problem, Result};

pub(super) const DEFAULT_MAX_BYTES: usize = 64 * 1024;
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// The unparsed body, of at most `LIMIT` bytes.
pub struct RawBody<const LIMIT: usize = DEFAULT_MAX_BYTES>(pub Vec<u8>);

impl<S: Sync, const LIMIT: usize> FromRequest<S> for RawBody<LIMIT> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let connection = get_connection(request.extensions()).clone();
        let is_anonymous = connection.get_admission().is_none();
        let _reservation =
            is_anonymous.then(|| connection.reserve_anonymous_body(get_max_body_bytes(request.headers(), LIMIT)));
        // Copies each chunk, because retaining many small chunks would use far more memory than `LIMIT`.
        let chunks = Limited::new(request.into_body(), LIMIT).into_data_stream();
        let read_body = chunks.try_fold(Vec::new(), async |mut body, chunk| {
            body.extend_from_slice(&chunk);
            Ok(body)
        });
        match tokio::time::timeout(READ_TIMEOUT, read_body).await {
            Ok(Ok(body)) => Ok(Self(body)),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Problem::body_too_large(LIMIT)),
            Ok(Err(_)) => {
                Err(Problem::new(Code::InvalidJson, "The request body is truncated or its framing is invalid."))
            }
            Err(_) => Err(Problem::body_timeout()),
        }
    }
}

/// The most that is read of the body of a request with `headers`, on a route that accepts `limit` bytes.
pub(super) fn get_max_body_bytes(headers: &HeaderMap, limit: usize) -> usize {
    let declared_length = headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    if headers.contains_key(TRANSFER_ENCODING) { limit } else { declared_length.unwrap_or(0).min(limit) }
}

impl Problem {
    pub fn body_too_large(max_bytes: usize) -> Self {
        Self::new(Code::BodyTooLarge, format!("The request body exceeds the limit of {} KiB.", max_bytes / 1024))
    }

    pub fn body_timeout() -> Self {
        Self::new(Code::RequestTimeout, format!("Timed out after {READ_TIMEOUT:?} reading the request body."))
    }
}

/// A body parsed as a JSON object, regardless of `Content-Type`.
pub struct JsonBody<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        parse_json_object(&<RawBody>::from_request(request, state).await?.0).map(Self)
    }
}

/// Like [`JsonBody`], but an empty body is parsed as `{}`.
pub struct OptionalJsonBody<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for OptionalJsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let RawBody(bytes) = <RawBody>::from_request(request, state).await?;
        parse_json_object(if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes }).map(Self)
    }
}

fn parse_json_object<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    // Requires `{`, because serde also deserializes a struct from an array.
    if let Some(value) = bytes.starts_with(b"{").then(|| serde_json::from_slice(bytes).ok()).flatten() {
        return Ok(value);
    }
    let build_syntax_problem = |error: &dyn std::fmt::Display| {
        Problem::new(Code::InvalidJson, format!("The request body is not valid UTF-8 JSON: {error}."))
    };
    let text = str::from_utf8(bytes).map_err(|error| build_syntax_problem(&error))?;
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| build_syntax_problem(&error))?;
    match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)) {
        Err(error) if text.starts_with('{') => Err(describe_serde_error(&error)),
        _ => Err(Problem::new(Code::InvalidRequest, "The request body must be a JSON object.")),
    }
}

/// Converts a serde error into a problem that names the invalid field.
pub fn describe_serde_error<E: std::fmt::Display>(error: &serde_path_to_error::Error<E>) -> Problem {
    let (path, message) = (error.path().to_string(), error.inner().to_string());
    let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
    let extract_field_path = |prefix| {
        let field = message.strip_circumfix(prefix, '`')?;
        Some(if path == "." { field.to_owned() } else { format!("{path}.{field}") })
    };
    if let Some(field) = extract_field_path("missing field `") {
        Problem::invalid(&field, "is required")
    } else if let Some(field) = extract_field_path("duplicate field `") {
        Problem::invalid(&field, "must not appear more than once")
    } else if message.starts_with("unknown field") {
        let expected = message.rsplit_once(", expected ").map_or("no fields", |(_, expected)| expected);
        Problem::invalid(&path, format_args!("is not known to this route; expected {expected}"))
    } else if message.starts_with("must ") {
        Problem::invalid(&path, message)
    } else {
        // Uses only the expected type: the rest of `message` quotes the actual value, which may be a secret.
        let expected = message.rsplit_once(", expected ").map_or("valid JSON text", |(_, expected)| expected);
        let expected = match expected {
            "a sequence" => "an array",
            object if object == "a map" || object.starts_with("struct ") => "an object",
            expected => expected,
        };
        Problem::invalid(&path, format_args!("must be {expected}"))
    }
}

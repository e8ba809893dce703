//! Bounds the memory of responses that clients read slowly.

use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::CONTENT_LENGTH;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::connections::Connection;
use super::problem::Problem;
use crate::services::Admission;

/// hyper copies each chunk into a buffer that it keeps for the life of the connection.
const MAX_CHUNK_BYTES: usize = 16 * 1024;
/// The weight of a streamed body, which holds one page at a time.
const STREAM_BYTES: usize = 1024 * 1024;

/// Sends a large body in chunks, and counts it against the budget of `reader` until it is sent. Responds with 503 if that
/// budget is exhausted, so pass `reader` only for a request that has changed nothing.
pub fn limit_response(response: Response, connection: Arc<Connection>, reader: Option<Admission>) -> Response {
    let length = response.body().size_hint().exact().map(|length| length as usize);
    if length.is_some_and(|length| length <= MAX_CHUNK_BYTES) {
        return response;
    }
    let permit = match reader.map(|reader| reader.reserve_response_bytes(length.unwrap_or(STREAM_BYTES))).transpose() {
        Ok(permit) => permit,
        Err(error) => return Problem::from(error).into_response(),
    };
    let (mut parts, body) = response.into_parts();
    parts.headers.extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    let chunks = body
        .into_data_stream()
        .map_ok(|bytes| stream::iter(split_chunks(bytes)).map(Ok::<_, axum::Error>))
        .try_flatten();
    let chunks = chunks.inspect(move |_| {
        let _held_until_the_body_is_dropped = &permit;
        connection.record_progress();
    });
    Response::from_parts(parts, Body::from_stream(chunks))
}

fn split_chunks(mut bytes: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| bytes.split_to(bytes.len().min(MAX_CHUNK_BYTES))))
}

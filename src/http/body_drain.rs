//! Drains the part of a request body that its handler did not read, such as after an authentication error. hyper would
//! otherwise close the connection without `Connection: close`, and the client would lose this response or its next
//! request.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use tokio::time::{Instant, timeout_at};
use tower::{Service, ServiceExt};

use super::body::READ_TIMEOUT;
use super::connections::get_connection;
use crate::services::lock;

/// The limit on draining for a client that has never authenticated.
const ANONYMOUS_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Calls `service` and drains the request body. Sets `Connection: close` if the body exceeds its size limit, times out
/// or is malformed.
pub async fn call_and_drain<S, B, ResponseBody>(service: S, request: Request<B>) -> Result<S::Response, S::Error>
where
    S: Service<Request<SharedBody<B>>, Response = Response<ResponseBody>>,
    B: Body + Unpin,
{
    let (started_at, connection) = (Instant::now(), get_connection(request.extensions()).clone());
    let request = request.map(|body| SharedBody(Arc::new(Mutex::new(body))));
    let body = SharedBody(request.body().0.clone());
    let mut response = service.oneshot(request).await?;
    let get_timeout = || if connection.has_authenticated() { READ_TIMEOUT } else { ANONYMOUS_DRAIN_TIMEOUT };
    if !body.is_end_stream() && timeout_at(started_at + get_timeout(), body.drain()).await != Ok(true) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// A request body that remains readable after the handler drops its handle.
pub struct SharedBody<B>(Arc<Mutex<B>>);

impl<B: Body + Unpin> SharedBody<B> {
    /// Returns whether the end of the body was reached without an error.
    async fn drain(mut self) -> bool {
        while let Some(frame) = self.frame().await {
            if frame.is_err() {
                return false;
            }
        }
        true
    }
}

impl<B: Body + Unpin> Body for SharedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(&mut *lock(&self.0)).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.0).is_end_stream()
    }
}

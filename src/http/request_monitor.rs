//! Ends each request's admission, and records its trace context, duration metric and log line.

use std::task::{Context, Poll};
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::{Method, StatusCode};
use axum::response::Response;
use axum::routing::Route;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use tower::Service;
use tower_http::request_id::RequestId;

use super::connections::get_connection;
use super::response_limit::limit_response;
use crate::store::ConnectionQuota;
use crate::telemetry::{metrics, traces};

/// The trace context to store with the operation that the request creates.
#[derive(Clone)]
pub struct TraceContext(pub String);

/// Implements `Service` directly, because axum's `from_fn` needs two more heap allocations per request.
#[derive(Clone)]
pub struct RequestMonitor {
    route: Route,
}

impl RequestMonitor {
    pub fn new(route: Route) -> Self {
        Self { route }
    }
}

impl Service<Request> for RequestMonitor {
    type Response = Response;
    type Error = !;
    type Future = BoxFuture<'static, Result<Response, !>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), !>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let Some(record) = RequestRecord::start(&mut request) else { return self.route.call(request).boxed() };
        let (connection, is_read) = (get_connection(request.extensions()).clone(), request.method() == Method::GET);
        let finish_request = move |response| {
            let admission = connection.finish_request();
            let response = limit_response(response, connection, admission.filter(|_| is_read));
            record.finish(response.status());
            response
        };
        ConnectionQuota::run_deferred(self.route.call(request)).map_ok(finish_request).boxed()
    }
}

/// Health probes are not recorded.
pub fn is_health_probe(route: &str) -> bool {
    matches!(route, "/healthz" | "/readyz")
}

/// Bounds the cardinality of the `method` label, since clients can send arbitrary methods.
pub fn get_method_label(method: &Method) -> &'static str {
    ["GET", "POST", "DELETE"].into_iter().find(|label| method.as_str() == *label).unwrap_or("OTHER")
}

struct RequestRecord {
    started_at: Instant,
    method: &'static str,
    /// The route template. The path and query are not recorded, because they contain client input.
    route: MatchedPath,
    request_id: Option<RequestId>,
    trace_context: Option<String>,
}

impl RequestRecord {
    /// Starts the span that `TraceLayer` created. Returns `None` for a health probe.
    fn start(request: &mut Request) -> Option<Self> {
        let route = request.extensions_mut().remove::<MatchedPath>();
        let route = route.filter(|route| !is_health_probe(route.as_str()))?;
        let parent = traces::extract_context(request.headers());
        let trace_context = traces::start_span(&tracing::Span::current(), parent.as_deref());
        if let Some(context) = &trace_context {
            request.extensions_mut().insert(TraceContext(context.clone()));
        }
        let (method, request_id) = (get_method_label(request.method()), request.extensions_mut().remove());
        Some(Self { started_at: Instant::now(), method, route, request_id, trace_context })
    }

    fn finish(self, status: StatusCode) {
        let (method, route, duration) = (self.method, self.route.as_str(), self.started_at.elapsed());
        metrics::REQUESTS.with_label_values(&[method, route, status.as_str()]).observe(duration.as_secs_f64());
        let request_id = self.request_id.as_ref().and_then(|id| id.header_value().to_str().ok());
        let trace_id = self.trace_context.as_deref().and_then(traces::get_trace_id);
        match status.as_u16() {
            500 => tracing::error!(method, route, status = 500, request_id, trace_id, "request failed"),
            status => tracing::debug!(method, route, status, request_id, trace_id, "served a request"),
        }
    }
}

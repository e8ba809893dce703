//! The middleware stack. Layers are composed with `ServiceBuilder`, because each `Router::layer` call adds heap
//! allocations to every request.

use std::any::Any;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{MatchedPath, Request};
use axum::http::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, COOKIE, SET_COOKIE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use tower::{BoxError, Service, ServiceBuilder};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::request_id::{MakeRequestId, PropagateRequestIdLayer, RequestId, SetRequestIdLayer};
use tower_http::sensitive_headers::SetSensitiveHeadersLayer;
use tower_http::trace::TraceLayer;
use tracing::Span;
use tracing::field::Empty;

use super::body_drain::call_and_drain;
use super::problem::{Code, MEDIA_TYPE, Problem};
use super::request_monitor::{RequestMonitor, get_method_label, is_health_probe};
use crate::services;

/// The most that is read of any request body, including the part that is only drained. The body extractors apply each
/// route's lower limit, so that authentication errors take precedence over it.
const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;

/// Wraps `router` in the middleware, outermost layer first.
pub fn build_service(
    router: Router,
) -> impl Service<Request<Incoming>, Response = Response, Error = !, Future: Send> + Clone + Send {
    let router = add_fallbacks(add_route_layers(router));
    let router = ServiceBuilder::new().layer(CatchPanicLayer::custom(build_panic_response)).service(router);
    ServiceBuilder::new()
        .layer(SetRequestIdLayer::x_request_id(RandomRequestId))
        .layer(PropagateRequestIdLayer::x_request_id())
        .layer(SetSensitiveHeadersLayer::new([AUTHORIZATION, COOKIE, SET_COOKIE]))
        .map_response(convert_body_limit_response)
        .layer(RequestBodyLimitLayer::new(MAX_BODY_BYTES))
        .service_fn(move |request| call_and_drain(router.clone(), request))
}

/// Adds the layers that need the matched route.
fn add_route_layers(router: Router) -> Router {
    // `RequestMonitor` writes the log line, so the layer's own events are disabled.
    let trace_layer = TraceLayer::new_for_http()
        .make_span_with(create_request_span)
        .on_request(())
        .on_response(|response: &Response, _, span: &Span| record_status(span, response.status()))
        .on_body_chunk(())
        .on_eos(())
        .on_failure(());
    router.route_layer(ServiceBuilder::new().layer(trace_layer).layer_fn(RequestMonitor::new))
}

fn add_fallbacks(router: Router) -> Router {
    router
        .fallback(async || Problem::new(Code::NotFound, "No route matches the request path. See /docs for all routes."))
        .method_not_allowed_fallback(async |method: Method| Problem::method_not_allowed(&method))
}

fn create_request_span(request: &Request) -> Span {
    let route = request.extensions().get().map(MatchedPath::as_str);
    let Some(route) = route.filter(|route| !is_health_probe(route)) else { return Span::none() };
    let method = get_method_label(request.method());
    tracing::info_span!(
        "request",
        otel.name = format!("{method} {route}"),
        otel.kind = "server",
        otel.status_code = Empty,
        http.request.method = method,
        http.route = route,
        http.response.status_code = Empty,
    )
}

fn record_status(span: &Span, status: StatusCode) {
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.record("otel.status_code", "error");
    }
}

/// The panic hook has already written the payload to standard error.
fn build_panic_response(_payload: Box<dyn Any + Send>) -> Response {
    Problem::from(services::Error::Internal).into_response()
}

/// Replaces the plain-text 413 of `RequestBodyLimitLayer` with a problem. The request body is unread in that case, so
/// the connection cannot be reused.
fn convert_body_limit_response<B>(response: Response<B>) -> Response
where
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let is_problem = || response.headers().get(CONTENT_TYPE).is_some_and(|media_type| media_type == MEDIA_TYPE);
    if response.status() != StatusCode::PAYLOAD_TOO_LARGE || is_problem() {
        return response.map(Body::new);
    }
    let problem = Problem::new(Code::BodyTooLarge, "`Content-Length` exceeds the body size limit of every route.");
    ([(CONNECTION, "close")], problem).into_response()
}

/// Generates ids of the form `req_` followed by 16 hexadecimal digits.
#[derive(Clone, Copy)]
struct RandomRequestId;

impl MakeRequestId for RandomRequestId {
    fn make_request_id<B>(&mut self, _: &Request<B>) -> Option<RequestId> {
        let mut id = *b"req_0000000000000000";
        hex::encode_to_slice(rand::random::<[u8; 8]>(), &mut id[4..]).ok()?;
        HeaderValue::from_bytes(&id).ok().map(RequestId::new)
    }
}

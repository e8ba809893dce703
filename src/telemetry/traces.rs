//! W3C trace context propagation for `tracing` spans.
//!
//! A trace context is one string: the `traceparent` value, then optionally a space and the `tracestate` value. It is
//! stored with an operation, so a trace continues across the queue, restarts and replicas.
//!
//! Create spans with `info_span!`. They are disabled unless an exporter is configured.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanKind, Tracer};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";

/// The length that W3C Trace Context recommends propagating at least.
const MAX_TRACESTATE_BYTES: usize = 512;
/// W3C Trace Context recommends removing entries above this length first when truncating.
const LARGE_ENTRY_BYTES: usize = 128;

pub(super) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Starts `span` as a child of the trace context `parent`, or as a root span. Returns the trace context to propagate:
/// the span's own, or `parent` if spans are not exported.
pub fn start_span(span: &tracing::Span, parent: Option<&str>) -> Option<String> {
    if span.is_disabled() || span.set_parent(parse_context(parent)).is_err() {
        return parent.map(String::from);
    }
    format_context(&span.context())
}

/// Exports a span for a wait of `duration` that has just ended.
pub fn record_wait(name: &'static str, duration: Duration, parent: Option<&str>) {
    // Uses the tracer directly, because a `tracing` span cannot start in the past.
    if let Some(tracer) = TRACER.get() {
        let builder =
            tracer.span_builder(name).with_kind(SpanKind::Consumer).with_start_time(SystemTime::now() - duration);
        builder.start_with_context(tracer, &parse_context(parent)).end();
    }
}

pub fn get_trace_id(context: &str) -> Option<&str> {
    context.split('-').nth(1)
}

/// Returns the trace context in `headers`, or `None` without a valid `traceparent`. Drops an invalid `tracestate`.
pub fn extract_context(headers: &HeaderMap) -> Option<String> {
    let traceparent = headers.get(TRACEPARENT)?.to_str().ok()?;
    let values = headers.get_all(TRACESTATE).iter().map(|value| value.to_str().ok());
    let tracestate = values.collect::<Option<Vec<_>>>().unwrap_or_default().join(",");
    format_context(&parse_header_values(traceparent, &truncate_tracestate(&tracestate)))
}

/// Sets the `traceparent` header, and the `tracestate` header if `context` has one.
pub fn inject_context(context: &str, headers: &mut HeaderMap) {
    for (name, value) in [TRACEPARENT, TRACESTATE].into_iter().zip(context.splitn(2, ' ')) {
        if let Ok(value) = HeaderValue::from_str(value) {
            headers.insert(HeaderName::from_static(name), value);
        }
    }
}

/// Removes whole entries until the list fits `MAX_TRACESTATE_BYTES`: large entries first, then from the end.
fn truncate_tracestate(tracestate: &str) -> String {
    // The limit on the entry count also bounds the loop below.
    const MAX_ENTRIES: usize = 32;
    let entries = tracestate.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let mut entries: Vec<_> = entries.take(MAX_ENTRIES).collect();
    loop {
        let list = entries.join(",");
        if list.len() <= MAX_TRACESTATE_BYTES {
            return list;
        }
        let large_entry_index = entries.iter().rposition(|entry| entry.len() > LARGE_ENTRY_BYTES);
        entries.remove(large_entry_index.unwrap_or(entries.len() - 1));
    }
}

fn parse_context(context: Option<&str>) -> Context {
    context.map_or_default(|context| {
        let (traceparent, tracestate) = context.split_once(' ').unwrap_or((context, ""));
        parse_header_values(traceparent, tracestate)
    })
}

fn parse_header_values(traceparent: &str, tracestate: &str) -> Context {
    let headers: HashMap<String, String> =
        [(TRACEPARENT.into(), traceparent.into()), (TRACESTATE.into(), tracestate.into())].into();
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}

fn format_context(context: &Context) -> Option<String> {
    let mut headers = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(context, &mut headers);
    let traceparent = headers.remove(TRACEPARENT)?;
    Some(match headers.get(TRACESTATE).filter(|tracestate| !tracestate.is_empty()) {
        Some(tracestate) => format!("{traceparent} {tracestate}"),
        None => traceparent,
    })
}

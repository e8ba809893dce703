//! Tests of `tracestate` propagation, and of the log output for a misconfigured span exporter.

use std::net::TcpListener;

use axum::http::HeaderMap;
use serde_json::json;

use crate::harness::MockResponse::Status;
use crate::harness::{Receiver, TestApp, TestResponse, build_vendor_settings};

const TRACE_ID: &str = "5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e";
const TRACEPARENT: &str = "00-5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e-00000000c0ffee00-01";
const COLLECTOR_TOKEN: &str = "collector-secret-token";

/// Creates a payment with one `tracestate` header per element of `tracestates`, and returns the headers of its vendor
/// call and of its webhook. A second replica sends both, so the trace context is read from the database.
async fn collect_outbound_headers(mut test_app: TestApp, tracestates: &[&str]) -> [HeaderMap; 2] {
    let (vendor, receiver) = (Receiver::start(&[Status(500)]).await, Receiver::start(&[Status(200)]).await);
    test_app.set("vendors.acme", build_vendor_settings(&vendor.url));
    test_app.set("webhooks", json!({"allow_networks": ["127.0.0.1"]}));
    let api = test_app.start_replica_with(&["--roles", "api"]).await;
    receiver.register_endpoint(&api.app, json!({})).await;
    let request = api.app.build_payment_request("card", json!({})).header("traceparent", TRACEPARENT);
    let request = tracestates.iter().fold(request, |request, value| request.header("tracestate", *value));
    TestResponse::fetch(request).await.expect_status(201);

    let _worker = test_app.start_replica_with(&["--roles", "worker"]).await;
    [vendor.wait_for_requests(1).await.remove(0).headers, receiver.wait_for_requests(1).await.remove(0).headers]
}

#[tokio::test]
async fn tracestate_is_propagated_without_an_exporter() {
    for headers in collect_outbound_headers(TestApp::new().await, &["a=1, b=x y", "c=3"]).await {
        assert_eq!(headers["traceparent"], TRACEPARENT);
        assert_eq!(headers["tracestate"], "a=1,b=x y,c=3");
    }
}

#[tokio::test]
async fn tracestate_is_propagated_with_an_exporter() {
    let (mut test_app, collector) = (TestApp::new().await, Receiver::start(&[Status(200)]).await);
    test_app.environment.push(("OTEL_EXPORTER_OTLP_ENDPOINT".into(), collector.url.clone()));
    for headers in collect_outbound_headers(test_app, &["a=1,b=2"]).await {
        let traceparent = headers["traceparent"].to_str().unwrap();
        assert!(traceparent.contains(TRACE_ID) && traceparent != TRACEPARENT, "{traceparent}");
        assert_eq!(headers["tracestate"], "a=1,b=2");
    }
}

#[tokio::test]
async fn long_tracestate_is_truncated_to_whole_entries() {
    let entries: Vec<_> = (0..6).map(|index| format!("key{index}={}", "v".repeat(95))).collect();
    let large_entry = format!("large={}", "v".repeat(200));
    for headers in collect_outbound_headers(TestApp::new().await, &[&large_entry, &entries.join(",")]).await {
        assert_eq!(headers["tracestate"], entries[..5].join(","));
    }
}

#[tokio::test]
async fn invalid_tracestate_is_dropped_and_traceparent_is_propagated() {
    for headers in collect_outbound_headers(TestApp::new().await, &["no equals sign"]).await {
        assert_eq!(headers["traceparent"], TRACEPARENT);
        assert!(!headers.contains_key("tracestate"));
    }
}

/// Serves one request with spans exported to `endpoint`, stops the replica to flush them, and returns its log.
async fn run_with_exporter(endpoint: &str, protocol: &str) -> String {
    let mut test_app = TestApp::new().await;
    test_app.environment.extend([
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT".into(), format!("{endpoint}?token={COLLECTOR_TOKEN}")),
        ("OTEL_EXPORTER_OTLP_HEADERS".into(), format!("x-api-key={COLLECTOR_TOKEN}")),
        ("OTEL_EXPORTER_OTLP_PROTOCOL".into(), protocol.into()),
    ]);
    let mut replica = test_app.set("log.level", "debug").start_replica().await;
    replica.app.get("/v1/payments").await.expect_status(200);
    replica.send_signal(rustix::process::Signal::TERM);
    assert!(replica.wait_for_exit().await.success());
    let log = replica.read_log();
    assert!(!log.contains(COLLECTOR_TOKEN), "{log}");
    log
}

#[tokio::test]
async fn rejected_collector_token_is_logged() {
    let collector = Receiver::start(&[Status(401)]).await;
    let log = run_with_exporter(&collector.url, "http/protobuf").await;
    assert!(log.contains("status code: 401"), "{log}");
}

#[tokio::test]
async fn collector_network_error_is_logged() {
    // Closes every connection without a response.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let log = run_with_exporter(&endpoint, "http/protobuf").await;
    assert!(log.contains("network error"), "{log}");
}

#[tokio::test]
async fn unsupported_protocol_is_logged() {
    let collector = Receiver::start(&[Status(200)]).await;
    let log = run_with_exporter(&collector.url, "grpc").await;
    assert!(log.contains("OTEL_EXPORTER_OTLP_PROTOCOL"), "{log}");
}

#[tokio::test]
async fn malformed_endpoint_fails_startup_without_printing_the_url() {
    let mut test_app = TestApp::new().await;
    test_app
        .environment
        .push(("OTEL_EXPORTER_OTLP_ENDPOINT".into(), format!("http://a b:{COLLECTOR_TOKEN}@127.0.0.1")));
    let output = test_app.build_command(&["migrate"]).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert!(stderr.contains("OTEL_EXPORTER_OTLP_ENDPOINT") && !stderr.contains(COLLECTOR_TOKEN), "{stderr}");
}

//! Tests of traces, metrics and alert rules, validated with the tools that consume them.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::process::{Command, Stdio};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use payonce::domain::AlertKind;
use payonce::sandbox::FinalStatus;
use prost::Message;
use serde_json::json;
use strum::VariantArray;

use crate::harness::MockResponse::Status;
use crate::harness::{Receiver, Replica, TestApp, TestResponse, get_id, wait_until};

const TRACE_ID: &str = "5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e";
const PARENT_SPAN_ID: &str = "00000000c0ffee00";
const ALERT_RULES: &str = include_str!("../../config/alerts.yml");

async fn create_test_app() -> TestApp {
    let mut test_app = TestApp::new().await;
    test_app.set("webhooks", json!({"allow_networks": ["127.0.0.1"], "schedule": ["50ms"]}));
    test_app
}

/// Stops `replica`, which flushes its spans, and returns the spans of `TRACE_ID` that `collector` received since the
/// previous call.
async fn stop_and_collect_spans(replica: Replica, collector: &Receiver, export_count: &mut usize) -> Vec<Span> {
    replica.stop().await;
    let exports = collector.list_requests().split_off(*export_count);
    *export_count += exports.len();
    let exports = exports.into_iter().map(|export| ExportTraceServiceRequest::decode(export.body).unwrap());
    let spans = exports
        .flat_map(|export| export.resource_spans)
        .flat_map(|group| group.scope_spans)
        .flat_map(|group| group.spans);
    spans.filter(|span| hex::encode(&span.trace_id) == TRACE_ID).collect()
}

fn collect_span_names(spans: &[Span]) -> BTreeSet<&str> {
    spans.iter().map(|span| span.name.as_str()).collect()
}

#[tokio::test]
async fn payment_trace_is_connected_across_replicas_and_restarts() {
    let (mut test_app, collector, mut export_count) =
        (create_test_app().await, Receiver::start(&[Status(200)]).await, 0);
    let receiver = Receiver::start(&[Status(500), Status(200)]).await;
    test_app.environment.push(("OTEL_EXPORTER_OTLP_ENDPOINT".into(), collector.url.clone()));
    test_app.set_script("secret_token", &["processing"]);

    let api = test_app.start_replica_with(&["--roles", "api"]).await;
    receiver.register_endpoint(&api.app, json!({})).await;
    let request = api
        .app
        .build_payment_request("secret_token", json!({}))
        .header("traceparent", format!("00-{TRACE_ID}-{PARENT_SPAN_ID}-01"));
    let payment = get_id(&TestResponse::fetch(request).await.expect_status(201));
    let accept_spans = stop_and_collect_spans(api, &collector, &mut export_count).await;

    let worker = test_app.start_replica_with(&["--roles", "worker"]).await;
    wait_until("the payment is sent", async || !test_app.list_sends("secret_token").is_empty()).await;
    let send_spans = stop_and_collect_spans(worker, &collector, &mut export_count).await;

    test_app.sandbox.finish_processing("secret_token", FinalStatus::Succeeded);
    let successor = test_app.start_replica().await;
    let (deliveries, attempts) = (receiver.wait_for_requests(2).await, successor.app.list_attempts(&payment).await);
    let finalize_spans = stop_and_collect_spans(successor, &collector, &mut export_count).await;

    let [request] = &accept_spans[..] else { panic!("{accept_spans:?}") };
    assert_eq!((&*request.name, &*hex::encode(&request.parent_span_id)), ("POST /v1/payments", PARENT_SPAN_ID));
    assert!(collect_span_names(&send_spans).is_superset(&["queued", "send payment"].into()), "{send_spans:?}");
    assert_eq!(collect_span_names(&finalize_spans), ["queued", "lookup payment", "webhook payment.succeeded"].into());
    let worker_spans = [send_spans, finalize_spans].concat();
    assert!(worker_spans.iter().all(|span| span.parent_span_id == request.span_id));
    assert!(!format!("{request:?} {worker_spans:?}").contains("secret_token"));

    assert_eq!(worker_spans.iter().filter(|span| span.name.ends_with(" payment")).count(), attempts.len());
    assert!(attempts.iter().all(|attempt| attempt["trace_id"] == TRACE_ID));
    let webhook_spans = worker_spans.iter().filter(|span| span.name.starts_with("webhook"));
    assert_eq!(
        webhook_spans.map(|span| format!("00-{TRACE_ID}-{}-01", hex::encode(&span.span_id))).collect::<Vec<_>>(),
        deliveries
            .iter()
            .map(|delivery| &delivery.headers["traceparent"])
            .map(|value| value.to_str().unwrap())
            .collect::<Vec<_>>()
    );
}

/// Returns `/metrics` after one rejected payment and one succeeded payment whose webhook was delivered.
async fn scrape_metrics() -> String {
    let (test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(200)]).await);
    let replica = test_app.start_replica().await;
    receiver.register_endpoint(&replica.app, json!({"events": ["payment.succeeded"]})).await;
    replica.app.wait_for_final_status(&replica.app.create_payment("tok_reject").await, "failed").await;
    replica.app.create_payment("good").await;
    wait_until("the webhook is delivered", async || test_app.run_sql("SELECT count(*) FROM webhook_deliveries") == "1")
        .await;
    replica.ops.get("/metrics").await.text
}

#[tokio::test]
async fn metrics_report_outcomes_and_include_every_name_in_the_rules_and_docs() {
    let metrics = scrape_metrics().await;
    for line in [
        r#"payonce_operations_total{kind="payment",status="failed",vendor="acme"} 1"#,
        r#"payonce_open_exceptions{reason="rejected"} 1"#,
        r#"payonce_circuit_open{vendor="acme"} 0"#,
        r#"payonce_webhook_delivery_duration_seconds_count{outcome="succeeded"} 1"#,
    ] {
        assert!(metrics.lines().any(|actual| actual == line), "no {line} in {metrics}");
    }
    let text =
        [ALERT_RULES, include_str!("../../docs/observability.md"), include_str!("../../docs/runbook.md")].concat();
    for name in text.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|name| name.starts_with("payonce_")) {
        assert!(metrics.lines().any(|line| line.starts_with(name)), "no {name} in {metrics}");
    }
}

#[test]
fn runbook_covers_every_rule_and_rules_cover_every_alert_kind() {
    let headings: Vec<_> =
        include_str!("../../docs/runbook.md").lines().filter_map(|line| line.strip_prefix("### ")).collect();
    let rules: Vec<_> = ALERT_RULES.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert_eq!(headings, rules);
    for kind in AlertKind::VARIANTS {
        assert!(ALERT_RULES.contains(&format!(r#"payonce_open_alerts{{kind="{kind}"}}"#)), "no rule for {kind}");
    }
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics_and_the_rules() {
    let mut metrics = tempfile::tempfile().unwrap();
    metrics.write_all(scrape_metrics().await.as_bytes()).and_then(|()| metrics.rewind()).unwrap();
    let invocations = [
        ("check metrics", Stdio::from(metrics)),
        ("check rules config/alerts.yml", Stdio::null()),
        ("test rules tests/alerts.yml", Stdio::null()),
    ];
    for (args, input) in invocations {
        let output =
            Command::new("promtool").args(args.split(' ')).stdin(input).output().expect("promtool must be on PATH");
        assert!(output.status.success(), "promtool {args}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

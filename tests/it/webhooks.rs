//! Tests of event delivery to webhook endpoints.

mod endpoints;
mod failures;
mod replicas;
mod url_tokens;

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::{Value, json};
use standardwebhooks::Webhook;

use crate::harness::MockResponse::{Status, WithHeader};
use crate::harness::{Client, ReceivedRequest, Receiver, TestApp, get_id, poll_until, wait_until};

async fn create_test_app() -> TestApp {
    let mut test_app = TestApp::new().await;
    test_app.set("webhooks", json!({"allow_networks": ["127.0.0.0/8"], "schedule": ["50ms", "50ms"], "timeout": "1m"}));
    test_app
}

fn build_endpoint_path(endpoint: &Value, suffix: &str) -> String {
    format!("/v1/webhook-endpoints/{}{suffix}", get_id(endpoint))
}

/// Waits until `endpoint` has at least `count` logged deliveries, and returns them oldest first.
async fn wait_for_deliveries(client: &Client, endpoint: &Value, count: usize) -> Vec<Value> {
    let poll_deliveries = async || {
        Some(client.list(&build_endpoint_path(endpoint, "/deliveries")).await)
            .filter(|deliveries| deliveries.len() >= count)
    };
    poll_until(&format!("{count} deliveries are logged"), poll_deliveries).await.into_iter().rev().collect()
}

/// Verifies the signature of `delivery` with the official Standard Webhooks library.
fn has_valid_signature(endpoint: &Value, delivery: &ReceivedRequest) -> bool {
    Webhook::new(endpoint["secret"].as_str().unwrap()).unwrap().verify(&delivery.body, &delivery.headers).is_ok()
}

fn collect_event_ids(deliveries: &[ReceivedRequest]) -> BTreeSet<String> {
    deliveries.iter().map(|delivery| get_id(&delivery.json())).collect()
}

async fn create_payments(app: &Client, prefix: &str, count: usize) {
    join_all((0..count).map(async |index| app.create_payment(&format!("{prefix}{index}")).await)).await;
}

#[tokio::test]
async fn each_delivery_attempt_contains_the_feed_event_and_is_signed_and_logged() {
    let (test_app, receiver) = (
        create_test_app().await,
        Receiver::start(&[Status(500), WithHeader(307, "location", "/b"), Status(204)]).await,
    );
    let replica = test_app.start_replica().await;
    replica.app.wait_for_final_status(&replica.app.create_payment("before").await, "succeeded").await;
    let endpoint = receiver.register_endpoint(&replica.app, json!({"headers": {" X-Api-Key ": "hunter2"}})).await;
    replica.app.create_payment("after").await;

    let deliveries = wait_for_deliveries(&replica.app, &endpoint, 3).await;
    let (event, requests) = (replica.app.list("/v1/events").await.pop().unwrap(), receiver.list_requests());
    assert_eq!(requests.len(), 3);
    for request in &requests {
        assert!(has_valid_signature(&endpoint, request));
        assert_eq!((request.json(), &request.body), (event.clone(), &requests[0].body));
        assert_eq!([&request.headers["webhook-id"], &request.headers["x-api-key"]], [&get_id(&event), "hunter2"]);
    }
    let summarize = |delivery: &Value| {
        json!([delivery["number"], delivery["http_status"], delivery["status"], delivery["next_try_at"].is_null()])
    };
    let expected = json!([[1, 500, "failed", false], [2, 307, "failed", false], [3, 204, "succeeded", true]]);
    assert_eq!(Value::from_iter(deliveries.iter().map(summarize)), expected);
    assert_eq!(test_app.run_sql("SELECT count(*) FROM webhook_retries"), "0");

    let exposed_text = replica.ops.get("/v1/webhook-endpoints").await.text + &replica.read_log();
    assert!(
        exposed_text.contains("x-api-key") && !exposed_text.contains("hunter2") && !exposed_text.contains("whsec_")
    );
}

#[tokio::test]
async fn endpoint_receives_only_its_owners_events_of_the_subscribed_types() {
    let test_app = create_test_app().await;
    let replica = test_app.start_replica().await;
    let other = replica.app.with_key(&test_app.create_key("app", "other"));
    let owners = [
        (&replica.app, json!({}), vec!["payment.failed", "payment.succeeded"]),
        (&replica.app, json!({"events": [" Payment.Failed", "payment.failed"]}), vec!["payment.failed"]),
        (&other, json!({}), vec!["payment.succeeded"]),
        (&replica.ops, json!({}), vec!["exception.opened"]),
        (&replica.ops, json!({"events": ["alert.opened"]}), vec![]),
    ];
    let mut receivers = Vec::new();
    for (owner, fields, _) in &owners {
        receivers.push(Receiver::start(&[Status(200)]).await);
        receivers.last().unwrap().register_endpoint(owner, fields.clone()).await;
    }
    replica.app.wait_for_final_status(&replica.app.create_payment("tok_reject").await, "failed").await;
    replica.app.wait_for_final_status(&replica.app.create_payment("good").await, "succeeded").await;
    other.wait_for_final_status(&other.create_payment("theirs").await, "succeeded").await;

    wait_until("all events are delivered", async || {
        test_app.run_sql("SELECT count(*) >= 5 FROM webhook_deliveries") == "t"
    })
    .await;
    for (receiver, (.., expected)) in receivers.iter().zip(owners) {
        let mut types: Vec<_> = receiver.list_requests().iter().map(|request| request.json()["type"].clone()).collect();
        types.sort_by_key(Value::to_string);
        assert_eq!(types, expected);
    }
}

#[tokio::test]
async fn secret_rotation_signs_with_both_secrets_only_during_the_overlap() {
    let (test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(200)]).await);
    let replica = test_app.start_replica().await;
    let first = receiver.register_endpoint(&replica.app, json!({})).await;
    let rotate_secret = async |body| replica.app.post(&build_endpoint_path(&first, "/rotate-secret"), body).await;
    let second = rotate_secret(json!({})).await.expect_status(200);
    replica.app.create_payment("one").await;
    wait_for_deliveries(&replica.app, &first, 1).await;
    let third = rotate_secret(json!({"overlap_seconds": 0})).await.expect_status(200);
    wait_until("the endpoint's lease is released", async || {
        test_app.run_sql("SELECT lease_token IS NULL FROM webhook_endpoints") == "t"
    })
    .await;
    replica.app.create_payment("two").await;

    let verify_with_each_secret =
        |delivery| [&first, &second, &third].map(|endpoint| has_valid_signature(endpoint, delivery));
    let deliveries = receiver.wait_for_requests(2).await;
    assert_eq!(
        [verify_with_each_secret(&deliveries[0]), verify_with_each_secret(&deliveries[1])],
        [[true, true, false], [false, false, true]]
    );
    rotate_secret(json!({"overlap_seconds": 604_801})).await.assert_error(422, "invalid_request");
}

#[tokio::test]
async fn redeliver_accepts_an_event_id_or_a_start_time() {
    let (test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(200)]).await);
    let replica = test_app.start_replica().await;
    let endpoint = receiver.register_endpoint(&replica.app, json!({})).await;
    create_payments(&replica.app, "card", 4).await;
    wait_for_deliveries(&replica.app, &endpoint, 4).await;
    let events = replica.app.list("/v1/events").await;
    let redeliver_path = build_endpoint_path(&endpoint, "/redeliver");

    replica.ops.post(&redeliver_path, json!({"event_id": get_id(&events[0])})).await.expect_status(202);
    wait_for_deliveries(&replica.app, &endpoint, 5).await;
    replica.app.post(&redeliver_path, json!({"since": events[2]["timestamp"]})).await.expect_status(202);
    wait_for_deliveries(&replica.app, &endpoint, 7).await;
    for (event, expected_count) in events.iter().zip([2, 1, 2, 2]) {
        let deliveries_path = build_endpoint_path(&endpoint, &format!("/deliveries?event_id={}", get_id(event)));
        assert_eq!(replica.app.list(&deliveries_path).await.len(), expected_count);
        assert_eq!(receiver.list_requests().iter().filter(|request| request.json() == *event).count(), expected_count);
    }

    let other_endpoint =
        receiver.register_endpoint(&replica.app.with_key(&test_app.create_key("app", "other")), json!({})).await;
    let response = replica
        .ops
        .post(&build_endpoint_path(&other_endpoint, "/redeliver"), json!({"event_id": get_id(&events[0])}))
        .await;
    assert_eq!(response.assert_error(422, "invalid_request")["param"], "event_id");
    replica.app.post(&redeliver_path, json!({})).await.assert_error(422, "invalid_request");
}

#[tokio::test]
async fn delivery_log_is_pruned_after_the_retention_period() {
    let (mut test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(200)]).await);
    let replica = test_app.start_replica().await;
    let endpoint = receiver.register_endpoint(&replica.app, json!({})).await;
    replica.app.create_payment("card").await;
    wait_for_deliveries(&replica.app, &endpoint, 1).await;

    let _pruner = test_app.set("webhooks.log_retention", "1s").start_replica().await;
    wait_until("the delivery log is empty", async || {
        replica.app.list(&build_endpoint_path(&endpoint, "/deliveries")).await.is_empty()
    })
    .await;
    replica.app.get(&build_endpoint_path(&endpoint, "")).await.expect_status(200);
}

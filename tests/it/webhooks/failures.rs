//! Tests of delivery to slow, rate-limited and failing receivers.

use payonce::domain::Timestamp;
use reqwest::Method;

use super::*;
use crate::harness::MockResponse::Block;
use crate::harness::TestResponse;

fn parse_timestamp(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn slow_delivery_blocks_no_other_and_concurrency_per_endpoint_is_bounded() {
    let test_app = create_test_app().await;
    let (blocking_once, always_blocking) =
        (Receiver::start(&[Block, Status(200)]).await, Receiver::start(&[Block]).await);
    let replica = test_app.start_replica().await;
    let endpoint = blocking_once.register_endpoint(&replica.app, json!({})).await;
    always_blocking.register_endpoint(&replica.app, json!({})).await;
    create_payments(&replica.app, "card", 300).await;

    wait_for_deliveries(&replica.app, &endpoint, 299).await;
    assert_eq!(always_blocking.wait_for_requests(64).await.len(), 64);
    always_blocking.release_requests();
    assert_eq!(collect_event_ids(&always_blocking.wait_for_requests(300).await).len(), 300);
}

#[tokio::test]
async fn response_timeout_fails_the_delivery() {
    let (mut test_app, receiver) = (create_test_app().await, Receiver::start(&[Block]).await);
    let replica = test_app.set("webhooks.timeout", "100ms").start_replica().await;
    let endpoint = receiver.register_endpoint(&replica.app, json!({})).await;
    replica.app.create_payment("card").await;
    assert_eq!(
        wait_for_deliveries(&replica.app, &endpoint, 2).await[0]["error"],
        "The request timed out after 100ms (`webhooks.timeout`)."
    );
}

#[tokio::test]
async fn retry_honors_retry_after() {
    let (test_app, receiver) =
        (create_test_app().await, Receiver::start(&[WithHeader(429, "retry-after", "2"), Status(200)]).await);
    let replica = test_app.start_replica().await;
    let endpoint = receiver.register_endpoint(&replica.app, json!({})).await;
    replica.app.create_payment("card").await;
    let deliveries = wait_for_deliveries(&replica.app, &endpoint, 2).await;
    assert!(
        parse_timestamp(&deliveries[1]["started_at"])
            .duration_since(parse_timestamp(&deliveries[0]["started_at"]))
            .as_secs()
            >= 2
    );
}

#[tokio::test]
async fn failing_receiver_is_only_probed_and_receives_all_events_after_recovery() {
    let (mut test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(500)]).await);
    let replica = test_app.set("webhooks.schedule", json!(vec!["300ms"; 50])).start_replica().await;
    let endpoint = receiver.register_endpoint(&replica.app, json!({})).await;
    create_payments(&replica.app, "card", 200).await;
    let count_failures =
        async || test_app.run_sql("SELECT consecutive_failures FROM webhook_endpoints").parse::<usize>().unwrap();
    let initial_count = poll_until("the endpoint has 20 consecutive failures", async || {
        Some(count_failures().await).filter(|failure_count| *failure_count >= 20)
    })
    .await;
    wait_until("the endpoint is probed twice", async || count_failures().await >= initial_count + 2).await;

    // Allows for 20 failures plus the 64 requests that can be in flight when throttling starts.
    let deliveries = wait_for_deliveries(&replica.app, &endpoint, 22).await;
    let intervals = deliveries
        .windows(2)
        .map(|pair| parse_timestamp(&pair[1]["started_at"]).duration_since(parse_timestamp(&pair[0]["started_at"])));
    assert!(intervals.filter(|interval| interval.as_millis() < 300).count() < 20 + 64);
    assert_eq!(replica.app.list(&build_endpoint_path(&endpoint, "/deliveries?status=succeeded")).await.len(), 0);

    receiver.set_handler(|_| Status(200));
    let count_delivered =
        async || replica.app.list(&build_endpoint_path(&endpoint, "/deliveries?status=succeeded")).await.len();
    wait_until("all events are delivered", async || count_delivered().await == 200).await;
    assert_eq!(collect_event_ids(&receiver.list_requests()).len(), 200);
    let failed = replica.app.list(&build_endpoint_path(&endpoint, "/deliveries?status=failed")).await;
    assert_eq!(failed.len() + 200, receiver.list_requests().len());
}

#[tokio::test]
async fn exhausted_retries_open_one_non_cascading_alert_that_success_or_deletion_resolves() {
    let (mut test_app, receiver) = (create_test_app().await, Receiver::start(&[Status(500)]).await);
    let failing_alert_receiver = Receiver::start(&[Status(500)]).await;
    let replica = test_app.set("webhooks.schedule", json!([])).start_replica().await;
    let endpoint = receiver.register_endpoint(&replica.app, json!({})).await;
    let alert_endpoint = failing_alert_receiver.register_endpoint(&replica.ops, json!({})).await;
    let list_alerts = async || {
        let summarize = |alert: &Value| json!([alert["kind"], alert["webhook_endpoint_id"], alert["status"]]);
        replica.ops.list("/v1/alerts").await.iter().map(summarize).collect::<Vec<_>>()
    };
    let build_alert = |status| json!(["endpoint_failing", get_id(&endpoint), status]);

    create_payments(&replica.app, "lost", 3).await;
    wait_for_deliveries(&replica.app, &endpoint, 3).await;
    assert_eq!(wait_for_deliveries(&replica.ops, &alert_endpoint, 1).await[0]["event_type"], "alert.opened");
    assert_eq!(list_alerts().await, [build_alert("open")]);
    assert_eq!(replica.app.get(&build_endpoint_path(&endpoint, "")).await.expect_status(200)["failing"], true);

    receiver.set_handler(|_| Status(200));
    replica.app.create_payment("delivered").await;
    wait_for_deliveries(&replica.ops, &alert_endpoint, 2).await;
    assert_eq!(list_alerts().await, [build_alert("resolved")]);

    receiver.set_handler(|_| Status(500));
    replica.app.create_payment("lost_again").await;
    wait_for_deliveries(&replica.ops, &alert_endpoint, 3).await;
    TestResponse::fetch(replica.app.build_request(Method::DELETE, &build_endpoint_path(&endpoint, "")))
        .await
        .expect_status(204);
    wait_for_deliveries(&replica.ops, &alert_endpoint, 4).await;
    assert_eq!(list_alerts().await, [build_alert("resolved"), build_alert("resolved")]);
}

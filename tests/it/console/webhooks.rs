//! Tests of the console pages for outgoing webhooks and unmatched vendor webhooks.

use serde_json::json;

use super::{ConsoleClient, assert_contains_all};
use crate::harness::MockResponse::Status;
use crate::harness::{Receiver, TestApp, get_id, wait_until};

#[tokio::test]
async fn failed_delivery_is_shown_and_only_an_operator_can_resend_it() {
    let mut test_app = TestApp::new().await;
    test_app.set("webhooks", json!({"allow_networks": ["127.0.0.0/8"], "schedule": ["50ms"]}));
    let (replica, receiver) =
        (test_app.start_replica().await, Receiver::start(&[Status(500), Status(500), Status(204)]).await);
    let endpoint = receiver
        .register_endpoint(&replica.app, json!({"url": format!("{}services/hunter2?token=hunter2", receiver.url)}))
        .await;
    let (payment, path) =
        (replica.app.create_payment("tok_ok").await, format!("/console/webhooks/{}", get_id(&endpoint)));
    let ops = ConsoleClient::sign_in(&replica, &replica.ops.key).await;
    wait_until("the delivery has exhausted its retries", async || ops.get_page(&path).await.contains("Given up")).await;
    wait_until("the endpoint is marked as failing", async || {
        ops.get_page("/console/webhooks").await.contains("Failing")
    })
    .await;

    let event = get_id(&receiver.list_requests()[0].json());
    let viewer = ConsoleClient::sign_in(&replica, &test_app.create_key("viewer", "vic")).await;
    assert_eq!(viewer.post(&path, &[("event", &event)]).await.status, 403);
    assert!(!viewer.get_page(&path).await.contains("Resend"));
    for path in [&path, "/console", "/console/webhooks", &format!("/console/payments/{payment}")] {
        assert!(!viewer.get_page(path).await.contains("hunter2"), "{path}");
    }
    let page = ops.submit_form(&path, &[("event", &event)]).await;
    assert!(!page.contains("hunter2") && !page.contains(endpoint["secret"].as_str().unwrap()));

    let get_timeline = async || ops.get_page(&format!("/console/payments/{payment}")).await;
    wait_until("the timeline has the delivery", async || get_timeline().await.contains("Delivered")).await;
    assert_contains_all(
        &get_timeline().await,
        &["Webhook payment.succeeded to http://127.0.0.1", "HTTP 500", "HTTP 204"],
    );
    assert_eq!(receiver.list_requests().len(), 3);
}

#[tokio::test]
async fn unmatched_vendor_webhook_is_html_escaped() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    test_app.run_sql(
        "INSERT INTO vendor_webhooks (id, received_at, vendor, event_id, event_type, vendor_transaction_id, summary)
         VALUES (gen_random_uuid(), now(), 'acme', '<i>1', '<i>charge.disputed', '<i>ch_7', '<i>Disputed.')",
    );
    let page = ConsoleClient::sign_in(&replica, &replica.ops.key).await.get_page("/console/unmatched-webhooks").await;
    assert_contains_all(&page, &["charge.disputed", "ch_7", "Disputed."]);
    assert!(!page.contains("<i>"));
}

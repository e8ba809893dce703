//! Requests, waiters, connections and response memory.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use payonce::sandbox::Options;
use serde_json::{Map, Value, json};

use super::{create_payments, get_vendor, run_checkout, set_vendor_state};
use crate::harness::{Client, Connection, TestApp, TestResponse, build_vendor_settings, start_sandbox, wait_until};

#[tokio::test]
async fn waiters_past_their_limit_get_the_pending_payment_and_block_no_other_caller() {
    let mut test_app = TestApp::new().await;
    let (_backup, backup_url) = start_sandbox(Options::default()).await;
    test_app.set("vendors.backup", build_vendor_settings(&backup_url)).set("default_vendor", "acme");
    let replica = test_app.set("server.max_requests", 8).set("server.max_waiters", 8).start_replica().await;
    set_vendor_state(&replica.ops, "pause").await;

    let mut waiters = FuturesUnordered::new();
    for count in 1..=9 {
        let app = replica.app.clone();
        waiters.push(tokio::spawn(async move { run_checkout(&app, &format!("waiter_{count}"), json!({})).await }));
        wait_until("the payment is accepted", async || get_vendor(&replica.ops).await["backlog"] == count).await;
    }
    assert_eq!(waiters.next().await.unwrap().unwrap(), "pending");
    assert_eq!(run_checkout(&replica.app, "other_vendor", json!({"vendor": "backup"})).await, "succeeded");
    replica.ops.get("/metrics").await.expect_status(200);

    set_vendor_state(&replica.ops, "resume").await;
    assert_eq!(waiters.map(Result::unwrap).collect::<Vec<_>>().await, ["succeeded"; 8]);
}

#[tokio::test]
async fn an_app_that_exhausts_max_requests_blocks_no_other_app_and_no_operator() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("server.max_requests", 8).start_replica().await;
    let billing = replica.app.with_key(&test_app.create_key("app", "billing"));
    let head = format!("POST /v1/payments HTTP/1.1\r\nauthorization: Bearer {}\r\nidempotency-key: k", billing.key);
    // Each declared body has the admission weight of 8 small requests.
    let request = format!("{head}\r\nexpect: 100-continue\r\ncontent-length: 60000\r\n\r\n");
    let mut stalled = Connection::open_many(&replica, 1, &request).await;
    assert_eq!(stalled[0].read_response().await, (100, false));

    billing.get("/v1/payments").await.assert_error(503, "overloaded");
    assert_eq!(run_checkout(&replica.app, "card", json!({})).await, "succeeded");
    set_vendor_state(&replica.ops, "pause").await;
}

#[tokio::test]
async fn an_app_past_its_rate_limit_gets_429_and_other_apps_do_not() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("apps.Billing.rate_limit", 1).start_replica().await;
    let billing = replica.app.with_key(&test_app.create_key("app", "billing"));
    let send_burst = async |app: &Client| {
        let send_payment =
            async |index| TestResponse::fetch(app.build_payment_request(&format!("card_{index}"), json!({}))).await;
        join_all((0..100).map(send_payment)).await.into_iter().partition::<Vec<_>, _>(|response| response.status == 201)
    };
    let (accepted, mut rejected) = send_burst(&billing).await;
    assert_eq!(rejected[0].headers["retry-after"], "1");
    rejected.remove(0).assert_error(429, "rate_limited");
    assert_eq!(replica.ops.list("/v1/payments").await.len(), accepted.len());
    assert_eq!(send_burst(&replica.app).await.0.len(), 100);
}

#[tokio::test]
async fn incomplete_bodies_without_a_key_have_their_own_budget() {
    let mut test_app = TestApp::new().await;
    let replica =
        test_app.set("server.max_requests", 8).set("vendors.acme.webhook_secret", "0123456789").start_replica().await;
    let build_head = |vendor| format!("POST /v1/vendors/{vendor}/webhook HTTP/1.1\r\ncontent-length: 524288\r\n\r\n{{");
    let mut unknown_vendor = Connection::open_many(&replica, 1, &build_head("unknown")).await;
    assert_eq!(unknown_vendor[0].read_response().await, (404, true));

    let stalled = Connection::open_many(&replica, 100, &build_head("acme")).await;
    let count_open = || stalled.iter().filter(|connection| !connection.is_closed()).count();
    wait_until("the bodies past 32 MiB are evicted", async || count_open() <= 64).await;
    assert_eq!(run_checkout(&replica.app, "card", json!({})).await, "succeeded");
    replica.app.post("/v1/vendors/acme/webhook", json!({})).await.assert_error(401, "invalid_signature");
}

#[tokio::test]
async fn idle_connections_are_evicted_at_the_limit_and_the_unauthenticated_first() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("server.max_connections", 16).start_replica().await;
    let request = format!("GET /v1/payments HTTP/1.1\r\nauthorization: Bearer {}\r\n\r\n", replica.app.key);
    let mut authenticated = Connection::open_many(&replica, 1, &request).await.remove(0);
    assert_eq!(authenticated.read_response().await, (200, false));

    let _idle = Connection::open_many(&replica, 64, "").await;
    replica.app.get("/healthz").await.expect_status(200);
    authenticated.send(&request).await;
    assert_eq!(authenticated.read_response().await, (200, false));
}

#[tokio::test]
async fn unread_pages_of_the_largest_payments_use_bounded_memory() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("log.level", "info").start_replica().await;
    let metadata: Map<String, Value> = (0..50).map(|index| (format!("name{index}"), "v".repeat(500).into())).collect();
    create_payments(&replica.app, "card", 100, &json!({"metadata": metadata})).await;
    let request = format!("GET /v1/payments?limit=100 HTTP/1.1\r\nauthorization: Bearer {}\r\n\r\n", replica.app.key);
    // Pipelined, so that the responses exceed the socket buffers.
    let _readers = Connection::open_many(&replica, 40, &request.repeat(4)).await;
    wait_until("the response budget is exhausted", async || {
        replica.app.get("/v1/payments?limit=1").await.json["code"] == "overloaded"
    })
    .await;

    assert_eq!(replica.ops.list("/v1/payments").await.len(), 100);
    assert_eq!(run_checkout(&replica.app, "checkout", json!({})).await, "succeeded");
    if cfg!(target_os = "linux") {
        assert!(replica.read_peak_memory_mb() < 256);
    }
}

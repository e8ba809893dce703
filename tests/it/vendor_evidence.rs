//! Evidence that arrives at an unexpected time or from an unexpected vendor is never dropped.

use hmac::{Hmac, KeyInit, Mac};
use payonce::sandbox::Options;
use reqwest::Method;
use serde_json::json;
use sha2::Sha256;

use crate::harness::{Client, TestApp, TestResponse, build_vendor_settings, get_id, start_sandbox, wait_until};

pub const WEBHOOK_SECRET: &str = "vendor-evidence-secret";

/// Posts a signed webhook from `acme` that reports a charge of 19.99 USD for `payment_id`.
pub async fn post_success_webhook(client: &Client, payment_id: &str) {
    let data = json!({"operation_id": payment_id, "id": "ch_webhook", "status": "succeeded", "amount": 1999, "currency": "USD"});
    let body = json!({"id": payment_id, "type": "charge.updated", "data": data}).to_string();
    let timestamp = time::OffsetDateTime::now_utc().unix_timestamp();
    let mac =
        Hmac::<Sha256>::new_from_slice(WEBHOOK_SECRET.as_bytes()).unwrap().chain_update(format!("{timestamp}.{body}"));
    let request = client.build_request(Method::POST, "/v1/vendors/acme/webhook").header("webhook-timestamp", timestamp);
    TestResponse::fetch(request.header("webhook-signature", hex::encode(mac.finalize().into_bytes())).body(body))
        .await
        .expect_status(200);
}

#[tokio::test]
async fn a_success_at_the_first_vendor_after_a_fallback_opens_a_contradiction() {
    let (mut test_app, (_fallback, fallback_url)) = (TestApp::new().await, start_sandbox(Options::default()).await);
    test_app
        .set("vendors.backup", build_vendor_settings(&fallback_url))
        .set("vendors.acme.webhook_secret", WEBHOOK_SECRET);
    test_app.set_script("card", &["ok+403"]);
    let replica = test_app.start_replica().await;
    let routes = json!({"vendor": "acme", "fallbacks": [{"vendor": "backup", "payment_method": "spare"}]});
    let payment = replica.app.create_payment_with("card", routes).await;
    assert_eq!(replica.app.wait_for_final_status(&payment, "succeeded").await["vendor"], "backup");

    post_success_webhook(&replica.app, &payment).await;
    let exception = replica.ops.wait_for_exception(&payment, "contradiction").await;
    assert!(exception["next_step"].as_str().unwrap().starts_with("A second transaction"));
    let attempt = replica.app.list_attempts(&payment).await.pop().unwrap();
    assert_eq!([&attempt["vendor"], &attempt["outcome"]], ["acme", "succeeded"]);
}

#[tokio::test]
async fn a_result_whose_commit_meets_a_deadlock_is_committed_later() {
    let mut test_app = TestApp::new().await;
    test_app.run_sql(
        "CREATE SEQUENCE update_count;
         CREATE FUNCTION raise_deadlock() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('update_count') <= 5 THEN RAISE deadlock_detected; END IF;
             RETURN NEW;
         END $$;
         CREATE TRIGGER deadlock BEFORE UPDATE ON operations FOR EACH ROW WHEN (NEW.status = 'succeeded')
         EXECUTE FUNCTION raise_deadlock()",
    );
    let replica = test_app.set("vendors.acme.lookup", false).start_replica().await;
    let payment = replica.app.create_payment("card").await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(replica.app.get_attempt_summary(&payment).await, ["send succeeded"]);
}

#[tokio::test]
async fn a_waiting_read_of_a_redirected_payment_queries_the_vendor() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("retry.initial_backoff", "1h").set("retry.max_backoff", "1h").start_replica().await;
    let payment =
        replica.app.create_payment_with("tok_redirect", json!({"return_url": "https://shop.example/done"})).await;
    replica.app.wait_for_state(&payment, "has a redirect", |payment| !payment["next_action"].is_null()).await;
    let read = async || {
        let request = replica.app.build_request(Method::GET, &format!("/v1/payments/{payment}"));
        TestResponse::fetch(request.header("prefer", "wait=30")).await.expect_status(200)
    };
    let url = read().await["next_action"]["url"].as_str().unwrap().to_owned();
    assert_eq!(replica.app.get_attempt_summary(&payment).await, ["send processing", "lookup processing"]);

    Client::new(&url, "none").get("").await;
    assert_eq!(read().await["status"], "succeeded");
}

#[tokio::test]
async fn a_replica_that_lacks_a_new_vendor_returns_503() {
    let mut test_app = TestApp::new().await;
    let old = test_app.start_replica().await;
    let settings = test_app.settings["vendors"]["acme"].clone();
    let new = test_app.set("vendors.added", settings).start_replica().await;
    let payment = new.app.create_payment_with("card", json!({"vendor": "added"})).await;
    new.app.wait_for_final_status(&payment, "succeeded").await;
    wait_until("the old replica has seen the vendor", async || old.ops.list("/v1/vendors").await.len() == 2).await;

    old.app
        .create_child_operation(&payment, "refunds", "refund", json!({}))
        .await
        .assert_error(503, "vendor_not_loaded");
    TestResponse::fetch(old.app.build_payment_request("other", json!({"vendor": "added"})))
        .await
        .assert_error(503, "vendor_not_loaded");
    new.app
        .wait_for_final_status(
            &get_id(&new.app.create_child_operation(&payment, "refunds", "refund", json!({})).await.expect_status(201)),
            "succeeded",
        )
        .await;
}

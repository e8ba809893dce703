//! End-to-end tests of the evidence table: the payment status for each kind of vendor response, verified against the
//! vendor's ledger.

use std::time::Duration;

use payonce::sandbox::{FinalStatus, Options};
use serde_json::json;

use crate::harness::{TestApp, TestResponse, build_vendor_settings, get_id, start_sandbox, wait_until};

#[tokio::test]
async fn dropped_or_malformed_response_causes_a_lookup_and_no_resend() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("vendors.acme.timeout", "2s").start_replica().await;
    for fault in ["drop", "500", "502", "307", "408", "409", "garbage", "endless", "hang"] {
        test_app.set_script(fault, &[&format!("ok+{fault}")]);
        let payment = replica.app.create_payment(fault).await;
        replica.app.wait_for_final_status(&payment, "succeeded").await;
        assert_eq!(replica.app.get_attempt_summary(&payment).await, ["send ambiguous", "lookup succeeded"], "{fault}");
        test_app.assert_ledger_entry_count(fault, 1);
    }
    assert_eq!(replica.app.list_event_types().await[..2], ["payment.unknown", "payment.succeeded"]);
}

#[tokio::test]
async fn unexecuted_send_is_retried_only_after_a_lookup() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    test_app.set_script("card", &["500"]);
    let payment = replica.app.create_payment("card").await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(
        replica.app.get_attempt_summary(&payment).await,
        ["send ambiguous", "lookup not_found", "send succeeded"]
    );
    test_app.assert_ledger_entry_count("card", 1);
}

#[tokio::test]
async fn vendor_without_lookup_is_retried_with_the_same_key() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("vendors.acme.lookup", false).start_replica().await;
    let payment = replica.app.create_payment("tok_drop").await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(replica.app.get_attempt_summary(&payment).await, ["send ambiguous", "send succeeded"]);
    test_app.assert_ledger_entry_count("tok_drop", 1);
}

#[tokio::test]
async fn declines_and_rejections_fail_immediately_and_only_rejections_open_an_exception() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (declined, rejected) =
        (replica.app.create_payment("tok_decline").await, replica.app.create_payment("tok_reject").await);
    let failure = &replica.app.wait_for_final_status(&declined, "failed").await["failure"];
    assert_eq!([&failure["code"], &failure["decline_code"]], ["declined", "insufficient_funds"]);
    assert_eq!(replica.app.wait_for_final_status(&rejected, "failed").await["failure"]["code"], "rejected");
    replica.ops.wait_for_exception(&rejected, "rejected").await;
    assert_eq!(replica.ops.list_open_exceptions().await.len(), 1);
    assert_eq!(test_app.run_sql("SELECT count(*) FROM queue"), "0");
}

#[tokio::test]
async fn rate_limit_and_setup_errors_consume_no_attempt_and_are_not_ambiguous() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("retry.max_attempts", 1).start_replica().await;
    test_app.set_script("card", &["401", "403", "404", "405", "429"]);
    let payment = replica.app.create_payment("card").await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(replica.app.list_event_types().await, ["payment.succeeded"]);
    let sends = test_app.list_sends("card");
    assert!(sends[5].at - sends[4].at >= Duration::from_secs(1), "the retry was sent before Retry-After elapsed");
}

#[tokio::test]
async fn error_on_retry_does_not_fail_a_payment_that_may_have_executed() {
    let test_app = TestApp::new().await;
    test_app.sandbox.configure(|conditions| conditions.lookup_status = Some(500)).unwrap();
    let replica = test_app.start_replica().await;
    test_app.set_script("card", &["ok+drop", "401", "400"]);
    let payment = replica.app.create_payment("card").await;
    assert_eq!(replica.ops.wait_for_exception(&payment, "rejected").await["last_known_state"]["status"], "unknown");

    test_app.sandbox.configure(|conditions| conditions.lookup_status = None).unwrap();
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(replica.ops.list("/v1/exceptions").await[0]["resolution"], "settled");
    assert_eq!(test_app.list_sends("card").len(), 3);
}

#[tokio::test]
async fn processing_payment_is_polled_and_opens_an_exception_after_max_processing() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("vendors.acme.max_processing", "1s").start_replica().await;
    test_app.set_script("card", &["processing"]);
    let payment = replica.app.create_payment("card").await;
    let exception = replica.ops.wait_for_exception(&payment, "processing_too_long").await;
    assert_eq!(exception["last_known_state"]["status"], "pending");
    replica
        .ops
        .post_exception_action(&exception, "resolve", json!({"outcome": "failed", "note": "n"}))
        .await
        .assert_error(409, "vendor_disagrees");

    test_app.sandbox.finish_processing("card", FinalStatus::Succeeded);
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(test_app.list_sends("card").len(), 1);
}

#[tokio::test]
async fn amount_mismatch_stays_unknown_until_an_operator_resolves_it() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let payment = replica.app.create_payment("tok_wrong_amount").await;
    let exception = replica.ops.wait_for_exception(&payment, "mismatch").await;
    assert_eq!(replica.app.get_operation(&payment).await["status"], "unknown");
    replica.ops.post_exception_action(&exception, "retry", json!({})).await.assert_error(409, "invalid_state");
    replica
        .ops
        .post_exception_action(&exception, "resolve", json!({"outcome": "failed", "note": "n"}))
        .await
        .assert_error(409, "vendor_disagrees");
    replica
        .ops
        .post_exception_action(&exception, "resolve", json!({"outcome": "succeeded", "note": "A cent short."}))
        .await
        .expect_status(200);
    assert_eq!(replica.app.wait_for_final_status(&payment, "succeeded").await["amount_captured"], 1998);
}

#[tokio::test]
async fn vendor_without_deduplication_gets_no_resend() {
    let mut test_app = TestApp::with_sandbox(Options { key_window: Duration::ZERO, ..Options::default() }).await;
    test_app.sandbox.configure(|conditions| conditions.lookup_lag = Duration::from_hours(1)).unwrap();
    let replica = test_app.set("vendors.acme.key_window", "0s").start_replica().await;
    let payment = replica.app.create_payment("tok_drop").await;
    let exception = replica.ops.wait_for_exception(&payment, "resend_unsafe").await;
    replica.ops.post_exception_action(&exception, "retry", json!({})).await.assert_error(409, "resend_unsafe");
    test_app.assert_ledger_entry_count("tok_drop", 1);
}

#[tokio::test]
async fn payment_with_a_return_url_redirects_for_authentication() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let request = replica.app.build_payment_request("tok_redirect", json!({"return_url": "https://shop.example/done"}));
    let payment = TestResponse::fetch(request.header("prefer", "wait=30")).await.expect_status(201);
    assert_eq!([&payment["status"], &payment["next_action"]["type"]], ["pending", "redirect"]);
    test_app.sandbox.finish_processing("tok_redirect", FinalStatus::Succeeded);
    assert!(replica.app.wait_for_final_status(&get_id(&payment), "succeeded").await["next_action"].is_null());
    assert_eq!(replica.app.list_event_types().await, ["payment.requires_action", "payment.succeeded"]);
}

#[tokio::test]
async fn changed_base_url_halts_sends_but_a_rotated_api_key_does_not() {
    let mut test_app = TestApp::new().await;
    test_app.set("retry.max_attempts", 1000).set_script("card", &["500"; 1000]);
    let first = test_app.start_replica().await;
    let payment = first.app.create_payment("card").await;
    first.app.wait_for_state(&payment, "has status unknown", |payment| payment["status"] == "unknown").await;
    first.stop().await;

    let rotated = test_app.set("vendors.acme.api_key", "rotated").start_replica().await;
    wait_until("a send uses the rotated API key", async || {
        rotated.app.get_attempt_summary(&payment).await.contains(&"send not_sent".into())
    })
    .await;
    rotated.stop().await;

    let (new_vendor, url) = start_sandbox(Options::default()).await;
    let reconfigured = test_app.set("vendors.acme", build_vendor_settings(&url)).start_replica().await;
    reconfigured.ops.wait_for_exception(&payment, "vendor_changed").await;
    assert_eq!(new_vendor.get_call_counts().sends, 0);
}

#[tokio::test]
async fn payment_for_a_removed_vendor_opens_an_exception() {
    let mut test_app = TestApp::new().await;
    let first = test_app.start_replica_with(&["--roles", "api"]).await;
    let payment = first.app.create_payment("card").await;
    first.stop().await;
    test_app.run_sql("DELETE FROM replicas");
    test_app.settings["vendors"] = json!({"other": test_app.settings["vendors"]["acme"]});
    test_app.start_replica().await.ops.wait_for_exception(&payment, "vendor_changed").await;
    assert!(test_app.list_sends("card").is_empty());
}

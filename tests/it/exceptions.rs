//! Tests of the exception queue and the preconditions of operator actions.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Replica, TestApp, TestResponse, get_id, wait_until};

/// Creates a payment that exhausts its retries, with `first_step` as the sandbox step of its first send. Returns the
/// payment id and the exception.
async fn create_exhausted_payment(
    test_app: &TestApp,
    replica: &Replica,
    card: &str,
    first_step: &str,
) -> (String, Value) {
    test_app.set_script(card, &[first_step, "500", "500", "500"]);
    let payment = replica.app.create_payment_with(card, json!({"reference": card})).await;
    let exception = replica.ops.wait_for_exception(&payment, "retries_exhausted").await;
    (payment, exception)
}

fn set_lookups_lagging(test_app: &TestApp, is_lagging: bool) {
    let lag = if is_lagging { Duration::from_hours(1) } else { Duration::ZERO };
    test_app.sandbox.configure(|conditions| conditions.lookup_lag = lag).unwrap();
}

fn build_resolution(outcome: &str) -> Value {
    json!({"outcome": outcome, "note": "Seen in the dashboard for 4242 4242 4242 4242."})
}

#[tokio::test]
async fn each_action_is_logged_under_the_operators_name() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (ops, (payment, exception)) =
        (&replica.ops, create_exhausted_payment(&test_app, &replica, "card", "500").await);
    assert_eq!([&exception["amount"], &exception["last_known_state"]["status"]], [&json!(1999), &json!("unknown")]);
    assert!(exception["resend_safe_until"].is_string() && exception["next_step"].is_string());

    ops.post_exception_action(&exception, "assign", json!({"assignee": " finance "})).await.expect_status(200);
    assert_eq!(ops.list("/v1/exceptions?assignee=finance").await.len(), 1);
    assert_eq!(
        ops.post_exception_action(&exception, "notes", json!({"note": "Asked support."})).await.expect_status(200)["note"],
        "Asked support."
    );
    ops.post_exception_action(&exception, "recheck", json!({})).await.expect_status(200);
    ops.post_exception_action(&exception, "dismiss", json!({})).await.assert_error(409, "invalid_state");
    ops.post_exception_action(&exception, "resolve", json!({"outcome": "failed", "note": " "}))
        .await
        .assert_error(422, "invalid_request");
    let resolved =
        ops.post_exception_action(&exception, "resolve", build_resolution("failed")).await.expect_status(200);
    assert_eq!(
        [&resolved["status"], &resolved["resolution"], &resolved["resolved_by"]],
        ["resolved", "verdict", "ops"]
    );
    ops.post_exception_action(&exception, "resolve", build_resolution("succeeded"))
        .await
        .assert_error(409, "invalid_state");

    let failed = replica.app.wait_for_final_status(&payment, "failed").await;
    assert_eq!([&failed["failure"]["code"], &failed["decided_by"]], ["operator", "ops"]);
    let attempts = replica.app.list_attempts(&payment).await;
    let actions: Vec<_> = attempts
        .iter()
        .filter(|attempt| attempt["operator"] == "ops")
        .map(|attempt| attempt["detail"].as_str().unwrap())
        .collect();
    assert_eq!(
        actions[..3],
        ["ops assigned it to finance.", "ops noted: Asked support.", "ops asked the vendor again."]
    );
    assert_eq!(actions.last().unwrap(), &"ops decided that it failed: Seen in the dashboard for [card number].");
}

#[tokio::test]
async fn retry_reuses_the_vendor_key_and_blocks_resolve_while_in_flight() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (payment, exception) = create_exhausted_payment(&test_app, &replica, "card", "500").await;
    test_app.set_script("card", &["ok+hold"]);
    replica.ops.post_exception_action(&exception, "retry", json!({})).await.expect_status(200);
    wait_until("the retry is sent", async || test_app.list_sends("card").len() == 5).await;
    replica
        .ops
        .post_exception_action(&exception, "resolve", build_resolution("failed"))
        .await
        .assert_error(409, "call_in_flight");

    test_app.sandbox.release_calls("card");
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert!(replica.ops.list_open_exceptions().await.is_empty());
    test_app.assert_ledger_entry_count("card", 1);
}

#[tokio::test]
async fn resolve_performs_a_lookup_and_the_vendor_result_takes_precedence() {
    let mut test_app = TestApp::new().await;
    set_lookups_lagging(&test_app, true);
    let replica = test_app.set("retry.max_backoff", "1h").start_replica().await;
    let (payment, exception) = create_exhausted_payment(&test_app, &replica, "card", "ok+drop").await;
    set_lookups_lagging(&test_app, false);
    replica
        .ops
        .post_exception_action(&exception, "resolve", build_resolution("failed"))
        .await
        .assert_error(409, "vendor_disagrees");
    assert!(replica.app.wait_for_final_status(&payment, "succeeded").await["decided_by"].is_null());
}

#[tokio::test]
async fn incorrect_resolution_opens_a_contradiction_and_can_be_corrected() {
    let test_app = TestApp::new().await;
    set_lookups_lagging(&test_app, true);
    let replica = test_app.start_replica().await;
    let (payment, exception) = create_exhausted_payment(&test_app, &replica, "card", "ok+drop").await;
    replica.ops.post_exception_action(&exception, "resolve", build_resolution("failed")).await.expect_status(200);

    set_lookups_lagging(&test_app, false);
    let contradiction = replica.ops.wait_for_exception(&payment, "contradiction").await;
    assert_eq!(replica.app.get_operation(&payment).await["status"], "failed");
    replica
        .ops
        .post_exception_action(&contradiction, "resolve", build_resolution("succeeded"))
        .await
        .expect_status(200);
    let corrected = replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!([&corrected["amount_captured"], &corrected["failure"]], [&json!(1999), &Value::Null]);
    assert_eq!(replica.app.list_event_types().await, ["payment.unknown", "payment.failed", "payment.corrected"]);
    assert!(replica.app.list("/v1/payments?status=failed").await.is_empty());
    TestResponse::fetch(replica.app.build_payment_request("again", json!({"reference": "card"})))
        .await
        .assert_error(409, "duplicate_reference");
    replica
        .app
        .wait_for_final_status(
            &get_id(&replica.app.create_child_operation(&payment, "refunds", "r", json!({})).await.expect_status(201)),
            "succeeded",
        )
        .await;
}

#[tokio::test]
async fn corrected_payment_regains_its_reference_after_its_successor_fails() {
    let test_app = TestApp::new().await;
    set_lookups_lagging(&test_app, true);
    let replica = test_app.start_replica().await;
    let (payment, exception) = create_exhausted_payment(&test_app, &replica, "card", "ok+drop").await;
    replica.ops.post_exception_action(&exception, "resolve", build_resolution("failed")).await.expect_status(200);
    let successor = replica.app.create_payment_with("second", json!({"reference": "card", "capture": false})).await;
    replica.app.wait_for_state(&successor, "is authorized", |payment| !payment["next_action"].is_null()).await;

    set_lookups_lagging(&test_app, false);
    let contradiction = replica.ops.wait_for_exception(&payment, "contradiction").await;
    replica
        .ops
        .post_exception_action(&contradiction, "resolve", build_resolution("succeeded"))
        .await
        .expect_status(200);
    replica.app.create_child_operation(&successor, "cancels", "c", json!({})).await.expect_status(201);
    replica.app.wait_for_final_status(&successor, "failed").await;
    let third = TestResponse::fetch(replica.app.build_payment_request("third", json!({"reference": "card"}))).await;
    assert_eq!(third.assert_error(409, "duplicate_reference")["payment_id"], payment);
}

#[tokio::test]
async fn bulk_action_enforces_the_preconditions_of_single_actions() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("retry.review_declines", true).start_replica().await;
    let (_, unknown) = create_exhausted_payment(&test_app, &replica, "lost", "500").await;
    for amount in [5, 7, 6] {
        let payment = replica.app.create_payment_with(&format!("tok_decline{amount}"), json!({"amount": amount})).await;
        replica.ops.wait_for_exception(&payment, "declined").await;
    }
    let largest = replica
        .ops
        .get(&format!("/v1/exceptions?sort=largest&limit=2&starting_after={}", get_id(&unknown)))
        .await
        .expect_status(200);
    assert_eq!(
        [&largest["data"][0]["amount"], &largest["data"][1]["amount"], &largest["has_more"]],
        [&json!(7), &json!(6), &json!(true)]
    );

    let post_bulk_action = |body| replica.ops.post("/v1/exceptions/bulk", body);
    post_bulk_action(json!({"filter": {}, "retry": {}, "dismiss": {}})).await.assert_error(422, "invalid_request");
    assert_eq!(
        post_bulk_action(json!({"filter": {"reason": "declined"}, "assign": {"assignee": "risk"}}))
            .await
            .expect_status(200)["done"],
        3
    );
    let result = post_bulk_action(json!({"filter": {}, "dismiss": {"note": "Reviewed."}})).await.expect_status(200);
    assert_eq!(
        [&result["done"], &result["refused"][0]["id"], &result["refused"][0]["code"]],
        [&json!(3), &unknown["id"], &json!("invalid_state")]
    );
    assert_eq!(replica.ops.list_open_exceptions().await.len(), 1);
}

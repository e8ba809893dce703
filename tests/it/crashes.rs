//! Tests of crashes and storage failures at each step between accepting and finalizing a payment.

use futures_util::future::join_all;
use payonce::sandbox::Sandbox;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{TestApp, TestResponse, get_id, poll_until, wait_until};

/// Sets a vendor timeout that results in a 4 s lease.
fn configure_short_leases(mut test_app: TestApp) -> TestApp {
    test_app.set("vendors.acme.timeout", "2s");
    test_app
}

async fn wait_for_vendor_request(sandbox: &Sandbox, card: &str) {
    wait_until("the vendor has received the request", async || !sandbox.list_calls(Some(card)).is_empty()).await;
}

#[tokio::test]
async fn crash_after_accept_and_before_claim_sends_once() {
    let test_app = TestApp::new().await;
    let payment = test_app.start_replica_with(&["--roles", "api"]).await.app.create_payment("card").await;
    let successor = test_app.start_replica().await;
    successor.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(successor.app.get_attempt_summary(&payment).await, ["send succeeded"]);
}

#[tokio::test]
async fn crash_after_claim_and_before_attempt_commit_sends_once() {
    let test_app = TestApp::new().await;
    let payment = test_app.start_replica_with(&["--roles", "api"]).await.app.create_payment("card").await;
    test_app.run_sql("SELECT claim_operations(lock_due_operations('acme', '{normal}', 1, now()), now() + '1 s')");
    let successor = test_app.start_replica().await;
    successor.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(successor.app.get_attempt_summary(&payment).await, ["send succeeded"]);
}

#[tokio::test]
async fn crash_after_attempt_commit_and_before_vendor_execution_charges_once() {
    let test_app = configure_short_leases(TestApp::new().await);
    test_app.set_script("card", &["late"]);
    let first = test_app.start_replica().await;
    let payment = first.app.create_payment("card").await;
    wait_for_vendor_request(&test_app.sandbox, "card").await;
    assert_eq!(first.app.list_attempts(&payment).await[0]["vendor_key"], test_app.list_sends("card")[0].key);
    drop(first);

    let successor = test_app.start_replica().await;
    wait_until("a lookup returns not_found", async || {
        successor.app.get_attempt_summary(&payment).await.contains(&"lookup not_found".into())
    })
    .await;
    test_app.sandbox.release_calls("card");
    successor.app.wait_for_final_status(&payment, "succeeded").await;
    test_app.assert_ledger_entry_count("card", 1);
}

#[tokio::test]
async fn crash_after_charge_and_before_response_recovers_by_lookup() {
    let test_app = configure_short_leases(TestApp::new().await);
    let first = test_app.start_replica().await;
    let payment = first.app.create_payment("tok_timeout").await;
    wait_for_vendor_request(&test_app.sandbox, "tok_timeout").await;
    drop(first);

    let successor = test_app.start_replica().await;
    successor.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(successor.app.get_attempt_summary(&payment).await, ["send ambiguous", "lookup succeeded"]);
    assert_eq!(test_app.list_sends("tok_timeout").len(), 1);
}

#[tokio::test]
async fn crash_after_response_and_before_commit_does_not_resend() {
    let test_app = configure_short_leases(TestApp::with_dedicated_server().await);
    test_app.set_script("card", &["ok+hold"]);
    let first = test_app.start_replica().await;
    let payment = first.app.create_payment("card").await;
    wait_for_vendor_request(&test_app.sandbox, "card").await;
    test_app.server.postgres.crash().unwrap();
    test_app.sandbox.release_calls("card");
    wait_until("the vendor response is read", async || first.read_log().contains("called a vendor")).await;
    drop(first);

    test_app.server.postgres.restart().unwrap();
    test_app.start_replica().await.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(test_app.list_sends("card").len(), 1);
}

#[tokio::test]
async fn call_result_survives_a_database_restart_and_requests_return_503_meanwhile() {
    let mut test_app = TestApp::with_dedicated_server().await;
    test_app.set("vendors.acme.timeout", "50s").set_script("card", &["ok+hold"]);
    let replica = test_app.start_replica().await;
    let payment = replica.app.create_payment("card").await;
    wait_for_vendor_request(&test_app.sandbox, "card").await;
    test_app.server.postgres.crash().unwrap();
    test_app.sandbox.release_calls("card");
    TestResponse::fetch(replica.app.build_payment_request("second", json!({})))
        .await
        .assert_error(503, "database_unavailable");
    replica.app.get("/readyz").await.assert_error(503, "database_unavailable");
    replica.app.get("/healthz").await.expect_status(200);

    test_app.server.postgres.restart().unwrap();
    let retry_payment = async || {
        Some(TestResponse::fetch(replica.app.build_payment_request("second", json!({}))).await)
            .filter(|response| response.status == 201)
    };
    replica
        .app
        .wait_for_final_status(
            &get_id(&poll_until("the second payment is accepted", retry_payment).await.json),
            "succeeded",
        )
        .await;
    replica.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(replica.app.get_attempt_summary(&payment).await, ["send succeeded"]);
    test_app.assert_ledger_entry_count("second", 1);
}

#[tokio::test]
async fn result_of_a_worker_suspended_past_its_lease_is_logged() {
    let test_app = configure_short_leases(TestApp::new().await);
    test_app.set_script("card", &["ok+hold"]);
    let suspended = test_app.start_replica().await;
    let payment = suspended.app.create_payment("card").await;
    wait_for_vendor_request(&test_app.sandbox, "card").await;
    suspended.suspend();
    test_app.sandbox.release_calls("card");

    let successor = test_app.start_replica().await;
    successor.app.wait_for_final_status(&payment, "succeeded").await;
    assert_eq!(successor.app.get_attempt_summary(&payment).await, ["send ambiguous", "lookup succeeded"]);
    suspended.send_signal(Signal::CONT);
    wait_until("the late result is logged", async || {
        successor.app.list_attempts(&payment).await.iter().any(|attempt| attempt["number"] == 3)
    })
    .await;
    assert_eq!(successor.app.list_event_types().await, ["payment.unknown", "payment.succeeded"]);
    test_app.assert_ledger_entry_count("card", 1);
}

#[tokio::test]
async fn sigterm_ends_long_polls_and_completes_the_vendor_call() {
    let mut test_app = TestApp::new().await;
    test_app.set("vendors.acme.timeout", "50s").set_script("card", &["ok+hold"]);
    let mut replica = test_app.start_replica().await;
    let long_poll = tokio::spawn(TestResponse::fetch(
        replica.app.build_payment_request("card", json!({})).header("prefer", "wait=30"),
    ));
    wait_for_vendor_request(&test_app.sandbox, "card").await;
    replica.send_signal(Signal::TERM);
    let payment = long_poll.await.unwrap().expect_status(201);
    assert_eq!(payment["status"], "pending");

    test_app.sandbox.release_calls("card");
    assert!(replica.wait_for_exit().await.success());
    assert_eq!(
        test_app.start_replica_with(&["--roles", "api"]).await.app.get_operation(&get_id(&payment)).await["status"],
        "succeeded"
    );
}

#[tokio::test]
async fn constraint_violation_does_not_fail_the_rest_of_the_batch() {
    let test_app = TestApp::new().await;
    test_app.run_sql("ALTER TABLE operations ADD CHECK (amount <> 13), ADD CHECK (captured <> 14)");
    let replica = test_app.start_replica().await;
    let create_payment = |amount: u32| {
        TestResponse::fetch(replica.app.build_payment_request(&format!("card{amount}"), json!({"amount": amount})))
    };
    for (amount, response) in (1..).zip(join_all((1..=40).map(create_payment)).await) {
        match amount {
            13 => drop(response.assert_error(500, "internal_error")),
            14 => drop(response.expect_status(201)),
            _ => drop(replica.app.wait_for_final_status(&get_id(&response.expect_status(201)), "succeeded").await),
        }
    }
    assert!(test_app.list_sends("card13").is_empty());
}

#[tokio::test]
async fn undecodable_row_does_not_block_the_queue() {
    let test_app = TestApp::new().await;
    let api = test_app.start_replica_with(&["--roles", "api"]).await;
    let (corrupt, valid) = (api.app.create_payment("broken").await, api.app.create_payment("sound").await);
    test_app.run_sql("UPDATE operations SET state = '7' WHERE idempotency_key = 'broken'");
    let worker = test_app.start_replica().await;
    worker.app.wait_for_final_status(&valid, "succeeded").await;
    assert!(test_app.list_sends("broken").is_empty());
    assert!(worker.read_log().contains(&corrupt["pay_".len()..]));

    let paths = [&corrupt, &valid].repeat(20).into_iter().map(|payment| format!("/v1/payments/{payment}"));
    let responses = join_all(paths.map(async |path| api.app.get(&path).await.status)).await;
    assert_eq!(responses, [500, 200].repeat(20));
}

#[tokio::test]
async fn undecodable_row_does_not_block_long_polls_for_other_payments() {
    let test_app = TestApp::new().await;
    let api = test_app.start_replica_with(&["--roles", "api"]).await;
    let [corrupt, valid] = ["broken", "sound"]
        .map(|card| tokio::spawn(api.app.build_payment_request(card, json!({})).header("prefer", "wait=30").send()));
    wait_until("both payments are accepted", async || test_app.run_sql("SELECT count(*) FROM operations") == "2").await;
    test_app.run_sql("UPDATE operations SET state = '7', version = version + 1 WHERE idempotency_key = 'broken'");
    let _worker = test_app.start_replica().await;
    let payment: serde_json::Value = valid.await.unwrap().unwrap().json().await.unwrap();
    assert_eq!(payment["status"], "succeeded");
    corrupt.abort();
}

#[tokio::test]
async fn payments_are_accepted_but_not_sent_while_result_writes_fail() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("vendors.acme.timeout", "50s").start_replica().await;
    test_app.run_sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
         CREATE TRIGGER fail BEFORE UPDATE ON operations EXECUTE FUNCTION fail()",
    );
    let first = replica.app.create_payment("first").await;
    wait_until("the result write fails", async || replica.read_log().contains("disk_full")).await;
    let create_unsent_payment = async || {
        let response = TestResponse::fetch(
            replica.app.build_payment_request(&format!("card{}", rand::random::<u32>()), json!({})),
        )
        .await;
        let payment = get_id(&response.expect_status(201));
        replica.app.list_attempts(&payment).await.is_empty().then_some(payment)
    };
    let later = poll_until("a payment is accepted without a call", create_unsent_payment).await;

    test_app.run_sql("DROP TRIGGER fail ON operations");
    for payment in [first, later] {
        replica.app.wait_for_final_status(&payment, "succeeded").await;
        assert_eq!(replica.app.get_attempt_summary(&payment).await, ["send succeeded"]);
    }
}

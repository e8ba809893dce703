//! Tests of refunds, captures and cancels.

use std::time::Duration;

use futures_util::future::join_all;
use payonce::domain::{StateSnapshot, Timestamp};
use payonce::sandbox::OperationKind;
use payonce::store::{decode_state, encode_state};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{Client, TestApp, TestResponse, get_id, merge_fields, wait_until};

async fn create_succeeded_payment(app: &Client, card: &str) -> String {
    get_id(&app.wait_for_final_status(&app.create_payment(card).await, "succeeded").await)
}

async fn create_authorized_payment(app: &Client, card: &str) -> String {
    let request = app.build_payment_request(card, json!({"capture": false})).header("prefer", "wait=30");
    let payment = TestResponse::fetch(request).await.expect_status(201);
    assert_eq!([&payment["status"], &payment["next_action"]], [&json!("pending"), &json!({"type": "capture"})]);
    assert!(payment["capture_before"].is_string());
    get_id(&payment)
}

#[tokio::test]
async fn pending_refund_reserves_its_amount_until_it_fails() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (app, payment) = (&replica.app, create_succeeded_payment(&replica.app, "card").await);
    test_app.set_script("card", &["decline+hold", "ok+drop"]);
    let first = app
        .create_child_operation(&payment, "refunds", "r1", json!({"amount": 1500, "reason": "Late."}))
        .await
        .expect_status(201);
    app.create_child_operation(&payment, "refunds", "r2", json!({"amount": 500}))
        .await
        .assert_error(422, "amount_too_large");
    app.create_child_operation(&payment, "refunds", "r2", json!({"amount": null}))
        .await
        .assert_error(422, "invalid_request");
    wait_until("the vendor has received the refund", async || test_app.sandbox.release_calls("card") == 1).await;
    assert_eq!(app.wait_for_final_status(&get_id(&first), "failed").await["reason"], "Late.");

    let second = get_id(&app.create_child_operation(&payment, "refunds", "r2", json!({})).await.expect_status(201));
    assert_eq!(app.wait_for_final_status(&second, "succeeded").await["amount"], 1999);
    assert_eq!(
        get_id(&app.create_child_operation(&payment, "refunds", "r2", json!({})).await.expect_status(200)),
        second
    );
    app.create_child_operation(&payment, "refunds", "r2", json!({"amount": 1999}))
        .await
        .assert_error(422, "idempotency_key_reused");
    app.create_child_operation(&payment, "refunds", "r3", json!({})).await.assert_error(422, "amount_too_large");
    assert_eq!(app.get_operation(&payment).await["amount_refunded"], 1999);
    assert_eq!(
        app.list_event_types().await,
        ["payment.succeeded", "refund.failed", "refund.unknown", "refund.succeeded"]
    );
    assert_eq!(app.list(&format!("/v1/refunds?payment_id={payment}&idempotency_key=r1")).await.len(), 1);
    assert_eq!(app.list("/v1/refunds?status=failed").await.len(), 1);
    app.get(&format!("/v1/payments/{second}")).await.assert_error(404, "not_found");
    test_app.assert_ledger_entry_count("card", 2);
}

#[tokio::test]
async fn a_declined_capture_leaves_the_payment_authorized() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (app, payment) = (&replica.app, create_authorized_payment(&replica.app, "card").await);
    app.create_child_operation(&payment, "refunds", "r", json!({})).await.assert_error(409, "invalid_state");
    app.create_child_operation(&payment, "captures", "c1", json!({"amount": 2000}))
        .await
        .assert_error(422, "amount_too_large");
    app.create_child_operation(&payment, "cancels", "x", json!({"amount": 5}))
        .await
        .assert_error(422, "invalid_request");
    test_app.set_script("card", &["decline", "ok+drop"]);
    app.wait_for_final_status(
        &get_id(&app.create_child_operation(&payment, "captures", "c1", json!({})).await.expect_status(201)),
        "failed",
    )
    .await;
    assert_eq!(app.get_operation(&payment).await["next_action"]["type"], "capture");

    app.create_child_operation(&payment, "captures", "c2", json!({"amount": 1500})).await.expect_status(201);
    app.create_child_operation(&payment, "cancels", "x", json!({})).await.assert_error(409, "invalid_state");
    assert_eq!(app.wait_for_final_status(&payment, "succeeded").await["amount_captured"], 1500);
    assert!(app.list_event_types().await.contains(&"payment.unknown".into()));
    assert_eq!(
        app.create_child_operation(&payment, "refunds", "r", json!({})).await.expect_status(201)["amount"],
        1500
    );
}

#[tokio::test]
async fn expired_authorization_is_canceled() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("vendors.acme.hold_window", "1s").start_replica().await;
    let payment = replica.app.create_payment_with("card", json!({"capture": false})).await;
    assert_eq!(replica.app.wait_for_final_status(&payment, "failed").await["failure"]["code"], "canceled");
    assert_eq!(
        test_app.sandbox.entries("card").iter().map(|entry| entry.kind).collect::<Vec<_>>(),
        [OperationKind::Authorization, OperationKind::Cancel]
    );
    assert!(replica.app.list("/v1/cancels").await[0]["idempotency_key"].is_null());
}

#[tokio::test]
async fn cancel_and_first_send_are_mutually_exclusive() {
    let test_app = TestApp::new().await;
    let (api, _worker) = (
        test_app.start_replica_with(&["--roles", "api"]).await,
        test_app.start_replica_with(&["--roles", "worker"]).await,
    );
    let run_race = async |index: u64| {
        let (card, app) = (format!("card{index}"), &api.app);
        let payment = app.create_payment(&card).await;
        let is_canceled = app.create_child_operation(&payment, "cancels", "x", json!({})).await.status == 201;
        app.wait_for_final_status(&payment, if is_canceled { "failed" } else { "succeeded" }).await;
        assert_eq!(test_app.list_sends(&card).len(), usize::from(!is_canceled));
    };
    join_all((0..40).map(run_race)).await;
}

#[tokio::test]
async fn bulk_cancel_affects_only_matching_unsent_payments() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (app, other) = (&replica.app, replica.app.with_key(&test_app.create_key("app", "other")));
    let batch_fields = json!({"priority": "low", "metadata": {"run": "jan"}});
    let authorized =
        app.create_payment_with("held", merge_fields(batch_fields.clone(), json!({"capture": false}))).await;
    app.wait_for_state(&authorized, "is authorized", |payment| !payment["next_action"].is_null()).await;
    replica.ops.post("/v1/vendors/acme/pause", json!({})).await.expect_status(200);
    let unaffected =
        [app.create_payment("checkout").await, other.create_payment_with("theirs", batch_fields.clone()).await];
    let cards: Vec<_> = (0..25).map(|index| format!("bill{index}")).collect();
    join_all(cards.iter().map(|card| app.create_payment_with(card, batch_fields.clone()))).await;

    let result = app.post("/v1/cancels/bulk", json!({"filter": batch_fields})).await.expect_status(200);
    assert_eq!(
        [&result["canceled"], &result["already_sent"], &result["resume_after"]],
        [&json!(25), &json!(1), &Value::Null]
    );
    replica.ops.post("/v1/vendors/acme/resume", json!({})).await.expect_status(200);
    for payment in unaffected {
        replica.ops.wait_for_final_status(&payment, "succeeded").await;
    }
    assert_eq!(app.list("/v1/cancels").await[0]["reason"], "Canceled in bulk by app shop.");
    assert_eq!(test_app.sandbox.get_call_counts().sends, 3);
}

#[tokio::test]
async fn expired_unsent_refund_opens_an_exception_and_stays_reserved() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let payment = create_succeeded_payment(&replica.app, "card").await;
    replica.ops.post("/v1/vendors/acme/pause", json!({})).await.expect_status(200);
    let refund =
        get_id(&replica.app.create_child_operation(&payment, "refunds", "r", json!({})).await.expect_status(201));
    // Simulates expiry by moving the refund's deadline into the past.
    let encoded_state =
        hex::decode(test_app.run_sql("SELECT encode(state, 'hex') FROM operations WHERE kind = 'refund'")).unwrap();
    let state = StateSnapshot {
        expires_at: Timestamp(1),
        deadline: Some(Timestamp(1)),
        ..decode_state(&encoded_state).unwrap()
    };
    let encoded_state = hex::encode(encode_state(state).unwrap());
    test_app.run_sql(&format!(
        r"UPDATE operations SET state = '\x{encoded_state}' WHERE kind = 'refund'; UPDATE queue SET deadline = now()"
    ));
    let exception = replica.ops.wait_for_exception(&payment, "expired").await;
    assert_eq!(replica.app.get_operation(&payment).await["amount_refundable"], 0);

    replica.ops.post("/v1/vendors/acme/resume", json!({})).await.expect_status(200);
    replica.ops.post_exception_action(&exception, "retry", json!({})).await.expect_status(200);
    replica.app.wait_for_final_status(&refund, "succeeded").await;
}

#[tokio::test]
async fn check_constraint_rejects_refunds_above_the_captured_amount() {
    let test_app = TestApp::new().await;
    create_succeeded_payment(&test_app.start_replica().await.app, "card").await;
    let mut psql = test_app.server.postgres.build_command("psql");
    let output = psql
        .args(["-d", &test_app.database, "-c", "UPDATE operations SET refunded_or_reserved = 2000"])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("amount_bounds_check"));
}

/// Set `PAYONCE_SEED` to reproduce the random choices of a run.
#[tokio::test]
async fn totals_match_the_vendor_ledger_after_concurrent_repeated_and_interrupted_requests() {
    let seed = std::env::var("PAYONCE_SEED").map_or_else(|_| rand::random(), |seed| seed.parse().unwrap());
    println!("PAYONCE_SEED={seed}");
    let (mut rng, mut test_app) = (StdRng::seed_from_u64(seed), TestApp::new().await);
    test_app.set("retry.max_attempts", 100).set("vendors.acme.timeout", "1s");
    let mut replicas = vec![test_app.start_replica().await, test_app.start_replica().await];
    let mut payments = Vec::new();
    for card in (0..12).map(|index| format!("card{index}")) {
        let app = &replicas[0].app;
        payments.push((
            if rng.random() {
                create_succeeded_payment(app, &card).await
            } else {
                create_authorized_payment(app, &card).await
            },
            card,
        ));
    }
    let faults = json!({"ok+drop": 0.15, "500": 0.1, "decline": 0.1, "decline+500": 0.05, "ok+slow": 0.1});
    test_app
        .sandbox
        .configure(|conditions| (conditions.faults, conditions.seed) = (serde_json::from_value(faults).unwrap(), seed))
        .unwrap();

    for round in 0..4 {
        let requests = (0..120).map(|_| {
            let collection = *["refunds", "refunds", "refunds", "captures", "cancels"].choose(&mut rng).unwrap();
            // The key space is small, so most requests are replays. The body is derived from the key.
            let key: u32 = rng.random_range(0..4 + round);
            let body = if collection == "cancels" || key == 6 { json!({}) } else { json!({"amount": 300 + 200 * key}) };
            let path = format!("/v1/payments/{}/{collection}", payments.choose(&mut rng).unwrap().0);
            let request = replicas.choose(&mut rng).unwrap().app.build_create_request(&path, &key.to_string(), &body);
            tokio::spawn(request.timeout(Duration::from_millis(rng.random_range(1..2000))).send())
        });
        let (mut requests, kill_after) = (requests.collect::<Vec<_>>(), rng.random_range(0..120));
        join_all(requests.drain(..kill_after)).await;
        drop(replicas.remove(0));
        for response in join_all(requests).await.into_iter().flatten().flatten() {
            assert!([200, 201, 409, 422].contains(&response.status().as_u16()), "{response:?}");
        }
        replicas.push(test_app.start_replica().await);
    }

    wait_until("all child operations are final", async || {
        test_app.run_sql("SELECT count(*) FROM queue WHERE kind <> 'payment'") == "0"
    })
    .await;
    for (payment, card) in payments {
        let (operation, entries) = (replicas[0].app.get_operation(&payment).await, test_app.sandbox.entries(&card));
        let sum_amounts = |kinds: &[OperationKind]| {
            entries.iter().filter(|entry| kinds.contains(&entry.kind)).map(|entry| entry.amount).sum::<u64>()
        };
        let (captured, refunded) =
            (sum_amounts(&[OperationKind::Charge, OperationKind::Capture]), sum_amounts(&[OperationKind::Refund]));
        assert_eq!([&operation["amount_captured"], &operation["amount_refunded"]], [captured, refunded], "{operation}");
        assert_eq!(operation["status"] == "failed", sum_amounts(&[OperationKind::Cancel]) > 0, "{operation}");
        assert!(refunded <= captured && captured <= 1999);
    }
    assert_eq!(test_app.sandbox.get_totals().violations, 0);
}

#[tokio::test]
async fn child_events_carry_the_reference_and_the_totals_at_their_time() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let app = &replica.app;
    let request = app.build_payment_request("card", json!({"capture": false, "reference": "order-7"}));
    let payment = get_id(&TestResponse::fetch(request.header("prefer", "wait=30")).await.expect_status(201));
    let mut expected = Vec::new();
    for (route, amount, refunded) in [("captures", 1500, 0), ("refunds", 400, 400), ("refunds", 100, 500)] {
        let child =
            app.create_child_operation(&payment, route, &format!("key{amount}"), json!({"amount": amount})).await;
        let child = app.wait_for_final_status(&get_id(&child.expect_status(201)), "succeeded").await;
        assert_eq!(child.get("payment"), None);
        let summary = json!({
            "reference": "order-7", "amount": 1999, "amount_captured": 1500, "amount_refunded": refunded,
            "amount_refundable": 1500 - refunded, "version": app.get_operation(&payment).await["version"],
        });
        expected.push(merge_fields(child, json!({"payment": summary})));
    }
    let subjects = app.list("/v1/events").await.into_iter().map(|mut event| event["data"].take());
    assert_eq!(subjects.filter(|subject| subject["object"] != "payment").collect::<Vec<_>>(), expected);
}

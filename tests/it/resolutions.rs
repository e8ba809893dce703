//! Resolutions that would record money that never moved, or hide money that did.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Replica, TestApp, get_id, merge_fields};
use crate::vendor_evidence::{WEBHOOK_SECRET, post_success_webhook};

fn build_resolution(outcome: &str, fields: Value) -> Value {
    merge_fields(json!({"outcome": outcome, "note": "Checked."}), fields)
}

async fn create_unknown_payment(test_app: &TestApp, replica: &Replica, card: &str) -> Value {
    test_app.set_script(card, &["500"; 4]);
    replica.ops.wait_for_exception(&replica.app.create_payment(card).await, "retries_exhausted").await
}

#[tokio::test]
async fn a_vendor_transaction_belongs_to_one_operation_even_under_concurrent_resolutions() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let paid = replica.app.wait_for_final_status(&replica.app.create_payment("paid").await, "succeeded").await;
    let cards = ["first", "second", "third", "fourth"];
    let exceptions = join_all(cards.map(|card| create_unknown_payment(&test_app, &replica, card))).await;

    let duplicate = build_resolution("succeeded", json!({"vendor_transaction_id": paid["vendor_transaction_id"]}));
    let problem = replica
        .ops
        .post_exception_action(&exceptions[0], "resolve", duplicate)
        .await
        .assert_error(409, "duplicate_vendor_transaction");
    assert!(problem["detail"].as_str().unwrap().contains(&get_id(&paid)));

    let resolution = build_resolution("succeeded", json!({"vendor_transaction_id": "ch_new"}));
    let replies =
        join_all(exceptions.iter().map(|it| replica.ops.post_exception_action(it, "resolve", resolution.clone())))
            .await;
    let mut statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 409, 409, 409]);
}

#[tokio::test]
async fn a_rejected_payment_succeeds_only_by_a_single_override() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (ops, payment) = (&replica.ops, replica.app.create_payment("tok_reject").await);
    let exception = ops.wait_for_exception(&payment, "rejected").await;
    let (plain, with_override) =
        (build_resolution("succeeded", json!({})), build_resolution("succeeded", json!({"override_vendor": true})));

    ops.post_exception_action(&exception, "resolve", plain.clone()).await.assert_error(409, "vendor_disagrees");
    let bulk = ops.post("/v1/exceptions/bulk", json!({"filter": {}, "resolve": plain})).await.expect_status(200);
    assert_eq!((&bulk["done"], &bulk["refused"][0]["code"]), (&json!(0), &json!("vendor_disagrees")));
    let bulk = ops.post("/v1/exceptions/bulk", json!({"filter": {}, "resolve": with_override})).await;
    assert_eq!(bulk.assert_error(422, "invalid_request")["param"], "override_vendor");
    assert_eq!(replica.app.get_operation(&payment).await["status"], "failed");

    ops.post_exception_action(&exception, "resolve", with_override).await.expect_status(200);
    assert_eq!(replica.app.get_operation(&payment).await["status"], "succeeded");
}

#[tokio::test]
async fn a_bulk_dismissal_skips_contradictions() {
    let mut test_app = TestApp::new().await;
    let replica = test_app.set("vendors.acme.webhook_secret", WEBHOOK_SECRET).start_replica().await;
    replica.ops.wait_for_exception(&replica.app.create_payment("tok_reject").await, "rejected").await;
    let charged = replica.app.create_payment("tok_reject_charged").await;
    replica.app.wait_for_final_status(&charged, "failed").await;
    post_success_webhook(&replica.app, &charged).await;
    let contradiction = replica.ops.wait_for_exception(&charged, "contradiction").await;

    let bulk = replica.ops.post("/v1/exceptions/bulk", json!({"filter": {}, "dismiss": {}})).await.expect_status(200);
    assert_eq!((&bulk["done"], &bulk["refused"][0]["id"]), (&json!(1), &contradiction["id"]));
    assert_eq!(
        replica.ops.list_open_exceptions().await.iter().map(get_id).collect::<Vec<_>>(),
        [get_id(&contradiction)]
    );
}

#[tokio::test]
async fn a_mismatch_shows_the_vendor_amount_and_a_note_masks_api_keys() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let exception =
        replica.ops.wait_for_exception(&replica.app.create_payment("tok_wrong_amount").await, "mismatch").await;
    assert_eq!((&exception["vendor_amount"], &exception["vendor_currency"]), (&json!(1998), &json!("USD")));

    replica
        .ops
        .post_exception_action(&exception, "notes", json!({"note": format!("Used {}", replica.app.key)}))
        .await
        .expect_status(200);
    assert!(!test_app.dump_database().contains(&replica.app.key));
}

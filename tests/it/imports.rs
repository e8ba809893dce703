//! Tests of importing payments that were made outside payonce.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Client, TestApp, TestResponse, get_id, merge_fields};

async fn import_payment(app: &Client, key: &str, fields: Value) -> TestResponse {
    let body = json!({
        "vendor_transaction_id": "ch_earlier", "amount": 5000, "currency": "USD", "created_at": "2026-03-01T10:00:00Z"
    });
    TestResponse::fetch(app.build_create_request("/v1/payments/import", key, &merge_fields(body, fields))).await
}

/// Charges 50.00 USD at the sandbox without payonce, and returns the charge's id.
async fn create_vendor_charge(test_app: &TestApp, card: &str) -> Value {
    let vendor = &test_app.settings["vendors"]["acme"];
    let client = Client::new(vendor["base_url"].as_str().unwrap(), vendor["api_key"].as_str().unwrap());
    let body =
        json!({"amount": 5000, "currency": "USD", "payment_method": card, "capture": true, "operation_id": card});
    TestResponse::fetch(client.build_create_request("/charges", card, &body)).await.expect_status(200)["id"].take()
}

#[tokio::test]
async fn imported_payment_is_refundable_and_has_no_send_event_or_export_row() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (app, charge_id) = (&replica.app, create_vendor_charge(&test_app, "card").await);
    let fields = json!({"vendor_transaction_id": charge_id, "amount_refunded": 1000, "reference": "order-7"});
    let payment = import_payment(app, "import", fields).await.expect_status(201);
    let expected = json!({
        "status": "succeeded", "source": "import", "amount_captured": 5000, "amount_refunded": 1000,
        "amount_refundable": 4000, "payment_method": null, "vendor_transaction_id": charge_id,
    });
    assert_eq!(merge_fields(payment.clone(), expected), payment);
    assert!(payment["created_at"].as_str().unwrap().starts_with("2026-03-01T10:00:00"));
    let id = get_id(&payment);
    let filters = ["status=succeeded", "reference=order-7", "idempotency_key=import"].map(String::from);
    for filter in filters.into_iter().chain([format!("vendor_transaction_id={}", charge_id.as_str().unwrap())]) {
        assert_eq!(app.list(&format!("/v1/payments?{filter}")).await, std::slice::from_ref(&payment), "{filter}");
    }
    assert_eq!(app.list_attempts(&id).await[0]["kind"], "import");
    assert_eq!(test_app.run_sql("SELECT (SELECT count(*) FROM queue), count(*) FROM events"), "0|0");

    app.create_child_operation(&id, "refunds", "r1", json!({"amount": 4001}))
        .await
        .assert_error(422, "amount_too_large");
    let refund = get_id(&app.create_child_operation(&id, "refunds", "r1", json!({})).await.expect_status(201));
    let refund = app.wait_for_final_status(&refund, "succeeded").await;
    assert_eq!([&refund["amount"], &refund["source"]], [&json!(4000), &json!("api")]);
    test_app.assert_ledger_entry_count("card", 2);
    assert_eq!(app.list_event_types().await, ["refund.succeeded"]);
    assert_eq!(test_app.run_sql("SELECT kind, signed_amount FROM ledger_entries"), "refund|-4000");
}

#[tokio::test]
async fn import_is_idempotent_and_rejects_a_transaction_that_another_payment_has() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let (app, other_app) = (&replica.app, &replica.app.with_key(&test_app.create_key("app", "other")));
    let payment = import_payment(app, "first", json!({"reference": "order-7"})).await.expect_status(201);
    let equivalent = json!({"reference": "order-7", "currency": "usd", "amount_refunded": 0});
    assert_eq!(import_payment(app, "first", equivalent).await.expect_status(200), payment);
    let changed = import_payment(app, "first", json!({"reference": "order-7", "amount_refunded": 1})).await;
    assert_eq!(changed.assert_error(422, "idempotency_key_reused")["param"], "amount_refunded");
    TestResponse::fetch(app.build_payment_request("first", json!({})))
        .await
        .assert_error(422, "idempotency_key_reused");

    let sent = app.wait_for_final_status(&app.create_payment("card").await, "succeeded").await;
    for transaction_id in [&json!("ch_earlier"), &sent["vendor_transaction_id"]] {
        for client in [app, other_app] {
            let response = import_payment(client, "second", json!({"vendor_transaction_id": transaction_id})).await;
            let problem = response.assert_error(409, "duplicate_vendor_transaction");
            assert_eq!(problem["detail"].as_str().unwrap().contains("pay_"), std::ptr::eq(client, app), "{problem}");
        }
    }
    let same_reference = json!({"vendor_transaction_id": "ch_other", "reference": "order-7"});
    import_payment(app, "second", same_reference).await.assert_error(409, "duplicate_reference");
    import_payment(app, "second", json!({"vendor_transaction_id": "ch_other"})).await.expect_status(201);
    assert_eq!(test_app.run_sql("SELECT count(*) FROM vendor_transaction_claims"), "0");
}

#[tokio::test]
async fn concurrent_imports_of_one_transaction_on_two_replicas_store_one_payment() {
    let test_app = TestApp::new().await;
    let replicas = [test_app.start_replica().await, test_app.start_replica().await];
    let import = async |index: usize| {
        let fields = json!({"vendor_transaction_id": format!("ch_{}", index / 6)});
        import_payment(&replicas[index % 2].app, &format!("key{index}"), fields).await.status
    };
    for statuses in join_all((0..60).map(import)).await.chunks_mut(6) {
        statuses.sort_unstable();
        assert_eq!(statuses, [201, 409, 409, 409, 409, 409]);
    }
    assert_eq!(test_app.run_sql("SELECT count(*) FROM operations"), "10");
}

#[tokio::test]
async fn invalid_import_names_the_field_and_stores_nothing() {
    let mut test_app = TestApp::new().await;
    let stripe = json!({"kind": "stripe", "base_url": "http://127.0.0.1:1", "api_key": "sk_test_unused"});
    test_app.set("vendors.stripe", stripe).set("default_vendor", "acme");
    let replica = test_app.start_replica_with(&["--roles", "api"]).await;
    for (fields, param) in [
        (json!({"amount_refunded": 5001}), "amount_refunded"),
        (json!({"amount_refunded": -1}), "amount_refunded"),
        (json!({"amount": 0}), "amount"),
        (json!({"created_at": "2999-01-01T00:00:00Z"}), "created_at"),
        (json!({"created_at": "01/03/2026"}), "created_at"),
        (json!({"vendor_transaction_id": "ch 1"}), "vendor_transaction_id"),
        (json!({"vendor_transaction_id": ".."}), "vendor_transaction_id"),
        (json!({"vendor": "stripe"}), "vendor_transaction_id"),
        (json!({"vendor": "missing"}), "vendor"),
        (json!({"payment_method": "tok_ok"}), "payment_method"),
    ] {
        let problem = import_payment(&replica.app, "import", fields.clone()).await.assert_error(422, "invalid_request");
        assert_eq!(problem["param"], param, "{fields}");
    }
    import_payment(&replica.ops, "import", json!({})).await.assert_error(403, "forbidden");
    assert_eq!(test_app.run_sql("SELECT count(*) FROM operations"), "0");
}

//! API keys and formatted card numbers in free-text fields are never stored.

use serde_json::json;

use crate::harness::{TestApp, TestResponse};

const CARD_NUMBER: &str = "4242 4242 4242 4242";

#[tokio::test]
async fn descriptions_reasons_and_metadata_are_masked_and_can_be_replayed() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let app = &replica.app;
    let text = format!("{CARD_NUMBER} {} order 5555555555554444", app.key);
    let expected_text = "[card number] [API key] order 5555555555554444";
    let expected_metadata = json!({"[card number]": expected_text});

    let fields = json!({"description": text, "metadata": {CARD_NUMBER: text}});
    let payment_id = app.create_payment_with("card", fields.clone()).await;
    let payment = app.wait_for_final_status(&payment_id, "succeeded").await;
    assert_eq!((&payment["description"], &payment["metadata"]), (&json!(expected_text), &expected_metadata));
    TestResponse::fetch(app.build_payment_request("card", fields)).await.expect_status(200);

    let body = json!({"reason": text, "metadata": {CARD_NUMBER: text}});
    let refund = app.create_child_operation(&payment_id, "refunds", "refund", body.clone()).await.expect_status(201);
    assert_eq!((&refund["reason"], &refund["metadata"]), (&json!(expected_text), &expected_metadata));
    app.create_child_operation(&payment_id, "refunds", "refund", body).await.expect_status(200);

    let stored_text = test_app.dump_database() + &replica.read_log();
    assert!(!stored_text.contains(CARD_NUMBER) && !stored_text.contains(&app.key));
}

//! Vendor webhooks that are early, duplicated, late, out of order, forged or unmatched.

use std::time::Duration;

use axum::http::HeaderMap;
use payonce::domain::{CallResult, Evidence};

use super::{VendorKind, VendorTestApp, for_every_vendor, post_webhook};
use crate::harness::{TestApp, wait_until};
use crate::simulators::Behaviour::{StoredError, WebhookFirst};
use crate::simulators::TransactionKind::{Charge, Refund};
use crate::simulators::{Command, DeliveryOrder};

for_every_vendor!(
    webhook_before_the_response_finalizes_the_operation,
    late_duplicate_and_reordered_webhooks_finalize_the_operation_once,
    late_failure_opens_an_exception_without_changing_the_status,
    forged_webhook_is_rejected_and_unmatched_webhook_is_listed,
);

#[tokio::test]
async fn webhook_received_before_its_transaction_id_is_matched_for_three_days() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let payment = replica.app.create_payment("card").await;
    let succeeded_payment = replica.app.wait_for_final_status(&payment, "succeeded").await;
    replica.stop().await;
    let call_result = serde_json::to_string(&CallResult::new(Evidence::Ambiguous)).unwrap();
    test_app.run_sql(&format!(
        "INSERT INTO vendor_webhooks (id, received_at, vendor, event_id, event_type, vendor_transaction_id, summary, report)
         SELECT gen_random_uuid(), now() - hours * interval '1 h', 'acme', hours, 'charge', '{}', '', '{call_result}'
         FROM unnest(ARRAY[71, 73]) hours",
        succeeded_payment["vendor_transaction_id"].as_str().unwrap()
    ));

    let replica = test_app.start_replica().await;
    wait_until("one webhook is matched", async || replica.app.list_attempts(&payment).await.len() > 1).await;
    assert_eq!(test_app.run_sql("SELECT event_id FROM vendor_webhooks WHERE operation_id IS NULL"), "73");
}

async fn webhook_before_the_response_finalizes_the_operation(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::new(vendor_kind).await;
    let payment = fixture.create_payment("card", &[WebhookFirst]).await;
    fixture.app.wait_for_final_status(&payment, "succeeded").await;
    let refund = fixture.create_refund("card", &payment, &[WebhookFirst]).await;
    fixture.app.wait_for_final_status(&refund, "succeeded").await;
    for operation in [&payment, &refund] {
        let are_attempts_complete =
            async || fixture.app.list_attempts(operation).await.iter().all(|attempt| !attempt["outcome"].is_null());
        wait_until("the response is also logged", are_attempts_complete).await;
        assert!(fixture.app.get_attempt_summary(operation).await.contains(&"webhook succeeded".into()));
    }
    assert_eq!(fixture.app.list_event_types().await, ["payment.succeeded", "refund.succeeded"]);
    assert_eq!(fixture.ops.list_open_exceptions().await.len(), 0);
    fixture.assert_ledger("card", &[(Charge, 1999), (Refund, 500)]).await;
    fixture.assert_final_consistency().await;
}

async fn late_duplicate_and_reordered_webhooks_finalize_the_operation_once(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::new(vendor_kind).await;
    let payment = fixture.create_succeeded_payment("card").await;
    fixture.run_command(Command::SetLookupLag(true)).await;
    let refund = fixture.create_refund("card", &payment, &[StoredError { executed: true }]).await;
    fixture.ops.wait_for_exception(&payment, "retries_exhausted").await;

    fixture.deliver_webhooks(DeliveryOrder::Reversed).await;
    assert_eq!(
        fixture.app.get_operation(&refund).await["status"],
        "succeeded",
        "the result is committed before the webhook is acknowledged"
    );
    assert_eq!(fixture.ops.list_open_exceptions().await.len(), 0);
    let count_webhook_attempts =
        async || fixture.app.list_attempts(&refund).await.iter().filter(|attempt| attempt["kind"] == "webhook").count();
    let (initial_count, webhooks) = (count_webhook_attempts().await, fixture.webhooks.lock().unwrap().clone());
    for webhook in webhooks {
        let response = post_webhook(&fixture.app, "acme", webhook).await;
        assert_eq!(
            (response.status, response.text.as_str()),
            (200, if vendor_kind == VendorKind::Adyen { "[accepted]" } else { "" })
        );
    }
    assert_eq!(count_webhook_attempts().await, initial_count);
    assert_eq!(fixture.app.list_event_types().await, ["payment.succeeded", "refund.unknown", "refund.succeeded"]);
    assert_eq!(fixture.app.get_operation(&payment).await["amount_refunded"], 500);
    fixture.assert_final_consistency().await;
}

async fn late_failure_opens_an_exception_without_changing_the_status(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::new(vendor_kind).await;
    let payment = fixture.create_succeeded_payment("card").await;
    let refund = fixture.create_refund("card", &payment, &[]).await;
    fixture.wait_for_final_status(&refund, "succeeded").await;
    fixture.run_command(Command::ReverseLatest { card: "card" }).await;
    fixture.deliver_webhooks(DeliveryOrder::InOrder).await;
    let reason = if vendor_kind == VendorKind::Adyen { "provisional_failure" } else { "contradiction" };
    assert_eq!(fixture.ops.wait_for_exception(&payment, reason).await["operation_id"], refund);
    assert_eq!(fixture.app.get_operation(&refund).await["status"], "succeeded");
    fixture.assert_final_consistency().await;
}

async fn forged_webhook_is_rejected_and_unmatched_webhook_is_listed(vendor_kind: VendorKind) {
    // The vendor `twin` has the same webhook secret as `acme`, but no operations.
    let fixture = VendorTestApp::with_settings(vendor_kind, Duration::from_hours(1), |test_app| {
        test_app.set("vendors.twin", test_app.settings["vendors"]["acme"].clone());
    })
    .await;
    let payment = fixture.create_succeeded_payment("card").await;
    fixture.deliver_webhooks(DeliveryOrder::InOrder).await;
    let (attempt_summary, (headers, body)) =
        (fixture.app.get_attempt_summary(&payment).await, fixture.webhooks.lock().unwrap().pop().unwrap());

    let altered = String::from_utf8_lossy(&body).replace("1999", "1998");
    for forged in [(headers.clone(), altered.clone().into()), (HeaderMap::new(), altered.into())] {
        assert_eq!(post_webhook(&fixture.app, "twin", forged).await.json["code"], "invalid_signature");
    }
    assert_eq!(fixture.test_app.run_sql("SELECT count(*) FROM vendor_webhooks WHERE vendor = 'twin'"), "0");

    for _ in 0..2 {
        assert_eq!(post_webhook(&fixture.app, "twin", (headers.clone(), body.clone())).await.status, 200);
    }
    let unmatched = fixture.ops.list("/v1/unmatched-webhooks").await;
    let unmatched: Vec<_> = unmatched.iter().filter(|webhook| webhook["vendor"] == "twin").collect();
    assert_eq!(unmatched.len(), 1);
    assert_eq!(
        unmatched[0]["vendor_transaction_id"],
        fixture.app.get_operation(&payment).await["vendor_transaction_id"]
    );
    assert_eq!(fixture.app.get_attempt_summary(&payment).await, attempt_summary);
}

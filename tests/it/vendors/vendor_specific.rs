//! Vendor-specific behaviour.

use std::time::Duration;

use payonce::domain::Timestamp;
use serde_json::json;

use super::{VendorKind, VendorTestApp, post_webhook};
use crate::harness::{TestResponse, get_id};
use crate::simulators::Behaviour::{Challenge, StoredError};
use crate::simulators::TransactionKind::Charge;
use crate::simulators::{Command, DeliveryOrder};

async fn create_challenged_payment(fixture: &VendorTestApp, card: &str) -> String {
    fixture.create_payment_with(card, &[Challenge], json!({"return_url": "https://shop.example/back"})).await
}

#[tokio::test]
async fn stripe_redirects_an_on_session_payment_for_authentication() {
    let fixture = VendorTestApp::new(VendorKind::Stripe).await;
    for (card, succeed, status) in [("passes", true, "succeeded"), ("fails", false, "failed")] {
        let payment = create_challenged_payment(&fixture, card).await;
        fixture
            .app
            .wait_for_state(&payment, "has a redirect", |payment| payment["next_action"]["url"].is_string())
            .await;
        fixture.run_command(Command::CompletePending { card, succeed }).await;
        assert!(fixture.app.wait_for_final_status(&payment, status).await["next_action"].is_null());
        fixture.assert_ledger(card, &[(Charge, 1999)][..succeed.into()]).await;
    }
    fixture.assert_final_consistency().await;
}

#[tokio::test]
async fn stripe_intent_is_canceled_after_the_redirect_window() {
    let fixture = VendorTestApp::with_settings(VendorKind::Stripe, Duration::from_hours(1), |test_app| {
        _ = test_app.set("vendors.acme.redirect_window", "300ms")
    })
    .await;
    let payment = create_challenged_payment(&fixture, "card").await;
    assert_eq!(fixture.app.wait_for_final_status(&payment, "failed").await["failure"]["code"], "canceled");
    let late_completion = fixture.vendor.run_command(Command::CompletePending { card: "card", succeed: true }).await;
    assert!(late_completion.is_err(), "the PaymentIntent was not canceled");
    fixture.assert_final_consistency().await;
}

#[tokio::test]
async fn stripe_unknown_payment_is_voided_and_fails_after_expiry() {
    let fixture = VendorTestApp::new(VendorKind::Stripe).await;
    let expires_at = Timestamp::from(time::OffsetDateTime::now_utc()) + Duration::from_secs(5);
    let payment = fixture
        .create_payment_with("card", &[StoredError { executed: false }], json!({"expires_at": expires_at.to_string()}))
        .await;
    assert_eq!(fixture.app.wait_for_final_status(&payment, "failed").await["failure"]["code"], "expired");
    assert!(fixture.vendor.get_history().await.calls.iter().any(|call| call.path.ends_with("/cancel")));
    fixture.assert_ledger("card", &[]).await;
    fixture.assert_final_consistency().await;
}

#[tokio::test]
async fn stripe_receives_the_reconciliation_metadata() {
    let fixture = VendorTestApp::new(VendorKind::Stripe).await;
    let options = json!({"statement_descriptor_suffix": "SHOP"});
    let fields =
        json!({"reference": "order-7", "description": "Tea", "metadata": {"cart": "a&b=c"}, "vendor_options": options});
    let payment = fixture.create_payment_with("card", &[], fields).await;
    fixture.app.wait_for_final_status(&payment, "succeeded").await;
    let created = fixture.vendor.get_history().await.calls.remove(0).params;
    assert_eq!(created["metadata"], json!({"payonce_id": payment, "payonce_reference": "order-7", "cart": "a&b=c"}));
    assert_eq!([&created["description"], &created["statement_descriptor_suffix"]], ["Tea", "SHOP"]);
    fixture.assert_final_consistency().await;
}

#[tokio::test]
async fn amounts_are_converted_to_vendor_units_or_rejected_if_inexact() {
    for (vendor_kind, currency, vendor_amount, inexact_currency) in
        [(VendorKind::Stripe, "ISK", 150_000, "MGA"), (VendorKind::Adyen, "IDR", 15, "IDR")]
    {
        let fixture = VendorTestApp::new(vendor_kind).await;
        let payment = fixture.create_payment_with("card", &[], json!({"amount": 1500, "currency": currency})).await;
        assert_eq!(fixture.app.wait_for_final_status(&payment, "succeeded").await["amount_captured"], 1500);
        fixture.assert_ledger("card", &[(Charge, vendor_amount)]).await;
        let response = TestResponse::fetch(
            fixture.app.build_payment_request("other", json!({"currency": inexact_currency, "customer": "cus_1"})),
        )
        .await;
        assert_eq!(response.assert_error(422, "invalid_request")["param"], "amount");
        fixture.assert_final_consistency().await;
    }
}

#[tokio::test]
async fn adyen_capture_is_pending_until_its_webhook_and_can_fail_later() {
    let fixture = VendorTestApp::new(VendorKind::Adyen).await;
    let payment = fixture.create_payment_with("card", &[], json!({"capture": false})).await;
    fixture.app.wait_for_state(&payment, "is authorized", |payment| payment["next_action"]["type"] == "capture").await;
    let capture =
        get_id(&fixture.app.create_child_operation(&payment, "captures", "key", json!({})).await.expect_status(201));
    let acknowledged = fixture
        .app
        .wait_for_state(&capture, "has a vendor transaction id", |capture| capture["vendor_transaction_id"].is_string())
        .await;
    assert_eq!([&acknowledged["status"], &fixture.app.get_operation(&payment).await["status"]], ["pending"; 2]);
    fixture.wait_for_final_status(&capture, "succeeded").await;

    fixture.run_command(Command::ReverseLatest { card: "card" }).await;
    fixture.deliver_webhooks(DeliveryOrder::InOrder).await;
    assert_eq!(fixture.ops.wait_for_exception(&payment, "provisional_failure").await["operation_id"], capture);

    let webhooks = fixture.webhooks.lock().unwrap().clone();
    let is_capture = |body: &[u8]| String::from_utf8_lossy(body).contains(r#""CAPTURE""#);
    let (headers, body) = webhooks.into_iter().find(|(_, body)| is_capture(body)).unwrap();
    let recapture = String::from_utf8_lossy(&body).replace(r#""reason":"""#, r#""reason":"Transaction Recaptured""#);
    for (body, exception_count) in [(body, 1), (recapture.into(), 0)] {
        assert_eq!(post_webhook(&fixture.app, "acme", (headers.clone(), body)).await.status, 200);
        assert_eq!(fixture.ops.list_open_exceptions().await.len(), exception_count);
    }
    assert_eq!(fixture.app.get_operation(&payment).await["status"], "succeeded");
    fixture.assert_final_consistency().await;
}

#[tokio::test]
async fn fallback_uses_its_own_token_and_omits_the_primary_vendor_options() {
    let fixture = VendorTestApp::with_settings(VendorKind::Adyen, Duration::from_hours(1), |test_app| {
        let base_url = test_app.settings["vendors"]["acme"]["base_url"].clone();
        // The Adyen simulator returns 404 for Stripe's routes, which proves that the call was not executed.
        test_app.set("vendors.first", json!({"kind": "stripe", "api_key": "sk_test_1", "base_url": base_url}));
    })
    .await;
    let fallbacks = json!([{"vendor": "acme", "payment_method": "stored", "customer": "shopper"}]);
    let fields = json!({"vendor": "first", "fallbacks": fallbacks, "vendor_options": {"transfer_group": "g"}});
    let payment = fixture.create_payment_with("pm_1", &[], fields).await;
    assert_eq!(fixture.app.wait_for_final_status(&payment, "succeeded").await["vendor"], "acme");
    fixture.assert_ledger("stored", &[(Charge, 1999)]).await;
    assert!(fixture.vendor.get_history().await.calls.last().unwrap().params.get("transfer_group").is_none());
}

#[tokio::test]
async fn refund_of_a_destination_charge_requires_vendor_options() {
    let fixture = VendorTestApp::new(VendorKind::Stripe).await;
    let payment = fixture
        .create_payment_with("card", &[], json!({"vendor_options": {"transfer_data": {"destination": "acct_1"}}}))
        .await;
    fixture.app.wait_for_final_status(&payment, "succeeded").await;
    let rejected = fixture.app.create_child_operation(&payment, "refunds", "key", json!({})).await;
    assert_eq!(rejected.assert_error(422, "invalid_request")["param"], "vendor_options");
    let body = json!({"vendor_options": {"reverse_transfer": true}});
    fixture
        .app
        .wait_for_final_status(
            &get_id(&fixture.app.create_child_operation(&payment, "refunds", "key", body).await.expect_status(201)),
            "succeeded",
        )
        .await;
    assert_eq!(fixture.vendor.get_history().await.calls.last().unwrap().params["reverse_transfer"], "true");
    fixture.assert_final_consistency().await;
}

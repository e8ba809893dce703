//! Conformance scenarios that every connector must pass.

use std::time::Duration;

use serde_json::json;

use super::{VendorKind, VendorTestApp, for_every_vendor};
use crate::harness::{TestResponse, get_id, wait_until};
use crate::simulators::Behaviour::*;
use crate::simulators::TransactionKind::{Authorization, Capture, Charge, Refund, Release};
use crate::simulators::{self, Command};

for_every_vendor!(
    dropped_response_or_server_error_executes_once,
    replayed_server_error_never_fails_the_payment,
    duplicate_of_an_in_flight_call_stays_unknown_until_it_completes,
    expired_idempotency_key_is_not_resent,
    stale_lookup_causes_a_resend_with_the_same_key,
    decline_fails_the_payment_with_retry_advice,
    processing_payment_is_pending_until_the_vendor_completes_it,
    authorization_is_captured_or_canceled_once,
    check_command_distinguishes_valid_from_invalid_credentials,
);

async fn dropped_response_or_server_error_executes_once(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::new(vendor_kind).await;
    for behaviour in [Succeed, DropResponse, ErrorAfter, ErrorBefore, RateLimit] {
        let card = format!("card_{behaviour:?}");
        let payment = fixture
            .create_payment_with(&card, &[behaviour], json!({"reference": card, "metadata": {"cart": "7"}}))
            .await;
        let succeeded_payment = fixture.app.wait_for_final_status(&payment, "succeeded").await;
        assert_eq!(
            succeeded_payment["vendor_transaction_id"],
            fixture.vendor.get_history().await.ledger.last().unwrap().payment
        );
        fixture.wait_for_final_status(&fixture.create_refund(&card, &payment, &[behaviour]).await, "succeeded").await;
        fixture.assert_ledger(&card, &[(Charge, 1999), (Refund, 500)]).await;
    }
    assert_eq!(fixture.ops.list_open_exceptions().await.len(), 0);
    fixture.assert_final_consistency().await;
}

async fn replayed_server_error_never_fails_the_payment(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::new(vendor_kind).await;
    fixture
        .wait_for_final_status(&fixture.create_payment("charged", &[StoredError { executed: true }]).await, "succeeded")
        .await;
    fixture.assert_ledger("charged", &[(Charge, 1999)]).await;

    let payment = fixture.create_payment("uncharged", &[StoredError { executed: false }]).await;
    fixture.ops.wait_for_exception(&payment, "retries_exhausted").await;
    assert_eq!(fixture.app.get_operation(&payment).await["status"], "unknown");
    fixture.assert_ledger("uncharged", &[]).await;
    fixture.assert_final_consistency().await;
}

async fn duplicate_of_an_in_flight_call_stays_unknown_until_it_completes(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::with_settings(vendor_kind, Duration::from_hours(1), |test_app| {
        test_app.set("vendors.acme.timeout", "2s").set("retry.max_attempts", 500);
    })
    .await;
    let payment = fixture.create_payment("card", &[Block]).await;
    let is_key_in_use = |attempt: &serde_json::Value| matches!(attempt["http_status"].as_u64(), Some(400 | 409 | 422));
    wait_until("two duplicates are rejected", async || {
        fixture.app.list_attempts(&payment).await.into_iter().filter(is_key_in_use).count() >= 2
    })
    .await;
    assert_eq!(fixture.app.get_operation(&payment).await["status"], "unknown");
    fixture.run_command(Command::UnblockCalls).await;
    fixture.app.wait_for_final_status(&payment, "succeeded").await;
    fixture.assert_ledger("card", &[(Charge, 1999)]).await;
    fixture.assert_final_consistency().await;
}

/// Uses a partial refund, because no vendor would reject its duplicate.
async fn expired_idempotency_key_is_not_resent(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::with_settings(vendor_kind, Duration::from_secs(5), |test_app| {
        test_app.set("vendors.acme.timeout", "3s").set("retry.max_attempts", 500);
    })
    .await;
    let payment = fixture.create_succeeded_payment("card").await;
    fixture.run_command(Command::SetLookupLag(true)).await;
    let refund = fixture.create_refund("card", &payment, &[StoredError { executed: true }]).await;
    let exception = fixture.ops.wait_for_exception(&payment, "resend_unsafe").await;
    fixture.run_command(Command::ExpireKeys).await;
    fixture.ops.post_exception_action(&exception, "retry", json!({})).await.assert_error(409, "resend_unsafe");
    assert_eq!(fixture.app.get_operation(&refund).await["status"], "unknown");

    fixture.run_command(Command::SetLookupLag(false)).await;
    fixture.wait_for_final_status(&refund, "succeeded").await;
    fixture.assert_ledger("card", &[(Charge, 1999), (Refund, 500)]).await;
    assert_eq!(fixture.ops.list_open_exceptions().await.len(), 0);
    fixture.assert_final_consistency().await;
}

async fn stale_lookup_causes_a_resend_with_the_same_key(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::new(vendor_kind).await;
    fixture.run_command(Command::SetLookupLag(true)).await;
    let payment = fixture.create_payment("card", &[DropResponse]).await;
    fixture.app.wait_for_final_status(&payment, "succeeded").await;
    let refund = fixture.create_refund("card", &payment, &[DropResponse]).await;
    let list_sends = async || {
        fixture
            .app
            .list_attempts(&refund)
            .await
            .into_iter()
            .filter(|attempt| attempt["kind"] == "send")
            .collect::<Vec<_>>()
    };
    wait_until("the refund is sent again", async || list_sends().await.len() == 2).await;
    fixture.wait_for_final_status(&refund, "succeeded").await;
    let sends = list_sends().await;
    assert_eq!(sends[0]["vendor_key"], sends[1]["vendor_key"]);
    assert_eq!(
        fixture.app.get_attempt_summary(&refund).await.contains(&"lookup not_found".into()),
        vendor_kind != VendorKind::Adyen
    );
    fixture.assert_ledger("card", &[(Charge, 1999), (Refund, 500)]).await;
    fixture.assert_final_consistency().await;
}

async fn decline_fails_the_payment_with_retry_advice(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::new(vendor_kind).await;
    let mut declines = vec![
        (Decline(simulators::Decline::Soft), "retry_later"),
        (DropDeclineResponse, "retry_later"),
        (Challenge, "needs_customer"),
    ];
    // The sandbox has no hard decline.
    declines
        .extend((vendor_kind != VendorKind::Default).then_some((Decline(simulators::Decline::Hard), "never_retry")));
    for (index, (behaviour, advice)) in declines.into_iter().enumerate() {
        let card = format!("card_{index}");
        let failure = &fixture
            .app
            .wait_for_final_status(&fixture.create_payment(&card, &[behaviour]).await, "failed")
            .await["failure"];
        assert_eq!([&failure["code"], &failure["advice"]], ["declined", advice], "{behaviour:?}");
        fixture.assert_ledger(&card, &[]).await;
    }
    let payment = fixture.create_succeeded_payment("card").await;
    fixture
        .wait_for_final_status(
            &fixture.create_refund("card", &payment, &[Decline(simulators::Decline::Hard)]).await,
            "failed",
        )
        .await;
    fixture.assert_ledger("card", &[(Charge, 1999)]).await;
    fixture.assert_final_consistency().await;
}

async fn processing_payment_is_pending_until_the_vendor_completes_it(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::new(vendor_kind).await;
    for (card, succeed, status) in [("good", true, "succeeded"), ("bad", false, "failed")] {
        let payment = fixture.create_payment(card, &[Processing]).await;
        wait_until("the vendor reports processing", async || {
            fixture.app.get_attempt_summary(&payment).await.contains(&"send processing".into())
        })
        .await;
        assert_eq!(fixture.app.get_operation(&payment).await["status"], "pending");
        fixture.run_command(Command::CompletePending { card, succeed }).await;
        fixture.wait_for_final_status(&payment, status).await;
        fixture.assert_ledger(card, &[(Charge, 1999)][..succeed.into()]).await;
    }
    fixture.assert_final_consistency().await;
}

async fn authorization_is_captured_or_canceled_once(vendor_kind: VendorKind) {
    let (fixture, authorize_only) = (VendorTestApp::new(vendor_kind).await, json!({"capture": false}));
    if vendor_kind == VendorKind::Square {
        let problem = TestResponse::fetch(fixture.app.build_payment_request("card", authorize_only))
            .await
            .assert_error(422, "invalid_request");
        return assert_eq!(problem["param"], "capture");
    }
    let cases = [
        ("captures", json!({"amount": 1500}), "succeeded", (Capture, 1500)),
        ("cancels", json!({}), "failed", (Release, 1999)),
    ];
    for behaviour in [Succeed, DropResponse, ErrorBefore] {
        for (resource, body, status, transaction) in cases.clone() {
            let card = format!("card_{resource}_{behaviour:?}");
            let payment = fixture.create_payment_with(&card, &[behaviour], authorize_only.clone()).await;
            fixture
                .app
                .wait_for_state(&payment, "is authorized", |payment| payment["next_action"]["type"] == "capture")
                .await;
            fixture.vendor.enqueue_behaviours(&card, &[behaviour]).await;
            fixture
                .wait_for_final_status(
                    &get_id(
                        &fixture.app.create_child_operation(&payment, resource, &card, body).await.expect_status(201),
                    ),
                    "succeeded",
                )
                .await;
            fixture.app.wait_for_final_status(&payment, status).await;
            fixture.assert_ledger(&card, &[(Authorization, 1999), transaction]).await;
        }
    }
    assert_eq!(fixture.ops.list_open_exceptions().await.len(), 0);
    fixture.assert_final_consistency().await;
}

async fn check_command_distinguishes_valid_from_invalid_credentials(vendor_kind: VendorKind) {
    let mut fixture = VendorTestApp::new(vendor_kind).await;
    for (api_key, expected_output) in
        [(fixture.vendor.get_account().api_key, "ok    vendors.acme"), ("a-wrong-key".into(), "HTTP 401")]
    {
        let mut check = tokio::process::Command::from(
            fixture.test_app.set("vendors.acme.api_key", &*api_key).build_command(&["check"]),
        );
        let output = String::from_utf8(check.output().await.unwrap().stdout).unwrap();
        assert!(
            output.contains(expected_output) && output.contains("# refund") && !output.contains(&api_key),
            "{output}"
        );
    }
    assert_eq!(fixture.vendor.get_history().await.ledger, []);
    fixture.assert_final_consistency().await;
}

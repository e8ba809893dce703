use std::time::Duration;

use super::{CARD, SimulatorClient, VENDOR_KINDS, VendorKind};
use crate::simulators::TransactionKind::{Authorization, Capture, Charge, Refund, RefundReversal, Release};
use crate::simulators::{Behaviour, CallOutcome, Command, Decline};

#[tokio::test]
async fn idempotency_key_charges_once_across_faults_and_again_after_expiry() {
    for vendor_kind in VENDOR_KINDS {
        let client = SimulatorClient::start(vendor_kind).await;
        let faults = [Behaviour::RateLimit, Behaviour::ErrorBefore, Behaviour::ErrorAfter, Behaviour::DropResponse];
        client.vendor.enqueue_behaviours(CARD, &faults).await;
        for (status, charge_count) in [(429, 0), (500, 0), (500, 1), (0, 1), (200, 1)] {
            assert_eq!(client.create_payment("k", true).await.status, status);
            client.assert_ledger(&vec![(Charge, 1000); charge_count]).await;
        }
        assert_eq!(client.vendor.get_history().await.calls[4].outcome, CallOutcome::Replayed(200));
        assert_eq!(
            client.create_payment("k", false).await.status,
            if vendor_kind == VendorKind::Adyen { 200 } else { 400 }
        );
        client.run_command(Command::ExpireKeys).await;
        client.create_payment("k", true).await;
        client.assert_ledger(&[(Charge, 1000); 2]).await;
    }
}

#[tokio::test]
async fn stored_error_is_replayed_whether_or_not_the_charge_executed() {
    for vendor_kind in VENDOR_KINDS {
        let client = SimulatorClient::start(vendor_kind).await;
        client
            .vendor
            .enqueue_behaviours(CARD, &[false, true].map(|executed| Behaviour::StoredError { executed }))
            .await;
        for key in ["a", "a", "b", "b"] {
            assert_eq!(client.create_payment(key, true).await.status, 500);
        }
        client.assert_ledger(&[(Charge, 1000)]).await;
    }
}

#[tokio::test]
async fn duplicate_of_a_blocked_call_is_rejected() {
    for (vendor_kind, statuses, pointer, code) in [
        (VendorKind::Stripe, [409, 409], "/error/code", "idempotency_key_in_use"),
        (VendorKind::Adyen, [422, 409], "/errorCode", "704"),
        (VendorKind::Square, [400, 400], "/errors/0/code", "IDEMPOTENCY_KEY_REUSED"),
    ] {
        let client = SimulatorClient::start(vendor_kind).await;
        client.vendor.enqueue_behaviours(CARD, &[Behaviour::Block]).await;
        let (first, ()) = tokio::join!(client.create_payment("k", true), async {
            while client.vendor.get_history().await.calls.is_empty() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            for status in statuses {
                let duplicate = client.create_payment("k", true).await;
                assert_eq!((duplicate.status, duplicate.body.pointer(pointer)), (status, Some(&code.into())));
            }
            assert_eq!(client.vendor.get_history().await.ledger, []);
            client.run_command(Command::UnblockCalls).await;
        });
        assert_eq!(first.status, 200);
        client.assert_ledger(&[(Charge, 1000)]).await;
    }
}

#[tokio::test]
async fn declines_use_vendor_specific_codes() {
    for (vendor_kind, status, pointer, codes) in [
        (
            VendorKind::Stripe,
            402,
            "/error/decline_code",
            ["insufficient_funds", "stolen_card", "authentication_required"],
        ),
        (VendorKind::Adyen, 200, "/refusalReasonCode", ["12", "5", "38"]),
        (
            VendorKind::Square,
            400,
            "/errors/0/code",
            ["INSUFFICIENT_FUNDS", "INVALID_ACCOUNT", "CARD_DECLINED_VERIFICATION_REQUIRED"],
        ),
    ] {
        let client = SimulatorClient::start(vendor_kind).await;
        let [soft, hard] = [Decline::Soft, Decline::Hard].map(Behaviour::Decline);
        client
            .vendor
            .enqueue_behaviours(CARD, &[soft, hard, Behaviour::Challenge, Behaviour::DropDeclineResponse])
            .await;
        for code in codes {
            let response = client.create_payment(code, true).await;
            assert_eq!((response.status, response.body.pointer(pointer)), (status, Some(&code.into())));
        }
        assert_eq!(client.create_payment("lost", true).await.status, 0);
        if vendor_kind != VendorKind::Square {
            assert_eq!(client.create_payment("lost", true).await.body.pointer(pointer), Some(&codes[0].into()));
        }
        client.assert_ledger(&[]).await;
    }
}

#[tokio::test]
async fn authorization_is_captured_or_canceled_once_and_refunds_cannot_exceed_the_capture() {
    for vendor_kind in VENDOR_KINDS {
        let client = SimulatorClient::start(vendor_kind).await;
        let (captured, canceled) = (client.create_payment("a", false).await, client.create_payment("b", false).await);
        for (payment, action) in
            [(&captured, "capture"), (&canceled, "cancel"), (&captured, "cancel"), (&canceled, "capture")]
        {
            client.capture_or_cancel(payment.get_id(), action).await;
        }
        client.create_refund("r1", captured.get_id(), 600).await;
        assert_eq!(
            client.create_refund("r2", captured.get_id(), 600).await.status,
            if vendor_kind == VendorKind::Adyen { 201 } else { 400 }
        );
        client.run_command(Command::ReverseLatest { card: CARD }).await;
        let authorization_entries = [(Authorization, 1000), (Authorization, 1000), (Capture, 1000), (Release, 1000)];
        client.assert_ledger(&[&authorization_entries[..], &[(Refund, 600), (RefundReversal, 600)]].concat()).await;
    }
}

#[tokio::test]
async fn pending_operation_reaches_the_ledger_only_on_completion() {
    for vendor_kind in VENDOR_KINDS {
        let client = SimulatorClient::start(vendor_kind).await;
        client.vendor.enqueue_behaviours(CARD, &[Behaviour::Processing; 3]).await;
        let payment = client.create_payment("k", true).await;
        client.assert_ledger(&[]).await;
        client.run_command(Command::CompletePending { card: CARD, succeed: true }).await;
        for (key, succeed) in [("r1", false), ("r2", true)] {
            client.create_refund(key, payment.get_id(), 1000).await;
            client.assert_ledger(&[(Charge, 1000)]).await;
            client.run_command(Command::CompletePending { card: CARD, succeed }).await;
        }
        client.assert_ledger(&[(Charge, 1000), (Refund, 1000)]).await;
        assert!(client.vendor.run_command(Command::CompletePending { card: CARD, succeed: true }).await.is_err());
    }
}

#[tokio::test]
async fn lists_are_stale_while_reads_by_id_are_consistent() {
    for (vendor_kind, path, field) in
        [(VendorKind::Stripe, "/v1/payment_intents", "data"), (VendorKind::Square, "/v2/payments", "payments")]
    {
        let client = SimulatorClient::start(vendor_kind).await;
        client.run_command(Command::SetLookupLag(true)).await;
        let payment = client.create_payment("k", true).await;
        assert!(client.get(path).await.body[field][0].is_null());
        assert_eq!(client.get(&format!("{path}/{}", payment.get_id())).await.get_id(), payment.get_id());
        assert_eq!(client.get(&format!("{path}/unknown")).await.status, 404);
        client.run_command(Command::SetLookupLag(false)).await;
        assert_eq!(client.get(path).await.body[field][0]["id"], payment.get_id());
        client.assert_ledger(&[(Charge, 1000)]).await;
    }
}

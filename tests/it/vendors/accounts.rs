//! Merchant account errors and webhook secrets. Neither may cause a payment to fail.

use std::time::Duration;

use axum::http::HeaderMap;

use super::{VendorKind, VendorTestApp, for_every_vendor, post_webhook};
use crate::simulators::Behaviour::AccountError;
use crate::simulators::DeliveryOrder;
use crate::simulators::TransactionKind::{Charge, Refund};

for_every_vendor!(operations_succeed_after_an_account_error_is_fixed, every_listed_webhook_secret_is_accepted);

async fn operations_succeed_after_an_account_error_is_fixed(vendor_kind: VendorKind) {
    let fixture = VendorTestApp::new(vendor_kind).await;
    let payment = fixture.create_payment("card", &[AccountError]).await;
    fixture.wait_for_final_status(&payment, "succeeded").await;
    let refund = fixture.create_refund("card", &payment, &[AccountError]).await;
    fixture.wait_for_final_status(&refund, "succeeded").await;
    for operation in [&payment, &refund] {
        assert!(fixture.app.get_attempt_summary(operation).await.contains(&"send not_sent".into()));
    }
    if vendor_kind == VendorKind::Stripe {
        // Stripe caches the error under the first key, and each attempt shows the key that it sent.
        let attempts = fixture.app.list_attempts(&refund).await;
        assert_ne!(attempts[0]["vendor_key"], attempts.last().unwrap()["vendor_key"]);
    }
    assert_eq!(fixture.app.list_event_types().await, ["payment.succeeded", "refund.succeeded"]);
    fixture.assert_ledger("card", &[(Charge, 1999), (Refund, 500)]).await;
}

async fn every_listed_webhook_secret_is_accepted(vendor_kind: VendorKind) {
    const OTHER_SECRET: &str = "0123456789abcdef";
    let fixture = VendorTestApp::with_settings(vendor_kind, Duration::from_hours(1), |test_app| {
        let settings = test_app.settings["vendors"]["acme"].clone();
        let secret = settings["webhook_secret"].as_str().unwrap();
        let path = test_app.dir.path().join("secrets");
        std::fs::write(&path, format!("{secret}\r\n{OTHER_SECRET}\n")).unwrap();
        test_app.set("vendors.acme.webhook_secret", vec![OTHER_SECRET, secret]);
        for name in ["variable", "file", "stale"] {
            test_app.set(&format!("vendors.{name}"), settings.clone());
            test_app.set(&format!("vendors.{name}.webhook_secret"), OTHER_SECRET);
        }
        test_app.environment.extend([
            ("PAYONCE__VENDORS__VARIABLE__WEBHOOK_SECRET".into(), format!("{OTHER_SECRET}, {secret}")),
            ("PAYONCE__VENDORS__FILE__WEBHOOK_SECRET_FILE".into(), path.display().to_string()),
        ]);
    })
    .await;
    fixture.create_succeeded_payment("card").await;
    fixture.deliver_webhooks(DeliveryOrder::InOrder).await;
    let webhook = fixture.webhooks.lock().unwrap().pop().unwrap();
    for vendor in ["acme", "variable", "file"] {
        assert_eq!(post_webhook(&fixture.app, vendor, webhook.clone()).await.status, 200, "{vendor}");
    }
    for webhook in [webhook, (HeaderMap::new(), "{}".into())] {
        assert_eq!(post_webhook(&fixture.app, "stale", webhook).await.json["code"], "invalid_signature");
    }
    let metrics = fixture.ops.get("/metrics").await.text;
    for (vendor, count) in [("stale", 2), ("acme", 0)] {
        let series =
            format!(r#"payonce_vendor_webhooks_rejected_total{{reason="bad_signature",vendor="{vendor}"}} {count}"#);
        assert!(metrics.lines().any(|line| line == series), "no {series} in {metrics}");
    }
}

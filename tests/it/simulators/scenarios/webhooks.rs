use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{CARD, SimulatorClient, VENDOR_KINDS, VendorKind};
use crate::simulators::TransactionKind::{Authorization, Capture, CaptureReversal, Charge, Refund, Release};
use crate::simulators::server::{bind_loopback, serve};
use crate::simulators::{Adyen, Behaviour, Command, Decline, DeliveryOrder, adyen, square, start};

/// A webhook receiver that returns 503 for the first delivery and accepts the rest.
struct WebhookReceiver {
    url: String,
    received: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    _server: AbortOnDropHandle<()>,
}

impl WebhookReceiver {
    async fn start(client: &SimulatorClient) -> Self {
        let (listener, url) = bind_loopback().await;
        let received = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&received);
        let router = Router::new().fallback(async move |headers: HeaderMap, body: String| {
            let mut log = log.lock().unwrap();
            log.push((headers, body));
            if log.len() == 1 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
        });
        client.run_command(Command::SetWebhookUrl(&url)).await;
        client.run_command(Command::PauseWebhooks).await;
        Self { url, received, _server: serve(listener, router) }
    }

    fn get_accepted_webhooks(&self) -> Vec<(HeaderMap, String)> {
        self.received.lock().unwrap().iter().skip(1).cloned().collect()
    }
}

#[test]
fn signatures_match_the_published_vectors() {
    let item = json!({
        "pspReference": "7914073381342284",
        "merchantAccountCode": "TestMerchant",
        "merchantReference": "TestPayment-1407325143704",
        "amount": {"value": 1130, "currency": "EUR"},
        "eventCode": "AUTHORISATION",
        "success": "true",
    });
    let key = "44782DEF547AAA06C910C43932B1EB0C71FC68D9D0C057550C48EC2ACF6BA056";
    assert_eq!(adyen::sign(key, &item), "coqCmt/IZ4E3CzPvMY8zTjQVL5hYJUiBRg8UU+iCWo0=");
    let body = r#"{"data":{"type":"webhooks","id":">id<"}}"#;
    let signature = square::sign("signature-key", "https://webhook.site/webhooks", body);
    assert_eq!(signature, "Cxt7+aTi4rKgcA0bC4g9EHdVtLSDWdqccmL5MvihU4U=");
}

#[tokio::test]
async fn webhook_is_retried_and_acknowledged_before_the_response() {
    for vendor_kind in VENDOR_KINDS {
        let client = SimulatorClient::start(vendor_kind).await;
        let receiver = WebhookReceiver::start(&client).await;
        client.vendor.enqueue_behaviours(CARD, &[Behaviour::WebhookFirst]).await;
        let payment = client.create_payment("k", true).await;
        let attempts = client.vendor.get_history().await.webhooks;
        assert_eq!((attempts[0].status, attempts[1].status), (Some(503), Some(200)));
        let (headers, body) = receiver.get_accepted_webhooks().pop().unwrap();
        assert!(body.contains(payment.get_id()));
        if vendor_kind == VendorKind::Square {
            let signature = square::sign(&client.vendor.get_account().webhook_secret, &receiver.url, &body);
            assert_eq!(headers["x-square-hmacsha256-signature"], signature);
        }
    }
}

#[tokio::test]
async fn adyen_results_arrive_by_webhook_in_the_requested_order() {
    let results =
        ["AUTHORISATION true", "CAPTURE false", "CAPTURE true", "CAPTURE_FAILED true", "TECHNICAL_CANCEL false"];
    for (delivery, expected) in [
        (DeliveryOrder::InOrder, results.to_vec()),
        (DeliveryOrder::Reversed, results.into_iter().rev().collect()),
        (DeliveryOrder::Twice, results.repeat(2)),
    ] {
        let client =
            SimulatorClient { vendor_kind: VendorKind::Adyen, vendor: start(Adyen { manual_capture: true }).await };
        let receiver = WebhookReceiver::start(&client).await;
        client.vendor.enqueue_behaviours(CARD, &[Behaviour::Succeed, Behaviour::Decline(Decline::Hard)]).await;
        let payment = client.create_payment("k", true).await;
        for _ in 0..2 {
            assert_eq!(client.capture_or_cancel(payment.get_id(), "capture").await.body["status"], "received");
            client.run_command(Command::ExpireKeys).await;
        }
        client.run_command(Command::ReverseLatest { card: CARD }).await;
        client.post("/cancels", "c", json!({"paymentReference": "k"})).await;
        assert_eq!(receiver.get_accepted_webhooks(), []);

        client.run_command(Command::ResumeWebhooks(delivery)).await;
        let received_results = receiver.get_accepted_webhooks().into_iter().map(|(_, body)| {
            let body: Value = serde_json::from_str(&body).unwrap();
            let item = &body["notificationItems"][0]["NotificationRequestItem"];
            assert_eq!(
                item["additionalData"]["hmacSignature"],
                adyen::sign(&client.vendor.get_account().webhook_secret, item)
            );
            format!("{} {}", item["eventCode"].as_str().unwrap(), item["success"].as_str().unwrap())
        });
        assert_eq!(received_results.collect::<Vec<_>>(), expected);
        client.assert_ledger(&[(Authorization, 1000), (Capture, 1000), (CaptureReversal, 1000)]).await;
        assert_eq!(client.get(&format!("/payments/{}", payment.get_id())).await.status, 404);
    }
}

#[tokio::test]
#[ignore = "needs PAYONCE_PYTHON, an interpreter with tests/outside/requirements.txt"]
async fn official_stripe_sdk_calls_the_simulator_and_verifies_its_webhooks() {
    let client = SimulatorClient::start(VendorKind::Stripe).await;
    let receiver = WebhookReceiver::start(&client).await;
    client.vendor.enqueue_behaviours("card_stolen", &[Behaviour::Decline(Decline::Hard)]).await;
    let account = client.vendor.get_account();
    let run_sdk = async |arguments: &[&str]| {
        let mut python =
            tokio::process::Command::new(std::env::var_os("PAYONCE_PYTHON").expect("PAYONCE_PYTHON is set"));
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/stripe_sdk.py")).args(arguments);
        let output = python.env("no_proxy", "127.0.0.1").output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };

    run_sdk(&["drive", &account.base_url, &account.api_key]).await;
    let authorization_entries = [(Authorization, 2000), (Capture, 1500), (Authorization, 3000), (Release, 3000)];
    client
        .assert_ledger(&[&[(Charge, 1000)], &authorization_entries[..], &[(Refund, 400), (Refund, 600)]].concat())
        .await;

    client.run_command(Command::ResumeWebhooks(DeliveryOrder::InOrder)).await;
    let webhooks = receiver.get_accepted_webhooks();
    let signed: Vec<_> =
        webhooks.iter().map(|(headers, body)| (headers["stripe-signature"].to_str().unwrap(), body)).collect();
    let verified = run_sdk(&["verify", &account.webhook_secret, &json!(signed).to_string()]).await;
    let sent = client.vendor.get_history().await.webhooks.into_iter().skip(1).map(|webhook| webhook.event);
    assert_eq!(verified.lines().collect::<Vec<_>>(), sent.collect::<Vec<_>>());
    assert!(verified.contains("payment_intent.succeeded") && verified.contains("refund.created"));
}

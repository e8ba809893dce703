//! End-to-end connector tests: the real service runs against each vendor's simulator, whose ledger is the test oracle.

mod accounts;
mod conformance;
mod default_protocol;
mod localstripe;
mod oauth2;
mod transport;
mod vendor_specific;
mod webhooks;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::{Client, Replica, TestApp, TestResponse, get_id, merge_fields, poll_until};
use crate::simulators::{self, Behaviour, Command, DeliveryOrder, Simulator, TransactionKind};

/// Generates one test per vendor for each scenario, an async function that takes a [`VendorKind`].
macro_rules! for_every_vendor {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            crate::vendors::for_every_vendor!(@tests $scenario: default_protocol Default, stripe Stripe, adyen Adyen, square Square);
        }
    )*};
    (@tests $scenario:ident: $($name:ident $vendor_kind:ident),*) => {$(
        #[tokio::test]
        async fn $name() {
            super::$scenario(crate::vendors::VendorKind::$vendor_kind).await;
        }
    )*};
}
use for_every_vendor;

#[derive(Clone, Copy, Debug, PartialEq)]
enum VendorKind {
    Default,
    Stripe,
    Adyen,
    Square,
}

type RawWebhook = (HeaderMap, Bytes);

/// One replica and its vendor `acme`. Webhooks are paused until a test delivers them, so that a webhook cannot mask a
/// broken lookup.
struct VendorTestApp {
    vendor_kind: VendorKind,
    vendor: Box<dyn Simulator>,
    app: Client,
    ops: Client,
    /// The webhooks that the vendor has sent.
    webhooks: Arc<Mutex<Vec<RawWebhook>>>,
    _replica: Replica,
    test_app: TestApp,
}

impl VendorTestApp {
    async fn new(vendor_kind: VendorKind) -> Self {
        Self::with_settings(vendor_kind, Duration::from_hours(1), |_| {}).await
    }

    async fn with_settings(
        vendor_kind: VendorKind,
        key_window: Duration,
        configure: impl FnOnce(&mut TestApp),
    ) -> Self {
        let vendor = match vendor_kind {
            VendorKind::Default => default_protocol::start(key_window).await,
            VendorKind::Stripe => simulators::start(simulators::Stripe).await,
            VendorKind::Adyen => simulators::start(simulators::Adyen::default()).await,
            VendorKind::Square => simulators::start(simulators::Square).await,
        };
        let (service, webhooks) = (Arc::new(OnceLock::new()), Arc::default());
        let webhook_url = start_relay(Arc::clone(&service), Arc::clone(&webhooks)).await;
        let account = vendor.get_account();
        let vendor_settings = match vendor_kind {
            VendorKind::Default => json!({"kind": "http", "lookup": true}),
            VendorKind::Stripe => json!({"kind": "stripe"}),
            VendorKind::Adyen => {
                json!({"kind": "adyen", "merchant_account": account.merchant, "capture_mode": "automatic"})
            }
            VendorKind::Square => load_square_settings(&webhook_url),
        };
        let common_settings = json!({
            "base_url": account.base_url, "api_key": account.api_key, "webhook_secret": account.webhook_secret,
            "key_window": format!("{}s", key_window.as_secs()), "timeout": "10s",
        });
        let mut test_app = TestApp::new().await;
        configure(
            test_app.set("vendors.acme", merge_fields(vendor_settings, common_settings)).set("default_vendor", "acme"),
        );
        let replica = test_app.start_replica().await;
        service.get_or_init(|| replica.app.clone());
        let (app, ops) = (replica.app.clone(), replica.ops.clone());
        let fixture = Self { vendor_kind, vendor, app, ops, webhooks, _replica: replica, test_app };
        fixture.run_command(Command::SetWebhookUrl(&webhook_url)).await;
        fixture.run_command(Command::PauseWebhooks).await;
        fixture
    }

    async fn run_command(&self, command: Command<'_>) {
        self.vendor.run_command(command).await.unwrap();
    }

    async fn deliver_webhooks(&self, order: DeliveryOrder) {
        self.run_command(Command::ResumeWebhooks(order)).await;
        self.run_command(Command::PauseWebhooks).await;
    }

    /// Creates a payment of 19.99 USD, unless `fields` overrides the amount or currency.
    async fn create_payment_with(&self, card: &str, behaviours: &[Behaviour], fields: Value) -> String {
        self.vendor.enqueue_behaviours(card, behaviours).await;
        self.app.create_payment_with(card, merge_fields(json!({"customer": "cus_1"}), fields)).await
    }

    async fn create_payment(&self, card: &str, behaviours: &[Behaviour]) -> String {
        self.create_payment_with(card, behaviours, json!({})).await
    }

    async fn create_succeeded_payment(&self, card: &str) -> String {
        get_id(&self.app.wait_for_final_status(&self.create_payment(card, &[]).await, "succeeded").await)
    }

    /// Refunds 5.00 USD.
    async fn create_refund(&self, card: &str, payment: &str, behaviours: &[Behaviour]) -> String {
        self.vendor.enqueue_behaviours(card, behaviours).await;
        get_id(
            &self.app.create_child_operation(payment, "refunds", card, json!({"amount": 500})).await.expect_status(201),
        )
    }

    /// Waits for a final status and asserts that it is `status`. Delivers webhooks only for Adyen, which has no lookup.
    async fn wait_for_final_status(&self, operation: &str, status: &str) -> Value {
        poll_until(&format!("{operation} is final"), async || {
            if self.vendor_kind == VendorKind::Adyen {
                self.deliver_webhooks(DeliveryOrder::InOrder).await;
            }
            self.app.get_operation(operation).await["finalized_at"].as_str().map(drop)
        })
        .await;
        self.app.wait_for_final_status(operation, status).await
    }

    async fn assert_ledger(&self, card: &str, expected: &[(TransactionKind, i64)]) {
        assert_eq!(self.vendor.get_history().await.get_transactions(card), expected, "{card}");
    }

    /// Delivers the buffered webhooks twice. Asserts that they change nothing and that all traffic conforms to the
    /// vendor's API.
    async fn assert_final_consistency(self) {
        let (events, exception_count) =
            (self.app.list_event_types().await, self.ops.list_open_exceptions().await.len());
        self.deliver_webhooks(DeliveryOrder::Twice).await;
        assert_eq!(
            (self.app.list_event_types().await, self.ops.list_open_exceptions().await.len()),
            (events, exception_count)
        );
        assert!(self.vendor.get_history().await.webhooks.iter().all(|webhook| webhook.status == Some(200)));
        assert_eq!(self.vendor.find_violations(), [""; 0]);
    }
}

/// Loads `config/square.toml`, so that the tests cover the file that users copy.
fn load_square_settings(webhook_url: &str) -> Value {
    let file = config::File::from_str(include_str!("../../../config/square.toml"), config::FileFormat::Toml);
    let mut settings: Value =
        config::Config::builder().add_source(file).build().unwrap().get("vendors.square").unwrap();
    settings["mapping"]["webhook"]["url"] = webhook_url.into();
    settings
}

/// Starts a relay that records and forwards webhooks. Square signs the URL, which must be known before the replica has
/// a port.
async fn start_relay(service: Arc<OnceLock<Client>>, received: Arc<Mutex<Vec<RawWebhook>>>) -> String {
    start_server(Router::new().fallback(async move |headers: HeaderMap, body: Bytes| {
        received.lock().unwrap().push((headers.clone(), body.clone()));
        StatusCode::from_u16(post_webhook(service.get().unwrap(), "acme", (headers, body)).await.status).unwrap()
    }))
    .await
}

async fn post_webhook(service: &Client, vendor: &str, (mut headers, body): RawWebhook) -> TestResponse {
    headers.remove("content-length");
    let request = service.with_key("none").build_request(Method::POST, &format!("/v1/vendors/{vendor}/webhook"));
    TestResponse::fetch(request.headers(headers).body(body)).await
}

async fn start_server(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

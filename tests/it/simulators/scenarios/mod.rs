//! Tests of the simulators themselves, driven over HTTP as a connector would.

mod shared;
mod stripe;
mod webhooks;

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::outbox::build_loopback_client;
use super::{Adyen, Command, Simulator, Square, Stripe, TransactionKind, start};

const CARD: &str = "card_1";

#[derive(Clone, Copy, Debug, PartialEq)]
enum VendorKind {
    Stripe,
    Adyen,
    Square,
}

const VENDOR_KINDS: [VendorKind; 3] = [VendorKind::Stripe, VendorKind::Adyen, VendorKind::Square];

struct Response {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

impl Response {
    fn get_id(&self) -> &str {
        let mut ids = ["/id", "/pspReference", "/payment/id", "/refund/id"].into_iter();
        ids.find_map(|pointer| self.body.pointer(pointer)?.as_str()).unwrap_or_else(|| panic!("no id in {}", self.body))
    }
}

struct SimulatorClient {
    vendor_kind: VendorKind,
    vendor: Box<dyn Simulator>,
}

impl SimulatorClient {
    async fn start(vendor_kind: VendorKind) -> Self {
        println!("{vendor_kind:?}");
        let vendor = match vendor_kind {
            VendorKind::Stripe => start(Stripe).await,
            VendorKind::Adyen => start(Adyen::default()).await,
            VendorKind::Square => start(Square).await,
        };
        Self { vendor_kind, vendor }
    }

    /// Sends a GET, or a POST if `post` has an idempotency key and a body. A string body is sent as a form. A dropped
    /// response has status 0.
    async fn send_request(&self, path: &str, post: Option<(&str, Value)>) -> Response {
        let (account, http_client) = (self.vendor.get_account(), build_loopback_client());
        let url = format!("{}{path}", account.base_url);
        let request = match post {
            None => http_client.get(url),
            Some((key, Value::String(form))) => {
                let request = http_client.post(url).header("content-type", "application/x-www-form-urlencoded");
                request.header("idempotency-key", key).body(form)
            }
            Some((key, mut body)) if self.vendor_kind == VendorKind::Adyen => {
                body["merchantAccount"] = account.merchant.into();
                http_client.post(url).header("idempotency-key", key).json(&body)
            }
            Some((_, body)) => http_client.post(url).json(&body),
        };
        let request = match self.vendor_kind {
            VendorKind::Stripe => request.bearer_auth(account.api_key).header("stripe-version", super::stripe::VERSION),
            VendorKind::Adyen => request.header("x-api-key", account.api_key),
            VendorKind::Square => request.bearer_auth(account.api_key),
        };
        let read_response = async {
            let response = request.send().await?;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            reqwest::Result::Ok(Response { status, headers, body: response.json().await? })
        };
        read_response.await.unwrap_or(Response { status: 0, headers: HeaderMap::new(), body: Value::Null })
    }

    async fn get(&self, path: &str) -> Response {
        self.send_request(path, None).await
    }

    async fn post(&self, path: &str, key: &str, body: impl Into<Value>) -> Response {
        self.send_request(path, Some((key, body.into()))).await
    }

    /// Creates a payment of 1000 minor units, which is only authorized unless `capture` is true.
    async fn create_payment(&self, key: &str, capture: bool) -> Response {
        match self.vendor_kind {
            VendorKind::Stripe => {
                let method = if capture { "automatic" } else { "manual" };
                let form = format!("amount=1000&currency=usd&payment_method={CARD}&confirm=true&off_session=true");
                self.post("/v1/payment_intents", key, format!("{form}&capture_method={method}&metadata[ref]=r")).await
            }
            VendorKind::Adyen => {
                let body = json!({
                    "amount": {"currency": "USD", "value": 1000},
                    "reference": key,
                    "returnUrl": "https://shop.example/",
                    "paymentMethod": {"type": "scheme", "storedPaymentMethodId": CARD},
                    "shopperReference": "customer",
                    "shopperInteraction": "ContAuth",
                    "recurringProcessingModel": "UnscheduledCardOnFile",
                    "additionalData": {"manualCapture": (!capture).to_string()},
                });
                self.post("/payments", key, body).await
            }
            VendorKind::Square => {
                let money = json!({"amount": 1000, "currency": "USD"});
                let body =
                    json!({"idempotency_key": key, "source_id": CARD, "amount_money": money, "autocomplete": capture});
                self.post("/v2/payments", key, body).await
            }
        }
    }

    /// Captures the full amount of payment `id` or cancels it, depending on `action`.
    async fn capture_or_cancel(&self, id: &str, action: &str) -> Response {
        let (path, body) = match (self.vendor_kind, action) {
            (VendorKind::Stripe, _) => (format!("/v1/payment_intents/{id}/{action}"), json!("")),
            (VendorKind::Adyen, "capture") => {
                (format!("/payments/{id}/captures"), json!({"amount": {"currency": "USD", "value": 1000}}))
            }
            (VendorKind::Adyen, _) => (format!("/payments/{id}/cancels"), json!({})),
            (VendorKind::Square, "capture") => (format!("/v2/payments/{id}/complete"), json!({})),
            (VendorKind::Square, _) => (format!("/v2/payments/{id}/cancel"), json!({})),
        };
        self.post(&path, &format!("{action}-{id}"), body).await
    }

    async fn create_refund(&self, key: &str, id: &str, amount: i64) -> Response {
        let (path, body) = match self.vendor_kind {
            VendorKind::Stripe => ("/v1/refunds".into(), json!(format!("payment_intent={id}&amount={amount}"))),
            VendorKind::Adyen => {
                (format!("/payments/{id}/refunds"), json!({"amount": {"currency": "USD", "value": amount}}))
            }
            VendorKind::Square => {
                let money = json!({"amount": amount, "currency": "USD"});
                ("/v2/refunds".into(), json!({"idempotency_key": key, "payment_id": id, "amount_money": money}))
            }
        };
        self.post(&path, key, body).await
    }

    async fn run_command(&self, command: Command<'_>) {
        self.vendor.run_command(command).await.unwrap();
    }

    /// Asserts that the ledger of `CARD` equals `expected`, and that the traffic conforms to the OpenAPI document.
    async fn assert_ledger(&self, expected: &[(TransactionKind, i64)]) {
        assert_eq!(self.vendor.get_history().await.get_transactions(CARD), expected);
        assert_eq!(self.vendor.find_violations(), [""; 0]);
    }
}

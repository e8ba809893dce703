//! Tests of the sandbox vendor over TCP.

mod fault_injection;
mod protocol;

use std::time::Duration;

use payonce::sandbox::{DEFAULT_API_KEY, Options, Sandbox};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::net::TcpListener;

struct TestVendor {
    sandbox: Sandbox,
    url: String,
    client: Client,
}

impl TestVendor {
    async fn start() -> Self {
        Self::start_with_options(Options::default()).await
    }

    async fn start_with_options(options: Options) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let sandbox = Sandbox::new(options);
        tokio::spawn(sandbox.clone().serve(listener));
        let client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([]);
        Self { sandbox, url, client: client.build().unwrap() }
    }

    fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(DEFAULT_API_KEY)
    }

    /// Builds a POST for 1000 USD with `key` as its `operation_id`. `fields` override these defaults.
    fn build_post(&self, path: &str, key: &str, fields: Value) -> RequestBuilder {
        let mut body = json!({"operation_id": key, "amount": 1000, "currency": "USD"});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.build_request(Method::POST, path).header("idempotency-key", key).json(&body)
    }

    fn build_charge(&self, key: &str, card: &str) -> RequestBuilder {
        self.build_post("/charges", key, json!({"payment_method": card, "capture": true}))
    }

    async fn get_json(&self, path: &str) -> (u16, Value) {
        send_request(self.build_request(Method::GET, path)).await
    }

    async fn send_control_request(&self, name: &str, body: Value) -> (u16, Value) {
        let method = if name == "conditions" { Method::PATCH } else { Method::POST };
        send_request(self.build_request(method, &format!("/sandbox/{name}")).body(body.to_string())).await
    }

    fn list_amounts(&self, card: &str) -> Vec<u64> {
        self.sandbox.entries(card).iter().map(|entry| entry.amount).collect()
    }
}

const DROPPED: u16 = 0;

async fn send_request(request: RequestBuilder) -> (u16, Value) {
    match request.send().await {
        Ok(response) => (response.status().as_u16(), response.json().await.unwrap_or_default()),
        Err(_) => (DROPPED, Value::Null),
    }
}

async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.expect("timed out after 60s waiting for the condition");
}

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::poll_until;

/// An HTTP client for one replica and one API key.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    pub key: String,
}

#[derive(Debug)]
pub struct TestResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `Value::Null` if the body is not JSON.
    pub json: Value,
}

impl TestResponse {
    pub async fn fetch(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    #[track_caller]
    pub fn expect_status(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    /// Asserts a problem+json response with `status` and `code`, and returns its body for further assertions.
    #[track_caller]
    pub fn assert_error(self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, self.json["code"].as_str()), (status, Some(code)), "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        self.json
    }
}

pub fn get_id(object: &Value) -> String {
    object["id"].as_str().unwrap_or_else(|| panic!("no id in {object}")).into()
}

/// Returns `object` with the entries of `fields` added or overwritten.
pub fn merge_fields(mut object: Value, fields: Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

impl Client {
    pub fn new(url: &str, key: &str) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        // The pool's idle timeout is well below the replica's, so the client closes an idle connection first.
        Self {
            http: http.pool_idle_timeout(Duration::from_secs(10)).build().unwrap(),
            url: url.into(),
            key: key.into(),
        }
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { key: key.into(), ..self.clone() }
    }

    pub fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.key)
    }

    pub async fn get(&self, path: &str) -> TestResponse {
        TestResponse::fetch(self.build_request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> TestResponse {
        TestResponse::fetch(self.build_request(Method::POST, path).json(&body)).await
    }

    pub fn build_create_request(&self, path: &str, key: &str, body: &Value) -> RequestBuilder {
        self.build_request(Method::POST, path).header("idempotency-key", key).json(body)
    }

    /// Builds a request for a 19.99 USD payment. `card` is both the payment method and the idempotency key.
    pub fn build_payment_request(&self, card: &str, fields: Value) -> RequestBuilder {
        self.build_create_request(
            "/v1/payments",
            card,
            &merge_fields(json!({"amount": 1999, "currency": "USD", "payment_method": card}), fields),
        )
    }

    pub async fn create_payment_with(&self, card: &str, fields: Value) -> String {
        get_id(&TestResponse::fetch(self.build_payment_request(card, fields)).await.expect_status(201))
    }

    pub async fn create_payment(&self, card: &str) -> String {
        self.create_payment_with(card, json!({})).await
    }

    /// `collection` is `refunds`, `captures` or `cancels`.
    pub async fn create_child_operation(
        &self,
        payment: &str,
        collection: &str,
        key: &str,
        body: Value,
    ) -> TestResponse {
        TestResponse::fetch(self.build_create_request(&format!("/v1/payments/{payment}/{collection}"), key, &body))
            .await
    }

    /// Fetches the payment, refund, capture or cancel with `id`.
    pub async fn get_operation(&self, id: &str) -> Value {
        self.get(&build_operation_path(id)).await.expect_status(200)
    }

    pub async fn wait_for_state(&self, id: &str, description: &str, condition: impl Fn(&Value) -> bool) -> Value {
        poll_until(&format!("{id} {description}"), async || Some(self.get_operation(id).await).filter(&condition)).await
    }

    /// Waits until operation `id` is final, and asserts that its status equals `status`.
    pub async fn wait_for_final_status(&self, id: &str, status: &str) -> Value {
        let object = self.wait_for_state(id, "is final", |object| !object["finalized_at"].is_null()).await;
        assert_eq!(object["status"], status, "{object}");
        object
    }

    /// Returns the items of all pages of the list at `path`.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let separator = if path.contains('?') { '&' } else { '?' };
            let page = self.get(&format!("{path}{separator}limit=100{cursor}")).await.expect_status(200);
            items.extend(page["data"].as_array().unwrap().clone());
            if page["has_more"] == false {
                return items;
            }
            cursor = format!("&starting_after={}", get_id(items.last().unwrap()));
        }
    }

    pub async fn list_attempts(&self, id: &str) -> Vec<Value> {
        self.list(&format!("{}/attempts", build_operation_path(id))).await
    }

    /// Returns the kind and outcome of each attempt, such as `send ambiguous`, `lookup succeeded` or `operator`.
    pub async fn get_attempt_summary(&self, id: &str) -> Vec<String> {
        let summarize = |attempt: &Value| {
            [&attempt["kind"], &attempt["outcome"]].map(|field| field.as_str().unwrap_or_default()).join(" ")
        };
        self.list_attempts(id).await.iter().map(|attempt| summarize(attempt).trim().into()).collect()
    }

    pub async fn list_event_types(&self) -> Vec<String> {
        self.list("/v1/events").await.iter().map(|event| event["type"].as_str().unwrap().into()).collect()
    }

    pub async fn list_open_exceptions(&self) -> Vec<Value> {
        self.list("/v1/exceptions?status=open").await
    }

    /// Waits for an open exception with `reason` on `payment` or one of its child operations.
    pub async fn wait_for_exception(&self, payment: &str, reason: &str) -> Value {
        let path = format!("/v1/exceptions?status=open&payment_id={payment}&reason={reason}");
        poll_until(&format!("{payment} has a {reason} exception"), async || self.list(&path).await.pop()).await
    }

    pub async fn post_exception_action(&self, exception: &Value, action: &str, body: Value) -> TestResponse {
        self.post(&format!("/v1/exceptions/{}/{action}", get_id(exception)), body).await
    }
}

fn build_operation_path(id: &str) -> String {
    let collections = [("pay", "payments"), ("ref", "refunds"), ("cap", "captures"), ("can", "cancels")];
    format!("/v1/{}/{id}", collections.iter().find(|(prefix, _)| id.starts_with(prefix)).unwrap().1)
}

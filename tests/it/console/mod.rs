//! Tests of the operator console, over HTTP and in a browser.

mod access;
mod browser;
mod pages;
mod webhooks;

use reqwest::{Method, RequestBuilder};
use serde_json::json;

use crate::harness::{Client, Replica, TestApp, TestResponse, get_id};

/// An HTTP client with a browser's state: the session cookie and the CSRF token from the last page.
#[derive(Clone)]
struct ConsoleClient {
    client: Client,
    cookie: String,
    csrf_token: String,
}

impl ConsoleClient {
    /// Returns a client that has loaded the sign-in page and has no session.
    async fn open_sign_in_page(replica: &Replica) -> Self {
        let mut console =
            Self { client: Client::new(&replica.url, ""), cookie: String::new(), csrf_token: String::new() };
        let page = console.get("/console/sign-in").await;
        (console.cookie, console.csrf_token) = (parse_cookie(&page), parse_csrf_token(&page.text));
        console
    }

    async fn sign_in(replica: &Replica, key: &str) -> Self {
        let mut console = Self::open_sign_in_page(replica).await;
        console.cookie = parse_cookie(&console.post("/console/sign-in", &[("key", key)]).await);
        console.csrf_token = parse_csrf_token(&console.get_page("/console").await);
        console
    }

    async fn get(&self, path: &str) -> TestResponse {
        TestResponse::fetch(self.client.build_request(Method::GET, path).header("cookie", &self.cookie)).await
    }

    fn build_form_request(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let body = serde_urlencoded::to_string([fields, &[("csrf", &self.csrf_token)]].concat()).unwrap();
        self.client.build_request(Method::POST, path).header("cookie", &self.cookie).body(body)
    }

    async fn post(&self, path: &str, fields: &[(&str, &str)]) -> TestResponse {
        TestResponse::fetch(self.build_form_request(path, fields)).await
    }

    async fn get_page(&self, path: &str) -> String {
        self.follow_redirects(self.get(path).await).await
    }

    async fn submit_form(&self, path: &str, fields: &[(&str, &str)]) -> String {
        self.follow_redirects(self.post(path, fields).await).await
    }

    /// Follows 303 redirects, and returns the body of the final page.
    async fn follow_redirects(&self, mut response: TestResponse) -> String {
        while response.status == 303 {
            response = self.get(get_location(&response)).await;
        }
        assert_eq!(response.status, 200, "{}", response.text);
        response.text
    }
}

fn get_location(response: &TestResponse) -> &str {
    response.headers.get("location").unwrap_or_else(|| panic!("no redirect: {}", response.text)).to_str().unwrap()
}

fn parse_cookie(response: &TestResponse) -> String {
    response.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().into()
}

fn parse_csrf_token(page: &str) -> String {
    page.split_once(r#"name="csrf" value=""#).unwrap().1.split('"').next().unwrap().into()
}

#[track_caller]
fn assert_contains_all(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "no {text:?} in {page}");
    }
}

/// Creates a payment that exhausts its retries, with `card` as its reference. Returns the payment id and the exception
/// id.
async fn create_exhausted_payment(test_app: &TestApp, replica: &Replica, card: &str, amount: i64) -> (String, String) {
    test_app.set_script(card, &["500"; 4]);
    let payment = replica.app.create_payment_with(card, json!({"reference": card, "amount": amount})).await;
    let exception = get_id(&replica.ops.wait_for_exception(&payment, "retries_exhausted").await);
    (payment, exception)
}

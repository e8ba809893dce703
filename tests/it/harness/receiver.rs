use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::{Client, merge_fields, poll_until};

/// A POST request recorded by a [`Receiver`].
#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl ReceivedRequest {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

#[derive(Clone, Copy)]
pub enum MockResponse {
    Status(u16),
    WithHeader(u16, &'static str, &'static str),
    /// Blocks until `release_requests` is called, then responds with 200.
    Block,
}

type Handler = Box<dyn FnMut(&ReceivedRequest) -> MockResponse + Send>;

/// A mock HTTP server on loopback that records every request.
#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    received: Arc<Mutex<Vec<ReceivedRequest>>>,
    handler: Arc<Mutex<Handler>>,
    released: watch::Sender<bool>,
}

impl Receiver {
    /// Starts a server that returns `responses` in order, then repeats the last one.
    pub async fn start(responses: &[MockResponse]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (mut responses, last) = (Vec::from(responses).into_iter(), *responses.last().unwrap());
        let receiver = Self {
            url: format!("http://{}/", listener.local_addr().unwrap()),
            received: Arc::default(),
            handler: Arc::new(Mutex::new(Box::new(move |_| responses.next().unwrap_or(last)))),
            released: watch::Sender::new(false),
        };
        let server = receiver.clone();
        let routes =
            axum::Router::new().fallback(move |headers, body| server.clone().serve(ReceivedRequest { headers, body }));
        tokio::spawn(axum::serve(listener, routes).into_future());
        receiver
    }

    async fn serve(self, request: ReceivedRequest) -> axum::response::Response {
        let response = self.handler.lock().unwrap()(&request);
        self.received.lock().unwrap().push(request);
        let to_status_code = |status| StatusCode::from_u16(status).unwrap();
        match response {
            MockResponse::Status(status) => to_status_code(status).into_response(),
            MockResponse::WithHeader(status, name, value) => (to_status_code(status), [(name, value)]).into_response(),
            MockResponse::Block => {
                self.released.subscribe().wait_for(|released| *released).await.unwrap();
                StatusCode::OK.into_response()
            }
        }
    }

    pub fn set_handler(&self, handler: impl FnMut(&ReceivedRequest) -> MockResponse + Send + 'static) {
        *self.handler.lock().unwrap() = Box::new(handler);
    }

    pub fn release_requests(&self) {
        self.released.send_replace(true);
    }

    pub fn list_requests(&self) -> Vec<ReceivedRequest> {
        self.received.lock().unwrap().clone()
    }

    /// Waits for at least `count` requests, and returns all recorded requests.
    pub async fn wait_for_requests(&self, count: usize) -> Vec<ReceivedRequest> {
        poll_until(&format!("{count} requests are received"), async || {
            Some(self.list_requests()).filter(|requests| requests.len() >= count)
        })
        .await
    }

    /// Registers this server as a webhook endpoint of `owner`, and returns the endpoint, including its secret.
    pub async fn register_endpoint(&self, owner: &Client, fields: Value) -> Value {
        owner.post("/v1/webhook-endpoints", merge_fields(json!({"url": self.url}), fields)).await.expect_status(201)
    }
}

//! The fixture's vendor and webhook receiver, with the state that the vendor had when the database was dumped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::{ReceivedRequest, poll_until};

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct VendorRequest {
    pub path: String,
    pub body: String,
    pub is_executed: bool,
}

#[derive(Default)]
pub struct MockState {
    /// The first request with each idempotency key.
    pub requests: BTreeMap<String, VendorRequest>,
    /// The keys that were sent again with a different path or body.
    pub reused_keys: Vec<String>,
    /// Each delivery, with the name of its endpoint.
    pub deliveries: Vec<(String, ReceivedRequest)>,
}

type SharedState = Arc<Mutex<MockState>>;
type Response = (StatusCode, Json<Value>);

/// A stored request digest includes `url`, so its port is fixed. The port is below the ephemeral range, and this
/// function waits while a concurrent run of the test is using it.
pub async fn start_mock(url: &str, requests: BTreeMap<String, VendorRequest>) -> SharedState {
    let address = url.trim_start_matches("http://");
    let listener = poll_until(&format!("{address} is free"), async || TcpListener::bind(address).await.ok()).await;
    let state = Arc::new(Mutex::new(MockState { requests, ..MockState::default() }));
    let routes = Router::new()
        .route("/hooks/{name}", post(receive_delivery))
        .route("/operations/{key}", get(look_up_operation))
        .route("/{collection}", post(execute_operation));
    tokio::spawn(axum::serve(listener, routes.with_state(state.clone())).into_future());
    state
}

async fn receive_delivery(State(state): State<SharedState>, Path(name): Path<String>, headers: HeaderMap, body: Bytes) {
    state.lock().unwrap().deliveries.push((name, ReceivedRequest { headers, body }));
}

async fn look_up_operation(State(state): State<SharedState>, Path(key): Path<String>) -> Response {
    match state.lock().unwrap().requests.get(&key) {
        Some(request) if request.is_executed => build_success(&key, &request.body),
        _ => build_error(StatusCode::NOT_FOUND, "not_found"),
    }
}

async fn execute_operation(State(state): State<SharedState>, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let (key, mut state) = (headers["idempotency-key"].to_str().unwrap(), state.lock().unwrap());
    let new_request = || VendorRequest { path: uri.path().into(), body: body.clone(), is_executed: false };
    let request = state.requests.entry(key.into()).or_insert_with(new_request);
    if request.path != uri.path() || request.body != body {
        state.reused_keys.push(key.into());
        return build_error(StatusCode::CONFLICT, "key_reused");
    }
    if body.contains("tok_rejected") {
        return build_error(StatusCode::UNPROCESSABLE_ENTITY, "invalid");
    }
    request.is_executed = true;
    build_success(key, &body)
}

fn build_success(key: &str, body: &str) -> Response {
    let request: Value = serde_json::from_str(body).unwrap();
    let amount = request["amount"].as_i64().unwrap() - i64::from(request["payment_method"] == "tok_mismatch");
    let currency = &request["currency"];
    (
        StatusCode::OK,
        Json(json!({"id": format!("v_{key}"), "status": "succeeded", "amount": amount, "currency": currency})),
    )
}

fn build_error(status: StatusCode, code: &str) -> Response {
    (status, Json(json!({"error": {"code": code, "message": code}})))
}

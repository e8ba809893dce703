//! Guarantee G7: no app, vendor, reader or caller without a key can make another's payments fail or wait without bound.
//!
//! Each test keeps its load blocked while another caller succeeds, so none depends on a duration.

mod database;
mod http;
mod queue;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::harness::{Client, TestResponse};

/// Creates a payment with `Prefer: wait`, and returns its status.
async fn run_checkout(app: &Client, card: &str, fields: Value) -> Value {
    let response = TestResponse::fetch(app.build_payment_request(card, fields).header("prefer", "wait=30")).await;
    response.expect_status(201)["status"].take()
}

async fn create_payments(app: &Client, prefix: &str, count: usize, fields: &Value) -> Vec<String> {
    let create_payment = async |index| app.create_payment_with(&format!("{prefix}_{index}"), fields.clone()).await;
    stream::iter(0..count).map(create_payment).buffered(32).collect().await
}

async fn get_vendor(ops: &Client) -> Value {
    ops.list("/v1/vendors").await.remove(0)
}

async fn set_vendor_state(ops: &Client, action: &str) {
    ops.post(&format!("/v1/vendors/acme/{action}"), json!({})).await.expect_status(200);
}

async fn list_open_alert_kinds(ops: &Client) -> Vec<Value> {
    ops.list("/v1/alerts?status=open").await.into_iter().map(|mut alert| alert["kind"].take()).collect()
}

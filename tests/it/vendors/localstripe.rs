//! Tests the Stripe connector against `localstripe`, a third-party simulator.

use std::process::Stdio;

use axum::http::Method;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Client, TestApp, TestResponse, get_id};

const API_KEY: &str = "sk_test_12345";

#[tokio::test]
#[ignore = "needs PAYONCE_PYTHON, an interpreter with tests/outside/requirements.txt"]
async fn the_connector_charges_captures_cancels_and_refunds_through_localstripe() {
    let mut python = tokio::process::Command::new(std::env::var_os("PAYONCE_PYTHON").expect("PAYONCE_PYTHON is set"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/serve_localstripe.py"));
    let mut server = python.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let port = BufReader::new(server.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
    let url = format!("http://127.0.0.1:{port}");
    let stripe = Client::new(&url, API_KEY);
    let mut test_app = TestApp::new().await;
    let app = &test_app
        .set("vendors.acme", json!({"kind": "stripe", "base_url": url, "api_key": API_KEY}))
        .start_replica()
        .await
        .app;

    let create_payment = async |number: &str, capture: bool| {
        let card = json!({"type": "card", "card": {"number": number, "exp_month": 12, "exp_year": 2040, "cvc": "123"}});
        let card = TestResponse::fetch(stripe.build_request(Method::POST, "/v1/payment_methods").json(&card))
            .await
            .expect_status(200);
        app.create_payment_with(&get_id(&card), json!({"capture": capture, "description": "Tea"})).await
    };
    let get_intent = async |payment: &str| {
        let path = format!(
            "/v1/payment_intents/{}",
            app.get_operation(payment).await["vendor_transaction_id"].as_str().unwrap()
        );
        stripe.get(&path).await.expect_status(200)
    };
    let run_child_operation = async |payment: &str, resource: &str, body| {
        app.wait_for_final_status(
            &get_id(&app.create_child_operation(payment, resource, resource, body).await.expect_status(201)),
            "succeeded",
        )
        .await;
    };

    let payment = create_payment("4242424242424242", true).await;
    app.wait_for_final_status(&payment, "succeeded").await;
    run_child_operation(&payment, "refunds", json!({"amount": 500})).await;
    let charged = get_intent(&payment).await;
    assert_eq!(charged["metadata"]["payonce_id"], payment);
    assert_eq!([&charged["latest_charge"]["amount"], &charged["latest_charge"]["amount_refunded"]], [1999, 500]);

    for (resource, body, status) in
        [("captures", json!({"amount": 1500}), "succeeded"), ("cancels", json!({}), "canceled")]
    {
        let payment = create_payment("4242424242424242", false).await;
        app.wait_for_state(&payment, "is authorized", |payment| payment["next_action"]["type"] == "capture").await;
        run_child_operation(&payment, resource, body).await;
        assert_eq!(get_intent(&payment).await["status"], status);
    }

    for (number, code) in [("4000000000000341", "card_declined"), ("4000002760003184", "authentication_required")] {
        let payment = create_payment(number, true).await;
        assert_eq!(app.wait_for_final_status(&payment, "failed").await["failure"]["decline_code"], code);
        assert_eq!(get_intent(&payment).await["status"], "canceled");
    }
}

//! Invalid input returns a 4xx error that names the field, and does not consume the idempotency key.

use reqwest::Method;
use serde_json::json;

use crate::harness::{TestApp, TestResponse};

const CARD_NUMBER: &str = "4242424242424242";

#[tokio::test]
async fn invalid_field_is_named_and_does_not_consume_the_idempotency_key() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let build_fallbacks = |method: &str| json!([{"vendor": "acme", "payment_method": method}]);
    let cases = [
        ("amount", json!(19.99), "amount", "minor units"),
        ("amount", json!(20.0), "amount", "minor units"),
        ("amount", json!("1999"), "amount", "no quotes"),
        ("amount", json!(0), "amount", "from 1"),
        ("amount", json!(1_000_000_000_000_u64), "amount", "from 1"),
        ("amount", json!(null), "amount", "whole number"),
        ("currency", json!("XAU"), "currency", "ISO 4217"),
        ("currency", json!(840), "currency", "a string"),
        ("ammount", json!(1), "ammount", "not known"),
        ("payment_method", json!(CARD_NUMBER), "payment_method", "never a card number"),
        ("payment_method", json!("4242-4242 4242-4242"), "payment_method", "never a card number"),
        ("payment_method", json!(4_242_424_242_424_242_u64), "payment_method", "a string"),
        ("payment_method", json!(format!("{CARD_NUMBER}|12|29|123")), "payment_method", "never a card number"),
        ("payment_method", json!(format!("{CARD_NUMBER} 12/29")), "payment_method", "never a card number"),
        ("payment_method", json!(json!({"number": CARD_NUMBER}).to_string()), "payment_method", "never a card number"),
        ("payment_method", json!(" "), "payment_method", "empty"),
        ("reference", json!("a\0b"), "reference", "NUL"),
        ("description", json!("é".repeat(256)), "description", "255"),
        ("metadata", json!({"a": 1}), "metadata", "text"),
        ("metadata", json!({"k".repeat(41): "v"}), "metadata", "40"),
        ("capture", json!("no"), "capture", "boolean"),
        ("priority", json!("high"), "priority", "normal, low"),
        ("vendor", json!("nobody"), "vendor", "acme"),
        ("return_url", json!("javascript:alert(1)"), "return_url", "URL"),
        ("expires_at", json!("2031-01-01"), "expires_at", "RFC 3339"),
        ("expires_at", json!("2001-01-01T00:00:00Z"), "expires_at", "future"),
        ("fallbacks", build_fallbacks(CARD_NUMBER), "fallbacks[0].payment_method", "never a card number"),
        ("fallbacks", build_fallbacks("4242.4242.4242.4242"), "fallbacks[0].payment_method", "never a card number"),
        ("fallbacks", json!([{"vendor": "acme"}]), "fallbacks[0].payment_method", "required"),
        ("fallbacks", json!([{"vendor": "nobody", "payment_method": "t"}]), "fallbacks[0].vendor", "acme"),
        ("vendor_options", json!({"card": {"number": CARD_NUMBER}}), "vendor_options", "card number"),
        ("vendor_options", json!({"track": [format!("%B{CARD_NUMBER}^DOE/J^2812")]}), "vendor_options", "card number"),
        ("vendor_options", json!({CARD_NUMBER: "12/28"}), "vendor_options", "card number"),
        ("vendor_options", json!({"a": {"$b": 1}}), "vendor_options", "starts with $"),
        ("vendor_options", json!({"a": 1e20}), "vendor_options", "too large"),
        ("vendor_options", json!({"amount": 1}), "vendor_options", "amount"),
        (CARD_NUMBER, json!(1), "[card number]", "not known"),
    ];
    for (field, value, param, expected_detail) in cases {
        let problem = TestResponse::fetch(replica.app.build_payment_request("card", json!({field: value})))
            .await
            .assert_error(422, "invalid_request");
        assert_eq!(problem["param"], param, "{problem}");
        assert!(
            problem["detail"].as_str().unwrap().contains(expected_detail) && !problem.to_string().contains(CARD_NUMBER),
            "{problem}"
        );
    }
    replica.app.wait_for_final_status(&replica.app.create_payment("card").await, "succeeded").await;
    // This value passes the Luhn check, but no card number starts with 9.
    replica.app.create_payment("9999999999999995").await;
    replica.app.create_payment("42424242-4242-4242-abcd-0123456789ab").await;
    assert!(!(replica.read_log() + &test_app.dump_database()).contains(CARD_NUMBER));
}

#[tokio::test]
async fn malformed_bodies_keys_and_queries_are_rejected() {
    let test_app = TestApp::new().await;
    let replica = test_app.start_replica().await;
    let app = &replica.app;
    let post_payment = |key: &str, body: Vec<u8>| {
        TestResponse::fetch(app.build_request(Method::POST, "/v1/payments").header("idempotency-key", key).body(body))
    };
    let valid_body = br#"{"amount": 1, "currency": "USD", "payment_method": "t"}"#;
    for body in [&b""[..], b"amount=1", b"{\"amount\": 0,", b"{\"description\": \"\xff\"}"] {
        post_payment("k", body.into()).await.assert_error(400, "invalid_json");
    }
    post_payment("k", br#"[1, "USD", "t"]"#.into()).await.assert_error(422, "invalid_request");
    let duplicate_field_response = post_payment("k", br#"{"amount": 1, "amount": 2}"#.into()).await;
    assert_eq!(duplicate_field_response.assert_error(422, "invalid_request")["param"], "amount");
    post_payment("k", vec![b' '; 5_000_000]).await.assert_error(413, "body_too_large");
    post_payment("\"\"", valid_body.into()).await.assert_error(400, "idempotency_key_missing");
    post_payment(&"k".repeat(256), valid_body.into()).await.assert_error(400, "idempotency_key_invalid");
    post_payment(&"k".repeat(255), valid_body.into()).await.expect_status(201);

    for (query, param) in [
        ("limit=101", "limit"),
        ("stauts=failed", "stauts"),
        ("status=paid", "status"),
        ("reference=%00", "reference"),
        ("starting_after=x", "starting_after"),
    ] {
        assert_eq!(
            app.get(&format!("/v1/payments?{query}")).await.assert_error(422, "invalid_request")["param"],
            param
        );
    }
    for path in ["/v1/payments/pay_1", "/v1/payments/%ff", "/v1/events/evt_x", "/v2"] {
        app.get(path).await.assert_error(404, "not_found");
    }
    TestResponse::fetch(app.build_request(Method::PUT, "/v1/payments")).await.assert_error(405, "method_not_allowed");
}

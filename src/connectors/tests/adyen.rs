//! The Adyen connector.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::connectors::{WebhookError, WebhookEvent};
use crate::domain::Advice;

const CAPTURE_ID: &str = "cap_2222222222224222a222222222222222";

fn build_result(code: &str) -> Value {
    json!({"resultCode": code, "pspReference": "P1", "merchantReference": PAYMENT_ID, "amount": {"value": 2000, "currency": "USD"}})
}

fn build_error(code: &str, error_type: &str) -> Value {
    json!({"errorCode": code, "errorType": error_type, "message": "An error message.", "pspReference": "P9"})
}

#[test]
fn payment_reference_is_the_operation_id() {
    let request =
        build_payment(json!({"capture": false, "reference": "o1", "vendor_options": {"shopperStatement": "SHOP"}}));
    let expected = json!({
        "merchantAccount": "TestMerchant", "reference": PAYMENT_ID, "merchantOrderReference": "o1",
        "amount": {"currency": "USD", "value": 2000}, "additionalData": {"manualCapture": "true"},
        "paymentMethod": {"type": "scheme", "storedPaymentMethodId": "tok_1"}, "shopperReference": "cus_1",
        "shopperInteraction": "ContAuth", "recurringProcessingModel": "UnscheduledCardOnFile",
        "returnUrl": "https://payonce.invalid/", "shopperStatement": "SHOP",
    });
    assert_eq!(build_json_body(&load_vendor(ADYEN_SETTINGS), &request), expected);
    assert_eq!(
        build_http_request(&load_vendor(ADYEN_SETTINGS), &build_child(Kind::Cancel)).url.path(),
        "/v72/payments/CHARGE_ID/cancels"
    );
}

#[test]
fn unsupported_parameters_are_rejected_at_intake() {
    let adyen = load_vendor(ADYEN_SETTINGS);
    for (overrides, param) in [
        (json!({"return_url": "https://shop.example"}), "return_url"),
        (json!({"customer": null}), "customer"),
        (json!({"payment_method": "t".repeat(65)}), "payment_method"),
        (json!({"metadata": {"k": "v".repeat(81)}}), "metadata"),
        (json!({"vendor_options": {"additionalData": {"manualCapture": "true"}}}), "vendor_options"),
        (json!({"vendor_options": {"captureDelayHours": 9}}), "vendor_options"),
    ] {
        assert_eq!(find_rejected_param(&adyen, &build_payment(overrides)), Some(param));
    }
    let manual = try_load_vendor(ADYEN_SETTINGS, &[("capture_mode", "manual")]).unwrap();
    assert_eq!(find_rejected_param(&manual, &build_default_payment()), Some("capture"));
    assert_eq!(find_rejected_param(&manual, &build_payment(json!({"capture": false}))), None);
}

#[test]
fn send_responses_are_classified_as_documented() {
    let vendor = load_vendor(ADYEN_SETTINGS);
    let rows = [
        (200, build_result("Authorised"), "succeeded"),
        (200, json!({"resultCode": "Authorised", "pspReference": "P1"}), "processing"),
        (200, build_result("PartiallyAuthorised"), "mismatch"),
        (200, build_result("Refused"), "declined"),
        (200, build_result("Error"), "declined"),
        (200, json!({"resultCode": "ChallengeShopper"}), "declined"),
        (200, build_result("Received"), "processing"),
        (422, build_error("14_030", "validation"), "rejected"),
        (401, build_error("000", "security"), "setup"),
        (403, build_error("901", "security"), "setup"),
        (429, build_error("705", "validation"), "throttled"),
        (422, build_error("704", "validation"), "ambiguous"),
        (409, build_error("704", "validation"), "ambiguous"),
        (503, build_error("703", "internal"), "ambiguous"),
        (500, build_error("905", "configuration"), "setup"),
        (500, build_error("903", "internal"), "ambiguous"),
        (
            200,
            json!({"resultCode": "Authorised", "pspReference": "P1", "amount": {"value": 2000, "currency": "USD"}, "additionalData": {"fraudResultType": "AMBER"}}),
            "processing",
        ),
        (308, json!(""), "ambiguous"),
        (200, build_result("Success"), "ambiguous"),
        (200, json!({"resultCode": "Refused", "merchantReference": "another"}), "ambiguous"),
    ];
    assert_evidence(parse_response, &vendor, &build_default_payment(), &rows);
    let rows = [
        (201, json!({"status": "received", "pspReference": "M1"}), "processing"),
        (200, build_result("Authorised"), "ambiguous"),
    ];
    assert_evidence(parse_response, &vendor, &build_child(Kind::Refund), &rows);
}

#[test]
fn decline_includes_retry_advice() {
    for (code, merchant_advice, expected) in [
        ("12", None, Advice::RetryLater),
        ("12", Some("03 : Do not try again"), Advice::NeverRetry),
        ("5", None, Advice::NeverRetry),
        ("38", None, Advice::NeedsCustomer),
    ] {
        let body = json!({"resultCode": "Refused", "refusalReasonCode": code, "additionalData": {"merchantAdviceCode": merchant_advice}});
        let call_result =
            parse_response(&load_vendor(ADYEN_SETTINGS), &build_default_payment(), &build_response(200, &body));
        assert!(
            matches!(call_result.evidence, Evidence::Declined { decline, .. } if decline.advice == Some(expected)),
            "{body}"
        );
    }
}

fn parse_items(items: &[&Value]) -> Result<Vec<WebhookEvent>, WebhookError> {
    let items: Vec<_> = items.iter().map(|item| json!({"NotificationRequestItem": item})).collect();
    load_vendor(ADYEN_SETTINGS).parse_webhook(
        &HeaderMap::new(),
        json!({"notificationItems": items}).to_string().as_bytes(),
        NOW,
    )
}

#[test]
fn signature_test_vector_is_accepted_and_every_item_must_be_signed() {
    let item = json!({
        "pspReference": "7914073381342284", "merchantAccountCode": "TestMerchant", "eventCode": "AUTHORISATION",
        "merchantReference": "TestPayment-1407325143704", "amount": {"value": 1130, "currency": "EUR"}, "success": "true",
        "additionalData": {"hmacSignature": "coqCmt/IZ4E3CzPvMY8zTjQVL5hYJUiBRg8UU+iCWo0="},
    });
    assert_eq!(parse_items(&[&item]).unwrap()[0].event_id, "AUTHORISATION:7914073381342284:true");
    let mut forged = item.clone();
    forged["amount"]["value"] = 1131.into();
    assert_eq!(parse_items(&[&item, &forged]), Err(WebhookError::BadSignature));
    assert_eq!(parse_items(&[]), Err(WebhookError::BadSignature));
}

#[test]
fn each_event_is_attributed_to_its_operation() {
    let key = hex::decode("44782DEF547AAA06C910C43932B1EB0C71FC68D9D0C057550C48EC2ACF6BA056").unwrap();
    for (merchant, event_code, success, reference, kind, vendor_transaction_id, expected) in [
        ("TestMerchant", "REFUND", "true", REFUND_ID, Kind::Refund, "M1", Some("succeeded")),
        ("TestMerchant", "REFUND", "false", REFUND_ID, Kind::Refund, "M1", Some("declined")),
        ("TestMerchant", "REFUND_FAILED", "true", REFUND_ID, Kind::Refund, "M1", Some("provisional_failure")),
        ("TestMerchant", "REFUNDED_REVERSED", "true", REFUND_ID, Kind::Refund, "M1", Some("declined")),
        ("TestMerchant", "MANUAL_REVIEW_ACCEPT", "true", PAYMENT_ID, Kind::Payment, "P1", Some("succeeded")),
        ("TestMerchant", "CAPTURE_FAILED", "true", CAPTURE_ID, Kind::Capture, "M1", Some("provisional_failure")),
        ("TestMerchant", "CAPTURE_FAILED", "true", "", Kind::Payment, "P1", Some("provisional_failure")),
        ("TestMerchant", "CAPTURE_FAILED", "true", PAYMENT_ID, Kind::Payment, "P1", Some("provisional_failure")),
        ("TestMerchant", "CHARGEBACK", "true", PAYMENT_ID, Kind::Payment, "P1", None),
        ("OtherMerchant", "REFUND", "true", REFUND_ID, Kind::Refund, "M1", None),
    ] {
        let signature = compute_hmac(&key, &format!("M1:P1:{merchant}:{reference}:2000:USD:{event_code}:{success}"));
        let item = json!({
            "pspReference": "M1", "originalReference": "P1", "merchantAccountCode": merchant, "eventCode": event_code,
            "merchantReference": reference, "amount": {"value": 2000, "currency": "USD"}, "success": success,
            "additionalData": {"hmacSignature": BASE64_STANDARD.encode(signature)},
        });
        let webhook_event = parse_items(&[&item]).unwrap().remove(0);
        assert_eq!(
            (webhook_event.kind, webhook_event.vendor_transaction_id.as_deref()),
            (Some(kind), Some(vendor_transaction_id)),
            "{item}"
        );
        assert_eq!(webhook_event.call_result.as_ref().map(get_evidence_label).as_deref(), expected, "{item}");
    }
}

fn build_signed_item(event_code: &str, reference: &str, reason: &str, date: &str) -> Value {
    let key = hex::decode("44782DEF547AAA06C910C43932B1EB0C71FC68D9D0C057550C48EC2ACF6BA056").unwrap();
    let signature = compute_hmac(&key, &format!("M1:P1:TestMerchant:{reference}:2000:USD:{event_code}:true"));
    json!({
        "pspReference": "M1", "originalReference": "P1", "merchantAccountCode": "TestMerchant", "eventCode": event_code,
        "merchantReference": reference, "amount": {"value": 2000, "currency": "USD"}, "success": "true",
        "reason": reason, "eventDate": date,
        "additionalData": {"hmacSignature": BASE64_STANDARD.encode(signature), "refusalReasonCode": "9"},
    })
}

#[test]
fn repeated_failures_and_recoveries_are_distinct_events() {
    for (reference, kind, vendor_transaction_id) in [(CAPTURE_ID, Kind::Capture, "M1"), ("", Kind::Payment, "P1")] {
        let items = [
            build_signed_item("CAPTURE", reference, "", "2027-01-01T10:00:00+01:00"),
            build_signed_item("CAPTURE_FAILED", reference, "Technical error", "2027-01-01T10:00:00+01:00"),
            build_signed_item("CAPTURE", reference, "Transaction Recaptured", "2027-01-01T10:00:00+01:00"),
            build_signed_item("CAPTURE_FAILED", reference, "Technical error", "2027-01-03T10:00:00+01:00"),
        ];
        let events = parse_items(&items.each_ref()).unwrap();
        assert_eq!(events, parse_items(&items.each_ref()).unwrap());
        let event_ids: std::collections::HashSet<_> =
            events.iter().map(|webhook_event| &webhook_event.event_id).collect();
        assert_eq!(event_ids.len(), 4);
        let outcomes: Vec<_> = events
            .iter()
            .map(|webhook_event| get_evidence_label(webhook_event.call_result.as_ref().unwrap()))
            .collect();
        assert_eq!(outcomes, ["succeeded", "provisional_failure", "recovered", "provisional_failure"]);
        assert_eq!(
            (events[2].kind, events[2].vendor_transaction_id.as_deref()),
            (Some(kind), Some(vendor_transaction_id))
        );
        let evidence = &events[1].call_result.as_ref().unwrap().evidence;
        std::assert_matches!(evidence, Evidence::ProvisionalFailure { decline } if decline.code.as_deref() == Some("9"));
    }
}

#[test]
fn event_from_the_other_mode_matches_nothing() {
    let item = json!({"NotificationRequestItem": build_signed_item("REFUND", REFUND_ID, "", "")});
    for (host, live, expected) in [
        ("shop-checkout-live.adyenpayments.com", "false", false),
        ("shop-checkout-live.adyenpayments.com", "true", true),
        ("checkout-test.adyen.com", "true", false),
        ("127.0.0.1", "true", true),
    ] {
        let vendor = try_load_vendor(ADYEN_SETTINGS, &[("base_url", &format!("https://{host}/v72"))]).unwrap();
        let body = json!({"live": live, "notificationItems": [item]}).to_string();
        let webhook_event = vendor.parse_webhook(&HeaderMap::new(), body.as_bytes(), NOW).unwrap().remove(0);
        let matchable = [
            webhook_event.call_result.is_some(),
            webhook_event.operation_id.is_some(),
            webhook_event.vendor_transaction_id.is_some(),
        ];
        assert_eq!(matchable, [expected; 3], "{host} live={live}");
    }
}

//! The mapped connector: the default protocol, a custom mapping and the Square preset.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::connectors::WebhookError;
use crate::domain::Advice;

/// A vendor that expects the idempotency key in the body, returns declines with HTTP 200, and looks up by transaction id.
const REGIONAL_MAPPING: &str = r#"
[mapping]
max_lengths = { reference = 8 }
[mapping.operations.charge]
path = "/customers/{customer}/pay"
body = '{"nonce": "{key}", "sum": "{amount}", "card": ["{payment_method}"], "order": {"ref": "{reference}"}, "test": false}'
lookup = "/pay/{vendor_id}"
result = "/data"
[mapping.result]
id = "/no"
status = "/state"
amount = "/sum"
currency = "/ccy"
statuses = { succeeded = [1], declined = [2] }
[mapping.errors]
code = "/code"
declined = [51]
rejected = ["bad_card"]
throttled = ["busy"]
not_found = ["unknown"]
"#;

fn load_regional_vendor(pattern: &str, replacement: &str) -> Result<Vendor, String> {
    assert!(REGIONAL_MAPPING.contains(pattern));
    try_load_vendor(&format!("{HTTP_SETTINGS}{}", REGIONAL_MAPPING.replace(pattern, replacement)), &[])
}

fn build_result(status: &str) -> Value {
    json!({"id": "v_1", "status": status, "amount": 2000, "currency": "USD"})
}

fn build_error(code: &str) -> Value {
    json!({"error": {"code": code, "message": "An error message."}})
}

#[test]
fn default_protocol_sends_the_documented_bodies() {
    let (vendor, request) =
        (load_vendor(HTTP_SETTINGS), build_payment(json!({"customer": null, "reference": "a\",\"amount\":1,\"b"})));
    let charge = build_http_request(&vendor, &request);
    assert_eq!(charge.url.as_str(), "https://vendor.example/api/charges");
    assert_eq!(charge.idempotency_key.unwrap(), "11111111-1111-4111-9111-111111111111");
    let expected = json!({
        "operation_id": PAYMENT_ID, "amount": 2000, "currency": "USD", "payment_method": "tok_1", "capture": true,
        "reference": "a\",\"amount\":1,\"b",
    });
    assert_eq!(build_json_body(&vendor, &request), expected);
    let expected = json!({"operation_id": REFUND_ID, "charge": "CHARGE_ID", "amount": 2000, "currency": "USD"});
    assert_eq!(build_json_body(&vendor, &build_child(Kind::Refund)), expected);
}

#[test]
fn send_responses_are_classified_as_documented() {
    let rows = [
        (200, build_result("succeeded"), "succeeded"),
        (201, json!(format!("\u{feff}{}", build_result("SUCCEEDED"))), "succeeded"),
        (402, build_result("declined"), "declined"),
        (200, build_result("declined"), "declined"),
        (200, build_result("processing"), "processing"),
        (200, json!({"id": "v_1", "status": "succeeded", "amount": 1999, "currency": "USD"}), "mismatch"),
        (200, json!({"id": "v_1", "status": "succeeded", "amount": 2000, "currency": "EUR"}), "mismatch"),
        (400, build_error("invalid"), "rejected"),
        (422, build_error("invalid"), "rejected"),
        (429, json!(""), "throttled"),
        (401, build_error("wrong_api_key"), "setup"),
        (403, json!("<html>"), "setup"),
        (404, build_error("no_such_route"), "setup"),
        (405, json!(""), "setup"),
        (400, json!("<html>Bad request</html>"), "ambiguous"),
        (400, build_error("key_reused"), "ambiguous"),
        (402, build_error("unheard_of"), "ambiguous"),
        (408, build_error("timeout"), "ambiguous"),
        (409, build_error("conflict"), "ambiguous"),
        (307, json!(""), "ambiguous"),
        (500, build_result("declined"), "ambiguous"),
        (500, build_result("succeeded"), "ambiguous"),
        (404, build_result("succeeded"), "ambiguous"),
        (200, json!("<html>ok</html>"), "ambiguous"),
        (200, build_result("settled"), "ambiguous"),
        (200, json!({"id": "v_1", "status": "succeeded"}), "ambiguous"),
        (200, json!({"id": "v", "status": "declined", "operation_id": REFUND_ID}), "ambiguous"),
    ];
    assert_evidence(parse_response, &load_vendor(HTTP_SETTINGS), &build_default_payment(), &rows);
    assert_eq!(
        parse_response(
            &load_vendor(HTTP_SETTINGS),
            &build_default_payment(),
            &build_response(200, &build_result("succeeded"))
        )
        .detail,
        None
    );
}

#[test]
fn lookup_errors_are_never_terminal() {
    let rows = [
        (200, build_result("succeeded"), "succeeded"),
        (200, build_result("declined"), "declined"),
        (404, build_error("not_found"), "not_found"),
        (400, build_error("invalid"), "ambiguous"),
        (402, build_error("declined"), "ambiguous"),
        (500, build_error("broken"), "ambiguous"),
        (200, json!({}), "ambiguous"),
        (401, build_error("wrong_api_key"), "setup"),
        (429, build_error("slow_down"), "throttled"),
    ];
    assert_evidence(parse_lookup_response, &load_vendor(HTTP_SETTINGS), &build_default_payment(), &rows);
}

#[test]
fn retry_after_is_parsed_as_seconds_or_a_date() {
    let parse_delay = |value: &str| {
        let response =
            Response { headers: build_headers(&[("retry-after", value)]), ..build_response(429, &json!("")) };
        response.add_metadata(CallResult::new(Evidence::Ambiguous)).retry_after
    };
    assert_eq!(parse_delay("7"), Some(Duration::from_secs(7)));
    assert_eq!(
        parse_delay(&httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(9))),
        Some(Duration::from_hours(1))
    );
    assert_eq!([parse_delay("soon"), parse_delay("-1"), parse_delay("Sun, 06 Nov 1994 08:49:37 GMT")], [None; 3]);
}

#[test]
fn vendor_text_is_sanitized_and_an_invalid_id_is_ambiguous() {
    let (vendor, request) = (load_vendor(HTTP_SETTINGS), build_default_payment());
    let message = format!("key {API_KEY}\0 card 4242 4242 4242 4242\n{}", "x".repeat(9000));
    let call_result =
        parse_response(&vendor, &request, &build_response(422, &json!({"error": {"code": "bad", "message": message}})));
    let detail = call_result.detail.unwrap();
    assert!(detail.starts_with("bad: key [secret]  card [card number] xx") && detail.len() == 500, "{detail}");
    assert_eq!(call_result.evidence, Evidence::Rejected { message: detail });

    let ids = ["a\0b", "..", API_KEY, &"x".repeat(256)];
    let ids =
        ids.map(|id| (200, json!({"id": id, "status": "succeeded", "amount": 2000, "currency": "USD"}), "ambiguous"));
    assert_evidence(parse_response, &vendor, &request, &ids);
    let numeric_id_body = json!({"id": "4242424242424242", "status": "succeeded", "amount": 2000, "currency": "USD"});
    assert_evidence(parse_response, &vendor, &request, &[(200, numeric_id_body, "succeeded")]);
    let script_url_body = json!({"id": "v", "status": "processing", "redirect_url": "javascript:alert(1)"});
    assert_evidence(parse_response, &vendor, &request, &[(200, script_url_body, "ambiguous")]);
}

#[test]
fn options_are_sent_but_cannot_override_template_members() {
    let vendor = load_vendor(HTTP_SETTINGS);
    for name in ["amount", "Currency", "payment_method", "capture", "operation_id", "idempotency_key", "customer"] {
        assert_eq!(
            find_rejected_param(&vendor, &build_payment(json!({"vendor_options": {name: 1}}))),
            Some("vendor_options")
        );
    }
    let request = build_payment(json!({"vendor_options": {"descriptor": {"text": "SHOP"}}}));
    assert_eq!(build_json_body(&vendor, &request)["descriptor"], json!({"text": "SHOP"}));
    assert_eq!(
        find_rejected_param(&load_square(), &build_payment(json!({"vendor_options": {"tip_money": {}}}))),
        Some("vendor_options")
    );
}

#[test]
fn mapping_builds_typed_bodies_and_escaped_paths() {
    let (vendor, request) = (load_regional_vendor("", "").unwrap(), build_payment(json!({"customer": "../a b?"})));
    assert_eq!(build_http_request(&vendor, &request).url.path(), "/api/customers/..%2Fa%20b%3F/pay");
    let expected =
        json!({"nonce": "11111111-1111-4111-9111-111111111111", "sum": 2000, "card": ["tok_1"], "test": false});
    assert_eq!(build_json_body(&vendor, &request), expected);
    assert!(
        !vendor.get_capabilities(&request).lookup && vendor.get_capabilities(&request.with_transaction_id("7")).lookup
    );
}

#[test]
fn unmapped_features_are_rejected_at_intake() {
    let vendor = load_regional_vendor("", "").unwrap();
    for (overrides, param) in [
        (json!({"capture": false}), "capture"),
        (json!({"return_url": "https://shop.example"}), "return_url"),
        (json!({"customer": null}), "customer"),
        (json!({"customer": ".."}), "customer"),
        (json!({"reference": "123456789"}), "reference"),
        (json!({"vendor_options": {"note": 1}}), "vendor_options"),
    ] {
        assert_eq!(find_rejected_param(&vendor, &build_payment(overrides)), Some(param));
    }
    assert_eq!(find_rejected_param(&vendor, &build_child(Kind::Refund)), Some("vendor"));
    let mut unsent_cancel = build_child(Kind::Cancel);
    unsent_cancel.payment = build_default_payment().payment;
    assert_eq!(
        find_rejected_param(&vendor, &unsent_cancel),
        None,
        "canceling an unsent payment requires no vendor call"
    );
}

#[test]
fn unmapped_statuses_and_codes_are_ambiguous() {
    let (vendor, request) = (load_regional_vendor("", "").unwrap(), build_default_payment().with_transaction_id("7"));
    let build_body =
        |state: i32, code: i32| json!({"code": code, "data": {"no": 7, "state": state, "sum": "2000", "ccy": "usd"}});
    let rows = [
        (200, build_body(1, 0), "succeeded"),
        (200, build_body(2, 51), "declined"),
        (200, json!({"code": 51}), "declined"),
        (200, json!({"code": "bad_card"}), "rejected"),
        (200, json!({"code": "busy"}), "throttled"),
        (200, build_body(1, 51), "ambiguous"),
        (200, build_body(3, 51), "ambiguous"),
        (502, json!({"code": 51}), "ambiguous"),
        (400, json!({"code": "duplicate"}), "ambiguous"),
    ];
    assert_evidence(parse_response, &vendor, &request, &rows);
    let rows = [(200, json!({"code": 51}), "ambiguous"), (200, json!({"code": "unknown"}), "not_found")];
    assert_evidence(parse_lookup_response, &vendor, &request, &rows);
}

#[test]
fn unsafe_or_malformed_mapping_fails_validation() {
    for (pattern, replacement, expected) in [
        (r#""nonce": "{key}", "#, "", "charge sends no key"),
        (r#""{amount}""#, "1", "must send {amount}"),
        (r#""{amount}""#, "{amount}", "in quotes"),
        ("{reference}", "order {reference}", "whole value"),
        ("{reference}", "{refrence}", "not one of the placeholders"),
        ("/pay/{vendor_id}", "/pay/latest", "lookup must name the operation"),
        ("declined = [2]", "declined = [1]", "in more than one list"),
        (r#"id = "/no""#, r#"id = "no""#, "JSON pointer"),
        ("declined = [51]", "rejected_http_statuses = [409]", "rejected_http_statuses"),
        ("result = \"/data\"", "search = { path = '/all', results = '/data' }", "needs the pointer operation_id"),
    ] {
        let message = load_regional_vendor(pattern, replacement).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn search_after_a_restore_starts_at_the_restore_point() {
    let mut request = build_default_payment();
    request.maybe_sent_since = Some("2001-02-03T04:05:00Z".parse().unwrap());
    let url = load_square().connector.build_lookup_request(&request, None).unwrap().url;
    assert!(
        url.query_pairs().any(|(name, time)| name == "begin_time" && time.starts_with("2001-02-03T04:04:00")),
        "{url}"
    );
}

#[test]
fn square_is_classified_by_error_code_and_searched_by_operation_id() {
    let (vendor, request) = (load_square(), build_default_payment());
    let build_square_payment = |status: &str, reference_id: &str| json!({"id": "S1", "status": status, "reference_id": reference_id, "amount_money": {"amount": 2000, "currency": "USD"}});
    let build_errors = |code: &str| json!({"errors": [{"code": code, "detail": "An error message."}]});
    let rows = [
        (200, json!({"payment": build_square_payment("COMPLETED", PAYMENT_ID)}), "succeeded"),
        (200, json!({"payment": build_square_payment("APPROVED", PAYMENT_ID)}), "processing"),
        (402, build_errors("GENERIC_DECLINE"), "declined"),
        (400, build_errors("VALUE_TOO_LOW"), "rejected"),
        (400, build_errors("IDEMPOTENCY_KEY_REUSED"), "ambiguous"),
        (400, build_errors("CARD_TOKEN_USED"), "ambiguous"),
    ];
    assert_evidence(parse_response, &vendor, &request, &rows);
    let declined = json!({"errors": [{"code": "CARD_EXPIRED"}], "payment": build_square_payment("FAILED", PAYMENT_ID)});
    let Evidence::Declined { vendor_transaction_id, decline } =
        parse_response(&vendor, &request, &build_response(400, &declined)).evidence
    else {
        panic!()
    };
    assert_eq!((vendor_transaction_id.as_deref(), decline.advice), (Some("S1"), Some(Advice::NeverRetry)));

    let rows = [
        (
            200,
            json!({"payments": [build_square_payment("FAILED", "other"), build_square_payment("COMPLETED", PAYMENT_ID)]}),
            "succeeded",
        ),
        (200, json!({"payments": [build_square_payment("COMPLETED", "other")]}), "not_found"),
        (200, json!({}), "not_found"),
        (
            200,
            json!({"payments": [build_square_payment("FAILED", PAYMENT_ID), build_square_payment("COMPLETED", PAYMENT_ID)]}),
            "ambiguous",
        ),
    ];
    assert_evidence(parse_lookup_response, &vendor, &request, &rows);
}

#[test]
fn square_signature_test_vector_is_accepted() {
    let signed = build_headers(&[("x-square-hmacsha256-signature", "Cxt7+aTi4rKgcA0bC4g9EHdVtLSDWdqccmL5MvihU4U=")]);
    let parse = |body: &str| load_square().parse_webhook(&signed, body.as_bytes(), NOW).unwrap_err();
    // The test vector's body is not an event, so `Unreadable` proves that its signature was accepted.
    assert_eq!(parse(r#"{"data":{"type":"webhooks","id":">id<"}}"#), WebhookError::Unreadable);
    assert_eq!(parse(r#"{"data":{"type":"webhooks","id":">ie<"}}"#), WebhookError::BadSignature);
}

#[test]
fn default_webhook_requires_an_unexpired_signature() {
    let mut data = build_result("succeeded");
    data["operation_id"] = REFUND_ID.into();
    let body = json!({"id": "evt_1", "type": "refund.updated", "data": data}).to_string();
    let signature = hex::encode(compute_hmac(b"hook-secret", &format!("1700000000.{body}")));
    let signed = build_headers(&[("webhook-timestamp", "1700000000"), ("webhook-signature", &signature)]);
    let vendor_with_secret = try_load_vendor(HTTP_SETTINGS, &[("webhook_secret", "hook-secret")]).unwrap();
    let webhook_event = vendor_with_secret.parse_webhook(&signed, body.as_bytes(), NOW).unwrap().remove(0);
    assert_eq!(
        (webhook_event.operation_id, webhook_event.kind),
        (Some(build_child(Kind::Refund).operation_id), Some(Kind::Refund))
    );
    assert_eq!(
        (webhook_event.event_id.as_str(), get_evidence_label(&webhook_event.call_result.unwrap()).as_str()),
        ("evt_1", "succeeded")
    );

    let expired_at = NOW + Duration::from_secs(301);
    assert_eq!(vendor_with_secret.parse_webhook(&signed, body.as_bytes(), expired_at), Err(WebhookError::BadSignature));
    assert_eq!(
        vendor_with_secret.parse_webhook(&HeaderMap::new(), body.as_bytes(), NOW),
        Err(WebhookError::BadSignature)
    );
    assert_eq!(
        load_vendor(HTTP_SETTINGS).parse_webhook(&signed, body.as_bytes(), NOW),
        Err(WebhookError::NotConfigured)
    );
}

#[test]
fn mapping_can_verify_standard_webhooks() {
    let secret = format!("whsec_{}", BASE64_STANDARD.encode("a key of the vendor"));
    let webhook = r#"[mapping.webhook]
        signature_header = "webhook-signature"
        signature_prefix = "v1,"
        encoding = "base64"
        secret_encoding = "base64"
        signed = "{id}.{timestamp}.{body}"
        id_header = "webhook-id"
        timestamp_header = "webhook-timestamp"
        event_type = "/type"
        events.charge = { types = ["paid"] }"#;
    let vendor = try_load_vendor(&format!("{HTTP_SETTINGS}{webhook}"), &[("webhook_secret", &secret)]).unwrap();
    let body = br#"{"type": "payout"}"#;
    let signature = standardwebhooks::Webhook::new(&secret).unwrap().sign("msg_1", 1_700_000_000, body).unwrap();
    let signatures = format!("v1,b2xk {signature}");
    let signed = build_headers(&[
        ("webhook-id", "msg_1"),
        ("webhook-timestamp", "1700000000"),
        ("webhook-signature", &signatures),
    ]);
    let webhook_event = vendor.parse_webhook(&signed, body, NOW).unwrap().remove(0);
    assert_eq!((webhook_event.event_type.as_str(), webhook_event.call_result), ("payout", None));
}

#[test]
fn default_protocol_reports_deadlines_actions_and_account_errors() {
    let (vendor, request, mut authorized) =
        (load_vendor(HTTP_SETTINGS), build_default_payment(), build_result("succeeded"));
    for deadline in [json!(1_700_000_000), json!("2023-11-14T22:13:20Z")] {
        authorized["capture_before"] = deadline;
        assert_eq!(parse_response(&vendor, &request, &build_response(200, &authorized)).capture_before, Some(NOW));
    }
    let rows = [
        (200, json!({"id": "v_1", "status": "processing", "next_action": {"type": "voucher"}}), "action_required"),
        (400, json!({"error": {"code": "account_error"}}), "setup"),
    ];
    assert_evidence(parse_response, &vendor, &request, &rows);
}

#[test]
fn some_square_errors_are_final_only_on_a_first_send() {
    let (vendor, mut request) = (load_square(), build_child(Kind::Refund));
    let build_row = |code: &str, expected| (400, json!({"errors": [{"code": code}]}), expected);
    let rows = [
        build_row("REFUND_AMOUNT_INVALID", "rejected"),
        build_row("BAD_REQUEST", "rejected"),
        build_row("INSUFFICIENT_PERMISSIONS_FOR_REFUND", "rejected"),
        build_row("INVALID_POSTAL_CODE", "declined"),
    ];
    assert_evidence(parse_response, &vendor, &request, &rows);
    request.may_have_executed = true;
    assert_evidence(parse_response, &vendor, &request, &[build_row("REFUND_AMOUNT_INVALID", "ambiguous")]);
}

#[test]
fn square_request_indicates_whether_the_customer_is_present() {
    for return_url in [None, Some("https://shop.example")] {
        let body = build_json_body(&load_square(), &build_payment(json!({"return_url": return_url})));
        assert_eq!(body["customer_details"]["customer_initiated"], return_url.is_some());
    }
}

#[test]
fn mapped_event_from_the_other_mode_matches_nothing() {
    let mapping = include_str!("../mapped/default.toml")
        .split_once("[webhook]")
        .unwrap()
        .1
        .replace("[webhook", "[mapping.webhook");
    let mode = "mode = { pointer = '/live', expected = true }";
    let vendor =
        load_vendor(&format!("{HTTP_SETTINGS}webhook_secret = 'hook-secret'\n[mapping.webhook]\n{mode}{mapping}"));
    for is_live in [true, false] {
        let body = json!({"id": "evt_1", "type": "charge.updated", "live": is_live, "data": build_result("succeeded")});
        let signature = hex::encode(compute_hmac(b"hook-secret", &format!("1700000000.{body}")));
        let headers = build_headers(&[("webhook-timestamp", "1700000000"), ("webhook-signature", &signature)]);
        let webhook_event = vendor.parse_webhook(&headers, body.to_string().as_bytes(), NOW).unwrap().remove(0);
        assert_eq!([webhook_event.call_result.is_some(), webhook_event.vendor_transaction_id.is_some()], [is_live; 2]);
    }
}

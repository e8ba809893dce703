//! The Stripe connector.

use std::assert_matches;
use std::time::Duration;

use super::*;
use crate::connectors::{WebhookError, WebhookEvent};
use crate::domain::{Advice, Step};

fn build_intent(status: &str, overrides: Value) -> Value {
    let mut intent = json!({
        "object": "payment_intent", "id": "pi_1", "status": status, "currency": "usd", "capture_method": "automatic",
        "amount": 2000, "amount_capturable": 2000, "amount_received": 2000, "metadata": {"payonce_id": PAYMENT_ID},
    });
    overrides.as_object().into_iter().flatten().for_each(|(name, value)| intent[name] = value.clone());
    intent
}

fn build_default_intent(status: &str) -> Value {
    build_intent(status, Value::Null)
}

fn build_refund(status: &str, operation_id: &str) -> Value {
    json!({"object": "refund", "id": "re_1", "status": status, "amount": 2000, "currency": "usd", "metadata": {"payonce_id": operation_id}})
}

fn build_error(error_type: &str, code: Option<&str>) -> Value {
    json!({"error": {"type": error_type, "code": code, "message": "An error message."}})
}

fn format_request(request: &VendorRequest) -> String {
    let HttpRequest { url, body, .. } = build_http_request(&load_vendor(STRIPE_SETTINGS), request);
    format!("{} {}", url.path(), percent_encoding::percent_decode(&body).decode_utf8_lossy())
}

#[test]
fn payment_is_created_then_confirmed_or_voided() {
    let options = json!({"shipping": {"address": {"city": "Oslo"}}, "mandate": "md_1"});
    let mut request = build_payment(json!({"reference": "o1", "metadata": {"cart": "7"}, "vendor_options": options}));
    let expected = format!(
        "/v1/payment_intents amount=2000&currency=usd&payment_method=tok_1&customer=cus_1\
         &automatic_payment_methods[enabled]=true&automatic_payment_methods[allow_redirects]=never\
         &metadata[payonce_id]={PAYMENT_ID}&metadata[payonce_reference]=o1&metadata[cart]=7&shipping[address][city]=Oslo"
    );
    assert_eq!(format_request(&request), expected);
    let mut keys = vec![build_http_request(&load_vendor(STRIPE_SETTINGS), &request).idempotency_key];
    request = request.with_transaction_id("pi_1");
    assert_eq!(format_request(&request), "/v1/payment_intents/pi_1/confirm off_session=true&mandate=md_1");
    keys.push(build_http_request(&load_vendor(STRIPE_SETTINGS), &request).idempotency_key);
    request.step = Step::Void;
    assert_eq!(format_request(&request), "/v1/payment_intents/pi_1/cancel ");
    assert!(
        keys[0] != keys[1]
            && !keys.contains(&build_http_request(&load_vendor(STRIPE_SETTINGS), &request).idempotency_key)
    );
}

#[test]
fn options_and_metadata_that_could_alter_the_charge_are_rejected() {
    let vendor = load_vendor(STRIPE_SETTINGS);
    for name in ["amount", "confirm", "capture_method", "payment_method_options", "metadata[payonce_id]"] {
        assert_eq!(
            find_rejected_param(&vendor, &build_payment(json!({"vendor_options": {name: 1}}))),
            Some("vendor_options")
        );
    }
    for key in ["payonce_id", "a]b"] {
        assert_eq!(find_rejected_param(&vendor, &build_payment(json!({"metadata": {key: "x"}}))), Some("metadata"));
    }
}

#[test]
fn confirm_responses_are_classified_as_documented() {
    let vendor = load_vendor(STRIPE_SETTINGS);
    assert_evidence(
        parse_response,
        &vendor,
        &build_default_payment(),
        &[(200, build_default_intent("requires_confirmation"), "prepared")],
    );
    let challenge =
        build_intent("requires_action", json!({"next_action": {"redirect_to_url": {"url": "https://bank.example"}}}));
    let already_succeeded = json!({"error": {"code": "payment_intent_unexpected_state", "payment_intent": build_default_intent("succeeded")}});
    let rows = [
        (200, build_default_intent("succeeded"), "succeeded"),
        (200, build_default_intent("requires_capture"), "succeeded"),
        (200, build_intent("succeeded", json!({"amount_received": 1})), "mismatch"),
        (200, build_default_intent("processing"), "processing"),
        (200, build_default_intent("canceled"), "declined"),
        (200, challenge.clone(), "refused"),
        (402, build_error("card_error", Some("card_declined")), "refused"),
        (400, already_succeeded, "succeeded"),
        (400, build_error("invalid_request_error", Some("amount_too_small")), "rejected"),
        (404, build_error("invalid_request_error", Some("resource_missing")), "rejected"),
        (400, build_error("invalid_request_error", Some("rate_limit")), "throttled"),
        (429, build_error("invalid_request_error", Some("lock_timeout")), "throttled"),
        (400, build_error("invalid_request_error", Some("testmode_charges_only")), "setup"),
        (400, build_error("invalid_request_error", Some("livemode_mismatch")), "setup"),
        (400, build_error("invalid_request_error", Some("capability_not_active")), "setup"),
        (402, build_error("invalid_request_error", Some("payment_method_unactivated")), "setup"),
        (401, build_error("invalid_request_error", None), "setup"),
        (404, build_error("invalid_request_error", None), "setup"),
        (400, build_error("invalid_request_error", Some("payment_intent_unexpected_state")), "ambiguous"),
        (400, build_error("idempotency_error", None), "ambiguous"),
        (409, build_error("invalid_request_error", Some("idempotency_key_in_use")), "ambiguous"),
        (424, build_error("invalid_request_error", None), "ambiguous"),
        (500, build_error("api_error", None), "ambiguous"),
        (200, build_default_intent("requires_confirmation"), "ambiguous"),
        (200, build_default_intent("paused"), "ambiguous"),
        (200, build_intent("succeeded", json!({"metadata": {"payonce_id": "pay_other"}})), "ambiguous"),
    ];
    assert_evidence(parse_response, &vendor, &build_default_payment().with_transaction_id("pi_1"), &rows);
    let on_session = build_payment(json!({"return_url": "https://shop.example"})).with_transaction_id("pi_1");
    assert_evidence(parse_response, &vendor, &on_session, &[(200, challenge, "processing")]);

    let replayed_response = Response {
        headers: build_headers(&[("idempotent-replayed", "true")]),
        ..build_response(500, &build_error("api_error", None))
    };
    assert!(parse_response(&vendor, &on_session, &replayed_response).replayed);
}

#[test]
fn advice_code_takes_precedence_over_decline_code() {
    for (decline_code, advice_code, expected) in [
        ("insufficient_funds", None, Some(Advice::RetryLater)),
        ("insufficient_funds", Some("do_not_try_again"), Some(Advice::NeverRetry)),
        ("stolen_card", None, Some(Advice::NeverRetry)),
        ("authentication_required", None, Some(Advice::NeedsCustomer)),
        ("unheard_of", None, None),
    ] {
        let body = json!({"error": {"type": "card_error", "decline_code": decline_code, "advice_code": advice_code}});
        let call_result = parse_response(
            &load_vendor(STRIPE_SETTINGS),
            &build_default_payment().with_transaction_id("pi_1"),
            &build_response(402, &body),
        );
        assert_matches!(call_result.evidence, Evidence::Refused { decline, .. } if decline.advice == expected, "{body}");
    }
}

#[test]
fn lookup_classifies_the_intent_by_operation_kind() {
    let vendor = load_vendor(STRIPE_SETTINGS);
    let missing = build_error("invalid_request_error", Some("resource_missing"));
    let rows = [
        (200, build_default_intent("requires_confirmation"), "not_found"),
        (200, build_default_intent("requires_payment_method"), "refused"),
        (404, missing, "setup"),
        (402, build_error("card_error", None), "ambiguous"),
    ];
    assert_evidence(parse_lookup_response, &vendor, &build_default_payment().with_transaction_id("pi_1"), &rows);
    for (kind, captured, canceled) in
        [(Kind::Capture, "succeeded", "declined"), (Kind::Cancel, "mismatch", "succeeded")]
    {
        let rows = [
            (200, build_default_intent("requires_capture"), "not_found"),
            (200, build_default_intent("succeeded"), captured),
            (200, build_default_intent("canceled"), canceled),
        ];
        assert_evidence(parse_lookup_response, &vendor, &build_child(kind), &rows);
    }
}

#[test]
fn refund_without_a_transaction_id_is_found_by_pagination() {
    let (vendor, request) = (load_vendor(STRIPE_SETTINGS), build_child(Kind::Refund));
    let build_page = |operation_id: &str, has_more: bool| json!({"data": [build_refund("succeeded", operation_id)], "has_more": has_more});
    let lookup_result =
        vendor.connector.parse_lookup_response(&request, &build_response(200, &build_page("ref_other", true)));
    let LookupResult::NextPage(cursor) = lookup_result else { panic!("expected NextPage") };
    let next_request = vendor.connector.build_lookup_request(&request, Some(&cursor)).unwrap();
    assert_eq!(next_request.url.query(), Some("payment_intent=CHARGE_ID&limit=100&starting_after=re_1"));
    let rows = [(200, build_page(REFUND_ID, true), "succeeded"), (200, build_page("ref_other", false), "not_found")];
    assert_evidence(parse_lookup_response, &vendor, &request, &rows);
    let rows = [
        (200, build_refund("pending", REFUND_ID), "processing"),
        (200, build_refund("failed", REFUND_ID), "declined"),
        (400, build_error("invalid_request_error", Some("charge_already_refunded")), "rejected"),
    ];
    assert_evidence(parse_response, &vendor, &request, &rows);
    let mut resend = request;
    resend.may_have_executed = true;
    assert_evidence(parse_response, &vendor, &resend, &[(400, rows[2].1.clone(), "ambiguous")]);
}

#[test]
fn intent_is_found_by_search_after_a_restore() {
    let (vendor, mut request) = (load_vendor(STRIPE_SETTINGS), build_default_payment());
    assert!(!vendor.get_capabilities(&request).lookup);
    request.payment.may_have_executed = true;
    assert!(vendor.get_capabilities(&request).lookup);
    let rows = [
        (200, json!({"data": [build_default_intent("succeeded")]}), "succeeded"),
        (200, json!({"data": [build_default_intent("requires_confirmation")]}), "prepared"),
        (200, json!({"data": []}), "not_found"),
    ];
    assert_evidence(parse_lookup_response, &vendor, &request, &rows);
}

#[test]
fn sdk_signature_is_accepted_until_it_expires() {
    let header = "t=1700000000,v1=00,v1=74edc608579d3c4222ae14e910b76a882c2b9245a39d3c40a75152d97cad8a1b";
    let parse = |body: &str, now| {
        load_vendor(STRIPE_SETTINGS).parse_webhook(
            &build_headers(&[("stripe-signature", header)]),
            body.as_bytes(),
            now,
        )
    };
    let body = r#"{"id":"evt_1","object":"event"}"#;
    // The test vector's body has no `type`, so `Unreadable` proves that its signature was accepted.
    assert_eq!(parse(body, NOW), Err(WebhookError::Unreadable));
    assert_eq!(parse(body, NOW + Duration::from_secs(301)), Err(WebhookError::BadSignature));
    assert_eq!(parse(&body.replace('1', "2"), NOW), Err(WebhookError::BadSignature));
}

fn parse_signed_event(event: &str, object: Value) -> WebhookEvent {
    let body = json!({"id": "evt_1", "type": event, "data": {"object": object}}).to_string();
    let header =
        format!("t=1700000000,v1={}", hex::encode(compute_hmac(b"whsec_example", &format!("1700000000.{body}"))));
    load_vendor(STRIPE_SETTINGS)
        .parse_webhook(&build_headers(&[("stripe-signature", &header)]), body.as_bytes(), NOW)
        .unwrap()
        .remove(0)
}

#[test]
fn events_after_a_capture_or_cancel_agree_with_the_authorization() {
    let build_manual_intent = |status| {
        build_intent(status, json!({"capture_method": "manual", "amount_received": 500, "amount_capturable": 0}))
    };
    for (event, object, expected) in [
        ("payment_intent.succeeded", build_manual_intent("succeeded"), Some("succeeded")),
        ("payment_intent.canceled", build_manual_intent("canceled"), None),
        ("payment_intent.canceled", build_default_intent("canceled"), Some("declined")),
        ("payment_intent.created", build_default_intent("requires_payment_method"), None),
        ("payment_intent.payment_failed", build_default_intent("requires_payment_method"), Some("refused")),
        ("refund.failed", build_refund("failed", REFUND_ID), Some("declined")),
    ] {
        let webhook_event = parse_signed_event(event, object);
        assert_eq!(webhook_event.call_result.as_ref().map(get_evidence_label).as_deref(), expected, "{event}");
        assert!(webhook_event.operation_id.is_some());
    }
    let dispute = parse_signed_event(
        "charge.dispute.created",
        json!({"object": "dispute", "id": "dp_1", "payment_intent": "pi_1"}),
    );
    assert_eq!((dispute.vendor_transaction_id.as_deref(), dispute.call_result), (Some("pi_1"), None));
}

#[test]
fn event_from_the_other_mode_matches_nothing() {
    for (api_key, livemode, expected) in
        [("sk_live_1", false, false), ("rk_test_1", true, false), ("sk_live_1", true, true)]
    {
        let vendor = try_load_vendor(STRIPE_SETTINGS, &[("api_key", api_key)]).unwrap();
        let event = json!({"id": "evt_1", "type": "t", "livemode": livemode, "data": {"object": build_default_intent("succeeded")}});
        let signature = hex::encode(compute_hmac(b"whsec_example", &format!("1700000000.{event}")));
        let headers = build_headers(&[("stripe-signature", &format!("t=1700000000,v1={signature}"))]);
        let webhook_event = vendor.parse_webhook(&headers, event.to_string().as_bytes(), NOW).unwrap().remove(0);
        let matchable = [
            webhook_event.call_result.is_some(),
            webhook_event.operation_id.is_some(),
            webhook_event.vendor_transaction_id.is_some(),
        ];
        assert_eq!(matchable, [expected; 3], "{api_key} livemode={livemode}");
    }
}

#[test]
fn options_that_stripe_would_reject_fail_validation() {
    let future_usage = json!({"setup_future_usage": "off_session"});
    for (fields, expected) in [
        (json!({"vendor_options": future_usage}), Some("vendor_options")),
        (json!({"vendor_options": future_usage, "return_url": "https://shop.example"}), None),
        (json!({"vendor_options": {"statement_descriptor": "SHOP"}}), Some("vendor_options")),
    ] {
        assert_eq!(find_rejected_param(&load_vendor(STRIPE_SETTINGS), &build_payment(fields)), expected);
    }
}

#[test]
fn authorization_has_the_deadline_of_its_charge() {
    let (vendor, request) =
        (load_vendor(STRIPE_SETTINGS), build_payment(json!({"capture": false})).with_transaction_id("pi_1"));
    let charge = json!({"payment_method_details": {"type": "card", "card": {"capture_before": 1_700_000_000}}});
    let response = build_response(200, &build_intent("requires_capture", json!({"latest_charge": charge})));
    assert_eq!(parse_response(&vendor, &request, &response).capture_before, Some(NOW));
    assert_eq!(parse_lookup_response(&vendor, &request, &response).capture_before, Some(NOW));
    assert_eq!(
        vendor.connector.build_lookup_request(&request, None).unwrap().url.query(),
        Some("expand%5B%5D=latest_charge")
    );
}

#[test]
fn next_action_is_returned_except_for_off_session_authentication() {
    let vendor = load_vendor(STRIPE_SETTINGS);
    let parse_action = |return_url: Option<&str>, kind: &str, details: Value| {
        let request = build_payment(json!({"return_url": return_url})).with_transaction_id("pi_1");
        let body = build_intent("requires_action", json!({"next_action": {"type": kind, kind: details}}));
        parse_response(&vendor, &request, &build_response(200, &body))
    };
    assert_eq!(get_evidence_label(&parse_action(None, "use_stripe_sdk", json!({}))), "refused");
    assert_eq!(
        get_evidence_label(&parse_action(Some("https://shop.example"), "use_stripe_sdk", json!({}))),
        "action_required"
    );
    for (details, expected) in [
        (
            json!({"number": "30569309025904", "note": format!("4242 4242 4242 4242 {API_KEY}"), "client_secret": "x"}),
            json!({"number": "30569309025904", "note": "[card number] [secret]"}),
        ),
        (json!({"image": "x".repeat(5000), "expires_at": 7}), json!({"image": null, "expires_at": 7})),
        (json!({"items": vec!["x".repeat(100); 100]}), json!({})),
    ] {
        let Evidence::ActionRequired { action, .. } = parse_action(None, "oxxo_display_details", details).evidence
        else {
            panic!("expected ActionRequired")
        };
        assert_eq!((action.kind.as_str(), action.details), ("oxxo_display_details", expected));
    }
}

#[test]
fn intents_are_listed_where_search_is_unavailable() {
    let (vendor, mut request) = (load_vendor(STRIPE_SETTINGS), build_default_payment());
    request.maybe_sent_since = Some(NOW);
    let get_next_query = |status, body: Value| {
        let LookupResult::NextPage(cursor) =
            vendor.connector.parse_lookup_response(&request, &build_response(status, &body))
        else {
            panic!("expected NextPage for {body}")
        };
        vendor.connector.build_lookup_request(&request, Some(&cursor)).unwrap().url.query().unwrap().to_owned()
    };
    let first_query = get_next_query(400, json!({"error": {"message": "search feature unavailable for merchant"}}));
    assert_eq!(first_query, "created%5Bgte%5D=1699999940&limit=100&customer=cus_1");
    let page =
        json!({"object": "list", "data": [build_intent("succeeded", json!({"metadata": {}}))], "has_more": true});
    assert_eq!(get_next_query(200, page), first_query + "&starting_after=pi_1");
}

#[test]
fn unrepresentable_amount_is_in_the_detail() {
    let body = build_intent("succeeded", json!({"amount_received": 199_950, "currency": "isk"}));
    let call_result = parse_response(
        &load_vendor(STRIPE_SETTINGS),
        &build_default_payment().with_transaction_id("pi_1"),
        &build_response(200, &body),
    );
    assert_eq!(get_evidence_label(&call_result), "mismatch");
    assert!(call_result.detail.unwrap().contains("199950 isk"));
}

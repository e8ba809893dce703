//! Property tests: arbitrary input never causes a panic, unsanitized output or an unjustified terminal result.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::connectors::WebhookError;

const CARD_NUMBER: &str = "4242424242424242";
const FIELD_NAMES: &str = "id status amount currency error errors code message type object data payment refund metadata \
    payonce_id amount_received amount_money decline_code redirect_url resultCode pspReference errorCode errorType \
    refusalReason value has_more payments last_payment_error payment_intent";
const FIELD_VALUES: &str = "succeeded declined processing canceled requires_action requires_payment_method payment_intent \
    refund Authorised Refused COMPLETED FAILED received validation card_error invalid_request_error USD ISK \
    charge.updated payment_intent.payment_failed";

static VENDORS: LazyLock<[Vendor; 4]> = LazyLock::new(|| {
    [
        try_load_vendor(HTTP_SETTINGS, &[("webhook_secret", "whsec_example")]).unwrap(),
        load_vendor(STRIPE_SETTINGS),
        load_vendor(ADYEN_SETTINGS),
        load_square(),
    ]
});

/// Generates JSON from the vendors' field names and values, so that it passes the parsers' initial checks.
fn generate_vendor_json() -> impl Strategy<Value = Value> {
    let select_one = |choices: &'static str| select(choices.split_whitespace().collect::<Vec<_>>());
    let leaf = prop_oneof![
        6 => select_one(FIELD_VALUES).prop_map(Value::from),
        1 => select(vec![API_KEY, "card 4242424242424242", "a\0b"]).prop_map(Value::from),
        1 => any::<String>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<f64>().prop_map(Value::from),
    ];
    let members =
        move |inner| prop::collection::vec((select_one(FIELD_NAMES), inner), 0..30).prop_map(Value::from_iter);
    let nested = leaf.prop_recursive(2, 20, 10, move |inner| {
        prop_oneof![3 => members(inner.clone()), 1 => prop::collection::vec(inner, 0..3).prop_map(Value::from)]
    });
    members(nested.boxed())
}

fn generate_body() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![1 => any::<Vec<u8>>(), 4 => generate_vendor_json().prop_map(|json| json.to_string().into())]
}

fn is_sanitized(value: &impl std::fmt::Debug) -> bool {
    let debug_output = format!("{value:?}").replace("\\\\", "");
    ![API_KEY, CARD_NUMBER, "\\0"].iter().any(|forbidden| debug_output.contains(forbidden))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn any_response_produces_a_sanitized_result(status in select(vec![200u16, 201, 307, 400, 402, 404, 409, 422, 500]), body in generate_body()) {
        let response = Response::new(StatusCode::from_u16(status).unwrap(), HeaderMap::new(), body.into());
        let requests = [build_default_payment(), build_default_payment().with_transaction_id("v"), build_child(Kind::Capture), build_child(Kind::Refund)];
        for (vendor, request) in VENDORS.iter().flat_map(|vendor| requests.iter().map(move |request| (vendor, request))) {
            let (send_result, lookup_result) = (parse_response(vendor, request, &response), parse_lookup_response(vendor, request, &response));
            prop_assert!(is_sanitized(&send_result) && is_sanitized(&lookup_result), "{send_result:?} {lookup_result:?}");
            prop_assert!(get_evidence_label(&send_result) != "not_found" && get_evidence_label(&lookup_result) != "rejected");
            if matches!(status, 307 | 409 | 500) {
                prop_assert_eq!([get_evidence_label(&send_result), get_evidence_label(&lookup_result)], ["ambiguous"; 2]);
            }
        }
    }

    #[test]
    fn any_webhook_is_rejected_if_unsigned_and_sanitized_if_signed(body in generate_body(), invalid_signature in "[ -~]{0,80}") {
        let header_names = ["stripe-signature", "webhook-signature", "webhook-timestamp", "x-square-hmacsha256-signature"];
        for vendor in VENDORS.iter() {
            let unsigned = vendor.parse_webhook(&build_headers(&header_names.map(|name| (name, invalid_signature.as_str()))), &body, NOW);
            prop_assert_eq!(unsigned, Err(WebhookError::BadSignature));
        }
        let body = String::from_utf8_lossy(&body);
        let signature = hex::encode(compute_hmac(b"whsec_example", &format!("1700000000.{body}")));
        let stripe = format!("t=1700000000,v1={signature}");
        let signed = build_headers(&[(header_names[0], &stripe), (header_names[1], &signature), (header_names[2], "1700000000")]);
        for vendor in &VENDORS[..2] {
            let events = vendor.parse_webhook(&signed, body.as_bytes(), NOW);
            prop_assert!(events != Err(WebhookError::BadSignature) && is_sanitized(&events), "{events:?}");
        }
    }

    #[test]
    fn any_text_is_serialized_as_a_single_value(text in any::<String>()) {
        let request = build_payment(json!({"payment_method": text, "reference": text}));
        let body = build_json_body(&VENDORS[0], &request);
        prop_assert_eq!([&body["payment_method"], &body["reference"], &body["amount"]], [&json!(text), &json!(text), &json!(2000)]);
        let form = build_http_request(&VENDORS[1], &request).body;
        prop_assert_eq!(url::form_urlencoded::parse(&form).filter(|(_, value)| *value == text).count(), 2);
    }
}

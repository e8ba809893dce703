//! Conversion of amounts to and from each vendor's decimal places.

use super::*;

/// Returns the amount as serialized in the request body, or the name of the parameter that validation rejects.
fn serialize_amount(vendor: &Vendor, amount: i64, currency: &str) -> String {
    let request = build_payment(json!({"amount": amount, "currency": currency}));
    if let Some(param) = find_rejected_param(vendor, &request) {
        return param.into();
    }
    let body = build_http_request(vendor, &request).body;
    match serde_json::from_slice::<Value>(&body) {
        Ok(body) => body["amount"].get("value").unwrap_or(&body["amount"]).to_string(),
        Err(_) => url::form_urlencoded::parse(&body).find(|(name, _)| name == "amount").unwrap().1.into(),
    }
}

#[test]
fn amounts_are_converted_exactly_or_rejected() {
    let (stripe, adyen) = (load_vendor(STRIPE_SETTINGS), load_vendor(ADYEN_SETTINGS));
    for (amount, currency, expected_stripe, expected_adyen) in [
        (1999, "USD", "1999", "1999"),
        (500, "JPY", "500", "500"),
        (500, "ISK", "50000", "50000"),
        (500, "CLP", "500", "50000"),
        (1500, "IDR", "1500", "15"),
        (1550, "IDR", "1550", "amount"),
        (1500, "MGA", "15", "1500"),
        (1501, "MGA", "amount", "1501"),
        (5120, "KWD", "5120", "5120"),
        (5124, "KWD", "amount", "5124"),
        (500, "UGX", "currency", "500"),
        (500, "BIF", "500", "currency"),
        (Money::MAX_AMOUNT, "ISK", "amount", "99999999999900"),
    ] {
        assert_eq!(
            (serialize_amount(&stripe, amount, currency), serialize_amount(&adyen, amount, currency)),
            (expected_stripe.into(), expected_adyen.into())
        );
    }
}

#[test]
fn response_amounts_are_converted_to_minor_units() {
    let parse_money = |vendor: &Vendor, body: Value| match parse_response(
        vendor,
        &build_default_payment(),
        &build_response(200, &body),
    )
    .evidence
    {
        Evidence::Succeeded { money, .. } => money.map(|money| money.to_string()),
        evidence => panic!("expected Succeeded, got {evidence:?}"),
    };
    let (stripe, adyen) = (load_vendor(STRIPE_SETTINGS), load_vendor(ADYEN_SETTINGS));
    let build_intent = |units: i64, currency: &str| json!({"object": "payment_intent", "id": "pi_1", "status": "succeeded", "amount_received": units, "currency": currency});
    let build_authorised = |units: i64, currency: &str| json!({"resultCode": "Authorised", "pspReference": "P1", "amount": {"value": units, "currency": currency}});
    assert_eq!(parse_money(&stripe, build_intent(50000, "isk")).unwrap(), "500 ISK");
    assert_eq!(parse_money(&stripe, build_intent(15, "mga")).unwrap(), "15.00 MGA");
    assert_eq!(parse_money(&stripe, build_intent(50001, "isk")), None);
    assert_eq!(parse_money(&adyen, build_authorised(50000, "CLP")).unwrap(), "500 CLP");
    assert_eq!(parse_money(&adyen, build_authorised(15, "IDR")).unwrap(), "15.00 IDR");
    assert_eq!(parse_money(&adyen, build_authorised(i64::MAX, "IDR")), None);
}

#[test]
fn mapping_formats_and_parses_decimal_amounts() {
    let table = format!(
        "{HTTP_SETTINGS}[mapping]\namounts = 'decimal'\nexponents = {{ huf = 0 }}\ncurrencies = ['usd', 'HUF', 'KWD']"
    );
    let decimal_vendor = load_vendor(&table);
    let serialized = [(5, "USD"), (1250, "KWD"), (1500, "HUF"), (1550, "HUF"), (1, "EUR")]
        .map(|(amount, currency)| serialize_amount(&decimal_vendor, amount, currency));
    assert_eq!(serialized, ["\"0.05\"", "\"1.250\"", "\"15\"", "amount", "currency"]);
    assert_eq!(
        serialize_amount(&try_load_vendor(&table, &[("mapping.amounts", "decimal_number")]).unwrap(), 1999, "USD"),
        "19.99"
    );

    let build_result = |amount: Value| json!({"id": "v", "status": "succeeded", "amount": amount, "currency": "usd"});
    let matching_rows = [json!("20.00"), json!("20"), json!("20.0000"), json!(20), json!(20.0)]
        .map(|amount| (200, build_result(amount), "succeeded"));
    let mismatching_rows = [json!("20.001"), json!("2000"), json!("-20.00"), json!("2e1"), json!("20,00")]
        .map(|amount| (200, build_result(amount), "mismatch"));
    assert_evidence(
        parse_response,
        &decimal_vendor,
        &build_default_payment(),
        &[matching_rows, mismatching_rows].concat(),
    );
}

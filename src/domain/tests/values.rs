//! Value types: ids, card numbers, money, timestamps, event types and requests.

use super::*;

/// The test vectors were computed independently, with Python's `hmac` and `hashlib`.
#[test]
fn derived_ids_match_the_test_vectors() {
    let generator = IdGenerator::new(b"secret");
    let payment = generator.derive_id("shop", Kind::Payment, None, "order-1");
    assert_eq!(payment.to_public_id(Kind::Payment), "pay_358f28f20b8544879193bcbffd3a18d9");
    let refund = generator.derive_id("shop", Kind::Refund, Some(payment), "order-1");
    assert_eq!(refund.to_public_id(Kind::Refund), "ref_9fd2a785d6284efe921d33c268da109c");
    assert_eq!(ExceptionId(payment.derive_uuid("hold", 5)).to_string(), "exc_ff184c607710491f8d49cd2c151b9cb7");
    assert_eq!(OperationFixture::new(CAPABILITIES).get_operation().public_id(), "pay_00000000000000000000000000000001");
}

#[test]
fn id_parsing_ignores_case_and_surrounding_whitespace() {
    let id = build_origin(0xabc).id;
    let parse_as = |kind| OperationId::parse_as(&id.to_public_id(Kind::Refund), kind);
    assert_eq!([Kind::Refund, Kind::Payment].map(parse_as), [Some(id), None]);
    for kind in [Kind::Payment, Kind::Capture, Kind::Cancel, Kind::Refund] {
        assert_eq!(OperationId::parse(&format!(" {}\n", id.to_public_id(kind).to_uppercase())), Some((kind, id)));
    }
    let exception = ExceptionId(id.0);
    assert_eq!(format!(" {exception} ").to_uppercase().parse(), Ok(exception));
    for text in ["", "pay_", "pay_xyz", &exception.to_string()] {
        assert_eq!(OperationId::parse(text), None);
    }
    assert!(id.to_public_id(Kind::Payment).parse::<ExceptionId>().is_err());
}

#[test]
fn card_number_requires_a_valid_length_issuer_and_check_digit() {
    let cards = ["4242424242424242", " 4242-4242 4242\u{2011}4242\n", "378282246310005", "2223003122003222"];
    for text in cards.into_iter().chain(["4222222222222", "6205500000000000004", "5555555555554444"]) {
        assert!(card::is_number(text), "{text}");
    }
    let others = ["", "4242424242424241", "8415995487234108", "1111111111111117", "424242424242"];
    for text in others.into_iter().chain(["42424242424242424242", "4242424242424242x", "tok_4242424242424242"]) {
        assert!(!card::is_number(text), "{text}");
    }
}

#[test]
fn vendor_transaction_id_must_be_safe_in_a_url_path() {
    assert!(is_vendor_transaction_id("a.b") && is_vendor_transaction_id(&"a".repeat(255)));
    assert!(!["", "..", "a b", "é", &"a".repeat(256)].into_iter().any(is_vendor_transaction_id));
}

#[test]
fn card_numbers_are_masked_and_ids_are_not() {
    for (text, expected) in [
        ("é 4242 4242 4242 4242, é", "é [card number], é"),
        ("12 4242424242424242 12/30", "12 [card number] 12/30"),
        ("4242424242424242 378282246310005", "[card number] [card number]"),
        ("6 2 0 5 5 0 0 0 0 0 0 0 0 0 0 0 0 0 4", "[card number]"),
    ] {
        assert_eq!(card::redact(text), expected);
    }
    for text in ["ch4242424242424242", "4242424242424242ab", "4242424242424241"] {
        assert_eq!(card::redact(text), text);
    }
}

#[test]
fn money_is_formatted_with_the_decimal_places_of_its_currency() {
    for (amount, code, expected) in [
        (1999, " usd ", "19.99 USD"),
        (0, "EUR", "0.00 EUR"),
        (5, "EUR", "0.05 EUR"),
        (500, "JPY", "500 JPY"),
        (-1250, "KWD", "-1.250 KWD"),
    ] {
        assert_eq!(Money { amount, currency: code.parse().unwrap() }.to_string(), expected);
    }
    for code in ["", "US", "XAU", "XXX", "dollars"] {
        assert!(code.parse::<Currency>().is_err(), "{code}");
    }
}

#[test]
fn timestamps_use_rfc_3339_in_utc() {
    let time: Timestamp = " 2027-01-15T09:00:00.000250+01:00 ".parse().unwrap();
    assert_eq!((time.duration_since(START), START.duration_since(time)), (Duration::from_micros(250), Duration::ZERO));
    assert_eq!((time.to_string().as_str(), time.seconds()), ("2027-01-15T08:00:00.000250Z", 1_800_000_000));
    assert!("2027-01-15T09:00:00".parse::<Timestamp>().is_err());
}

#[test]
fn timestamp_arithmetic_saturates() {
    assert_eq!((START + Duration::MAX).to_string(), "9999-12-31T23:59:59.999999Z");
    assert_eq!(Ok(START - Duration::MAX), "1900-01-01T00:00:00Z".parse());
    assert_eq!((START - Duration::MAX, START - TICK), (Timestamp(0), Timestamp(START.0 - 1)));
}

#[test]
fn event_types_round_trip_and_four_are_operator_only() {
    assert_eq!(EventType::all().count(), 21);
    for kind in EventType::all() {
        assert_eq!(format!(" {kind} ").to_uppercase().parse(), Ok(kind));
    }
    let operator_only: Vec<_> =
        EventType::all().filter(|kind| kind.is_for_operators()).map(|kind| kind.to_string()).collect();
    assert_eq!(operator_only, ["exception.opened", "exception.resolved", "alert.opened", "alert.resolved"]);
    assert!("payment".parse::<EventType>().is_err());
}

#[test]
fn requests_are_compared_before_defaults_are_applied() {
    let wrap_request = |request| Request::Payment(Box::new(request));
    let (plain, explicit) =
        (wrap_request(build_request()), wrap_request(PaymentRequest { capture: Some(true), ..build_request() }));
    assert_eq!(plain.find_difference(&plain), None);
    assert_eq!(
        [plain.find_difference(&explicit), explicit.find_difference(&plain)],
        [(); 2].map(|()| Some("capture".into()))
    );
    let metadata = Metadata::from([("order".into(), "1".into())]);
    let with_metadata = wrap_request(PaymentRequest { metadata: metadata.clone(), ..build_request() });
    assert_eq!(
        (with_metadata.metadata(), plain.find_difference(&with_metadata).as_deref()),
        (&metadata, Some("metadata"))
    );
}

#[test]
fn operation_events_belong_to_the_app_and_exception_events_do_not() {
    let events = OperationFixture::with_exhausted_retries(CAPABILITIES).effects.events;
    assert_eq!(events.iter().map(|event| event.subject.app()).collect::<Vec<_>>(), [Some(&"shop".into()), None]);
}

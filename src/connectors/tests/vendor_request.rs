//! The conversion from an aggregate to a `VendorRequest`.

use super::*;
use crate::domain::{OperationId, Origin, PaymentAggregate, Step};

fn build_aggregate(overrides: Value) -> PaymentAggregate {
    let origin = Origin {
        id: OperationId::parse_as(PAYMENT_ID, Kind::Payment).unwrap(),
        app: "shop".into(),
        idempotency_key: None,
        traceparent: None,
        maybe_sent_since: None,
        restore_id: 0,
    };
    PaymentAggregate::new(&origin, build_payment_params(overrides), "acme".into(), NOW)
}

/// The other tests and the preview use samples, so a sample must produce the same bytes as an aggregate.
#[test]
fn aggregate_and_sample_produce_the_same_request() {
    let overrides = json!({"reference": "o1", "metadata": {"cart": "7"}, "capture": false});
    let aggregate = build_aggregate(overrides.clone());
    let requests = [VendorRequest::from(&aggregate), build_payment(overrides)];
    for settings in [HTTP_SETTINGS, STRIPE_SETTINGS, ADYEN_SETTINGS] {
        let [actual, expected] = requests.map(|request| load_vendor(settings).prepare_request(&request));
        assert!(actual.http_request.is_ok(), "{settings}");
        assert_eq!(actual.digest(), expected.digest(), "{settings}");
    }
    for step in [Step::Prepare, Step::Execute, Step::Void] {
        let [actual, expected] = requests.map(|request| request.derive_idempotency_key(step));
        assert_eq!(actual, expected);
    }
}

#[test]
fn fallback_uses_its_own_payment_method_customer_and_options() {
    for (options, expected_splits) in [(json!({"splits": [1]}), json!([1])), (Value::Null, Value::Null)] {
        let fallback = json!({"vendor": "other", "payment_method": "tok_2", "vendor_options": options});
        let mut aggregate =
            build_aggregate(json!({"vendor_options": {"transfer_group": "g"}, "fallbacks": [fallback]}));
        aggregate.payment.select_route(1);
        let body = build_json_body(&load_vendor(HTTP_SETTINGS), &VendorRequest::from(&aggregate));
        assert_eq!([&body["payment_method"], &body["splits"]], [&json!("tok_2"), &expected_splits]);
        assert_eq!([&body["customer"], &body["transfer_group"]], [&Value::Null; 2]);
    }
}

//! `vendor_options` on fallbacks, refunds and captures.

use super::*;
use crate::domain::{self, ChildRequest};

fn build_child_operation(
    payment_options: &Value,
    kind: Kind,
    amount: i64,
    options: Option<Value>,
) -> VendorRequest<'static> {
    let parent = build_payment(json!({"capture": kind == Kind::Refund, "vendor_options": payment_options}));
    VendorRequest {
        money: Money { amount, ..parent.money },
        is_partial: amount != parent.money.amount,
        options: options.and_then(|options| Box::leak(Box::new(options)).as_object()),
        ..parent.build_sample_child(kind)
    }
}

fn list_third_party_options() -> [(Vendor, Value); 4] {
    [
        (load_vendor(STRIPE_SETTINGS), json!({"transfer_data": {"destination": "acct_1"}})),
        (load_vendor(ADYEN_SETTINGS), json!({"splits": []})),
        (load_vendor(HTTP_SETTINGS), json!({"splits": []})),
        (
            load_vendor(&format!("{HTTP_SETTINGS}[mapping]\nthird_party_options = ['payee']")),
            json!({"payee": "seller"}),
        ),
    ]
}

#[test]
fn refunds_and_partial_captures_cannot_drop_a_transfer() {
    for (vendor, options) in list_third_party_options() {
        for (kind, amount, expected) in [
            (Kind::Refund, 2000, Some("vendor_options")),
            (Kind::Capture, 500, Some("vendor_options")),
            (Kind::Capture, 2000, None),
            (Kind::Cancel, 2000, None),
        ] {
            let request = build_child_operation(&options, kind, amount, None);
            assert_eq!(find_rejected_param(&vendor, &request), expected, "{options} {kind}");
            assert!(
                vendor.prepare_request(&request).http_request.is_ok(),
                "an operation that is already accepted must be sent"
            );
            assert_eq!(
                find_rejected_param(&vendor, &build_child_operation(&options, kind, amount, Some(json!({})))),
                None
            );
            assert_eq!(find_rejected_param(&vendor, &build_child_operation(&json!({}), kind, amount, None)), None);
        }
    }
}

#[test]
fn fallbacks_cannot_drop_a_transfer() {
    for (vendor, options) in list_third_party_options() {
        for (last_options, expected) in [(Value::Null, Some("fallbacks")), (json!({}), None)] {
            let fallbacks = [json!({}), last_options]
                .map(|options| json!({"vendor": "other", "payment_method": "tok_2", "vendor_options": options}));
            let request = build_payment(json!({"vendor_options": options, "fallbacks": fallbacks}));
            assert_eq!(find_rejected_param(&vendor, &request), expected, "{options}");
        }
    }
}

#[test]
fn each_operation_sends_only_its_own_options() {
    let payment_options = json!({"transfer_group": "g"});
    for (settings, kind, options, expected) in [
        (STRIPE_SETTINGS, Kind::Refund, json!({"reverse_transfer": true}), "&reverse_transfer=true"),
        (STRIPE_SETTINGS, Kind::Capture, json!({"transfer_data": {"amount": 9}}), "&transfer_data%5Bamount%5D=9"),
        (ADYEN_SETTINGS, Kind::Capture, json!({"splits": [1]}), r#""splits":[1]"#),
        (ADYEN_SETTINGS, Kind::Refund, json!({"splits": [1]}), r#""splits":[1]"#),
        (HTTP_SETTINGS, Kind::Refund, json!({"splits": [1]}), r#""splits":[1]"#),
    ] {
        let vendor = load_vendor(settings);
        let request = build_child_operation(&payment_options, kind, 500, Some(options.clone()));
        assert_eq!(find_rejected_param(&vendor, &request), None);
        let body = String::from_utf8(build_http_request(&vendor, &request).body.into()).unwrap();
        assert!(body.contains(expected) && !body.contains("transfer_group"), "{body}");
        for (kind, options) in [(kind, json!({"amount": 1})), (Kind::Cancel, options)] {
            let request = build_child_operation(&payment_options, kind, 2000, Some(options));
            assert_eq!(find_rejected_param(&vendor, &request), Some("vendor_options"));
        }
    }
}

#[test]
fn stored_requests_distinguish_absent_from_empty_options() {
    for stored in [json!({"amount": 5}), json!({"amount": 5, "vendor_options": {}})] {
        assert_eq!(json!(serde_json::from_value::<ChildRequest>(stored.clone()).unwrap()), stored);
    }
    let stored = json!({"vendor": "other", "payment_method": "tok_2", "customer": null});
    assert_eq!(json!(serde_json::from_value::<domain::Route>(stored.clone()).unwrap()), stored);
}

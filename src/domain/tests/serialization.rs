//! The JSON formats in the database. Later releases read existing rows, so give each new field a default and never
//! rename a serialized field.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::domain::circuit::{Circuit, FailureCounter, Health};

#[track_caller]
fn assert_json_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T, stored: &Value) {
    assert_eq!(&serde_json::to_value(value).unwrap(), stored);
    assert_eq!(&serde_json::from_str::<T>(&stored.to_string()).unwrap(), value);
}

#[test]
fn exception_deserializes() {
    let stored = json!({
        "id": "00000000-0000-0000-0000-000000000002", "reason": "resend_unsafe", "opened_at": 13, "assignee": "bob",
        "note": "Called.", "closure": {"at": 14, "resolution": "verdict", "operator": "ann"},
    });
    let expected = Exception {
        id: ExceptionId(Uuid::from_u128(2)),
        reason: Reason::ResendUnsafe,
        opened_at: Timestamp(13),
        assignee: Some("bob".into()),
        note: Some("Called.".into()),
        closure: Some(Closure { at: Timestamp(14), resolution: Resolution::Manual, operator: Some("ann".into()) }),
        vendor_transaction: None,
        resolving_operator: None,
    };
    assert_eq!(serde_json::from_value::<Exception>(stored).unwrap(), expected);
}

#[test]
fn default_request_fields_are_omitted() {
    assert_json_round_trip(&build_request(), &json!({"amount": 100, "currency": "USD", "payment_method": "tok"}));
    assert_json_round_trip(&ChildRequest::default(), &json!({}));
}

#[test]
fn requests_with_all_fields_round_trip() {
    let metadata = Metadata::from([("order".into(), "1".into())]);
    let payment = PaymentRequest {
        customer: Some("cus".into()),
        reference: Some("inv".into()),
        description: Some("Tea".into()),
        metadata: metadata.clone(),
        vendor: Some("acme".into()),
        capture: Some(false),
        return_url: Some("https://shop".into()),
        expires_at: Some(Timestamp(3)),
        priority: Some(Priority::Low),
        fallbacks: vec![Route {
            vendor: "spare".into(),
            payment_method: "tok2".into(),
            customer: Some("cus2".into()),
            vendor_options: None,
        }],
        vendor_options: [("mandate".into(), json!({"id": 1}))].into_iter().collect(),
        ..build_request()
    };
    let stored = json!({
        "amount": 100, "currency": "USD", "payment_method": "tok", "customer": "cus", "reference": "inv",
        "description": "Tea", "metadata": {"order": "1"}, "vendor": "acme", "capture": false,
        "return_url": "https://shop", "expires_at": 3, "priority": "low", "vendor_options": {"mandate": {"id": 1}},
        "fallbacks": [{"vendor": "spare", "payment_method": "tok2", "customer": "cus2"}],
    });
    assert_json_round_trip(&payment, &stored);
    assert_eq!(json!(Request::Payment(Box::new(payment))), stored);
    let refund = ChildRequest { amount: Some(5), reason: Some("Cold".into()), metadata, vendor_options: None };
    assert_json_round_trip(&refund, &json!({"amount": 5, "reason": "Cold", "metadata": {"order": "1"}}));
}

#[test]
fn attempt_with_all_fields_round_trips() {
    let attempt = Attempt {
        duration_ms: Some(12),
        http_status: Some(429),
        outcome: Some(Outcome::NotSent),
        operator: Some("ann".into()),
        detail: Some("Slow down.".into()),
        ..Attempt::new(1, AttemptKind::Send, "acme".into(), Step::Void, Timestamp(1))
    };
    let stored = json!({
        "number": 1, "kind": "send", "vendor": "acme", "step": "void", "started_at": 1, "duration_ms": 12,
        "http_status": 429, "outcome": "not_sent", "operator": "ann", "detail": "Slow down.",
    });
    assert_json_round_trip(&attempt, &stored);
}

#[test]
fn open_circuit_deserializes() {
    let (mut circuit, mut counter) = (Circuit::default(), FailureCounter::default());
    (0..3).for_each(|_| counter.record_call(build_origin(1).id, START, Health::Unreachable));
    circuit.observe_calls(&counter, START, Duration::ZERO);
    let streak = json!({"good_at": 0, "failed": [], "refusals": 0, "misconfigured": false});
    let phase = json!({"open": {"probe_at": START.0, "probes": 0}});
    let stored = json!({"phase": phase, "incident": "vendor_down", "streak": streak});
    assert_eq!(serde_json::from_value::<Circuit>(stored).unwrap(), circuit);
}

#[test]
fn call_result_round_trips_for_each_evidence_variant() {
    let decline = json!({"code": "stolen", "message": "No.", "advice": "never_retry"});
    let retryable_decline =
        Evidence::Refused { vendor_transaction_id: "v1".into(), decline: super::build_decline_details() };
    for (evidence, stored) in [
        (build_success(100), json!({"succeeded": {"vendor_id": "v1", "money": {"amount": 100, "currency": "USD"}}})),
        (build_declined(), json!({"declined": {"vendor_id": null, "decline": decline}})),
        (retryable_decline, json!({"refused": {"vendor_id": "v1", "decline": decline}})),
        (build_processing(), json!({"processing": {"vendor_id": "v1", "redirect_url": null}})),
        (Evidence::Prepared { vendor_transaction_id: "v1".into() }, json!({"prepared": {"vendor_id": "v1"}})),
        (build_rejected(), json!({"rejected": {"message": "No such token."}})),
        (UNREACHABLE, json!({"not_sent": "unreachable"})),
        (Evidence::Ambiguous, json!("ambiguous")),
        (Evidence::NotFound, json!("not_found")),
    ] {
        let call_result =
            json!({"evidence": stored, "http_status": null, "retry_after": null, "replayed": false, "detail": "Why."});
        assert_json_round_trip(&CallResult::with_detail(evidence, "Why."), &call_result);
    }
}

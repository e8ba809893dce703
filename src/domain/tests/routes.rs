//! Routing: fallbacks, and deploys that change the vendor.

use Evidence::Ambiguous;
use Purpose::{Lookup, Send};

use super::*;

#[test]
fn unreachable_vendor_triggers_a_fallback_with_backoff_after_each_round() {
    let mut fixture = create_payment_with_fallback(CAPABILITIES);
    fixture.run_call(UNREACHABLE);
    assert_eq!((&*fixture.get_state().routing.vendor, fixture.get_next_call()), ("spare", Some((Send, secs(0)))));
    assert_eq!(
        (fixture.get_operation().payer(), &*fixture.get_last_attempt().vendor),
        (Some(("tok2", Some("cus2"))), "acme")
    );
    fixture.run_call(Evidence::NotSent(NotSentReason::Setup));
    assert_eq!((&*fixture.get_state().routing.vendor, fixture.get_next_call()), ("acme", Some((Send, secs(1)))));
    assert_eq!(fixture.get_operation().payer(), Some(("tok", None)));
    fixture.run_call(Evidence::NotSent(NotSentReason::Throttled));
    assert_eq!(fixture.get_state().routing.route_index, 0);
}

#[test]
fn payment_does_not_fall_back_once_the_vendor_may_have_received_it() {
    let prepared = Evidence::Prepared { vendor_transaction_id: "v1".into() };
    for (capabilities, first) in [(NO_LOOKUP, Ambiguous), (TWO_STEP, Ambiguous), (TWO_STEP, prepared)] {
        let mut fixture = create_payment_with_fallback(capabilities);
        fixture.run_call(first);
        fixture.run_call(UNREACHABLE);
        fixture.apply(Input::Divert(1));
        assert_eq!(
            (&*fixture.get_state().routing.vendor, fixture.get_next_call().map(|(purpose, _)| purpose)),
            ("acme", Some(Send))
        );
    }
    assert!(!OperationFixture::new(CAPABILITIES).get_operation().can_fall_back());
}

#[test]
fn open_circuit_reroutes_only_between_calls_and_refunds_use_the_charged_vendor() {
    let mut fixture = create_payment_with_fallback(CAPABILITIES);
    let mut probing = fixture.clone();
    probing.try_start_call(DIGEST, true);
    assert!(!probing.get_operation().can_fall_back());
    fixture.apply(Input::Divert(2));
    assert_eq!(fixture.get_state().routing.route_index, 0);
    fixture.apply(Input::Divert(1));
    fixture.run_call(build_success(100));
    fixture.create_child(Kind::Refund, None).unwrap();
    assert_eq!((&*fixture.get_state().routing.vendor, fixture.get_operation().payer()), ("spare", None));
}

#[test]
fn a_changed_request_stops_sends_only_once_one_may_have_executed() {
    assert!(OperationFixture::after_responses(NO_LOOKUP, [UNREACHABLE]).try_start_call(DIGEST + 1, false).is_some());
    let mut fixture = OperationFixture::after_responses(NO_LOOKUP, [Ambiguous]);
    assert_eq!(
        (fixture.try_start_call(DIGEST + 1, false), fixture.get_exception_reason()),
        (None, Some(Reason::VendorChanged))
    );
}

#[test]
fn a_removed_vendor_opens_an_exception_when_a_call_is_due() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [Ambiguous]);
    fixture.apply(Input::VendorRemoved);
    assert_eq!(fixture.get_exception_reason(), None);
    for (delay, next_delay) in [(1, 300), (300, 600)] {
        fixture.cx.now = fixture.cx.now + secs(delay);
        fixture.apply(Input::VendorRemoved);
        assert_eq!(
            (fixture.get_exception_reason(), fixture.get_next_call()),
            (Some(Reason::VendorChanged), Some((Lookup, secs(next_delay))))
        );
    }
}

#[test]
fn an_unsent_payment_still_expires_after_sending_has_stopped() {
    let mut fixture = create_payment_with_fallback(CAPABILITIES);
    fixture.apply(Input::VendorRemoved);
    assert!(fixture.get_next_call().is_none() && !fixture.get_operation().can_fall_back());
    fixture.advance_past_deadline();
    assert_eq!((fixture.get_failure_code(), fixture.get_exception_reason()), (Some(FailureCode::Expired), None));
}

#[test]
fn retry_is_allowed_until_the_key_window_or_the_payment_expires() {
    let fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
    assert_eq!(
        fixture.get_operation().retry_until(CAPABILITIES),
        Some(START + CAPABILITIES.key_window - CAPABILITIES.timeout)
    );
    assert_eq!(
        OperationFixture::new(CAPABILITIES).get_operation().retry_until(CAPABILITIES),
        Some(fixture.get_state().expires_at)
    );
    let mut refund = OperationFixture::after_responses(CAPABILITIES, [build_success(100)]);
    refund.create_child(Kind::Refund, None).unwrap();
    assert_eq!(refund.get_operation().retry_until(CAPABILITIES), None);
}

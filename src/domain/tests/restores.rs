//! Operations whose sends a database restore lost must not execute a second time.

use Evidence::{Ambiguous, NotFound};
use Purpose::{Lookup, Send};

use super::*;

#[test]
fn a_restore_makes_open_operations_unknown_with_the_key_window_counted_from_creation() {
    for responses in [vec![], vec![UNREACHABLE, Ambiguous], vec![build_processing()]] {
        let mut fixture = OperationFixture::after_responses(CAPABILITIES, responses);
        let digest = fixture.get_state().sending.fingerprint.and_then(|fingerprint| fingerprint.digest);
        fixture.apply(RESTORED);
        let fingerprint =
            SendFingerprint { digest, first_sent_at: START, resend_until: START + CAPABILITIES.key_window };
        assert_eq!(
            (fixture.get_status(), fixture.get_state().sending.fingerprint, fixture.start_call().purpose),
            (Status::Unknown, Some(fingerprint), Lookup)
        );
    }
    let mut succeeded = OperationFixture::after_responses(CAPABILITIES, [build_success(100)]);
    succeeded.apply(RESTORED);
    assert_eq!((succeeded.get_status(), succeeded.get_state().version), (Status::Succeeded, 3));
}

#[test]
fn a_restore_never_fails_a_payment_as_unsent() {
    let mut fixture = OperationFixture::new(TWO_STEP);
    fixture.start_call();
    fixture.cx.now = START + Operation::DEFAULT_TTL + TICK;
    fixture.apply(RESTORED);
    assert_eq!(
        (fixture.get_status(), fixture.get_state().schedule.call, fixture.get_failure_code()),
        (Status::Unknown, None, None)
    );
}

#[test]
fn after_a_restore_a_payment_that_may_have_fallen_back_is_never_sent() {
    for in_flight in [false, true] {
        let mut fixture = create_payment_with_fallback(CAPABILITIES);
        if in_flight {
            fixture.start_call();
        }
        fixture.apply(RESTORED);
        fixture.apply(RESTORED);
        fixture.run_call(NotFound);
        assert_eq!(
            (fixture.get_exception_reason(), fixture.apply_action(Action::Retry)),
            (Some(Reason::ResendUnsafe), Err(TransitionError::ResendUnsafe))
        );
    }
    for (capabilities, first) in
        [(CAPABILITIES, Ambiguous), (TWO_STEP, Evidence::Prepared { vendor_transaction_id: "v1".into() })]
    {
        let mut already_sent = create_payment_with_fallback(capabilities);
        already_sent.run_call(first);
        already_sent.apply(RESTORED);
        already_sent.run_call(NotFound);
        assert_eq!(already_sent.start_call().purpose, Send);
    }
}

#[test]
fn result_of_a_call_lost_in_a_restore_is_still_applied() {
    let mut fixture = OperationFixture::new(CAPABILITIES);
    let lost_call = fixture.clone().start_call();
    fixture.apply(RESTORED);
    fixture.end_call(lost_call, build_success(100));
    assert_eq!(fixture.get_status(), Status::Succeeded);
}

#[test]
fn new_payment_after_a_restore_starts_with_a_lookup() {
    let mut fixture = OperationFixture::after_restore(CAPABILITIES);
    assert_eq!([fixture.run_call(NotFound).purpose, fixture.run_call(build_rejected()).purpose], [Lookup, Send]);
    assert_eq!(fixture.get_status(), Status::Unknown);
}

#[test]
fn new_payment_after_a_restore_is_sent_only_after_a_lookup_returns_not_found() {
    let mut fixture = OperationFixture::after_restore(CAPABILITIES);
    let calls = [Ambiguous, UNREACHABLE, NotFound, Ambiguous, Ambiguous, build_success(100)]
        .map(|response| fixture.run_call(response).purpose);
    // After its first send, the key window protects the payment like any other.
    assert_eq!(calls, [Lookup, Lookup, Lookup, Send, Lookup, Send]);

    let mut fixture = OperationFixture::after_restore(CAPABILITIES);
    fixture.cx.now = fixture.get_state().expires_at;
    fixture.run_call(Ambiguous);
    assert_eq!(fixture.get_exception_reason(), None);
    fixture.run_call(Ambiguous);
    assert_eq!((fixture.get_exception_reason(), fixture.get_state().sending.send_count), (Some(Reason::Expired), 0));
}

fn create_retry_with_two_fallbacks(capabilities: VendorCapabilities) -> OperationFixture {
    OperationFixture::with_request_after_restore(
        PaymentRequest {
            fallbacks: vec![build_fallback_route("spare"), build_fallback_route("last")],
            ..build_request()
        },
        capabilities,
    )
}

/// Runs a payment retried after a restore until no call is scheduled. The vendor at `charged_route` has the lost
/// payment, and every second lookup fails.
fn run_vendor_search(
    vendors: [VendorCapabilities; 3],
    charged_route: Option<usize>,
    fallbacks_checked: bool,
) -> OperationFixture {
    let mut fixture = create_retry_with_two_fallbacks(vendors[0]);
    for is_flaky in [true, false].repeat(10) {
        let route = fixture.get_state().routing.route_index;
        fixture.cx = TransitionContext { capabilities: vendors[route], fallbacks_checked, ..fixture.cx };
        let Some(call) = fixture.get_state().schedule.next_call.and_then(|_| fixture.try_start_call(DIGEST, false))
        else {
            continue;
        };
        assert!(
            call.purpose == Lookup || (route, charged_route.unwrap_or(0)) == (0, 0),
            "the send would charge a second time"
        );
        let evidence = match call.purpose {
            Lookup if is_flaky => UNREACHABLE,
            Lookup if charged_route != Some(route) => NotFound,
            Lookup | Send => build_success(100),
        };
        fixture.end_call(call, evidence);
    }
    fixture
}

#[test]
fn retry_after_a_restore_uses_the_vendor_with_the_lost_payment_or_else_the_primary() {
    for first in [CAPABILITIES, NO_LOOKUP] {
        for charged_route in [None, Some(0), Some(1), Some(2)] {
            let fixture = run_vendor_search([first, CAPABILITIES, CAPABILITIES], charged_route, false);
            assert_eq!(
                (fixture.get_status(), fixture.get_state().routing.route_index),
                (Status::Succeeded, charged_route.unwrap_or(0))
            );
        }
    }
}

#[test]
fn fallback_without_lookup_blocks_a_retry_after_a_restore_unless_fallbacks_are_checked() {
    for charged_route in [None, Some(1), Some(2)] {
        let mut fixture = run_vendor_search([TWO_STEP, NO_LOOKUP, CAPABILITIES], charged_route, false);
        assert_eq!(
            (fixture.get_exception_reason(), fixture.get_state().routing.route_index, fixture.get_state().routing.step),
            (Some(Reason::ResendUnsafe), 1, Step::Execute)
        );
        assert_eq!(fixture.apply_action(Action::Retry), Err(TransitionError::ResendUnsafe));
        fixture.receive_webhook(build_success(100));
        assert_eq!((fixture.get_status(), fixture.get_exception_reason()), (Status::Succeeded, None));
    }
    for charged_route in [None, Some(2)] {
        let fixture = run_vendor_search([CAPABILITIES, NO_LOOKUP, CAPABILITIES], charged_route, true);
        assert_eq!(
            (fixture.get_status(), fixture.get_state().routing.route_index),
            (Status::Succeeded, charged_route.unwrap_or(0))
        );
    }
}

#[test]
fn retry_after_a_restore_queries_each_vendor_once_even_after_expiry() {
    let mut fixture = create_retry_with_two_fallbacks(CAPABILITIES);
    let mut late = fixture.clone();
    let calls = [NotFound, NotFound, NotFound, UNREACHABLE, NotFound, build_success(100)]
        .map(|response| fixture.run_call(response).purpose);
    assert_eq!(calls, [Lookup, Lookup, Lookup, Send, Lookup, Send]);

    late.cx.now = late.get_state().expires_at + TICK;
    assert_eq!([(); 3].map(|()| late.run_call(NotFound).purpose), [Lookup; 3]);
    assert_eq!((late.try_start_call(DIGEST, false), late.get_exception_reason()), (None, Some(Reason::Expired)));
}

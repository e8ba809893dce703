//! Refunds, captures, cancels and authorizations.

use Evidence::{Ambiguous, NotFound};
use Kind::{Cancel, Capture, Refund};

use super::*;

fn create_charged_payment() -> OperationFixture {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [build_success(100)]);
    fixture.take_events();
    fixture
}

fn create_authorized_payment() -> OperationFixture {
    let mut fixture =
        OperationFixture::with_request(PaymentRequest { capture: Some(false), ..build_request() }, CAPABILITIES);
    fixture.run_call(UNREACHABLE);
    fixture.run_call(build_success(100));
    assert_eq!(fixture.take_events(), ["payment.requires_action"]);
    fixture
}

/// Returns the captured, refunded and reserved amounts.
fn get_totals(fixture: &OperationFixture) -> [i64; 3] {
    let balance = fixture.aggregate.payment.state.balance;
    [balance.captured, balance.refunded, balance.reserved]
}

/// Delivers conflicting `evidence` for the current operation, and resolves the exception to match it.
fn apply_correction(fixture: &mut OperationFixture, evidence: Evidence) -> Result<(), TransitionError> {
    fixture.receive_webhook(evidence.clone());
    fixture.take_events();
    fixture.resolve_exception(evidence.clone(), build_resolution(evidence != build_declined()))
}

#[test]
fn refund_reserves_its_amount_until_it_is_final() {
    for (evidence, expected_totals) in [(build_success(30), [100, 30, 0]), (build_declined(), [100, 0, 0])] {
        let mut fixture = create_charged_payment();
        fixture.create_child(Refund, Some(30)).unwrap();
        fixture.run_call(Ambiguous);
        assert_eq!(get_totals(&fixture), [100, 0, 30]);
        assert_eq!(
            fixture.clone().create_child(Refund, Some(71)),
            Err(TransitionError::AmountTooLarge { available: 70 })
        );
        fixture.run_call(evidence);
        assert_eq!((get_totals(&fixture), fixture.aggregate.payment.status()), (expected_totals, Status::Succeeded));
        assert_eq!(fixture.aggregate.payment.state.version, 3 + fixture.get_state().version);
        assert_eq!(fixture.aggregate.into_operation().intent.kind, Refund);
    }
}

#[test]
fn refund_defaults_to_the_refundable_amount_and_cannot_exceed_it() {
    let mut fixture = create_charged_payment();
    for amount in [0, -1] {
        assert!(is_invalid_state(fixture.create_child(Refund, Some(amount))));
    }
    fixture.create_child(Refund, Some(1)).unwrap();
    fixture.run_call(build_success(1));
    fixture.create_child(Refund, None).unwrap();
    assert_eq!((fixture.get_operation().intent.money, get_totals(&fixture)), (usd(99), [100, 1, 99]));
    assert_eq!(fixture.create_child(Refund, None), Err(TransitionError::AmountTooLarge { available: 0 }));
}

#[test]
fn expired_unsent_refund_opens_an_exception_and_can_be_retried() {
    let mut fixture = create_charged_payment();
    fixture.create_child(Refund, None).unwrap();
    fixture.advance_past_deadline();
    assert_eq!(
        (fixture.get_status(), fixture.get_exception_reason(), get_totals(&fixture)),
        (Status::Pending, Some(Reason::Expired), [100, 0, 100])
    );
    fixture.apply_action(Action::Retry).unwrap();
    assert_eq!(fixture.get_operation().deadline(), Some(fixture.cx.now + Operation::DEFAULT_TTL));
}

#[test]
fn underpaid_refund_releases_the_rest_of_its_reservation() {
    let mut fixture = create_charged_payment();
    fixture.create_child(Refund, Some(50)).unwrap();
    fixture.run_call(build_success(20));
    fixture.resolve_exception(build_success(20), build_resolution(true)).unwrap();
    assert_eq!(get_totals(&fixture), [100, 20, 0]);
    apply_correction(&mut fixture, build_declined()).unwrap();
    assert_eq!(get_totals(&fixture), [100, 0, 0]);
}

#[test]
fn correction_cannot_make_refunds_exceed_the_captured_amount() {
    let mut fixture = create_charged_payment();
    fixture.create_child(Refund, Some(60)).unwrap();
    fixture.run_call(build_declined());
    let failed = fixture.aggregate.child.clone();
    fixture.create_child(Refund, Some(60)).unwrap();
    fixture.aggregate.child = failed;
    assert_eq!(
        apply_correction(&mut fixture, build_success(60)),
        Err(TransitionError::AmountTooLarge { available: 40 })
    );
    fixture.aggregate.child = None;
    assert!(is_invalid_state(apply_correction(&mut fixture, build_declined())));
    assert_eq!(get_totals(&fixture), [100, 0, 60]);
}

#[test]
fn child_operation_requires_a_compatible_payment_state() {
    let mut sending = OperationFixture::new(CAPABILITIES);
    sending.start_call();
    let mut without_transaction_id = OperationFixture::with_exhausted_retries(CAPABILITIES);
    without_transaction_id.resolve_exception(NotFound, build_resolution(true)).unwrap();
    let mut capturing = create_authorized_payment();
    capturing.create_child(Capture, None).unwrap();
    for (fixture, allowed) in [
        (OperationFixture::new(CAPABILITIES), &[Cancel][..]),
        (sending, &[]),
        (OperationFixture::after_responses(CAPABILITIES, [build_processing()]), &[]),
        (OperationFixture::after_responses(CAPABILITIES, [build_declined()]), &[]),
        (create_charged_payment(), &[Refund]),
        (without_transaction_id, &[]),
        (create_authorized_payment(), &[Capture, Cancel]),
        (capturing, &[]),
    ] {
        for kind in [Capture, Cancel, Refund] {
            let result = fixture
                .aggregate
                .create_child(&build_origin(9), kind, ChildRequest::default(), fixture.cx.now)
                .map(drop);
            assert_eq!(is_invalid_state(result), !allowed.contains(&kind), "{kind} of {:?}", fixture.aggregate);
        }
    }
}

#[test]
fn unsent_payment_is_canceled_without_a_vendor_call() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [UNREACHABLE]);
    assert_eq!(fixture.create_child(Cancel, Some(99)), Err(TransitionError::PartialCancel));
    fixture.create_child(Cancel, None).unwrap();
    assert_eq!(fixture.take_events(), ["payment.failed", "cancel.succeeded"]);
    assert_eq!(fixture.get_next_call(), None);
    fixture.aggregate.child = None;
    assert_eq!(
        (fixture.get_failure_code(), fixture.get_next_call(), fixture.get_operation().deadline()),
        (Some(FailureCode::Canceled), None, None)
    );
}

#[test]
fn authorized_payment_succeeds_when_its_capture_succeeds() {
    let mut fixture = create_authorized_payment();
    assert_eq!(
        (fixture.get_status(), fixture.get_operation().next_action()),
        (Status::Pending, Some(NextAction::Capture))
    );
    assert_eq!(fixture.create_child(Capture, Some(101)), Err(TransitionError::AmountTooLarge { available: 100 }));
    fixture.create_child(Capture, Some(80)).unwrap();
    assert_eq!((fixture.aggregate.payment.status(), fixture.aggregate.payment.next_action()), (Status::Pending, None));
    fixture.run_call(Ambiguous);
    assert_eq!((get_totals(&fixture), fixture.aggregate.payment.deadline()), ([0, 0, 0], None));
    fixture.run_call(build_success(80));
    assert_eq!(fixture.take_events(), ["capture.unknown", "payment.unknown", "capture.succeeded", "payment.succeeded"]);
    assert_eq!((get_totals(&fixture), &fixture.aggregate.payment.state.failure), ([80, 0, 0], &None));
}

#[test]
fn declined_capture_keeps_the_authorization_and_cancel_fails_the_payment() {
    let mut fixture = create_authorized_payment();
    fixture.create_child(Capture, None).unwrap();
    fixture.run_call(build_declined());
    fixture.create_child(Cancel, None).unwrap();
    fixture.run_call(build_success(100));
    assert_eq!(
        fixture.take_events(),
        ["capture.failed", "payment.requires_action", "cancel.succeeded", "payment.failed"]
    );
    fixture.aggregate.child = None;
    assert_eq!((fixture.get_failure_code(), get_totals(&fixture)), (Some(FailureCode::Canceled), [0, 0, 0]));
}

#[test]
fn expired_authorization_is_canceled_and_a_declined_cancel_is_retried_after_24_hours() {
    let mut fixture = create_authorized_payment();
    fixture.cx.now = START + secs(1) + CAPABILITIES.authorization_window;
    assert_eq!(
        (fixture.get_operation().deadline(), fixture.aggregate.create_expiry_cancel(fixture.cx.now, 0)),
        (Some(fixture.cx.now), None)
    );
    assert_eq!(fixture.clone().create_child(Capture, None), Ok(()));
    fixture.cx.now = fixture.cx.now + TICK;
    assert!(is_invalid_state(fixture.create_child(Capture, None)));
    assert_eq!(fixture.clone().create_child(Cancel, None), Ok(()));

    fixture.aggregate = fixture.aggregate.create_expiry_cancel(fixture.cx.now, 0).unwrap();
    fixture.aggregate.schedule_first_call(fixture.cx, &mut fixture.effects).unwrap();
    let request = ChildRequest { reason: Some("The authorization ran out.".into()), ..Default::default() };
    assert_eq!(
        (fixture.get_operation().intent.money, &fixture.get_operation().intent.request),
        (usd(100), &Request::Child(request))
    );
    fixture.run_call(build_declined());
    assert_eq!(fixture.get_exception_reason(), Some(Reason::AuthorizationNotReleased));
    let retry_at = fixture.cx.now + Duration::from_hours(24);
    assert_eq!(
        (fixture.aggregate.payment.deadline(), fixture.aggregate.create_expiry_cancel(retry_at + TICK, 0)),
        (Some(retry_at), None)
    );
    let first = fixture.aggregate.child.take().unwrap();
    assert_ne!(fixture.aggregate.create_expiry_cancel(retry_at + TICK, 0).unwrap().operation().id(), first.id());
}

#[test]
fn partial_authorization_is_canceled_for_the_authorized_amount() {
    let mut fixture =
        OperationFixture::with_request(PaymentRequest { capture: Some(false), ..build_request() }, CAPABILITIES);
    fixture.run_call(build_success(60));
    fixture.resolve_exception(build_success(60), build_resolution(true)).unwrap();
    assert_eq!(
        fixture
            .aggregate
            .create_expiry_cancel(START + CAPABILITIES.authorization_window + TICK, 0)
            .unwrap()
            .operation()
            .intent
            .money,
        usd(60)
    );
}

#[test]
fn capture_must_be_corrected_before_its_authorization() {
    let mut fixture = create_authorized_payment();
    fixture.create_child(Capture, None).unwrap();
    fixture.run_call(build_success(100));
    let mut payment = fixture.clone();
    payment.aggregate.child = None;
    assert!(is_invalid_state(apply_correction(&mut payment, build_declined())));
    apply_correction(&mut fixture, build_declined()).unwrap();
    assert_eq!(
        fixture.take_events(),
        ["capture.corrected", "exception.resolved", "payment.corrected", "payment.requires_action"]
    );
    let capture = fixture.aggregate.child.take();
    assert_eq!((get_totals(&fixture), fixture.get_state().finalized_at), ([0, 0, 0], None));
    apply_correction(&mut fixture, build_declined()).unwrap();
    assert_eq!((fixture.get_status(), fixture.get_state().balance.authorization), (Status::Failed, None));
    fixture.aggregate.child = capture;
    assert!(is_invalid_state(apply_correction(&mut fixture, build_success(100))));
}

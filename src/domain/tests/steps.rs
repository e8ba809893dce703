//! Two-step vendors: the prepare, execute and void steps.

use Evidence::{Ambiguous, NotFound};
use Purpose::{Lookup, Send};

use super::*;

fn build_prepared() -> Evidence {
    Evidence::Prepared { vendor_transaction_id: "v1".into() }
}

fn build_retryable_decline() -> Evidence {
    Evidence::Refused { vendor_transaction_id: "v1".into(), decline: build_decline_details() }
}

fn build_voided() -> Evidence {
    Evidence::Declined { vendor_transaction_id: Some("v1".into()), decline: Decline::default() }
}

fn build_redirect() -> Evidence {
    Evidence::Processing { vendor_transaction_id: Some("v1".into()), redirect_url: Some("https://bank".into()) }
}

fn create_redirected_payment(capabilities: VendorCapabilities) -> OperationFixture {
    let mut fixture = OperationFixture::with_request(
        PaymentRequest { return_url: Some("https://shop".into()), ..build_request() },
        capabilities,
    );
    if capabilities.two_step {
        fixture.run_call(build_prepared());
    }
    fixture.run_call(build_redirect());
    fixture
}

#[test]
fn each_step_has_its_own_key_digest_and_send_count() {
    let mut fixture = OperationFixture::new(TWO_STEP);
    let keys = [Step::Prepare, Step::Execute, Step::Void].map(|step| fixture.get_operation().vendor_key(step));
    assert_eq!(keys, ["-prepare", "", "-void"].map(|suffix| format!("00000000-0000-0000-0000-000000000001{suffix}")));
    assert_eq!([fixture.run_call(Ambiguous).step, fixture.run_call(build_prepared()).step], [Step::Prepare; 2]);
    assert_eq!(
        (fixture.get_state().sending.send_count, fixture.get_state().sending.fingerprint, fixture.get_next_call()),
        (0, None, Some((Send, secs(0))))
    );
    assert!(fixture.get_operation().is_unsent());
    let call = fixture.try_start_call(DIGEST + 1, false).unwrap();
    fixture.end_call(call, Ambiguous);
    assert_eq!((call.step, fixture.get_status()), (Step::Execute, Status::Unknown));
}

#[test]
fn prepare_is_retried_after_the_key_window_and_the_first_transaction_id_is_kept() {
    let mut fixture = OperationFixture::new(VendorCapabilities { key_window: secs(0), ..TWO_STEP });
    let stale = fixture.start_call();
    fixture.advance_past_deadline();
    let current = fixture.start_call();
    fixture.end_call(stale, build_prepared());
    fixture.end_call(current, Evidence::Prepared { vendor_transaction_id: "v2".into() });
    assert_eq!(
        (fixture.get_state().routing.vendor_transaction_id.as_deref(), fixture.get_state().sending.send_count),
        (Some("v1"), 0)
    );
    assert_eq!((fixture.start_call().step, fixture.get_status()), (Step::Execute, Status::Pending));
}

#[test]
fn prepared_evidence_is_ignored_outside_the_prepare_step() {
    let mut canceled = OperationFixture::after_responses(TWO_STEP, [Ambiguous]);
    canceled.create_child(Kind::Cancel, None).unwrap();
    canceled.aggregate.child = None;
    for mut fixture in [OperationFixture::new(CAPABILITIES), canceled] {
        fixture.receive_webhook(build_prepared());
        assert_eq!(fixture.get_state().routing.vendor_transaction_id, None);
    }
}

#[test]
fn exhausted_prepare_retries_do_not_fail_the_payment_before_expiry() {
    let mut fixture = OperationFixture::new(TWO_STEP);
    fixture.cx.policy.max_attempts = 1;
    let call = fixture.start_call();
    fixture.cx.now = START + Operation::DEFAULT_TTL;
    fixture.end_call(call, Ambiguous);
    assert_eq!(
        (fixture.get_status(), fixture.get_exception_reason()),
        (Status::Pending, Some(Reason::RetriesExhausted))
    );
}

#[test]
fn retryable_decline_fails_the_payment_only_after_the_void() {
    let mut fixture = OperationFixture::after_responses(TWO_STEP, [build_prepared(), build_retryable_decline()]);
    assert_eq!(fixture.get_operation().deadline(), Some(START + Duration::from_hours(4)));
    for (evidence, purpose) in
        [(build_rejected(), Send), (build_retryable_decline(), Lookup), (Ambiguous, Send), (NotFound, Lookup)]
    {
        let call = fixture.run_call(evidence);
        assert_eq!(
            (call.purpose, call.step, fixture.get_status(), fixture.get_exception_reason()),
            (purpose, Step::Void, Status::Pending, None)
        );
    }
    assert_eq!(fixture.get_state().sending.send_count, 2);
    fixture.run_call(build_voided());
    assert_eq!(fixture.get_status(), Status::Failed);
    assert_eq!(fixture.get_state().failure.as_ref().unwrap().decline_code.as_deref(), Some("stolen"));
}

#[test]
fn success_or_processing_takes_precedence_over_a_late_void() {
    let fixture =
        OperationFixture::after_responses(TWO_STEP, [build_prepared(), build_retryable_decline(), build_success(100)]);
    assert_eq!((fixture.get_status(), fixture.get_failure_code()), (Status::Succeeded, None));
    let mut fixture =
        OperationFixture::after_responses(TWO_STEP, [build_prepared(), build_retryable_decline(), build_processing()]);
    assert_eq!(fixture.get_state().routing.step, Step::Void, "the response to a void may be a replay");
    fixture.run_call(build_processing());
    assert_eq!(
        (fixture.get_state().routing.step, fixture.get_failure_code(), fixture.get_queue_class()),
        (Step::Execute, None, Some(QueueClass::Polling))
    );
}

#[test]
fn retryable_decline_is_ignored_after_a_terminal_result() {
    for (evidence, reason) in
        [(build_success(100), None), (build_voided(), None), (build_success(99), Some(Reason::Mismatch))]
    {
        let mut fixture = OperationFixture::after_responses(TWO_STEP, [build_prepared(), evidence]);
        fixture.receive_webhook(build_retryable_decline());
        assert_eq!((fixture.get_state().routing.step, fixture.get_exception_reason()), (Step::Execute, reason));
    }
}

#[test]
fn retryable_decline_contradicts_only_a_manual_success() {
    for (succeeded, reason) in [(true, Some(Reason::Contradiction)), (false, None)] {
        let mut fixture = OperationFixture::after_responses(
            VendorCapabilities { key_window: secs(0), ..TWO_STEP },
            [build_prepared(), Ambiguous, NotFound],
        );
        fixture.resolve_exception(NotFound, build_resolution(succeeded)).unwrap();
        fixture.cx.now = START + Operation::DEFAULT_TTL + TICK;
        fixture.run_call(NotFound);
        fixture.run_call(build_retryable_decline());
        assert_eq!(
            (fixture.get_exception_reason(), fixture.get_state().routing.step, fixture.get_next_call().is_some()),
            (reason, Step::Execute, !succeeded)
        );
    }
}

#[test]
fn correction_based_on_a_retryable_decline_is_still_polled() {
    let mut fixture = OperationFixture::after_responses(
        VendorCapabilities { key_window: secs(0), ..TWO_STEP },
        [build_prepared(), Ambiguous, NotFound],
    );
    fixture.resolve_exception(NotFound, build_resolution(true)).unwrap();
    fixture.run_call(build_retryable_decline());
    fixture.resolve_exception(build_retryable_decline(), build_resolution(false)).unwrap();
    fixture.run_call(build_success(100));
    assert_eq!((fixture.get_status(), fixture.get_exception_reason()), (Status::Failed, Some(Reason::Contradiction)));
}

#[test]
fn payment_is_voided_after_the_redirect_window() {
    let mut fixture = create_redirected_payment(TWO_STEP);
    assert_eq!(fixture.get_operation().deadline(), Some(START + CAPABILITIES.redirect_window));
    let mut extended = fixture.clone();
    fixture.advance_past_deadline();
    (extended.cx.now, extended.cx.capabilities.redirect_window) = (fixture.cx.now, CAPABILITIES.redirect_window + TICK);
    extended.apply(Input::Deadline);
    assert_eq!(extended.get_state().routing.step, Step::Execute);
    fixture.receive_webhook(build_redirect());
    assert_eq!((fixture.get_operation().next_action(), fixture.run_call(build_voided()).step), (None, Step::Void));
    assert_eq!((fixture.get_status(), fixture.get_failure_code()), (Status::Failed, Some(FailureCode::Canceled)));
}

#[test]
fn deadline_is_max_processing_without_a_void_step_or_a_redirect() {
    for fixture in [
        create_redirected_payment(NO_LOOKUP),
        OperationFixture::after_responses(TWO_STEP, [build_prepared(), build_processing()]),
    ] {
        assert_eq!(fixture.get_operation().deadline(), Some(START + CAPABILITIES.max_processing));
    }
}

#[test]
fn expired_unknown_payment_is_voided_to_confirm_its_failure() {
    let mut fixture = OperationFixture::after_responses(TWO_STEP, [build_prepared()]);
    fixture.cx.policy.max_attempts = 1;
    fixture.run_call(Ambiguous);
    fixture.run_call(NotFound);
    fixture.cx.now = START + Operation::DEFAULT_TTL + TICK;
    fixture.run_call(Ambiguous);
    assert_eq!(
        (fixture.get_state().routing.step, fixture.get_exception_reason()),
        (Step::Execute, Some(Reason::RetriesExhausted))
    );
    fixture.run_call(NotFound);
    assert_eq!(fixture.run_call(build_voided()).step, Step::Void);
    assert_eq!(
        (fixture.get_status(), fixture.get_failure_code(), fixture.get_exception_reason()),
        (Status::Failed, Some(FailureCode::Expired), None)
    );
}

#[test]
fn a_payment_that_the_vendor_is_processing_is_not_voided() {
    let mut fixture = OperationFixture::after_responses(TWO_STEP, [build_prepared(), build_processing()]);
    fixture.cx.now = START + Operation::DEFAULT_TTL + TICK;
    fixture.run_call(NotFound);
    assert_eq!(
        (fixture.get_state().routing.step, fixture.get_queue_class()),
        (Step::Execute, Some(QueueClass::Polling))
    );
}

#[test]
fn void_continues_after_expiry_and_the_key_window_and_can_be_retried() {
    let mut fixture = OperationFixture::after_responses(
        VendorCapabilities { key_window: secs(0), ..TWO_STEP },
        [build_prepared(), Ambiguous],
    );
    fixture.cx.now = START + Operation::DEFAULT_TTL;
    fixture.run_call(NotFound);
    assert_eq!(fixture.get_state().routing.step, Step::Execute);
    fixture.run_call(NotFound);
    let purposes = [Ambiguous, NotFound, Ambiguous].map(|evidence| fixture.run_call(evidence).purpose);
    assert_eq!((purposes, fixture.get_state().routing.step), ([Send, Lookup, Send], Step::Void));
    fixture.advance_past_deadline();
    fixture.apply_action(Action::Retry).unwrap();
    assert_eq!(fixture.get_operation().deadline(), Some(fixture.cx.now + Duration::from_hours(4)));
}

#[test]
fn resend_deadline_after_a_restore_also_applies_to_the_next_step() {
    let mut fixture = OperationFixture::new(TWO_STEP);
    fixture.apply(RESTORED);
    fixture.run_call(NotFound);
    fixture.run_call(build_prepared());
    let fingerprint =
        SendFingerprint { digest: None, first_sent_at: START, resend_until: START + CAPABILITIES.key_window };
    assert_eq!(fixture.get_state().sending.fingerprint, Some(fingerprint));
    fixture.run_call(build_retryable_decline());
    assert_eq!(fixture.get_state().sending.fingerprint, None);
}

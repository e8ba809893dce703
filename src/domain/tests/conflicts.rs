//! Vendor results that conflict with the stored state, and the resolutions that they allow.

use super::*;

fn build_provisional_failure() -> Evidence {
    Evidence::ProvisionalFailure { decline: build_decline_details() }
}

fn build_recovery() -> Evidence {
    Evidence::Recovered { vendor_transaction_id: "v2".into(), money: Some(usd(100)) }
}

fn is_vendor_conflict(result: Result<(), TransitionError>) -> bool {
    matches!(result, Err(TransitionError::VendorDisagrees { .. }))
}

fn get_conflicting_transaction(fixture: &OperationFixture) -> VendorTransaction {
    fixture.get_state().exception.as_ref().unwrap().vendor_transaction.clone().unwrap()
}

#[test]
fn provisional_failure_never_fails_the_operation_and_only_recovery_resolves_it() {
    for (first, status) in [(build_success(100), Status::Succeeded), (build_processing(), Status::Unknown)] {
        let mut fixture = OperationFixture::after_responses(NO_LOOKUP, [first]);
        fixture.receive_webhook(build_provisional_failure());
        assert_eq!((fixture.get_status(), fixture.get_exception_reason()), (status, Some(Reason::ProvisionalFailure)));
        fixture.receive_webhook(build_success(100));
        assert_eq!(
            (fixture.get_status(), fixture.get_exception_reason()),
            (Status::Succeeded, Some(Reason::ProvisionalFailure))
        );
        assert!(is_vendor_conflict(fixture.resolve_exception(Evidence::NotFound, build_resolution(false))));
        fixture.receive_webhook(build_recovery());
        assert_eq!(
            (fixture.get_status(), fixture.get_exception_reason(), fixture.get_state().balance.captured),
            (Status::Succeeded, None, 100)
        );
    }
}

#[test]
fn a_success_after_an_overridden_provisional_failure_is_a_contradiction() {
    for success in [build_recovery(), build_success(100)] {
        let mut fixture = OperationFixture::after_responses(NO_LOOKUP, [build_success(100)]);
        fixture.receive_webhook(build_provisional_failure());
        fixture.receive_webhook(build_success(100));
        fixture.resolve_exception(Evidence::NotFound, build_override(false)).unwrap();
        fixture.receive_webhook(success);
        assert_eq!(
            (fixture.get_status(), fixture.get_exception_reason()),
            (Status::Failed, Some(Reason::Contradiction))
        );
    }
}

#[test]
fn a_decline_ends_a_provisional_failure() {
    let mut fixture = OperationFixture::after_responses(NO_LOOKUP, [build_processing()]);
    fixture.receive_webhook(build_provisional_failure());
    fixture.receive_webhook(build_declined());
    assert_eq!((fixture.get_status(), fixture.get_exception_reason()), (Status::Failed, None));
}

#[test]
fn a_mismatch_records_the_reported_amount() {
    let fixture = OperationFixture::after_responses(CAPABILITIES, [build_success(10_000)]);
    assert_eq!(get_conflicting_transaction(&fixture).money, Some(usd(10_000)));
    assert!(fixture.get_last_attempt().detail.as_ref().unwrap().contains("100.00 USD"));
}

#[test]
fn cancel_of_a_captured_payment_succeeds_only_by_override() {
    let mut fixture =
        OperationFixture::with_request(PaymentRequest { capture: Some(false), ..build_request() }, NO_LOOKUP);
    fixture.run_call(build_success(100));
    fixture.create_child(Kind::Cancel, None).unwrap();
    fixture.run_call(Evidence::Succeeded { vendor_transaction_id: "v1".into(), money: None });
    assert!(is_vendor_conflict(fixture.resolve_exception(Evidence::NotFound, build_resolution(true))));
    fixture.resolve_exception(Evidence::NotFound, build_resolution(false)).unwrap();
    assert_eq!(fixture.aggregate.payment.next_action(), Some(NextAction::Capture));
}

#[test]
fn a_rejected_or_unsent_operation_succeeds_only_by_override() {
    let mut unsent = OperationFixture::new(NO_LOOKUP);
    unsent.apply(Input::VendorRemoved);
    for mut fixture in [OperationFixture::after_responses(NO_LOOKUP, [build_rejected()]), unsent] {
        assert!(is_vendor_conflict(fixture.resolve_exception(Evidence::NotFound, build_resolution(true))));
        fixture.resolve_exception(Evidence::NotFound, build_override(true)).unwrap();
        assert_eq!(fixture.get_status(), Status::Succeeded);
    }
}

#[test]
fn resolution_with_a_different_transaction_id_is_rejected() {
    let mut fixture = OperationFixture::after_responses(NO_LOOKUP, [build_success(60)]);
    let other_id = ManualResolution { vendor_transaction_id: Some("v9".into()), ..build_resolution(true) };
    assert_eq!(fixture.resolve_exception(Evidence::NotFound, other_id), Err(TransitionError::VendorTransactionDiffers));
}

#[test]
fn note_and_operator_are_recorded_for_every_lookup_result() {
    for lookup_result in [build_success(100), build_declined(), build_success(60)] {
        let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
        assert!(fixture.resolve_exception(lookup_result, build_resolution(true)).is_err());
        let (_, closed) = fixture.effects.exceptions.iter().find(|(_, exception)| exception.closure.is_some()).unwrap();
        let operator = closed.closure.as_ref().unwrap().operator.as_deref();
        assert_eq!((closed.note.as_deref(), operator), (Some("Checked."), Some("ann")));
        let details = fixture.effects.attempts.iter().filter_map(|(_, attempt)| attempt.detail.as_deref());
        assert_eq!(details.filter(|detail| detail.ends_with("as succeeded: Checked.")).count(), 1);
    }
}

#[test]
fn success_at_the_previous_vendor_is_applied_or_opens_a_contradiction() {
    let success = Evidence::Succeeded { vendor_transaction_id: "first".into(), money: Some(usd(100)) };
    let webhook = Input::OtherVendorWebhook("acme".into(), CallResult::new(success));
    let mut diverted = create_payment_with_fallback(NO_LOOKUP);
    diverted.run_call(UNREACHABLE);

    let mut unsent = diverted.clone();
    unsent.apply(webhook.clone());
    assert_eq!(
        (unsent.get_status(), &*unsent.get_state().routing.vendor, unsent.get_exception_reason()),
        (Status::Succeeded, "acme", None)
    );

    for (fallback_result, expected_vendor) in
        [(build_success(100), "spare"), (build_declined(), "acme"), (Evidence::Ambiguous, "acme")]
    {
        let mut fixture = diverted.clone();
        fixture.run_call(fallback_result);
        fixture.apply(webhook.clone());
        assert_eq!((fixture.get_exception_reason(), fixture.get_next_call()), (Some(Reason::Contradiction), None));
        assert_eq!(
            (&*fixture.get_last_attempt().vendor, &*get_conflicting_transaction(&fixture).id),
            ("acme", "first")
        );
        assert!(is_vendor_conflict(fixture.resolve_exception(Evidence::NotFound, build_resolution(false))));
        fixture.resolve_exception(Evidence::NotFound, build_resolution(true)).unwrap();
        assert_eq!((fixture.get_status(), &*fixture.get_state().routing.vendor), (Status::Succeeded, expected_vendor));
    }
}

#[test]
fn the_key_changes_after_an_account_error_only_if_the_old_key_cannot_charge() {
    let prepared = Evidence::Prepared { vendor_transaction_id: "v1".into() };
    for (mut fixture, replayed, is_rotated) in [
        (OperationFixture::after_responses(TWO_STEP, [prepared]), false, true),
        (OperationFixture::new(CAPABILITIES), true, true),
        (OperationFixture::new(CAPABILITIES), false, false),
        (OperationFixture::after_responses(NO_LOOKUP, [Evidence::Ambiguous]), true, false),
    ] {
        let (call, key) = (fixture.start_call(), fixture.get_operation().vendor_key(Step::Execute));
        let error =
            CallResult { http_status: Some(400), replayed, ..CallResult::new(Evidence::NotSent(NotSentReason::Setup)) };
        fixture.apply(Input::CallEnded(call, error));
        assert_eq!(fixture.get_operation().vendor_key(Step::Execute) != key, is_rotated);
        assert_eq!(
            fixture.get_operation().derive_vendor_key(Step::Execute, fixture.get_last_attempt().key_generation),
            key
        );
    }
}

//! Manual resolution without vendor evidence, and its correction.

use Evidence::NotFound;

use super::*;

#[test]
fn manual_resolution_is_final_records_the_operator_and_is_polled() {
    for (succeeded, status, captured) in [(true, Status::Succeeded, 100), (false, Status::Failed, 0)] {
        let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
        fixture.run_call(NotFound);
        fixture
            .resolve_exception(
                NotFound,
                ManualResolution { vendor_transaction_id: Some("v9".into()), ..build_resolution(succeeded) },
            )
            .unwrap();
        let state = fixture.get_state();
        assert_eq!(
            (state.status, state.balance.captured, state.decided_by.as_deref()),
            (status, captured, Some("ann"))
        );
        assert_eq!(
            (state.routing.vendor_transaction_id.as_deref(), fixture.get_exception_reason()),
            (Some("v9"), None)
        );
        assert_eq!(
            (fixture.get_next_call(), fixture.get_queue_class()),
            (Some((Purpose::Lookup, secs(300))), Some(QueueClass::Polling))
        );
        assert_eq!(fixture.get_last_attempt().detail, Some(format!("ann decided that it {status}: Checked.")));
    }
}

#[test]
fn manual_resolution_of_an_unsent_operation_is_polled() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [build_rejected()]);
    fixture.resolve_exception(NotFound, build_override(true)).unwrap();
    assert_eq!((fixture.get_queue_class(), fixture.get_failure_code()), (Some(QueueClass::Polling), None));
    fixture.cx.now = fixture.cx.now + secs(300);
    fixture.apply(Input::VendorRemoved);
    assert_eq!((fixture.get_exception_reason(), fixture.get_next_call()), (None, Some((Purpose::Lookup, secs(600)))));
}

#[test]
fn matching_vendor_result_stops_polling() {
    for (succeeded, evidence) in [(true, build_success(100)), (false, build_declined())] {
        let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
        fixture.resolve_exception(NotFound, build_resolution(succeeded)).unwrap();
        fixture.run_call(build_processing());
        fixture.run_call(evidence);
        assert_eq!((fixture.get_exception_reason(), fixture.get_next_call()), (None, None));
    }
}

#[test]
fn manual_resolution_that_conflicts_with_the_vendor_is_rejected() {
    for (lookup_result, succeeded) in
        [(build_success(100), false), (build_success(99), false), (build_processing(), false), (build_declined(), true)]
    {
        let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
        assert!(matches!(
            fixture.resolve_exception(lookup_result, build_resolution(succeeded)),
            Err(TransitionError::VendorDisagrees { .. })
        ));
        assert_eq!(fixture.get_state().decided_by, None);
    }
    assert_eq!(
        OperationFixture::with_exhausted_retries(CAPABILITIES)
            .resolve_exception(build_success(100), build_resolution(true)),
        Err(TransitionError::ExceptionClosed)
    );
}

#[test]
fn override_is_polled_until_the_vendor_returns_a_terminal_result() {
    for (evidence, is_polled) in [(build_processing(), true), (build_success(99), false)] {
        let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
        fixture.receive_webhook(evidence.clone());
        fixture.resolve_exception(evidence, build_override(false)).unwrap();
        assert_eq!(
            (fixture.get_failure_code(), fixture.get_next_call().is_some()),
            (Some(FailureCode::Operator), is_polled)
        );
    }
}

#[test]
fn manual_resolution_halts_sends_and_is_rejected_after_a_concurrent_change() {
    let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
    fixture.apply_action(Action::Retry).unwrap();
    fixture.apply_action(Action::Halt { lease_token: 2, resolution: build_resolution(true) }).unwrap();
    let build_resolve_action = |fixture: &OperationFixture| Action::Resolve {
        resolution: build_resolution(false),
        version: fixture.get_state().version,
    };
    assert_eq!(fixture.apply_action(build_resolve_action(&fixture)), Err(TransitionError::LookupInFlight));
    fixture.end_call(fixture.get_state().schedule.call.unwrap(), NotFound);
    assert_eq!(fixture.get_queue_class(), Some(QueueClass::Polling));

    let mut fixture = OperationFixture::with_exhausted_retries(NO_LOOKUP);
    let stale = build_resolve_action(&fixture);
    fixture.apply_action(Action::Assign(None)).unwrap();
    assert_eq!(fixture.apply_action(stale), Err(TransitionError::VersionConflict));
    fixture.apply_action(Action::Retry).unwrap();
    assert_eq!(fixture.apply_action(build_resolve_action(&fixture)), Err(TransitionError::VersionConflict));
}

#[test]
fn conflicting_evidence_after_a_manual_resolution_allows_a_correction() {
    for (succeeded, evidence, status, captured) in
        [(false, build_success(100), Status::Succeeded, 100), (true, build_declined(), Status::Failed, 0)]
    {
        let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
        fixture.resolve_exception(NotFound, build_resolution(succeeded)).unwrap();
        fixture.take_events();
        fixture.run_call(evidence.clone());
        assert_eq!(fixture.get_exception_reason(), Some(Reason::Contradiction));
        fixture.resolve_exception(evidence, build_resolution(!succeeded)).unwrap();
        assert_eq!(fixture.take_events(), ["exception.opened", "payment.corrected", "exception.resolved"]);
        assert_eq!(
            (fixture.get_status(), fixture.get_state().balance.captured, fixture.get_next_call()),
            (status, captured, None)
        );
    }
}

#[test]
fn manual_resolution_to_the_current_status_only_closes_the_exception() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [build_rejected()]);
    fixture.resolve_exception(NotFound, build_resolution(false)).unwrap();
    assert_eq!(
        (fixture.get_exception_reason(), fixture.get_failure_code(), fixture.get_next_call()),
        (None, Some(FailureCode::Rejected), None)
    );
    assert_eq!(fixture.get_state().decided_by, None);
}

#[test]
fn accepted_mismatch_captures_at_most_the_requested_or_reported_amount() {
    let euros = Money { amount: 60, currency: "EUR".parse().unwrap() };
    for (money, captured) in [(usd(60), 60), (usd(140), 100), (usd(0), 100), (euros, 100)] {
        let evidence = Evidence::Succeeded { vendor_transaction_id: "v1".into(), money: Some(money) };
        let mut fixture = OperationFixture::after_responses(CAPABILITIES, [evidence.clone()]);
        fixture.resolve_exception(evidence.clone(), build_resolution(true)).unwrap();
        fixture.receive_webhook(evidence);
        assert_eq!((fixture.get_state().balance.captured, fixture.get_exception_reason()), (captured, None));
        assert_eq!(fixture.get_state().routing.vendor_transaction_id.as_deref(), Some("v1"));
    }
}

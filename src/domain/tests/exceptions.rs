//! How exceptions open and close, and the operator actions other than manual resolution.

use Evidence::{Ambiguous, NotFound};

use super::*;

fn get_last_closure(fixture: &OperationFixture) -> (Resolution, Option<&str>) {
    let closure =
        fixture.effects.exceptions.iter().rev().find_map(|(_, exception)| exception.closure.as_ref()).unwrap();
    (closure.resolution, closure.operator.as_deref())
}

#[test]
fn later_vendor_result_closes_the_exception() {
    let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
    fixture.run_call(NotFound);
    assert_eq!(fixture.effects.exceptions.len(), 1);
    fixture.run_call(build_success(100));
    assert_eq!(
        fixture.take_events(),
        ["payment.unknown", "exception.opened", "payment.succeeded", "exception.resolved"]
    );
    assert_eq!(
        (fixture.get_exception_reason(), fixture.get_next_call(), get_last_closure(&fixture)),
        (None, None, (Resolution::Settled, None))
    );
}

#[test]
fn higher_severity_reason_supersedes_the_exception_and_keeps_the_assignee() {
    let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
    fixture.apply_action(Action::Assign(Some("bob".into()))).unwrap();
    for (evidence, reason) in [(build_success(99), Reason::Mismatch), (build_declined(), Reason::Contradiction)] {
        let old = fixture.get_exception_id();
        fixture.take_events();
        fixture.receive_webhook(evidence.clone());
        fixture.receive_webhook(evidence);
        assert_eq!(fixture.take_events(), ["exception.resolved", "exception.opened"]);
        assert_eq!(
            (fixture.get_exception_reason(), get_last_closure(&fixture)),
            (Some(reason), (Resolution::Superseded, None))
        );
        assert_eq!(fixture.get_state().exception.as_ref().unwrap().assignee.as_deref(), Some("bob"));
        assert_eq!(fixture.apply_action_to(old, Action::Retry), Err(TransitionError::ExceptionClosed));
    }
}

#[test]
fn review_declines_opens_an_exception_for_a_decline() {
    for (evidence, reason) in [(build_declined(), Reason::Declined), (build_rejected(), Reason::Rejected)] {
        let mut fixture = OperationFixture::new(CAPABILITIES);
        fixture.cx.policy.review_declines = true;
        fixture.run_call(evidence);
        assert_eq!((fixture.get_status(), fixture.get_exception_reason()), (Status::Failed, Some(reason)));
    }
}

#[test]
fn each_action_is_logged_with_the_operators_name() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [build_rejected()]);
    fixture.take_events();
    for (action, detail) in [
        (Action::Assign(Some("bob".into())), "ann assigned it to bob."),
        (Action::Assign(None), "ann unassigned it."),
        (Action::Note("Called.".into()), "ann noted: Called."),
    ] {
        fixture.apply_action(action).unwrap();
        let Attempt { kind, operator, detail: logged, .. } = fixture.get_last_attempt();
        assert_eq!((*kind, operator.as_deref(), logged.as_deref()), (AttemptKind::Operator, Some("ann"), Some(detail)));
    }
    assert_eq!(fixture.effects.exceptions.last().unwrap().1.note.as_deref(), Some("Called."));
    assert!(fixture.take_events().is_empty());
}

#[test]
fn dismiss_requires_a_final_status_and_a_duplicate_webhook_does_not_reopen() {
    let mut open = OperationFixture::with_exhausted_retries(CAPABILITIES);
    let before = open.aggregate.clone();
    assert!(is_invalid_state(open.apply_action(Action::Dismiss(Some("No.".into())))));
    assert_eq!(open.aggregate, before);
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [build_declined()]);
    fixture.receive_webhook(build_success(100));
    fixture.apply_action(Action::Dismiss(None)).unwrap();
    fixture.receive_webhook(build_success(100));
    assert_eq!(
        (fixture.get_exception_reason(), get_last_closure(&fixture)),
        (None, (Resolution::Dismissed, Some("ann")))
    );
}

#[test]
fn recheck_starts_one_immediate_lookup() {
    assert!(is_invalid_state(
        OperationFixture::with_exhausted_retries(NO_LOOKUP).apply_action(Action::Recheck { lease_token: 2 })
    ));
    let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
    fixture.apply_action(Action::Recheck { lease_token: 2 }).unwrap();
    let during_lookup = fixture.aggregate.clone();
    assert_eq!(
        (fixture.apply_action(Action::Recheck { lease_token: 2 }), &fixture.aggregate),
        (Ok(()), &during_lookup)
    );
    assert_eq!(fixture.apply_action(Action::Recheck { lease_token: 3 }), Err(TransitionError::LookupInFlight));
    fixture.end_call(fixture.get_state().schedule.call.unwrap(), build_declined());
    assert_eq!((fixture.get_status(), fixture.get_last_attempt().kind), (Status::Failed, AttemptKind::Lookup));
}

#[test]
fn retry_resets_the_send_limits_and_starts_with_a_lookup() {
    let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
    fixture.cx.now = START + Duration::from_hours(5);
    fixture.apply_action(Action::Retry).unwrap();
    assert_eq!(
        (fixture.run_call(NotFound).purpose, fixture.get_state().sending.retry_window_start),
        (Purpose::Lookup, None)
    );
    let call = fixture.start_call();
    assert_eq!(fixture.apply_action(Action::Retry), Err(TransitionError::SendInFlight));
    assert_eq!(
        fixture.apply_action(Action::Halt { lease_token: call.lease_token, resolution: build_resolution(true) }),
        Err(TransitionError::SendInFlight)
    );
    fixture.end_call(call, build_success(100));
    assert_eq!((call.purpose, fixture.get_exception_reason()), (Purpose::Send, None));
}

#[test]
fn retry_is_rejected_after_the_key_window_or_expiry() {
    for (key_window, now) in
        [(CAPABILITIES.key_window, CAPABILITIES.key_window), (Duration::MAX, Operation::DEFAULT_TTL + TICK)]
    {
        let mut fixture = OperationFixture::with_exhausted_retries(VendorCapabilities { key_window, ..CAPABILITIES });
        fixture.cx.now = START + now;
        assert_eq!(fixture.apply_action(Action::Retry), Err(TransitionError::ResendUnsafe));
    }
}

#[test]
fn retry_is_rejected_after_the_vendor_has_responded() {
    let mut slow = OperationFixture::after_responses(CAPABILITIES, [build_processing()]);
    slow.advance_past_deadline();
    for mut fixture in [
        slow,
        OperationFixture::after_responses(CAPABILITIES, [build_rejected()]),
        OperationFixture::after_responses(CAPABILITIES, [Ambiguous, build_success(99)]),
    ] {
        assert!(is_invalid_state(fixture.apply_action(Action::Retry)));
    }
}

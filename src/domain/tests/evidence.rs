//! The transition for each kind of evidence, the `may_have_executed` flag, and duplicate, late or unsolicited results.

use Evidence::{Ambiguous, NotFound};
use Purpose::{Lookup, Send};
use Status::{Failed, Pending, Succeeded, Unknown};

use super::*;

fn summarize_state(fixture: &OperationFixture) -> (Status, Option<Purpose>, Option<Reason>, Option<QueueClass>) {
    (
        fixture.get_status(),
        fixture.get_next_call().map(|(purpose, _)| purpose),
        fixture.get_exception_reason(),
        fixture.get_queue_class(),
    )
}

fn build_other_transaction() -> Evidence {
    Evidence::Succeeded { vendor_transaction_id: "v2".into(), money: Some(usd(100)) }
}

#[test]
fn evidence_transitions_when_no_earlier_call_can_have_executed() {
    let mut table = vec![
        (build_success(100), (Succeeded, None, None, None)),
        (build_declined(), (Failed, None, None, None)),
        (build_processing(), (Pending, Some(Lookup), None, Some(QueueClass::Polling))),
        (build_rejected(), (Failed, None, Some(Reason::Rejected), None)),
        (Ambiguous, (Unknown, Some(Lookup), None, Some(QueueClass::Started))),
        (build_success(99), (Unknown, Some(Lookup), Some(Reason::Mismatch), Some(QueueClass::Polling))),
    ];
    let not_sent_reasons =
        [NotSentReason::Unreachable, NotSentReason::Setup, NotSentReason::Throttled, NotSentReason::Aborted];
    table.extend(
        not_sent_reasons.map(|cause| (Evidence::NotSent(cause), (Pending, Some(Send), None, Some(QueueClass::Normal)))),
    );
    for (evidence, expected) in table {
        assert_eq!(
            summarize_state(&OperationFixture::after_responses(CAPABILITIES, [UNREACHABLE, evidence.clone()])),
            expected,
            "{evidence:?}"
        );
    }
}

#[test]
fn evidence_transitions_when_an_earlier_call_may_have_executed() {
    for (evidence, expected) in [
        (build_success(100), (Succeeded, None, None, None)),
        (build_declined(), (Failed, None, None, None)),
        (build_processing(), (Pending, Some(Lookup), None, Some(QueueClass::Polling))),
        (build_rejected(), (Unknown, Some(Lookup), Some(Reason::Rejected), Some(QueueClass::Polling))),
        (UNREACHABLE, (Unknown, Some(Lookup), None, Some(QueueClass::Started))),
        (Ambiguous, (Unknown, Some(Lookup), None, Some(QueueClass::Started))),
        (build_success(101), (Unknown, Some(Lookup), Some(Reason::Mismatch), Some(QueueClass::Polling))),
    ] {
        assert_eq!(
            summarize_state(&OperationFixture::after_responses(CAPABILITIES, [Ambiguous, NotFound, evidence.clone()])),
            expected,
            "{evidence:?}"
        );
    }
}

#[test]
fn inconclusive_lookup_keeps_the_status_and_schedules_a_send() {
    for evidence in [NotFound, Ambiguous, UNREACHABLE, build_rejected()] {
        let fixture = OperationFixture::after_responses(CAPABILITIES, [Ambiguous, evidence]);
        assert_eq!(
            (fixture.get_status(), fixture.get_next_call(), fixture.get_state().sending.send_count),
            (Unknown, Some((Send, secs(0))), 1)
        );
    }
}

#[test]
fn conclusive_lookup_finalizes_the_operation() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [Ambiguous, build_success(100)]);
    assert_eq!(fixture.take_events(), ["payment.unknown", "payment.succeeded"]);
    assert_eq!((fixture.get_state().balance.captured, fixture.get_state().finalized_at), (100, Some(fixture.cx.now)));
    assert_eq!(
        (fixture.get_state().routing.vendor_transaction_id.as_deref(), fixture.get_operation().deadline()),
        (Some("v1"), None)
    );
    assert!(fixture.get_operation().is_actionable());
}

#[test]
fn decline_stores_the_vendor_code_message_and_advice() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [build_declined()]);
    let (decline_code, advice) = (Some("stolen".into()), Some(Advice::NeverRetry));
    let failure = Failure { code: FailureCode::Declined, message: "No.".into(), decline_code, advice };
    assert_eq!(fixture.get_state().failure.as_deref(), Some(&failure));
    assert_eq!(fixture.take_events(), ["payment.failed"]);
}

#[test]
fn success_with_a_different_or_missing_currency_is_a_mismatch() {
    for money in [Some(Money { amount: 100, currency: "EUR".parse().unwrap() }), None] {
        let fixture = OperationFixture::after_responses(
            CAPABILITIES,
            [Evidence::Succeeded { vendor_transaction_id: "v1".into(), money }],
        );
        assert_eq!(
            (fixture.get_exception_reason(), fixture.get_last_attempt().outcome),
            (Some(Reason::Mismatch), Some(Outcome::Mismatch))
        );
        assert_eq!(fixture.get_next_call(), Some((Lookup, secs(300))));
    }
}

#[test]
fn may_have_executed_is_not_cleared_by_unsent_calls() {
    let mut fixture = OperationFixture::after_responses(NO_LOOKUP, [Ambiguous, UNREACHABLE, UNREACHABLE]);
    assert!(
        fixture.get_state().sending.may_have_executed
            && !fixture.get_operation().is_unsent()
            && !fixture.get_operation().is_actionable()
    );
    fixture.cx.now = START + Operation::DEFAULT_TTL + TICK;
    fixture.apply(Input::Deadline);
    assert_eq!((fixture.get_status(), fixture.get_exception_reason()), (Unknown, Some(Reason::ResendUnsafe)));
}

#[test]
fn every_send_uses_the_same_idempotency_key() {
    let mut fixture = OperationFixture::new(NO_LOOKUP);
    for evidence in [UNREACHABLE, Ambiguous, Ambiguous, build_success(100)] {
        let call = fixture.start_call();
        assert_eq!(fixture.get_operation().vendor_key(call.step), "00000000-0000-0000-0000-000000000001");
        fixture.end_call(call, evidence);
    }
}

#[test]
fn nothing_is_sent_once_the_vendor_is_processing() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [build_processing()]);
    for evidence in [NotFound, Ambiguous, build_processing(), NotFound] {
        assert_eq!((fixture.run_call(evidence).purpose, fixture.get_status()), (Lookup, Pending));
    }
    assert_eq!(OperationFixture::after_responses(NO_LOOKUP, [build_processing()]).get_next_call(), None);
}

#[test]
fn webhook_during_a_send_takes_precedence_over_its_timeout() {
    for (evidence, status, next) in
        [(build_success(100), Succeeded, None), (build_processing(), Pending, Some((Lookup, secs(1))))]
    {
        let mut fixture = OperationFixture::new(CAPABILITIES);
        let call = fixture.start_call();
        fixture.receive_webhook(evidence);
        assert_eq!((fixture.get_last_attempt().number, fixture.get_last_attempt().kind), (2, AttemptKind::Webhook));
        assert_eq!((fixture.get_next_call(), fixture.get_operation().deadline()), (None, Some(START + secs(30))));
        fixture.end_call(call, Ambiguous);
        assert_eq!(
            (fixture.get_status(), fixture.get_next_call(), fixture.get_last_attempt().number),
            (status, next, 1)
        );
    }
}

#[test]
fn lookups_continue_when_a_send_is_rejected_after_sends_are_halted() {
    let mut fixture = OperationFixture::new(CAPABILITIES);
    let call = fixture.start_call();
    fixture.receive_webhook(build_success(99));
    fixture.end_call(call, build_rejected());
    assert_eq!(
        (fixture.get_exception_reason(), fixture.get_next_call()),
        (Some(Reason::Mismatch), Some((Lookup, secs(300))))
    );
}

#[test]
fn attempt_is_stored_in_the_state_before_the_call_and_logged_after_it() {
    let mut fixture = OperationFixture::new(CAPABILITIES);
    let call = fixture.start_call();
    assert_eq!((call.number, call.purpose, call.send_deadline), (1, Send, START + Duration::from_millis(9500)));
    assert!(
        fixture.effects.attempts.is_empty()
            && fixture.get_operation().is_sending()
            && fixture.get_next_call().is_none()
    );
    fixture.cx.now = START + secs(2);
    fixture.apply(Input::CallEnded(
        call,
        CallResult { http_status: Some(502), ..CallResult::with_detail(Ambiguous, "Bad gateway") },
    ));
    let expected = Attempt {
        duration_ms: Some(2000),
        http_status: Some(502),
        outcome: Some(Outcome::Ambiguous),
        detail: Some("Bad gateway".into()),
        ..Attempt::new(1, AttemptKind::Send, "acme".into(), Step::Execute, START)
    };
    assert_eq!(
        (fixture.get_last_attempt(), fixture.get_state().version, fixture.get_state().updated_at),
        (&expected, 3, fixture.cx.now)
    );
}

#[test]
fn duplicate_or_premature_input_is_a_no_op() {
    let mut fixture = OperationFixture::new(CAPABILITIES);
    let (call, start) = (fixture.start_call(), Input::Start { lease_token: 2, digest: DIGEST, lookup_first: false });
    fixture.apply(start.clone());
    assert_eq!((fixture.get_state().schedule.call, fixture.get_state().version), (Some(call), 2));
    fixture.end_call(call, Ambiguous);
    let before = fixture.aggregate.clone();
    fixture.end_call(call, Ambiguous);
    fixture.apply(start);
    assert_eq!((&fixture.aggregate, fixture.effects.attempts.len()), (&before, 1));
}

#[test]
fn expired_lease_is_ambiguous_and_a_late_result_is_still_applied() {
    let mut fixture = OperationFixture::new(CAPABILITIES);
    let stale = fixture.start_call();
    fixture.advance_past_deadline();
    assert_eq!((fixture.get_status(), fixture.get_last_attempt().outcome), (Unknown, Some(Outcome::Ambiguous)));
    let (current, mut after_rejection) = (fixture.start_call(), fixture.clone());
    after_rejection.end_call(stale, build_rejected());
    assert_eq!((after_rejection.get_status(), after_rejection.get_state().schedule.call), (Unknown, Some(current)));
    fixture.end_call(stale, build_success(100));
    assert_eq!(
        (fixture.get_status(), fixture.get_last_attempt().number, fixture.get_state().schedule.call),
        (Succeeded, 3, Some(current))
    );
}

#[test]
fn conflicting_webhook_opens_a_contradiction_and_keeps_the_final_status() {
    for (first, second, status) in [
        (build_success(100), build_declined(), Succeeded),
        (build_success(100), build_success(99), Succeeded),
        (build_success(100), build_other_transaction(), Succeeded),
        (build_declined(), build_success(100), Failed),
        (build_rejected(), build_success(100), Failed),
    ] {
        let mut fixture = OperationFixture::after_responses(CAPABILITIES, [first]);
        fixture.receive_webhook(second);
        assert_eq!((fixture.get_status(), fixture.get_exception_reason()), (status, Some(Reason::Contradiction)));
        assert_eq!(fixture.get_operation().effective_amount(), 100);
    }
}

#[test]
fn consistent_or_stale_webhook_opens_no_exception() {
    for (first, second) in [
        (build_success(100), build_success(100)),
        (build_declined(), build_declined()),
        (build_success(100), build_processing()),
    ] {
        let mut fixture = OperationFixture::after_responses(CAPABILITIES, [first]);
        let status = fixture.get_status();
        fixture.receive_webhook(second);
        assert_eq!(
            (fixture.get_status(), fixture.get_exception_reason(), fixture.get_next_call()),
            (status, None, None)
        );
    }
}

#[test]
fn only_a_matching_success_finalizes_after_a_mismatch() {
    for mismatch in [build_success(99), build_other_transaction()] {
        let mut fixture = OperationFixture::after_responses(CAPABILITIES, [build_processing(), mismatch]);
        for evidence in [build_processing(), build_declined(), build_declined()] {
            fixture.receive_webhook(evidence);
            assert_eq!(fixture.get_status(), Unknown);
        }
        fixture.receive_webhook(build_success(100));
        assert_eq!((fixture.get_status(), fixture.get_exception_reason()), (Succeeded, Some(Reason::Contradiction)));
    }
}

#[test]
fn redirect_is_emitted_once_and_only_with_a_return_url() {
    let redirect = Evidence::Processing { vendor_transaction_id: None, redirect_url: Some("https://bank".into()) };
    assert_eq!(OperationFixture::after_responses(CAPABILITIES, [redirect.clone()]).get_operation().next_action(), None);
    let mut fixture = OperationFixture::with_request(
        PaymentRequest { return_url: Some("https://shop".into()), ..build_request() },
        CAPABILITIES,
    );
    fixture.run_call(redirect.clone());
    fixture.run_call(redirect);
    assert_eq!(fixture.get_operation().next_action(), Some(NextAction::Redirect { url: "https://bank".into() }));
    assert_eq!(fixture.take_events(), ["payment.requires_action"]);
    assert!(fixture.get_operation().is_actionable());
    fixture.run_call(build_success(100));
    assert_eq!(fixture.get_operation().next_action(), None);
}

#[test]
fn webhook_without_evidence_is_only_logged() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [build_success(100)]);
    let before = fixture.aggregate.payment.state.clone();
    fixture.aggregate.apply(&Input::Notice("Disputed.".into()), fixture.cx, &mut fixture.effects).unwrap();
    let (_, attempt) = fixture.effects.attempts.last().unwrap();
    assert_eq!(
        (attempt.kind, attempt.outcome, attempt.detail.as_deref()),
        (AttemptKind::Webhook, None, Some("Disputed."))
    );
    assert_eq!(
        *fixture.aggregate.payment.state,
        State { version: before.version + 1, log: state::LogSummary { attempt_count: 2, ..before.log }, ..*before }
    );
}

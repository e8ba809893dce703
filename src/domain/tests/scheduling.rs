//! Call scheduling: backoff, retry limits and deadlines.

use Evidence::{Ambiguous, NotFound};
use Purpose::{Lookup, Send};

use super::*;

/// Runs `call_count` calls that return `evidence`. Returns the delay in seconds that follows each.
fn collect_delays(fixture: &mut OperationFixture, evidence: &Evidence, call_count: usize) -> Vec<u64> {
    let measure_delay = |_| {
        fixture.run_call(evidence.clone());
        fixture.get_next_call().unwrap().1.as_secs()
    };
    (0..call_count).map(measure_delay).collect()
}

fn apply_throttled_call(fixture: &mut OperationFixture, retry_after: Duration) {
    let (call, call_result) = (fixture.start_call(), CallResult::new(Evidence::NotSent(NotSentReason::Throttled)));
    fixture.apply(Input::CallEnded(call, CallResult { retry_after: Some(retry_after), ..call_result }));
}

#[test]
fn backoff_doubles_to_its_cap_and_unsent_calls_do_not_count_as_sends() {
    let mut fixture = OperationFixture::new(CAPABILITIES);
    assert_eq!(collect_delays(&mut fixture, &UNREACHABLE, 11), [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    assert_eq!(
        (
            fixture.get_state().sending.send_count,
            fixture.get_state().sending.retry_window_start,
            fixture.get_state().sending.fingerprint
        ),
        (0, None, None)
    );
    assert_eq!(fixture.cx.policy.compute_backoff(u32::MAX, Jitter(0)), secs(300));
}

#[test]
fn backoff_precedes_the_lookup_after_an_ambiguous_send() {
    assert_eq!(collect_delays(&mut OperationFixture::new(CAPABILITIES), &Ambiguous, 6), [1, 0, 2, 0, 4, 0]);
}

#[test]
fn jitter_reduces_the_delay_by_up_to_half() {
    let delay = secs(1 << 17);
    assert_eq!(
        [0, 1 << 15, u16::MAX].map(|sample| Jitter(sample).shorten_delay(delay).as_secs()),
        [131_072, 98_304, 65_537]
    );
    let mut fixture = OperationFixture::new(CAPABILITIES);
    fixture.cx.jitter = Jitter(1 << 15);
    fixture.run_call(UNREACHABLE);
    assert_eq!(fixture.get_next_call().unwrap().1.as_millis(), 750);
}

#[test]
fn lease_duration_exceeds_the_call_timeout() {
    assert_eq!(
        [1, 4, 20]
            .map(|timeout| VendorCapabilities { timeout: secs(timeout), ..CAPABILITIES }.lease_duration().as_secs()),
        [3, 6, 30]
    );
}

#[test]
fn retry_after_delays_sends_and_polls() {
    for (responses, purpose) in [(vec![], Send), (vec![Ambiguous], Send), (vec![build_processing()], Lookup)] {
        let mut fixture = OperationFixture::after_responses(CAPABILITIES, responses);
        apply_throttled_call(&mut fixture, secs(90));
        assert_eq!(fixture.get_next_call(), Some((purpose, secs(90))));
    }
}

#[test]
fn continuous_throttling_opens_an_exception() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [Ambiguous]);
    for _ in 0..250 {
        if fixture.get_exception_reason().is_some() {
            break;
        } else if fixture.get_operation().deadline() < fixture.get_state().schedule.next_call.map(|next| next.at) {
            fixture.advance_past_deadline();
        } else {
            apply_throttled_call(&mut fixture, secs(70));
        }
    }
    assert_eq!(fixture.get_exception_reason(), Some(Reason::RetriesExhausted));
}

#[test]
fn max_attempts_limits_sends_and_allows_a_final_lookup() {
    let without_lookup = OperationFixture::after_responses(NO_LOOKUP, vec![Ambiguous; 8]);
    assert_eq!(
        (without_lookup.get_exception_reason(), without_lookup.get_next_call()),
        (Some(Reason::RetriesExhausted), None)
    );
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, vec![Ambiguous; 15]);
    assert_eq!((fixture.get_state().sending.send_count, fixture.get_exception_reason()), (8, None));
    fixture.run_call(NotFound);
    assert_eq!(
        (fixture.get_status(), fixture.get_exception_reason()),
        (Status::Unknown, Some(Reason::RetriesExhausted))
    );
}

#[test]
fn max_elapsed_starts_at_the_first_send_that_may_have_executed() {
    let mut fixture = OperationFixture::after_responses(NO_LOOKUP, [UNREACHABLE, Ambiguous, Ambiguous]);
    assert_eq!(fixture.get_operation().deadline(), Some(START + secs(1) + Duration::from_hours(4)));
    fixture.advance_past_deadline();
    assert_eq!(
        (fixture.get_exception_reason(), fixture.get_operation().deadline()),
        (Some(Reason::RetriesExhausted), None)
    );
}

#[test]
fn resend_requires_the_call_timeout_to_end_within_the_key_window() {
    let mut fixture =
        OperationFixture::after_responses(VendorCapabilities { key_window: secs(60), ..NO_LOOKUP }, [Ambiguous]);
    assert_eq!(fixture.get_operation().resend_safe_until(), Some(START + secs(60)));
    fixture.cx.now = START + secs(40);
    let call = fixture.clone().start_call();
    assert_eq!((call.send_deadline, call.fingerprint), (START + secs(40), fixture.get_state().sending.fingerprint));
    fixture.cx.now = fixture.cx.now + TICK;
    assert_eq!(
        (fixture.try_start_call(DIGEST, false), fixture.get_exception_reason()),
        (None, Some(Reason::ResendUnsafe))
    );
}

#[test]
fn shorter_of_the_stored_and_current_key_windows_applies() {
    for (original_window, current_window) in [(60, 6000), (6000, 60)] {
        let mut fixture = OperationFixture::after_responses(
            VendorCapabilities { key_window: secs(original_window), ..NO_LOOKUP },
            [Ambiguous],
        );
        (fixture.cx.capabilities.key_window, fixture.cx.now) = (secs(current_window), START + secs(41));
        assert_eq!(
            (fixture.try_start_call(DIGEST, false), fixture.get_exception_reason()),
            (None, Some(Reason::ResendUnsafe))
        );
    }
}

#[test]
fn vendor_without_idempotency_gets_one_send() {
    let without_lookup = OperationFixture::after_responses(
        VendorCapabilities { key_window: secs(0), ..NO_LOOKUP },
        [UNREACHABLE, Ambiguous],
    );
    assert_eq!(
        (without_lookup.get_exception_reason(), without_lookup.get_next_call()),
        (Some(Reason::ResendUnsafe), None)
    );
    let mut fixture =
        OperationFixture::after_responses(VendorCapabilities { key_window: secs(0), ..CAPABILITIES }, [Ambiguous]);
    assert_eq!((fixture.get_exception_reason(), fixture.get_operation().deadline()), (None, Some(START + secs(31))));
    let mut circuit_open = fixture.clone();
    circuit_open.advance_past_deadline();
    assert_eq!(circuit_open.get_exception_reason(), Some(Reason::ResendUnsafe));
    let lookup = fixture.run_call(NotFound);
    assert_eq!(
        (fixture.get_exception_reason(), lookup.send_deadline),
        (Some(Reason::ResendUnsafe), START + Duration::from_millis(10_500))
    );
}

#[test]
fn long_retry_after_does_not_postpone_the_exception() {
    let mut fixture = OperationFixture::new(VendorCapabilities { key_window: secs(0), ..CAPABILITIES });
    let call = fixture.start_call();
    fixture
        .apply(Input::CallEnded(call, CallResult { retry_after: Some(Duration::MAX), ..CallResult::new(Ambiguous) }));
    assert_eq!(fixture.get_operation().deadline(), Some(START + secs(330)));
}

#[test]
fn expiry_fails_only_a_payment_that_provably_never_executed() {
    let expiring = OperationFixture::with_request(
        PaymentRequest { expires_at: Some(START + secs(5)), ..build_request() },
        NO_LOOKUP,
    );
    let (mut unsent, mut ambiguous, mut late) = (expiring.clone(), expiring.clone(), expiring);
    assert_eq!(unsent.run_call(UNREACHABLE).send_deadline, START + secs(5));
    unsent.advance_past_deadline();
    assert_eq!(
        (unsent.get_status(), unsent.get_failure_code(), unsent.get_exception_reason()),
        (Status::Failed, Some(FailureCode::Expired), None)
    );
    ambiguous.run_call(Ambiguous);
    ambiguous.advance_past_deadline();
    assert_eq!((ambiguous.get_status(), ambiguous.get_exception_reason()), (Status::Unknown, Some(Reason::Expired)));
    late.cx.now = START + secs(6);
    assert_eq!((late.try_start_call(DIGEST, false), late.get_status()), (None, Status::Failed));
}

#[test]
fn processing_is_polled_on_the_backoff_until_max_processing() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [UNREACHABLE]);
    assert_eq!(collect_delays(&mut fixture, &build_processing(), 4), [1, 2, 4, 8]);
    assert_eq!(fixture.get_operation().deadline(), Some(START + secs(1) + CAPABILITIES.max_processing));
    let mut extended = fixture.clone();
    fixture.advance_past_deadline();
    assert_eq!(
        (fixture.get_status(), fixture.get_exception_reason()),
        (Status::Pending, Some(Reason::ProcessingTooLong))
    );
    (extended.cx.now, extended.cx.capabilities.max_processing) = (fixture.cx.now, CAPABILITIES.max_processing + TICK);
    extended.apply(Input::Deadline);
    assert_eq!((extended.get_exception_reason(), extended.get_operation().deadline()), (None, Some(fixture.cx.now)));
}

#[test]
fn lookups_back_off_and_stop_72_hours_after_retries_are_exhausted() {
    let mut fixture = OperationFixture::with_exhausted_retries(CAPABILITIES);
    let end = fixture.cx.now + Duration::from_hours(72);
    assert_eq!(fixture.get_next_call(), Some((Lookup, secs(300))));
    assert_eq!(collect_delays(&mut fixture, &NotFound, 5), [600, 1200, 2400, 3600, 3600]);
    fixture.cx.now = end - TICK;
    let mut after_polling = fixture.clone();
    assert_eq!(collect_delays(&mut fixture, &NotFound, 1), [3600]);
    after_polling.cx.now = end;
    after_polling.run_call(NotFound);
    assert_eq!(
        (after_polling.get_next_call(), after_polling.get_exception_reason()),
        (None, Some(Reason::RetriesExhausted))
    );
}

#[test]
fn scheduled_lookup_becomes_a_send_if_lookup_is_disabled() {
    let mut fixture = OperationFixture::after_responses(CAPABILITIES, [Ambiguous]);
    fixture.cx.capabilities = NO_LOOKUP;
    assert_eq!((fixture.try_start_call(DIGEST, false), fixture.get_next_call()), (None, Some((Send, secs(0)))));
}

#[test]
fn probe_starts_with_a_lookup_if_supported_and_leaves_the_operation_unsent() {
    assert_eq!(OperationFixture::new(NO_LOOKUP).try_start_call(DIGEST, true).unwrap().purpose, Send);
    let mut fixture = OperationFixture::new(CAPABILITIES);
    let call = fixture.try_start_call(DIGEST, true).unwrap();
    fixture.end_call(call, Ambiguous);
    assert_eq!((call.purpose, fixture.get_next_call()), (Lookup, Some((Send, secs(0)))));
    assert!(fixture.get_operation().is_unsent());
}

#[test]
fn low_priority_applies_to_sends_but_not_to_lookups() {
    let mut fixture = OperationFixture::with_request(
        PaymentRequest { priority: Some(Priority::Low), ..build_request() },
        CAPABILITIES,
    );
    assert_eq!(fixture.get_operation().queue_entry(), Some((QueueClass::Low, START)));
    fixture.run_call(Ambiguous);
    assert_eq!(fixture.get_queue_class(), Some(QueueClass::Started));
}

#[test]
fn second_send_is_queued_ahead_of_new_operations() {
    let resend = OperationFixture::after_responses(CAPABILITIES, [Ambiguous, NotFound]);
    let confirm = OperationFixture::after_responses(
        VendorCapabilities { two_step: true, ..CAPABILITIES },
        [Evidence::Prepared { vendor_transaction_id: "v1".into() }],
    );
    for fixture in [resend, confirm] {
        assert_eq!(
            (fixture.get_next_call(), fixture.get_queue_class()),
            (Some((Send, secs(0))), Some(QueueClass::Started))
        );
    }
}

//! The circuit breaker, which distinguishes vendor outages from errors of individual payments.

use super::*;
use crate::domain::circuit::Health::{self, *};
use crate::domain::circuit::{Circuit, FailureCounter, Phase, ProbeOutcome};

const COOLDOWN: Duration = secs(4);

fn build_counter(started_at: Timestamp, calls: impl IntoIterator<Item = (u128, Health)>) -> FailureCounter {
    let mut counter = FailureCounter::default();
    calls.into_iter().for_each(|(id, health)| counter.record_call(build_origin(id).id, started_at, health));
    counter
}

fn build_failures(ids: std::ops::Range<u128>) -> impl Iterator<Item = (u128, Health)> {
    ids.map(|id| (id, Failing))
}

fn build_circuit(counters: &[FailureCounter]) -> Circuit {
    let mut circuit = Circuit::default();
    counters.iter().for_each(|counter| circuit.observe_calls(counter, START, COOLDOWN));
    circuit
}

fn build_open_circuit() -> Circuit {
    build_circuit(&[build_counter(START, build_failures(0..20))])
}

#[test]
fn call_results_map_to_health_signals_and_replays_are_ignored() {
    let send = OperationFixture::new(CAPABILITIES).start_call();
    let lookup = Call { purpose: Purpose::Lookup, ..send };
    for (call, evidence, health) in [
        (send, build_success(100), SendCompleted),
        (send, build_declined(), SendCompleted),
        (send, build_rejected(), SendCompleted),
        (lookup, build_success(100), LookupCompleted),
        (lookup, Evidence::NotFound, Inconclusive),
        (send, Evidence::Prepared { vendor_transaction_id: "v1".into() }, Inconclusive),
        (send, Evidence::NotSent(NotSentReason::Aborted), Inconclusive),
        (send, Evidence::Ambiguous, Failing),
        (send, Evidence::NotSent(NotSentReason::Throttled), Failing),
        (send, UNREACHABLE, Unreachable),
        (lookup, Evidence::NotSent(NotSentReason::Setup), AccountError { is_payment: true }),
    ] {
        let call_result = CallResult::new(evidence);
        assert_eq!(Health::from_call(OperationFixture::new(CAPABILITIES).get_operation(), &call, &call_result), health);
        assert_eq!(
            Health::from_call(
                OperationFixture::new(CAPABILITIES).get_operation(),
                &call,
                &CallResult { replayed: true, ..call_result }
            ),
            Inconclusive
        );
        assert_eq!(health.is_failure(), ![SendCompleted, LookupCompleted, Inconclusive].contains(&health));
    }
}

#[test]
fn circuit_opens_after_20_consecutive_distinct_failures_across_replicas() {
    assert!(
        !build_circuit(&[build_counter(START, build_failures(0..10)), build_counter(START, build_failures(0..19))])
            .is_open()
    );
    let circuit = build_circuit(&[
        build_counter(START, build_failures(0..10)),
        build_counter(START, build_failures(10..20).chain([(0, Inconclusive)])),
    ]);
    assert_eq!((circuit.is_open(), circuit.incident), (true, Some(AlertKind::VendorDown)));
    assert_eq!(circuit.concurrency_limit(START, COOLDOWN), 0);
    // The stored counter is bounded.
    let serialize_counter = |count| serde_json::to_value(build_counter(START, build_failures(0..count))).unwrap();
    assert_eq!(serialize_counter(500), serialize_counter(20));
}

#[test]
fn circuit_stays_closed_for_one_failing_payment_or_non_consecutive_failures() {
    assert!(!build_circuit(&[build_counter(START, [(1, Failing); 100])]).is_open());
    assert_eq!(build_counter(START, [(1, Inconclusive)]), FailureCounter::default());
    for healthy in [SendCompleted, LookupCompleted] {
        let second = build_counter(START, build_failures(19..38).chain([(0, healthy)]).chain(build_failures(38..57)));
        let circuit = build_circuit(&[build_counter(START, build_failures(0..19)), second]);
        assert_eq!((circuit.phase, circuit.concurrency_limit(START, COOLDOWN)), (Phase::Closed, usize::MAX));
    }
}

#[test]
fn timeouts_of_calls_started_before_a_success_are_ignored_even_after_a_merge() {
    let mut counter = build_counter(START, [(0, SendCompleted)]);
    let counted = counter.clone();
    assert_eq!(counter.take(), counted);
    (0..20).for_each(|id| counter.record_call(build_origin(id).id, START - TICK, Failing));
    assert!(!counter.may_open_circuit());
    (0..20).for_each(|id| counter.record_call(build_origin(id).id, START, Failing));
    assert!(build_circuit(&[counter]).is_open());
}

#[test]
fn failure_counter_reports_when_it_could_open_the_circuit() {
    let could_open_after_success = |count| {
        build_counter(START, [(0, SendCompleted)].into_iter().chain(build_failures(0..count))).may_open_circuit()
    };
    assert_eq!(
        [
            could_open_after_success(19),
            could_open_after_success(20),
            build_counter(START, build_failures(0..1)).may_open_circuit()
        ],
        [false, true, true]
    );
}

#[test]
fn circuit_opens_after_three_unsent_calls_and_three_seconds_without_success() {
    for (health, kind) in [(Unreachable, AlertKind::VendorDown), (Misconfigured, AlertKind::VendorSetup)] {
        assert!(!build_circuit(&[build_counter(START, [(1, health); 2])]).is_open());
        let mut circuit = build_circuit(&[
            build_counter(START, [(0, SendCompleted), (1, health)]),
            build_counter(START, [(1, health); 2]),
        ]);
        circuit.observe_calls(&FailureCounter::default(), START + secs(3) - TICK, COOLDOWN);
        assert!(!circuit.is_open());
        circuit.observe_calls(&FailureCounter::default(), START + secs(3), COOLDOWN);
        assert_eq!(circuit.incident, Some(kind));
    }
}

#[test]
fn one_probe_is_leased_per_cooldown_and_every_fourth_skips_the_lookup() {
    assert_eq!(Circuit::default().lease_probe(START, secs(30)), None);
    let (mut circuit, mut now) = (build_open_circuit(), START);
    let is_lookup_first = [(); 5].map(|()| {
        now = now + COOLDOWN;
        assert_eq!(circuit.lease_probe(now - TICK, secs(30)), None);
        let probe = circuit.lease_probe(now, secs(30)).unwrap();
        assert_eq!(circuit.lease_probe(now + secs(29), secs(30)), None);
        circuit.end_probe(probe, ProbeOutcome::Failed, now, COOLDOWN);
        probe.is_lookup_first()
    });
    assert_eq!(is_lookup_first, [true, true, true, false, true]);
}

#[test]
fn result_of_a_probe_with_an_expired_lease_is_ignored() {
    let mut circuit = build_open_circuit();
    let stale = circuit.lease_probe(START + secs(4), secs(30)).unwrap();
    let current = circuit.lease_probe(START + secs(34), secs(30)).unwrap();
    let before = circuit.clone();
    for outcome in [ProbeOutcome::Failed, ProbeOutcome::Idle, ProbeOutcome::Inconclusive] {
        circuit.end_probe(stale, outcome, START + secs(35), COOLDOWN);
        assert_eq!(circuit, before);
    }
    circuit.end_probe(current, ProbeOutcome::Idle, START + secs(35), COOLDOWN);
    assert_eq!(circuit.phase, Phase::Recovering { since: START + secs(35) });
}

#[test]
fn only_a_successful_send_closes_the_circuit_and_concurrency_ramps_up() {
    let mut circuit = build_open_circuit();
    circuit.observe_calls(&build_counter(START, [(0, LookupCompleted)]), START, COOLDOWN);
    assert!(circuit.is_open());
    circuit.observe_calls(&build_counter(START, [(0, SendCompleted), (1, LookupCompleted)]), START, COOLDOWN);
    let concurrency_limits =
        [0, 1, 2, 4, 7, 8].map(|seconds| circuit.concurrency_limit(START + secs(seconds), COOLDOWN));
    assert_eq!(concurrency_limits, [8, 16, 32, 128, 1024, usize::MAX]);
    circuit.observe_calls(&FailureCounter::default(), START + secs(7), COOLDOWN);
    assert_eq!(circuit.incident, Some(AlertKind::VendorDown));
    circuit.observe_calls(&FailureCounter::default(), START + secs(8), COOLDOWN);
    assert_eq!(circuit, Circuit::default());
}

#[test]
fn reopening_during_recovery_keeps_the_same_incident() {
    let circuit = build_circuit(&[
        build_counter(START, build_failures(0..20)),
        build_counter(START, [(0, SendCompleted)]),
        build_counter(START, [(1, Misconfigured); 3]),
    ]);
    assert_eq!((circuit.is_open(), circuit.incident), (true, Some(AlertKind::VendorDown)));
}

fn get_setup_error_health(fixture: &mut OperationFixture, http_status: u16) -> Health {
    let call_result =
        CallResult { http_status: Some(http_status), ..CallResult::new(Evidence::NotSent(NotSentReason::Setup)) };
    let call = fixture.start_call();
    Health::from_call(fixture.get_operation(), &call, &call_result)
}

#[test]
fn only_http_401_counts_as_a_vendor_wide_setup_error() {
    let mut refund = OperationFixture::after_responses(CAPABILITIES, [build_success(100)]);
    refund.create_child(Kind::Refund, None).unwrap();
    for (http_status, payment_health, refund_health) in [
        (401, Misconfigured, Misconfigured),
        (403, AccountError { is_payment: true }, AccountError { is_payment: false }),
        (404, AccountError { is_payment: true }, Inconclusive),
    ] {
        assert_eq!(get_setup_error_health(&mut OperationFixture::new(CAPABILITIES), http_status), payment_health);
        assert_eq!(get_setup_error_health(&mut refund.clone(), http_status), refund_health);
    }
}

#[test]
fn account_errors_of_one_payment_or_of_refunds_raise_an_alert_and_leave_the_circuit_closed() {
    let one_payment = build_counter(START, [(1, AccountError { is_payment: true }); 30]);
    let many_refunds = build_counter(START, (0..30).map(|id| (id, AccountError { is_payment: false })));
    for errors in [one_payment, many_refunds] {
        let mut circuit = build_circuit(&[errors, build_counter(START, [(99, SendCompleted)])]);
        assert_eq!((circuit.is_open(), circuit.incident), (false, Some(AlertKind::VendorSetup)));

        let mut repaired = circuit.clone();
        repaired.observe_calls(&build_counter(START, [(1, ResendCompleted)]), START, COOLDOWN);
        let mut down = circuit.clone();
        down.observe_calls(&build_counter(START, build_failures(0..20)), START, COOLDOWN);
        circuit.observe_calls(&FailureCounter::default(), START + secs(901), COOLDOWN);
        assert_eq!([repaired.incident, down.incident, circuit.incident], [None, Some(AlertKind::VendorDown), None]);
    }
}

#[test]
fn account_errors_of_three_payments_open_the_circuit() {
    let circuit = build_circuit(&[build_counter(START, (0..3).map(|id| (id, AccountError { is_payment: true })))]);
    assert_eq!((circuit.is_open(), circuit.incident), (true, Some(AlertKind::VendorSetup)));
}

#[test]
fn inconclusive_probe_remains_due() {
    let (mut circuit, now) = (build_open_circuit(), START + COOLDOWN);
    let probe = circuit.lease_probe(now, secs(30)).unwrap();
    assert!(!circuit.is_probe_due(now));
    circuit.end_probe(probe, ProbeOutcome::Inconclusive, now, COOLDOWN);
    assert!(circuit.is_probe_due(now));
}

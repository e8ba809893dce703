//! Explores every interleaving of one payment's events, up to a bounded number of *deviations*.
//!
//! Concurrently enabled transitions are explored in every order at no cost. A deviation is any event outside the happy
//! path: a fault, a stall, a decline, a webhook, a refund or an operator action. The happy path terminates, so the
//! search does too.

mod transitions;

use std::time::{Duration, Instant};

use payonce::domain::{Reason, RetryPolicy, Step, VendorCapabilities};
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::invariants::{Guarantee, require};
use crate::system::{PaymentSystem, START, build_payment_request};
use crate::vendor::{LedgerEntry, VendorStatus};
use transitions::{MAX_WORKERS, ModelState, Transition};

const DEFAULT_MAX_DEVIATIONS: u8 = 2;
/// The limit on polling lookups, which no send follows. In production they continue for days, but reach no new states.
const MAX_POLLS: u8 = 2;
/// An execution within the bounds reaches this many commits only in a livelock.
const MAX_COMMITS: u32 = 200;

struct PaymentModel {
    max_deviations: u8,
}

impl Model for PaymentModel {
    type State = ModelState;
    /// A transition and the number of deviations that it consumes.
    type Action = (Transition, u8);

    /// Each combination of vendor capabilities, for a charge with a fallback and for an authorization. The short key
    /// window ends before `max_elapsed`, and the long one after the payment expires.
    fn init_states(&self) -> Vec<ModelState> {
        let minutes = Duration::from_mins;
        let (initial_backoff, max_backoff, max_elapsed) = (minutes(1), minutes(1), minutes(20));
        let policy = RetryPolicy { max_attempts: 2, max_elapsed, initial_backoff, max_backoff, review_declines: false };
        let mut states = Vec::new();
        for key_window in [0, 10, 1000].map(minutes) {
            for [lookup, two_step, is_auto_capture] in (0..8).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0)) {
                let (timeout, max_processing) = (Duration::from_secs(20), minutes(60));
                let (authorization_window, redirect_window) = (minutes(120), minutes(15));
                let capabilities = VendorCapabilities {
                    key_window,
                    lookup,
                    two_step,
                    timeout,
                    max_processing,
                    authorization_window,
                    is_authorization_window_configured: true,
                    redirect_window,
                };
                let system = PaymentSystem::new(
                    0,
                    build_payment_request(is_auto_capture, is_auto_capture, START + minutes(30)),
                    capabilities,
                    policy,
                    START,
                );
                let (workers, delayed) = (Vec::new(), Vec::new());
                states.push(ModelState {
                    system,
                    workers,
                    delayed,
                    pending_resolution: None,
                    remaining_deviations: self.max_deviations,
                    remaining_polls: MAX_POLLS,
                });
            }
        }
        states
    }

    fn actions(&self, state: &ModelState, actions: &mut Vec<Self::Action>) {
        actions.extend(state.list_normal_transitions().into_iter().map(|transition| (transition, 0)));
        if state.remaining_deviations > 0 {
            actions.extend(state.list_deviations().into_iter().map(|transition| (transition, 1)));
            let race_candidates: Vec<_> =
                actions.iter().filter(|(transition, _)| transition.can_race()).cloned().collect();
            for ((first, cost), (second, second_cost)) in
                race_candidates.iter().flat_map(|a| race_candidates.iter().map(move |b| (a, b)))
            {
                actions.push((Transition::Race(Box::new([first.clone(), second.clone()])), cost + second_cost));
            }
        }
    }

    fn next_state(&self, state: &ModelState, (transition, cost): Self::Action) -> Option<ModelState> {
        let mut next =
            ModelState { remaining_deviations: state.remaining_deviations.checked_sub(cost)?, ..state.clone() };
        let is_background_task = matches!(transition, Transition::Claim(_) | Transition::EnforceDeadline(_));
        next.apply_transition(transition)?;
        let version = next.system.rows[0].version();
        let makes_progress =
            version < MAX_COMMITS && !(is_background_task && version == state.system.rows[0].version());
        next.system.record_violation(require(
            makes_progress,
            Guarantee::NoLostOperation,
            "the pipeline is in a livelock",
        ));
        next.system.check_invariants();
        if next.list_timers().next().is_none() && next.list_ready_transitions().is_empty() {
            next.system.check_terminal_state();
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        fn satisfies(state: &ModelState, guarantee: Guarantee) -> bool {
            state.system.violation.is_none_or(|(violated, _)| violated != guarantee)
        }
        fn get_payment(state: &ModelState) -> &payonce::domain::Operation {
            &state.system.rows[0]
        }
        fn has_exception(state: &ModelState, reason: Reason) -> bool {
            get_payment(state).exception().is_some_and(|open| open.reason == reason)
        }
        let (always, sometimes) = (Property::<Self>::always, Property::<Self>::sometimes);
        vec![
            always("G1 once", |_, state| satisfies(state, Guarantee::AtMostOnce)),
            always("G2 nothing lost", |_, state| satisfies(state, Guarantee::NoLostOperation)),
            always("G3 no guessing", |_, state| satisfies(state, Guarantee::EvidenceRequired)),
            always("G4 on record", |_, state| satisfies(state, Guarantee::AuditTrail)),
            always("G5 two owners", |_, state| satisfies(state, Guarantee::FaultAttribution)),
            // Reachability properties, which guard against a vacuous search.
            sometimes("two calls overlap", |_, state| state.workers.len() == MAX_WORKERS),
            sometimes("a response is replayed", |_, state| {
                state
                    .workers
                    .iter()
                    .any(|worker| worker.call_result.as_ref().is_some_and(|call_result| call_result.replayed))
            }),
            sometimes("a key expires", |_, state| {
                has_exception(state, Reason::ResendUnsafe) && !state.system.capabilities.key_window.is_zero()
            }),
            sometimes("a fallback is used", |_, state| !state.system.vendors[1].ledger.is_empty()),
            sometimes("a payment is voided", |_, state| get_payment(state).step() == Step::Void),
            sometimes("a provisional failure is reversed", |_, state| {
                let is_recovered = |entry: &LedgerEntry| entry.vendor_status == VendorStatus::Recovered;
                state.system.vendors[0].ledger.iter().any(is_recovered) && get_payment(state).exception().is_none()
            }),
            sometimes("a manual resolution is contradicted", |_, state| {
                get_payment(state).decided_by().is_some() && has_exception(state, Reason::Contradiction)
            }),
        ]
    }
}

#[test]
fn no_interleaving_violates_a_guarantee() {
    let max_deviations =
        crate::read_env_integer("PROOF_SURPRISES").map_or(DEFAULT_MAX_DEVIATIONS, |count| count.try_into().unwrap());
    let started = Instant::now();
    let checker = PaymentModel { max_deviations }.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
    println!(
        "model check: {max_deviations} deviations, {} states, {} transitions, depth {}, {:.0?}",
        checker.unique_state_count(),
        checker.state_count(),
        checker.max_depth(),
        started.elapsed()
    );
    for path in checker.discoveries().into_values() {
        let PaymentSystem { violation, capabilities, .. } = path.last_state().system.clone();
        let transitions: Vec<_> = path.into_actions().into_iter().map(|(transition, _)| transition).collect();
        assert_eq!(violation, None, "\nunder {capabilities:?}\nafter {transitions:?}");
    }
    if max_deviations >= DEFAULT_MAX_DEVIATIONS {
        checker.assert_properties();
    }
}

//! Deterministic simulation of payment lifecycles on a virtual clock. Each seed generates up to 40 payments that share
//! two vendors, their circuit breakers and an optional outage.

mod actors;
mod calls;
mod fault_rng;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use payonce::domain::circuit::{Circuit, FailureCounter, Probe};
use payonce::domain::{CallResult, Operation, Timestamp};

use crate::invariants::{Guarantee, Violation, require};
use crate::read_env_integer;
use crate::system::{LeasedCall, PaymentSystem, START, TICK, build_payment_request};
use crate::vendor::{Request, VendorStatus};
use fault_rng::{FaultRng, HOUR};

const DEFAULT_PAYMENT_COUNT: u64 = 5_000;
/// An operation reaches this many events only in a livelock. Days of polling take about 4,000.
const MAX_EVENTS_PER_OPERATION: usize = 15_000;

/// The component that initiated a call.
#[derive(Clone, Copy, Debug)]
enum CallInitiator {
    Worker,
    Probe(Probe),
    Operator,
}

#[derive(Debug)]
struct WorkerTask {
    leased_call: LeasedCall,
    initiator: CallInitiator,
    /// The payment's `epoch` when the call started.
    epoch: u32,
}

/// An event that affects one payment.
#[derive(Debug)]
enum Event {
    Wake,
    Call(Box<WorkerTask>),
    CommitResult(Box<WorkerTask>, Box<CallResult>),
    DeliverDelayed(Box<Request>),
    /// The index of a vendor, and an index into its ledger.
    CompleteEntry(usize, usize),
    Webhook(usize, usize, VendorStatus),
    AppRequest,
    Operator,
    Resolve {
        row: usize,
        version: u32,
    },
    Deploy,
    Backup,
    Restore(Box<Operation>),
}

#[derive(Debug)]
enum ScheduledEvent {
    Payment(usize, Event),
    Circuit(usize),
}

struct SimulatedPayment {
    system: PaymentSystem,
    /// The time of the current `Wake` event. Any other scheduled `Wake` is stale.
    wake_at: Option<Timestamp>,
    /// The statuses in each vendor's ledger at the last scan.
    observed_statuses: [Vec<VendorStatus>; 2],
    epoch: u32,
    is_operator_scheduled: bool,
    event_count: usize,
}

/// A vendor's circuit breaker, and the unmerged failure counters of two replicas.
#[derive(Default)]
struct VendorCircuit {
    circuit: Circuit,
    failure_counters: [FailureCounter; 2],
    wake_at: Option<Timestamp>,
    probed_at: Timestamp,
}

/// Coverage counters by label.
type CoverageCounts = BTreeMap<&'static str, u64>;

struct Simulation<'a> {
    rng: FaultRng,
    now: Timestamp,
    /// Ordered by time, then by insertion sequence.
    event_queue: BTreeMap<(Timestamp, u64), ScheduledEvent>,
    sequence: u64,
    payments: Vec<SimulatedPayment>,
    breakers: [VendorCircuit; 2],
    counts: &'a mut CoverageCounts,
}

impl<'a> Simulation<'a> {
    fn new(seed: u64, counts: &'a mut CoverageCounts) -> Self {
        let (rng, event_queue, payments, breakers) =
            (FaultRng::new(seed), BTreeMap::new(), Vec::new(), Default::default());
        let mut simulation = Self { rng, now: START, event_queue, sequence: 0, payments, breakers, counts };
        (0..simulation.rng.choose([1, 8, 24, 40])).for_each(|payment_index| simulation.create_payment(payment_index));
        simulation
    }

    fn create_payment(&mut self, payment_index: usize) {
        let rng = &mut self.rng;
        let (start_offset, lifetime) =
            (rng.sample_duration(HOUR / 30), rng.choose([HOUR / 60, HOUR, 24 * HOUR, 24 * HOUR]));
        let request = build_payment_request(rng.sample_bool(70), rng.sample_bool(25), START + start_offset + lifetime);
        let system =
            PaymentSystem::new(payment_index as u64, request, rng.capabilities, rng.policy, START + start_offset);
        let observed_statuses = Default::default();
        self.payments.push(SimulatedPayment {
            system,
            wake_at: None,
            observed_statuses,
            epoch: 0,
            is_operator_scheduled: false,
            event_count: 0,
        });
        self.schedule_wake(payment_index);
        for _ in 0..self.rng.choose([0, 0, 1, 3]) {
            let delay = start_offset + self.rng.sample_duration(2 * HOUR);
            self.schedule_after(delay, payment_index, Event::AppRequest);
        }
        for disruption in [Event::Deploy, Event::Backup] {
            if self.rng.should_inject_fault(START) && self.rng.sample_bool(30) {
                let delay = start_offset + self.rng.sample_duration(HOUR / 60);
                self.schedule_after(delay, payment_index, disruption);
            }
        }
    }

    fn schedule_at(&mut self, at: Timestamp, scheduled_event: ScheduledEvent) {
        self.sequence += 1;
        self.event_queue.insert((at, self.sequence), scheduled_event);
    }

    fn schedule_after(&mut self, delay: Duration, payment_index: usize, event: Event) {
        self.schedule_at(self.now + delay, ScheduledEvent::Payment(payment_index, event));
    }

    fn schedule_within(&mut self, max_duration: Duration, payment_index: usize, event: Event) {
        let delay = self.rng.sample_duration(max_duration);
        self.schedule_after(delay, payment_index, event);
    }

    fn increment_counter(&mut self, label: &'static str) {
        *self.counts.entry(label).or_default() += 1;
    }

    /// Returns the payment's system, with its clock set to `now` and a new jitter.
    fn prepare_system(&mut self, payment_index: usize) -> &mut PaymentSystem {
        let system = &mut self.payments[payment_index].system;
        (system.now, system.jitter) = (self.now, self.rng.sample_index(1 << 16) as u16);
        system
    }

    /// Schedules the payment's next `Wake`. While its vendor's circuit is open, only a deadline or a fallback triggers
    /// one.
    fn schedule_wake(&mut self, payment_index: usize) {
        let payment = &mut self.payments[payment_index];
        let is_open = |vendor: usize| self.breakers[vendor].circuit.is_open();
        let vendor = payment.system.rows[0].route_index();
        let times = payment.system.rows.iter().flat_map(|row| {
            let can_call = !is_open(vendor) || !is_open(1 - vendor) && row.can_fall_back();
            [row.queue_entry().filter(|_| can_call).map(|(_, at)| at), row.deadline().map(|at| at + TICK)]
        });
        if let Some(at) = times.flatten().min().map(|at| at.max(self.now))
            && payment.wake_at.is_none_or(|scheduled_at| at < scheduled_at)
        {
            let at = at + self.rng.sample_delay(self.now);
            if payment.wake_at.is_none_or(|scheduled_at| at < scheduled_at) {
                payment.wake_at = Some(at);
                self.schedule_at(at, ScheduledEvent::Payment(payment_index, Event::Wake));
            }
        }
    }

    fn handle_event(&mut self, payment_index: usize, event: Event) {
        match event {
            Event::Wake if self.payments[payment_index].wake_at == Some(self.now) => {
                self.process_due_rows(payment_index)
            }
            // A restore stops every worker.
            Event::Call(task) if task.epoch == self.payments[payment_index].epoch => {
                self.execute_task(payment_index, task)
            }
            Event::CommitResult(task, call_result) if task.epoch == self.payments[payment_index].epoch => {
                self.complete_task(payment_index, &task, *call_result)
            }
            Event::Wake | Event::Call(_) | Event::CommitResult(..) => return,
            Event::DeliverDelayed(request) => {
                let result = self.rng.sample_status();
                self.prepare_system(payment_index).deliver_delayed_request(&request, result);
            }
            Event::CompleteEntry(vendor, entry) => self.advance_entry(payment_index, vendor, entry),
            Event::Webhook(vendor, entry, reported_status) => {
                self.prepare_system(payment_index).deliver_webhook(vendor, entry, reported_status)
            }
            Event::AppRequest => self.send_app_request(payment_index),
            Event::Operator => self.run_operator_action(payment_index),
            Event::Resolve { row, version } => self.apply_resolution(payment_index, row, version),
            Event::Deploy => self.prepare_system(payment_index).digest += 10,
            Event::Backup => self.take_backup(payment_index),
            Event::Restore(backup) => self.restore_payment(payment_index, *backup),
        }
        self.scan_ledgers(payment_index);
        self.schedule_operator(payment_index);
        self.schedule_wake(payment_index);
        self.prepare_system(payment_index).check_invariants();
        check_progress(&mut self.payments[payment_index]);
    }

    /// Runs until the event queue is empty. An error contains the payment index and the violation.
    fn run_to_completion(&mut self, is_traced: bool) -> Result<(), (usize, Violation)> {
        while let Some(((at, _), scheduled_event)) = self.event_queue.pop_first() {
            self.now = at;
            if is_traced {
                println!("{:>14.6} {scheduled_event:?}", at.duration_since(START).as_secs_f64());
            }
            match scheduled_event {
                ScheduledEvent::Circuit(vendor) => self.handle_circuit_timer(vendor),
                ScheduledEvent::Payment(payment_index, event) => {
                    self.handle_event(payment_index, event);
                    self.payments[payment_index]
                        .system
                        .violation
                        .map_or(Ok(()), |violation| Err((payment_index, violation)))?;
                }
            }
        }
        let resolved = self.breakers.iter().all(|breaker| breaker.circuit.incident.is_none());
        for payment_index in 0..self.payments.len() {
            let system = self.prepare_system(payment_index);
            system.check_terminal_state();
            system.check_manual_resolutions();
            system.record_violation(require(
                resolved,
                Guarantee::FaultAttribution,
                "an alert is still open at the end of the simulation",
            ));
            system.violation.map_or(Ok(()), |violation| Err((payment_index, violation)))?;
            let payment = &self.payments[payment_index].system.rows[0];
            self.increment_counter(payment.status().into());
        }
        Ok(())
    }
}

/// Checks G2's deadline. Sending, processing and voiding each have a time limit, and a stalled process extends each.
fn check_progress(SimulatedPayment { system, event_count, .. }: &mut SimulatedPayment) {
    let time_limit =
        2 * (system.capabilities.max_processing + system.policy.max_elapsed + system.policy.max_backoff + 4 * HOUR);
    let is_within_limit = |row: &Operation| {
        row.execution_status().is_final() || row.exception().is_some() || system.now <= row.expires_at() + time_limit
    };
    let are_within_limit = system.rows.iter().all(is_within_limit);
    system.record_violation(require(
        are_within_limit,
        Guarantee::NoLostOperation,
        "an operation exceeded its time limit without an exception",
    ));
    *event_count += 1;
    let is_bounded = *event_count < MAX_EVENTS_PER_OPERATION * system.rows.len();
    system.record_violation(require(is_bounded, Guarantee::NoLostOperation, "the pipeline is in a livelock"));
}

/// Runs the simulation for `seed` and returns its payment count.
fn run_seed(seed: u64, is_traced: bool, counts: &mut CoverageCounts) -> u64 {
    let mut simulation = Simulation::new(seed, counts);
    if let Err((payment_index, violation)) = simulation.run_to_completion(is_traced) {
        if is_traced {
            println!("{:#?}", simulation.payments[payment_index].system);
        }
        panic!(
            "{violation:?} in payment {payment_index}. Replay: PROOF_REPLAY={seed} cargo test --test proof simulation"
        );
    }
    simulation.payments.len() as u64
}

#[test]
fn random_executions_terminate_without_violating_a_guarantee() {
    let mut counts = CoverageCounts::new();
    if let Some(seed) = read_env_integer("PROOF_REPLAY") {
        run_seed(seed, true, &mut counts);
        return;
    }
    let (first_seed, target_count) =
        (read_env_integer("PROOF_SEED").unwrap_or(0), read_env_integer("PROOF_LIVES").unwrap_or(DEFAULT_PAYMENT_COUNT));
    let (started, mut seed, mut payment_count) = (Instant::now(), first_seed, 0);
    while payment_count < target_count {
        payment_count += run_seed(seed, false, &mut counts);
        seed = seed.wrapping_add(1);
    }
    println!("simulation: {payment_count} payments, seeds {first_seed}..{seed}, {:.0?}\n{counts:?}", started.elapsed());
    for label in
        ["succeeded", "failed", "refund", "capture", "cancel", "alert", "probe", "resolution", "restore", "recovery"]
    {
        assert!(payment_count < DEFAULT_PAYMENT_COUNT || counts.contains_key(label), "no payment reached {label:?}");
    }
}

//! Simulates the workers, the reconciler and the circuit breaker.

use payonce::domain::circuit::{Health, Phase, Probe, ProbeOutcome};
use payonce::domain::{CallResult, Evidence, Input, NotSentReason, Purpose, QueueClass, Timestamp};

use super::fault_rng::HOUR;
use super::{CallInitiator, Event, ScheduledEvent, Simulation, WorkerTask};
use crate::invariants::{Guarantee, require};
use crate::system::LeasedCall;

impl Simulation<'_> {
    pub(super) fn process_due_rows(&mut self, payment_index: usize) {
        self.payments[payment_index].wake_at = None;
        let open = [0, 1].map(|vendor| self.breakers[vendor].circuit.is_open());
        for row in 0..self.payments[payment_index].system.rows.len() {
            let (checks_deadline_first, has_race) = (self.rng.sample_bool(50), self.rng.should_inject_fault(self.now));
            let system = self.prepare_system(payment_index);
            let vendor = system.rows[0].route_index();
            if system.is_overdue(row) && (checks_deadline_first || open[vendor] || !system.is_due(row)) {
                system.enforce_deadline(row);
            } else if system.is_due(row) && !open[vendor] {
                let snapshot = has_race.then(|| system.rows.clone());
                self.claim_row(payment_index, row, CallInitiator::Worker, false);
                // A second worker or an app read the rows before that claim was committed.
                self.payments[payment_index].system.stale_read = snapshot;
                match (has_race, checks_deadline_first) {
                    (true, true) => drop(self.claim_row(payment_index, row, CallInitiator::Worker, false)),
                    (true, false) => self.send_app_request(payment_index),
                    (false, _) => {}
                }
            } else if system.is_due(row) && !open[1 - vendor] {
                system.apply(row, &Input::Divert(1 - vendor));
            }
        }
    }

    /// Claims `row`. Returns false if the claim started no call.
    fn claim_row(&mut self, payment_index: usize, row: usize, initiator: CallInitiator, lookup_first: bool) -> bool {
        let leased_call = self.prepare_system(payment_index).claim_call(row, lookup_first);
        leased_call.map(|leased_call| self.start_task(payment_index, leased_call, initiator)).is_some()
    }

    pub(super) fn start_task(&mut self, payment_index: usize, leased_call: LeasedCall, initiator: CallInitiator) {
        let task = Box::new(WorkerTask { leased_call, initiator, epoch: self.payments[payment_index].epoch });
        self.schedule_worker_step(payment_index, Event::Call(task));
    }

    /// Schedules a worker's next `event`, unless a crash is injected.
    fn schedule_worker_step(&mut self, payment_index: usize, event: Event) {
        if self.rng.should_inject_fault(self.now) && self.rng.sample_bool(15) {
            return self.increment_counter("crash");
        }
        let delay = self.rng.sample_delay(self.now);
        self.schedule_after(delay, payment_index, event);
    }

    pub(super) fn execute_task(&mut self, payment_index: usize, task: Box<WorkerTask>) {
        let behaviour = self.rng.sample_behaviour(task.leased_call.request.vendor, self.now);
        let (mut call_result, delayed) = self.prepare_system(payment_index).execute_call(&task.leased_call, behaviour);
        if call_result.evidence == Evidence::NotSent(NotSentReason::Throttled) {
            call_result.retry_after = Some(self.rng.sample_duration(HOUR));
        }
        if let Some(request) = delayed {
            self.schedule_within(HOUR, payment_index, Event::DeliverDelayed(Box::new(request)));
        }
        self.schedule_worker_step(payment_index, Event::CommitResult(task, Box::new(call_result)));
    }

    pub(super) fn complete_task(&mut self, payment_index: usize, task: &WorkerTask, call_result: CallResult) {
        let WorkerTask { leased_call, initiator, epoch } = task;
        let (vendor, row) = (leased_call.request.vendor, leased_call.row);
        let health = Health::from_call(&self.payments[payment_index].system.rows[row], &leased_call.call, &call_result);
        if self.rng.should_inject_fault(self.now) && self.rng.sample_bool(20) {
            // The acknowledgement of this commit is lost, so the commit is repeated.
            let repeated_task = Box::new(WorkerTask {
                leased_call: leased_call.clone(),
                initiator: CallInitiator::Worker,
                epoch: *epoch,
            });
            self.schedule_worker_step(payment_index, Event::CommitResult(repeated_task, Box::new(call_result.clone())));
        }
        self.prepare_system(payment_index).commit_result(leased_call, call_result);

        let replica = self.rng.sample_index(2);
        let breaker = &mut self.breakers[vendor];
        breaker.failure_counters[replica].record_call(
            leased_call.request.operation,
            leased_call.call.started_at,
            health,
        );
        if breaker.failure_counters[replica].may_open_circuit()
            || breaker.circuit.phase != Phase::Closed
            || self.rng.sample_bool(25)
        {
            self.merge_failure_counter(vendor, replica);
        }
        match *initiator {
            CallInitiator::Worker => {}
            CallInitiator::Operator => self.schedule_resolution(payment_index, row),
            CallInitiator::Probe(probe) => {
                let system = self.prepare_system(payment_index);
                let sends_next = system.rows[row].next_call().is_some_and(|next| next.purpose == Purpose::Send);
                let should_continue = sends_next && system.is_due(row) && !health.is_failure();
                if !(should_continue && self.claim_row(payment_index, row, *initiator, false)) {
                    self.end_probe(vendor, probe);
                }
            }
        }
    }

    fn merge_failure_counter(&mut self, vendor: usize, replica: usize) {
        let breaker = &mut self.breakers[vendor];
        let (was_open, had_incident) = (breaker.circuit.is_open(), breaker.circuit.incident.is_some());
        breaker.circuit.observe_calls(&breaker.failure_counters[replica].take(), self.now, self.rng.cooldown);
        if breaker.circuit.incident.is_some() && !had_incident {
            self.increment_counter("alert");
            let check_result = require(
                !self.rng.is_fault_free(),
                Guarantee::FaultAttribution,
                "an alert was raised although no fault was injected",
            );
            self.payments[0].system.record_violation(check_result);
        }
        self.handle_circuit_change(vendor, was_open);
    }

    fn handle_circuit_change(&mut self, vendor: usize, was_open: bool) {
        let breaker = &mut self.breakers[vendor];
        let wake_at = match breaker.circuit.phase {
            Phase::Closed => breaker.circuit.incident.map(|_| self.now + HOUR / 4),
            Phase::Open { probe_at, .. } => Some(probe_at.max(self.now)),
            Phase::Recovering { .. } => Some(self.now + self.rng.cooldown),
        };
        let has_toggled = was_open != breaker.circuit.is_open();
        if let Some(at) = wake_at.filter(|at| breaker.wake_at.is_none_or(|scheduled_at| *at < scheduled_at)) {
            breaker.wake_at = Some(at);
            self.schedule_at(at, ScheduledEvent::Circuit(vendor));
        }
        if has_toggled {
            (0..self.payments.len()).for_each(|payment_index| self.schedule_wake(payment_index));
        }
    }

    pub(super) fn handle_circuit_timer(&mut self, vendor: usize) {
        let (now, cooldown) = (self.now, self.rng.cooldown);
        let breaker = &mut self.breakers[vendor];
        if breaker.wake_at.take_if(|at| *at == now).is_none() {
            return;
        }
        if let Some(probe) = breaker.circuit.lease_probe(now, cooldown.max(2 * self.rng.capabilities.lease_duration()))
        {
            let is_after_cooldown = now >= std::mem::replace(&mut breaker.probed_at, now) + cooldown;
            self.payments[0].system.record_violation(require(
                is_after_cooldown,
                Guarantee::FaultAttribution,
                "two probes were sent within one cooldown",
            ));
            self.start_probe(vendor, probe);
        }
        self.merge_failure_counter(vendor, 0);
    }

    fn start_probe(&mut self, vendor: usize, probe: Probe) {
        let oldest_due = self.list_scheduled_calls(vendor).filter(|(at, ..)| *at <= self.now).min();
        let Some((_, _, payment_index, row)) = oldest_due else { return self.end_probe(vendor, probe) };
        self.increment_counter("probe");
        if !self.claim_row(payment_index, row, CallInitiator::Probe(probe), probe.is_lookup_first()) {
            self.end_probe(vendor, probe);
        }
        self.schedule_wake(payment_index);
    }

    fn end_probe(&mut self, vendor: usize, probe: Probe) {
        let idle = self.list_scheduled_calls(vendor).all(|(_, queue_class, ..)| queue_class == QueueClass::Polling);
        let circuit = &mut self.breakers[vendor].circuit;
        let was_open = circuit.is_open();
        circuit.end_probe(
            probe,
            if idle { ProbeOutcome::Idle } else { ProbeOutcome::Failed },
            self.now,
            self.rng.cooldown,
        );
        self.handle_circuit_change(vendor, was_open);
    }

    /// Lists the scheduled calls to `vendor` as (due time, queue class, payment index, row index).
    fn list_scheduled_calls(&self, vendor: usize) -> impl Iterator<Item = (Timestamp, QueueClass, usize, usize)> {
        let payments =
            self.payments.iter().enumerate().filter(move |(_, payment)| payment.system.rows[0].route_index() == vendor);
        payments.flat_map(|(payment_index, payment)| {
            let rows = payment.system.rows.iter().enumerate();
            rows.filter_map(move |(row, operation)| {
                operation.queue_entry().map(|(queue_class, at)| (at, queue_class, payment_index, row))
            })
        })
    }
}

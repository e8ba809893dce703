//! The transitions that are enabled in each state, and their effects.

use payonce::domain::{Action, CallResult, Kind, NotSentReason, Operation, Purpose, QueueClass, Step, Timestamp};

use crate::system::{CallBehaviour, LeasedCall, PaymentSystem, START, TICK, build_resolution};
use crate::vendor::{Request, VendorStatus};

pub const MAX_WORKERS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Worker {
    leased_call: LeasedCall,
    /// `None` until the worker has executed its call.
    pub call_result: Option<CallResult>,
    /// Whether the call is the lookup that precedes a manual resolution.
    for_operator: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ModelState {
    pub system: PaymentSystem,
    pub workers: Vec<Worker>,
    pub delayed: Vec<Request>,
    /// The index of the row that an operator is about to resolve, and the version that the operator read.
    pub pending_resolution: Option<(usize, u32)>,
    pub remaining_deviations: u8,
    pub remaining_polls: u8,
}

/// Each `usize` is an index into the rows, the workers or the delayed requests. A pair indexes a vendor and its ledger.
#[derive(Clone, Debug, PartialEq)]
pub enum Transition {
    AdvanceClock(Timestamp),
    Claim(usize),
    Call(usize, CallBehaviour),
    CommitResult(usize),
    /// The commit succeeds but its acknowledgement is lost, so the worker commits the result again.
    CommitResultUnacknowledged(usize),
    Crash(usize),
    EnforceDeadline(usize),
    DeliverDelayed(usize),
    CompleteEntry(usize, usize, VendorStatus),
    Webhook(usize, usize, VendorStatus),
    /// The vendor changes an entry and reports that by webhook.
    ReviseEntry(usize, usize, VendorStatus),
    CreateChild(Kind, Option<i64>),
    Retry(usize),
    Halt(usize),
    Resolve(bool),
    /// Restores the payment's row to its initial state.
    Restore,
    /// Both transitions read the same snapshot, and the first commits first.
    Race(Box<[Transition; 2]>),
}

impl Transition {
    pub fn can_race(&self) -> bool {
        matches!(self, Self::Claim(_) | Self::EnforceDeadline(_) | Self::CreateChild(..) | Self::Resolve(_))
    }
}

impl ModelState {
    fn get_next_call_time(&self, row: &Operation) -> Option<Timestamp> {
        row.queue_entry()
            .filter(|(queue_class, _)| *queue_class != QueueClass::Polling || self.remaining_polls > 0)
            .map(|(_, at)| at)
    }

    /// Lists the transitions that a healthy pipeline takes before the clock advances.
    pub fn list_ready_transitions(&self) -> Vec<Transition> {
        let mut transitions = Vec::new();
        for (index, row) in self.system.rows.iter().enumerate() {
            let due = self.get_next_call_time(row).is_some_and(|at| at <= self.system.now);
            let has_free_worker = self.workers.iter().filter(|worker| !worker.for_operator).count() < MAX_WORKERS;
            transitions.extend((due && has_free_worker).then_some(Transition::Claim(index)));
            transitions.extend(self.system.is_overdue(index).then_some(Transition::EnforceDeadline(index)));
        }
        transitions.extend(self.workers.iter().enumerate().map(|(index, worker)| match worker.call_result {
            None => Transition::Call(index, CallBehaviour::Served(VendorStatus::Succeeded)),
            Some(_) => Transition::CommitResult(index),
        }));
        transitions.extend(
            self.pending_resolution.iter().flat_map(|_| [Transition::Resolve(true), Transition::Resolve(false)]),
        );
        transitions
    }

    /// Lists the future timestamps at which a call is due or a deadline is exceeded.
    pub fn list_timers(&self) -> impl Iterator<Item = Timestamp> {
        let get_row_timers = |row: &Operation| [self.get_next_call_time(row), row.deadline().map(|at| at + TICK)];
        self.system.rows.iter().flat_map(get_row_timers).flatten().filter(|at| *at > self.system.now)
    }

    fn list_entries(&self) -> impl Iterator<Item = (usize, usize, VendorStatus)> {
        self.system.vendors.iter().enumerate().flat_map(|(vendor, simulator)| {
            simulator.ledger.iter().enumerate().map(move |(index, entry)| (vendor, index, entry.vendor_status))
        })
    }

    pub fn list_normal_transitions(&self) -> Vec<Transition> {
        let mut transitions = self.list_ready_transitions();
        if transitions.is_empty() {
            transitions.extend(self.list_timers().min().map(Transition::AdvanceClock));
        }
        transitions.extend((0..self.delayed.len()).map(Transition::DeliverDelayed));
        for (vendor, entry, _) in self.list_entries().filter(|(.., vendor_status)| vendor_status.is_pending()) {
            transitions.extend(
                [VendorStatus::Succeeded, VendorStatus::Declined]
                    .map(|result| Transition::CompleteEntry(vendor, entry, result)),
            );
        }
        let failed =
            self.list_entries().filter(|(.., vendor_status)| *vendor_status == VendorStatus::ProvisionallyFailed);
        transitions
            .extend(failed.map(|(vendor, entry, _)| Transition::ReviseEntry(vendor, entry, VendorStatus::Recovered)));
        transitions
    }

    pub fn list_deviations(&self) -> Vec<Transition> {
        let system = &self.system;
        let mut transitions =
            vec![Transition::CreateChild(Kind::Refund, Some(60)), Transition::CreateChild(Kind::Capture, None)];
        transitions.push(Transition::CreateChild(Kind::Cancel, None));
        if !self.list_ready_transitions().is_empty() {
            // The pipeline stalls until a deadline is exceeded or an idempotency key expires.
            let expiries = system.vendors.iter().flat_map(|vendor| vendor.list_key_expiries()).map(|at| at + TICK);
            transitions
                .extend(self.list_timers().chain(expiries.filter(|at| *at > system.now)).map(Transition::AdvanceClock));
        }
        for (index, worker) in self.workers.iter().enumerate() {
            transitions.push(Transition::Crash(index));
            match worker.call_result {
                None => transitions
                    .extend(list_call_faults(&worker.leased_call).map(|behaviour| Transition::Call(index, behaviour))),
                Some(_) => transitions.push(Transition::CommitResultUnacknowledged(index)),
            }
        }
        for (vendor, entry, vendor_status) in
            self.list_entries().filter(|(.., vendor_status)| *vendor_status != VendorStatus::Prepared)
        {
            transitions.extend(
                [vendor_status, VendorStatus::Processing]
                    .map(|reported_status| Transition::Webhook(vendor, entry, reported_status)),
            );
            match vendor_status {
                VendorStatus::Succeeded => {
                    transitions.push(Transition::ReviseEntry(vendor, entry, VendorStatus::ProvisionallyFailed))
                }
                VendorStatus::ProvisionallyFailed => {
                    transitions.push(Transition::Webhook(vendor, entry, VendorStatus::Succeeded))
                }
                _ => {}
            }
        }
        for (index, _) in system.rows.iter().enumerate().filter(|(_, row)| row.exception().is_some()) {
            transitions.extend([Transition::Retry(index), Transition::Halt(index)]);
        }
        transitions.extend((system.rows.len() == 1).then_some(Transition::Restore));
        transitions
    }

    /// Applies `transition`. Returns `None` if it is rejected.
    pub fn apply_transition(&mut self, transition: Transition) -> Option<()> {
        let system = &mut self.system;
        match transition {
            Transition::AdvanceClock(until) => {
                system.now = until;
                self.delayed.retain(|request| system.can_arrive(request));
            }
            Transition::Claim(row) => {
                let is_polling =
                    system.rows[row].queue_entry().is_some_and(|(queue_class, _)| queue_class == QueueClass::Polling);
                self.remaining_polls = self.remaining_polls.checked_sub(is_polling.into())?;
                let leased_call = system.claim_call(row, false);
                self.workers.extend(leased_call.map(|leased_call| Worker {
                    leased_call,
                    call_result: None,
                    for_operator: false,
                }));
            }
            Transition::Call(index, behaviour) => {
                let (call_result, delayed) = system.execute_call(&self.workers[index].leased_call, behaviour);
                self.workers[index].call_result = Some(call_result);
                self.delayed.extend(delayed);
            }
            Transition::CommitResult(index) => {
                let Worker { leased_call, call_result, for_operator } = self.workers.remove(index);
                system.commit_result(&leased_call, call_result?);
                if for_operator {
                    self.pending_resolution = Some((leased_call.row, system.rows[leased_call.row].version()));
                }
            }
            Transition::CommitResultUnacknowledged(index) => {
                system.commit_result(&self.workers[index].leased_call, self.workers[index].call_result.clone()?)
            }
            Transition::Crash(index) => drop(self.workers.remove(index)),
            Transition::EnforceDeadline(row) => system.enforce_deadline(row),
            Transition::DeliverDelayed(index) => {
                system.deliver_delayed_request(&self.delayed.remove(index), VendorStatus::Succeeded)
            }
            Transition::CompleteEntry(vendor, entry, result) => system.vendors[vendor].complete_entry(entry, result),
            Transition::Webhook(vendor, entry, reported_status) => {
                system.deliver_webhook(vendor, entry, reported_status)
            }
            Transition::ReviseEntry(vendor, entry, vendor_status) => {
                system.vendors[vendor].complete_entry(entry, vendor_status);
                system.deliver_webhook(vendor, entry, vendor_status);
            }
            Transition::CreateChild(kind, amount) => system.create_child(kind, amount).then_some(())?,
            Transition::Retry(row) => drop(system.apply_operator_action(row, |_| Action::Retry)?),
            Transition::Halt(row) => {
                match system.apply_operator_action(row, |lease_token| Action::Halt {
                    lease_token,
                    resolution: build_resolution(false),
                })? {
                    Some(leased_call) => {
                        self.workers.push(Worker { leased_call, call_result: None, for_operator: true })
                    }
                    None => self.pending_resolution = Some((row, system.rows[row].version())),
                }
            }
            Transition::Resolve(succeeded) => {
                let (row, version) = self.pending_resolution.take()?;
                system.resolve_exception(row, succeeded, version);
            }
            Transition::Restore => {
                let request = system.rows[0].payment_request()?.clone();
                system.restore_backup(
                    PaymentSystem::new(0, request, system.capabilities, system.policy, START).rows.remove(0),
                );
                (self.workers, self.pending_resolution) = (Vec::new(), None);
            }
            Transition::Race(transitions) => {
                let ([first, second], snapshot) = (*transitions, system.rows.clone());
                self.apply_transition(first)?;
                self.system.stale_read = Some(snapshot);
                self.apply_transition(second)?;
                self.system.stale_read = None;
            }
        }
        Some(())
    }
}

fn list_call_faults(leased_call: &LeasedCall) -> impl Iterator<Item = CallBehaviour> {
    use VendorStatus::{Declined, PartiallySucceeded, Processing, Redirected, Succeeded};
    let send_faults = [
        CallBehaviour::ResponseLost(Succeeded),
        CallBehaviour::Delayed,
        CallBehaviour::NotSent(NotSentReason::Unreachable),
    ];
    let results = [Declined, Processing, Redirected, PartiallySucceeded].map(CallBehaviour::Served);
    let is_send = leased_call.call.purpose == Purpose::Send;
    let executes = is_send && leased_call.call.step == Step::Execute;
    let common_faults = [CallBehaviour::RequestLost, CallBehaviour::RejectedOrStale].into_iter();
    common_faults
        .chain(send_faults.into_iter().filter(move |_| is_send))
        .chain(results.into_iter().filter(move |_| executes))
}

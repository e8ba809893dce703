//! The mutable part of an operation, and its getters.

use super::{
    Balance, Call, Exception, Failure, Name, Operation, Outcome, ScheduledCall, SendFingerprint, Status, Step,
    Timestamp, VendorAction,
};

/// Private to `domain`, where [`compute_transition`](super::compute_transition) and
/// [`PaymentAggregate`](super::PaymentAggregate) modify it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct State {
    /// Incremented by every change. A payment's version is also incremented by each change to a child operation, so
    /// that one optimistic concurrency check covers all of them.
    pub version: u32,
    /// The status of the vendor request. [`Operation::status`] differs from it for an authorization.
    pub status: Status,
    pub updated_at: Timestamp,
    pub finalized_at: Option<Timestamp>,
    /// No send starts after this time.
    pub expires_at: Timestamp,
    /// While a void is in progress, this is set before `status` becomes `Failed`.
    pub failure: Option<Box<Failure>>,
    /// The operator whose manual resolution set `status`.
    pub decided_by: Option<Name>,
    /// The open exception.
    pub exception: Option<Box<Exception>>,
    pub balance: Balance,
    pub routing: Routing,
    pub sending: Sending,
    pub schedule: Schedule,
    pub log: LogSummary,
    pub reported: VendorReport,
}

/// The vendor and the protocol step that calls are addressed to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Routing {
    pub vendor: Name,
    /// The index of `vendor` in [`Operation::vendors`].
    pub route_index: usize,
    pub step: Step,
    pub vendor_transaction_id: Option<String>,
    /// The number of keys of this step under which the vendor has cached an account error.
    pub key_generation: u32,
}

/// The sends that may have executed, which determine whether another send is safe.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Sending {
    /// Whether some call may have moved money. Never reset once set.
    pub may_have_executed: bool,
    /// The operation was created soon after a restore to this time, so it may duplicate one that the database lost.
    pub maybe_sent_since: Option<Timestamp>,
    /// Whether sends are stopped until an operator acts.
    pub is_halted: bool,
    pub fingerprint: Option<SendFingerprint>,
    /// The number of sends of this step that may have executed.
    pub send_count: u32,
    /// The time from which `RetryPolicy::max_elapsed` is measured, normally that of the first counted send.
    pub retry_window_start: Option<Timestamp>,
    /// The id of the last restore when this operation was created or last recovered.
    pub restore_id: u32,
}

/// The call in flight and the timers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Schedule {
    /// The number of delays in the current backoff sequence. Each one increases the next delay.
    pub backoff_count: u32,
    /// The call in flight. It is committed before any byte is sent to the vendor.
    pub call: Option<Call>,
    pub next_call: Option<ScheduledCall>,
    /// When the state must be evaluated again, even if no call can be made.
    pub deadline: Option<Timestamp>,
    /// Lookups continue at the slow poll interval until this time.
    pub poll_until: Option<Timestamp>,
}

/// A summary of the attempt log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct LogSummary {
    /// The length of the attempt log, including the call in flight.
    pub attempt_count: u32,
    /// The attempt number of the latest call whose lease expired.
    pub last_expired_attempt: u32,
    pub last_outcome: Option<Outcome>,
}

/// The results that the vendor has reported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct VendorReport {
    /// When the vendor first reported `Processing`. The request is not resent after that.
    pub acknowledged_at: Option<Timestamp>,
    /// The vendor's latest outcome for the operation itself. Errors and timeouts do not change it.
    pub last_vendor_outcome: Option<Outcome>,
    /// The amount that the vendor reports, if it is less than the requested amount.
    pub partial_amount: Option<i64>,
    pub redirect_url: Option<String>,
    pub vendor_action: Option<Box<VendorAction>>,
}

impl State {
    pub fn key_generation_for(&self, step: Step) -> u32 {
        if step == self.routing.step { self.routing.key_generation } else { 0 }
    }

    pub fn clear_customer_action(&mut self) {
        (self.reported.redirect_url, self.reported.vendor_action) = (None, None);
    }
}

impl Operation {
    pub fn version(&self) -> u32 {
        self.state.version
    }

    /// The status of the vendor request. [`Operation::status`] differs from it for an authorization.
    pub fn execution_status(&self) -> Status {
        self.state.status
    }

    pub fn updated_at(&self) -> Timestamp {
        self.state.updated_at
    }

    pub fn finalized_at(&self) -> Option<Timestamp> {
        self.state.finalized_at
    }

    pub fn expires_at(&self) -> Timestamp {
        self.state.expires_at
    }

    pub fn vendor(&self) -> &Name {
        &self.state.routing.vendor
    }

    pub fn route_index(&self) -> usize {
        self.state.routing.route_index
    }

    pub fn step(&self) -> Step {
        self.state.routing.step
    }

    pub fn vendor_transaction_id(&self) -> Option<&str> {
        self.state.routing.vendor_transaction_id.as_deref()
    }

    pub fn may_have_executed(&self) -> bool {
        self.state.sending.may_have_executed
    }

    pub fn maybe_sent_since(&self) -> Option<Timestamp> {
        self.state.sending.maybe_sent_since
    }

    pub fn acknowledged_at(&self) -> Option<Timestamp> {
        self.state.reported.acknowledged_at
    }

    pub fn is_halted(&self) -> bool {
        self.state.sending.is_halted
    }

    pub fn fingerprint(&self) -> Option<SendFingerprint> {
        self.state.sending.fingerprint
    }

    pub fn send_count(&self) -> u32 {
        self.state.sending.send_count
    }

    pub fn call(&self) -> Option<Call> {
        self.state.schedule.call
    }

    pub fn next_call(&self) -> Option<ScheduledCall> {
        self.state.schedule.next_call
    }

    pub fn attempt_count(&self) -> u32 {
        self.state.log.attempt_count
    }

    pub fn last_outcome(&self) -> Option<Outcome> {
        self.state.log.last_outcome
    }

    pub fn last_vendor_outcome(&self) -> Option<Outcome> {
        self.state.reported.last_vendor_outcome
    }

    pub fn partial_amount(&self) -> Option<i64> {
        self.state.reported.partial_amount
    }

    pub fn redirect_url(&self) -> Option<&str> {
        self.state.reported.redirect_url.as_deref()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.state.failure.as_deref()
    }

    pub fn decided_by(&self) -> Option<&str> {
        self.state.decided_by.as_deref()
    }

    pub fn exception(&self) -> Option<&Exception> {
        self.state.exception.as_deref()
    }

    pub fn balance(&self) -> Balance {
        self.state.balance
    }

    pub fn restore_id(&self) -> u32 {
        self.state.sending.restore_id
    }
}

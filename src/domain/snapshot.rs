//! Conversion between an operation's private state and plain data.

use std::sync::Arc;

use super::state::{LogSummary, Routing, Schedule, Sending, VendorReport};
use super::{
    Balance, Call, Exception, Failure, Intent, Name, Operation, Outcome, ScheduledCall, SendFingerprint, State, Status,
    Step, Timestamp, VendorAction,
};

/// A flat copy of an operation's state, for storage and test fixtures. The fields are documented in `state.rs`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateSnapshot {
    pub version: u32,
    pub status: Status,
    pub updated_at: Timestamp,
    pub finalized_at: Option<Timestamp>,
    pub expires_at: Timestamp,
    pub vendor: Name,
    pub route_index: usize,
    pub step: Step,
    pub vendor_transaction_id: Option<String>,
    pub may_have_executed: bool,
    pub maybe_sent_since: Option<Timestamp>,
    pub acknowledged_at: Option<Timestamp>,
    pub is_halted: bool,
    pub fingerprint: Option<SendFingerprint>,
    pub send_count: u32,
    pub retry_window_start: Option<Timestamp>,
    pub backoff_count: u32,
    pub call: Option<Call>,
    pub next_call: Option<ScheduledCall>,
    pub deadline: Option<Timestamp>,
    pub poll_until: Option<Timestamp>,
    pub attempt_count: u32,
    pub last_expired_attempt: u32,
    pub last_outcome: Option<Outcome>,
    pub last_vendor_outcome: Option<Outcome>,
    pub partial_amount: Option<i64>,
    pub redirect_url: Option<String>,
    pub failure: Option<Box<Failure>>,
    pub decided_by: Option<Name>,
    pub exception: Option<Box<Exception>>,
    pub balance: Balance,
    pub vendor_action: Option<Box<VendorAction>>,
    pub key_generation: u32,
    pub restore_id: u32,
}

impl Operation {
    /// Rebuilds an operation from the result of [`Self::to_snapshot`]. Invariants are not validated.
    pub fn from_snapshot(intent: Arc<Intent>, snapshot: StateSnapshot) -> Self {
        let state = State {
            version: snapshot.version,
            status: snapshot.status,
            updated_at: snapshot.updated_at,
            finalized_at: snapshot.finalized_at,
            expires_at: snapshot.expires_at,
            failure: snapshot.failure,
            decided_by: snapshot.decided_by,
            exception: snapshot.exception,
            balance: snapshot.balance,
            routing: Routing {
                vendor: snapshot.vendor,
                route_index: snapshot.route_index,
                step: snapshot.step,
                vendor_transaction_id: snapshot.vendor_transaction_id,
                key_generation: snapshot.key_generation,
            },
            sending: Sending {
                may_have_executed: snapshot.may_have_executed,
                maybe_sent_since: snapshot.maybe_sent_since,
                is_halted: snapshot.is_halted,
                fingerprint: snapshot.fingerprint,
                send_count: snapshot.send_count,
                retry_window_start: snapshot.retry_window_start,
                restore_id: snapshot.restore_id,
            },
            schedule: Schedule {
                backoff_count: snapshot.backoff_count,
                call: snapshot.call,
                next_call: snapshot.next_call,
                deadline: snapshot.deadline,
                poll_until: snapshot.poll_until,
            },
            log: LogSummary {
                attempt_count: snapshot.attempt_count,
                last_expired_attempt: snapshot.last_expired_attempt,
                last_outcome: snapshot.last_outcome,
            },
            reported: VendorReport {
                acknowledged_at: snapshot.acknowledged_at,
                last_vendor_outcome: snapshot.last_vendor_outcome,
                partial_amount: snapshot.partial_amount,
                redirect_url: snapshot.redirect_url,
                vendor_action: snapshot.vendor_action,
            },
        };
        Self { intent, state: Box::new(state) }
    }

    pub fn to_snapshot(&self) -> StateSnapshot {
        let state = State::clone(&self.state);
        StateSnapshot {
            version: state.version,
            status: state.status,
            updated_at: state.updated_at,
            finalized_at: state.finalized_at,
            expires_at: state.expires_at,
            vendor: state.routing.vendor,
            route_index: state.routing.route_index,
            step: state.routing.step,
            vendor_transaction_id: state.routing.vendor_transaction_id,
            may_have_executed: state.sending.may_have_executed,
            maybe_sent_since: state.sending.maybe_sent_since,
            acknowledged_at: state.reported.acknowledged_at,
            is_halted: state.sending.is_halted,
            fingerprint: state.sending.fingerprint,
            send_count: state.sending.send_count,
            retry_window_start: state.sending.retry_window_start,
            backoff_count: state.schedule.backoff_count,
            call: state.schedule.call,
            next_call: state.schedule.next_call,
            deadline: state.schedule.deadline,
            poll_until: state.schedule.poll_until,
            attempt_count: state.log.attempt_count,
            last_expired_attempt: state.log.last_expired_attempt,
            last_outcome: state.log.last_outcome,
            last_vendor_outcome: state.reported.last_vendor_outcome,
            partial_amount: state.reported.partial_amount,
            redirect_url: state.reported.redirect_url,
            failure: state.failure,
            decided_by: state.decided_by,
            exception: state.exception,
            balance: state.balance,
            vendor_action: state.reported.vendor_action,
            key_generation: state.routing.key_generation,
            restore_id: state.sending.restore_id,
        }
    }
}

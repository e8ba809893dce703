//! The circuit breaker of a vendor, shared by all replicas. It distinguishes a vendor outage from the failure of a
//! single operation.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error_rate::{CallCounts, ErrorRateMonitor};
use super::{
    AlertKind, Call, CallResult, Evidence, Kind, NotSentReason, Operation, OperationId, Outcome, Purpose, Timestamp,
};

/// The number of distinct operations whose consecutive failures open the circuit.
pub(super) const FAILURE_THRESHOLD: usize = 20;
/// The number of consecutive connection or credential errors that open the circuit, once no call has succeeded for
/// [`MIN_TIME_WITHOUT_SUCCESS`].
const FAST_FAILURE_THRESHOLD: u32 = 3;
const MIN_TIME_WITHOUT_SUCCESS: Duration = Duration::from_secs(3);
/// The `vendor_setup` alert of a closed circuit resolves after this long without an account error.
const ACCOUNT_ERROR_WINDOW: Duration = Duration::from_mins(15);
/// The concurrency limit per replica when recovery starts. It doubles four times per cooldown, for two cooldowns.
const INITIAL_RECOVERY_CONCURRENCY: usize = 8;
const RECOVERY_STEP_COUNT: u32 = 8;
/// Every nth probe skips the lookup, so that a failing lookup endpoint cannot keep the circuit open.
const SKIP_LOOKUP_PERIOD: u32 = 4;

/// The health signal of one vendor call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// A send returned a result that was not replayed. Declines and rejections count as results.
    SendCompleted,
    /// Like `SendCompleted`, for an operation whose previous call was not executed.
    ResendCompleted,
    /// A lookup returned a result.
    LookupCompleted,
    Failing,
    /// No connection could be made.
    Unreachable,
    /// The credentials were rejected, which affects every operation.
    Misconfigured,
    /// An error about our account or configuration, which may affect only some payment methods or routes.
    AccountError {
        is_payment: bool,
    },
    /// A replayed response, a lookup that found nothing, or an aborted call.
    Inconclusive,
}

impl Health {
    pub fn from_call(operation: &Operation, call: &Call, result: &CallResult) -> Self {
        let is_payment = operation.intent.kind == Kind::Payment;
        match result.evidence {
            _ if result.replayed => Self::Inconclusive,
            Evidence::NotFound | Evidence::NotSent(NotSentReason::Aborted) => Self::Inconclusive,
            Evidence::NotSent(NotSentReason::Unreachable) => Self::Unreachable,
            Evidence::NotSent(NotSentReason::Setup) => match result.http_status {
                Some(401) => Self::Misconfigured,
                // The request names an existing object, so the missing resource may be that object.
                Some(404) if !is_payment || operation.state.routing.vendor_transaction_id.is_some() => {
                    Self::Inconclusive
                }
                _ => Self::AccountError { is_payment },
            },
            Evidence::NotSent(NotSentReason::Throttled) | Evidence::Ambiguous => Self::Failing,
            // The prepare step moves no money, so it does not show that the vendor can execute payments.
            Evidence::Prepared { .. } => Self::Inconclusive,
            _ if call.purpose == Purpose::Lookup => Self::LookupCompleted,
            _ if operation.state.log.last_outcome == Some(Outcome::NotSent) => Self::ResendCompleted,
            _ => Self::SendCompleted,
        }
    }

    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::Failing | Self::Unreachable | Self::Misconfigured | Self::AccountError { is_payment: true }
        )
    }

    pub fn is_completed_send(self) -> bool {
        matches!(self, Self::SendCompleted | Self::ResendCompleted)
    }
}

/// Counts failures since the last successful call. Each replica accumulates one between merges into the shared circuit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FailureCounter {
    /// The start time of the latest successful call.
    #[serde(rename = "good_at")]
    last_success_at: Timestamp,
    /// Whether any call has succeeded since the last merge, and whether a send has.
    #[serde(skip)]
    has_successful_call: bool,
    #[serde(skip)]
    has_completed_send: bool,
    #[serde(rename = "failed")]
    failed_operations: Vec<OperationId>,
    #[serde(rename = "refusals")]
    connection_error_count: u32,
    #[serde(rename = "misconfigured")]
    is_misconfigured: bool,
    /// Distinct payments that got an account error.
    #[serde(default, rename = "refused_payments")]
    account_error_payments: Vec<OperationId>,
    /// Account errors since the last `ResendCompleted`, and whether one has occurred. Other successes reset neither.
    #[serde(skip)]
    account_error_count: u32,
    #[serde(skip)]
    is_account_repaired: bool,
    /// All calls since the last merge. A success does not reset them.
    #[serde(skip)]
    call_counts: CallCounts,
}

impl FailureCounter {
    pub fn record_call(&mut self, operation: OperationId, started_at: Timestamp, health: Health) {
        self.call_counts.record_call(operation, health);
        self.account_error_count += u32::from(matches!(health, Health::AccountError { .. }));
        match health {
            Health::Inconclusive | Health::AccountError { is_payment: false } => {}
            Health::SendCompleted | Health::ResendCompleted | Health::LookupCompleted => {
                let is_repair = health == Health::ResendCompleted;
                *self = Self {
                    last_success_at: self.last_success_at.max(started_at),
                    has_successful_call: true,
                    has_completed_send: self.has_completed_send || health.is_completed_send(),
                    account_error_count: if is_repair { 0 } else { self.account_error_count },
                    is_account_repaired: self.is_account_repaired || is_repair,
                    call_counts: std::mem::take(&mut self.call_counts),
                    ..Self::default()
                };
            }
            // Ignores a call that started before the last success: timeouts are reported in bursts, long after
            // concurrent calls succeeded.
            _ if started_at < self.last_success_at => {}
            Health::AccountError { is_payment: true } => {
                add_distinct(&mut self.failed_operations, operation);
                add_distinct(&mut self.account_error_payments, operation);
                self.is_misconfigured = true;
            }
            _ => {
                add_distinct(&mut self.failed_operations, operation);
                self.connection_error_count += u32::from(health != Health::Failing);
                self.is_misconfigured = health == Health::Misconfigured;
            }
        }
    }

    /// Whether these failures could open the circuit, and should therefore be merged immediately.
    pub fn may_open_circuit(&self) -> bool {
        !self.failed_operations.is_empty() && !self.has_successful_call
            || self.failed_operations.len() >= FAILURE_THRESHOLD
    }

    /// Returns the counts and resets them, retaining `last_success_at`.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { last_success_at: self.last_success_at, ..Self::default() })
    }

    fn merge(&mut self, newer: &Self) {
        if newer.has_successful_call {
            *self = Self { last_success_at: self.last_success_at.max(newer.last_success_at), ..Self::default() };
        }
        for &operation in &newer.failed_operations {
            add_distinct(&mut self.failed_operations, operation);
            self.is_misconfigured = newer.is_misconfigured;
        }
        for &operation in &newer.account_error_payments {
            add_distinct(&mut self.account_error_payments, operation);
        }
        self.connection_error_count += newer.connection_error_count;
    }

    fn is_outage(&self, now: Timestamp) -> bool {
        let is_failing_fast = self.connection_error_count >= FAST_FAILURE_THRESHOLD
            || self.account_error_payments.len() >= FAST_FAILURE_THRESHOLD as usize;
        self.failed_operations.len() >= FAILURE_THRESHOLD
            || is_failing_fast && now >= self.last_success_at + MIN_TIME_WITHOUT_SUCCESS
    }
}

pub(super) fn add_distinct(operations: &mut Vec<OperationId>, operation: OperationId) {
    if operations.len() < FAILURE_THRESHOLD && !operations.contains(&operation) {
        operations.push(operation);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Circuit {
    pub phase: Phase,
    /// Set from the first opening until recovery completes, so that reopening during recovery raises no second alert.
    pub incident: Option<AlertKind>,
    #[serde(rename = "streak")]
    consecutive_failures: FailureCounter,
    account_error_count: u32,
    last_account_error_at: Timestamp,
    error_rate: ErrorRateMonitor,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Closed,
    /// Only a probe may call the vendor. While a probe is in flight, `probe_at` is the expiry of its lease.
    Open {
        probe_at: Timestamp,
        #[serde(rename = "probes")]
        probe_count: u32,
    },
    Recovering {
        since: Timestamp,
    },
}

/// A lease to test a vendor whose circuit is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    sequence_number: u32,
}

/// The result of a probe whose calls, if any, did not close the circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeOutcome {
    Failed,
    /// No queued work could close the circuit.
    Idle,
    /// No call showed whether the vendor works. The probe stays due, so the next payment becomes the probe.
    Inconclusive,
}

impl Probe {
    pub fn is_lookup_first(self) -> bool {
        !self.sequence_number.is_multiple_of(SKIP_LOOKUP_PERIOD)
    }
}

impl Circuit {
    /// Merges a replica's `counter` and applies the phase changes that are due at `now`.
    pub fn observe_calls(&mut self, counter: &FailureCounter, now: Timestamp, cooldown: Duration) {
        if self.is_open() {
            if counter.has_completed_send {
                self.start_recovery(now);
            }
            return;
        }
        self.consecutive_failures.merge(counter);
        if self.consecutive_failures.is_outage(now) {
            let kind =
                if self.consecutive_failures.is_misconfigured { AlertKind::VendorSetup } else { AlertKind::VendorDown };
            if self.phase == Phase::Closed {
                self.incident = Some(kind);
            }
            self.phase = Phase::Open { probe_at: now + cooldown, probe_count: 0 };
            (self.consecutive_failures, self.error_rate) = Default::default();
        } else if matches!(self.phase, Phase::Recovering { .. }) && self.concurrency_limit(now, cooldown) == usize::MAX
        {
            (self.phase, self.incident, self.account_error_count) = (Phase::Closed, None, 0);
        } else if self.phase == Phase::Closed {
            self.observe_account_errors(counter, now);
            self.error_rate.observe_calls(&counter.call_counts, now);
            self.incident = self.incident.or(self.error_rate.is_degraded.then_some(AlertKind::VendorDegraded));
        }
    }

    /// Errors that affect only some operations raise the `vendor_setup` alert and leave the circuit closed.
    fn observe_account_errors(&mut self, counter: &FailureCounter, now: Timestamp) {
        if counter.is_account_repaired || now > self.last_account_error_at + ACCOUNT_ERROR_WINDOW {
            self.account_error_count = 0;
        }
        if counter.account_error_count > 0 {
            self.account_error_count =
                FAST_FAILURE_THRESHOLD.min(self.account_error_count + counter.account_error_count);
            self.last_account_error_at = now;
        }
        self.incident = (self.account_error_count >= FAST_FAILURE_THRESHOLD).then_some(AlertKind::VendorSetup);
    }

    /// Failover is deferred while this is true, so that the probe can claim a payment.
    pub fn is_probe_due(&self, now: Timestamp) -> bool {
        matches!(self.phase, Phase::Open { probe_at, .. } if now >= probe_at)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open { .. })
    }

    /// The maximum number of calls that one replica may have in flight.
    pub fn concurrency_limit(&self, now: Timestamp, cooldown: Duration) -> usize {
        match self.phase {
            Phase::Closed => usize::MAX,
            Phase::Open { .. } => 0,
            Phase::Recovering { since } => {
                let step = (0..RECOVERY_STEP_COUNT).find(|step| now < since + cooldown * (step + 1) / 4);
                step.map_or(usize::MAX, |step| INITIAL_RECOVERY_CONCURRENCY << step)
            }
        }
    }

    /// Leases the probe, if one is due.
    pub fn lease_probe(&mut self, now: Timestamp, lease: Duration) -> Option<Probe> {
        let Phase::Open { probe_at, probe_count } = &mut self.phase else { return None };
        (now >= *probe_at).then(|| {
            (*probe_at, *probe_count) = (now + lease, *probe_count + 1);
            Probe { sequence_number: *probe_count }
        })
    }

    pub fn end_probe(&mut self, probe: Probe, outcome: ProbeOutcome, now: Timestamp, cooldown: Duration) {
        if let Phase::Open { probe_at, probe_count } = &mut self.phase
            && *probe_count == probe.sequence_number
        {
            match outcome {
                ProbeOutcome::Failed => *probe_at = now + cooldown,
                ProbeOutcome::Inconclusive => *probe_at = now,
                ProbeOutcome::Idle => self.start_recovery(now),
            }
        }
    }

    fn start_recovery(&mut self, now: Timestamp) {
        self.phase = Phase::Recovering { since: now };
    }
}

//! The invariants for G1 to G5. Transferred amounts are read from the vendors' ledgers, never from payonce's rows.

use payonce::domain::circuit::Health;
use payonce::domain::{
    Effects, EventType, Evidence, FailureCode, Input, Kind, Operation, Outcome, Reason, Status, Subject,
};

use crate::system::{LeasedCall, PaymentSystem};
use crate::vendor::{LedgerEntry, VendorStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Guarantee {
    AtMostOnce,
    NoLostOperation,
    EvidenceRequired,
    AuditTrail,
    FaultAttribution,
}
use Guarantee::*;

pub type Violation = (Guarantee, &'static str);
pub type CheckResult = Result<(), Violation>;

pub fn require(condition: bool, guarantee: Guarantee, message: &'static str) -> CheckResult {
    if condition { Ok(()) } else { Err((guarantee, message)) }
}

impl PaymentSystem {
    /// Records the violation in `check_result`, unless an earlier one is recorded.
    pub fn record_violation(&mut self, check_result: CheckResult) {
        self.violation = self.violation.or(check_result.err());
    }

    fn list_entries(&self, operation: &Operation) -> impl Iterator<Item = &LedgerEntry> {
        let id = operation.id();
        self.vendors.iter().flat_map(|vendor| &vendor.ledger).filter(move |entry| entry.operation == id)
    }

    fn find_transferred_amount(&self, operation: &Operation) -> Option<i64> {
        self.list_entries(operation).find_map(LedgerEntry::get_transferred_amount)
    }

    /// Checks the invariants that hold in every state.
    pub fn check_invariants(&mut self) {
        self.record_violation(
            self.rows.iter().try_for_each(|row| self.check_operation(row)).and_then(|()| self.check_totals()),
        );
    }

    fn check_operation(&self, operation: &Operation) -> CheckResult {
        let mut effective_entries = self
            .list_entries(operation)
            .filter(|entry| entry.get_transferred_amount().is_some() || entry.vendor_status.is_pending());
        let (first, second) = (effective_entries.next(), effective_entries.next());
        require(second.is_none(), AtMostOnce, "the vendor executed one operation twice")?;
        match operation.execution_status() {
            _ if operation.decided_by().is_some() => Ok(()),
            Status::Failed => require(
                first.is_none(),
                EvidenceRequired,
                "the status is Failed, but the vendor transaction succeeded or is pending",
            ),
            // The cancel of a payment that was never sent needs no call.
            Status::Succeeded
                if self.rows[0].execution_status() == Status::Failed && operation.attempt_count() == 0 =>
            {
                Ok(())
            }
            Status::Succeeded => {
                let is_transferred =
                    first.is_some_and(|entry| entry.get_transferred_amount() == Some(entry.money.amount));
                require(
                    is_transferred,
                    EvidenceRequired,
                    "the status is Succeeded, but the vendor did not transfer the amount",
                )
            }
            Status::Pending | Status::Unknown => {
                require(
                    first.is_none() || !operation.is_unsent(),
                    EvidenceRequired,
                    "the operation is marked as unsent, but was executed",
                )?;
                let is_monitored = operation.exception().is_some() || operation.deadline().is_some();
                require(is_monitored, NoLostOperation, "an open operation has neither a deadline nor an exception")
            }
        }
    }

    fn check_totals(&self) -> CheckResult {
        let (payment, balance) = (&self.rows[0], self.rows[0].balance());
        let filter_by_kind = |kind| self.rows.iter().filter(move |row| row.intent.kind == kind);
        let open_refunds = filter_by_kind(Kind::Refund).filter(|refund| !refund.execution_status().is_final());
        let reserved: i64 = open_refunds.map(|refund| refund.intent.money.amount).sum();
        require(
            balance.reserved == reserved && balance.refundable() >= 0,
            AtMostOnce,
            "`reserved` differs from the open refunds or exceeds the refundable amount",
        )?;
        // An incorrect manual resolution makes the totals incorrect, which G3 allows.
        if self.rows.iter().any(|row| row.decided_by().is_some()) {
            return Ok(());
        }
        let list_transfers = |kind| filter_by_kind(kind).filter_map(|row| self.find_transferred_amount(row));
        let is_auto_capture = payment.payment_request().is_some_and(|request| request.is_auto_capture());
        let captured_amount: i64 = list_transfers(if is_auto_capture { Kind::Payment } else { Kind::Capture }).sum();
        let refunded_amount: i64 = list_transfers(Kind::Refund).sum();
        require(refunded_amount <= captured_amount, AtMostOnce, "the vendor refunded more than it captured")?;
        require(
            list_transfers(Kind::Capture).chain(list_transfers(Kind::Cancel)).count() <= 1,
            AtMostOnce,
            "an authorization was captured or canceled twice",
        )?;
        let is_capture_consistent = match payment.status() {
            Status::Succeeded => captured_amount > 0 && balance.captured == captured_amount,
            Status::Failed => captured_amount == 0,
            Status::Pending | Status::Unknown => balance.captured == 0,
        };
        let is_refund_consistent = (balance.refunded..=balance.refunded + balance.reserved).contains(&refunded_amount);
        require(
            is_capture_consistent && is_refund_consistent,
            EvidenceRequired,
            "the payment's balance differs from the vendor's ledger",
        )
    }

    /// Checks that a provisional failure opens an exception, and that a recovery is applied or has an exception.
    pub fn check_webhook_effect(&self, operation: &Operation, vendor_status: VendorStatus) -> CheckResult {
        let (status, has_exception) = (operation.execution_status(), operation.exception().is_some());
        match vendor_status {
            VendorStatus::ProvisionallyFailed => {
                let is_reviewed = has_exception || status == Status::Failed && operation.decided_by().is_some();
                require(is_reviewed, EvidenceRequired, "a provisional failure opened no exception")
            }
            VendorStatus::Recovered => {
                require(has_exception || status == Status::Succeeded, EvidenceRequired, "a recovery was ignored")
            }
            _ => Ok(()),
        }
    }

    /// Checks that the attempt is committed before its request is sent.
    pub fn check_send(&self, leased_call: &LeasedCall) -> CheckResult {
        let is_committed = self.rows[leased_call.row].call() == Some(leased_call.call);
        require(is_committed, AuditTrail, "a request was sent before its attempt was committed")
    }

    /// Checks the invariants of a commit that changes an operation from `old` to `new`.
    pub fn check_commit(
        &self,
        old: &Operation,
        new: &Operation,
        input: Option<&Input>,
        effects: &Effects,
    ) -> CheckResult {
        let is_correction = old.execution_status().is_final() && old.execution_status() != new.execution_status();
        let by_operator = matches!(input, Some(Input::Operator { .. })) && new.decided_by().is_some();
        require(!is_correction || by_operator, EvidenceRequired, "a final status changed without an operator")?;
        check_audit_trail(old, new, effects)?;

        let evidence = match input {
            Some(Input::CallEnded(call, call_result)) => {
                let is_payment_error =
                    matches!(call_result.evidence, Evidence::Declined { .. } | Evidence::Rejected { .. });
                let counts_as_failure = is_payment_error && Health::from_call(old, call, call_result).is_failure();
                require(!counts_as_failure, FaultAttribution, "a decline or rejection counts as a vendor failure")?;
                Some(&call_result.evidence)
            }
            _ => None,
        };
        let expired = self.now > new.expires_at();
        if old.execution_status() != Status::Failed && new.execution_status() == Status::Failed {
            let has_cause = match new.failure().map(|failure| failure.code) {
                Some(FailureCode::Declined) => {
                    self.list_entries(new).any(|entry| entry.vendor_status == VendorStatus::Declined)
                }
                Some(FailureCode::Rejected) => matches!(evidence, Some(Evidence::Rejected { .. })),
                Some(FailureCode::Expired) => expired,
                Some(FailureCode::Canceled) => {
                    input.is_none() || old.last_vendor_outcome() == Some(Outcome::Processing)
                }
                Some(FailureCode::Operator) => by_operator,
                None => false,
            };
            require(
                has_cause,
                FaultAttribution,
                "the operation failed without the cause that its failure code requires",
            )?;
        }
        let is_only_queued = new.is_unsent() && new.fingerprint().is_none() && !expired;
        let reason = new.exception().map(|open| open.reason).filter(|_| old.exception().is_none());
        let is_unnecessary = is_only_queued && reason.is_some_and(|reason| reason != Reason::VendorChanged);
        require(!is_unnecessary, FaultAttribution, "an exception was opened for an unsent, unexpired operation")
    }

    /// Checks the invariants of a terminal state, in which no event is pending.
    pub fn check_terminal_state(&mut self) {
        let is_closed = |row: &Operation| row.execution_status().is_final() || row.exception().is_some();
        self.record_violation(require(
            self.rows.iter().all(is_closed),
            NoLostOperation,
            "an operation terminated with neither a final status nor an exception",
        ));
    }

    /// Checks that lookups have detected every incorrect manual resolution to `Failed`.
    pub fn check_manual_resolutions(&mut self) {
        let ledger = &self.vendors[self.rows[0].route_index()].ledger;
        let is_undetected = |row: &Operation| {
            let is_reported = matches!(row.last_vendor_outcome(), Some(Outcome::Succeeded | Outcome::Mismatch));
            let is_reported =
                is_reported || ledger.iter().any(|entry| entry.vendor_status == VendorStatus::ProvisionallyFailed);
            let is_transferred =
                ledger.iter().any(|entry| entry.operation == row.id() && entry.get_transferred_amount().is_some());
            row.execution_status() == Status::Failed && is_transferred && !is_reported
        };
        let has_undetected_error = self.capabilities.lookup && self.rows.iter().any(is_undetected);
        self.record_violation(require(
            !has_undetected_error,
            EvidenceRequired,
            "an incorrect manual resolution was never detected",
        ));
    }
}

/// Checks that a state change, its attempt, its event and its exception are in the same commit.
fn check_audit_trail(old: &Operation, new: &Operation, effects: &Effects) -> CheckResult {
    let (id, kind) = (new.id(), new.intent.kind);
    let count_completed = |operation: &Operation| operation.attempt_count() - u32::from(operation.call().is_some());
    let logged_count = effects.attempts.iter().filter(|(intent, _)| intent.id == id).count();
    require(
        count_completed(old) + logged_count as u32 == count_completed(new),
        AuditTrail,
        "the attempt log has a missing or duplicate entry",
    )?;

    let expected = match new.status() {
        status if status == old.status() => None,
        _ if old.status().is_final() => Some(EventType::Corrected(kind)),
        Status::Succeeded => Some(EventType::Succeeded(kind)),
        Status::Failed => Some(EventType::Failed(kind)),
        Status::Unknown => Some(EventType::Unknown(kind)),
        Status::Pending => None,
    };
    let emitted = effects.events.iter().filter(|event| {
        event.kind != EventType::RequiresAction
            && matches!(&event.subject, Subject::Operation(subject) if subject.id() == id)
    });
    require(
        emitted.map(|event| event.kind).eq(expected),
        AuditTrail,
        "the emitted events do not match the status change",
    )?;

    let is_stored =
        |id, is_open| effects.exceptions.iter().any(|(_, row)| row.id == id && row.closure.is_none() == is_open);
    let [old_id, new_id] = [old, new].map(|operation| operation.exception().map(|open| open.id));
    let is_persisted =
        old_id == new_id || old_id.is_none_or(|id| is_stored(id, false)) && new_id.is_none_or(|id| is_stored(id, true));
    require(is_persisted, AuditTrail, "an exception opened or closed without its row")
}

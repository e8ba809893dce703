//! Field-by-field conversions between the domain structs and the stored structs.

use super::extensible::Extensible;
use super::layout::{
    StoredAuthorization, StoredBalance, StoredCall, StoredClosure, StoredException, StoredFailure, StoredMoney,
    StoredScheduledCall, StoredSendFingerprint, StoredState, StoredVendorAction, StoredVendorTransaction,
};
use crate::domain::{
    Authorization, Balance, Call, Closure, Exception, Failure, Money, ScheduledCall, SendFingerprint, StateSnapshot,
    VendorAction, VendorTransaction,
};

impl From<StateSnapshot> for StoredState {
    fn from(source: StateSnapshot) -> Self {
        Self {
            version: source.version,
            status: source.status,
            updated_at: source.updated_at,
            finalized_at: source.finalized_at,
            expires_at: source.expires_at,
            vendor: source.vendor,
            route_index: source.route_index,
            step: source.step,
            vendor_transaction_id: source.vendor_transaction_id,
            may_have_executed: source.may_have_executed,
            maybe_sent_since: source.maybe_sent_since,
            acknowledged_at: source.acknowledged_at,
            is_halted: source.is_halted,
            fingerprint: source.fingerprint.map(|value| Extensible(value.into())),
            send_count: source.send_count,
            retry_window_start: source.retry_window_start,
            backoff_count: source.backoff_count,
            call: source.call.map(|value| Extensible(value.into())),
            next_call: source.next_call.map(|value| Extensible(value.into())),
            deadline: source.deadline,
            poll_until: source.poll_until,
            attempt_count: source.attempt_count,
            last_expired_attempt: source.last_expired_attempt,
            last_outcome: source.last_outcome,
            last_vendor_outcome: source.last_vendor_outcome,
            partial_amount: source.partial_amount,
            redirect_url: source.redirect_url,
            failure: source.failure.map(|boxed| Extensible((*boxed).into())),
            decided_by: source.decided_by,
            exception: source.exception.map(|boxed| Extensible((*boxed).into())),
            balance: Extensible(source.balance.into()),
            vendor_action: source.vendor_action.map(|boxed| Extensible((*boxed).into())),
            key_generation: source.key_generation,
            restore_id: source.restore_id,
        }
    }
}

impl From<StoredState> for StateSnapshot {
    fn from(source: StoredState) -> Self {
        Self {
            version: source.version,
            status: source.status,
            updated_at: source.updated_at,
            finalized_at: source.finalized_at,
            expires_at: source.expires_at,
            vendor: source.vendor,
            route_index: source.route_index,
            step: source.step,
            vendor_transaction_id: source.vendor_transaction_id,
            may_have_executed: source.may_have_executed,
            maybe_sent_since: source.maybe_sent_since,
            acknowledged_at: source.acknowledged_at,
            is_halted: source.is_halted,
            fingerprint: source.fingerprint.map(|stored| stored.0.into()),
            send_count: source.send_count,
            retry_window_start: source.retry_window_start,
            backoff_count: source.backoff_count,
            call: source.call.map(|stored| stored.0.into()),
            next_call: source.next_call.map(|stored| stored.0.into()),
            deadline: source.deadline,
            poll_until: source.poll_until,
            attempt_count: source.attempt_count,
            last_expired_attempt: source.last_expired_attempt,
            last_outcome: source.last_outcome,
            last_vendor_outcome: source.last_vendor_outcome,
            partial_amount: source.partial_amount,
            redirect_url: source.redirect_url,
            failure: source.failure.map(|stored| Box::new(stored.0.into())),
            decided_by: source.decided_by,
            exception: source.exception.map(|stored| Box::new(stored.0.into())),
            balance: source.balance.0.into(),
            vendor_action: source.vendor_action.map(|stored| Box::new(stored.0.into())),
            key_generation: source.key_generation,
            restore_id: source.restore_id,
        }
    }
}

impl From<SendFingerprint> for StoredSendFingerprint {
    fn from(SendFingerprint { digest, first_sent_at, resend_until }: SendFingerprint) -> Self {
        Self { digest, first_sent_at, resend_until }
    }
}

impl From<StoredSendFingerprint> for SendFingerprint {
    fn from(StoredSendFingerprint { digest, first_sent_at, resend_until }: StoredSendFingerprint) -> Self {
        Self { digest, first_sent_at, resend_until }
    }
}

impl From<Call> for StoredCall {
    fn from(source: Call) -> Self {
        Self {
            number: source.number,
            lease_token: source.lease_token,
            purpose: source.purpose,
            step: source.step,
            started_at: source.started_at,
            send_deadline: source.send_deadline,
            fingerprint: source.fingerprint.map(|value| Extensible(value.into())),
        }
    }
}

impl From<StoredCall> for Call {
    fn from(source: StoredCall) -> Self {
        Self {
            number: source.number,
            lease_token: source.lease_token,
            purpose: source.purpose,
            step: source.step,
            started_at: source.started_at,
            send_deadline: source.send_deadline,
            fingerprint: source.fingerprint.map(|stored| stored.0.into()),
        }
    }
}

impl From<ScheduledCall> for StoredScheduledCall {
    fn from(ScheduledCall { purpose, at }: ScheduledCall) -> Self {
        Self { purpose, at }
    }
}

impl From<StoredScheduledCall> for ScheduledCall {
    fn from(StoredScheduledCall { purpose, at }: StoredScheduledCall) -> Self {
        Self { purpose, at }
    }
}

impl From<Failure> for StoredFailure {
    fn from(Failure { code, message, decline_code, advice }: Failure) -> Self {
        Self { code, message, decline_code, advice }
    }
}

impl From<StoredFailure> for Failure {
    fn from(StoredFailure { code, message, decline_code, advice }: StoredFailure) -> Self {
        Self { code, message, decline_code, advice }
    }
}

impl From<Exception> for StoredException {
    fn from(source: Exception) -> Self {
        Self {
            id: source.id,
            reason: source.reason,
            opened_at: source.opened_at,
            assignee: source.assignee,
            note: source.note,
            closure: source.closure.map(|value| Extensible(value.into())),
            vendor_transaction: source.vendor_transaction.map(|value| Extensible(value.into())),
            resolving_operator: source.resolving_operator,
        }
    }
}

impl From<StoredException> for Exception {
    fn from(source: StoredException) -> Self {
        Self {
            id: source.id,
            reason: source.reason,
            opened_at: source.opened_at,
            assignee: source.assignee,
            note: source.note,
            closure: source.closure.map(|stored| stored.0.into()),
            vendor_transaction: source.vendor_transaction.map(|stored| stored.0.into()),
            resolving_operator: source.resolving_operator,
        }
    }
}

impl From<Closure> for StoredClosure {
    fn from(Closure { at, resolution, operator }: Closure) -> Self {
        Self { at, resolution, operator }
    }
}

impl From<StoredClosure> for Closure {
    fn from(StoredClosure { at, resolution, operator }: StoredClosure) -> Self {
        Self { at, resolution, operator }
    }
}

impl From<VendorTransaction> for StoredVendorTransaction {
    fn from(VendorTransaction { vendor, id, money }: VendorTransaction) -> Self {
        Self { vendor, id, money: money.map(|value| Extensible(value.into())) }
    }
}

impl From<StoredVendorTransaction> for VendorTransaction {
    fn from(StoredVendorTransaction { vendor, id, money }: StoredVendorTransaction) -> Self {
        Self { vendor, id, money: money.map(|stored| stored.0.into()) }
    }
}

impl From<Money> for StoredMoney {
    fn from(Money { amount, currency }: Money) -> Self {
        Self { amount, currency }
    }
}

impl From<StoredMoney> for Money {
    fn from(StoredMoney { amount, currency }: StoredMoney) -> Self {
        Self { amount, currency }
    }
}

impl From<Balance> for StoredBalance {
    fn from(Balance { captured, refunded, reserved, authorization }: Balance) -> Self {
        Self { captured, refunded, reserved, authorization: authorization.map(|value| Extensible(value.into())) }
    }
}

impl From<StoredBalance> for Balance {
    fn from(StoredBalance { captured, refunded, reserved, authorization }: StoredBalance) -> Self {
        Self { captured, refunded, reserved, authorization: authorization.map(|stored| stored.0.into()) }
    }
}

impl From<Authorization> for StoredAuthorization {
    fn from(Authorization { phase, capture_before, cancel_at }: Authorization) -> Self {
        Self { phase, capture_before, cancel_at }
    }
}

impl From<StoredAuthorization> for Authorization {
    fn from(StoredAuthorization { phase, capture_before, cancel_at }: StoredAuthorization) -> Self {
        Self { phase, capture_before, cancel_at }
    }
}

impl From<VendorAction> for StoredVendorAction {
    fn from(VendorAction { kind, details }: VendorAction) -> Self {
        Self { kind, details }
    }
}

impl From<StoredVendorAction> for VendorAction {
    fn from(StoredVendorAction { kind, details }: StoredVendorAction) -> Self {
        Self { kind, details }
    }
}

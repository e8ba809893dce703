//! Builders of states for request previews and tests. They bypass the state machine, so never commit their results.

use super::{
    Authorization, AuthorizationPhase, Operation, PaymentAggregate, PaymentRequest, StateSnapshot, Status, Timestamp,
};

impl PaymentAggregate {
    /// Sets the vendor transaction id of the current operation.
    pub fn with_vendor_transaction_id(mut self, id: &str) -> Self {
        self.operation_mut().state.routing.vendor_transaction_id = Some(id.into());
        self
    }

    /// Marks the payment as succeeded: fully captured or, if its request has `capture: false`, authorized indefinitely.
    pub fn with_settled_payment(mut self, vendor_transaction_id: &str) -> Self {
        let is_captured = self.payment.payment_request().is_some_and(PaymentRequest::is_auto_capture);
        let Operation { intent, state } = &mut self.payment;
        (state.status, state.routing.vendor_transaction_id) = (Status::Succeeded, Some(vendor_transaction_id.into()));
        if is_captured {
            state.balance.captured = intent.money.amount;
        } else {
            let deadline = Timestamp(i64::MAX);
            state.balance.authorization =
                Some(Authorization { phase: AuthorizationPhase::Open, capture_before: deadline, cancel_at: deadline });
        }
        self
    }

    /// Applies `edit` to the state of the current operation.
    pub fn with_snapshot(mut self, edit: impl FnOnce(&mut StateSnapshot)) -> Self {
        let operation = self.operation_mut();
        let mut snapshot = operation.to_snapshot();
        edit(&mut snapshot);
        *operation = Operation::from_snapshot(operation.intent.clone(), snapshot);
        self
    }
}

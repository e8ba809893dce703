//! Applies vendor evidence about the operation, whether it comes from a response, a lookup or a webhook.

use super::Transition;
use crate::domain::{
    AuthorizationPhase, CallResult, Decline, Evidence, Failure, FailureCode, Money, Name, Outcome, Reason, Resolution,
    Status, Step, Timestamp, VendorTransaction,
};

impl Transition {
    /// Applies the evidence in `result`. Returns `false` if the evidence is inconclusive.
    pub(super) fn apply_evidence(&mut self, result: &CallResult) -> bool {
        let evidence = &result.evidence;
        let outcome = evidence.to_outcome(self.operation.intent.money);
        let (is_open, state) = (!self.is_final(), &self.operation.state);
        let is_voiding = state.routing.step == Step::Void;
        match evidence {
            Evidence::Succeeded { vendor_transaction_id, money } => {
                self.apply_success(outcome, vendor_transaction_id, *money);
                if let Some(deadline) = result.capture_before {
                    self.apply_capture_deadline(deadline);
                }
            }
            Evidence::Recovered { vendor_transaction_id, money } => {
                // The vendor may use a new id for its own retry.
                let vendor_transaction_id =
                    state.routing.vendor_transaction_id.as_ref().unwrap_or(vendor_transaction_id).clone();
                if self.exception_reason() == Some(Reason::ProvisionalFailure) {
                    self.close_exception(Resolution::Settled, None);
                }
                // A recovery is never a repeat of an earlier success.
                self.operation.state.reported.last_vendor_outcome = None;
                self.apply_success(outcome, &vendor_transaction_id, *money);
            }
            Evidence::ProvisionalFailure { .. } if state.status != Status::Failed => {
                self.operation.state.reported.last_vendor_outcome = Some(outcome);
                self.flag_conflict(Reason::ProvisionalFailure);
            }
            Evidence::ActionRequired { vendor_transaction_id, action } if is_open && !is_voiding => {
                if self.match_transaction_id(Some(vendor_transaction_id)) && !self.has_conflict() {
                    self.record_acknowledgement(None);
                    self.operation.state.reported.vendor_action = Some(Box::new(action.clone()));
                }
            }
            Evidence::Declined { vendor_transaction_id, decline } => {
                let failure = state.failure.clone().unwrap_or_else(|| build_decline_failure(decline));
                self.apply_terminal_result(outcome, vendor_transaction_id.as_ref(), |transition| {
                    transition.fail_operation(failure)
                });
            }
            Evidence::Refused { vendor_transaction_id, decline } if is_open && !is_voiding => {
                if self.match_transaction_id(Some(vendor_transaction_id)) && !self.has_conflict() {
                    self.begin_void(build_decline_failure(decline));
                }
            }
            // After a vendor-confirmed success this would describe an earlier attempt. Here the success is only a
            // manual resolution.
            Evidence::Refused { vendor_transaction_id, .. }
                if state.status == Status::Succeeded && self.is_awaiting_terminal_result() =>
            {
                self.apply_terminal_result(outcome, Some(vendor_transaction_id), |_| {});
            }
            // During a void, a pending redirect only shows that the void has not taken effect yet.
            Evidence::Processing { vendor_transaction_id, redirect_url } if !(is_voiding && redirect_url.is_some()) => {
                // Webhooks arrive in any order, so `Processing` does not override a later result.
                if is_open && self.match_transaction_id(vendor_transaction_id.as_ref()) && !self.has_conflict() {
                    self.record_acknowledgement(redirect_url.as_ref());
                }
                return is_open;
            }
            Evidence::Prepared { vendor_transaction_id }
                if is_open && state.routing.vendor_transaction_id.is_none() && state.routing.step == Step::Prepare =>
            {
                self.operation.state.routing.vendor_transaction_id = Some(vendor_transaction_id.clone());
                self.begin_step(Step::Execute);
            }
            _ => return false,
        }
        true
    }

    fn apply_success(&mut self, outcome: Outcome, vendor_transaction_id: &String, money: Option<Money>) {
        let expected = self.operation.intent.money;
        let partial =
            money.filter(|money| money.currency == expected.currency && (1..expected.amount).contains(&money.amount));
        if self.operation.state.status != Status::Succeeded {
            self.operation.state.reported.partial_amount = partial.map(|reported| reported.amount);
        }
        self.apply_terminal_result(outcome, Some(vendor_transaction_id), Self::settle_succeeded);
        if self.exception_reason() == Some(Reason::ProvisionalFailure) {
            // Webhooks arrive in any order, so this success may precede the failure.
            self.operation.state.reported.last_vendor_outcome = Some(Outcome::ProvisionalFailure);
        } else {
            self.record_conflicting_transaction(
                self.operation.state.routing.vendor.clone(),
                vendor_transaction_id,
                money,
            );
        }
    }

    /// Stores the transaction in the open conflict, unless it is the expected one and would replace another.
    pub(super) fn record_conflicting_transaction(&mut self, vendor: Name, id: &String, money: Option<Money>) {
        let state = &mut self.operation.state;
        let is_own = vendor == state.routing.vendor && state.routing.vendor_transaction_id.as_ref() == Some(id);
        let is_expected = is_own && money == Some(self.operation.intent.money);
        if let Some(open) = state.exception.as_mut().filter(|open| open.reason.is_conflict())
            && !(is_expected && open.vendor_transaction.is_some())
        {
            open.vendor_transaction = Some(VendorTransaction { vendor, id: id.clone(), money });
        }
    }

    /// Replaces the estimated end of an open authorization with the vendor's `deadline`.
    fn apply_capture_deadline(&mut self, deadline: Timestamp) {
        // `cancel_at` moves past `capture_before` once an automatic cancel has been made.
        if let Some(authorization) = &mut self.operation.state.balance.authorization
            && authorization.phase == AuthorizationPhase::Open
            && authorization.cancel_at == authorization.capture_before
            && (deadline < authorization.capture_before
                || !self.context.capabilities.is_authorization_window_configured)
        {
            (authorization.capture_before, authorization.cancel_at) = (deadline, deadline);
        }
    }

    /// Applies a terminal vendor outcome: `Succeeded`, `Declined` or `Mismatch`.
    fn apply_terminal_result(
        &mut self,
        outcome: Outcome,
        vendor_transaction_id: Option<&String>,
        settle: impl FnOnce(&mut Self),
    ) {
        let previous_outcome = self.operation.state.reported.last_vendor_outcome.replace(outcome);
        let is_matching = self.match_transaction_id(vendor_transaction_id);
        let is_consistent = match (self.operation.state.status, outcome) {
            (Status::Pending | Status::Unknown, _) if !is_matching => return,
            (Status::Pending | Status::Unknown, Outcome::Mismatch) => return self.flag_conflict(Reason::Mismatch),
            // The vendor previously reported that money moved, and now reports that none did.
            (Status::Pending | Status::Unknown, Outcome::Declined)
                if matches!(self.exception_reason(), Some(Reason::Mismatch | Reason::Contradiction)) =>
            {
                return self.flag_conflict(Reason::Contradiction);
            }
            (Status::Pending | Status::Unknown, _) => return settle(self),
            (Status::Succeeded, Outcome::Succeeded) | (Status::Failed, Outcome::Declined) => true,
            // A repeated outcome has already been reported in an exception.
            _ => previous_outcome == Some(outcome),
        };
        if !is_consistent {
            self.open_exception(Reason::Contradiction);
        }
        self.operation.state.schedule.poll_until = None;
    }

    /// Stores the vendor's transaction id and returns whether it matches the stored one. A different id is flagged as a
    /// conflict, because the vendor then has two transactions for one operation.
    fn match_transaction_id(&mut self, vendor_transaction_id: Option<&String>) -> bool {
        let Some(vendor_transaction_id) = vendor_transaction_id else { return true };
        let is_matching =
            self.operation.state.routing.vendor_transaction_id.get_or_insert_with(|| vendor_transaction_id.clone())
                == vendor_transaction_id;
        if !is_matching {
            self.flag_conflict(Reason::Contradiction);
        }
        is_matching
    }

    /// Whether a conflict is open. Only a vendor-reported success or an operator can resolve one.
    pub(super) fn has_conflict(&self) -> bool {
        self.exception_reason().is_some_and(Reason::is_conflict)
    }

    pub(super) fn is_awaiting_terminal_result(&self) -> bool {
        self.operation
            .state
            .reported
            .last_vendor_outcome
            .is_none_or(|outcome| matches!(outcome, Outcome::Processing | Outcome::ProvisionalFailure))
    }

    /// Records that money has moved in a way that differs from the request.
    pub(super) fn flag_conflict(&mut self, reason: Reason) {
        if self.is_final() {
            return self.open_exception(reason);
        }
        let state = &mut self.operation.state;
        (state.sending.may_have_executed, state.status) = (true, Status::Unknown);
        state.clear_customer_action();
        self.halt_with_exception(reason);
    }

    fn record_acknowledgement(&mut self, redirect_url: Option<&String>) {
        let is_customer_present = self.operation.payment_request().is_some_and(|request| request.return_url.is_some());
        let state = &mut self.operation.state;
        if state.reported.acknowledged_at.is_none() {
            (state.reported.acknowledged_at, state.schedule.backoff_count) = (Some(self.context.now), 0);
        }
        // A void in progress was too late, so it is discarded.
        (state.routing.step, state.failure) = (Step::Execute, None);
        state.sending.may_have_executed = true;
        state.status = Status::Pending;
        state.reported.last_vendor_outcome = Some(Outcome::Processing);
        state.reported.redirect_url = redirect_url.filter(|_| is_customer_present).cloned();
        state.reported.vendor_action = None;
    }

    /// Fails the operation on vendor evidence, and opens an exception if the failure needs operator action.
    pub(super) fn fail_operation(&mut self, failure: Box<Failure>) {
        let needs_review = self.context.policy.review_declines && failure.code == FailureCode::Declined;
        self.settle_failed(failure);
        if self.operation.intent.idempotency_key.is_none() {
            self.open_exception(Reason::AuthorizationNotReleased);
        } else if needs_review {
            self.open_exception(Reason::Declined);
        }
    }

    pub(super) fn can_void(&self) -> bool {
        let state = &self.operation.state;
        let is_prepared = self.context.capabilities.two_step && state.routing.vendor_transaction_id.is_some();
        is_prepared && state.routing.step == Step::Execute && !self.is_final() && !self.has_conflict()
    }

    /// Starts the void step, which prevents any execution. The vendor's confirmation is the proof of `failure`.
    pub(super) fn begin_void(&mut self, failure: Box<Failure>) {
        self.begin_step(Step::Void);
        let state = &mut self.operation.state;
        (state.failure, state.sending.retry_window_start) = (Some(failure), Some(self.context.now));
        state.sending.may_have_executed = true;
        state.sending.is_halted = false;
        state.reported.acknowledged_at = None;
        state.clear_customer_action();
    }

    fn begin_step(&mut self, step: Step) {
        let state = &mut self.operation.state;
        (state.routing.step, state.routing.key_generation) = (step, 0);
        (state.sending.send_count, state.sending.retry_window_start, state.schedule.backoff_count) = (0, None, 0);
        // After a restore this step may also have been sent, so its resend deadline is retained.
        state.sending.fingerprint =
            state.sending.fingerprint.filter(|_| state.sending.may_have_executed && step == Step::Execute);
        if let Some(fingerprint) = &mut state.sending.fingerprint {
            fingerprint.digest = None;
        }
    }
}

fn build_decline_failure(decline: &Decline) -> Box<Failure> {
    let message = decline.message.clone().unwrap_or_else(|| "The vendor declined it.".into());
    Box::new(Failure {
        code: FailureCode::Declined,
        message,
        decline_code: decline.code.clone(),
        advice: decline.advice,
    })
}

//! The state machine of one operation.
//!
//! `calls` starts and ends vendor calls, `evidence` applies vendor results, `schedule` computes the next call and the
//! deadline, `operator` applies operator actions, and `restore` accounts for commits lost in a database restore.

mod calls;
mod evidence;
mod operator;
mod restore;
mod schedule;

use std::time::Duration;

use super::{
    Attempt, AttemptKind, Authorization, AuthorizationPhase, Closure, Exception, ExceptionId, Failure, FailureCode,
    Input, Jitter, Name, Operation, Reason, Resolution, RetryPolicy, Status, Timestamp, TransitionError,
    VendorCapabilities,
};

/// How long lookups continue after sends are halted, or after a manual resolution without vendor confirmation.
const POLL_DURATION: Duration = Duration::from_hours(72);

/// Every external value that a transition may depend on.
#[derive(Clone, Copy, Debug)]
pub struct TransitionContext {
    pub capabilities: VendorCapabilities,
    pub policy: RetryPolicy,
    pub now: Timestamp,
    pub jitter: Jitter,
    /// After a restore, the operator has confirmed that no app will repeat a payment that was charged by a fallback
    /// vendor without lookup support.
    pub fallbacks_checked: bool,
}

/// The operation's next state, which includes its next call, and the records to commit with it.
#[derive(Clone, Debug)]
pub struct Transition {
    pub operation: Operation,
    pub attempts: Vec<Attempt>,
    /// Exceptions that this transition closed. The open exception is in the state.
    pub closed_exceptions: Vec<Exception>,
    context: TransitionContext,
}

/// The single entry point of the state machine: computes the result of applying `input` to `operation`.
pub fn compute_transition(
    operation: &Operation,
    input: &Input,
    context: TransitionContext,
) -> Result<Transition, TransitionError> {
    let mut transition = Transition::new(operation.clone(), context);
    match input {
        Input::Start { lease_token, digest, lookup_first } => {
            transition.start_call(*lease_token, *digest, *lookup_first)
        }
        Input::CallEnded(call, result) => transition.end_call(call, result),
        Input::Webhook(result) => transition.apply_webhook(result),
        Input::OtherVendorWebhook(vendor, result) => transition.apply_other_vendor_webhook(vendor, result),
        Input::Notice(summary) => transition.log_notice(summary),
        Input::Deadline => transition.check_deadline(),
        Input::Refresh => transition.advance_lookup(),
        Input::Divert(route_index) => transition.divert_to_route(*route_index),
        Input::VendorRemoved => transition.handle_removed_vendor(),
        Input::Restored { restore_id } => transition.mark_possibly_sent(*restore_id),
        Input::Operator { name, exception, action } => transition.apply_operator_action(name, *exception, action)?,
    }
    transition.set_deadline();
    Ok(transition)
}

impl Transition {
    pub(super) fn new(operation: Operation, context: TransitionContext) -> Self {
        Self { operation, attempts: Vec::new(), closed_exceptions: Vec::new(), context }
    }

    /// Schedules the first call and the deadline of a new operation.
    pub(super) fn schedule_first_call(&mut self) {
        self.schedule_next_call(Duration::ZERO);
        self.set_deadline();
    }

    /// Fails a payment that provably never executed.
    pub(super) fn cancel_unsent(&mut self) {
        self.settle_failed(Failure::new(FailureCode::Canceled, "Canceled before it was sent."));
        self.set_deadline();
    }

    fn is_final(&self) -> bool {
        self.operation.state.status.is_final()
    }

    fn settle_succeeded(&mut self) {
        let Operation { intent, state } = &mut self.operation;
        state.failure = None;
        let granted_at = state.sending.fingerprint.map_or(intent.created_at, |fingerprint| fingerprint.first_sent_at);
        match self.operation.payment_request().map(|request| request.is_auto_capture()) {
            Some(true) => self.operation.state.balance.captured = self.operation.effective_amount(),
            Some(false) => {
                let until = granted_at + self.context.capabilities.authorization_window;
                let authorization =
                    Authorization { phase: AuthorizationPhase::Open, capture_before: until, cancel_at: until };
                self.operation.state.balance.authorization = Some(authorization);
            }
            None => {}
        }
        self.set_final_status(Status::Succeeded);
    }

    fn settle_failed(&mut self, failure: Box<Failure>) {
        self.operation.state.failure = Some(failure);
        self.set_final_status(Status::Failed);
    }

    /// Sets the final `status`. A call in flight is retained so that its result is still logged.
    fn set_final_status(&mut self, status: Status) {
        let state = &mut self.operation.state;
        state.status = status;
        (state.schedule.next_call, state.schedule.poll_until) = (None, None);
        state.clear_customer_action();
        state.sending.fingerprint = None;
        state.sending.retry_window_start = None;
        state.sending.send_count = 0;
        state.schedule.backoff_count = 0;
        let remains_open = |open: &Exception| match open.reason {
            // A final status does not resolve a conflict between two vendor results.
            Reason::Contradiction => true,
            // The success may be the one that preceded the failure.
            Reason::ProvisionalFailure => status == Status::Succeeded,
            _ => false,
        };
        if !state.exception.as_deref().is_some_and(remains_open) {
            self.close_exception(Resolution::Settled, None);
        }
    }

    /// Stops sends and opens an exception. Lookups continue at the slow poll interval.
    fn halt_with_exception(&mut self, reason: Reason) {
        self.open_exception(reason);
        self.stop_sends();
    }

    fn stop_sends(&mut self) {
        if !self.operation.state.sending.is_halted {
            self.operation.state.sending.is_halted = true;
            self.start_polling();
        }
    }

    fn start_polling(&mut self) {
        let state = &mut self.operation.state;
        (state.schedule.poll_until, state.schedule.backoff_count) = (Some(self.context.now + POLL_DURATION), 0);
        self.schedule_next_call(Duration::ZERO);
    }

    fn open_exception(&mut self, reason: Reason) {
        let open = self.operation.state.exception.as_deref();
        if open.is_some_and(|open| open.reason.severity() >= reason.severity()) {
            return;
        }
        let assignee = open.and_then(|open| open.assignee.clone());
        self.close_exception(Resolution::Superseded, None);
        let id = ExceptionId(self.operation.id().derive_uuid(reason.into(), self.operation.state.version.into()));
        let exception = Exception {
            id,
            reason,
            opened_at: self.context.now,
            assignee,
            note: None,
            closure: None,
            vendor_transaction: None,
            resolving_operator: None,
        };
        self.operation.state.exception = Some(Box::new(exception));
    }

    fn close_exception(&mut self, resolution: Resolution, operator: Option<Name>) {
        if let Some(mut open) = self.operation.state.exception.take() {
            let operator = open.resolving_operator.take().or(operator);
            self.closed_exceptions
                .push(Exception { closure: Some(Closure { at: self.context.now, resolution, operator }), ..*open });
        }
    }

    /// Allocates the next entry of the attempt log.
    fn create_attempt(&mut self, kind: AttemptKind) -> Attempt {
        let state = &mut self.operation.state;
        state.log.attempt_count += 1;
        let attempt = Attempt::new(
            state.log.attempt_count,
            kind,
            state.routing.vendor.clone(),
            state.routing.step,
            self.context.now,
        );
        Attempt { key_generation: state.routing.key_generation, ..attempt }
    }

    fn exception_reason(&self) -> Option<Reason> {
        self.operation.state.exception.as_ref().map(|open| open.reason)
    }
}

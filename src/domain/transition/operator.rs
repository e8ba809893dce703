//! Operator actions on an open exception. Each adds an entry to the attempt log.

use std::time::Duration;

use super::Transition;
use crate::domain::{
    Action, Attempt, AttemptKind, ExceptionId, Failure, FailureCode, Kind, ManualResolution, Name, Operation, Outcome,
    Purpose, Resolution, Status, Step, TransitionError,
};

impl Transition {
    pub(super) fn apply_operator_action(
        &mut self,
        operator: &Name,
        exception: ExceptionId,
        action: &Action,
    ) -> Result<(), TransitionError> {
        let state = &self.operation.state;
        match action {
            // Validated first, because the lookup that precedes a resolution may have closed the exception.
            Action::Resolve { resolution, .. } => self.validate_resolution(resolution)?,
            // Already applied by a commit whose outcome was unknown to the caller.
            Action::Recheck { lease_token } | Action::Halt { lease_token, .. }
                if state
                    .schedule
                    .call
                    .is_some_and(|call| call.lease_token == *lease_token && call.purpose == Purpose::Lookup) =>
            {
                return Ok(());
            }
            _ => {}
        }
        let open = self
            .operation
            .state
            .exception
            .as_mut()
            .filter(|open| open.id == exception)
            .ok_or(TransitionError::ExceptionClosed)?;
        match action {
            Action::Assign(assignee) => open.assignee.clone_from(assignee),
            Action::Note(note)
            | Action::Dismiss(Some(note))
            | Action::Resolve { resolution: ManualResolution { note, .. }, .. } => {
                open.note = Some(note.clone());
            }
            Action::Halt { resolution, .. } => {
                open.note = Some(resolution.note.clone());
                open.resolving_operator = self.context.capabilities.lookup.then(|| operator.clone());
            }
            _ => {}
        }
        let attempt = self.create_attempt(AttemptKind::Operator);
        self.attempts.push(Attempt {
            operator: Some(operator.clone()),
            detail: Some(describe_action(operator, action)),
            ..attempt
        });
        match action {
            Action::Assign(_) | Action::Note(_) => Ok(()),
            Action::Recheck { .. } if !self.context.capabilities.lookup => Err(TransitionError::InvalidState(
                "This vendor does not support lookups. Check its dashboard, or wait for its webhook.",
            )),
            Action::Recheck { lease_token } => self.start_operator_lookup(*lease_token),
            Action::Halt { lease_token, .. } => {
                self.start_operator_lookup(*lease_token)?;
                if !self.is_final() {
                    self.stop_sends();
                }
                Ok(())
            }
            Action::Retry => self.resume_sends(),
            Action::Resolve { resolution, version } => self.apply_resolution(operator, resolution, *version),
            Action::Dismiss(_) if !self.is_final() => Err(TransitionError::InvalidState(
                "The operation is not final, so its exception must be resolved, not dismissed.",
            )),
            Action::Dismiss(_) => {
                self.close_exception(Resolution::Dismissed, Some(operator.clone()));
                Ok(())
            }
        }
    }

    fn validate_resolution(&self, resolution: &ManualResolution) -> Result<(), TransitionError> {
        let state = &self.operation.state;
        let conflicting = state.exception.as_ref().and_then(|open| open.vendor_transaction.as_ref());
        let is_charged_elsewhere = conflicting.is_some_and(|transaction| transaction.vendor != state.routing.vendor);
        let is_different_id = |id: &String| {
            state.routing.vendor_transaction_id.as_ref().is_some_and(|stored_id| stored_id != id)
                && conflicting.is_none_or(|transaction| transaction.id != *id)
        };
        if resolution.override_vendor {
            Ok(())
        } else if is_charged_elsewhere {
            resolution.succeeded.ok_or_else(|| resolution.build_conflict_error(Some(Outcome::Succeeded)))
        } else if self.operation.requires_override(resolution.succeeded) {
            Err(resolution.build_conflict_error(state.reported.last_vendor_outcome))
        } else {
            (!resolution.vendor_transaction_id.as_ref().is_some_and(is_different_id))
                .ok_or(TransitionError::VendorTransactionDiffers)
        }
    }

    /// Sets the transaction that later refunds and captures refer to.
    fn select_transaction(&mut self, resolution: &ManualResolution) {
        let state = &self.operation.state;
        let conflicting = state.exception.as_ref().and_then(|open| open.vendor_transaction.clone());
        if let Some(transaction) = conflicting.filter(|transaction| transaction.vendor != state.routing.vendor)
            && resolution.succeeded
            && state.status != Status::Succeeded
        {
            let route_index = self.operation.vendors().position(|vendor| *vendor == transaction.vendor);
            self.operation.select_route(route_index.unwrap_or(state.routing.route_index));
            self.operation.state.routing.vendor_transaction_id = Some(transaction.id);
        } else if resolution.vendor_transaction_id.is_some()
            && (state.routing.vendor_transaction_id.is_none() || resolution.override_vendor)
        {
            self.operation.state.routing.vendor_transaction_id.clone_from(&resolution.vendor_transaction_id);
        }
    }

    fn require_no_call(&self) -> Result<(), TransitionError> {
        match self.operation.state.schedule.call.map(|call| call.purpose) {
            Some(Purpose::Send) => Err(TransitionError::SendInFlight),
            Some(Purpose::Lookup) => Err(TransitionError::LookupInFlight),
            None => Ok(()),
        }
    }

    fn start_operator_lookup(&mut self, lease_token: u32) -> Result<(), TransitionError> {
        self.require_no_call()?;
        if self.context.capabilities.lookup {
            self.lease_call(Purpose::Lookup, lease_token, None);
        }
        Ok(())
    }

    fn resume_sends(&mut self) -> Result<(), TransitionError> {
        if self.operation.is_sending() {
            return Err(TransitionError::SendInFlight);
        }
        if self.is_final() || self.has_conflict() || self.operation.state.reported.acknowledged_at.is_some() {
            return Err(TransitionError::InvalidState(
                "The vendor has already acknowledged the operation or reported its result, so it cannot be resent.",
            ));
        }
        let Operation { intent, state } = &mut self.operation;
        state.sending.is_halted = false;
        state.sending.send_count = 0;
        state.sending.retry_window_start = None;
        state.schedule.backoff_count = 0;
        if intent.kind != Kind::Payment {
            // A child operation's expiry is a default, not a limit that the caller set.
            state.expires_at = self.context.now + Operation::DEFAULT_TTL;
        }
        if state.routing.step == Step::Void {
            // A void has no expiry, so its deadline derives from `retry_window_start`.
            state.sending.retry_window_start = Some(self.context.now);
        }
        if self.find_exceeded_send_limit().is_some() || self.is_route_search_blocked() {
            return Err(TransitionError::ResendUnsafe);
        }
        self.schedule_next_call(Duration::ZERO);
        Ok(())
    }

    fn apply_resolution(
        &mut self,
        operator: &Name,
        resolution: &ManualResolution,
        version: u32,
    ) -> Result<(), TransitionError> {
        self.require_no_call()?;
        let state = &self.operation.state;
        // If sends were resumed during the lookup, its result may be stale.
        if state.version != version || !(state.sending.is_halted || state.status.is_final()) {
            return Err(TransitionError::VersionConflict);
        }
        self.select_transaction(resolution);
        self.close_exception(Resolution::Manual, Some(operator.clone()));
        match (self.operation.state.status, resolution.succeeded) {
            (Status::Succeeded, true) | (Status::Failed, false) => return Ok(()),
            (_, true) => self.settle_succeeded(),
            (_, false) => {
                self.operation.state.balance.revert_payment()?;
                self.settle_failed(Failure::new(FailureCode::Operator, "An operator decided that no money moved."));
            }
        }
        self.operation.state.decided_by = Some(operator.clone());
        // A manual resolution is not proof, so polling continues until the vendor reports a terminal outcome. A
        // two-step vendor's decline may not be terminal.
        if self.is_awaiting_terminal_result() || self.context.capabilities.two_step {
            self.operation.state.sending.may_have_executed = true;
            self.start_polling();
        }
        Ok(())
    }
}

fn describe_action(operator: &str, action: &Action) -> String {
    match action {
        Action::Assign(Some(assignee)) => format!("{operator} assigned it to {assignee}."),
        Action::Assign(None) => format!("{operator} unassigned it."),
        Action::Note(note) => format!("{operator} noted: {note}"),
        Action::Recheck { .. } => format!("{operator} asked the vendor again."),
        Action::Retry => format!("{operator} allowed more sends."),
        Action::Halt { resolution, .. } => {
            format!("{operator} requested to resolve it as {}: {}", resolution.status(), resolution.note)
        }
        Action::Resolve { resolution, .. } => {
            let outcome = resolution.status();
            let override_suffix = if resolution.override_vendor { ", whatever the vendor says" } else { "" };
            format!("{operator} decided that it {outcome}{override_suffix}: {}", resolution.note)
        }
        Action::Dismiss(Some(note)) => format!("{operator} dismissed it: {note}"),
        Action::Dismiss(None) => format!("{operator} dismissed it."),
    }
}

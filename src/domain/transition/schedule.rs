//! Scheduling: the next call, the limits on sends, and the deadline.

use std::time::Duration;

use super::Transition;
use crate::domain::{Failure, FailureCode, Kind, Purpose, Reason, ScheduledCall, Step, Timestamp};

const REFRESH_INTERVAL_STEP: Duration = Duration::from_millis(250);

impl Transition {
    /// Schedules the next call at least `delay` from now. If a call is in flight, scheduling happens when it ends.
    pub(super) fn schedule_next_call(&mut self, delay: Duration) {
        let (state, now) = (&self.operation.state, self.context.now);
        let (can_look_up, policy) =
            (self.context.capabilities.lookup && state.sending.may_have_executed, self.context.policy);
        let next = if state.schedule.call.is_some() {
            None
        } else if self.is_final() || state.sending.is_halted {
            let is_polling = can_look_up && state.schedule.poll_until.is_some_and(|until| now < until);
            is_polling.then_some((Purpose::Lookup, policy.compute_slow_poll_interval(state.schedule.backoff_count)))
        } else if let Some(since) = state.reported.acknowledged_at {
            can_look_up.then_some((
                Purpose::Lookup,
                policy.compute_poll_interval(
                    state.schedule.backoff_count,
                    now.duration_since(since),
                    self.context.jitter,
                ),
            ))
        } else {
            let is_first_void = state.routing.step == Step::Void && state.sending.send_count == 0;
            let is_lookup = (can_look_up && !is_first_void) || self.is_searching_routes();
            Some((if is_lookup { Purpose::Lookup } else { Purpose::Send }, Duration::ZERO))
        };
        self.operation.state.schedule.next_call =
            next.map(|(purpose, interval)| ScheduledCall { purpose, at: now + interval.max(delay) });
    }

    /// Moves the next lookup forward for an app that is waiting for a customer action. The minimum interval grows with
    /// each lookup, so continuous reads cause about 170 lookups in the first hour.
    pub(super) fn advance_lookup(&mut self) {
        let is_waiting = self.operation.is_waiting_for_customer();
        let state = &mut self.operation.state;
        let earliest = self.context.now.max(state.updated_at + REFRESH_INTERVAL_STEP * state.schedule.backoff_count);
        if let Some(next) =
            state.schedule.next_call.as_mut().filter(|next| is_waiting && next.purpose == Purpose::Lookup)
        {
            next.at = next.at.min(earliest);
        }
    }

    /// Increases the interval before the next poll. While sends are allowed, only a failed send increases the backoff.
    pub(super) fn increase_poll_backoff(&mut self) {
        self.operation.state.schedule.backoff_count += u32::from(!self.is_sendable());
    }

    /// Schedules a retry, with backoff, after an inconclusive call.
    pub(super) fn schedule_retry(&mut self, retry_after: Duration) {
        if !self.is_sendable() {
            return self.schedule_next_call(retry_after);
        }
        let backoff =
            self.context.policy.compute_backoff(self.operation.state.schedule.backoff_count, self.context.jitter);
        self.operation.state.schedule.backoff_count += 1;
        self.schedule_next_call(backoff.max(retry_after));
        if self.operation.state.schedule.next_call.is_some_and(|next| next.purpose == Purpose::Send)
            && let Some(reason) = self.find_exceeded_send_limit()
        {
            self.expire_or_halt(reason);
        }
    }

    /// Schedules a resend after an inconclusive lookup, if a resend is safe.
    pub(super) fn schedule_resend(&mut self, retry_after: Duration) {
        if !self.is_sendable() {
            return self.schedule_next_call(retry_after);
        }
        match self.find_exceeded_send_limit() {
            Some(reason) => self.expire_or_halt(reason),
            None => {
                self.operation.state.schedule.next_call =
                    Some(ScheduledCall { purpose: Purpose::Send, at: self.context.now + retry_after })
            }
        }
    }

    pub(super) fn is_sendable(&self) -> bool {
        let state = &self.operation.state;
        !self.is_final() && !state.sending.is_halted && state.reported.acknowledged_at.is_none()
    }

    /// Returns each deadline for sending, with the exception reason that applies after it.
    pub(super) fn send_limits(&self) -> impl Iterator<Item = (Timestamp, Reason)> + use<> {
        let state = &self.operation.state;
        let limits = [
            self.operation.safe_resend_deadline(self.context.capabilities).map(|at| (at, Reason::ResendUnsafe)),
            (state.routing.step != Step::Void).then_some((state.expires_at, Reason::Expired)),
            state
                .sending
                .retry_window_start
                .map(|since| (since + self.context.policy.max_elapsed, Reason::RetriesExhausted)),
        ];
        limits.into_iter().flatten()
    }

    pub(super) fn find_exceeded_send_limit(&self) -> Option<Reason> {
        let exceeded = self.send_limits().find(|(limit, _)| self.context.now > *limit).map(|(_, reason)| reason);
        exceeded.or((self.operation.state.sending.send_count >= self.context.policy.max_attempts)
            .then_some(Reason::RetriesExhausted))
    }

    pub(super) fn expire_or_halt(&mut self, reason: Reason) {
        if self.can_expire() && self.context.now > self.operation.state.expires_at {
            self.settle_failed(Failure::new(FailureCode::Expired, "It expired before the vendor could take it."));
        } else {
            self.halt_with_exception(reason);
        }
    }

    /// Only a payment fails on expiry. An unsent refund is still owed to the customer.
    fn can_expire(&self) -> bool {
        self.operation.intent.kind == Kind::Payment && self.operation.is_unsent()
    }

    /// The deadline for the customer's action, if the payment can be voided after it.
    fn customer_action_deadline(&self) -> Option<Timestamp> {
        let state = &self.operation.state;
        let since =
            state.reported.acknowledged_at.filter(|_| self.operation.is_waiting_for_customer() && self.can_void())?;
        Some(match state.reported.vendor_action {
            // Verifying a bank account or paying a voucher takes days.
            Some(_) => since + self.context.capabilities.max_processing,
            None => state.expires_at.min(since + self.context.capabilities.redirect_window),
        })
    }

    /// Maintains the invariant that prevents lost operations: each open one has a call in flight, a deadline or an
    /// exception.
    pub(super) fn set_deadline(&mut self) {
        let (state, capabilities) = (&self.operation.state, self.context.capabilities);
        let deadline = if state.schedule.call.is_some() {
            state.schedule.deadline
        } else if self.is_final() || state.sending.is_halted {
            self.can_expire().then_some(state.expires_at)
        } else if let Some(since) = state.reported.acknowledged_at {
            self.customer_action_deadline().into_iter().chain([since + capabilities.max_processing]).min()
        } else {
            let limit = self.send_limits().map(|(limit, _)| limit).min();
            // A scheduled lookup runs before the deadline, so that no exception opens for a result that the vendor can
            // provide.
            let lookup = state.schedule.next_call.filter(|next| next.purpose == Purpose::Lookup);
            limit.max(lookup.map(|next| {
                next.at.min(self.context.now + self.context.policy.max_backoff) + capabilities.lease_duration()
            }))
        };
        self.operation.state.schedule.deadline = deadline;
    }

    pub(super) fn check_deadline(&mut self) {
        let (state, now) = (&self.operation.state, self.context.now);
        if state.schedule.deadline.is_none_or(|deadline| now <= deadline) {
            return;
        }
        if let Some(call) = state.schedule.call {
            self.expire_lease(&call);
        } else if self.customer_action_deadline().is_some_and(|at| now > at) {
            self.begin_void(Failure::new(FailureCode::Canceled, "The customer did not finish authenticating."));
            self.schedule_next_call(Duration::ZERO);
        } else if let Some(since) = state.reported.acknowledged_at {
            // The vendor's capabilities may have changed since the deadline was set.
            if now > since + self.context.capabilities.max_processing {
                self.halt_with_exception(Reason::ProcessingTooLong);
            }
        } else if let Some(reason) = self.find_exceeded_send_limit() {
            self.expire_or_halt(reason);
        }
    }

    pub(super) fn handle_removed_vendor(&mut self) {
        if self.operation.state.schedule.next_call.is_some_and(|next| next.at <= self.context.now) {
            if self.is_final() || self.operation.state.sending.is_halted {
                self.increase_poll_backoff();
                self.schedule_next_call(Duration::ZERO);
            } else {
                self.halt_with_exception(Reason::VendorChanged);
            }
        }
    }

    /// Fails over to the next vendor immediately. After the last vendor, returns to the first with backoff.
    pub(super) fn fall_back(&mut self, retry_after: Duration) {
        let route_index = self.operation.next_route_index();
        self.divert_to_route(route_index);
        if route_index == 0 {
            self.schedule_retry(retry_after);
        }
    }

    pub(super) fn divert_to_route(&mut self, route_index: usize) {
        if self.operation.can_fall_back() && route_index < self.operation.vendors().count() {
            self.operation.select_route(route_index);
            self.schedule_next_call(Duration::ZERO);
        }
    }
}

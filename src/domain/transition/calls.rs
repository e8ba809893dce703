//! Starts and ends vendor calls, and handles results that are inconclusive.

use std::time::Duration;

use super::Transition;
use crate::domain::{
    Attempt, AttemptKind, Call, CallResult, Evidence, Failure, FailureCode, Name, NotSentReason, Purpose, Reason,
    SendFingerprint, Status, Step,
};

/// The time reserved between the end of a call and the expiry of its lease, for committing the result.
const COMMIT_MARGIN: Duration = Duration::from_millis(500);

impl Transition {
    /// Starts the call that is due, if there is one and it is still allowed.
    pub(super) fn start_call(&mut self, lease_token: u32, digest: u64, lookup_first: bool) {
        let Some(next) = self.operation.state.schedule.next_call.filter(|next| next.at <= self.context.now) else {
            return;
        };
        match next.purpose {
            Purpose::Send => self.start_send(lease_token, digest, lookup_first),
            Purpose::Lookup if self.context.capabilities.lookup => {
                self.increase_poll_backoff();
                self.lease_call(Purpose::Lookup, lease_token, None);
            }
            Purpose::Lookup if self.is_route_search_blocked() => self.halt_with_exception(Reason::ResendUnsafe),
            Purpose::Lookup if self.is_searching_routes() => self.search_next_route(),
            // Lookup support was removed from the vendor's configuration after this call was scheduled.
            Purpose::Lookup => self.schedule_resend(Duration::ZERO),
        }
    }

    fn start_send(&mut self, lease_token: u32, digest: u64, lookup_first: bool) {
        let fingerprint = self.operation.state.sending.fingerprint;
        let has_request_changed =
            fingerprint.and_then(|fingerprint| fingerprint.digest).is_some_and(|stored_digest| stored_digest != digest);
        match self.find_exceeded_send_limit().or(has_request_changed.then_some(Reason::VendorChanged)) {
            Some(reason) => self.expire_or_halt(reason),
            None if lookup_first && self.context.capabilities.lookup => {
                self.lease_call(Purpose::Lookup, lease_token, None)
            }
            None => self.lease_call(
                Purpose::Send,
                lease_token,
                Some(SendFingerprint { digest: Some(digest), ..fingerprint.unwrap_or(self.build_fingerprint()) }),
            ),
        }
    }

    /// Builds the fingerprint of a first send made at `context.now`.
    fn build_fingerprint(&self) -> SendFingerprint {
        SendFingerprint {
            digest: None,
            first_sent_at: self.context.now,
            resend_until: self.context.now + self.context.capabilities.key_window,
        }
    }

    pub(super) fn lease_call(&mut self, purpose: Purpose, lease_token: u32, fingerprint: Option<SendFingerprint>) {
        let (now, capabilities) = (self.context.now, self.context.capabilities);
        self.operation.state.routing.step = self.operation.next_send_step(capabilities.two_step);
        let lease_expiry = now + capabilities.lease_duration();
        let mut send_deadline = lease_expiry - capabilities.timeout - COMMIT_MARGIN;
        if purpose == Purpose::Send {
            send_deadline = self.send_limits().map(|(limit, _)| limit).fold(send_deadline, Ord::min);
        }
        let state = &mut self.operation.state;
        state.log.attempt_count += 1;
        state.schedule.call = Some(Call {
            number: state.log.attempt_count,
            lease_token,
            purpose,
            step: state.routing.step,
            started_at: now,
            send_deadline,
            fingerprint,
        });
        (state.schedule.next_call, state.schedule.deadline) = (None, Some(lease_expiry));
    }

    /// Ends `call` as ambiguous, because its worker may have crashed at any point of the call.
    pub(super) fn expire_lease(&mut self, call: &Call) {
        self.operation.state.log.last_expired_attempt = call.number;
        self.end_call(
            call,
            &CallResult::with_detail(Evidence::Ambiguous, "The lease ran out before the worker reported."),
        );
    }

    pub(super) fn end_call(&mut self, call: &Call, result: &CallResult) {
        let mut attempt = Attempt::in_flight(call, &self.operation);
        let state = &mut self.operation.state;
        attempt.duration_ms = self.context.now.duration_since(call.started_at).as_millis().try_into().ok();
        if state.schedule.call.take_if(|current| current == call).is_some() {
            self.log_attempt(attempt, result);
            self.end_current_call(call, result);
            if let Some(open) = &mut self.operation.state.exception {
                open.resolving_operator = None;
            }
        } else if call.number <= state.log.last_expired_attempt || call.number > state.log.attempt_count {
            // The lease expired, or a restore lost the call. The current schedule is retained, but conclusive evidence
            // is still applied.
            let Attempt { number, .. } = self.create_attempt(attempt.kind);
            self.log_attempt(Attempt { number, ..attempt }, result);
            self.apply_unsolicited_evidence(result);
        }
    }

    pub(super) fn apply_webhook(&mut self, result: &CallResult) {
        let attempt = self.create_attempt(AttemptKind::Webhook);
        self.log_attempt(attempt, result);
        self.apply_unsolicited_evidence(result);
    }

    /// The payment failed over from `vendor` because it had not executed there. Evidence that it did indicates a
    /// duplicate charge, unless nothing has been sent to the current vendor yet.
    pub(super) fn apply_other_vendor_webhook(&mut self, vendor: &Name, result: &CallResult) {
        let success = result.evidence.as_success();
        let has_executed = success.is_some() || matches!(result.evidence, Evidence::Processing { .. });
        let route_index = self.operation.vendors().position(|candidate| candidate == vendor);
        let is_searching_routes =
            self.may_be_duplicate() && self.is_sendable() && self.operation.state.schedule.call.is_none();
        if let Some(route_index) =
            route_index.filter(|_| has_executed && (self.operation.can_fall_back() || is_searching_routes))
        {
            self.operation.select_route(route_index);
            self.operation.state.routing.step = Step::Execute;
            return self.apply_webhook(result);
        }
        let attempt =
            Attempt { vendor: vendor.clone(), key_generation: 0, ..self.create_attempt(AttemptKind::Webhook) };
        self.log_attempt(attempt, result);
        if has_executed {
            self.flag_conflict(Reason::Contradiction);
            self.operation.state.reported.last_vendor_outcome = self.operation.state.log.last_outcome;
        }
        if let Some((id, money)) = success {
            self.record_conflicting_transaction(vendor.clone(), id, money);
        }
    }

    pub(super) fn log_notice(&mut self, summary: &str) {
        let attempt = self.create_attempt(AttemptKind::Webhook);
        self.attempts.push(Attempt { detail: Some(summary.into()), ..attempt });
    }

    fn apply_unsolicited_evidence(&mut self, result: &CallResult) {
        if self.apply_evidence(result) {
            self.schedule_next_call(Duration::ZERO);
        }
    }

    fn log_attempt(&mut self, attempt: Attempt, result: &CallResult) {
        let expected = self.operation.intent.money;
        let outcome = Some(result.evidence.to_outcome(expected));
        self.operation.state.log.last_outcome = outcome;
        let detail = match result.evidence.as_success() {
            Some((id, Some(reported))) if reported != expected => {
                Some(format!("The vendor reported {reported} for {id}, and {expected} was requested."))
            }
            _ => result.detail.clone(),
        };
        self.attempts.push(Attempt { outcome, http_status: result.http_status, detail, ..attempt });
    }

    fn end_current_call(&mut self, call: &Call, result: &CallResult) {
        // A webhook may have settled the operation, or moved it to another step, during the call.
        let is_current_send =
            call.purpose == Purpose::Send && call.step == self.operation.state.routing.step && !self.is_final();
        if is_current_send && !matches!(result.evidence, Evidence::NotSent(_)) {
            let state = &mut self.operation.state;
            state.sending.fingerprint = call.fingerprint;
            state.sending.send_count += 1;
            state.sending.retry_window_start.get_or_insert(call.started_at);
        }
        let retry_after = result.retry_after.unwrap_or_default();
        // A void that was sent too early may be needed again, and the vendor then replays `Processing` for its key
        // indefinitely.
        let may_be_stale =
            is_current_send && call.step == Step::Void && matches!(result.evidence, Evidence::Processing { .. });
        if !may_be_stale && self.apply_evidence(result) {
            self.schedule_next_call(retry_after);
        } else if is_current_send {
            self.rotate_key_after_account_error(result);
            self.handle_inconclusive_send(&result.evidence, retry_after);
        } else if call.purpose == Purpose::Lookup {
            self.handle_inconclusive_lookup(&result.evidence, retry_after);
        } else {
            self.schedule_retry(retry_after);
        }
    }

    /// A vendor that caches an account error under the idempotency key would replay it after the account is repaired.
    /// A new key is safe if the replay proves that the old key cannot execute, or if the step confirms a prepared
    /// object, which is paid at most once under any key.
    fn rotate_key_after_account_error(&mut self, result: &CallResult) {
        let state = &mut self.operation.state;
        let is_account_error =
            result.evidence == Evidence::NotSent(NotSentReason::Setup) && matches!(result.http_status, Some(400 | 402));
        let is_confirmation = self.context.capabilities.two_step && state.routing.step == Step::Execute;
        let has_digest = state.sending.fingerprint.is_some_and(|fingerprint| fingerprint.digest.is_some());
        if is_account_error && !has_digest && (is_confirmation || result.replayed && !state.sending.may_have_executed) {
            state.routing.key_generation += 1;
        }
    }

    fn handle_inconclusive_send(&mut self, evidence: &Evidence, retry_after: Duration) {
        let state = &self.operation.state;
        match evidence {
            Evidence::Rejected { message } if !state.sending.may_have_executed => {
                self.fail_operation(Failure::new(FailureCode::Rejected, message));
                return self.open_exception(Reason::Rejected);
            }
            // The rejection applies to this retry only. An earlier send may have executed.
            Evidence::Rejected { .. } if state.routing.step != Step::Void => {
                self.mark_possibly_executed();
                self.halt_with_exception(Reason::Rejected);
            }
            Evidence::NotSent(NotSentReason::Unreachable | NotSentReason::Setup) if self.operation.can_fall_back() => {
                return self.fall_back(retry_after);
            }
            Evidence::NotSent(_) => {}
            _ if state.routing.step == Step::Execute => self.mark_possibly_executed(),
            _ => {}
        }
        self.schedule_retry(retry_after);
    }

    fn handle_inconclusive_lookup(&mut self, evidence: &Evidence, retry_after: Duration) {
        let state = &self.operation.state;
        // Only `expires_at` counts, not the number of failed sends: an outage must not fail a payment before it
        // expires.
        let is_expired = self.context.now > state.expires_at;
        // The time of a send lost in a restore is unknown, so the key window cannot prove that a resend is safe.
        if *evidence != Evidence::NotFound && self.may_be_duplicate() && !is_expired {
            self.schedule_retry(retry_after);
        } else if *evidence == Evidence::NotFound && self.is_searching_routes() {
            self.search_next_route();
        } else if *evidence == Evidence::NotFound && is_expired && state.status == Status::Unknown && self.can_void() {
            self.begin_void(Failure::new(FailureCode::Expired, "The vendor never executed it, so it was voided."));
            self.schedule_next_call(Duration::ZERO);
        } else {
            self.schedule_resend(retry_after);
        }
    }

    fn mark_possibly_executed(&mut self) {
        let state = &mut self.operation.state;
        state.sending.may_have_executed = true;
        if state.reported.acknowledged_at.is_none() {
            state.status = Status::Unknown;
        }
    }
}

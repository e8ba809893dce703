//! Transitions after a database restore, when vendors may have received sends that the database has lost.

use std::time::Duration;

use super::Transition;
use crate::domain::{Purpose, ScheduledCall, SendFingerprint, Status, Step};

impl Transition {
    /// Marks an operation from the backup as possibly sent, at any time since its creation.
    pub(super) fn mark_possibly_sent(&mut self, restore_id: u32) {
        if self.is_final() {
            return;
        }
        // It may have failed over to another vendor, and this vendor's idempotency key cannot deduplicate that charge.
        let may_have_failed_over = self.operation.vendors().count() > 1 && !self.operation.is_bound_to_vendor();
        let first_sent_at = self.operation.intent.created_at;
        let resend_until =
            if may_have_failed_over { first_sent_at } else { first_sent_at + self.context.capabilities.key_window };
        // `may_have_executed` is set first, so that ending the call in flight cannot fail the operation as unsent.
        let state = &mut self.operation.state;
        (state.sending.may_have_executed, state.status, state.sending.restore_id) = (true, Status::Unknown, restore_id);
        state.clear_customer_action();
        if let Some(call) = state.schedule.call {
            self.expire_lease(&call);
        }
        let state = &mut self.operation.state;
        let fingerprint =
            state.sending.fingerprint.unwrap_or(SendFingerprint { digest: None, first_sent_at, resend_until });
        state.sending.fingerprint = Some(SendFingerprint {
            first_sent_at,
            resend_until: resend_until.min(fingerprint.resend_until),
            ..fingerprint
        });
        self.schedule_next_call(Duration::ZERO);
    }

    /// Whether the operation may duplicate one lost in the restore, and has been neither sent nor found since.
    pub(super) fn may_be_duplicate(&self) -> bool {
        self.operation.state.sending.maybe_sent_since.is_some() && !self.operation.is_bound_to_vendor()
    }

    /// A payment lost in the restore may have been sent to any of its vendors, so each is queried before the first
    /// send.
    pub(super) fn is_searching_routes(&self) -> bool {
        self.may_be_duplicate() && self.is_sendable() && self.operation.vendors().count() > 1
    }

    /// Advances to the next route, because the current vendor does not have the payment.
    pub(super) fn search_next_route(&mut self) {
        let route_index = self.operation.next_route_index();
        self.operation.select_route(route_index);
        let state = &mut self.operation.state;
        let purpose = if route_index == 0 { Purpose::Send } else { Purpose::Lookup };
        state.routing.step = Step::default();
        state.schedule.next_call = Some(ScheduledCall { purpose, at: self.context.now });
        if route_index == 0 {
            // Every vendor has been queried.
            state.sending.maybe_sent_since = None;
        }
    }

    /// Whether the search has reached a fallback vendor without lookup support. The first vendor needs no lookup,
    /// because it receives the same idempotency key.
    pub(super) fn is_route_search_blocked(&self) -> bool {
        self.is_searching_routes()
            && !self.context.capabilities.lookup
            && self.operation.state.routing.route_index > 0
            && !self.context.fallbacks_checked
    }
}

//! The system under test: one payment's rows, its vendors, and every pipeline action on them.

use std::time::Duration;

use payonce::domain::{
    Action, Call, CallResult, ChildRequest, Currency, Effects, Evidence, Input, Jitter, Kind, ManualResolution,
    NotSentReason, Operation, OperationId, Origin, Outcome, PaymentAggregate, PaymentRequest, Purpose, RetryPolicy,
    Route, Status, Timestamp, TransitionContext, TransitionError, VendorCapabilities,
};
use uuid::Uuid;

use crate::invariants::{Guarantee, Violation, require};
use crate::vendor::{Request, Vendor, VendorStatus};

pub const START: Timestamp = Timestamp(1_800_000_000_000_000);
/// The clock resolution. Deadlines are inclusive, so a deadline is exceeded one tick after its timestamp.
pub const TICK: Duration = Duration::from_micros(1);

/// The simulated network and vendor behaviour for one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallBehaviour {
    Served(VendorStatus),
    ResponseLost(VendorStatus),
    RequestLost,
    /// The call times out, and the request may reach the vendor later.
    Delayed,
    NotSent(NotSentReason),
    /// A send is rejected before the idempotency check. A lookup reads a stale index and returns `NotFound`.
    RejectedOrStale,
}

/// A worker's call, from its claim until its result is committed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeasedCall {
    pub row: usize,
    pub call: Call,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PaymentSystem {
    pub now: Timestamp,
    pub jitter: u16,
    pub capabilities: VendorCapabilities,
    pub policy: RetryPolicy,
    /// The payment, then its captures, cancels and refunds.
    pub rows: Vec<Operation>,
    /// The primary vendor and its fallback.
    pub vendors: [Vendor; 2],
    /// If set, the snapshot of `rows` that the next writer read before a concurrent commit.
    pub stale_read: Option<Vec<Operation>>,
    /// The request digest. It changes when a deploy changes the request body.
    pub digest: u64,
    pub violation: Option<Violation>,
}

pub fn build_payment_request(is_auto_capture: bool, has_fallback: bool, expires_at: Timestamp) -> PaymentRequest {
    let fallback = has_fallback.then(|| Route {
        vendor: "fallback".into(),
        payment_method: String::new(),
        customer: None,
        vendor_options: None,
    });
    PaymentRequest {
        capture: Some(is_auto_capture),
        return_url: Some("https://shop.example".into()),
        expires_at: Some(expires_at),
        fallbacks: fallback.into_iter().collect(),
        ..PaymentRequest::new(100, "USD".parse::<Currency>().unwrap(), String::new())
    }
}

pub fn build_resolution(succeeded: bool) -> ManualResolution {
    ManualResolution { succeeded, note: String::new(), vendor_transaction_id: None, override_vendor: false }
}

fn build_origin(payment: u64, row: usize) -> Origin {
    let (id, idempotency_key) = (OperationId(Uuid::from_u64_pair(payment, row as u64)), Some(String::new()));
    Origin { id, app: "shop".into(), idempotency_key, traceparent: None, maybe_sent_since: None, restore_id: 0 }
}

impl PaymentSystem {
    pub fn new(
        payment_index: u64,
        request: PaymentRequest,
        capabilities: VendorCapabilities,
        policy: RetryPolicy,
        now: Timestamp,
    ) -> Self {
        let rows = vec![PaymentAggregate::new(&build_origin(payment_index, 0), request, "primary".into(), now).payment];
        let vendors = [(); 2].map(|()| Vendor::new(capabilities.key_window));
        let mut system =
            Self { now, jitter: 0, capabilities, policy, rows, vendors, stale_read: None, digest: 0, violation: None };
        system.commit(0, None, |aggregate, cx, effects| aggregate.schedule_first_call(cx, effects));
        system
    }

    /// Applies `transition` with optimistic concurrency on the payment's version, and retries after a conflict. Returns
    /// false if `transition` fails.
    fn commit(
        &mut self,
        row: usize,
        input: Option<&Input>,
        transition: impl Fn(&mut PaymentAggregate, TransitionContext, &mut Effects) -> Result<(), TransitionError>,
    ) -> bool {
        let stale_rows = self.stale_read.take();
        let rows = stale_rows.as_ref().filter(|rows| row < rows.len()).unwrap_or(&self.rows);
        let mut aggregate = PaymentAggregate { payment: rows[0].clone(), child: (row > 0).then(|| rows[row].clone()) };
        let (version_read, mut effects) = (aggregate.payment.version(), Effects::default());
        let is_applied = transition(&mut aggregate, self.build_context(row == 0), &mut effects).is_ok();
        if version_read != self.rows[0].version() {
            return self.commit(row, input, transition);
        }
        if is_applied {
            self.write_row(aggregate.payment, input, &effects);
            aggregate.child.into_iter().for_each(|child| self.write_row(child, input, &effects));
        }
        is_applied
    }

    fn build_context(&self, is_payment: bool) -> TransitionContext {
        let capabilities =
            VendorCapabilities { two_step: self.capabilities.two_step && is_payment, ..self.capabilities };
        TransitionContext {
            capabilities,
            policy: self.policy,
            now: self.now,
            jitter: Jitter(self.jitter),
            fallbacks_checked: false,
        }
    }

    fn write_row(&mut self, operation: Operation, input: Option<&Input>, effects: &Effects) {
        match self.find_row_index(operation.id()) {
            Some(row) => {
                let check_result = self.check_commit(&self.rows[row], &operation, input, effects);
                self.record_violation(check_result);
                self.rows[row] = operation;
            }
            None => self.rows.push(operation),
        }
    }

    fn find_row_index(&self, id: OperationId) -> Option<usize> {
        self.rows.iter().position(|row| row.id() == id)
    }

    pub fn apply(&mut self, row: usize, input: &Input) -> bool {
        self.commit(row, Some(input), |aggregate, cx, effects| aggregate.apply(input, cx, effects))
    }

    /// Applies an input that may start a call. Returns `None` if the input is rejected, and otherwise the call, if any.
    fn try_lease(&mut self, row: usize, input: impl FnOnce(u32) -> Option<Input>) -> Option<Option<LeasedCall>> {
        let lease_token = self.rows[row].attempt_count() + 1;
        self.apply(row, &input(lease_token)?).then_some(())?;
        let operation = &self.rows[row];
        Some(operation.call().filter(|call| call.lease_token == lease_token).map(|call| {
            let request = Request {
                vendor: self.rows[0].route_index(),
                operation: operation.id(),
                purpose: call.purpose,
                step: call.step,
                key: operation.vendor_key(call.step),
                entry: operation.vendor_transaction_id().map(|id| id.parse().unwrap()),
                money: operation.intent.money,
                times_out_at: Timestamp(0),
            };
            LeasedCall { row, call, request }
        }))
    }

    pub fn is_due(&self, row: usize) -> bool {
        self.rows[row].queue_entry().is_some_and(|(_, at)| at <= self.now)
    }

    pub fn is_overdue(&self, row: usize) -> bool {
        self.rows[row].deadline().is_some_and(|deadline| self.now > deadline)
    }

    pub fn claim_call(&mut self, row: usize, lookup_first: bool) -> Option<LeasedCall> {
        let digest =
            self.digest + self.rows[row].next_send_step(self.build_context(row == 0).capabilities.two_step) as u64;
        self.try_lease(row, |lease_token| Some(Input::Start { lease_token, digest, lookup_first })).flatten()
    }

    /// Executes the call unless its send deadline has passed. Also returns a delayed request, which may arrive later or
    /// never.
    pub fn execute_call(
        &mut self,
        leased_call: &LeasedCall,
        behaviour: CallBehaviour,
    ) -> (CallResult, Option<Request>) {
        if self.now > leased_call.call.send_deadline {
            return (CallResult::new(Evidence::NotSent(NotSentReason::Aborted)), None);
        }
        self.record_violation(self.check_send(leased_call));
        let (request, now) = (&leased_call.request, self.now);
        let evidence = match behaviour {
            CallBehaviour::Served(result) => {
                return (self.vendors[request.vendor].handle_request(request, result, now), None);
            }
            CallBehaviour::ResponseLost(result) => {
                self.vendors[request.vendor].handle_request(request, result, now);
                Evidence::Ambiguous
            }
            CallBehaviour::RequestLost | CallBehaviour::Delayed => Evidence::Ambiguous,
            CallBehaviour::NotSent(not_sent_reason) => Evidence::NotSent(not_sent_reason),
            CallBehaviour::RejectedOrStale if request.purpose == Purpose::Lookup => Evidence::NotFound,
            CallBehaviour::RejectedOrStale => Evidence::Rejected { message: String::new() },
        };
        let delayed = (behaviour == CallBehaviour::Delayed && request.purpose == Purpose::Send)
            .then(|| Request { times_out_at: now + self.capabilities.timeout, ..request.clone() });
        (CallResult::new(evidence), delayed)
    }

    /// The only network assumption: a request that has timed out never arrives after the vendor's record of its
    /// idempotency key has expired.
    pub fn can_arrive(&self, request: &Request) -> bool {
        self.now <= request.times_out_at || !self.vendors[request.vendor].is_key_expired(&request.key, self.now)
    }

    pub fn deliver_delayed_request(&mut self, request: &Request, result: VendorStatus) {
        if self.can_arrive(request) {
            self.vendors[request.vendor].handle_request(request, result, self.now);
        }
    }

    pub fn commit_result(&mut self, leased_call: &LeasedCall, call_result: CallResult) {
        self.apply(leased_call.row, &Input::CallEnded(leased_call.call, call_result));
    }

    /// Delivers a webhook that reports `vendor_status` for `entry`. The status may be stale.
    pub fn deliver_webhook(&mut self, vendor: usize, entry: usize, vendor_status: VendorStatus) {
        let sender = &self.vendors[vendor];
        if let Some(row) = self.find_row_index(sender.ledger[entry].operation)
            && vendor_status != VendorStatus::Prepared
        {
            let call_result = CallResult::new(sender.build_evidence(entry, vendor_status));
            let input = match self.rows[0].vendors().nth(vendor).filter(|_| vendor != self.rows[0].route_index()) {
                Some(name) => Input::OtherVendorWebhook(name.clone(), call_result),
                None => Input::Webhook(call_result),
            };
            self.apply(row, &input);
            self.record_violation(self.check_webhook_effect(&self.rows[row], vendor_status));
        }
    }

    pub fn enforce_deadline(&mut self, row: usize) {
        self.commit(row, Some(&Input::Deadline), |aggregate, cx, effects| {
            match aggregate.create_expiry_cancel(cx.now, 0) {
                Some(cancel) => {
                    *aggregate = cancel;
                    aggregate.schedule_first_call(cx, effects)
                }
                None => aggregate.apply(&Input::Deadline, cx, effects),
            }
        });
    }

    pub fn create_child(&mut self, kind: Kind, amount: Option<i64>) -> bool {
        let origin = build_origin(self.rows[0].id().0.as_u64_pair().0, self.rows.len());
        self.commit(0, None, |aggregate, cx, effects| {
            *aggregate =
                aggregate.create_child(&origin, kind, ChildRequest { amount, ..Default::default() }, cx.now)?;
            aggregate.schedule_first_call(cx, effects)
        })
    }

    /// Applies an operator action to the open exception of `row`. Returns `None` if there is none or the action is
    /// rejected.
    pub fn apply_operator_action(
        &mut self,
        row: usize,
        action: impl FnOnce(u32) -> Action,
    ) -> Option<Option<LeasedCall>> {
        let exception = self.rows[row].exception().map(|open| open.id);
        self.try_lease(row, |lease_token| {
            Some(Input::Operator { name: "ann".into(), exception: exception?, action: action(lease_token) })
        })
    }

    /// Applies the second phase of a manual resolution. The operator may be wrong, but does not set `override_vendor`.
    pub fn resolve_exception(&mut self, row: usize, succeeded: bool, version: u32) {
        let (has_provisional_failure, status) = (
            self.rows[row].last_vendor_outcome() == Some(Outcome::ProvisionalFailure),
            self.rows[row].execution_status(),
        );
        self.apply_operator_action(row, |_| Action::Resolve { resolution: build_resolution(succeeded), version });
        let has_failed = status != Status::Failed && self.rows[row].execution_status() == Status::Failed;
        let message = "a provisional failure was resolved as Failed without `override_vendor`";
        self.record_violation(require(!(has_provisional_failure && has_failed), Guarantee::EvidenceRequired, message));
    }

    /// Restores the database to the backup `payment` and simulates `payonce recover`. The caller stops the workers.
    pub fn restore_backup(&mut self, payment: Operation) {
        self.rows = vec![payment];
        self.apply(0, &Input::Restored { restore_id: 0 });
    }
}

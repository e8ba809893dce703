//! Unit tests of the domain rules, one scenario each. `tests/proof` explores their combinations.

mod balance;
mod card_data;
mod circuit;
mod conflicts;
mod deadlines;
mod evidence;
mod exceptions;
mod identifiers;
mod resolutions;
mod restores;
mod routes;
mod scheduling;
mod serialization;
mod steps;
mod values;

use std::time::Duration;

use uuid::Uuid;

use super::*;

const START: Timestamp = Timestamp(1_800_000_000_000_000);
const TICK: Duration = Duration::from_micros(1);
const DIGEST: u64 = 7;
const CAPABILITIES: VendorCapabilities = VendorCapabilities {
    key_window: Duration::from_hours(23),
    lookup: true,
    two_step: false,
    timeout: secs(20),
    max_processing: Duration::from_hours(72),
    authorization_window: Duration::from_hours(168),
    is_authorization_window_configured: false,
    redirect_window: Duration::from_hours(1),
};
const NO_LOOKUP: VendorCapabilities = VendorCapabilities { lookup: false, ..CAPABILITIES };
const TWO_STEP: VendorCapabilities = VendorCapabilities { two_step: true, ..CAPABILITIES };
const RESTORED: Input = Input::Restored { restore_id: 1 };
const UNREACHABLE: Evidence = Evidence::NotSent(NotSentReason::Unreachable);

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn usd(amount: i64) -> Money {
    Money { amount, currency: "USD".parse().unwrap() }
}

fn build_request() -> PaymentRequest {
    PaymentRequest::new(100, usd(0).currency, "tok".into())
}

fn build_origin(id: u128) -> Origin {
    let (id, idempotency_key) = (OperationId(Uuid::from_u128(id)), Some("key".into()));
    Origin { id, app: "shop".into(), idempotency_key, traceparent: None, maybe_sent_since: None, restore_id: 0 }
}

fn build_success(amount: i64) -> Evidence {
    Evidence::Succeeded { vendor_transaction_id: "v1".into(), money: Some(usd(amount)) }
}

fn build_decline_details() -> Decline {
    Decline { code: Some("stolen".into()), message: Some("No.".into()), advice: Some(Advice::NeverRetry) }
}

fn build_declined() -> Evidence {
    Evidence::Declined { vendor_transaction_id: None, decline: build_decline_details() }
}

fn build_processing() -> Evidence {
    Evidence::Processing { vendor_transaction_id: Some("v1".into()), redirect_url: None }
}

fn build_rejected() -> Evidence {
    Evidence::Rejected { message: "No such token.".into() }
}

fn build_resolution(succeeded: bool) -> ManualResolution {
    ManualResolution { succeeded, note: "Checked.".into(), vendor_transaction_id: None, override_vendor: false }
}

fn build_override(succeeded: bool) -> ManualResolution {
    ManualResolution { override_vendor: true, ..build_resolution(succeeded) }
}

/// A payment aggregate with a virtual clock, driven as the pipeline drives it.
#[derive(Clone)]
struct OperationFixture {
    aggregate: PaymentAggregate,
    cx: TransitionContext,
    effects: Effects,
}

impl OperationFixture {
    fn new(capabilities: VendorCapabilities) -> Self {
        Self::with_request(build_request(), capabilities)
    }

    fn with_request(request: PaymentRequest, capabilities: VendorCapabilities) -> Self {
        Self::with_origin(build_origin(1), request, capabilities)
    }

    /// Creates a payment that may be a retry of one that a database restore lost.
    fn after_restore(capabilities: VendorCapabilities) -> Self {
        Self::with_request_after_restore(build_request(), capabilities)
    }

    fn with_request_after_restore(request: PaymentRequest, capabilities: VendorCapabilities) -> Self {
        Self::with_origin(
            Origin { maybe_sent_since: Some(START - secs(7200)), ..build_origin(1) },
            request,
            capabilities,
        )
    }

    fn with_origin(origin: Origin, request: PaymentRequest, capabilities: VendorCapabilities) -> Self {
        let cx = TransitionContext {
            capabilities,
            policy: RetryPolicy::default(),
            now: START,
            jitter: Jitter(0),
            fallbacks_checked: false,
        };
        let (mut aggregate, mut effects) =
            (PaymentAggregate::new(&origin, request, "acme".into(), START), Effects::default());
        aggregate.schedule_first_call(cx, &mut effects).unwrap();
        Self { aggregate, cx, effects }
    }

    /// Creates a payment whose first calls returned `responses`.
    fn after_responses(capabilities: VendorCapabilities, responses: impl IntoIterator<Item = Evidence>) -> Self {
        let mut fixture = Self::new(capabilities);
        responses.into_iter().for_each(|evidence| _ = fixture.run_call(evidence));
        fixture
    }

    /// Creates an `Unknown` payment that has reached `max_attempts` = 1 and has an open exception.
    fn with_exhausted_retries(capabilities: VendorCapabilities) -> Self {
        let mut fixture = Self::new(capabilities);
        fixture.cx.policy.max_attempts = 1;
        fixture.run_call(Evidence::Ambiguous);
        if capabilities.lookup {
            fixture.run_call(Evidence::NotFound);
        }
        fixture
    }

    fn get_operation(&self) -> &Operation {
        self.aggregate.operation()
    }

    fn get_state(&self) -> &State {
        &self.get_operation().state
    }

    fn get_status(&self) -> Status {
        self.get_operation().status()
    }

    fn get_exception_reason(&self) -> Option<Reason> {
        self.get_state().exception.as_ref().map(|open| open.reason)
    }

    fn get_failure_code(&self) -> Option<FailureCode> {
        self.get_state().failure.as_ref().map(|failure| failure.code)
    }

    /// Returns the purpose of the next call and the delay until it is due.
    fn get_next_call(&self) -> Option<(Purpose, Duration)> {
        self.get_state().schedule.next_call.map(|next| (next.purpose, next.at.duration_since(self.cx.now)))
    }

    fn get_queue_class(&self) -> Option<QueueClass> {
        self.get_operation().queue_entry().map(|(queue_class, _)| queue_class)
    }

    /// Removes and returns the types of the events emitted so far.
    fn take_events(&mut self) -> Vec<String> {
        self.effects.events.drain(..).map(|event| event.kind.to_string()).collect()
    }

    fn get_last_attempt(&self) -> &Attempt {
        &self.effects.attempts.last().unwrap().1
    }

    fn apply(&mut self, input: Input) {
        self.aggregate.apply(&input, self.cx, &mut self.effects).unwrap();
    }

    fn try_start_call(&mut self, digest: u64, lookup_first: bool) -> Option<Call> {
        self.cx.now = self.cx.now.max(self.get_operation().queue_entry().expect("a call is scheduled").1);
        self.apply(Input::Start { lease_token: 1, digest, lookup_first });
        self.get_state().schedule.call
    }

    fn start_call(&mut self) -> Call {
        self.try_start_call(DIGEST, false).expect("a call starts")
    }

    fn end_call(&mut self, call: Call, evidence: Evidence) {
        self.apply(Input::CallEnded(call, CallResult::new(evidence)));
    }

    fn run_call(&mut self, evidence: Evidence) -> Call {
        let call = self.start_call();
        self.end_call(call, evidence);
        call
    }

    fn receive_webhook(&mut self, evidence: Evidence) {
        self.apply(Input::Webhook(CallResult::new(evidence)));
    }

    /// Asserts that nothing changes exactly at the deadline, then advances the clock by one `TICK` and enforces it.
    fn advance_past_deadline(&mut self) {
        let before = self.aggregate.clone();
        self.cx.now = self.get_operation().deadline().expect("the operation has a deadline");
        self.apply(Input::Deadline);
        assert_eq!(self.aggregate, before);
        self.cx.now = self.cx.now + TICK;
        self.apply(Input::Deadline);
    }

    fn get_exception_id(&self) -> ExceptionId {
        self.get_state().exception.as_ref().expect("an exception is open").id
    }

    fn apply_action_to(&mut self, exception: ExceptionId, action: Action) -> Result<(), TransitionError> {
        self.aggregate.apply(&Input::Operator { name: "ann".into(), exception, action }, self.cx, &mut self.effects)
    }

    fn apply_action(&mut self, action: Action) -> Result<(), TransitionError> {
        self.apply_action_to(self.get_exception_id(), action)
    }

    /// Runs both phases of a manual resolution. The lookup between them returns `lookup_result`.
    fn resolve_exception(
        &mut self,
        lookup_result: Evidence,
        resolution: ManualResolution,
    ) -> Result<(), TransitionError> {
        let exception = self.get_exception_id();
        self.apply_action(Action::Halt { lease_token: 2, resolution: resolution.clone() })?;
        if let Some(call) = self.get_state().schedule.call {
            self.end_call(call, lookup_result);
        }
        self.apply_action_to(exception, Action::Resolve { resolution, version: self.get_state().version })
    }

    fn create_child(&mut self, kind: Kind, amount: Option<i64>) -> Result<(), TransitionError> {
        let (origin, request) = (build_origin(self.aggregate.payment.state.version.into()), ChildRequest::default());
        self.aggregate = self.aggregate.create_child(&origin, kind, ChildRequest { amount, ..request }, self.cx.now)?;
        self.aggregate.schedule_first_call(self.cx, &mut self.effects)
    }
}

fn build_fallback_route(vendor: &str) -> Route {
    Route { vendor: vendor.into(), payment_method: "tok2".into(), customer: Some("cus2".into()), vendor_options: None }
}

fn create_payment_with_fallback(capabilities: VendorCapabilities) -> OperationFixture {
    OperationFixture::with_request(
        PaymentRequest { fallbacks: vec![build_fallback_route("spare")], ..build_request() },
        capabilities,
    )
}

fn is_invalid_state(result: Result<(), TransitionError>) -> bool {
    matches!(result, Err(TransitionError::InvalidState(_)))
}

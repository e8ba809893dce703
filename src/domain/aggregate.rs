use std::sync::Arc;

use super::state::{Routing, Sending};
use super::{
    Attempt, AttemptKind, Authorization, AuthorizationPhase, ChildRequest, Event, EventType, Exception, Failure,
    FailureCode, Import, Input, Intent, Kind, Money, Name, Operation, OperationId, PaymentRequest, Request, State,
    Status, Subject, Timestamp, Transition, TransitionContext, TransitionError, compute_transition,
};

/// A payment and at most one of its child operations. Both are read and committed atomically, under optimistic
/// concurrency control on the payment's version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PaymentAggregate {
    pub payment: Operation,
    /// The capture, cancel or refund being processed. `None` if the current operation is the payment.
    pub child: Option<Operation>,
}

/// The records that must be committed atomically with an aggregate.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// Each attempt is paired with the intent of its operation.
    pub attempts: Vec<(Arc<Intent>, Attempt)>,
    /// Exceptions that were opened, updated or closed, in chronological order.
    pub exceptions: Vec<(Arc<Intent>, Exception)>,
    pub events: Vec<Event>,
}

/// The identity and request context of a new operation.
#[derive(Clone, Debug)]
pub struct Origin {
    pub id: OperationId,
    pub app: Name,
    pub idempotency_key: Option<String>,
    pub traceparent: Option<String>,
    /// The database was recently restored to this time, so the vendor may know this key although the database does not.
    pub maybe_sent_since: Option<Timestamp>,
    /// The id of the last restore, read together with `maybe_sent_since`.
    pub restore_id: u32,
}

impl PaymentAggregate {
    /// Creates a payment. No call is scheduled until [`Self::schedule_first_call`], which needs the vendor's
    /// capabilities for this payment.
    pub fn new(origin: &Origin, request: PaymentRequest, vendor: Name, now: Timestamp) -> Self {
        let (money, expires_at) = (Money { amount: request.amount, currency: request.currency }, request.expires_at);
        let request = Request::Payment(Box::new(request));
        let mut payment = create_operation(origin, Kind::Payment, origin.id, money, request, vendor, now);
        payment.state.expires_at = expires_at.unwrap_or(payment.state.expires_at);
        Self { payment, child: None }
    }

    /// Creates a succeeded payment from `import`, and returns it with its only attempt. It needs no call, and has no
    /// event and no ledger entry.
    pub fn from_import(
        origin: &Origin,
        request: PaymentRequest,
        import: &Import,
        vendor: Name,
        now: Timestamp,
    ) -> (Self, Attempt) {
        let Import { vendor_transaction_id, created_at, amount_refunded } = import.clone();
        let request = PaymentRequest { import: Some(import.clone().into()), ..request };
        let mut aggregate =
            Self::new(&Origin { maybe_sent_since: None, ..origin.clone() }, request, vendor, created_at);
        let Operation { intent, state } = &mut aggregate.payment;
        (state.version, state.status) = (1, Status::Succeeded);
        (state.updated_at, state.finalized_at, state.expires_at) = (now, Some(created_at), created_at);
        (state.balance.captured, state.balance.refunded) = (intent.money.amount, amount_refunded);
        state.routing.vendor_transaction_id = Some(vendor_transaction_id);
        state.sending.may_have_executed = true;
        state.log.attempt_count = 1;
        let attempt = Attempt::new(1, AttemptKind::Import, state.routing.vendor.clone(), state.routing.step, now);
        (aggregate, attempt)
    }

    /// Creates a capture, cancel or refund, validated against the payment's balance. Call [`Self::schedule_first_call`]
    /// next.
    pub fn create_child(
        &self,
        origin: &Origin,
        kind: Kind,
        request: ChildRequest,
        now: Timestamp,
    ) -> Result<Self, TransitionError> {
        let Operation { intent, state } = &self.payment;
        let available = self.compute_available_amount(kind, now)?;
        let amount = request.amount.unwrap_or(available);
        if amount > available || available == 0 {
            return Err(TransitionError::AmountTooLarge { available });
        }
        if amount < 1 {
            return Err(TransitionError::InvalidState("`amount` must be at least 1."));
        }
        if kind == Kind::Cancel && amount < available {
            return Err(TransitionError::PartialCancel);
        }
        let (money, request) = (Money { amount, ..intent.money }, Request::Child(request));
        let child = create_operation(origin, kind, intent.id, money, request, state.routing.vendor.clone(), now);
        Ok(Self { payment: self.payment.clone(), child: Some(child) })
    }

    fn compute_available_amount(&self, kind: Kind, now: Timestamp) -> Result<i64, TransitionError> {
        let (payment, balance) = (&self.payment, &self.payment.state.balance);
        let open_authorization =
            balance.authorization.filter(|authorization| authorization.phase == AuthorizationPhase::Open);
        let message = match kind {
            Kind::Cancel if payment.is_unsent() => return Ok(payment.intent.money.amount),
            Kind::Refund if payment.status() != Status::Succeeded => {
                "Only a payment that has succeeded can be refunded."
            }
            Kind::Cancel if open_authorization.is_none() => {
                "Only a payment that is authorized or provably unsent can be canceled, and by one request at a time."
            }
            Kind::Capture if open_authorization.is_none() => {
                "Only an authorized payment can be captured, and not while another capture or cancel is open."
            }
            Kind::Capture if open_authorization.is_some_and(|authorization| now > authorization.capture_before) => {
                "The authorization has expired: `capture_before` is in the past."
            }
            _ if payment.state.routing.vendor_transaction_id.is_none() => {
                "An operator resolved this payment without a `vendor_transaction_id`. Use the vendor's dashboard."
            }
            Kind::Refund => return Ok(balance.refundable()),
            _ => return Ok(payment.effective_amount()),
        };
        Err(TransitionError::InvalidState(message))
    }

    /// Creates the automatic cancel of an expired authorization, if one is due. Call [`Self::schedule_first_call`]
    /// next.
    pub fn create_expiry_cancel(&self, now: Timestamp, restore_id: u32) -> Option<Self> {
        let Operation { intent, state } = &self.payment;
        let cancel_at = state.balance.cancel_at().filter(|at| now > *at && self.child.is_none())?;
        let origin = Origin {
            id: OperationId(intent.id.derive_uuid("hold", cancel_at.0)),
            app: intent.app.clone(),
            idempotency_key: None,
            traceparent: intent.traceparent.clone(),
            maybe_sent_since: None,
            restore_id,
        };
        let request = ChildRequest { reason: Some("The authorization ran out.".into()), ..Default::default() };
        let money = Money { amount: self.payment.effective_amount(), ..intent.money };
        let cancel = create_operation(
            &origin,
            Kind::Cancel,
            intent.id,
            money,
            Request::Child(request),
            state.routing.vendor.clone(),
            now,
        );
        let mut payment = self.payment.clone();
        payment.state.balance.authorization = state
            .balance
            .authorization
            .map(|authorization| Authorization { cancel_at: now + Authorization::CANCEL_RETRY_DELAY, ..authorization });
        Some(Self { payment, child: Some(cancel) })
    }

    /// Schedules the first call of the newly created current operation, and reserves its amount.
    pub fn schedule_first_call(
        &mut self,
        context: TransitionContext,
        effects: &mut Effects,
    ) -> Result<(), TransitionError> {
        let mut transition = Transition::new(self.operation().clone(), context);
        if self.child.is_some() && self.payment.is_unsent() {
            // The vendor never received the payment, so the cancel needs no call.
            let mut cancellation = Transition::new(self.payment.clone(), context);
            cancellation.cancel_unsent();
            record_transition(&mut self.payment, cancellation, context.now, effects);
            transition.operation.state.status = Status::Succeeded;
            let first_event_index = effects.events.len();
            record_transition(self.operation_mut(), transition, context.now, effects);
            attach_parent(&mut effects.events[first_event_index..], &self.payment);
            return Ok(());
        }
        transition.schedule_first_call();
        self.apply_transition(transition, None, context, effects)
    }

    /// Applies `input` to the current operation. The aggregate is unchanged if the input is a no-op or is rejected.
    pub fn apply(
        &mut self,
        input: &Input,
        context: TransitionContext,
        effects: &mut Effects,
    ) -> Result<(), TransitionError> {
        let transition = compute_transition(self.operation(), input, context)?;
        if transition.operation.state == self.operation().state {
            return Ok(());
        }
        self.apply_transition(transition, Some(self.operation().state.status), context, effects)
    }

    fn apply_transition(
        &mut self,
        transition: Transition,
        previous_status: Option<Status>,
        context: TransitionContext,
        effects: &mut Effects,
    ) -> Result<(), TransitionError> {
        let Some(child) = &mut self.child else {
            record_transition(&mut self.payment, transition, context.now, effects);
            return Ok(());
        };
        let mut payment_transition = Transition::new(self.payment.clone(), context);
        let (updated, state) = (&transition.operation, &mut payment_transition.operation.state);
        if previous_status != Some(updated.state.status) {
            if let Some(status) = previous_status {
                state.balance.revert_operation(child.intent.kind, child.balance_amount(), status)?;
            }
            state.balance.apply_operation(updated.intent.kind, updated.balance_amount(), updated.state.status)?;
            if let Some(authorization) = state.balance.authorization {
                let is_released = authorization.phase == AuthorizationPhase::Released;
                state.failure =
                    is_released.then(|| Failure::new(FailureCode::Canceled, "The authorization was released."));
            }
        }
        let first_event_index = effects.events.len();
        record_transition(child, transition, context.now, effects);
        record_transition(&mut self.payment, payment_transition, context.now, effects);
        attach_parent(&mut effects.events[first_event_index..], &self.payment);
        Ok(())
    }

    /// Returns a copy whose current operation has `may_have_executed` set. A vendor's capabilities can depend on that
    /// flag, so this gives the capabilities that apply after [`Input::Restored`].
    pub fn with_possible_execution(&self) -> Self {
        let mut copy = self.clone();
        copy.operation_mut().state.sending.may_have_executed = true;
        copy
    }

    /// The current operation: the child if there is one, otherwise the payment.
    pub fn operation(&self) -> &Operation {
        self.child.as_ref().unwrap_or(&self.payment)
    }

    pub(super) fn operation_mut(&mut self) -> &mut Operation {
        self.child.as_mut().unwrap_or(&mut self.payment)
    }

    pub fn into_operation(self) -> Operation {
        self.child.unwrap_or(self.payment)
    }
}

fn create_operation(
    origin: &Origin,
    kind: Kind,
    payment_id: OperationId,
    money: Money,
    request: Request,
    vendor: Name,
    now: Timestamp,
) -> Operation {
    let Origin { id, app, idempotency_key, traceparent, maybe_sent_since, restore_id } = origin.clone();
    let expires_at = now + Operation::DEFAULT_TTL;
    let state = State {
        expires_at,
        routing: Routing { vendor: vendor.clone(), ..Routing::default() },
        sending: Sending {
            may_have_executed: maybe_sent_since.is_some(),
            maybe_sent_since,
            restore_id,
            ..Sending::default()
        },
        ..State::default()
    };
    let intent = Intent {
        id,
        payment_id,
        kind,
        app,
        idempotency_key,
        money,
        request,
        first_vendor: vendor,
        traceparent,
        created_at: now,
    };
    Operation { intent: Arc::new(intent), state: Box::new(state) }
}

/// Adds `payment` to those of `events` whose subject is one of its child operations.
fn attach_parent(events: &mut [Event], payment: &Operation) {
    for event in events {
        if matches!(&event.subject, Subject::Operation(operation) if operation.id() != payment.id()) {
            event.parent = Some(Box::new(payment.into()));
        }
    }
}

/// Makes `transition` the operation's next version. Events are derived by comparing both versions, so none is omitted.
fn record_transition(operation: &mut Operation, transition: Transition, now: Timestamp, effects: &mut Effects) {
    let Transition { operation: updated, attempts, closed_exceptions, .. } = transition;
    let before = std::mem::replace(operation, updated);
    let (from, to) = (before.status(), operation.status());
    (operation.state.version, operation.state.updated_at) = (before.state.version + 1, now);
    if from != to {
        operation.state.finalized_at = to.is_final().then_some(now);
    }
    let has_new_action = operation.next_action().is_some_and(|action| Some(action) != before.next_action());
    let event_types = EventType::from_status_change(operation.intent.kind, from, to).into_iter();
    let event_types = event_types.chain(has_new_action.then_some(EventType::RequiresAction));
    effects.events.extend(event_types.map(|kind| Event::new(kind, Subject::Operation(operation.clone()))));
    effects.attempts.extend(attempts.into_iter().map(|attempt| (operation.intent.clone(), attempt)));

    let open = operation.state.exception.as_deref().filter(|_| operation.state.exception != before.state.exception);
    for exception in closed_exceptions.iter().chain(open) {
        let is_new = before.state.exception.as_ref().is_none_or(|previous| previous.id != exception.id);
        let event_types =
            [(is_new, EventType::ExceptionOpened), (exception.closure.is_some(), EventType::ExceptionResolved)];
        for (_, kind) in event_types.into_iter().filter(|(has_occurred, _)| *has_occurred) {
            effects.events.push(Event::new(kind, Subject::Exception(exception.clone(), operation.clone())));
        }
        effects.exceptions.push((operation.intent.clone(), exception.clone()));
    }
}

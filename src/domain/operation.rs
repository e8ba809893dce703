use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{
    AuthorizationPhase, FailureCode, Money, Name, OperationId, Outcome, PaymentRequest, Priority, Purpose, Request,
    State, Status, Step, Timestamp, VendorAction, VendorCapabilities, string_enum,
};

/// One movement of money: a payment, or a capture, cancel or refund of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    pub intent: Arc<Intent>,
    /// Boxed, because operations are moved through queues and futures far more often than they are modified.
    pub(super) state: Box<State>,
}

/// The immutable part of an operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Intent {
    pub id: OperationId,
    /// Equal to `id` for a payment.
    pub payment_id: OperationId,
    pub kind: Kind,
    pub app: Name,
    /// `None` for the automatic cancel of an expired authorization.
    pub idempotency_key: Option<String>,
    pub money: Money,
    pub request: Request,
    /// The vendor selected at creation, before any failover.
    pub first_vendor: Name,
    /// The W3C trace context of the request that created the operation.
    pub traceparent: Option<String>,
    pub created_at: Timestamp,
}

impl Intent {
    pub fn source(&self) -> Source {
        match &self.request {
            Request::Payment(request) if request.import.is_some() => Source::Import,
            _ if self.idempotency_key.is_none() => Source::System,
            _ => Source::Api,
        }
    }

    /// `None` for a child operation, and for a payment without a reference.
    pub fn reference(&self) -> Option<&str> {
        match &self.request {
            Request::Payment(request) => request.reference.as_deref(),
            Request::Child(_) => None,
        }
    }
}

string_enum! {
    /// What created an operation: an app's request (`api`), payonce's cancel of an expired authorization (`system`), or
    /// the `import` of an earlier payment.
    pub enum Source { Api, System, Import }
}

string_enum! {
    pub enum Kind { Payment, Capture, Cancel, Refund }
}

impl Kind {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Payment => "pay",
            Self::Capture => "cap",
            Self::Cancel => "can",
            Self::Refund => "ref",
        }
    }
}

string_enum! {
    /// A vendor's due calls are dequeued by class, so that no class starves another.
    pub enum QueueClass {
        /// Lookups of operations that may have executed, and resends. Their key windows would expire behind a backlog
        /// of new operations.
        #[serde(rename = "begun")]
        #[strum(serialize = "begun")]
        Started,
        Normal,
        Low,
        /// Lookups that no send will follow.
        #[serde(rename = "watch")]
        #[strum(serialize = "watch")]
        Polling,
    }
}

/// What a pending payment waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, utoipa::ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum NextAction {
    /// It is authorized: capture or cancel it.
    Capture,
    /// Send the customer to `url` to authenticate.
    Redirect { url: String },
    /// The customer must do something else, such as verify a bank account.
    VendorAction {
        /// The vendor's name for the action.
        #[schema(example = "verify_with_microdeposits")]
        vendor_type: String,
        // A named schema, because openapi-python-client cannot generate an inline object inside a union.
        #[schema(value_type = VendorActionDetails)]
        details: serde_json::Value,
    },
}

/// The vendor's description of the action.
#[derive(utoipa::ToSchema)]
pub struct VendorActionDetails(pub std::collections::BTreeMap<String, serde_json::Value>);

impl Operation {
    /// How long after its creation an operation may be sent, unless the request sets `expires_at`.
    pub const DEFAULT_TTL: Duration = Duration::from_hours(24);

    pub fn id(&self) -> OperationId {
        self.intent.id
    }

    pub fn public_id(&self) -> String {
        self.intent.id.to_public_id(self.intent.kind)
    }

    pub fn payment_request(&self) -> Option<&PaymentRequest> {
        match &self.intent.request {
            Request::Payment(request) => Some(request),
            Request::Child(_) => None,
        }
    }

    /// The status shown in the API. A successful authorization has moved no money yet, so its phase determines the
    /// status.
    pub fn status(&self) -> Status {
        match self.state.balance.authorization.map(|authorization| authorization.phase) {
            None => self.state.status,
            Some(AuthorizationPhase::Open | AuthorizationPhase::Closing) => Status::Pending,
            Some(AuthorizationPhase::Unknown) => Status::Unknown,
            Some(AuthorizationPhase::Captured) => Status::Succeeded,
            Some(AuthorizationPhase::Released) => Status::Failed,
        }
    }

    pub fn next_action(&self) -> Option<NextAction> {
        match self.state.balance.authorization {
            Some(authorization) => (authorization.phase == AuthorizationPhase::Open).then_some(NextAction::Capture),
            None => match self.state.reported.vendor_action.as_deref().cloned() {
                Some(VendorAction { kind, details }) => Some(NextAction::VendorAction { vendor_type: kind, details }),
                None => self.state.reported.redirect_url.clone().map(|url| NextAction::Redirect { url }),
            },
        }
    }

    /// Whether a vendor may use one transaction id for both. Some do for a payment and its capture or cancel.
    pub fn can_share_transaction_with(&self, other: &Self) -> bool {
        let has_refund = [self, other].iter().any(|operation| operation.intent.kind == Kind::Refund);
        self.id() == other.id() || self.intent.payment_id == other.intent.payment_id && !has_refund
    }

    pub fn is_waiting_for_customer(&self) -> bool {
        self.state.reported.redirect_url.is_some() || self.state.reported.vendor_action.is_some()
    }

    /// Whether resolving it as `succeeded`, or as failed, conflicts with the evidence and so needs `override_vendor`.
    pub fn requires_override(&self, succeeded: bool) -> bool {
        let state = &self.state;
        match state.reported.last_vendor_outcome {
            // The vendor reported a capture instead of a release, so the cancel did not succeed.
            Some(Outcome::Mismatch) if self.intent.kind == Kind::Cancel => succeeded,
            Some(Outcome::Declined) => succeeded,
            // Money has moved or still may.
            Some(_) if !succeeded => true,
            _ if !succeeded || state.status == Status::Succeeded => false,
            _ if state.routing.step == Step::Void => {
                state.failure.as_ref().is_some_and(|failure| failure.code == FailureCode::Declined)
            }
            // Every send was rejected or never reached the vendor.
            outcome => outcome.is_none() && !state.sending.may_have_executed,
        }
    }

    /// Whether a waiting caller can proceed: the status is final, or there is a next action.
    pub fn is_actionable(&self) -> bool {
        self.status().is_final() || self.next_action().is_some()
    }

    /// The requested amount, or the smaller vendor-reported amount that an operator accepted.
    pub fn effective_amount(&self) -> i64 {
        self.state.reported.partial_amount.unwrap_or(self.intent.money.amount)
    }

    /// The amount that the operation contributes to its payment's balance.
    pub(super) fn balance_amount(&self) -> i64 {
        if self.state.status == Status::Succeeded { self.effective_amount() } else { self.intent.money.amount }
    }

    /// The step that the next send performs. With a two-step vendor, `Prepare` always precedes `Execute`.
    pub fn next_send_step(&self, two_step: bool) -> Step {
        match (self.state.routing.vendor_transaction_id.is_some(), two_step) {
            (true, _) if self.state.routing.step == Step::Void => Step::Void,
            (false, true) => Step::Prepare,
            _ => Step::Execute,
        }
    }

    /// The vendor idempotency key for `step`: at most 44 characters, and identical on every retry.
    pub fn vendor_key(&self, step: Step) -> String {
        self.derive_vendor_key(step, self.state.key_generation_for(step))
    }

    /// Stored requests depend on this derivation, so it can never change.
    pub fn derive_vendor_key(&self, step: Step, key_generation: u32) -> String {
        match step {
            _ if key_generation > 0 => self.id().derive_uuid(step.into(), key_generation.into()).to_string(),
            Step::Execute => self.id().0.to_string(),
            Step::Prepare | Step::Void => format!("{}-{step}", self.id().0),
        }
    }

    /// The candidate vendors in failover order. [`Self::route_index`] is an index into this sequence.
    pub fn vendors(&self) -> impl Iterator<Item = &Name> {
        let fallbacks = self.payment_request().into_iter().flat_map(|request| &request.fallbacks);
        [&self.intent.first_vendor].into_iter().chain(fallbacks.map(|route| &route.vendor))
    }

    /// Wraps around to 0 after the last route.
    pub(super) fn next_route_index(&self) -> usize {
        (self.state.routing.route_index + 1) % self.vendors().count()
    }

    /// Switches to the vendor at `route_index`. Does nothing if the index is out of range.
    pub fn select_route(&mut self, route_index: usize) {
        let vendor = self.vendors().nth(route_index).cloned();
        if let Some(vendor) = vendor {
            self.state.routing.route_index = route_index;
            self.state.routing.vendor = vendor;
            self.state.routing.key_generation = 0;
        }
    }

    /// The current vendor's tokens for the payment method and the customer.
    pub fn payer(&self) -> Option<(&str, Option<&str>)> {
        let request = self.payment_request()?;
        Some(match self.state.routing.route_index.checked_sub(1).map(|index| &request.fallbacks[index]) {
            Some(route) => (&route.payment_method, route.customer.as_deref()),
            None => (&request.payment_method, request.customer.as_deref()),
        })
    }

    /// Whether no money has moved and none can move without another send.
    pub fn is_unsent(&self) -> bool {
        self.state.status == Status::Pending && !self.state.sending.may_have_executed && !self.is_sending()
    }

    pub fn is_sending(&self) -> bool {
        self.state.schedule.call.is_some_and(|call| call.purpose == Purpose::Send)
    }

    /// Whether the current vendor may have received a recorded send, or has assigned a transaction id.
    pub(super) fn is_bound_to_vendor(&self) -> bool {
        self.state.sending.fingerprint.is_some() || self.state.routing.vendor_transaction_id.is_some()
    }

    /// Whether failover is safe: the current vendor provably has no record of the operation.
    pub fn can_fall_back(&self) -> bool {
        let state = &self.state;
        let has_no_vendor_activity =
            state.schedule.call.is_none() && !self.is_bound_to_vendor() && !state.sending.is_halted;
        self.is_unsent() && has_no_vendor_activity && self.vendors().count() > 1
    }

    /// The queue class and the due time of the next call.
    pub fn queue_entry(&self) -> Option<(QueueClass, Timestamp)> {
        let (state, next) = (&self.state, self.state.schedule.next_call?);
        let is_low_priority = self.payment_request().is_some_and(|request| request.priority == Some(Priority::Low));
        let queue_class = match next.purpose {
            Purpose::Send if self.is_bound_to_vendor() => QueueClass::Started,
            Purpose::Send if is_low_priority => QueueClass::Low,
            Purpose::Send => QueueClass::Normal,
            Purpose::Lookup
                if state.sending.is_halted || state.status.is_final() || state.reported.acknowledged_at.is_some() =>
            {
                QueueClass::Polling
            }
            Purpose::Lookup => QueueClass::Started,
        };
        Some((queue_class, next.at))
    }

    /// The time after which [`Input::Deadline`](super::Input::Deadline) must be applied, regardless of circuit state.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.state.schedule.deadline.into_iter().chain(self.state.balance.cancel_at()).min()
    }

    /// The time until which the vendor retains the idempotency key of an open operation.
    pub fn resend_safe_until(&self) -> Option<Timestamp> {
        self.state.sending.fingerprint.map(|fingerprint| fingerprint.resend_until)
    }

    /// The latest start time at which a send still ends within the vendor's key window.
    pub(super) fn safe_resend_deadline(&self, capabilities: VendorCapabilities) -> Option<Timestamp> {
        // Repeating a step that moves no money is safe at any time.
        let fingerprint = self
            .state
            .sending
            .fingerprint
            .filter(|_| self.state.sending.may_have_executed && self.state.routing.step != Step::Void)?;
        // A key window that was shortened after the first send also applies.
        Some(fingerprint.resend_until.min(fingerprint.first_sent_at + capabilities.key_window) - capabilities.timeout)
    }

    /// The deadline for an operator's retry. A retry renews `expires_at`, except for a payment.
    pub fn retry_until(&self, capabilities: VendorCapabilities) -> Option<Timestamp> {
        let has_fixed_expiry = self.intent.kind == Kind::Payment && self.state.routing.step != Step::Void;
        self.safe_resend_deadline(capabilities)
            .into_iter()
            .chain(has_fixed_expiry.then_some(self.state.expires_at))
            .min()
    }
}

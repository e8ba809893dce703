//! The view of an operation that connectors receive. No other connector file reads the domain's `Operation`.

use serde_json::{Map, Value};

use crate::domain::{
    Kind, Metadata, Money, Operation, OperationId, PaymentAggregate, PaymentRequest, Request, Step, Timestamp,
};

pub(super) type VendorOptions = Map<String, Value>;

/// The operation to send or look up, borrowed from its aggregate. Building one does not allocate.
#[derive(Clone, Copy, Debug)]
pub struct VendorRequest<'a> {
    pub(super) vendor_name: &'a str,
    pub(super) operation_id: OperationId,
    pub(super) kind: Kind,
    pub(super) money: Money,
    /// Whether `money` differs from the amount that the payment charged or authorized.
    pub(super) is_partial: bool,
    pub(super) metadata: &'a Metadata,
    pub(super) reason: Option<&'a str>,
    /// The operation's `vendor_options` for its current route.
    pub(super) options: Option<&'a VendorOptions>,
    pub(super) transaction_id: Option<&'a str>,
    /// Whether an earlier send may have moved money.
    pub(super) may_have_executed: bool,
    /// The step that the next send performs, if the vendor prepares a payment before executing it.
    pub(super) step: Step,
    pub(super) key_source: KeySource<'a>,
    /// The request digest that the first send stored.
    pub(super) stored_digest: Option<u64>,
    pub(super) created_at: Timestamp,
    /// The restore point, if the operation may repeat one that a database restore lost.
    pub(super) maybe_sent_since: Option<Timestamp>,
    /// The parent of a capture, cancel or refund. For a payment, the operation itself.
    pub(super) payment: PaymentView<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PaymentView<'a> {
    pub id: OperationId,
    pub params: &'a PaymentRequest,
    /// `payment_method`, `customer` and `options` are those of the current route, which may be a fallback.
    pub payment_method: &'a str,
    pub customer: Option<&'a str>,
    pub options: Option<&'a VendorOptions>,
    pub transaction_id: Option<&'a str>,
    pub may_have_executed: bool,
    pub has_authorization: bool,
}

/// Provides the vendor idempotency key on demand, because deriving one allocates.
#[derive(Clone, Copy, Debug)]
pub(super) enum KeySource<'a> {
    Operation(&'a Operation),
    /// For a sample request, which is never sent.
    Sample,
}

impl<'a> VendorRequest<'a> {
    pub(super) fn is_payment(&self) -> bool {
        self.kind == Kind::Payment
    }

    /// Returns the payment's parameters, or `None` if the operation is a capture, cancel or refund.
    pub(super) fn get_payment_params(&self) -> Option<&'a PaymentRequest> {
        self.is_payment().then_some(self.payment.params)
    }

    pub(super) fn format_operation_id(&self) -> String {
        self.operation_id.to_public_id(self.kind)
    }

    pub(super) fn format_payment_id(&self) -> String {
        self.payment.id.to_public_id(Kind::Payment)
    }

    pub(super) fn derive_idempotency_key(&self, step: Step) -> String {
        match self.key_source {
            KeySource::Operation(operation) => operation.vendor_key(step),
            KeySource::Sample if step == Step::Execute => self.operation_id.0.to_string(),
            KeySource::Sample => format!("{}-{step}", self.operation_id.0),
        }
    }

    /// Returns the earliest time at which the vendor can have received the operation.
    pub(super) fn get_earliest_send_time(&self) -> Timestamp {
        self.maybe_sent_since.unwrap_or(self.created_at)
    }

    pub(super) fn list_options(&self) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.options.into_iter().flatten()
    }
}

impl<'a> From<&'a PaymentAggregate> for VendorRequest<'a> {
    fn from(aggregate: &'a PaymentAggregate) -> Self {
        let (operation, payment) = (aggregate.operation(), &aggregate.payment);
        let intent = &operation.intent;
        let (params, (payment_method, customer)) =
            payment.payment_request().zip(payment.payer()).expect("the root of an aggregate is a payment");
        Self {
            vendor_name: operation.vendor(),
            operation_id: intent.id,
            kind: intent.kind,
            money: intent.money,
            is_partial: intent.money.amount != payment.effective_amount(),
            metadata: intent.request.metadata(),
            reason: match &intent.request {
                Request::Payment(_) => None,
                Request::Child(params) => params.reason.as_deref(),
            },
            options: get_route_options(operation),
            transaction_id: operation.vendor_transaction_id(),
            may_have_executed: operation.may_have_executed(),
            step: operation.next_send_step(intent.kind == Kind::Payment),
            key_source: KeySource::Operation(operation),
            stored_digest: operation.fingerprint().and_then(|fingerprint| fingerprint.digest),
            created_at: intent.created_at,
            maybe_sent_since: operation.maybe_sent_since(),
            payment: PaymentView {
                id: payment.intent.id,
                params,
                payment_method,
                customer,
                options: get_route_options(payment),
                transaction_id: payment.vendor_transaction_id(),
                may_have_executed: payment.may_have_executed(),
                has_authorization: payment.balance().authorization.is_some(),
            },
        }
    }
}

fn get_route_options(operation: &Operation) -> Option<&VendorOptions> {
    match (&operation.intent.request, operation.route_index().checked_sub(1)) {
        (Request::Payment(params), None) => Some(&params.vendor_options),
        (Request::Payment(params), Some(index)) => params.fallbacks.get(index)?.vendor_options.as_ref(),
        (Request::Child(params), _) => params.vendor_options.as_ref(),
    }
}

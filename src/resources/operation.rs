//! The payment, child operation and attempt resources.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::Time;
use crate::domain::{
    self, AttemptKind, Failure, Kind, NextAction, Outcome, ParentSnapshot, Priority, Request, Source, Status, Step,
};
use crate::telemetry::traces;

/// A payment, refund, capture or cancel.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Operation<'a> {
    Payment(Payment<'a>),
    Child(ChildOperation<'a>),
}

impl<'a> From<&'a domain::Operation> for Operation<'a> {
    fn from(operation: &'a domain::Operation) -> Self {
        let intent = &operation.intent;
        let status = operation.status();
        let common = OperationFields {
            id: operation.public_id(),
            status,
            source: intent.source(),
            amount: intent.money.amount,
            currency: intent.money.currency.code(),
            failure: operation.failure().filter(|_| status == Status::Failed),
            vendor: operation.vendor(),
            vendor_transaction_id: operation.vendor_transaction_id(),
            app: &intent.app,
            idempotency_key: intent.idempotency_key.as_deref(),
            metadata: intent.request.metadata(),
            decided_by: operation.decided_by(),
            version: operation.version(),
            created_at: Time(intent.created_at),
            updated_at: Time(operation.updated_at()),
            expires_at: Time(operation.expires_at()),
            finalized_at: operation.finalized_at().map(Time),
        };
        match &intent.request {
            Request::Payment(request) => Self::Payment(Payment {
                object: intent.kind,
                common,
                payment_method: operation.payer().filter(|_| request.import.is_none()).map(|(method, _)| method),
                customer: request.customer.as_deref(),
                reference: request.reference.as_deref(),
                description: request.description.as_deref(),
                capture: request.is_auto_capture(),
                priority: request.priority.unwrap_or(Priority::Normal),
                return_url: request.return_url.as_deref(),
                next_action: operation.next_action(),
                capture_before: operation
                    .balance()
                    .authorization
                    .map(|authorization| Time(authorization.capture_before)),
                amount_captured: operation.balance().captured,
                amount_refunded: operation.balance().refunded,
                amount_refundable: operation.balance().refundable(),
            }),
            Request::Child(request) => Self::Child(ChildOperation {
                object: intent.kind,
                common,
                payment_id: intent.payment_id.to_public_id(Kind::Payment),
                reason: request.reason.as_deref(),
                payment: None,
            }),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct OperationFields<'a> {
    #[schema(example = "pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40")]
    id: String,
    status: Status,
    source: Source,
    /// In ISO 4217 minor units.
    #[schema(example = 1999)]
    amount: i64,
    #[schema(example = "USD")]
    currency: &'a str,
    /// Set when `status` is `failed`.
    #[schema(required)]
    failure: Option<&'a Failure>,
    #[schema(example = "acme")]
    vendor: &'a str,
    #[schema(required, example = "ch_3PxK2m")]
    vendor_transaction_id: Option<&'a str>,
    #[schema(example = "shop")]
    app: &'a str,
    /// Null for the cancel that payonce creates when an authorization expires.
    #[schema(required, example = "order-1042")]
    idempotency_key: Option<&'a str>,
    metadata: &'a BTreeMap<String, String>,
    /// The operator who set the status by resolving an exception, if any.
    #[schema(required)]
    decided_by: Option<&'a str>,
    /// Increases with every change. Of two copies of an object, keep the one with the higher version.
    #[schema(example = 3)]
    version: u32,
    created_at: Time,
    updated_at: Time,
    /// The operation is not sent to a vendor after this time.
    expires_at: Time,
    #[schema(required)]
    finalized_at: Option<Time>,
}

/// A charge, or an authorization. `succeeded` always means that the amount was captured.
#[derive(Serialize, ToSchema)]
pub struct Payment<'a> {
    object: Kind,
    #[serde(flatten)]
    #[schema(inline)]
    common: OperationFields<'a>,
    /// Null for an imported payment.
    #[schema(required, example = "tok_ok")]
    payment_method: Option<&'a str>,
    #[schema(required)]
    customer: Option<&'a str>,
    #[schema(required, example = "order-1042")]
    reference: Option<&'a str>,
    #[schema(required)]
    description: Option<&'a str>,
    capture: bool,
    priority: Priority,
    #[schema(required)]
    return_url: Option<&'a str>,
    #[schema(required)]
    next_action: Option<NextAction>,
    /// An authorization that is not captured by this time is canceled.
    #[schema(required)]
    capture_before: Option<Time>,
    #[schema(example = 1999)]
    amount_captured: i64,
    amount_refunded: i64,
    /// The captured amount, minus the amounts refunded or reserved for open refunds.
    #[schema(example = 1999)]
    amount_refundable: i64,
}

/// A refund, capture or cancel of a payment.
#[derive(Serialize, ToSchema)]
#[schema(as = FollowUp)]
pub struct ChildOperation<'a> {
    #[schema(example = "refund")]
    object: Kind,
    #[serde(flatten)]
    #[schema(inline)]
    common: OperationFields<'a>,
    #[schema(example = "pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40")]
    payment_id: String,
    #[schema(required)]
    reason: Option<&'a str>,
    /// Only in an event: the payment immediately after this change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    payment: Option<PaymentSummary<'a>>,
}

/// The reference and the totals of a payment.
#[derive(Serialize, ToSchema)]
pub struct PaymentSummary<'a> {
    #[schema(required, example = "order-1042")]
    reference: Option<&'a str>,
    #[schema(example = 1999)]
    amount: i64,
    #[schema(example = 1999)]
    amount_captured: i64,
    amount_refunded: i64,
    #[schema(example = 1999)]
    amount_refundable: i64,
    /// The payment's `version`. Of two summaries, keep the one with the higher version.
    #[schema(example = 4)]
    version: u32,
}

impl<'a> Operation<'a> {
    /// Adds the summary of `parent` to a refund, capture or cancel.
    pub(super) fn with_parent(mut self, parent: Option<&'a ParentSnapshot>) -> Self {
        if let Self::Child(child) = &mut self {
            child.payment = parent.map(|ParentSnapshot { intent, totals }| PaymentSummary {
                reference: intent.reference(),
                amount: intent.money.amount,
                amount_captured: totals.captured,
                amount_refunded: totals.refunded,
                amount_refundable: totals.refundable,
                version: totals.version,
            });
        }
        self
    }
}

/// An entry in an operation's attempt log.
#[derive(Serialize, ToSchema)]
pub struct Attempt<'a> {
    #[schema(example = "att_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40_1")]
    id: String,
    #[schema(example = "attempt")]
    object: &'static str,
    #[schema(example = 1)]
    number: u32,
    kind: AttemptKind,
    step: Step,
    #[schema(example = "acme")]
    vendor: &'a str,
    /// The idempotency key sent to the vendor for this step.
    #[schema(example = "6f1c2a9e-4b7d-4c0e-8a3f-5d2b1c9e7a40")]
    vendor_key: String,
    started_at: Time,
    #[schema(required, example = 212)]
    duration_ms: Option<u64>,
    #[schema(required, example = 200)]
    http_status: Option<u16>,
    /// Null while the call is in flight, for an operator's action, for an import, and for a webhook that reports no outcome.
    #[schema(required)]
    outcome: Option<Outcome>,
    #[schema(required)]
    operator: Option<&'a str>,
    #[schema(required)]
    trace_id: Option<&'a str>,
    /// Truncated, with secrets and card numbers masked.
    #[schema(required)]
    detail: Option<&'a str>,
}

impl<'a> Attempt<'a> {
    pub fn new(operation: &'a domain::Operation, attempt: &'a domain::Attempt) -> Self {
        Self {
            id: format!("{}{}", Self::format_id_prefix(operation), attempt.number),
            object: "attempt",
            number: attempt.number,
            kind: attempt.kind,
            step: attempt.step,
            vendor: &attempt.vendor,
            vendor_key: operation.derive_vendor_key(attempt.step, attempt.key_generation),
            started_at: Time(attempt.started_at),
            duration_ms: attempt.duration_ms,
            http_status: attempt.http_status,
            outcome: attempt.outcome,
            operator: attempt.operator.as_deref(),
            trace_id: operation.intent.traceparent.as_deref().and_then(traces::get_trace_id),
            detail: attempt.detail.as_deref(),
        }
    }

    /// Returns the attempt number in `id`, or `None` if `id` is not an attempt id of `operation`.
    pub fn parse_number(operation: &domain::Operation, id: &str) -> Option<u32> {
        id.trim().strip_prefix(&Self::format_id_prefix(operation))?.parse().ok()
    }

    fn format_id_prefix(operation: &domain::Operation) -> String {
        format!("att_{}_", operation.id().0.simple())
    }
}

//! The exception resource.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Time, get_next_step};
use crate::domain::{self, Kind, Outcome, Reason, Resolution, Status, string_enum};

string_enum! {
    #[schema(as = OpenOrResolved)]
    pub enum ResolutionStatus { Open, Resolved }
}

impl ResolutionStatus {
    pub fn from_is_open(is_open: bool) -> Self {
        if is_open { Self::Open } else { Self::Resolved }
    }
}

/// An operation that requires manual review.
#[derive(Serialize, ToSchema)]
pub struct Exception<'a> {
    #[schema(example = "exc_0b6c5e1d2f3a4b7c9d8e1f2a3b4c5d6e")]
    id: String,
    #[schema(example = "exception")]
    object: &'static str,
    status: ResolutionStatus,
    reason: Reason,
    /// The recommended operator action.
    #[schema(example = "Find the vendor key in the vendor's dashboard and resolve it, or retry.")]
    next_step: &'static str,
    #[schema(example = "pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40")]
    payment_id: String,
    #[schema(example = "pay_6f1c2a9e4b7d4c0e8a3f5d2b1c9e7a40")]
    operation_id: String,
    operation_kind: Kind,
    #[schema(example = "shop")]
    app: &'a str,
    #[schema(example = "acme")]
    vendor: &'a str,
    #[schema(example = "6f1c2a9e-4b7d-4c0e-8a3f-5d2b1c9e7a40")]
    vendor_key: String,
    #[schema(example = 1999)]
    amount: i64,
    #[schema(example = "USD")]
    currency: &'a str,
    /// The amount that the vendor reported, for a `mismatch` or a `contradiction`.
    #[schema(required)]
    vendor_amount: Option<i64>,
    #[schema(required)]
    vendor_currency: Option<&'a str>,
    last_known_state: LastKnownState<'a>,
    /// When the vendor key expires at the vendor. Null if nothing was sent, or no further send is possible.
    #[schema(required)]
    resend_safe_until: Option<Time>,
    #[schema(required)]
    assignee: Option<&'a str>,
    /// The latest note. All notes are in the operation's attempts.
    #[schema(required)]
    note: Option<&'a str>,
    created_at: Time,
    /// The time from creation until now, or until resolution.
    #[schema(example = 840)]
    age_seconds: u64,
    #[schema(required)]
    resolved_at: Option<Time>,
    #[schema(required)]
    resolution: Option<Resolution>,
    #[schema(required)]
    resolved_by: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
pub struct LastKnownState<'a> {
    status: Status,
    /// The result of the latest call or webhook.
    #[schema(required)]
    last_outcome: Option<Outcome>,
    /// The latest outcome that the vendor reported for the operation itself.
    #[schema(required)]
    #[serde(rename = "vendor_said")]
    last_vendor_outcome: Option<Outcome>,
    #[schema(required)]
    vendor_transaction_id: Option<&'a str>,
    #[schema(example = 16)]
    attempts: u32,
}

impl<'a> Exception<'a> {
    pub fn new(exception: &'a domain::Exception, operation: &'a domain::Operation, now: domain::Timestamp) -> Self {
        let (intent, closure) = (&operation.intent, exception.closure.as_ref());
        let vendor_money = exception.vendor_transaction.as_ref().and_then(|transaction| transaction.money.as_ref());
        Self {
            id: exception.id.to_string(),
            object: "exception",
            status: ResolutionStatus::from_is_open(closure.is_none()),
            reason: exception.reason,
            next_step: if closure.is_some() { "Nothing." } else { get_next_step(exception, operation) },
            payment_id: intent.payment_id.to_public_id(Kind::Payment),
            operation_id: operation.public_id(),
            operation_kind: intent.kind,
            app: &intent.app,
            vendor: operation.vendor(),
            vendor_key: operation.vendor_key(operation.step()),
            amount: intent.money.amount,
            currency: intent.money.currency.code(),
            vendor_amount: vendor_money.map(|money| money.amount),
            vendor_currency: vendor_money.map(|money| money.currency.code()),
            last_known_state: LastKnownState {
                status: operation.status(),
                last_outcome: operation.last_outcome(),
                last_vendor_outcome: operation.last_vendor_outcome(),
                vendor_transaction_id: operation.vendor_transaction_id(),
                attempts: operation.attempt_count(),
            },
            resend_safe_until: operation.resend_safe_until().map(Time),
            assignee: exception.assignee.as_deref(),
            note: exception.note.as_deref(),
            created_at: Time(exception.opened_at),
            age_seconds: closure.map_or(now, |closure| closure.at).duration_since(exception.opened_at).as_secs(),
            resolved_at: closure.map(|closure| Time(closure.at)),
            resolution: closure.map(|closure| closure.resolution),
            resolved_by: closure.and_then(|closure| closure.operator.as_deref()),
        }
    }
}

//! Conversions between an [`Operation`] and its row.

use std::sync::Arc;

use uuid::Uuid;

use crate::domain::{Intent, Kind, Money, Operation, OperationId, Request, Status, Timestamp};
use crate::store::Result;
use crate::store::columns::{composite_type, decode_json, encode_json, parse_currency, parse_text, skip_undecodable};
use crate::store::queue::is_in_flight;
use crate::store::state_format::{decode_state, encode_state};

/// The columns of [`OperationRow`], for dynamic SQL in which `operations` has the alias `o`.
pub(in crate::store) const OPERATION_COLUMNS: &str = "o.id, o.payment_id, o.created_at, o.amount, o.kind, o.currency, \
    o.app, o.first_vendor, o.idempotency_key, o.traceparent, o.request, o.state";

/// The columns that an operation is decoded from.
#[derive(sqlx::FromRow)]
pub(in crate::store) struct OperationRow {
    pub id: Uuid,
    pub payment_id: Uuid,
    pub created_at: Timestamp,
    pub amount: i64,
    pub kind: String,
    pub currency: String,
    pub app: String,
    pub first_vendor: String,
    pub idempotency_key: Option<String>,
    pub traceparent: Option<String>,
    pub request: String,
    pub state: Vec<u8>,
}

impl OperationRow {
    pub fn decode(&self) -> Result<Operation> {
        Ok(Operation::from_snapshot(self.decode_intent()?, decode_state(&self.state)?))
    }

    pub fn decode_or_skip(self) -> Option<Operation> {
        skip_undecodable("operations", self.id.simple(), self.decode())
    }

    pub fn decode_intent(&self) -> Result<Arc<Intent>> {
        let kind = parse_text("kind", &self.kind)?;
        let request = match kind {
            Kind::Payment => Request::Payment(decode_json("request", &self.request)?),
            _ => Request::Child(decode_json("request", &self.request)?),
        };
        Ok(Arc::new(Intent {
            id: OperationId(self.id),
            payment_id: OperationId(self.payment_id),
            kind,
            app: self.app.as_str().into(),
            idempotency_key: self.idempotency_key.clone(),
            money: Money { amount: self.amount, currency: parse_currency(&self.currency)? },
            request,
            first_vendor: self.first_vendor.as_str().into(),
            traceparent: self.traceparent.clone(),
            created_at: self.created_at,
        }))
    }
}

#[derive(sqlx::Encode)]
pub(in crate::store) struct OperationRecord<'a> {
    id: Uuid,
    payment_id: Uuid,
    created_at: Timestamp,
    amount: i64,
    kind: &'a str,
    source: &'a str,
    currency: &'a str,
    app: &'a str,
    first_vendor: &'a str,
    idempotency_key: Option<&'a str>,
    reference: Option<&'a str>,
    customer: Option<&'a str>,
    traceparent: Option<&'a str>,
    request: String,
    captured: i64,
    refunded_or_reserved: i64,
    version: i32,
    status: &'a str,
    vendor: &'a str,
    state: Vec<u8>,
    is_waiting_or_failed: bool,
}
composite_type!(OperationRecord<'_>, "operation_record");

impl<'a> OperationRecord<'a> {
    pub fn new(operation: &'a Operation) -> Result<Self> {
        let OperationUpdate {
            id,
            version,
            captured,
            refunded_or_reserved,
            status,
            vendor,
            state,
            is_waiting_or_failed,
            ..
        } = OperationUpdate::new(operation, 0)?;
        let (intent, request) = (&*operation.intent, operation.payment_request());
        Ok(Self {
            id,
            payment_id: intent.payment_id.0,
            created_at: intent.created_at,
            amount: intent.money.amount,
            kind: intent.kind.into(),
            source: intent.source().into(),
            currency: intent.money.currency.code(),
            app: &intent.app,
            first_vendor: &intent.first_vendor,
            idempotency_key: intent.idempotency_key.as_deref(),
            reference: intent.reference(),
            customer: request.and_then(|request| request.customer.as_deref()),
            traceparent: intent.traceparent.as_deref(),
            request: encode_json(&intent.request)?,
            captured,
            refunded_or_reserved,
            version,
            status,
            vendor,
            state,
            is_waiting_or_failed,
        })
    }
}

#[derive(sqlx::Encode)]
pub(in crate::store) struct OperationUpdate<'a> {
    id: Uuid,
    expected_version: i32,
    version: i32,
    captured: i64,
    refunded_or_reserved: i64,
    status: &'a str,
    vendor: &'a str,
    state: Vec<u8>,
    is_waiting_or_failed: bool,
}
composite_type!(OperationUpdate<'_>, "operation_update");

impl<'a> OperationUpdate<'a> {
    pub fn new(operation: &'a Operation, expected_version: u32) -> Result<Self> {
        Ok(Self {
            id: operation.id().0,
            expected_version: expected_version.cast_signed(),
            version: operation.version().cast_signed(),
            captured: operation.balance().captured,
            refunded_or_reserved: operation.balance().refunded + operation.balance().reserved,
            status: operation.status().into(),
            vendor: operation.vendor(),
            state: encode_state(operation.to_snapshot())?,
            is_waiting_or_failed: operation.status() != Status::Succeeded && !is_in_flight(operation),
        })
    }
}

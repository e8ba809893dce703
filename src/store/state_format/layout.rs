//! The stored structs. Field order is the format: only append fields, each with `#[serde(default)]`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::extensible::Extensible;
use crate::domain::{
    Advice, AuthorizationPhase, Currency, ExceptionId, FailureCode, Name, Outcome, Purpose, Reason, Resolution, Status,
    Step, Timestamp,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StoredState {
    pub version: u32,
    pub status: Status,
    pub updated_at: Timestamp,
    pub finalized_at: Option<Timestamp>,
    pub expires_at: Timestamp,
    pub vendor: Name,
    pub route_index: usize,
    pub step: Step,
    pub vendor_transaction_id: Option<String>,
    pub may_have_executed: bool,
    pub maybe_sent_since: Option<Timestamp>,
    pub acknowledged_at: Option<Timestamp>,
    pub is_halted: bool,
    pub fingerprint: Option<Extensible<StoredSendFingerprint>>,
    pub send_count: u32,
    pub retry_window_start: Option<Timestamp>,
    pub backoff_count: u32,
    pub call: Option<Extensible<StoredCall>>,
    pub next_call: Option<Extensible<StoredScheduledCall>>,
    pub deadline: Option<Timestamp>,
    pub poll_until: Option<Timestamp>,
    pub attempt_count: u32,
    pub last_expired_attempt: u32,
    pub last_outcome: Option<Outcome>,
    pub last_vendor_outcome: Option<Outcome>,
    pub partial_amount: Option<i64>,
    pub redirect_url: Option<String>,
    pub failure: Option<Extensible<StoredFailure>>,
    pub decided_by: Option<Name>,
    pub exception: Option<Extensible<StoredException>>,
    pub balance: Extensible<StoredBalance>,
    pub vendor_action: Option<Extensible<StoredVendorAction>>,
    pub key_generation: u32,
    pub restore_id: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSendFingerprint {
    pub digest: Option<u64>,
    pub first_sent_at: Timestamp,
    pub resend_until: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredCall {
    pub number: u32,
    pub lease_token: u32,
    pub purpose: Purpose,
    pub step: Step,
    pub started_at: Timestamp,
    pub send_deadline: Timestamp,
    pub fingerprint: Option<Extensible<StoredSendFingerprint>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredScheduledCall {
    pub purpose: Purpose,
    pub at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredFailure {
    pub code: FailureCode,
    pub message: String,
    pub decline_code: Option<String>,
    pub advice: Option<Advice>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredException {
    pub id: ExceptionId,
    pub reason: Reason,
    pub opened_at: Timestamp,
    pub assignee: Option<Name>,
    pub note: Option<String>,
    pub closure: Option<Extensible<StoredClosure>>,
    #[serde(default)]
    pub vendor_transaction: Option<Extensible<StoredVendorTransaction>>,
    #[serde(default)]
    pub resolving_operator: Option<Name>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredClosure {
    pub at: Timestamp,
    pub resolution: Resolution,
    pub operator: Option<Name>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredVendorTransaction {
    pub vendor: Name,
    pub id: String,
    pub money: Option<Extensible<StoredMoney>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredMoney {
    pub amount: i64,
    #[serde(deserialize_with = "Currency::deserialize_stored")]
    pub currency: Currency,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StoredBalance {
    pub captured: i64,
    pub refunded: i64,
    pub reserved: i64,
    pub authorization: Option<Extensible<StoredAuthorization>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredAuthorization {
    pub phase: AuthorizationPhase,
    pub capture_before: Timestamp,
    pub cancel_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredVendorAction {
    pub kind: String,
    pub details: Value,
}

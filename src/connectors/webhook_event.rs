//! Vendor webhook events, and verification of their signatures.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use serde_json::Value;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::json;
use crate::domain::{CallResult, Kind, OperationId, Timestamp};

/// The maximum difference between a signed timestamp and the local clock.
const TIMESTAMP_TOLERANCE: Duration = Duration::from_mins(5);

/// One event from a vendor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookEvent {
    /// Identical in every delivery of the event, so that duplicates can be detected.
    pub event_id: String,
    pub event_type: String,
    /// Set if the vendor echoes the payonce operation id.
    pub operation_id: Option<OperationId>,
    pub vendor_transaction_id: Option<String>,
    pub kind: Option<Kind>,
    /// `None` if the event does not report an operation's outcome.
    pub call_result: Option<CallResult>,
    pub summary: String,
}

impl WebhookEvent {
    /// Strips an event from the other mode (test or live) of everything that could match it to an operation or make a
    /// real event look like its duplicate.
    pub(super) fn detach_from_operations(self) -> Self {
        Self {
            event_id: format!("other_mode:{}", self.event_id),
            summary: format!("Ignored, because it is from the other mode (test or live): {}", self.summary),
            operation_id: None,
            vendor_transaction_id: None,
            kind: None,
            call_result: None,
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum WebhookError {
    #[error("This vendor is not configured for webhooks: webhook_secret is not set.")]
    NotConfigured,
    #[error("The signature is missing, invalid or expired.")]
    BadSignature,
    #[error("The body is not an event in this vendor's format.")]
    Unreadable,
}

/// Parses an operation id that the vendor echoed. Returns `None` unless its prefix matches `kind`.
pub(super) fn parse_operation_id(text: Option<&str>, kind: Kind) -> Option<OperationId> {
    OperationId::parse_as(text?, kind)
}

/// Joins `event_type` and the non-empty scalars in `fields` with spaces.
pub(super) fn build_summary<'a>(event_type: &str, fields: impl IntoIterator<Item = &'a Value>) -> String {
    fields.into_iter().filter_map(json::to_text).fold(event_type.into(), |summary, field| summary + " " + &field)
}

/// The accepted keys for HMAC-SHA256, with which all the vendors sign. There are several during a rotation.
pub(super) struct SigningKeys(Vec<Hmac<Sha256>>);

impl SigningKeys {
    pub fn new(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let build_hmac = |key: &[u8]| Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        Self(keys.into_iter().map(|key| build_hmac(key.as_ref())).collect())
    }

    /// Passes if any of `signatures` is that of the joined `parts` under any key. Compares in constant time.
    pub fn verify(&self, parts: &[&[u8]], signatures: impl IntoIterator<Item = Vec<u8>>) -> Result<(), WebhookError> {
        let compute_signature =
            |key: &Hmac<Sha256>| parts.iter().fold(key.clone(), Mac::chain_update).finalize().into_bytes();
        let expected: Vec<_> = self.0.iter().map(compute_signature).collect();
        let is_valid = |signature: Vec<u8>| expected.iter().any(|expected| signature.ct_eq(expected).into());
        signatures.into_iter().any(is_valid).ok_or(WebhookError::BadSignature)
    }
}

pub(super) fn get_required_header<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str, WebhookError> {
    headers.get(name).and_then(|value| value.to_str().ok()).ok_or(WebhookError::BadSignature)
}

/// Rejects a timestamp outside `TIMESTAMP_TOLERANCE`, which prevents replay attacks.
pub(super) fn validate_timestamp(unix_seconds: &str, now: Timestamp) -> Result<(), WebhookError> {
    let is_recent = unix_seconds
        .parse()
        .is_ok_and(|signed_at: i64| signed_at.abs_diff(now.seconds()) <= TIMESTAMP_TOLERANCE.as_secs());
    is_recent.ok_or(WebhookError::BadSignature)
}

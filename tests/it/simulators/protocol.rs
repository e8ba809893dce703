//! The trait for vendor-specific behaviour, and the types and helpers that its implementations share.

use axum::http::HeaderMap;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::Sha256;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::Account;
use super::openapi::SpecSource;
use super::store::{IssuerDecision, ModificationKind, PaymentStore, StateChange};

pub trait Protocol: Send + Sync + 'static {
    /// Whether an idempotency key also replays an error response.
    const STORES_ERRORS: bool;
    /// Whether an idempotency key that is reused with a different request is rejected instead of replayed.
    const COMPARES_REQUESTS: bool;
    const REVERSIBLE_KINDS: &[ModificationKind];
    const SPEC_SOURCE: SpecSource;

    fn get_account(origin: &str) -> Account;

    /// Parses the parameters in `body`. Returns null if `body` is not in the vendor's encoding.
    fn decode_body(content_type: &str, body: &[u8]) -> Value;

    fn get_idempotency_key(request: &Request) -> Option<&str>;

    /// Runs the validation that precedes the idempotency check. Returns the card if `request` can create a ledger
    /// entry.
    fn validate_request(request: &Request, store: &PaymentStore) -> Result<Option<String>, ApiResponse>;

    /// Executes a validated `request`.
    fn execute(&self, request: &Request, store: &mut PaymentStore, decision: IssuerDecision) -> ApiResponse;

    fn build_fault_response(fault: Fault) -> ApiResponse;

    /// Adds the vendor's idempotency headers to `response`.
    fn add_idempotency_headers(response: ApiResponse, key: &str, replayed: bool) -> ApiResponse;

    /// Builds the webhook events for `change`. `key` is the idempotency key of the call that caused it.
    fn build_events(change: &StateChange, key: Option<&str>) -> Vec<WebhookEvent>;

    /// Returns the signature header of a webhook, or `None` if the vendor puts the signature in the body.
    fn build_signature_header(url: &str, body: &str) -> Option<(&'static str, String)>;
}

pub enum Fault {
    Internal,
    RateLimited,
    AccountDisabled,
    /// Contains the number of concurrent duplicates received for the idempotency key, starting at 1.
    KeyInUse(u32),
    KeyReused,
}

#[derive(Clone)]
pub struct Request {
    pub origin: String,
    pub method: String,
    pub path: String,
    pub headers: HeaderMap,
    pub params: Value,
}

impl Request {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn has_bearer_token(&self, token: &str) -> bool {
        self.get_header("authorization").and_then(|value| value.strip_prefix("Bearer ")) == Some(token)
    }

    pub fn get_path_segments(&self) -> Vec<&str> {
        self.path.split('/').skip(1).collect()
    }

    /// Returns the string at the JSON `pointer`, unless it is empty.
    pub fn get_text(&self, pointer: &str) -> Option<&str> {
        self.params.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn exceeds_length(&self, pointer: &str, max_length: usize) -> bool {
        self.get_text(pointer).is_some_and(|text| text.chars().count() > max_length)
    }
}

#[derive(Clone)]
pub struct ApiResponse {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Value,
}

impl ApiResponse {
    pub fn new(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body }
    }

    pub fn with_header(mut self, header: &'static str, value: &str) -> Self {
        self.headers.push((header, value.to_owned()));
        self
    }
}

#[derive(Clone)]
pub struct WebhookEvent {
    pub name: String,
    pub body: Value,
    /// JSON pointers to the part of `body` that the OpenAPI document covers, and to its schema.
    pub schema_pointers: (String, String),
}

pub fn decode_json(content_type: &str, body: &[u8]) -> Value {
    match body {
        [] => Value::Object(Default::default()),
        _ if content_type.starts_with("application/json") => serde_json::from_slice(body).unwrap_or_default(),
        _ => Value::Null,
    }
}

/// Removes the null fields of `object`, for vendors that omit them.
pub fn remove_null_fields(mut object: Value) -> Value {
    object.as_object_mut().expect("the value is a JSON object").retain(|_, value| !value.is_null());
    object
}

pub fn generate_id(prefix: &str) -> String {
    format!("{prefix}{:016X}", rand::random::<u64>())
}

pub fn format_rfc3339(time: OffsetDateTime) -> String {
    time.truncate_to_second().format(&Rfc3339).expect("the year has four digits")
}

pub fn compute_hmac_sha256(key: &[u8], text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

//! Sanitizes vendor text for storage and display: limits its length, keeps it on one line, and redacts card numbers and
//! configured secrets.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use url::Url;

use super::WebhookEvent;
use crate::domain::{CallResult, Decline, Evidence, VendorAction, card, is_vendor_transaction_id};

const MAX_TEXT_CHARS: usize = 500;
const MAX_CODE_CHARS: usize = 100;
const MAX_URL_BYTES: usize = 4096;
const MAX_ACTION_BYTES: usize = 8192;
const MAX_ACTION_DEPTH: usize = 8;
/// Shorter secrets are test values, and masking them would corrupt unrelated text.
const MIN_SECRET_BYTES: usize = 8;
pub(super) const MASK: &str = "[secret]";

pub(super) struct Sanitizer {
    secrets: Vec<String>,
}

impl Sanitizer {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            secrets: secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES).map(String::from).collect(),
        }
    }

    pub fn with_secret(&self, secret: &str) -> Self {
        Self::new(self.secrets.iter().map(String::as_str).chain([secret]))
    }

    pub fn sanitize_result(&self, mut call_result: CallResult) -> CallResult {
        let (vendor_transaction_id, redirect_url) = match &mut call_result.evidence {
            Evidence::Succeeded { vendor_transaction_id, .. }
            | Evidence::Recovered { vendor_transaction_id, .. }
            | Evidence::Prepared { vendor_transaction_id } => (Some(&*vendor_transaction_id), None),
            Evidence::ActionRequired { vendor_transaction_id, action } => {
                self.sanitize_action(action);
                (Some(&*vendor_transaction_id), None)
            }
            Evidence::ProvisionalFailure { decline } => {
                self.sanitize_decline(decline);
                (None, None)
            }
            Evidence::Processing { vendor_transaction_id, redirect_url } => {
                (vendor_transaction_id.as_ref(), redirect_url.as_ref())
            }
            Evidence::Declined { vendor_transaction_id, decline } => {
                self.sanitize_decline(decline);
                (vendor_transaction_id.as_ref(), None)
            }
            Evidence::Refused { vendor_transaction_id, decline } => {
                self.sanitize_decline(decline);
                (Some(&*vendor_transaction_id), None)
            }
            Evidence::Rejected { message } => {
                *message = self.sanitize_text(message);
                (None, None)
            }
            Evidence::NotSent(_) | Evidence::Ambiguous | Evidence::NotFound => (None, None),
        };
        // Redacting an id or a URL would make it incorrect, so an invalid one makes the result ambiguous.
        let invalid_field = if vendor_transaction_id.is_some_and(|id| !self.is_valid_id(id)) {
            "id"
        } else if redirect_url.is_some_and(|url| !self.is_valid_redirect_url(url)) {
            "redirect URL"
        } else {
            return CallResult { detail: call_result.detail.map(|detail| self.sanitize_text(&detail)), ..call_result };
        };
        CallResult {
            evidence: Evidence::Ambiguous,
            detail: Some(format!("The vendor returned an invalid {invalid_field}.")),
            ..call_result
        }
    }

    pub fn sanitize_event(&self, event: WebhookEvent) -> WebhookEvent {
        let WebhookEvent { event_id, event_type, vendor_transaction_id, call_result, summary, .. } = event;
        WebhookEvent {
            event_id: if self.is_valid_id(&event_id) { event_id } else { hex::encode(Sha256::digest(event_id)) },
            event_type: self.redact_and_truncate(&event_type, MAX_CODE_CHARS),
            vendor_transaction_id: vendor_transaction_id.filter(|id| self.is_valid_id(id)),
            call_result: call_result.map(|call_result| self.sanitize_result(call_result)),
            summary: self.sanitize_text(&summary),
            ..event
        }
    }

    pub fn sanitize_text(&self, text: &str) -> String {
        self.redact_and_truncate(text, MAX_TEXT_CHARS)
    }

    pub fn mask_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }

    /// Masks before truncating, so that no fragment of a secret or a card number remains.
    fn redact_and_truncate(&self, text: &str, max_chars: usize) -> String {
        let masked = self.mask_secrets(text);
        let printable = masked.chars().take(4 * max_chars).map(|c| if is_invisible(c) { ' ' } else { c });
        card::redact(&printable.collect::<String>()).trim().chars().take(max_chars).collect()
    }

    fn sanitize_decline(&self, decline: &mut Decline) {
        decline.code = decline.code.as_ref().map(|code| self.redact_and_truncate(code, MAX_CODE_CHARS));
        decline.message = decline.message.as_ref().map(|message| self.sanitize_text(message));
    }

    /// Replaces details that are not an object, or exceed `MAX_ACTION_BYTES`, with an empty object.
    fn sanitize_action(&self, action: &mut VendorAction) {
        action.kind = self.redact_and_truncate(&action.kind, MAX_CODE_CHARS);
        let details = self.sanitize_json(&action.details, 0);
        let is_usable = details.is_object() && details.to_string().len() <= MAX_ACTION_BYTES;
        action.details = if is_usable { details } else { Map::new().into() };
    }

    /// Omits members that are named as secrets. Replaces oversized strings and overly nested values with null.
    fn sanitize_json(&self, value: &Value, depth: usize) -> Value {
        match value {
            _ if depth > MAX_ACTION_DEPTH => Value::Null,
            Value::String(text) if text.len() > MAX_URL_BYTES => Value::Null,
            // A voucher or bank account number can pass the Luhn check, and the customer needs it intact.
            Value::String(text) if text.bytes().all(|byte| byte.is_ascii_digit()) => self.mask_secrets(text).into(),
            Value::String(text) => self.redact_and_truncate(text, MAX_URL_BYTES).into(),
            Value::Array(items) => items.iter().map(|item| self.sanitize_json(item, depth + 1)).collect(),
            Value::Object(members) => members
                .iter()
                .map(|(name, member)| (self.redact_and_truncate(name, MAX_CODE_CHARS), member))
                // serde_json reserves some names that start with `$`, and could not decode them once stored.
                .filter(|(name, _)| !name.starts_with('$') && !name.to_ascii_lowercase().contains("secret"))
                .map(|(name, member)| (name, self.sanitize_json(member, depth + 1)))
                .collect(),
            scalar => scalar.clone(),
        }
    }

    /// Does not check for card numbers, because some vendors use numeric ids.
    fn is_valid_id(&self, id: &str) -> bool {
        is_vendor_transaction_id(id) && self.is_printable_without_secrets(id)
    }

    fn is_valid_redirect_url(&self, url: &str) -> bool {
        let is_http_url = || Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        url.len() <= MAX_URL_BYTES
            && self.is_printable_without_secrets(url)
            && is_http_url()
            && card::redact(url) == url
    }

    fn is_printable_without_secrets(&self, text: &str) -> bool {
        text.bytes().all(|byte| byte.is_ascii_graphic()) && !self.secrets.iter().any(|secret| text.contains(secret))
    }
}

/// Matches control characters, zero-width characters, line separators and bidirectional overrides.
fn is_invisible(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use super::Kind;

/// Derived deterministically from the caller's idempotency key. A repeated request therefore maps to the same
/// operation, and to the same vendor key even if the database has lost the operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OperationId(pub Uuid);

impl OperationId {
    /// Formats the id for the API: the prefix of `kind`, `_` and 32 hex digits.
    pub fn to_public_id(self, kind: Kind) -> String {
        [kind.prefix(), "_", self.0.simple().encode_lower(&mut Uuid::encode_buffer())].concat()
    }

    pub fn parse(text: &str) -> Option<(Kind, Self)> {
        let (prefix, digits) = text.trim().split_once('_')?;
        let kind =
            <Kind as strum::VariantArray>::VARIANTS.iter().find(|kind| kind.prefix().eq_ignore_ascii_case(prefix))?;
        Some((*kind, Self(digits.parse().ok()?)))
    }

    pub fn parse_as(text: &str, kind: Kind) -> Option<Self> {
        Self::parse(text).filter(|(parsed_kind, _)| *parsed_kind == kind).map(|(_, id)| id)
    }

    /// Derives the id of a dependent object, such as an exception. Stored ids depend on every `label` in use.
    pub(super) fn derive_uuid(self, label: &str, number: i64) -> Uuid {
        truncate_to_uuid(
            &Sha256::new().chain_update(self.0).chain_update(label).chain_update(number.to_be_bytes()).finalize(),
        )
    }
}

/// Derives operation ids with an HMAC keyed by the installation's secret.
#[derive(Clone)]
pub struct IdGenerator(Hmac<Sha256>);

impl IdGenerator {
    pub fn new(secret: &[u8]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    /// Stored ids depend on this exact derivation, so it can never change.
    pub fn derive_id(&self, app: &str, kind: Kind, payment: Option<OperationId>, idempotency_key: &str) -> OperationId {
        let mut hash = self.0.clone();
        let parent = payment.as_ref().map_or(&[][..], |id| id.0.as_bytes());
        for field in [app.as_bytes(), kind.prefix().as_bytes(), parent, idempotency_key.as_bytes()] {
            hash.update(&(field.len() as u32).to_be_bytes());
            hash.update(field);
        }
        OperationId(truncate_to_uuid(&hash.finalize().into_bytes()))
    }
}

/// Sets the version bits to 4, because some vendors accept only version 4 UUIDs as idempotency keys.
fn truncate_to_uuid(digest: &[u8]) -> Uuid {
    Builder::from_random_bytes(*digest.first_chunk().expect("a SHA-256 digest has 32 bytes")).into_uuid()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExceptionId(pub Uuid);
prefixed_id!(ExceptionId, "exc_", "an exception", Uuid::simple);

/// Whether `text` is a valid vendor transaction id. An id of only `.` would allow path traversal in a URL.
pub fn is_vendor_transaction_id(text: &str) -> bool {
    text.len() <= 255 && text.bytes().all(|byte| byte.is_ascii_graphic()) && text.bytes().any(|byte| byte != b'.')
}

/// Implements `Display` as the prefix followed by the digits, and a case-insensitive `FromStr`.
macro_rules! prefixed_id {
    ($id:ty, $prefix:literal, $description:literal, $digits:expr) => {
        impl std::fmt::Display for $id {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, concat!($prefix, "{}"), $digits(self.0))
            }
        }

        impl std::str::FromStr for $id {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let id = text.trim().to_ascii_lowercase().strip_prefix($prefix).and_then(|digits| digits.parse().ok());
                id.map(Self).ok_or(concat!("must be the id of ", $description, ", which starts with ", $prefix))
            }
        }
    };
}
pub(crate) use prefixed_id;

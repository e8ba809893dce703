//! The errors of the pipeline and of the layers above it.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use crate::connectors::Unsupported;
use crate::domain::{Name, OperationId, TransitionError};
use crate::store;

/// Each message is safe to show to the caller.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("The database is unavailable. The request may have been committed: send it again with the same key.")]
    Unavailable,
    #[error("payonce is overloaded. Send the request again with the same key.")]
    Overloaded,
    #[error("This app has exceeded its `rate_limit`. Send the request again with the same key, after `Retry-After`.")]
    RateLimited,
    #[error("No {resource} with id `{id}` was found.")]
    NotFound { resource: &'static str, id: String },
    #[error("{message}")]
    Invalid { param: String, message: String },
    #[error("This Idempotency-Key was used for another request: `{param}` differs. Use one key for each intent.")]
    KeyReused { param: String },
    #[error("Another payment of this app has this reference, and has not failed.")]
    DuplicateReference(OperationId),
    /// Contains the owner's public id, unless the caller may not read that operation.
    #[error("The operation {} already has this `vendor_transaction_id`.", .0.as_deref().unwrap_or("of another app"))]
    DuplicateVendorTransaction(Option<String>),
    #[error("This replica does not have the vendor `{0}` in its settings. Send the request again with the same key.")]
    VendorNotLoaded(Name),
    #[error(transparent)]
    Transition(#[from] TransitionError),
    #[error("The webhook's signature is missing or invalid.")]
    BadSignature,
    /// A unique constraint rejected the commit, because another commit has stored the same change.
    #[error("This change is already stored.")]
    AlreadyStored,
    #[error("An internal error occurred. The cause is in the server's log.")]
    Internal,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn invalid(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Invalid { param: param.into(), message: message.into() }
    }

    /// `rule` completes a sentence that starts with the name of the field.
    pub fn invalid_field(param: &str, rule: impl Display) -> Self {
        Self::invalid(param, format!("`{param}` {rule}."))
    }

    pub fn not_found(resource: &'static str, id: impl Display) -> Self {
        Self::NotFound { resource, id: id.to_string() }
    }
}

/// Logs the cause, which callers must not see.
impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        static LAST_LOGGED_SECOND: AtomicU64 = AtomicU64::new(0);
        match error {
            store::Error::Unavailable(_) | store::Error::Timeout(_) | store::Error::Retryable(_) => {
                // All requests fail together in an outage, so log at most one line a second.
                let second = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
                if LAST_LOGGED_SECOND.swap(second, Relaxed) != second {
                    tracing::warn!("{error}");
                }
                Self::Unavailable
            }
            store::Error::Conflict(_) => Self::AlreadyStored,
            store::Error::Fatal(_) => {
                tracing::error!("{error}");
                Self::Internal
            }
        }
    }
}

impl From<Unsupported> for Error {
    fn from(Unsupported { param, message }: Unsupported) -> Self {
        Self::invalid(param, message)
    }
}

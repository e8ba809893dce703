use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Money, Timestamp, is_default, string_enum};

/// The information that a vendor call or webhook provides about an operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The vendor executed the operation. `money` is the reported amount, or `None` if it cannot be expressed in ISO
    /// 4217 minor units.
    Succeeded {
        #[serde(rename = "vendor_id")]
        vendor_transaction_id: String,
        money: Option<Money>,
    },
    /// The vendor's terminal result for this key: no money moved and none can.
    Declined {
        #[serde(rename = "vendor_id")]
        vendor_transaction_id: Option<String>,
        decline: Decline,
    },
    /// Two-step vendors: this attempt was declined, but the vendor's object remains payable until it is voided.
    Refused {
        #[serde(rename = "vendor_id")]
        vendor_transaction_id: String,
        decline: Decline,
    },
    /// The vendor accepted the operation and will report the result later, possibly after the customer visits
    /// `redirect_url`.
    Processing {
        #[serde(rename = "vendor_id")]
        vendor_transaction_id: Option<String>,
        redirect_url: Option<String>,
    },
    /// Like `Processing`, but the customer must first do something other than follow a redirect.
    ActionRequired {
        #[serde(rename = "vendor_id")]
        vendor_transaction_id: String,
        action: VendorAction,
    },
    /// The vendor reports a failure that it may still reverse, so this is no proof of failure.
    ProvisionalFailure { decline: Decline },
    /// The vendor has reversed a provisional failure. Unlike `Succeeded`, this cannot be a delayed report of the
    /// success that preceded the failure.
    Recovered {
        #[serde(rename = "vendor_id")]
        vendor_transaction_id: String,
        money: Option<Money>,
    },
    /// Two-step vendors: the object exists, and no money has moved.
    Prepared {
        #[serde(rename = "vendor_id")]
        vendor_transaction_id: String,
    },
    /// The vendor rejected this request as invalid and did not execute it.
    Rejected { message: String },
    /// This request provably did not execute, and a retry may succeed.
    NotSent(NotSentReason),
    /// This request may have executed.
    Ambiguous,
    /// A lookup found no execution. This is not proof of failure, because the request may still be in transit.
    NotFound,
}

impl Evidence {
    /// Classifies the evidence for the attempt log of an operation whose amount is `expected`.
    pub fn to_outcome(&self, expected: Money) -> Outcome {
        match self {
            Self::Succeeded { money, .. } | Self::Recovered { money, .. } => {
                if *money == Some(expected) {
                    Outcome::Succeeded
                } else {
                    Outcome::Mismatch
                }
            }
            Self::ProvisionalFailure { .. } => Outcome::ProvisionalFailure,
            Self::Declined { .. } | Self::Refused { .. } => Outcome::Declined,
            Self::Processing { .. } | Self::ActionRequired { .. } => Outcome::Processing,
            Self::Prepared { .. } => Outcome::Prepared,
            Self::Rejected { .. } => Outcome::Rejected,
            Self::NotSent(_) => Outcome::NotSent,
            Self::Ambiguous => Outcome::Ambiguous,
            Self::NotFound => Outcome::NotFound,
        }
    }

    /// Returns the vendor's transaction id and amount if this is a report of success.
    pub fn as_success(&self) -> Option<(&String, Option<Money>)> {
        match self {
            Self::Succeeded { vendor_transaction_id, money } | Self::Recovered { vendor_transaction_id, money } => {
                Some((vendor_transaction_id, *money))
            }
            _ => None,
        }
    }
}

/// A customer action in the vendor's own terms, such as the verification of a bank account.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VendorAction {
    pub kind: String,
    pub details: serde_json::Value,
}

/// Why a request was not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotSentReason {
    /// DNS, connect or TLS failed.
    Unreachable,
    /// The vendor rejected the credentials, the account or the configuration, or the URL path does not exist.
    Setup,
    /// The vendor rate-limited the request.
    Throttled,
    /// payonce aborted the call before sending it.
    #[serde(rename = "withheld")]
    Aborted,
}

string_enum! {
    /// The classification of the evidence from a call or a webhook.
    pub enum Outcome {
        Succeeded,
        Declined,
        Processing,
        Prepared,
        Rejected,
        NotSent,
        Ambiguous,
        NotFound,
        Mismatch,
        ProvisionalFailure,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Decline {
    pub code: Option<String>,
    pub message: Option<String>,
    pub advice: Option<Advice>,
}

string_enum! {
    /// Whether a new payment with this card may succeed.
    pub enum Advice { RetryLater, NeedsCustomer, NeverRetry }
}

/// Evidence and the metadata of its response. All text is already truncated and redacted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallResult {
    pub evidence: Evidence,
    pub http_status: Option<u16>,
    pub retry_after: Option<Duration>,
    /// The vendor replayed a cached response, which does not indicate its current health.
    pub replayed: bool,
    pub detail: Option<String>,
    /// The vendor's deadline for capturing the authorization that `evidence` reports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capture_before: Option<Timestamp>,
}

impl CallResult {
    pub fn new(evidence: Evidence) -> Self {
        Self { evidence, http_status: None, retry_after: None, replayed: false, detail: None, capture_before: None }
    }

    pub fn with_detail(evidence: Evidence, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..Self::new(evidence) }
    }
}

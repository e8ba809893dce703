use serde::{Deserialize, Serialize};

use super::{ExceptionId, Money, Name, Timestamp, string_enum};

/// A problem with one operation that requires an operator. An operation has at most one open exception.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Exception {
    pub id: ExceptionId,
    pub reason: Reason,
    pub opened_at: Timestamp,
    pub assignee: Option<Name>,
    /// The latest note. The attempt log contains all notes.
    pub note: Option<String>,
    pub closure: Option<Closure>,
    /// The successful transaction that conflicts with our record.
    #[serde(default)]
    pub vendor_transaction: Option<VendorTransaction>,
    /// The operator whose resolution is waiting for the lookup in flight.
    #[serde(default)]
    pub resolving_operator: Option<Name>,
}

/// A successful transaction as a vendor reported it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VendorTransaction {
    pub vendor: Name,
    pub id: String,
    /// `None` if the amount cannot be expressed in ISO 4217 minor units.
    pub money: Option<Money>,
}

string_enum! {
    /// The reason why an operator is required.
    pub enum Reason {
        RetriesExhausted,
        ResendUnsafe,
        Expired,
        ProcessingTooLong,
        VendorChanged,
        Rejected,
        Declined,
        #[serde(rename = "hold_not_released")]
        #[strum(serialize = "hold_not_released")]
        AuthorizationNotReleased,
        Mismatch,
        Contradiction,
        ProvisionalFailure,
    }
}

impl Reason {
    /// A reason of higher severity supersedes the open exception. One of equal or lower severity is ignored.
    pub(super) fn severity(self) -> u8 {
        match self {
            Self::Contradiction => 3,
            Self::Mismatch => 2,
            Self::ProvisionalFailure => 1,
            _ => 0,
        }
    }

    /// Whether the vendor has reported something that conflicts with our record.
    pub fn is_conflict(self) -> bool {
        self.severity() > 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Closure {
    pub at: Timestamp,
    pub resolution: Resolution,
    pub operator: Option<Name>,
}

string_enum! {
    /// How an exception was closed: the operation `settled` automatically, an operator resolved it (`verdict`) or
    /// `dismissed` it, or it was `superseded` by an exception of higher severity.
    pub enum Resolution {
        Settled,
        #[serde(rename = "verdict")]
        #[strum(serialize = "verdict")]
        Manual,
        Dismissed,
        Superseded,
    }
}

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{Alert, Exception, Intent, Kind, Name, Operation, Source, Status, Timestamp};

/// A change that is published to apps or operators, with a snapshot of its subject.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub kind: EventType,
    pub subject: Subject,
    /// Set if `subject` is a child operation, unless release 0.1.0 wrote the event.
    pub parent: Option<Box<ParentSnapshot>>,
}

/// A payment immediately after a change of one of its child operations.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ParentSnapshot {
    pub intent: Arc<Intent>,
    pub totals: PaymentTotals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PaymentTotals {
    pub captured: i64,
    pub refunded: i64,
    pub refundable: i64,
    pub version: u32,
}

impl From<&Operation> for ParentSnapshot {
    fn from(payment: &Operation) -> Self {
        let (balance, version) = (payment.balance(), payment.version());
        let totals = PaymentTotals {
            captured: balance.captured,
            refunded: balance.refunded,
            refundable: balance.refundable(),
            version,
        };
        Self { intent: payment.intent.clone(), totals }
    }
}

impl Event {
    pub fn new(kind: EventType, subject: Subject) -> Self {
        Self { kind, subject, parent: None }
    }

    /// The change in the money collected, in minor units. `None` unless an operation became final or was corrected.
    pub fn signed_amount(&self) -> Option<i64> {
        let is_correction = match self.kind {
            EventType::Succeeded(_) | EventType::Failed(_) => false,
            EventType::Corrected(_) => true,
            _ => return None,
        };
        let operation = self.subject.operation()?;
        let direction = match operation.intent.kind {
            // The ledger has no entry for the import, so a correction has none to reverse.
            Kind::Payment if operation.intent.source() == Source::Import => 0,
            // An authorization moves no money: its capture does.
            Kind::Payment => i64::from(operation.payment_request().is_some_and(|request| request.is_auto_capture())),
            Kind::Capture => 1,
            Kind::Refund => -1,
            Kind::Cancel => 0,
        };
        Some(match operation.status() {
            Status::Succeeded => direction * operation.effective_amount(),
            // Reverses the entry of the earlier success.
            Status::Failed if is_correction => -direction * operation.effective_amount(),
            _ => 0,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Operation(Operation),
    Exception(Exception, Operation),
    Alert(Alert),
}

impl Subject {
    pub fn operation(&self) -> Option<&Operation> {
        match self {
            Self::Operation(operation) | Self::Exception(_, operation) => Some(operation),
            Self::Alert(_) => None,
        }
    }

    /// The app that may read the event. `None` if only operators may.
    pub fn app(&self) -> Option<&Name> {
        if let Self::Operation(operation) = self { Some(&operation.intent.app) } else { None }
    }

    /// The creation time of the operation or the alert.
    pub fn created_at(&self) -> Timestamp {
        match self {
            Self::Operation(operation) | Self::Exception(_, operation) => operation.intent.created_at,
            Self::Alert(alert) => alert.opened_at,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EventType {
    Succeeded(Kind),
    Failed(Kind),
    Unknown(Kind),
    Corrected(Kind),
    RequiresAction,
    ExceptionOpened,
    ExceptionResolved,
    AlertOpened,
    AlertResolved,
}

impl EventType {
    pub fn all() -> impl Iterator<Item = Self> {
        let list_for_kind =
            |&kind| [Self::Succeeded(kind), Self::Failed(kind), Self::Unknown(kind), Self::Corrected(kind)];
        let others = [
            Self::RequiresAction,
            Self::ExceptionOpened,
            Self::ExceptionResolved,
            Self::AlertOpened,
            Self::AlertResolved,
        ];
        Kind::VARIANTS.iter().flat_map(list_for_kind).chain(others)
    }

    /// Whether events of this type are hidden from apps.
    pub fn is_for_operators(self) -> bool {
        matches!(self, Self::ExceptionOpened | Self::ExceptionResolved | Self::AlertOpened | Self::AlertResolved)
    }

    /// Returns the event type for a status change from `from` to `to`, if the change is published.
    pub(super) fn from_status_change(kind: Kind, from: Status, to: Status) -> Option<Self> {
        match to {
            _ if from == to => None,
            _ if from.is_final() => Some(Self::Corrected(kind)),
            Status::Succeeded => Some(Self::Succeeded(kind)),
            Status::Failed => Some(Self::Failed(kind)),
            Status::Unknown => Some(Self::Unknown(kind)),
            Status::Pending => None,
        }
    }

    fn name_parts(self) -> (&'static str, &'static str) {
        match self {
            Self::Succeeded(kind) => (kind.into(), "succeeded"),
            Self::Failed(kind) => (kind.into(), "failed"),
            Self::Unknown(kind) => (kind.into(), "unknown"),
            Self::Corrected(kind) => (kind.into(), "corrected"),
            Self::RequiresAction => ("payment", "requires_action"),
            Self::ExceptionOpened => ("exception", "opened"),
            Self::ExceptionResolved => ("exception", "resolved"),
            Self::AlertOpened => ("alert", "opened"),
            Self::AlertResolved => ("alert", "resolved"),
        }
    }
}

impl fmt::Display for EventType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (object, action) = self.name_parts();
        write!(f, "{object}.{action}")
    }
}

impl FromStr for EventType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let name_parts = text.split_once('.');
        Self::all()
            .find(|kind| Some(kind.name_parts()) == name_parts)
            .ok_or("must be an event type, such as payment.succeeded")
    }
}

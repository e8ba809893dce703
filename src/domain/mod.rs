//! Every money rule, with no I/O, no clock and no randomness.
//!
//! Start at [`compute_transition`], the state machine of one operation, then [`PaymentAggregate`], which maintains a
//! payment's balance.

mod aggregate;
mod alert;
mod attempt;
mod balance;
mod call;
mod capabilities;
pub mod card;
pub mod circuit;
mod currency;
mod error_rate;
mod event;
mod evidence;
mod exception;
mod id;
mod input;
pub mod masking;
mod money;
mod operation;
mod request;
pub mod restore;
mod retry_policy;
mod samples;
mod snapshot;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod timestamp;
mod transition;

pub use aggregate::{Effects, Origin, PaymentAggregate};
pub use alert::{Alert, AlertKind};
pub use attempt::{Attempt, AttemptKind};
pub use balance::{Authorization, AuthorizationPhase, Balance};
pub use call::{Call, Purpose, ScheduledCall, SendFingerprint, Step};
pub use capabilities::VendorCapabilities;
pub use currency::Currency;
pub use event::{Event, EventType, ParentSnapshot, PaymentTotals, Subject};
pub use evidence::{Advice, CallResult, Decline, Evidence, NotSentReason, Outcome, VendorAction};
pub use exception::{Closure, Exception, Reason, Resolution, VendorTransaction};
pub(crate) use id::prefixed_id;
pub use id::{ExceptionId, IdGenerator, OperationId, is_vendor_transaction_id};
pub use input::{Action, Input, ManualResolution, TransitionError};
pub use money::{Money, format_decimal};
pub use operation::{Intent, Kind, NextAction, Operation, QueueClass, Source, VendorActionDetails};
pub use request::{ChildRequest, Import, Metadata, PaymentRequest, Priority, Request, Route};
pub use retry_policy::{Jitter, RetryPolicy};
pub use snapshot::StateSnapshot;
use state::State;
pub use status::{Failure, FailureCode, Status};
pub use timestamp::Timestamp;
pub use transition::{Transition, TransitionContext, compute_transition};

/// The name of an app, an operator or a vendor. Short names are stored inline, so a clone updates no shared reference
/// count.
pub type Name = smol_str::SmolStr;

/// The `skip_serializing_if` predicate that omits default values from stored JSON.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares an enum whose variants have one snake_case spelling, the same in JSON, SQL, metrics and logs.
macro_rules! string_enum {
    ($(#[$meta:meta])* pub enum $name:ident $variants:tt) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case", ascii_case_insensitive)]
        $(#[$meta])*
        pub enum $name $variants
    };
}
pub(crate) use string_enum;

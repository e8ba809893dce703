use super::{Call, CallResult, ExceptionId, Name, Outcome, Status};

/// An input to an operation's state machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// A worker can make a call. `digest` is the digest of the request that it would send.
    Start {
        lease_token: u32,
        digest: u64,
        /// Starts a lookup even if a send is due, so that a probe tests the vendor without creating an Unknown
        /// operation.
        lookup_first: bool,
    },
    /// A call has ended, possibly after its lease expired.
    CallEnded(Call, CallResult),
    Webhook(CallResult),
    /// A webhook from one of the payment's vendors other than its current one.
    OtherVendorWebhook(Name, CallResult),
    /// A vendor webhook that refers to the operation but carries no evidence of its result, such as a dispute.
    Notice(String),
    /// [`Operation::deadline`](super::Operation::deadline) has passed.
    Deadline,
    /// The app is waiting for the result of a customer action, so the next lookup should be scheduled earlier.
    Refresh,
    /// The current vendor's circuit is open, and the circuit of the vendor at this route index is not.
    Divert(usize),
    /// The operation's vendor is no longer configured.
    VendorRemoved,
    /// The database has lost commits, so calls may have been made that the state does not show.
    Restored {
        restore_id: u32,
    },
    Operator {
        name: Name,
        exception: ExceptionId,
        action: Action,
    },
}

/// An operator's action on an open exception.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Assign(Option<Name>),
    Note(String),
    /// Starts a lookup immediately.
    Recheck {
        lease_token: u32,
    },
    /// Resumes sends and resets the retry limits.
    Retry,
    /// Phase 1 of a manual resolution: stops sends, and starts a lookup if the vendor supports one.
    Halt {
        lease_token: u32,
        /// Logged in this phase because the lookup may settle the operation or contradict the resolution.
        resolution: ManualResolution,
    },
    /// Phase 2 of a manual resolution. Valid only at `version`, the version after phase 1 and its lookup.
    Resolve {
        resolution: ManualResolution,
        version: u32,
    },
    Dismiss(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ManualResolution {
    pub succeeded: bool,
    pub note: String,
    /// Copied from the vendor's dashboard. A payment cannot be refunded without it.
    pub vendor_transaction_id: Option<String>,
    /// Applies the resolution even if it contradicts the vendor's API, for example after a manual reversal of the
    /// charge.
    pub override_vendor: bool,
}

impl ManualResolution {
    pub fn status(&self) -> Status {
        if self.succeeded { Status::Succeeded } else { Status::Failed }
    }

    /// Returns the error for this resolution on an operation whose last vendor outcome is `vendor_outcome`.
    pub fn build_conflict_error(&self, vendor_outcome: Option<Outcome>) -> TransitionError {
        let evidence = match vendor_outcome {
            None => "the vendor rejected or declined the operation, or never received it",
            Some(Outcome::Succeeded) => "the vendor reports `succeeded`",
            Some(Outcome::Mismatch) => "the vendor reports a transaction that differs from the request",
            Some(Outcome::ProvisionalFailure) => "the vendor may still reverse the failure that it reported",
            Some(Outcome::Processing) if !self.succeeded => "the vendor is still processing the operation",
            Some(_) => "the vendor reports `declined`",
        };
        TransitionError::VendorDisagrees { outcome: self.status(), evidence }
    }
}

/// The reason why an input or a request was rejected. The state is unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum TransitionError {
    #[error("{0}")]
    InvalidState(&'static str),
    #[error("`amount` exceeds the remaining amount of {available}.")]
    AmountTooLarge { available: i64 },
    #[error("A cancel releases the entire authorization. Omit `amount`, or create a partial capture.")]
    PartialCancel,
    #[error("A send is in flight. Retry after it ends.")]
    SendInFlight,
    #[error("A lookup is in flight. Retry after it ends.")]
    LookupInFlight,
    #[error(
        "`outcome` is `{outcome}`, but {evidence}. Read the attempt log, and set `override_vendor` to override it."
    )]
    VendorDisagrees { outcome: Status, evidence: &'static str },
    #[error(
        "`vendor_transaction_id` differs from the id that the vendor reported. Set `override_vendor` to replace it."
    )]
    VendorTransactionDiffers,
    #[error("A resend is no longer safe: the vendor's idempotency key or the payment may have expired.")]
    ResendUnsafe,
    #[error("The exception is no longer open.")]
    ExceptionClosed,
    #[error("The operation was modified during the vendor lookup. Reload it and retry.")]
    VersionConflict,
}

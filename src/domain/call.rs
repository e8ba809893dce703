use super::{Timestamp, string_enum};

string_enum! {
    /// Only `execute` can move money. A two-step vendor has `prepare` before it, and `void` to prevent it.
    #[derive(Default)]
    pub enum Step { Prepare, #[default] Execute, Void }
}

string_enum! {
    pub enum Purpose { Send, Lookup }
}

/// The properties of the first send that constrain every resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SendFingerprint {
    /// The digest of the host, the account and the request. `None` if the first send was lost in a restore.
    pub digest: Option<u64>,
    pub first_sent_at: Timestamp,
    /// The time after which the vendor may discard the idempotency key.
    pub resend_until: Timestamp,
}

/// A leased vendor call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The call's number in the attempt log.
    pub number: u32,
    /// A random value by which a worker identifies its own lease.
    pub lease_token: u32,
    pub purpose: Purpose,
    pub step: Step,
    pub started_at: Timestamp,
    /// The latest time to send the request. A later one could end after the lease or the vendor's key window.
    pub send_deadline: Timestamp,
    /// Becomes the operation's fingerprint if this send may have executed.
    pub fingerprint: Option<SendFingerprint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScheduledCall {
    pub purpose: Purpose,
    pub at: Timestamp,
}

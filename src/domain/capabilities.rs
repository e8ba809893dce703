use std::time::Duration;

/// A vendor's capabilities and time limits for one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VendorCapabilities {
    /// How long the vendor retains an idempotency key. Zero if it does not deduplicate.
    pub key_window: Duration,
    /// Whether the vendor supports a lookup of the operation's result.
    pub lookup: bool,
    /// Whether the operation is prepared before it is executed, and can be voided until then.
    pub two_step: bool,
    /// The maximum duration of a call.
    pub timeout: Duration,
    pub max_processing: Duration,
    /// The lifetime of an authorization for which the vendor reports no deadline.
    pub authorization_window: Duration,
    /// Whether the `hold_window` setting is present. It then also limits a deadline that the vendor reports.
    pub is_authorization_window_configured: bool,
    /// How long a two-step payment waits for a customer who was redirected to authenticate.
    pub redirect_window: Duration,
}

impl VendorCapabilities {
    /// Longer than `timeout`, so that a running worker reports its result before its lease expires.
    pub fn lease_duration(&self) -> Duration {
        (self.timeout * 3 / 2).max(self.timeout + Duration::from_secs(2))
    }
}

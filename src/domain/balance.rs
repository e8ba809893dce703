use std::time::Duration;

use super::{Kind, Status, Timestamp, TransitionError, string_enum};

/// The captured and refunded amounts of a payment. `refunded + reserved` never exceeds `captured`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Balance {
    pub captured: i64,
    pub refunded: i64,
    /// The total of the refunds that are Pending or Unknown.
    pub reserved: i64,
    pub authorization: Option<Authorization>,
}

/// An authorization that the vendor granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Authorization {
    pub phase: AuthorizationPhase,
    pub capture_before: Timestamp,
    /// The time of the automatic cancel, if the authorization is still open then.
    pub cancel_at: Timestamp,
}

impl Authorization {
    /// The delay before the next automatic cancel if the vendor rejects one.
    pub(super) const CANCEL_RETRY_DELAY: Duration = Duration::from_hours(24);
}

string_enum! {
    /// An authorization is `Closing` while its capture or cancel is Pending, and `Unknown` while that is Unknown.
    pub enum AuthorizationPhase {
        Open,
        Closing,
        #[serde(rename = "in_doubt")]
        #[strum(serialize = "in_doubt")]
        Unknown,
        Captured,
        Released,
    }
}

impl Balance {
    pub fn refundable(&self) -> i64 {
        self.captured - self.refunded - self.reserved
    }

    pub(super) fn cancel_at(&self) -> Option<Timestamp> {
        self.authorization
            .filter(|authorization| authorization.phase == AuthorizationPhase::Open)
            .map(|authorization| authorization.cancel_at)
    }

    /// Adds a child operation with the given `kind`, `amount` and `status` to the balance.
    pub(super) fn apply_operation(&mut self, kind: Kind, amount: i64, status: Status) -> Result<(), TransitionError> {
        match (kind, status) {
            (_, Status::Failed) => {}
            (Kind::Refund, _) if amount > self.refundable() => {
                return Err(TransitionError::AmountTooLarge { available: self.refundable() });
            }
            (Kind::Refund, Status::Succeeded) => self.refunded += amount,
            (Kind::Refund, _) => self.reserved += amount,
            _ => {
                let authorization =
                    self.authorization.as_mut().filter(|authorization| authorization.phase == AuthorizationPhase::Open);
                let authorization =
                    authorization.ok_or(TransitionError::InvalidState("The payment has no open authorization."))?;
                authorization.phase = match (kind, status) {
                    (_, Status::Pending) => AuthorizationPhase::Closing,
                    (_, Status::Unknown) => AuthorizationPhase::Unknown,
                    (Kind::Capture, _) => AuthorizationPhase::Captured,
                    _ => AuthorizationPhase::Released,
                };
                if authorization.phase == AuthorizationPhase::Captured {
                    self.captured = amount;
                }
            }
        }
        Ok(())
    }

    /// The inverse of [`Self::apply_operation`].
    pub(super) fn revert_operation(&mut self, kind: Kind, amount: i64, status: Status) -> Result<(), TransitionError> {
        match (kind, status) {
            (_, Status::Failed) => {}
            (Kind::Refund, Status::Succeeded) => self.refunded -= amount,
            (Kind::Refund, _) => self.reserved -= amount,
            _ => {
                self.revert_capture()?;
                self.authorization = self
                    .authorization
                    .map(|authorization| Authorization { phase: AuthorizationPhase::Open, ..authorization });
            }
        }
        Ok(())
    }

    /// Reverts a charge or an authorization that was corrected to Failed.
    pub(super) fn revert_payment(&mut self) -> Result<(), TransitionError> {
        if self.authorization.is_some_and(|authorization| {
            !matches!(authorization.phase, AuthorizationPhase::Open | AuthorizationPhase::Released)
        }) {
            return Err(TransitionError::InvalidState(
                "The payment has a capture or cancel. Resolve that operation as `failed` first.",
            ));
        }
        self.authorization = None;
        self.revert_capture()
    }

    fn revert_capture(&mut self) -> Result<(), TransitionError> {
        if self.refundable() < self.captured {
            return Err(TransitionError::InvalidState("The payment has refunds, so its capture cannot be reverted."));
        }
        self.captured = 0;
        Ok(())
    }
}

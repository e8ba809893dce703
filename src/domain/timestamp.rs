use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use time::macros::format_description;

/// Microseconds since the Unix epoch on the database's clock. Formatted and parsed as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    const MIN: Self = Self(0);
    /// The end of the year 9999, the maximum that RFC 3339 can represent.
    const MAX: Self = Self(253_402_300_799_999_999);

    /// Returns zero if `earlier` is after `self`.
    pub fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    pub fn seconds(self) -> i64 {
        self.0 / 1_000_000
    }
}

fn to_saturating_micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(to_saturating_micros(duration))).min(Self::MAX)
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_saturating_micros(duration))).max(Self::MIN)
    }
}

impl From<OffsetDateTime> for Timestamp {
    fn from(time: OffsetDateTime) -> Self {
        Self(time.unix_timestamp() * 1_000_000 + i64::from(time.microsecond())).clamp(Self::MIN, Self::MAX)
    }
}

impl From<Timestamp> for OffsetDateTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + time.min(Timestamp::MAX).duration_since(Timestamp::MIN)
    }
}

impl fmt::Display for Timestamp {
    /// Always writes six decimal places, so that lexicographic order equals chronological order.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = format_description!("[year]-[month]-[day]T[hour]:[minute]:[second].[subsecond digits:6]Z");
        f.write_str(&OffsetDateTime::from(*self).format(format).or(Err(fmt::Error))?)
    }
}

impl FromStr for Timestamp {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = OffsetDateTime::parse(text.trim(), &Rfc3339);
        time.map(Self::from).or(Err("must be an RFC 3339 time with its offset, such as 2027-01-31T09:30:00Z"))
    }
}

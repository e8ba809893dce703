use std::time::Duration;

use serde::Deserialize;

/// The `[retry]` settings: the backoff, and the retry limits after which an exception opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetryPolicy {
    /// The maximum number of sends that may have executed.
    pub max_attempts: u32,
    /// The maximum retry duration, measured from the first such send.
    #[serde(with = "humantime_serde")]
    pub max_elapsed: Duration,
    #[serde(with = "humantime_serde")]
    pub initial_backoff: Duration,
    #[serde(with = "humantime_serde")]
    pub max_backoff: Duration,
    /// Whether each decline opens an exception.
    pub review_declines: bool,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 8,
            max_elapsed: Duration::from_hours(4),
            initial_backoff: Duration::from_secs(1),
            max_backoff: Duration::from_mins(5),
            review_declines: false,
        }
    }
}

impl RetryPolicy {
    /// Returns the exponential backoff, with jitter, after `backoff_count` earlier delays.
    pub fn compute_backoff(&self, backoff_count: u32, jitter: Jitter) -> Duration {
        jitter.shorten_delay(double_repeatedly(self.initial_backoff, backoff_count).min(self.max_backoff))
    }

    /// The interval between lookups of an operation that the vendor has been processing for `elapsed`. It grows to an
    /// hour, which keeps a bank debit of two weeks under 500 reads.
    pub fn compute_poll_interval(&self, backoff_count: u32, elapsed: Duration, jitter: Jitter) -> Duration {
        self.compute_backoff(backoff_count, jitter).max((elapsed / 16).min(Duration::from_hours(1)))
    }

    /// Returns the interval between lookups after sends have stopped.
    pub fn compute_slow_poll_interval(&self, backoff_count: u32) -> Duration {
        double_repeatedly(self.max_backoff, backoff_count).min(self.max_backoff.max(Duration::from_hours(1)))
    }
}

fn double_repeatedly(duration: Duration, count: u32) -> Duration {
    duration.saturating_mul(2u32.saturating_pow(count))
}

/// A random value, supplied by the caller so that transitions remain pure functions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Jitter(pub u16);

impl Jitter {
    /// Reduces `delay` by up to half, so that operations that failed simultaneously do not retry simultaneously.
    pub fn shorten_delay(self, delay: Duration) -> Duration {
        delay - delay / (1 << 17) * u32::from(self.0)
    }
}

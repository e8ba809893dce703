//! Limits the concurrency and the rate of the calls to one vendor.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::lock;

/// A burst of the calls of this duration is enough for batching, and too small to trigger the vendor's rate limit.
const BURST_DURATION: Duration = Duration::from_millis(50);

/// A permit for one in-flight call.
pub(super) type CallPermit = OwnedSemaphorePermit;

pub struct VendorLimiter {
    max_in_flight: usize,
    /// Calls per second, summed over all replicas.
    total_rate: Option<f64>,
    permits: Arc<Semaphore>,
    rate_share: Mutex<Option<RateShare>>,
}

/// This replica's share of the rate limit.
struct RateShare {
    worker_count: i64,
    limiter: DefaultDirectRateLimiter,
    calls_per_second: f64,
}

impl RateShare {
    fn new(total_rate: f64, worker_count: i64) -> Option<Self> {
        let rate = total_rate / worker_count as f64;
        let burst_size = NonZeroU32::new((rate * BURST_DURATION.as_secs_f64()) as u32).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(Duration::try_from_secs_f64(rate.recip()).ok()?)?.allow_burst(burst_size);
        Some(Self { worker_count, limiter: DefaultDirectRateLimiter::direct(quota), calls_per_second: rate })
    }
}

impl VendorLimiter {
    pub(super) fn new(max_in_flight: usize, total_rate: Option<f64>) -> Self {
        Self {
            max_in_flight,
            total_rate,
            permits: Arc::new(Semaphore::new(max_in_flight)),
            rate_share: Mutex::default(),
        }
    }

    /// Divides the rate limit among `worker_count` replicas.
    pub fn set_worker_count(&self, worker_count: i64) {
        let (mut rate_share, worker_count) = (lock(&self.rate_share), worker_count.max(1));
        if rate_share.as_ref().is_none_or(|share| share.worker_count != worker_count) {
            *rate_share = self.total_rate.and_then(|rate| RateShare::new(rate, worker_count));
        }
    }

    pub(super) fn count_in_flight(&self) -> usize {
        self.max_in_flight - self.permits.available_permits()
    }

    pub(super) fn has_rate_limit(&self) -> bool {
        self.total_rate.is_some()
    }

    /// The number of calls that the rate limit allows in `duration`: at least one, and at most one burst.
    pub(super) fn count_allowed_calls(&self, duration: Duration) -> usize {
        let seconds = duration.min(BURST_DURATION).as_secs_f64();
        lock(&self.rate_share).as_ref().map_or(usize::MAX, |share| ((share.calls_per_second * seconds) as usize).max(1))
    }

    pub(super) fn try_acquire_permit(&self) -> Option<CallPermit> {
        self.permits.clone().try_acquire_owned().ok()
    }

    pub(super) async fn acquire_permit(&self) -> CallPermit {
        self.permits.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Counts one call against the rate limit, or returns the time until that is possible.
    pub(super) fn try_consume_rate(&self) -> Result<(), Duration> {
        let Some(RateShare { limiter, .. }) = &*lock(&self.rate_share) else { return Ok(()) };
        limiter.check().map_err(|denial| denial.wait_time_from(limiter.clock().now()))
    }

    /// Waits until the rate limit allows a call, and counts it.
    pub async fn consume_rate(&self) {
        while let Err(delay) = self.try_consume_rate() {
            tokio::time::sleep(delay).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn permits_are_bounded_and_the_rate_is_divided_among_workers() {
        let limiter = VendorLimiter::new(2, Some(400.0));
        let permits = [(); 3].map(|()| limiter.try_acquire_permit());
        assert_eq!((permits.iter().flatten().count(), limiter.count_in_flight()), (2, 2));
        for (worker_count, burst_size) in [(1, 20), (4, 5), (0, 20)] {
            limiter.set_worker_count(worker_count);
            let counts = [0, 10, 1000].map(|millis| limiter.count_allowed_calls(Duration::from_millis(millis)));
            assert_eq!(counts, [1, burst_size / 5, burst_size]);
        }
    }
}

//! The concurrency limit of one endpoint and the retry schedule. Performs no I/O and reads no clock.

use std::time::Duration;

use super::sender::DeliveryResponse;
use crate::domain::Timestamp;

/// The maximum number of concurrent requests to one endpoint.
pub const MAX_IN_FLIGHT: usize = 64;
/// After this many consecutive failures, an endpoint is considered down and receives one probe request at a time.
const DOWN_THRESHOLD: i32 = 20;
/// The interval between probe requests, unless the first delay of the schedule is shorter.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// The maximum time for which the `Retry-After` of one response delays the endpoint's other events.
const MAX_THROTTLE_DURATION: Duration = Duration::from_mins(1);

pub struct EndpointThrottle {
    pub consecutive_failures: i32,
    probe_interval: Duration,
    attempts_per_event: i32,
    next_probe_at: Timestamp,
    throttled_until: Timestamp,
}

impl EndpointThrottle {
    pub fn new(consecutive_failures: i32, schedule: &[Duration]) -> Self {
        Self {
            consecutive_failures,
            probe_interval: schedule.first().map_or(PROBE_INTERVAL, |first| PROBE_INTERVAL.min(*first)),
            attempts_per_event: schedule.len() as i32 + 1,
            next_probe_at: Timestamp::default(),
            throttled_until: Timestamp::default(),
        }
    }

    pub fn record_response(&mut self, response: &DeliveryResponse, now: Timestamp) {
        // These statuses accept or reject the individual event, which shows that the receiver is available.
        if matches!(response.status(), Some(200..=299 | 400 | 409 | 413 | 422)) {
            self.consecutive_failures = 0;
            return;
        }
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        self.next_probe_at = now + self.probe_interval;
        if matches!(response.status(), Some(429 | 503)) {
            self.throttled_until = self.throttled_until.max(now + response.retry_after().min(MAX_THROTTLE_DURATION));
        }
    }

    pub fn is_down(&self) -> bool {
        self.consecutive_failures >= DOWN_THRESHOLD
    }

    /// The earliest time at which a request may start.
    pub fn get_resume_time(&self) -> Timestamp {
        if self.is_down() { self.throttled_until.max(self.next_probe_at) } else { self.throttled_until }
    }

    /// Returns the number of requests that may be in flight at `now`.
    pub fn get_concurrency_limit(&self, now: Timestamp) -> usize {
        match self.is_down() {
            _ if now < self.get_resume_time() => 0,
            true => 1,
            false => MAX_IN_FLIGHT,
        }
    }

    /// An endpoint that is down is periodically probed with a new event, in case only the older events fail. This
    /// happens once per `attempts_per_event` failures, so that the retries do not accumulate.
    pub fn prefers_new_event(&self) -> bool {
        self.consecutive_failures % self.attempts_per_event == 0
    }
}

/// Returns the delay after the failed attempt `attempt_number`, or `None` if `schedule` is exhausted. `jitter` is from
/// 0 to 1.
pub fn compute_retry_delay(
    schedule: &[Duration],
    attempt_number: i32,
    retry_after: Duration,
    jitter: f64,
) -> Option<Duration> {
    Some(schedule.get(attempt_number as usize - 1)?.mul_f64(0.9 + jitter / 5.0).max(retry_after))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1);
    const SCHEDULE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(100)];

    fn build_throttle(responses: impl IntoIterator<Item = (u16, u64)>) -> EndpointThrottle {
        let mut throttle = EndpointThrottle::new(0, &SCHEDULE);
        for (status, seconds) in responses {
            throttle.record_response(
                &DeliveryResponse::Received { status, retry_after: Duration::from_secs(seconds) },
                NOW,
            );
        }
        throttle
    }

    #[test]
    fn down_endpoint_gets_one_probe_per_interval_until_one_succeeds() {
        assert_eq!(build_throttle([(500, 0); 19]).get_concurrency_limit(NOW), MAX_IN_FLIGHT);
        let down_throttle = build_throttle([(500, 0); 20]);
        assert_eq!(
            (down_throttle.get_concurrency_limit(NOW), down_throttle.get_concurrency_limit(NOW + PROBE_INTERVAL)),
            (0, 1)
        );
        assert_eq!(
            build_throttle([(500, 0); 20].into_iter().chain([(204, 0)])).get_concurrency_limit(NOW),
            MAX_IN_FLIGHT
        );
    }

    #[test]
    fn rejected_events_do_not_reduce_concurrency() {
        assert_eq!(build_throttle([(422, 0); 100]).get_concurrency_limit(NOW), MAX_IN_FLIGHT);
    }

    #[test]
    fn retry_after_throttles_the_endpoint_for_a_bounded_time() {
        assert_eq!(build_throttle([(429, 3), (200, 0)]).get_resume_time(), NOW + Duration::from_secs(3));
        assert_eq!(build_throttle([(503, 3600)]).get_resume_time(), NOW + MAX_THROTTLE_DURATION);
    }

    #[test]
    fn retry_delay_has_ten_percent_jitter_and_respects_retry_after() {
        let get_delay_seconds = |attempt_number, retry_after_seconds, jitter| {
            compute_retry_delay(&SCHEDULE, attempt_number, Duration::from_secs(retry_after_seconds), jitter)
                .map(|delay| delay.as_secs())
        };
        assert_eq!(
            [get_delay_seconds(1, 0, 0.0), get_delay_seconds(2, 0, 1.0), get_delay_seconds(1, 60, 1.0)],
            [Some(9), Some(110), Some(60)]
        );
        assert_eq!(get_delay_seconds(3, 60, 0.5), None);
    }
}

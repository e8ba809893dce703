//! Detects a partial outage: many operations get errors, but successes in between keep the circuit closed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::circuit::{FAILURE_THRESHOLD, Health, add_distinct};
use super::{OperationId, Timestamp};

/// The error rates at which a vendor becomes degraded, and below which it has recovered.
const DEGRADED_PERCENT: u64 = 20;
const RECOVERED_PERCENT: u64 = 5;
/// The minimum time from a window's first error to a successful call. Without such a call, the errors indicate an outage.
const MIN_DEGRADED_AGE: Duration = Duration::from_secs(2);
/// A window ends when it has both this duration and this number of calls, or at `MAX_WINDOW_DURATION`.
const MIN_WINDOW_DURATION: Duration = Duration::from_secs(5);
const MIN_WINDOW_CALL_COUNT: u64 = 200;
const MAX_WINDOW_DURATION: Duration = Duration::from_mins(15);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct CallCounts {
    success_count: u64,
    error_count: u64,
    /// Distinct, and at most `FAILURE_THRESHOLD`.
    failed_operations: Vec<OperationId>,
}

impl CallCounts {
    pub fn record_call(&mut self, operation: OperationId, health: Health) {
        if matches!(health, Health::Failing | Health::Unreachable) {
            self.error_count += 1;
            add_distinct(&mut self.failed_operations, operation);
        }
        self.success_count += u64::from(health.is_completed_send() || health == Health::LookupCompleted);
    }

    fn compute_error_percent(&self) -> u64 {
        100 * self.error_count / (self.success_count + self.error_count).max(1)
    }
}

/// Counts calls in windows. A window starts at an error, so the stored state of a healthy vendor does not change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct ErrorRateMonitor {
    pub is_degraded: bool,
    window: Option<(Timestamp, CallCounts)>,
}

impl ErrorRateMonitor {
    pub fn observe_calls(&mut self, calls: &CallCounts, now: Timestamp) {
        if self.window.is_none() && calls.error_count == 0 && !self.is_degraded {
            return;
        }
        let (started_at, total) = self.window.get_or_insert_with(|| (now, CallCounts::default()));
        total.success_count += calls.success_count;
        total.error_count += calls.error_count;
        calls.failed_operations.iter().for_each(|&operation| add_distinct(&mut total.failed_operations, operation));

        let (age, error_percent) = (now.duration_since(*started_at), total.compute_error_percent());
        let is_partial_outage = calls.success_count > 0 && calls.error_count > 0 && age >= MIN_DEGRADED_AGE;
        self.is_degraded |= is_partial_outage
            && error_percent >= DEGRADED_PERCENT
            && total.failed_operations.len() >= FAILURE_THRESHOLD;
        let has_enough_calls = total.success_count + total.error_count >= MIN_WINDOW_CALL_COUNT;
        if age >= MAX_WINDOW_DURATION || age >= MIN_WINDOW_DURATION && has_enough_calls {
            self.is_degraded &= error_percent >= RECOVERED_PERCENT;
            self.window = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Observes 100 calls in each of `seconds`, of which `error_percent` fail, spread over `operation_count` operations.
    fn observe_seconds(
        monitor: &mut ErrorRateMonitor,
        seconds: std::ops::Range<u64>,
        error_percent: u128,
        operation_count: u128,
    ) -> bool {
        for second in seconds {
            let mut calls = CallCounts::default();
            for index in 0..100 {
                let health = if index < error_percent { Health::Failing } else { Health::SendCompleted };
                calls.record_call(OperationId(uuid::Uuid::from_u128(index % operation_count)), health);
            }
            monitor.observe_calls(&calls, Timestamp(0) + Duration::from_secs(second));
        }
        monitor.is_degraded
    }

    #[test]
    fn a_vendor_is_degraded_from_20_percent_of_errors_until_they_fall_below_5() {
        let mut monitor = ErrorRateMonitor::default();
        assert!(!observe_seconds(&mut monitor, 0..30, 19, 100));
        assert!(observe_seconds(&mut monitor, 30..60, 50, 100));
        assert!(observe_seconds(&mut monitor, 60..90, 5, 100));
        assert!(!observe_seconds(&mut monitor, 90..120, 0, 100));
        assert_eq!(monitor, ErrorRateMonitor::default());
    }

    #[test]
    fn a_few_failing_operations_and_a_full_outage_are_not_a_degradation() {
        assert!(!observe_seconds(&mut ErrorRateMonitor::default(), 0..30, 50, 19));
        assert!(!observe_seconds(&mut ErrorRateMonitor::default(), 0..30, 100, 100));
    }
}

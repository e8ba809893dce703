//! Counts and logs the webhooks of one vendor that are rejected.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use strum::VariantArray;

use super::WebhookError;
use crate::domain::Name;
use crate::telemetry::metrics::REJECTED_VENDOR_WEBHOOKS;

/// The webhook route needs no API key, so its log lines are rate limited.
const LOG_INTERVAL: Duration = Duration::from_mins(1);

pub(super) struct RejectedWebhooks {
    vendor: Name,
    last_logged_at: Mutex<Option<Instant>>,
}

impl RejectedWebhooks {
    pub fn new(vendor: Name) -> Self {
        // Prometheus's `increase` misses the first increment of a series that does not start at zero.
        for error in WebhookError::VARIANTS {
            REJECTED_VENDOR_WEBHOOKS.with_label_values(&[&*vendor, error.into()]);
        }
        Self { vendor, last_logged_at: Mutex::default() }
    }

    pub fn record_rejection(&self, error: WebhookError) {
        let (vendor, reason): (&str, &str) = (&self.vendor, error.into());
        REJECTED_VENDOR_WEBHOOKS.with_label_values(&[vendor, reason]).inc();
        if self.acquire_log_permit(Instant::now()) {
            tracing::warn!(vendor, reason, "rejected a vendor webhook; this is logged at most once a minute");
        }
    }

    fn acquire_log_permit(&self, now: Instant) -> bool {
        let mut last_logged_at = self.last_logged_at.lock().unwrap_or_else(PoisonError::into_inner);
        let is_due = last_logged_at.is_none_or(|logged_at| now - logged_at >= LOG_INTERVAL);
        if is_due {
            *last_logged_at = Some(now);
        }
        is_due
    }
}

#[test]
fn log_lines_are_limited_to_one_per_interval() {
    let (rejections, start) = (RejectedWebhooks::new("acme".into()), Instant::now());
    let permits = [0, 1, 59, 60, 61].map(|seconds| rejections.acquire_log_permit(start + Duration::from_secs(seconds)));
    assert_eq!(permits, [true, false, false, true, false]);
}

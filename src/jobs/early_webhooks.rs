//! Retries unmatched vendor webhooks, which may have arrived before the response that names their transaction.

use std::time::Duration;

use uuid::Uuid;

use super::{Job, Progress};
use crate::domain::Timestamp;
use crate::pipeline::{Pipeline, Result, WebhookMatcher};
use crate::store::{Database, Store, VendorWebhookStore};

/// These two limits bound the cost of a scan, regardless of the number of unmatched webhooks.
const PAGE_SIZE: u32 = 500;
const PAGE_INTERVAL: Duration = Duration::from_secs(1);

/// A webhook can precede the response by milliseconds, or by the length of an outage.
pub(super) const SCHEDULES: [RetrySchedule; 2] = [
    RetrySchedule { interval: Duration::from_secs(2), max_age: Duration::from_mins(5) },
    RetrySchedule { interval: Duration::from_mins(5), max_age: Duration::from_hours(72) },
];

pub(super) struct RetrySchedule {
    interval: Duration,
    max_age: Duration,
}

pub(super) struct EarlyWebhookRetry {
    database: Database,
    webhooks: VendorWebhookStore,
    matcher: WebhookMatcher,
    schedule: RetrySchedule,
    /// The position of the scan in progress.
    cursor: Option<(Timestamp, Uuid)>,
}

impl EarlyWebhookRetry {
    pub fn new(store: &Store, pipeline: &Pipeline, schedule: RetrySchedule) -> Self {
        let Store { database, vendor_webhooks: webhooks, .. } = store.clone();
        Self { database, webhooks, matcher: pipeline.webhook_matcher.clone(), schedule, cursor: None }
    }
}

impl Job for EarlyWebhookRetry {
    fn interval(&self) -> Duration {
        if self.cursor.is_some() { PAGE_INTERVAL } else { self.schedule.interval }
    }

    async fn run_once(&mut self) -> Result<Progress> {
        let after = self.cursor.unwrap_or((self.database.now() - self.schedule.max_age, Uuid::nil()));
        let page = self.webhooks.scan_early_webhooks(after, PAGE_SIZE).await?;
        self.cursor = page.cursor;
        for webhook in page.webhooks {
            // An error has been logged, and must not block the webhooks after this one.
            let _ = self.matcher.apply_webhook(webhook).await;
        }
        Ok(Progress::Idle)
    }
}

//! Deletes the records whose retention period has ended.

use std::time::Duration;

use serde::Deserialize;

use super::{Job, Progress};
use crate::pipeline::Result;
use crate::store::{Database, Store, VendorWebhookStore};

const BATCH_SIZE: u32 = 1000;

/// The `[retention]` settings.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetentionSettings {
    #[serde(with = "humantime_serde")]
    pub unmatched_webhooks: Duration,
}

impl Default for RetentionSettings {
    fn default() -> Self {
        Self { unmatched_webhooks: Duration::from_hours(180 * 24) }
    }
}

pub(super) struct Retention {
    database: Database,
    webhooks: VendorWebhookStore,
    settings: RetentionSettings,
}

impl Retention {
    pub fn new(store: &Store, settings: RetentionSettings) -> Self {
        Self { database: store.database.clone(), webhooks: store.vendor_webhooks.clone(), settings }
    }
}

impl Job for Retention {
    fn interval(&self) -> Duration {
        self.settings.unmatched_webhooks.min(Duration::from_mins(1))
    }

    async fn run_once(&mut self) -> Result<Progress> {
        let cutoff = self.database.now() - self.settings.unmatched_webhooks;
        let deleted_count = self.webhooks.prune_unmatched_webhooks(cutoff, BATCH_SIZE).await?;
        Ok(if deleted_count == BATCH_SIZE as usize { Progress::MoreWork } else { Progress::Idle })
    }
}

//! Keeps `queue_counts` small. Every replica runs it, because accepting payments adds rows even if no worker is running.

use std::time::Duration;

use super::{Job, Progress};
use crate::pipeline::Result;
use crate::store::{QueueCountStore, Store};

pub(super) struct QueueCountCompactor {
    counts: QueueCountStore,
}

impl QueueCountCompactor {
    pub fn new(store: &Store) -> Self {
        Self { counts: store.queue_counts.clone() }
    }
}

impl Job for QueueCountCompactor {
    fn interval(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn run_once(&mut self) -> Result<Progress> {
        self.counts.compact_counts().await?;
        Ok(Progress::Idle)
    }
}

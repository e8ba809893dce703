//! Adds the in-memory activity counts to the table behind the console's charts.

use std::sync::Arc;
use std::time::Duration;

use super::{Job, Progress};
use crate::pipeline::{ActivityCounter, Pipeline, Result};
use crate::store::{ActivityStore, Store};

pub struct ActivityFlusher {
    store: ActivityStore,
    counter: Arc<ActivityCounter>,
}

impl ActivityFlusher {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        Self { store: store.activity.clone(), counter: pipeline.activity.clone() }
    }

    pub async fn flush_counts(&self) {
        for (vendor, activity) in self.counter.take_counts() {
            // A failed write may have committed, so it is not retried: a gap in a chart is better than a double count.
            let _ = self.store.add_activity(&vendor, activity).await;
        }
    }
}

impl Job for ActivityFlusher {
    fn interval(&self) -> Duration {
        Duration::from_secs(3)
    }

    async fn run_once(&mut self) -> Result<Progress> {
        self.flush_counts().await;
        Ok(Progress::Idle)
    }
}

//! Removes the dead rows that completed operations leave in the queue.

use std::time::{Duration, Instant};

use super::{Job, Progress};
use crate::pipeline::{Pipeline, Result, TransitionWriter};
use crate::store::{QueueStore, Store};

const DEAD_ROW_THRESHOLD: u64 = 20_000;

pub(super) struct QueueVacuum {
    queue: QueueStore,
    writer: TransitionWriter,
}

impl QueueVacuum {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        Self { queue: store.queue.clone(), writer: pipeline.writer.clone() }
    }
}

impl Job for QueueVacuum {
    fn interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    async fn run_once(&mut self) -> Result<Progress> {
        if self.writer.take_dead_rows(DEAD_ROW_THRESHOLD) {
            let started_at = Instant::now();
            self.queue.vacuum_tables().await?;
            // A vacuum reads every index in full, so it must run less often under a large backlog.
            tokio::time::sleep(started_at.elapsed() * 20).await;
        }
        Ok(Progress::Idle)
    }
}

//! Reads the operations that requests on this replica wait for, to find the changes that other replicas commit.

use std::sync::Arc;
use std::time::Duration;

use super::{Job, Progress};
use crate::pipeline::{Pipeline, Result, Waiters, run_hedged};
use crate::store::{OperationStore, Store};

pub(super) struct WaiterPoller {
    operations: OperationStore,
    waiters: Arc<Waiters>,
}

impl WaiterPoller {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        Self { operations: store.operations.clone(), waiters: pipeline.waiters.clone() }
    }
}

impl Job for WaiterPoller {
    fn interval(&self) -> Duration {
        Duration::from_millis(250)
    }

    /// The interval applies when no notification arrives, as behind a connection pooler.
    async fn wait_for_next_run(&self) {
        let _ = tokio::time::timeout(self.interval(), self.waiters.poll_requested.notified()).await;
    }

    async fn run_once(&mut self) -> Result<Progress> {
        let known_versions = self.waiters.list_known_versions();
        if !known_versions.is_empty() {
            let changed = run_hedged(|| self.operations.list_changed_operations(&known_versions)).await?;
            changed
                .iter()
                .flat_map(|row| &row.operation)
                .for_each(|operation| self.waiters.publish_operation(operation));
        }
        Ok(Progress::Idle)
    }
}

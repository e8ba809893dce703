//! Handles the operations whose deadline has passed: expired leases, payments and authorizations, and retry limits.

use std::sync::Arc;
use std::time::Duration;

use super::{Job, Progress, commit_claimed};
use crate::pipeline::{ClusterState, Command, MAX_BATCH_SIZE, Pipeline, Result, TransitionWriter, VendorRegistry};
use crate::store::{QueueStore, Store};

pub(super) struct DeadlineSweeper {
    queue: QueueStore,
    cluster: Arc<ClusterState>,
    vendors: Arc<VendorRegistry>,
    writer: TransitionWriter,
}

impl DeadlineSweeper {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        let Pipeline { cluster, vendors, writer, .. } = pipeline.clone();
        Self { queue: store.queue.clone(), cluster, vendors, writer }
    }
}

impl Job for DeadlineSweeper {
    fn interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    async fn run_once(&mut self) -> Result<Progress> {
        // Only a worker that has a vendor in its settings knows that vendor's capabilities.
        let mut excluded_vendors = self.cluster.read_snapshot(|cluster| cluster.worker_vendors.clone());
        excluded_vendors.retain(|name| self.vendors.get(name).is_none());
        let claimed = self.queue.claim_overdue_operations(&excluded_vendors, MAX_BATCH_SIZE).await?;
        Ok(commit_claimed(&self.writer, claimed, |_| Some(Command::SweepDeadline)).await)
    }
}

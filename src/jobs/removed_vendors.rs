//! Halts the operations of vendors that no replica has in its settings.

use std::sync::Arc;
use std::time::Duration;

use strum::VariantArray;

use super::{Job, Progress, commit_claimed};
use crate::domain::{Input, QueueClass};
use crate::pipeline::{ClusterState, Command, MAX_BATCH_SIZE, Pipeline, Result, TransitionWriter};
use crate::store::{QueueStore, Store, VendorStore};

pub(super) struct RemovedVendorHalter {
    queue: QueueStore,
    vendors: VendorStore,
    cluster: Arc<ClusterState>,
    writer: TransitionWriter,
}

impl RemovedVendorHalter {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        let Pipeline { cluster, writer, .. } = pipeline.clone();
        Self { queue: store.queue.clone(), vendors: store.vendors.clone(), cluster, writer }
    }
}

impl Job for RemovedVendorHalter {
    fn interval(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn run_once(&mut self) -> Result<Progress> {
        let mut progress = Progress::Idle;
        for vendor in self.vendors.list_vendors().await? {
            if !self.cluster.read_snapshot(|cluster| cluster.has_vendor(&vendor.name)) {
                let claimed =
                    self.queue.claim_due_operations(&vendor.name, &[QueueClass::VARIANTS], MAX_BATCH_SIZE).await?;
                let select_command = |_: &_| Some(Command::Apply(Input::VendorRemoved));
                progress = progress.max(commit_claimed(&self.writer, claimed, select_command).await);
            }
        }
        Ok(progress)
    }
}

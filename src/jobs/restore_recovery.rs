//! After a restore, marks every open operation as possibly sent, and resolves the alert when the recovery ends.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use strum::VariantArray;

use super::{Job, Progress};
use crate::domain::{Kind, Status};
use crate::pipeline::{ClusterState, Command, MAX_BATCH_SIZE, Pipeline, Result, TransitionWriter, WriteRequest};
use crate::store::{Cluster, InstallationStore, OperationFilter, OperationStore, Store};

pub struct RestoreRecovery {
    installation: InstallationStore,
    operations: OperationStore,
    cluster: Arc<ClusterState>,
    writer: TransitionWriter,
    /// The last restore whose alert this job has resolved.
    resolved_restore_id: u32,
}

impl RestoreRecovery {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        let Pipeline { cluster, writer, .. } = pipeline.clone();
        Self {
            installation: store.installation.clone(),
            operations: store.operations.clone(),
            cluster,
            writer,
            resolved_restore_id: 0,
        }
    }

    /// Returns the number of operations that it changed.
    pub async fn mark_open_operations(&self) -> Result<usize> {
        let (restore_id, mut marked_count) = (self.cluster.restore_id(), 0);
        // Unknown first, since the pending operations become Unknown.
        for status in [Status::Unknown, Status::Pending] {
            for &kind in Kind::VARIANTS {
                marked_count += self.mark_operations(kind, status).await?;
            }
        }
        self.installation.record_recovery(restore_id).await?;
        Ok(marked_count)
    }

    async fn mark_operations(&self, kind: Kind, status: Status) -> Result<usize> {
        let filter = OperationFilter { status: Some(status), ..OperationFilter::default() };
        let (mut after, mut marked_count) = (None, 0);
        loop {
            let mut page =
                self.operations.list_operations(kind, &filter, after.as_ref(), MAX_BATCH_SIZE as u32).await?;
            let requests =
                page.items.iter().map(|operation| WriteRequest::for_operation(operation, Command::ApplyRestore));
            let results = try_join_all(requests.map(|request| self.writer.commit(request))).await?;
            marked_count += results.iter().filter(|result| result.has_changed).count();
            if !page.has_more {
                return Ok(marked_count);
            }
            after = page.items.pop();
        }
    }
}

impl Job for RestoreRecovery {
    fn interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    async fn run_once(&mut self) -> Result<Progress> {
        let cluster = self.cluster.read_snapshot(Cluster::clone);
        if cluster.is_recovery_pending {
            self.mark_open_operations().await?;
        } else if cluster.restored_to.is_none() && cluster.get_restore_id() != self.resolved_restore_id {
            self.installation.resolve_restore_alert().await?;
            self.resolved_restore_id = cluster.get_restore_id();
        }
        Ok(Progress::Idle)
    }
}

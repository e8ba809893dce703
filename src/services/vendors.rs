//! Lists the vendors with their state, and pauses and resumes them.

use std::sync::Arc;

use super::{Error, Result};
use crate::pipeline::{ClusterState, Pipeline, VendorRegistry};
use crate::store::{Backlog, QueueCountStore, Store, VendorState, VendorStore};

#[derive(Clone, Debug)]
pub struct VendorStatus {
    pub state: VendorState,
    pub backlog: Backlog,
    /// Whether any running replica has it in its settings.
    pub is_configured: bool,
}

#[derive(Clone)]
pub struct VendorService {
    states: VendorStore,
    counts: QueueCountStore,
    cluster: Arc<ClusterState>,
    vendors: Arc<VendorRegistry>,
}

impl VendorService {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        let Pipeline { cluster, vendors, .. } = pipeline.clone();
        Self { states: store.vendors.clone(), counts: store.queue_counts.clone(), cluster, vendors }
    }

    /// The configured vendors, and the removed ones that still have open operations.
    pub async fn list_vendors(&self) -> Result<Vec<VendorStatus>> {
        let (states, backlogs) = tokio::try_join!(self.states.list_vendors(), self.counts.list_backlogs())?;
        let build_status = |state: VendorState| {
            let backlog = backlogs.iter().find(|backlog| backlog.vendor == state.name).cloned();
            let is_configured = self.cluster.read_snapshot(|cluster| cluster.has_vendor(&state.name));
            (is_configured || backlog.is_some()).then(|| VendorStatus {
                state,
                backlog: backlog.unwrap_or_default(),
                is_configured,
            })
        };
        Ok(states.into_iter().filter_map(build_status).collect())
    }

    pub async fn get_vendor(&self, name: &str) -> Result<VendorStatus> {
        let status = self.list_vendors().await?.into_iter().find(|vendor| vendor.state.name == name);
        status.ok_or_else(|| Error::not_found("vendor", name))
    }

    /// Resumes the vendor if `paused_by` is `None`. After a pause returns, the database rejects every lease of a send.
    pub async fn set_paused(&self, name: &str, paused_by: Option<&str>) -> Result<()> {
        let state = self.states.set_paused(name, paused_by).await?.ok_or_else(|| Error::not_found("vendor", name))?;
        tracing::warn!(
            vendor = name,
            paused_by,
            "the vendor was {}",
            if paused_by.is_some() { "paused" } else { "resumed" }
        );
        if let Some(vendor) = self.vendors.get(name) {
            vendor.update_state(state);
        }
        Ok(())
    }
}

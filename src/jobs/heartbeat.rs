//! Exchanges state with the other replicas, and detects a restore of the database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Job, Progress};
use crate::domain::restore::DatabaseIntegrity;
use crate::pipeline::{ClusterState, HEARTBEAT_INTERVAL, Pipeline, Result, VendorRegistry, run_hedged};
use crate::store::{Cluster, InstallationStore, Replica, ReplicaStore, Store, VendorStore};

/// How long new operations are looked up before they are sent, after a restore that was detected automatically.
const RECOVERY_DURATION: Duration = Duration::from_hours(24);
/// How long a new process waits for a replica that survived a database restart to confirm that no commit was lost.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Heartbeat {
    replica: Replica,
    installation: InstallationStore,
    replicas: ReplicaStore,
    vendor_states: VendorStore,
    cluster: Arc<ClusterState>,
    vendors: Arc<VendorRegistry>,
    /// The number of heartbeats that the database has acknowledged to this process.
    heartbeat_count: i64,
}

impl Heartbeat {
    pub fn new(store: &Store, pipeline: &Pipeline, replica: Replica) -> Self {
        let Store { installation, replicas, vendors: vendor_states, .. } = store.clone();
        let Pipeline { cluster, vendors, .. } = pipeline.clone();
        Self { replica, installation, replicas, vendor_states, cluster, vendors, heartbeat_count: 0 }
    }

    /// Records a heartbeat, loads the shared state, and merges this replica's call results into each circuit.
    pub async fn synchronize_state(&mut self) -> Result<()> {
        let cluster = self.record_verified_heartbeat().await?;
        let is_restored = cluster.get_restore_id() != self.cluster.restore_id();
        for vendor in self.vendors.iter() {
            vendor.limiter.set_worker_count(cluster.worker_count);
            if is_restored {
                vendor.circuit.reset_version();
            }
        }
        self.cluster.replace_snapshot(cluster);
        self.load_vendor_states().await?;
        for vendor in self.vendors.iter() {
            let failures = vendor.circuit.take_failures();
            vendor
                .update_circuit(|circuit, now| circuit.observe_calls(&failures, now, vendor.circuit.cooldown))
                .await?;
        }
        Ok(())
    }

    /// If the identity of the database has changed, first verifies it or starts a recovery.
    async fn record_verified_heartbeat(&mut self) -> Result<Cluster> {
        let started_at = Instant::now();
        loop {
            if let Some(cluster) =
                run_hedged(|| self.replicas.record_heartbeat(&self.replica, self.heartbeat_count)).await?
            {
                self.heartbeat_count = cluster.heartbeat_count;
                return Ok(cluster);
            }
            match self.installation.observe_database(&self.replica, self.heartbeat_count).await?.assess_integrity() {
                DatabaseIntegrity::Intact => self.installation.save_identity().await?,
                DatabaseIntegrity::Unconfirmed(_) if started_at.elapsed() < CONFIRMATION_TIMEOUT => {
                    tokio::time::sleep(CONFIRMATION_TIMEOUT / 30).await;
                }
                DatabaseIntegrity::Unconfirmed(cause) | DatabaseIntegrity::CommitsMayBeLost(cause) => {
                    self.installation.record_restore(cause, RECOVERY_DURATION, false).await?;
                    self.heartbeat_count = 0;
                }
            }
        }
    }

    async fn load_vendor_states(&self) -> Result<()> {
        let mut states = run_hedged(|| self.vendor_states.list_vendors()).await?;
        if self.replica.vendors.iter().any(|name| states.iter().all(|state| state.name != *name)) {
            // The vendor is new, or the database was restored to a time before it was added.
            self.vendor_states.register_vendors(&self.replica.vendors).await?;
            states = self.vendor_states.list_vendors().await?;
        }
        for state in states {
            if let Some(vendor) = self.vendors.get(&state.name) {
                vendor.update_state(state);
            }
        }
        Ok(())
    }
}

impl Job for Heartbeat {
    fn interval(&self) -> Duration {
        HEARTBEAT_INTERVAL
    }

    async fn wait_for_next_run(&self) {
        // Bounds the rate at which failing calls can trigger heartbeats.
        tokio::time::sleep(self.interval() / 25).await;
        let _ = tokio::time::timeout(self.interval(), self.cluster.heartbeat_requested.notified()).await;
    }

    async fn run_once(&mut self) -> Result<Progress> {
        let result = self.synchronize_state().await;
        if result.is_err() {
            self.vendors.iter().for_each(|vendor| vendor.circuit.reset_version());
        }
        result.map(|()| Progress::Idle)
    }
}

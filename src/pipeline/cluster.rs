//! This replica's copy of the state that all replicas share.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::lock;
use crate::store::Cluster;

/// Also the maximum age of a replica's circuit and pause state when no notification reaches it.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ClusterState {
    snapshot: Mutex<Cluster>,
    /// A copy of the value in `snapshot`, readable without the lock.
    restore_id: AtomicU32,
    /// Triggers a heartbeat before its interval has elapsed.
    pub heartbeat_requested: Notify,
    /// Changes when events may have been committed, by this replica or another.
    pub events_committed: watch::Sender<()>,
}

impl ClusterState {
    /// Applies `read` to the state as of the last heartbeat.
    pub fn read_snapshot<T>(&self, read: impl FnOnce(&Cluster) -> T) -> T {
        read(&lock(&self.snapshot))
    }

    pub fn replace_snapshot(&self, cluster: Cluster) {
        let mut snapshot = lock(&self.snapshot);
        self.restore_id.store(cluster.get_restore_id(), Relaxed);
        *snapshot = cluster;
    }

    pub fn restore_id(&self) -> u32 {
        self.restore_id.load(Relaxed)
    }
}

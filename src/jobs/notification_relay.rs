//! Forwards the other replicas' notifications. They only speed up what polling would find.

use std::sync::Arc;
use std::time::Duration;

use super::{Job, Progress};
use crate::pipeline::{ClusterState, HEARTBEAT_INTERVAL, Pipeline, Result, VendorRegistry, Waiters};
use crate::store::{Database, Notification, NotificationListener, Store};

pub(super) struct NotificationRelay {
    database: Database,
    cluster: Arc<ClusterState>,
    vendors: Arc<VendorRegistry>,
    waiters: Arc<Waiters>,
}

impl NotificationRelay {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        let Pipeline { cluster, vendors, waiters, .. } = pipeline.clone();
        Self { database: store.database.clone(), cluster, vendors, waiters }
    }
}

impl Job for NotificationRelay {
    fn interval(&self) -> Duration {
        HEARTBEAT_INTERVAL
    }

    /// Returns only if the connection fails.
    async fn run_once(&mut self) -> Result<Progress> {
        let Some(mut listener) = NotificationListener::connect(&self.database).await? else {
            // Notifications are disabled.
            return std::future::pending().await;
        };
        loop {
            match listener.receive().await? {
                Some(Notification::WorkDue) => {
                    self.vendors.iter().for_each(|vendor| vendor.schedule.wake_at(self.database.now()))
                }
                Some(Notification::EventsCommitted) => {
                    self.cluster.events_committed.send_replace(());
                    self.waiters.poll_requested.notify_one();
                }
                Some(Notification::VendorsChanged) | None => self.cluster.heartbeat_requested.notify_one(),
            }
        }
    }
}

//! Leases the endpoints that have pending deliveries, spawns a worker for each, and prunes the delivery log.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::WebhookSettings;
use super::context::{BATCH_INTERVAL, DeliveryContext, POLL_INTERVAL};
use super::worker::DeliveryWorker;
use crate::pipeline::{Error, lock, run_hedged};
use crate::store::Store;

/// The maximum number of endpoints that one replica delivers to concurrently.
const MAX_WORKERS: usize = 1024;
/// The time that `drain` allows, in addition to `webhooks.timeout`, for saving the results.
const DRAIN_MARGIN: Duration = Duration::from_secs(5);
/// A fifth of the duration of a lease.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_PRUNE_INTERVAL: Duration = Duration::from_mins(1);

/// Clones share their state.
#[derive(Clone)]
pub struct DeliveryDispatcher {
    context: Arc<DeliveryContext>,
    events_committed: watch::Receiver<()>,
    redelivery_requested: Arc<Notify>,
    worker_tracker: TaskTracker,
}

impl DeliveryDispatcher {
    pub fn new(
        store: Store,
        settings: WebhookSettings,
        events_committed: watch::Receiver<()>,
        stopping: CancellationToken,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            context: Arc::new(DeliveryContext::new(store, settings, stopping)?),
            events_committed,
            redelivery_requested: Arc::default(),
            worker_tracker: TaskTracker::new(),
        })
    }

    /// Notifying the handle makes the dispatcher lease endpoints without waiting for the next poll.
    pub fn wake_handle(&self) -> Arc<Notify> {
        self.redelivery_requested.clone()
    }

    /// Spawns the delivery, lease renewal and pruning tasks, which never return. No delivery starts after `stopping` is cancelled.
    pub fn start(&self, tasks: &mut JoinSet<()>) {
        tasks.spawn(self.clone().dispatch_endpoints());
        tasks.spawn(self.clone().renew_leases());
        tasks.spawn(self.clone().prune_delivery_log());
    }

    /// Waits until the in-flight deliveries have completed and are logged. If the wait times out, the next lease holder
    /// repeats the remaining ones.
    pub async fn drain(&self) {
        self.worker_tracker.close();
        let _ = timeout(self.context.settings.timeout + DRAIN_MARGIN, self.worker_tracker.wait()).await;
    }

    async fn dispatch_endpoints(mut self) {
        let (context, mut workers) = (&self.context, JoinSet::new());
        while !context.stopping.is_cancelled() {
            let max_count = MAX_WORKERS - workers.len();
            let query = run_hedged(|| context.store.webhook_leases.lease_endpoints(max_count));
            for lease in query.await.map_err(Error::from).unwrap_or_default() {
                workers.spawn(self.worker_tracker.track_future(DeliveryWorker::new(context.clone(), lease).run()));
            }
            sleep(BATCH_INTERVAL).await;
            tokio::select! {
                Ok(()) = self.events_committed.changed() => {}
                // Events for the worker's endpoint may have been committed while it held the lease.
                Some(_) = workers.join_next() => {}
                () = self.redelivery_requested.notified() => {}
                () = sleep(POLL_INTERVAL) => {}
            }
            while workers.try_join_next().is_some() {}
        }
        // Returning would drop `workers`, which aborts the in-flight deliveries.
        std::future::pending().await
    }

    /// Renews all leases in one statement. With many busy endpoints, a worker can wait longer than its lease for a query.
    async fn renew_leases(self) {
        loop {
            sleep(RENEWAL_INTERVAL).await;
            let keys: Vec<_> = lock(&self.context.leases).iter().copied().collect();
            if !keys.is_empty() {
                let _ = run_hedged(|| self.context.store.webhook_leases.renew_leases(&keys)).await.map_err(Error::from);
            }
        }
    }

    async fn prune_delivery_log(self) {
        let (store, retention) = (&self.context.store, self.context.settings.log_retention);
        loop {
            let query = store.webhook_deliveries.prune_deliveries(store.now() - retention);
            let has_more = matches!(self.context.run_query(query).await, Ok(true));
            sleep(if has_more { BATCH_INTERVAL } else { retention.min(MAX_PRUNE_INTERVAL) }).await;
        }
    }
}

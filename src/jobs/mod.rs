//! Periodic background jobs, one in each file. They run regardless of circuit breaker state.

mod activity_flusher;
mod backlog_monitor;
mod circuit_probe;
mod deadline_sweeper;
mod early_webhooks;
mod failover;
mod heartbeat;
mod in_flight_enqueuer;
mod notification_relay;
mod queue_count_compactor;
mod queue_vacuum;
mod removed_vendors;
mod restore_recovery;
mod retention;
mod waiter_poller;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;

pub use activity_flusher::ActivityFlusher;
pub use backlog_monitor::AlertSettings;
pub use heartbeat::Heartbeat;
pub use restore_recovery::RestoreRecovery;
pub use retention::RetentionSettings;

use crate::domain::PaymentAggregate;
use crate::pipeline::{BackgroundTasks, Command, MAX_BATCH_SIZE, Pipeline, Result, TransitionWriter, WriteRequest};
use crate::store::Store;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Idle,
    /// The job runs again immediately.
    MoreWork,
}

trait Job: Send + Sized + 'static {
    fn run_once(&mut self) -> impl Future<Output = Result<Progress>> + Send;

    /// The delay after a run that was idle or failed.
    fn interval(&self) -> Duration;

    fn wait_for_next_run(&self) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(self.interval())
    }

    fn spawn(mut self, tasks: &mut BackgroundTasks) {
        tasks.spawn(async move {
            loop {
                // The conversion from a store error has already logged the cause, and the panic hook a panic.
                if !matches!(AssertUnwindSafe(self.run_once()).catch_unwind().await, Ok(Ok(Progress::MoreWork))) {
                    self.wait_for_next_run().await;
                }
            }
        });
    }
}

/// Starts the jobs that every replica runs.
pub fn start_replica_jobs(store: &Store, pipeline: &Pipeline, heartbeat: Heartbeat, tasks: &mut BackgroundTasks) {
    heartbeat.spawn(tasks);
    ActivityFlusher::new(store, pipeline).spawn(tasks);
    notification_relay::NotificationRelay::new(store, pipeline).spawn(tasks);
    queue_count_compactor::QueueCountCompactor::new(store).spawn(tasks);
    waiter_poller::WaiterPoller::new(store, pipeline).spawn(tasks);
}

/// Starts the jobs of the `worker` role.
pub fn start_worker_jobs(
    store: &Store,
    pipeline: &Pipeline,
    alert_settings: AlertSettings,
    retention_settings: RetentionSettings,
    tasks: &mut BackgroundTasks,
) {
    backlog_monitor::BacklogMonitor::new(store, alert_settings).spawn(tasks);
    deadline_sweeper::DeadlineSweeper::new(store, pipeline).spawn(tasks);
    failover::Failover::new(store, pipeline).spawn(tasks);
    in_flight_enqueuer::InFlightEnqueuer::new(store).spawn(tasks);
    queue_vacuum::QueueVacuum::new(store, pipeline).spawn(tasks);
    removed_vendors::RemovedVendorHalter::new(store, pipeline).spawn(tasks);
    RestoreRecovery::new(store, pipeline).spawn(tasks);
    retention::Retention::new(store, retention_settings).spawn(tasks);
    for schedule in early_webhooks::SCHEDULES {
        early_webhooks::EarlyWebhookRetry::new(store, pipeline, schedule).spawn(tasks);
    }
    for vendor in pipeline.vendors.iter() {
        circuit_probe::CircuitProbe::new(store, pipeline, vendor.clone()).spawn(tasks);
    }
}

/// Commits the command that `select_command` returns for each of `claimed`.
async fn commit_claimed(
    writer: &TransitionWriter,
    claimed: Vec<PaymentAggregate>,
    select_command: impl Fn(&PaymentAggregate) -> Option<Command>,
) -> Progress {
    let build_request =
        |aggregate| select_command(&aggregate).map(|command| WriteRequest::for_aggregate(aggregate, command));
    let results = join_all(claimed.into_iter().filter_map(build_request).map(|request| writer.commit(request))).await;
    let has_more = results.len() > MAX_BATCH_SIZE / 2 && results.iter().flatten().any(|result| result.has_changed);
    if has_more { Progress::MoreWork } else { Progress::Idle }
}

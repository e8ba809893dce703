//! The write path: accepts operations, calls vendors and commits the results.
//!
//! A new payment is inserted by [`Intake`]. Every later change is a [`Command`] that the [`TransitionWriter`] commits.
//! The [`WorkerPool`] makes each call whose lease is committed, and a dispatcher leases the calls that wait in the queue.

mod activity;
mod batcher;
mod circuit_breaker;
mod cluster;
mod commands;
mod dispatch_schedule;
mod dispatcher;
mod error;
mod intake;
mod keyed_mutex;
mod reader;
mod stalls;
mod vendor_limiter;
mod vendor_webhooks;
mod vendors;
mod waiters;
mod worker_pool;
mod writer;

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use activity::ActivityCounter;
pub use batcher::{Batcher, MAX_BATCH_SIZE};
pub use circuit_breaker::CircuitSettings;
pub use cluster::{ClusterState, HEARTBEAT_INTERVAL};
pub use commands::{Command, CommandExecutor, CommandResult, NewChild};
pub use error::{Error, Result};
pub use intake::Intake;
pub use keyed_mutex::KeyedMutex;
pub use reader::{AggregateKey, AggregateReader};
pub use stalls::run_hedged;
pub use vendor_webhooks::WebhookMatcher;
pub use vendors::{VendorRegistry, VendorRuntime};
pub use waiters::{Subscription, Waiters};
pub use worker_pool::{CallReservation, WorkerPool};
pub use writer::{TransitionWriter, WriteRequest};

use crate::connectors::Vendor;
use crate::domain::RetryPolicy;
use crate::store::Store;
use dispatcher::Dispatcher;

/// Tasks that run until the process exits. Their owner must treat the end of one as fatal.
pub type BackgroundTasks = JoinSet<()>;

pub struct PipelineOptions {
    pub vendors: Vec<Vendor>,
    pub retry_policy: RetryPolicy,
    pub circuit: CircuitSettings,
    /// Whether this replica sends operations to vendors.
    pub is_worker: bool,
}

/// The components of the write path, connected to each other.
#[derive(Clone)]
pub struct Pipeline {
    pub activity: Arc<ActivityCounter>,
    pub cluster: Arc<ClusterState>,
    pub executor: Arc<CommandExecutor>,
    pub intake: Intake,
    pub reader: AggregateReader,
    pub vendors: Arc<VendorRegistry>,
    pub waiters: Arc<Waiters>,
    pub webhook_matcher: WebhookMatcher,
    pub workers: Arc<WorkerPool>,
    pub writer: TransitionWriter,
    /// Cancelled when the replica starts to shut down.
    pub stopping: CancellationToken,
    /// Work that a shutdown waits for, and that continues if its caller disconnects.
    pub tracker: TaskTracker,
}

impl Pipeline {
    pub fn start(
        store: &Store,
        options: PipelineOptions,
        stopping: CancellationToken,
        tasks: &mut BackgroundTasks,
    ) -> Self {
        let (activity, waiters) = (Arc::<ActivityCounter>::default(), Arc::<Waiters>::default());
        let (cluster, tracker) = (Arc::<ClusterState>::default(), TaskTracker::new());
        let vendors = Arc::new(VendorRegistry::new(options.vendors, options.circuit, store));
        let executor = Arc::new(CommandExecutor::new(
            store.database.clone(),
            vendors.clone(),
            cluster.clone(),
            options.retry_policy,
        ));
        let reader = AggregateReader::start(store.operations.clone(), tasks);
        let observers = writer::CommitObservers {
            activity: activity.clone(),
            cluster: cluster.clone(),
            vendors: vendors.clone(),
            waiters: waiters.clone(),
        };
        let writer = TransitionWriter::start(store, executor.clone(), observers, tracker.clone(), tasks);
        let webhook_matcher = WebhookMatcher::new(store, reader.clone(), writer.clone());
        let workers = Arc::new(WorkerPool {
            database: store.database.clone(),
            vendors: vendors.clone(),
            cluster: cluster.clone(),
            activity: activity.clone(),
            writer: writer.clone(),
            webhook_matcher: webhook_matcher.clone(),
            is_worker: options.is_worker,
            stopping: stopping.clone(),
            tracker: tracker.clone(),
        });
        let intake = Intake::start(store.batch_writer.clone(), executor.clone(), workers.clone(), tasks);
        Self {
            activity,
            cluster,
            executor,
            intake,
            reader,
            vendors,
            waiters,
            webhook_matcher,
            workers,
            writer,
            stopping,
            tracker,
        }
    }

    /// Starts one dispatcher for each vendor. Call it after the first heartbeat, which loads the circuits and pauses.
    pub fn start_dispatchers(&self, store: &Store, tasks: &mut BackgroundTasks) {
        for vendor in self.vendors.iter() {
            tasks.spawn(Dispatcher::new(store, self, vendor.clone()).run());
        }
    }
}

/// Ignores poisoning: these mutexes guard plain data and are never held across code that can panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

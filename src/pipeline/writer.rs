//! The only way in which a stored operation changes: read it, run a command, and commit with optimistic concurrency.
//! After a version conflict the command is rerun on a reloaded copy, so no evidence is dropped.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::batcher::{BatchOutcome, BatchReceiver, BatchSplitter, Entry};
use super::reader::load_aggregates;
use super::{
    ActivityCounter, AggregateKey, BackgroundTasks, Batcher, ClusterState, Command, CommandExecutor, CommandResult,
    Error, Result, VendorRegistry, Waiters,
};
use crate::connectors::PreparedRequest;
use crate::domain::{Call, CallResult, Effects, Event, EventType, Operation, PaymentAggregate, Subject};
use crate::store::{ApplyOutcome, BatchWriter, Change, OperationStore, QueueStore, Store};
use crate::telemetry::{metrics, traces};

/// A batch of this size indicates that more requests are coming.
const BUSY_BATCH_SIZE: usize = 16;
/// The delay between attempts to commit evidence while the database is unavailable.
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// How long an operation is not processed after a command has panicked on it.
const QUARANTINE_DURATION: Duration = Duration::from_mins(10);

pub struct WriteRequest {
    key: AggregateKey,
    /// Saves a read, unless its version is stale.
    cached: Option<PaymentAggregate>,
    command: Command,
    /// Set if no task waits to retry this request. Makes a shutdown wait for it.
    shutdown_guard: Option<TaskTrackerToken>,
}

impl WriteRequest {
    pub fn new(key: AggregateKey, cached: Option<PaymentAggregate>, command: Command) -> Self {
        Self { key, cached, command, shutdown_guard: None }
    }

    pub fn for_aggregate(aggregate: PaymentAggregate, command: Command) -> Self {
        Self::new(aggregate.operation().into(), Some(aggregate), command)
    }

    pub fn for_operation(operation: &Operation, command: Command) -> Self {
        Self::new(operation.into(), None, command)
    }
}

/// The components that are notified of each commit.
pub struct CommitObservers {
    pub activity: Arc<ActivityCounter>,
    pub cluster: Arc<ClusterState>,
    pub vendors: Arc<VendorRegistry>,
    pub waiters: Arc<Waiters>,
}

#[derive(Clone)]
pub struct TransitionWriter(Arc<SharedState>);

struct SharedState {
    batcher: Batcher<WriteRequest, CommandResult>,
    observers: CommitObservers,
    tracker: TaskTracker,
    /// Whether the last commit failed with `Unavailable` or `Internal`.
    is_failing: AtomicBool,
    /// Changes since the last vacuum. Each may have left a dead row in the queue.
    dead_row_count: AtomicU64,
}

impl TransitionWriter {
    pub fn start(
        store: &Store,
        executor: Arc<CommandExecutor>,
        observers: CommitObservers,
        tracker: TaskTracker,
        tasks: &mut BackgroundTasks,
    ) -> Self {
        let ((batcher, receiver), (is_failing, dead_row_count)) = (Batcher::new(), Default::default());
        let writer = Self(Arc::new(SharedState { batcher, observers, tracker, is_failing, dead_row_count }));
        let Store { operations, queue, batch_writer, .. } = store.clone();
        tasks.spawn(
            Arc::new(BatchCommitter { writer: writer.clone(), operations, queue, batch_writer, executor })
                .run(receiver),
        );
        writer
    }

    /// For external requests: fails with `Overloaded` if the queue is full.
    pub async fn try_commit(&self, request: WriteRequest) -> Result<CommandResult> {
        self.0.batcher.try_submit(request).await
    }

    /// For internal work: waits for capacity if the queue is full.
    pub async fn commit(&self, request: WriteRequest) -> Result<CommandResult> {
        self.0.batcher.submit(request).await
    }

    /// Retries for as long as the database is unavailable.
    pub(super) async fn commit_with_retry(
        &self,
        key: AggregateKey,
        build_command: impl Fn() -> Command,
    ) -> Result<CommandResult> {
        loop {
            match self.commit(WriteRequest::new(key, None, build_command())).await {
                Err(Error::Unavailable) => tokio::time::sleep(RETRY_DELAY).await,
                result => return result,
            }
        }
    }

    /// Returns once `result` is queued. Its commit is retried for as long as the database is unavailable.
    pub(super) async fn enqueue_result(&self, aggregate: PaymentAggregate, call: Call, result: CallResult) {
        let request = WriteRequest::for_aggregate(aggregate, Command::EndCall(call, result, None));
        self.0.batcher.enqueue(WriteRequest { shutdown_guard: Some(self.0.tracker.token()), ..request }).await;
        if self.0.observers.waiters.has_subscriptions() {
            self.flush();
        }
    }

    /// Commits the queued results without lingering.
    pub fn flush(&self) {
        self.0.batcher.flush();
    }

    pub(super) fn is_failing(&self) -> bool {
        self.0.is_failing.load(Relaxed)
    }

    /// Returns true and resets the estimate of dead queue rows if it has reached `threshold`.
    pub fn take_dead_rows(&self, threshold: u64) -> bool {
        self.0.dead_row_count.try_update(Relaxed, Relaxed, |count| (count >= threshold).then_some(0)).is_ok()
    }
}

type WriteEntry = Entry<WriteRequest, CommandResult>;

struct PendingChange {
    entry: WriteEntry,
    change: Change,
    request: Option<PreparedRequest>,
}

struct BatchCommitter {
    writer: TransitionWriter,
    operations: OperationStore,
    queue: QueueStore,
    batch_writer: BatchWriter,
    executor: Arc<CommandExecutor>,
}

impl BatchCommitter {
    async fn run(self: Arc<Self>, mut receiver: BatchReceiver<WriteRequest, CommandResult>) {
        // Requests for a later batch: those that must be retried, and those whose payment is in the current batch.
        let mut deferred = Vec::new();
        loop {
            receiver.extend_batch(&mut deferred).await;
            // One statement can update a row only once.
            let mut payment_ids = HashSet::with_capacity(deferred.len());
            let batch: Vec<_> =
                deferred.extract_if(.., |entry| payment_ids.insert(entry.item.key.payment_id)).collect();
            deferred.iter_mut().for_each(|entry| entry.item.cached = None);
            let is_busy = batch.len() >= BUSY_BATCH_SIZE;
            let outcome = receiver.run_write(self.clone().commit_batch(batch)).await;
            deferred.extend(outcome.retries);
            if outcome.is_unavailable {
                self.fail_entries(receiver.take_queued(), &Error::Unavailable);
            }
            if is_busy && deferred.is_empty() {
                receiver.linger().await;
            }
        }
    }

    async fn commit_batch(self: Arc<Self>, batch: Vec<WriteEntry>) -> BatchOutcome<WriteRequest, CommandResult> {
        let (cluster, mut outcome) = (&self.writer.0.observers.cluster, BatchOutcome::default());
        // Read before the commands run, so that the database rejects changes that were computed before a restore.
        let restore_id = cluster.restore_id();
        let uncached_keys = batch.iter().filter(|entry| entry.item.cached.is_none()).map(|entry| entry.item.key);
        let mut loaded = match load_aggregates(&self.operations, uncached_keys.collect()).await {
            Ok(aggregates) => aggregates.into_iter(),
            Err(error) => return BatchOutcome { is_unavailable: self.fail_entries(batch, &error), ..outcome },
        };
        let changes = batch.into_iter().filter_map(|mut entry| {
            let aggregate = entry.item.cached.take().map(|cached| Ok(Some(cached))).or_else(|| loaded.next())?;
            self.prepare_change(entry, aggregate)
        });
        let mut splitter = BatchSplitter::new(changes.collect());
        while let Some(mut part) = splitter.next_part() {
            let changes = part.iter().map(|pending| &pending.change).collect();
            match self.batch_writer.apply_changes(changes, restore_id).await.map_err(Error::from) {
                Ok(ApplyOutcome::Applied) => self.publish_changes(part),
                Ok(ApplyOutcome::VersionConflict(ids)) => {
                    let has_conflict = |pending: &mut PendingChange| {
                        pending.change.operations().any(|(operation, _)| ids.contains(&operation.id()))
                    };
                    outcome.retries.extend(part.extract_if(.., has_conflict).map(|pending| pending.entry));
                    splitter.retry_part(part);
                }
                Ok(ApplyOutcome::VendorPaused) => {
                    cluster.heartbeat_requested.notify_one();
                    for PendingChange { mut entry, .. } in part.extract_if(.., |pending| pending.change.leases_send) {
                        entry.item.command.remove_lease();
                        outcome.retries.push(entry);
                    }
                    splitter.retry_part(part);
                }
                Err(error) => {
                    if let Some(failed) = splitter.split_failed_part(part, &error) {
                        outcome.is_unavailable |=
                            self.fail_entries(failed.into_iter().map(|pending| pending.entry).collect(), &error);
                    }
                }
            }
        }
        outcome
    }

    /// Runs the command of `entry`. If that leaves nothing to commit, sends the result and returns `None`.
    fn prepare_change(&self, entry: WriteEntry, aggregate: Result<Option<PaymentAggregate>>) -> Option<PendingChange> {
        let result = catch_unwind(AssertUnwindSafe(|| self.run_command(&entry.item, aggregate)));
        let result = match result.unwrap_or_else(|_| Err(self.quarantine_operation(entry.item.key))) {
            Ok((change, request)) if change.aggregate.payment.version() != change.expected_payment_version => {
                return Some(PendingChange { entry, change, request });
            }
            result => result.map(|(change, _)| CommandResult {
                aggregate: change.aggregate,
                has_changed: false,
                request: None,
            }),
        };
        entry.send_result(result);
        None
    }

    /// Otherwise the operation would be claimed again within seconds, ahead of newer work. Returns the caller's error.
    fn quarantine_operation(&self, AggregateKey { operation_id, .. }: AggregateKey) -> Error {
        tracing::error!(operation = %operation_id.0.simple(), "a command panicked, so the operation is quarantined");
        let queue = self.queue.clone();
        tokio::spawn(async move {
            queue.quarantine_operation(operation_id, QUARANTINE_DURATION).await.map_err(Error::from)
        });
        Error::Internal
    }

    fn run_command(
        &self,
        WriteRequest { key, command, .. }: &WriteRequest,
        aggregate: Result<Option<PaymentAggregate>>,
    ) -> Result<(Change, Option<PreparedRequest>)> {
        let mut aggregate = aggregate?
            .filter(|aggregate| {
                aggregate.operation().id() == key.operation_id || matches!(command, Command::CreateChild(..))
            })
            .ok_or_else(|| Error::not_found("operation", key.operation_id.0))?;
        let expected_payment_version = aggregate.payment.version();
        let expected_child_version = aggregate.child.as_ref().map(Operation::version);
        let mut effects = Effects::default();
        let request = self.executor.execute_command(command, &mut aggregate, &mut effects)?;
        let webhook = if let Command::ApplyWebhook(webhook) = command { Some(webhook.clone()) } else { None };
        let leases_send = request.is_some() && aggregate.operation().is_sending();
        Ok((
            Change { aggregate, expected_payment_version, expected_child_version, effects, webhook, leases_send },
            request,
        ))
    }

    fn publish_changes(&self, committed: Vec<PendingChange>) {
        let SharedState { observers, is_failing, dead_row_count, .. } = &*self.writer.0;
        is_failing.store(false, Relaxed);
        dead_row_count.fetch_add(committed.len() as u64, Relaxed);
        if committed.iter().any(|pending| !pending.change.effects.events.is_empty()) {
            observers.cluster.events_committed.send_replace(());
        }
        for PendingChange { entry, change, request } in committed {
            change.operations().for_each(|(operation, _)| observers.waiters.publish_operation(operation));
            observers.vendors.wake_dispatcher(change.aggregate.operation());
            for event in &change.effects.events {
                record_event_telemetry(event);
                observers.activity.count_outcome(event);
            }
            entry.send_result(Ok(CommandResult { aggregate: change.aggregate, has_changed: true, request }));
        }
    }

    /// Returns whether `error` is `Unavailable`.
    fn fail_entries(&self, entries: Vec<WriteEntry>, error: &Error) -> bool {
        let is_unavailable = matches!(error, Error::Unavailable);
        self.writer.0.is_failing.fetch_or(is_unavailable || matches!(error, Error::Internal), Relaxed);
        for request in entries.into_iter().map(|entry| entry.send_result(Err(error.clone()))) {
            if let WriteRequest { key, command: Command::EndCall(call, result, _), shutdown_guard: Some(_), .. } =
                request
                && is_unavailable
            {
                let writer = self.writer.clone();
                let build_command = move || Command::EndCall(call, result.clone(), None);
                self.writer.0.tracker.spawn(async move { writer.commit_with_retry(key, build_command).await.is_ok() });
            }
        }
        is_unavailable
    }
}

fn record_event_telemetry(Event { kind, subject, .. }: &Event) {
    match subject {
        Subject::Operation(operation) if *kind != EventType::RequiresAction => {
            let labels = [&**operation.vendor(), operation.intent.kind.into(), operation.status().into()];
            metrics::OUTCOMES.with_label_values::<&str>(&labels).inc();
        }
        Subject::Exception(exception, operation) => tracing::info!(
            event = %kind,
            exception = %exception.id,
            reason = %exception.reason,
            operation = operation.public_id(),
            trace_id = operation.intent.traceparent.as_deref().and_then(traces::get_trace_id),
        ),
        _ => {}
    }
}

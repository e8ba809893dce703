//! Inserts new payments in batches. A caller gets its result only after the commit.

use std::collections::HashSet;
use std::sync::Arc;

use super::batcher::{BatchOutcome, BatchReceiver, BatchSplitter, Entry};
use super::{BackgroundTasks, Batcher, CallReservation, CommandExecutor, CommandResult, Error, Result, WorkerPool};
use crate::connectors::PreparedRequest;
use crate::domain::{Attempt, Effects, Operation, PaymentAggregate};
use crate::store::{BatchWriter, InsertOutcome};

struct PendingInsert {
    payment: Operation,
    /// Set if the insert also commits the lease of the first call.
    first_call: Option<(CallReservation, Option<PreparedRequest>)>,
    /// Set for an imported payment.
    attempt: Option<Box<Attempt>>,
}

#[derive(Clone, Copy, PartialEq)]
enum InsertResult {
    Inserted,
    /// The id or the reference already exists.
    Duplicate,
    /// The payment must be inserted without its lease, because its vendor may be paused.
    LeaseRejected,
}

type InsertEntry = Entry<PendingInsert, InsertResult>;

#[derive(Clone)]
pub struct Intake {
    batcher: Batcher<PendingInsert, InsertResult>,
    executor: Arc<CommandExecutor>,
    workers: Arc<WorkerPool>,
}

impl Intake {
    pub fn start(
        store: BatchWriter,
        executor: Arc<CommandExecutor>,
        workers: Arc<WorkerPool>,
        tasks: &mut BackgroundTasks,
    ) -> Self {
        let (batcher, receiver) = Batcher::new();
        tasks.spawn(Arc::new(BatchInserter { store, workers: workers.clone() }).run(receiver));
        Self { batcher, executor, workers }
    }

    /// Commits the payment of `aggregate`, with its first call leased if a permit is available. Returns `None` if its id
    /// or its reference already exists.
    pub async fn insert_payment(&self, aggregate: &PaymentAggregate) -> Result<Option<Operation>> {
        let reservation = self.workers.try_reserve_first_call(aggregate, (&aggregate.payment).into()).await;
        let mut with_lease = reservation.and_then(|reservation| {
            let mut leased = aggregate.clone();
            let request = self.executor.lease_call(&reservation.lease, &mut leased, &mut Effects::default()).ok()?;
            leased.payment.call()?;
            Some(PendingInsert { payment: leased.payment, first_call: Some((reservation, request)), attempt: None })
        });
        loop {
            let insert = with_lease.take().unwrap_or_else(|| PendingInsert {
                payment: aggregate.payment.clone(),
                first_call: None,
                attempt: None,
            });
            let payment = insert.payment.clone();
            match self.batcher.try_submit(insert).await? {
                InsertResult::LeaseRejected => {}
                result => return Ok((result == InsertResult::Inserted).then_some(payment)),
            }
        }
    }

    /// Commits an imported payment with its attempt. Returns false if its id or its reference already exists.
    pub async fn insert_import(&self, payment: &Operation, attempt: &Attempt) -> Result<bool> {
        let insert =
            PendingInsert { payment: payment.clone(), first_call: None, attempt: Some(attempt.clone().into()) };
        Ok(self.batcher.try_submit(insert).await? == InsertResult::Inserted)
    }
}

struct BatchInserter {
    store: BatchWriter,
    workers: Arc<WorkerPool>,
}

impl BatchInserter {
    async fn run(self: Arc<Self>, mut receiver: BatchReceiver<PendingInsert, InsertResult>) {
        loop {
            let batch = receiver.receive_batch().await;
            if receiver.run_write(self.clone().insert_batch(batch)).await.is_unavailable {
                send_results(receiver.take_queued(), Err(Error::Unavailable));
            }
        }
    }

    async fn insert_batch(self: Arc<Self>, mut batch: Vec<InsertEntry>) -> BatchOutcome<PendingInsert, InsertResult> {
        let (mut ids, mut outcome) = (HashSet::with_capacity(batch.len()), BatchOutcome::default());
        let duplicates: Vec<_> = batch.extract_if(.., |entry| !ids.insert(entry.item.payment.id())).collect();
        let mut splitter = BatchSplitter::new(batch);
        while let Some(mut part) = splitter.next_part() {
            let payments: Vec<_> =
                part.iter().map(|entry| (&entry.item.payment, entry.item.attempt.as_deref())).collect();
            match self.store.insert_payments(&payments).await.map_err(Error::from) {
                Ok(InsertOutcome::Inserted { duplicate_ids }) => {
                    let rejected = part.extract_if(.., |entry| duplicate_ids.contains(&entry.item.payment.id()));
                    send_results(rejected, Ok(InsertResult::Duplicate));
                    // Reply first, so that the callers' next requests are in transit during these calls.
                    let inserted: Vec<_> =
                        part.into_iter().map(|entry| entry.send_result(Ok(InsertResult::Inserted))).collect();
                    inserted.into_iter().for_each(|insert| self.spawn_first_call(insert));
                }
                Ok(InsertOutcome::VendorPaused) => {
                    self.workers.cluster.heartbeat_requested.notify_one();
                    send_results(
                        part.extract_if(.., |entry| entry.item.first_call.is_some()),
                        Ok(InsertResult::LeaseRejected),
                    );
                    splitter.retry_part(part);
                }
                Err(error) => {
                    let Some(mut failed) = splitter.split_failed_part(part, &error) else { continue };
                    for (reservation, _) in failed.iter_mut().filter_map(|entry| entry.item.first_call.take()) {
                        self.workers.spawn_calls(reservation, Err(error.clone()));
                    }
                    outcome.is_unavailable |= matches!(error, Error::Unavailable);
                    send_results(failed, Err(error));
                }
            }
        }
        // Last, so that each duplicate finds the first request with its id committed.
        send_results(duplicates, Ok(InsertResult::Duplicate));
        outcome
    }

    /// Once a lease is committed, its call is made even if the caller has disconnected.
    fn spawn_first_call(&self, PendingInsert { payment, first_call, .. }: PendingInsert) {
        let Some((reservation, request)) = first_call else { return self.workers.vendors.wake_dispatcher(&payment) };
        let aggregate = PaymentAggregate { payment, child: None };
        self.workers.spawn_calls(reservation, Ok(CommandResult { aggregate, has_changed: true, request }));
    }
}

fn send_results(entries: impl IntoIterator<Item = InsertEntry>, result: Result<InsertResult>) {
    entries.into_iter().for_each(|entry| _ = entry.send_result(result.clone()));
}

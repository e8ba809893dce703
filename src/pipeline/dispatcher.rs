//! Claims one vendor's due operations from the queue, one for each available permit, and starts their calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::dispatch_schedule::BacklogLevel;
use super::vendor_limiter::CallPermit;
use super::{
    ClusterState, Command, MAX_BATCH_SIZE, Pipeline, Result, TransitionWriter, VendorRuntime, WorkerPool, WriteRequest,
    run_hedged,
};
use crate::domain::PaymentAggregate;
use crate::domain::QueueClass::{self, Low, Normal, Polling, Started};
use crate::store::{Database, QueueStore, Store};
use crate::telemetry::traces;

/// Finds work for which no notification arrived.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// For a single replica that has scheduled no call.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);
const SHORT_BACKLOG_AGE: Duration = Duration::from_secs(1);
/// The number of permits that a claim holds when no work is expected.
const IDLE_CLAIM_SIZE: usize = 16;
/// Under a rate limit, a claim has the calls of this duration, which is how long a newer operation can wait behind it.
const MIN_CLAIM_INTERVAL: Duration = Duration::from_millis(10);
/// A backlog is claimed in parts, so that claiming, leasing and calling overlap.
const PIPELINE_STAGES: usize = 3;
/// The claims of one payment's operations are abandoned after this time, since they are about to expire.
const MAX_SEQUENCE_DURATION: Duration = Duration::from_secs(2);
const MAX_SEQUENCE_LENGTH: usize = 8;
/// One claim in this many serves polls first, and another gives an app's low priority the same share as other apps.
const FLOOR_PERIOD: u64 = 16;

/// Returns the class groups of the claim with this index. `Low` never precedes `Normal` within one app.
fn select_claim_order(claim_index: u64) -> &'static [&'static [QueueClass]] {
    match claim_index % FLOOR_PERIOD {
        7 => &[&[Polling], &[Started, Normal], &[Low]],
        14 => &[&[Normal, Low, Started], &[Polling]],
        // `Normal` and `Started` alternate, so that new and started operations cannot starve each other.
        index if index.is_multiple_of(2) => &[&[Normal, Started], &[Low], &[Polling]],
        _ => &[&[Started, Normal], &[Low], &[Polling]],
    }
}

pub(super) struct Dispatcher {
    vendor: Arc<VendorRuntime>,
    database: Database,
    queue: QueueStore,
    cluster: Arc<ClusterState>,
    workers: Arc<WorkerPool>,
    writer: TransitionWriter,
    stopping: CancellationToken,
    /// Each poll in flight holds a clone.
    poll_guard: Arc<()>,
}

impl Dispatcher {
    pub fn new(store: &Store, pipeline: &Pipeline, vendor: Arc<VendorRuntime>) -> Self {
        let (Store { database, queue, .. }, Pipeline { cluster, workers, writer, stopping, .. }) =
            (store.clone(), pipeline.clone());
        Self { vendor, database, queue, cluster, workers, writer, stopping, poll_guard: Arc::default() }
    }

    pub async fn run(self) {
        let (dispatcher, mut claim_duration) = (Arc::new(self), Duration::ZERO);
        for claim_index in 0..=u64::MAX {
            // A slow database needs larger claims to reach the rate limit.
            let permits = dispatcher.acquire_permits(MIN_CLAIM_INTERVAL.max(claim_duration * 2)).await;
            if permits.is_empty() {
                // The vendor is unavailable, or is at its concurrency limit while it recovers.
                tokio::time::sleep(POLL_INTERVAL / 50).await;
            } else if !dispatcher.stopping.is_cancelled()
                && let Ok(duration) = dispatcher.dispatch_operations(permits, claim_index).await
            {
                claim_duration = duration;
            } else {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            dispatcher.wait_for_due_work().await;
        }
    }

    /// Waits for one permit, then takes as many as are free and allowed within `claim_interval`.
    async fn acquire_permits(&self, claim_interval: Duration) -> Vec<CallPermit> {
        let VendorRuntime { connector, circuit, limiter, schedule, .. } = &*self.vendor;
        let first = limiter.acquire_permit().await;
        let backlog_size = if schedule.has_backlog() { connector.max_in_flight() / PIPELINE_STAGES } else { 0 };
        let allowed_count = circuit.get_concurrency_limit().saturating_sub(limiter.count_in_flight() - 1);
        let count = backlog_size
            .clamp(IDLE_CLAIM_SIZE, MAX_BATCH_SIZE)
            .min(allowed_count)
            .min(limiter.count_allowed_calls(claim_interval));
        [first].into_iter().chain(std::iter::from_fn(|| limiter.try_acquire_permit())).take(count).collect()
    }

    /// Returns the duration of the claim's queries.
    async fn dispatch_operations(self: &Arc<Self>, mut permits: Vec<CallPermit>, claim_index: u64) -> Result<Duration> {
        // Slow lookups must not take all permits.
        let can_poll = Arc::strong_count(&self.poll_guard) - 1 <= self.vendor.connector.max_in_flight() / 2;
        let class_groups: Vec<_> =
            select_claim_order(claim_index).iter().copied().filter(|group| can_poll || *group != [Polling]).collect();
        let started_at = Instant::now();
        let claimed =
            run_hedged(|| self.queue.claim_due_operations(self.vendor.name(), &class_groups, permits.len())).await?;
        let claim_duration = started_at.elapsed();
        let is_full = claimed.len() == permits.len();
        self.vendor.schedule.set_backlog(if is_full { self.classify_backlog(&claimed) } else { BacklogLevel::Empty });
        let sequences = group_by_payment(claimed);
        permits.truncate(sequences.len());
        for (sequence, permit) in sequences.into_iter().zip(permits) {
            self.vendor.limiter.consume_rate().await;
            if self.stopping.is_cancelled() {
                break;
            }
            let is_poll = sequence[0].operation().queue_entry().is_some_and(|(class, _)| class == Polling);
            let (dispatcher, poll_guard) = (self.clone(), is_poll.then(|| self.poll_guard.clone()));
            tokio::spawn(async move {
                dispatcher.run_sequence(sequence).await;
                drop((permit, poll_guard));
            });
        }
        Ok(claim_duration)
    }

    /// A new operation waits only for a backlog that is about to end. Behind a rate limit or polls, the queue serves it
    /// sooner.
    fn classify_backlog(&self, claimed: &[PaymentAggregate]) -> BacklogLevel {
        let (now, mut entries) =
            (self.database.now(), claimed.iter().filter_map(|aggregate| aggregate.operation().queue_entry()));
        let is_recent =
            entries.all(|(class, due_at)| class != Polling && now.duration_since(due_at) < SHORT_BACKLOG_AGE);
        if is_recent && !self.vendor.limiter.has_rate_limit() { BacklogLevel::Short } else { BacklogLevel::Long }
    }

    /// The commits of one payment are serial, so its operations share one permit instead of idling with one each.
    async fn run_sequence(&self, sequence: Vec<PaymentAggregate>) {
        let started_at = Instant::now();
        for (index, aggregate) in sequence.into_iter().enumerate() {
            if index > 0 {
                self.vendor.limiter.consume_rate().await;
                if started_at.elapsed() > MAX_SEQUENCE_DURATION
                    || !self.vendor.circuit.is_available()
                    || self.stopping.is_cancelled()
                {
                    return;
                }
            }
            let operation = aggregate.operation();
            let queue_time = self.database.now().duration_since(operation.updated_at());
            traces::record_wait("queued", queue_time, operation.intent.traceparent.as_deref());
            let reservation = self.workers.create_reservation(self.vendor.name(), operation.into(), None);
            let request = WriteRequest::new(
                operation.into(),
                (index == 0).then_some(aggregate),
                Command::Lease(reservation.lease.clone()),
            );
            self.workers.run_calls(reservation, self.writer.commit(request).await).await;
        }
    }

    async fn wait_for_due_work(&self) {
        let VendorRuntime { circuit, schedule, .. } = &*self.vendor;
        let is_idle = self.cluster.read_snapshot(|cluster| cluster.replica_count == 1)
            && !schedule.has_calls_after(self.database.now());
        let interval = if is_idle { IDLE_POLL_INTERVAL } else { POLL_INTERVAL };
        let poll_at = self.database.now() + interval;
        while !(schedule.has_backlog() && circuit.is_available()) {
            let now = self.database.now();
            if !schedule.wait_for_change(now, poll_at.duration_since(now).min(interval)).await {
                break;
            }
        }
        schedule.clear_elapsed_wakeup(self.database.now());
    }
}

/// Keeps the order of `claimed`. A sequence is short, so that a payment's refunds still overlap at a slow vendor.
fn group_by_payment(claimed: Vec<PaymentAggregate>) -> Vec<Vec<PaymentAggregate>> {
    let (mut sequences, mut indexes) = (Vec::<Vec<_>>::with_capacity(claimed.len()), HashMap::new());
    for aggregate in claimed {
        let index = indexes.entry(aggregate.payment.id()).or_insert(sequences.len());
        match sequences.get_mut(*index).filter(|sequence| sequence.len() < MAX_SEQUENCE_LENGTH) {
            Some(sequence) => sequence.push(aggregate),
            None => {
                *index = sequences.len();
                sequences.push(vec![aggregate]);
            }
        }
    }
    sequences
}

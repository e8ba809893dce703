//! Delivers events to one leased endpoint, until none is due or the endpoint is throttled.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::context::{BATCH_INTERVAL, DeliveryContext, POLL_INTERVAL};
use super::sender::{DeliveryResponse, EndpointSender};
use super::throttle::{EndpointThrottle, MAX_IN_FLIGHT};
use crate::domain::{AlertKind, Subject};
use crate::pipeline::{Error, Result, lock};
use crate::store::{Delivery, EventId, EventPage, Lease, Progress, StoredEvent};

/// The maximum number of events that one query reads.
const READ_BATCH_SIZE: u32 = 256;
/// Workers read smaller batches if that many would otherwise be in memory.
const MAX_TOTAL_BATCH_SIZE: u32 = 4096;
const SAVE_INTERVAL: Duration = Duration::from_millis(250);
const ALERT_MESSAGE: &str =
    "Every attempt to deliver an event to a webhook endpoint failed. Fix the receiver, then request a redelivery.";

/// An event that is queued or in flight.
struct PendingDelivery {
    event: StoredEvent,
    /// The number of previous attempts, if the event has a row in `webhook_retries`.
    attempt_count: Option<i32>,
}

impl PendingDelivery {
    /// Exhausting the retries of such an event opens no alert, because each alert could then cause another.
    fn is_endpoint_failing_alert(&self) -> bool {
        matches!(&self.event.event.subject, Subject::Alert(alert) if alert.kind == AlertKind::EndpointFailing)
    }
}

pub struct DeliveryWorker {
    context: Arc<DeliveryContext>,
    lease: Lease,
    /// False after the lease is lost or the endpoint has changed.
    is_lease_valid: bool,
    sender: Arc<EndpointSender>,
    throttle: EndpointThrottle,
    has_alert: bool,

    queue: VecDeque<PendingDelivery>,
    in_flight: JoinSet<(PendingDelivery, (Delivery, DeliveryResponse))>,
    /// The id of the last event read from the feed.
    read_cursor: EventId,
    /// The feed events that have no result yet. The saved cursor stays before the first of them, while later events
    /// continue to be delivered.
    unattempted_ids: BTreeSet<EventId>,
    /// The events whose retry rows were read and whose results are not saved yet.
    retrying_ids: BTreeSet<EventId>,
    unsaved_deliveries: Vec<Delivery>,
    unsaved_retry_indexes: Vec<usize>,

    next_feed_read_at: Instant,
    next_retry_read_at: Instant,
    next_save_at: Instant,
}

impl DeliveryWorker {
    pub fn new(context: Arc<DeliveryContext>, lease: Lease) -> Self {
        let now = Instant::now();
        lock(&context.leases).insert(lease.key());
        Self {
            is_lease_valid: true,
            sender: Arc::new(EndpointSender::new(context.clone(), &lease.endpoint)),
            throttle: EndpointThrottle::new(lease.endpoint.consecutive_failures, &context.settings.schedule),
            has_alert: lease.endpoint.has_alert,
            queue: VecDeque::new(),
            in_flight: JoinSet::new(),
            read_cursor: lease.cursor,
            unattempted_ids: BTreeSet::new(),
            retrying_ids: BTreeSet::new(),
            unsaved_deliveries: Vec::new(),
            unsaved_retry_indexes: Vec::new(),
            next_feed_read_at: now,
            next_retry_read_at: now,
            next_save_at: now + SAVE_INTERVAL,
            context,
            lease,
        }
    }

    /// After an error the lease expires, and the next lease holder resumes from the saved progress.
    pub async fn run(mut self) -> Result<()> {
        loop {
            if self.get_concurrency_limit() > self.in_flight.len() {
                self.fill_queue().await?;
                self.spawn_deliveries();
            }
            match timeout(BATCH_INTERVAL, self.in_flight.join_next()).await {
                Ok(None) => return self.save_progress(true).await,
                Ok(Some(joined)) => {
                    let (pending, (delivery, response)) = joined.or(Err(Error::Internal))?;
                    self.record_result(&pending, delivery, &response);
                }
                Err(_elapsed) => {}
            }
            // A change of the alert is saved immediately. Otherwise the next success could clear it before it is
            // stored.
            if self.has_alert != self.lease.endpoint.has_alert || Instant::now() >= self.next_save_at {
                self.save_progress(false).await?;
            }
        }
    }

    fn get_concurrency_limit(&self) -> usize {
        let is_active = self.is_lease_valid && !self.context.stopping.is_cancelled();
        if is_active { self.throttle.get_concurrency_limit(self.context.store.now()) } else { 0 }
    }

    /// Refills `queue` from the due retries and the feed. After a source returns fewer than `limit` events, its next
    /// query is delayed.
    async fn fill_queue(&mut self) -> Result<()> {
        let batch_size = (MAX_TOTAL_BATCH_SIZE / lock(&self.context.leases).len() as u32).clamp(1, READ_BATCH_SIZE);
        if self.queue.len() >= MAX_IN_FLIGHT.min(batch_size as usize) {
            return Ok(());
        }
        let (now, store, endpoint) = (Instant::now(), &self.context.store, &self.lease.endpoint);
        let limit = if self.throttle.is_down() { 1 } else { batch_size };
        if now >= self.next_retry_read_at {
            let excluded_ids = Vec::from_iter(self.retrying_ids.iter().copied());
            let due_retries = self
                .context
                .run_query(store.webhook_leases.load_due_retries(endpoint.id, &excluded_ids, limit))
                .await?;
            self.next_retry_read_at = if due_retries.len() < limit as usize { now + POLL_INTERVAL } else { now };
            self.retrying_ids.extend(due_retries.iter().map(|(event, _)| event.id));
            self.queue.extend(
                due_retries
                    .into_iter()
                    .map(|(event, attempt_count)| PendingDelivery { event, attempt_count: Some(attempt_count) }),
            );
        }
        if now >= self.next_feed_read_at {
            let EventPage { page, cursor } = self
                .context
                .run_query(store.events.list_events(&endpoint.to_event_filter(), self.read_cursor, limit))
                .await?;
            self.next_feed_read_at = if page.has_more { now } else { now + BATCH_INTERVAL };
            self.read_cursor = cursor;
            self.unattempted_ids.extend(page.items.iter().map(|event| event.id));
            self.queue.extend(page.items.into_iter().map(|event| PendingDelivery { event, attempt_count: None }));
        }
        Ok(())
    }

    fn spawn_deliveries(&mut self) {
        if self.throttle.is_down() && self.throttle.prefers_new_event() {
            self.queue.make_contiguous().sort_by_key(|pending| pending.attempt_count.is_some());
        }
        let free_slot_count = self.get_concurrency_limit().saturating_sub(self.in_flight.len());
        for pending in self.queue.drain(..free_slot_count.min(self.queue.len())) {
            let sender = self.sender.clone();
            self.in_flight.spawn(async move {
                let result = sender.deliver_event(&pending.event, pending.attempt_count.unwrap_or(0) + 1).await;
                (pending, result)
            });
        }
    }

    fn record_result(&mut self, pending: &PendingDelivery, delivery: Delivery, response: &DeliveryResponse) {
        self.throttle.record_response(response, self.context.store.now());
        if delivery.error.is_none() {
            self.has_alert = false;
        } else if delivery.has_exhausted_retries() && !pending.is_endpoint_failing_alert() {
            self.has_alert = true;
        }
        if pending.attempt_count.is_some() {
            self.unsaved_retry_indexes.push(self.unsaved_deliveries.len());
        } else {
            self.unattempted_ids.remove(&delivery.event_id);
        }
        self.unsaved_deliveries.push(delivery);
    }

    async fn save_progress(&mut self, releases_lease: bool) -> Result<()> {
        let store = &self.context.store;
        let progress = Progress {
            deliveries: &self.unsaved_deliveries,
            retry_indexes: &self.unsaved_retry_indexes,
            cursor: self.unattempted_ids.first().map_or(self.read_cursor, |first| EventId(first.0 - 1)),
            consecutive_failures: self.throttle.consecutive_failures,
            alert: self.has_alert.then_some(ALERT_MESSAGE),
            release_at: releases_lease.then(|| self.throttle.get_resume_time().max(store.now())),
        };
        self.is_lease_valid = self.context.run_query(store.webhook_leases.save_progress(&self.lease, progress)).await?;
        self.lease.endpoint.has_alert = self.has_alert;
        for index in self.unsaved_retry_indexes.drain(..) {
            self.retrying_ids.remove(&self.unsaved_deliveries[index].event_id);
        }
        self.unsaved_deliveries.clear();
        self.next_save_at = Instant::now() + SAVE_INTERVAL;
        Ok(())
    }
}

impl Drop for DeliveryWorker {
    fn drop(&mut self) {
        lock(&self.context.leases).remove(&self.lease.key());
    }
}

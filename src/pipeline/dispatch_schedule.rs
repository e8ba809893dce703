//! Tracks when one vendor has due work in the queue.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::lock;
use crate::domain::Timestamp;

/// Whether due work is waiting in the queue. New operations must not overtake it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BacklogLevel {
    Empty,
    /// The dispatcher is slightly behind. New operations wait for it briefly, because otherwise one burst would send
    /// all later operations through the queue, which costs more.
    Short,
    Long,
}

pub struct DispatchSchedule {
    backlog: watch::Sender<BacklogLevel>,
    /// The earliest and the latest due time of the calls that this replica has scheduled.
    earliest_due_at: Mutex<Option<Timestamp>>,
    latest_due_micros: AtomicI64,
    changed: Notify,
}

impl Default for DispatchSchedule {
    fn default() -> Self {
        let (earliest_due_at, latest_due_micros, changed) = Default::default();
        // The level is unknown until the dispatcher has read the queue.
        Self { backlog: watch::Sender::new(BacklogLevel::Long), earliest_due_at, latest_due_micros, changed }
    }
}

impl DispatchSchedule {
    pub(super) fn has_backlog(&self) -> bool {
        *self.backlog.borrow() != BacklogLevel::Empty
    }

    pub(super) fn set_backlog(&self, level: BacklogLevel) {
        self.backlog.send_if_modified(|current| std::mem::replace(current, level) != level);
    }

    /// Waits while the backlog is short, and returns whether it is then empty.
    pub(super) async fn wait_for_short_backlog(&self) -> bool {
        let mut backlog = self.backlog.subscribe();
        backlog.wait_for(|level| *level != BacklogLevel::Short).await.is_ok_and(|level| *level == BacklogLevel::Empty)
    }

    /// Makes the dispatcher read the queue at `due_at` instead of at its next poll.
    pub fn wake_at(&self, due_at: Timestamp) {
        self.latest_due_micros.fetch_max(due_at.0, Relaxed);
        let mut earliest_due_at = lock(&self.earliest_due_at);
        if earliest_due_at.is_none_or(|earliest| due_at < earliest) {
            *earliest_due_at = Some(due_at);
            self.changed.notify_one();
        }
    }

    /// For a vendor that has become available, since work may have accumulated.
    pub(super) fn resume_dispatch(&self) {
        self.set_backlog(BacklogLevel::Long);
        self.changed.notify_one();
    }

    pub(super) fn has_calls_after(&self, time: Timestamp) -> bool {
        Timestamp(self.latest_due_micros.load(Relaxed)) > time
    }

    /// Waits until the earliest due time, or for `timeout`. Returns true if the schedule changed first.
    pub(super) async fn wait_for_change(&self, now: Timestamp, timeout: Duration) -> bool {
        let delay = lock(&self.earliest_due_at).map_or(timeout, |due_at| due_at.duration_since(now).min(timeout));
        !delay.is_zero() && tokio::time::timeout(delay, self.changed.notified()).await.is_ok()
    }

    pub(super) fn clear_elapsed_wakeup(&self, now: Timestamp) {
        lock(&self.earliest_due_at).take_if(|due_at| *due_at <= now);
    }
}

//! Group commit. A batch is whatever was queued while the previous one ran, so no timer delays a waiting caller.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

use super::stalls::{STALL_TIMEOUT, run_hedged};
use super::{BackgroundTasks, Error, Result};

const QUEUE_CAPACITY: usize = 8192;
pub const MAX_BATCH_SIZE: usize = 512;
/// Under load, items that have no waiting caller accumulate for this long so that they share a commit.
const LINGER: Duration = Duration::from_millis(10);

/// Each stalled batch holds a database connection.
const MAX_STALLED_BATCHES: usize = 2;

/// The sending half of a batch queue.
pub struct Batcher<In, Out> {
    queue: mpsc::Sender<Entry<In, Out>>,
    flush_requested: Arc<Notify>,
}

pub(super) struct BatchReceiver<In, Out> {
    queue: mpsc::Receiver<Entry<In, Out>>,
    sender: Batcher<In, Out>,
    stall_permits: Arc<Semaphore>,
}

/// The remaining work after a batch.
pub(super) struct BatchOutcome<In, Out> {
    pub retries: Vec<Entry<In, Out>>,
    /// If set, the queued entries should fail immediately, instead of one batch at a time.
    pub is_unavailable: bool,
}

impl<In, Out> Default for BatchOutcome<In, Out> {
    fn default() -> Self {
        Self { retries: Vec::new(), is_unavailable: false }
    }
}

pub(super) struct Entry<In, Out> {
    pub item: In,
    reply: Option<oneshot::Sender<Result<Out>>>,
}

impl<In, Out> Entry<In, Out> {
    /// Sends `result` to the caller, if it is still waiting, and returns the item.
    pub fn send_result(self, result: Result<Out>) -> In {
        let _ = self.reply.map(|reply| reply.send(result));
        self.item
    }
}

impl<In, Out> Clone for Batcher<In, Out> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), flush_requested: self.flush_requested.clone() }
    }
}

impl<In: Send + 'static, Out: Send + 'static> Batcher<In, Out> {
    pub(super) fn new() -> (Self, BatchReceiver<In, Out>) {
        let (sender, queue) = mpsc::channel(QUEUE_CAPACITY);
        let sender = Self { queue: sender, flush_requested: Arc::default() };
        (sender.clone(), BatchReceiver { queue, sender, stall_permits: Arc::new(Semaphore::new(MAX_STALLED_BATCHES)) })
    }

    /// Starts a queue whose batches are passed to `read`, which returns one result for each item.
    pub fn start_reader<F>(tasks: &mut BackgroundTasks, read: impl Fn(Vec<In>) -> F + Send + Sync + 'static) -> Self
    where
        In: Clone + Sync,
        F: Future<Output = Result<Vec<Result<Out>>>> + Send,
    {
        let (batcher, mut receiver) = Self::new();
        tasks.spawn(async move {
            loop {
                let mut entries = receiver.receive_batch().await;
                let items: Vec<_> = entries.iter().map(|entry| entry.item.clone()).collect();
                let results = AssertUnwindSafe(run_hedged(|| read(items.clone()))).catch_unwind().await;
                match results.unwrap_or(Err(Error::Internal)) {
                    Ok(results) => {
                        entries.into_iter().zip(results).for_each(|(entry, result)| _ = entry.send_result(result))
                    }
                    Err(error) => {
                        entries.extend(
                            matches!(error, Error::Unavailable).then(|| receiver.take_queued()).into_iter().flatten(),
                        );
                        entries.into_iter().for_each(|entry| _ = entry.send_result(Err(error.clone())));
                    }
                }
            }
        });
        batcher
    }

    /// For external requests: fails with `Overloaded` if the queue is full.
    pub async fn try_submit(&self, item: In) -> Result<Out> {
        let (reply, result) = oneshot::channel();
        self.queue.try_send(Entry { item, reply: Some(reply) }).map_err(|_| Error::Overloaded)?;
        self.wait_for_result(result).await
    }

    /// For internal work: waits for capacity if the queue is full.
    pub async fn submit(&self, item: In) -> Result<Out> {
        let (reply, result) = oneshot::channel();
        // If the channel is closed, `reply` is dropped, and `wait_for_result` reports that.
        let _ = self.queue.send(Entry { item, reply: Some(reply) }).await;
        self.wait_for_result(result).await
    }

    async fn wait_for_result(&self, result: oneshot::Receiver<Result<Out>>) -> Result<Out> {
        self.flush();
        result.await.unwrap_or(Err(Error::Unavailable))
    }

    /// For internal work whose result is not needed.
    pub async fn enqueue(&self, item: In) {
        let _ = self.queue.send(Entry { item, reply: None }).await;
    }

    /// Ends the linger period.
    pub fn flush(&self) {
        self.flush_requested.notify_one();
    }
}

impl<In: Send + 'static, Out: Send + 'static> BatchReceiver<In, Out> {
    pub async fn receive_batch(&mut self) -> Vec<Entry<In, Out>> {
        let mut entries = Vec::new();
        self.extend_batch(&mut entries).await;
        entries
    }

    /// Appends queued entries to `entries`. Waits only if `entries` is empty.
    pub(super) async fn extend_batch(&mut self, entries: &mut Vec<Entry<In, Out>>) {
        if entries.len() < QUEUE_CAPACITY && (entries.is_empty() || !self.queue.is_empty()) {
            self.queue.recv_many(entries, MAX_BATCH_SIZE).await;
        }
    }

    /// Lets the next batch grow for [`LINGER`], unless a flush is requested.
    pub(super) async fn linger(&self) {
        if self.queue.len() < MAX_BATCH_SIZE / 2 {
            let _ = tokio::time::timeout(LINGER, self.sender.flush_requested.notified()).await;
        }
    }

    pub fn take_queued(&mut self) -> Vec<Entry<In, Out>> {
        let queued_count = self.queue.len();
        std::iter::from_fn(|| self.queue.try_recv().ok()).take(queued_count).collect()
    }

    /// Waits for `write`. If it stalls, it continues in its own task so that the next batch can use another connection.
    /// A panic fails only this batch.
    pub async fn run_write(
        &self,
        write: impl Future<Output = BatchOutcome<In, Out>> + Send + 'static,
    ) -> BatchOutcome<In, Out> {
        let mut write = Box::pin(AssertUnwindSafe(write).catch_unwind().map(Result::unwrap_or_default));
        let stalled = async {
            tokio::time::sleep(STALL_TIMEOUT).await;
            self.stall_permits.clone().acquire_owned().await
        };
        let permit = tokio::select! {
            biased;
            outcome = &mut write => return outcome,
            permit = stalled => permit,
        };
        let sender = self.sender.clone();
        tokio::spawn(async move {
            let retries = write.await.retries;
            drop(permit);
            for entry in retries {
                let _ = sender.queue.send(entry).await;
            }
        });
        BatchOutcome::default()
    }
}

/// The parts of a batch that remain to be written. Bisects a failed part, so that one invalid item fails alone.
pub(super) struct BatchSplitter<T>(Vec<Vec<T>>);

impl<T> BatchSplitter<T> {
    pub fn new(batch: Vec<T>) -> Self {
        Self(vec![batch])
    }

    pub fn next_part(&mut self) -> Option<Vec<T>> {
        std::iter::from_fn(|| self.0.pop()).find(|part| !part.is_empty())
    }

    pub fn retry_part(&mut self, part: Vec<T>) {
        self.0.push(part);
    }

    /// Queues the halves of `part` if one of its items may have caused `error`. Otherwise returns it as failed.
    pub fn split_failed_part(&mut self, mut part: Vec<T>, error: &Error) -> Option<Vec<T>> {
        if part.len() == 1 || matches!(error, Error::Unavailable) {
            return Some(part);
        }
        self.0.extend([part.split_off(part.len() / 2), part]);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_invalid_item_fails_alone_and_order_is_kept() {
        let (mut splitter, mut written, mut failed) = (BatchSplitter::new((0..9).collect()), Vec::new(), Vec::new());
        while let Some(part) = splitter.next_part() {
            if part.contains(&5) {
                failed.extend(splitter.split_failed_part(part, &Error::Internal));
            } else {
                written.extend(part);
            }
        }
        assert_eq!((written, failed), (vec![0, 1, 2, 3, 4, 6, 7, 8], vec![vec![5]]));
        assert_eq!(splitter.split_failed_part(vec![1, 2], &Error::Unavailable), Some(vec![1, 2]));
    }
}

//! Inserts a queue row for each operation whose send is still in flight, so that its lease can expire.

use std::time::Duration;

use super::{Job, Progress};
use crate::pipeline::Result;
use crate::store::{QueueStore, Store};

/// Most sends complete before this age. Twice `MIN_SEND_AGE` is within the shortest lease duration.
const MIN_SEND_AGE: Duration = Duration::from_millis(900);

pub(super) struct InFlightEnqueuer {
    queue: QueueStore,
}

impl InFlightEnqueuer {
    pub fn new(store: &Store) -> Self {
        Self { queue: store.queue.clone() }
    }
}

impl Job for InFlightEnqueuer {
    fn interval(&self) -> Duration {
        MIN_SEND_AGE
    }

    async fn run_once(&mut self) -> Result<Progress> {
        self.queue.enqueue_in_flight_batches(MIN_SEND_AGE).await?;
        Ok(Progress::Idle)
    }
}

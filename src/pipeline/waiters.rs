//! Delivers new versions of operations to the requests that wait for them.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::{Notify, watch};

use super::lock;
use crate::domain::{Operation, OperationId};

#[derive(Default)]
pub struct Waiters {
    /// The newest known version of each operation that has a subscription.
    channels: Mutex<HashMap<OperationId, watch::Sender<Option<Operation>>>>,
    /// Signals that another replica may have changed one of these operations.
    pub poll_requested: Notify,
}

impl Waiters {
    /// Subscribe before reading or creating the operation, so that no commit is missed.
    pub fn subscribe(&self, id: OperationId) -> Subscription<'_> {
        let receiver = lock(&self.channels).entry(id).or_default().subscribe();
        Subscription { waiters: self, id, receiver }
    }

    /// Wakes the subscribers only if `operation` is final or has a next action.
    pub fn publish_operation(&self, operation: &Operation) {
        if let Some(channel) = lock(&self.channels).get(&operation.id()) {
            channel.send_if_modified(|latest| {
                if latest.as_ref().is_none_or(|latest| latest.version() < operation.version()) {
                    *latest = Some(operation.clone());
                }
                operation.is_actionable()
            });
        }
    }

    pub(super) fn has_subscriptions(&self) -> bool {
        !lock(&self.channels).is_empty()
    }

    pub fn list_known_versions(&self) -> Vec<(OperationId, u32)> {
        let channels = lock(&self.channels);
        channels.iter().map(|(id, latest)| (*id, latest.borrow().as_ref().map_or(0, Operation::version))).collect()
    }
}

pub struct Subscription<'a> {
    waiters: &'a Waiters,
    id: OperationId,
    receiver: watch::Receiver<Option<Operation>>,
}

impl Subscription<'_> {
    /// Waits for a version that is final or has a next action, and satisfies `condition`.
    pub async fn wait_until(&mut self, condition: impl Fn(&Operation) -> bool) -> Option<Operation> {
        let is_ready = |latest: &Option<Operation>| {
            latest.as_ref().is_some_and(|operation| operation.is_actionable() && condition(operation))
        };
        self.receiver.wait_for(is_ready).await.ok()?.clone()
    }

    pub fn get_latest(&self) -> Option<Operation> {
        self.receiver.borrow().clone()
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut channels = lock(&self.waiters.channels);
        // Dropped under the lock, so that the last of two subscriptions sees that the channel is closed.
        self.receiver = watch::channel(None).1;
        if channels.get(&self.id).is_some_and(watch::Sender::is_closed) {
            channels.remove(&self.id);
        }
    }
}

//! `Prefer: wait`: delays a response until its operation is final or has a next action.

use std::time::Duration;

use super::Admission;
use crate::domain::{Input, Operation, OperationId};
use crate::pipeline::{Command, Pipeline, Subscription, WriteRequest};

/// A request's preference to wait.
#[derive(Clone)]
pub struct Wait {
    pub timeout: Duration,
    /// `None` for an internal caller, which has no limit on waiters.
    pub admission: Option<Admission>,
}

pub(super) struct ResultWaiter<'a> {
    pipeline: &'a Pipeline,
    /// `None` if the request does not wait.
    subscription: Option<(Subscription<'a>, Wait)>,
}

impl<'a> ResultWaiter<'a> {
    /// Create it before reading or creating the operation, so that no commit is missed.
    pub fn new(pipeline: &'a Pipeline, id: OperationId, wait: Option<Wait>) -> Self {
        let subscription = wait.map(|wait| (pipeline.waiters.subscribe(id), wait));
        if subscription.is_some() {
            pipeline.writer.flush();
        }
        Self { pipeline, subscription }
    }

    /// Returns the latest version at the timeout or at shutdown, and `current` if the caller has too many waiters.
    pub async fn wait_for_result(self, current: Operation) -> Operation {
        if current.is_actionable() { current } else { self.wait_for_update(current, false).await }
    }

    /// Like [`Self::wait_for_result`], but a pending customer action counts only after a new lookup has confirmed it.
    pub async fn wait_for_fresh_result(self, current: Operation) -> Operation {
        if current.is_waiting_for_customer() {
            self.wait_for_update(current, true).await
        } else {
            self.wait_for_result(current).await
        }
    }

    async fn wait_for_update(self, current: Operation, needs_lookup: bool) -> Operation {
        let Self { pipeline, subscription: Some((mut subscription, wait)) } = self else { return current };
        if wait.admission.is_some_and(|admission| !admission.try_start_waiting(&current)) {
            return current;
        }
        pipeline.waiters.publish_operation(&current);
        let update = async {
            if needs_lookup {
                Box::pin(wait_for_lookup(pipeline, &mut subscription)).await
            } else {
                subscription.wait_until(|_| true).await
            }
        };
        let _ = tokio::time::timeout(wait.timeout, pipeline.stopping.run_until_cancelled(update)).await;
        subscription.get_latest().unwrap_or(current)
    }
}

async fn wait_for_lookup(pipeline: &Pipeline, subscription: &mut Subscription<'_>) -> Option<Operation> {
    // A lookup that is already in flight may have read the status before the customer acted.
    let idle = subscription.wait_until(|operation| operation.call().is_none()).await?;
    let refresh = pipeline.writer.try_commit(WriteRequest::for_operation(&idle, Command::Apply(Input::Refresh)));
    let refreshed = refresh.await.ok()?.aggregate.into_operation();
    let is_available = pipeline.vendors.get(refreshed.vendor()).is_none_or(|vendor| vendor.circuit.is_available());
    let will_look_up = is_available && (refreshed.next_call().is_some() || refreshed.call().is_some());
    let is_fresh = |operation: &Operation| {
        let has_looked_up = operation.attempt_count() > idle.attempt_count() && operation.call().is_none();
        !operation.is_waiting_for_customer() || has_looked_up || !will_look_up
    };
    subscription.wait_until(is_fresh).await
}

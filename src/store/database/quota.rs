//! Limits the pooled connections of each kind of work, so that the rest stay available to the write path.
//!
//! A quota applies to every query of the task that has activated it. The batch writers, the dispatchers and the jobs
//! run in tasks of their own, which have none.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::store::{Error, Result};

const PERMIT_TIMEOUT: Duration = Duration::from_secs(10);

tokio::task_local! {
    static ACTIVE_QUOTA: OnceCell<ConnectionQuota>;
}

/// Its own limit, followed by the limits of its ancestors.
#[derive(Clone)]
pub struct ConnectionQuota(Arc<[Arc<Semaphore>]>);

impl ConnectionQuota {
    fn new(limit: u32) -> Self {
        Self(Arc::default()).subdivide(limit)
    }

    /// Returns a quota of `limit` connections that also count against this one.
    fn subdivide(&self, limit: u32) -> Self {
        let own = Arc::new(Semaphore::new(limit.max(1) as usize));
        Self([own].into_iter().chain(self.0.iter().cloned()).collect())
    }

    /// Runs `work` under this quota.
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        ACTIVE_QUOTA.scope(self.clone().into(), work)
    }

    /// Runs `work`, which can call [`Self::activate`] once it knows its quota.
    pub fn run_deferred<F: Future>(work: F) -> impl Future<Output = F::Output> {
        ACTIVE_QUOTA.scope(OnceCell::new(), work)
    }

    pub fn activate(&self) {
        let _ = ACTIVE_QUOTA.try_with(|active| active.set(self.clone()));
    }

    pub fn get_active() -> Option<Self> {
        ACTIVE_QUOTA.try_with(|active| active.get().cloned()).ok().flatten()
    }

    /// The longest that [`Self::acquire_permits`] can wait in the current task.
    pub(super) fn get_max_wait() -> Duration {
        Self::get_active().map_or(Duration::ZERO, |_| PERMIT_TIMEOUT)
    }

    /// Waits until the active quota, if there is one, allows another connection.
    pub(super) async fn acquire_permits() -> Result<Vec<OwnedSemaphorePermit>> {
        let Some(quota) = Self::get_active() else { return Ok(Vec::new()) };
        let acquire_all = async {
            let mut permits = Vec::new();
            for semaphore in quota.0.iter() {
                permits.extend(semaphore.clone().acquire_owned().await);
            }
            permits
        };
        let permits = tokio::time::timeout(PERMIT_TIMEOUT, acquire_all).await;
        permits.map_err(|_| Error::Timeout(format!("the caller's connection quota was in use for {PERMIT_TIMEOUT:?}")))
    }
}

/// The division of the pool. With the default of 11 pooled connections, at least 4 remain for the write path.
#[derive(Clone)]
pub struct ConnectionQuotas {
    pub operators: ConnectionQuota,
    pub vendor_webhooks: ConnectionQuota,
    pub deliveries: ConnectionQuota,
    readers: ConnectionQuota,
    per_reader_limit: u32,
}

impl ConnectionQuotas {
    pub(super) fn new(pool_size: u32) -> Self {
        let (shared, quarter, fifth) = (ConnectionQuota::new(pool_size / 2), pool_size.div_ceil(4), pool_size / 5);
        Self {
            operators: ConnectionQuota::new(fifth),
            vendor_webhooks: shared.subdivide(quarter),
            deliveries: shared.subdivide(fifth),
            readers: shared.subdivide(quarter),
            per_reader_limit: quarter / 2,
        }
    }

    /// Returns a new quota for one app or viewer.
    pub fn create_reader_quota(&self) -> ConnectionQuota {
        self.readers.subdivide(self.per_reader_limit)
    }
}

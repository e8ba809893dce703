//! The state that the dispatcher shares with its workers.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::WebhookSettings;
use super::sender::WebhookClient;
use crate::pipeline::Result;
use crate::store::{self, LeaseKey, Store};

/// The maximum delay before a due retry, or an event whose notification was missed, is read.
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Under load, events accumulate for this time, so that they are read and logged in batches. A single event on an idle
/// replica is not delayed.
pub const BATCH_INTERVAL: Duration = Duration::from_millis(100);
/// The workers queue for this many permits with no timeout, before they wait for their connection quota.
const MAX_CONCURRENT_QUERIES: usize = 4;

pub struct DeliveryContext {
    pub store: Store,
    pub settings: WebhookSettings,
    pub client: WebhookClient,
    pub stopping: CancellationToken,
    /// The leases of the running workers.
    pub leases: Mutex<HashSet<LeaseKey>>,
    query_permits: Semaphore,
}

impl DeliveryContext {
    pub fn new(store: Store, settings: WebhookSettings, stopping: CancellationToken) -> reqwest::Result<Self> {
        let client = WebhookClient::new(&settings)?;
        Ok(Self {
            store,
            settings,
            client,
            stopping,
            leases: Mutex::default(),
            query_permits: Semaphore::new(MAX_CONCURRENT_QUERIES),
        })
    }

    /// Runs `query` after acquiring one of the `MAX_CONCURRENT_QUERIES` permits.
    pub async fn run_query<T>(&self, query: impl Future<Output = store::Result<T>>) -> Result<T> {
        let _permit = self.query_permits.acquire().await;
        Ok(self.store.database.quotas().deliveries.run(query).await?)
    }
}

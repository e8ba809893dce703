//! `LISTEN` and `NOTIFY` between replicas. A notification only reduces latency: polling finds the same work.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{Executor, PgConnection, query};
use tokio::time::timeout;
use uuid::Uuid;

use super::{Database, RESPONSE_TIMEOUT};
use crate::domain::string_enum;
use crate::store::{Error, Result};

/// The channel of the SQL function `send_notifications`.
const CHANNEL: &str = "payonce";
/// Shorter than the time after which a firewall drops an idle connection.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);

string_enum! {
    /// A call is due; events were committed; a vendor was paused or resumed, or its circuit breaker changed state.
    pub enum Notification { WorkDue, EventsCommitted, VendorsChanged }
}

/// Builds the payloads that a write passes to `send_notifications`.
pub(in crate::store) struct Notifier {
    is_enabled: bool,
    replica_id: OnceLock<String>,
    is_only_replica: AtomicBool,
}

impl Notifier {
    pub(super) fn new(is_enabled: bool) -> Self {
        Self { is_enabled, replica_id: OnceLock::new(), is_only_replica: false.into() }
    }

    pub fn set_membership(&self, replica_id: Uuid, replica_count: i64) {
        self.replica_id.get_or_init(|| replica_id.to_string());
        self.is_only_replica.store(replica_count == 1, Relaxed);
    }

    /// Returns no payloads if no other replica is listening.
    pub fn build_payloads(&self, notifications: impl IntoIterator<Item = Notification>) -> Vec<String> {
        if !self.is_enabled || self.is_only_replica.load(Relaxed) {
            return Vec::new();
        }
        notifications.into_iter().map(|notification| format!("{notification} {}", self.get_replica_id())).collect()
    }

    /// The notification is delivered when `transaction` commits.
    pub async fn send_notification(&self, transaction: &mut PgConnection, notification: Notification) -> Result<()> {
        let payloads = self.build_payloads([notification]);
        query!("SELECT send_notifications($1)", &payloads).fetch_one(transaction).await?;
        Ok(())
    }

    fn get_replica_id(&self) -> &str {
        self.replica_id.get().map_or("", String::as_str)
    }
}

/// Receives the notifications of other replicas, on a connection outside the pool.
pub struct NotificationListener {
    listener: PgListener,
    replica_id: String,
}

impl NotificationListener {
    /// Returns `None` if `database.notifications` is off.
    pub async fn connect(database: &Database) -> Result<Option<Self>> {
        if !database.notifier().is_enabled {
            return Ok(None);
        }
        let listen = async {
            let options = database.0.pool.get_connect_options().await?;
            let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(RESPONSE_TIMEOUT / 2);
            let mut listener = PgListener::connect_with(&pool.connect_lazy_with(options)).await?;
            // The caller reconnects, which selects the current host.
            listener.eager_reconnect(false);
            listener.listen(CHANNEL).await?;
            Ok(listener)
        };
        let listener = database.run_with_timeout(listen).await?;
        Ok(Some(Self { listener, replica_id: database.notifier().get_replica_id().to_owned() }))
    }

    /// Returns `None` for a notification that this release does not know.
    pub async fn receive(&mut self) -> Result<Option<Notification>> {
        loop {
            let Ok(received) = timeout(KEEPALIVE_INTERVAL, self.listener.try_recv()).await else {
                self.send_keepalive().await?;
                continue;
            };
            let received = received?.ok_or_else(|| Error::Unavailable("the LISTEN connection was closed".into()))?;
            if let Some((notification, sender_id)) = received.payload().split_once(' ')
                && sender_id != self.replica_id
            {
                return Ok(notification.parse().ok());
            }
        }
    }

    async fn send_keepalive(&mut self) -> Result<()> {
        let response = timeout(RESPONSE_TIMEOUT, self.listener.execute("SELECT 1")).await;
        response.map_err(|_| Error::Timeout(format!("no response to a keepalive within {RESPONSE_TIMEOUT:?}")))??;
        Ok(())
    }
}

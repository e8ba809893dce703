//! The handle that every table's struct is built from: the connection pool, the clock and the notifier.

mod clock;
mod hosts;
mod notifications;
mod pool;
mod quota;
mod retained;
mod session;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, ensure};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::{Map, Query};
use sqlx::{ConnectOptions, PgConnection, Postgres, query};

pub use notifications::{Notification, NotificationListener};
pub use quota::{ConnectionQuota, ConnectionQuotas};
pub(super) use retained::RetainedConnection;

use self::url::DatabaseUrl;
use super::{Error, Result};
use crate::domain::Timestamp;
use clock::Clock;
use notifications::Notifier;
use pool::{Connection, Pool};

/// A connection that has not responded for this long is considered dead.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);

/// How long the database counts as unwritable after a statement has found its disk full.
const DISK_FULL_MICROS: i64 = 15_000_000;

/// The `[database]` settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseSettings {
    pub url: Option<SecretString>,
    /// The limit for each process, including the `LISTEN` connection.
    pub max_connections: u32,
    /// Whether replicas wake each other with `LISTEN` and `NOTIFY`. Otherwise they only poll.
    pub notifications: bool,
}

impl Default for DatabaseSettings {
    fn default() -> Self {
        Self { url: None, max_connections: 12, notifications: true }
    }
}

/// What `query!` and `query_as!` return for a statement with a result.
pub(super) type MappedQuery<'q, F> = Map<'q, Postgres, F, PgArguments>;

pub(super) trait RowMapper<T>: FnMut(PgRow) -> sqlx::Result<T> + Send {}
impl<T, F: FnMut(PgRow) -> sqlx::Result<T> + Send> RowMapper<T> for F {}

#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    pool: Pool,
    clock: Clock,
    notifier: Notifier,
    quotas: ConnectionQuotas,
    /// The value of `Clock::elapsed_micros` until which the disk counts as full.
    disk_full_until: AtomicI64,
}

impl Database {
    pub async fn connect(settings: &DatabaseSettings) -> anyhow::Result<Self> {
        let url = settings.url.as_ref().context("database.url is not set: set it, or DATABASE_URL")?;
        let url = DatabaseUrl::parse(url.expose_secret().trim()).context("database.url is invalid")?;
        let pool_size = settings.max_connections - u32::from(settings.notifications);
        let pool = Pool::connect(url, pool_size).await.context("cannot connect to database.url")?;
        let notifier = Notifier::new(settings.notifications);
        let database = Self(Arc::new(Shared {
            pool,
            clock: Clock::default(),
            notifier,
            quotas: ConnectionQuotas::new(pool_size),
            disk_full_until: 0.into(),
        }));
        database.synchronize_clock().await?;
        Ok(database)
    }

    /// The time on the database's clock. Each call returns a later time than the previous one.
    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    pub fn quotas(&self) -> &ConnectionQuotas {
        &self.0.quotas
    }

    /// Fails if the server is unreachable or read-only, or its disk was full recently.
    pub async fn check_writable(&self) -> Result<()> {
        if self.0.clock.elapsed_micros() < self.0.disk_full_until.load(Relaxed) {
            return Err(Error::Unavailable("its disk is full".into()));
        }
        let query = query!(r#"SELECT current_setting('transaction_read_only')::boolean AS "is_read_only!""#);
        if self.fetch_one(query).await?.is_read_only {
            self.0.pool.mark_host_failed();
            return Err(Error::Unavailable("the server is read-only".into()));
        }
        Ok(())
    }

    /// Also checks that the server is a primary.
    async fn synchronize_clock(&self) -> Result<()> {
        let sent_at_micros = self.0.clock.elapsed_micros();
        let query = query!(r#"SELECT clock_timestamp() AS "now!", pg_is_in_recovery() AS "is_standby!""#);
        let server = self.fetch_one(query).await?;
        self.0.clock.synchronize(sent_at_micros, server.now.into());
        if server.is_standby {
            return Err(Error::Unavailable("the server is a standby".into()));
        }
        Ok(())
    }

    /// Rejects a server on which the guarantees cannot hold.
    pub async fn check_server(&self) -> anyhow::Result<()> {
        let query = query!(
            r#"SELECT current_setting('server_version_num')::integer / 10000 AS "version!",
                      current_setting('fsync')::boolean AS "is_fsync_on!",
                      current_setting('neon.timeline_id', true) <> '' IS TRUE AS "is_neon!",
                      current_setting('server_encoding') AS "encoding!""#
        );
        let server = self.fetch_one(query).await?;
        let (version, encoding) = (server.version, server.encoding.as_str());
        ensure!(version >= 15, "payonce requires Postgres 15 or newer, but the server's version is {version}");
        // Neon makes a commit durable on its WAL service, and turns `fsync` off for the compute node's local disk.
        ensure!(server.is_fsync_on || server.is_neon, "`fsync` is off, so a power failure could lose payments");
        ensure!(
            ["UTF8", "SQL_ASCII"].contains(&encoding),
            "the database's encoding is {encoding}: create it with ENCODING 'UTF8'"
        );
        Ok(())
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub(super) fn notifier(&self) -> &Notifier {
        &self.0.notifier
    }

    /// Opens a connection with the database's default settings, for statements without a time limit.
    pub(super) async fn connect_unpooled(&self) -> Result<PgConnection> {
        self.run_with_timeout(async { Ok(self.0.pool.get_connect_options().await?.connect().await?) }).await
    }

    /// Use the connection inside [`Self::run_with_timeout`].
    pub(super) async fn acquire(&self) -> Result<Connection> {
        Box::pin(self.0.pool.acquire()).await
    }

    /// Limits `work` to [`RESPONSE_TIMEOUT`], and triggers a host selection if it finds the server unavailable.
    pub(super) fn run_with_timeout<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        // Boxed, because sqlx's futures are large and callers embed this one in theirs.
        let work = Box::pin(work);
        async move {
            let result = tokio::time::timeout(RESPONSE_TIMEOUT + ConnectionQuota::get_max_wait(), work).await;
            if matches!(&result, Ok(Err(error)) if error.is_disk_full()) {
                self.0.disk_full_until.store(self.0.clock.elapsed_micros() + DISK_FULL_MICROS, Relaxed);
            }
            if matches!(result, Err(_) | Ok(Err(Error::Unavailable(_)))) {
                self.0.pool.mark_host_failed();
            }
            result.unwrap_or_else(|_| Err(Error::Timeout(format!("no response within {RESPONSE_TIMEOUT:?}"))))
        }
    }

    /// Runs one statement and commits it.
    pub(super) async fn fetch_all<T: Send + Unpin>(&self, query: MappedQuery<'_, impl RowMapper<T>>) -> Result<Vec<T>> {
        self.run_with_timeout(async { self.acquire().await?.fetch_all(query).await }).await
    }

    pub(super) async fn fetch_optional<T: Send + Unpin>(
        &self,
        query: MappedQuery<'_, impl RowMapper<T>>,
    ) -> Result<Option<T>> {
        Ok(self.fetch_all(query).await?.pop())
    }

    pub(super) async fn fetch_one<T: Send + Unpin>(&self, query: MappedQuery<'_, impl RowMapper<T>>) -> Result<T> {
        Ok(self.fetch_optional(query).await?.ok_or(sqlx::Error::RowNotFound)?)
    }

    pub(super) async fn execute(&self, query: Query<'_, Postgres, PgArguments>) -> Result<()> {
        self.fetch_all(query.map(drop)).await.map(drop)
    }
}

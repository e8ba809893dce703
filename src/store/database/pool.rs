//! sqlx's connection pool, with failover between hosts.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sqlx::pool::{PoolConnection, PoolConnectionMetadata};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, Connection as _, PgConnection, PgPool, Postgres, Transaction};
use tokio::sync::OwnedSemaphorePermit;

use super::hosts::select_host;
use super::session::{BEGIN_WITH_SETTINGS, configure_session};
use super::url::DatabaseUrl;
use super::{ConnectionQuota, MappedQuery, RESPONSE_TIMEOUT, RowMapper};
use crate::store::{Error, Result};

/// Limits the wait for a pooled connection. Also the default `connect_timeout` for each host.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection that was idle for longer is pinged before use, so a busy replica sends no such pings.
const MAX_IDLE_WITHOUT_PING: Duration = Duration::from_millis(200);
/// Leaves time within `ACQUIRE_TIMEOUT` to replace an unresponsive connection.
const PING_TIMEOUT: Duration = Duration::from_millis(800);
/// In a smaller pool, retained connections would leave too few for other statements.
const MIN_SIZE_FOR_RETAINING: u32 = 6;

pub(super) struct Pool {
    connections: PgPool,
    host_state: Arc<HostState>,
    /// Locked during a host selection, so that only one runs at a time.
    selector: tokio::sync::Mutex<HostSelector>,
}

/// The state of the selected host, shared with the pool's callbacks.
struct HostState {
    is_direct: AtomicBool,
    /// Set by a connection failure, and cleared by the next successful selection.
    has_failed: AtomicBool,
    /// Connections that were opened earlier are discarded.
    selected_at: Mutex<Instant>,
}

impl HostState {
    fn get_selection_age(&self) -> Duration {
        self.selected_at.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
    }
}

struct HostSelector {
    url: DatabaseUrl,
    last_failure: Option<(Instant, Error)>,
}

impl Pool {
    pub async fn connect(mut url: DatabaseUrl, max_connections: u32) -> Result<Self> {
        // A serverless database can take several seconds to resume.
        let timeout = if url.hosts.len() == 1 { RESPONSE_TIMEOUT } else { ACQUIRE_TIMEOUT };
        let host = select_host(&mut url, timeout).await?;
        let host_state = Arc::new(HostState {
            is_direct: host.is_direct.into(),
            has_failed: false.into(),
            selected_at: Mutex::new(Instant::now()),
        });
        let (connect_state, acquire_state) = (host_state.clone(), host_state.clone());
        let connections = PgPoolOptions::new()
            .max_connections(max_connections)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .max_lifetime(None)
            .test_before_acquire(false)
            .after_connect(move |connection, _| Box::pin(initialize_connection(connection, connect_state.clone())))
            .before_acquire(move |connection, metadata| {
                Box::pin(check_idle_connection(connection, metadata, acquire_state.get_selection_age()))
            })
            .connect_lazy_with(host.options);
        Ok(Self { connections, host_state, selector: HostSelector { url, last_failure: None }.into() })
    }

    pub async fn acquire(&self) -> Result<Connection> {
        let quota_permits = ConnectionQuota::acquire_permits().await?;
        self.reselect_host_if_failed().await?;
        let max_connections = self.connections.options().get_max_connections();
        match self.connections.acquire().await {
            Ok(connection) => Ok(Connection {
                inner: Some(connection),
                is_direct: self.host_state.is_direct.load(Relaxed),
                last_used_at: Instant::now(),
                quota_permits,
            }),
            Err(sqlx::Error::PoolTimedOut) if self.connections.size() >= max_connections => {
                Err(Error::Timeout(format!(
                    "all {max_connections} pooled connections were in use for {ACQUIRE_TIMEOUT:?} (`database.max_connections`)"
                )))
            }
            Err(sqlx::Error::PoolTimedOut) => {
                Err(Error::Unavailable(format!("no connection was established within {ACQUIRE_TIMEOUT:?}")))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Whether `connection` can run another statement without returning to the pool to be checked.
    pub fn is_reusable(&self, connection: &Connection) -> bool {
        let max_idle_time = MAX_IDLE_WITHOUT_PING.min(self.host_state.get_selection_age());
        !self.host_state.has_failed.load(Relaxed) && connection.last_used_at.elapsed() < max_idle_time
    }

    pub fn allows_retaining(&self) -> bool {
        self.connections.options().get_max_connections() >= MIN_SIZE_FOR_RETAINING
    }

    /// The options for a connection outside the pool.
    pub async fn get_connect_options(&self) -> Result<PgConnectOptions> {
        self.reselect_host_if_failed().await?;
        Ok(PgConnectOptions::clone(&self.connections.connect_options()))
    }

    /// Forces a new host selection, which also discards the open connections: each would fail one more request.
    pub fn mark_host_failed(&self) {
        self.host_state.has_failed.store(true, Relaxed);
    }

    async fn reselect_host_if_failed(&self) -> Result<()> {
        if !self.host_state.has_failed.load(Relaxed) {
            return Ok(());
        }
        let queued_at = Instant::now();
        let mut selector = self.selector.lock().await;
        // Callers that waited for another caller's selection share its result.
        match &selector.last_failure {
            _ if !self.host_state.has_failed.load(Relaxed) => return Ok(()),
            Some((failed_at, error)) if *failed_at > queued_at => return Err(error.clone()),
            _ => {}
        }
        let selection = Box::pin(select_host(&mut selector.url, ACQUIRE_TIMEOUT)).await;
        let host = selection.inspect_err(|error| selector.last_failure = Some((Instant::now(), error.clone())))?;
        self.connections.set_connect_options(host.options);
        self.host_state.is_direct.store(host.is_direct, Relaxed);
        *self.host_state.selected_at.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        self.host_state.has_failed.store(false, Relaxed);
        Ok(())
    }
}

async fn initialize_connection(connection: &mut PgConnection, host_state: Arc<HostState>) -> sqlx::Result<()> {
    if configure_session(connection).await? != host_state.is_direct.load(Relaxed) {
        host_state.has_failed.store(true, Relaxed);
        return Err(sqlx::Error::Protocol("a pooler was added or removed since the host was selected".into()));
    }
    Ok(())
}

async fn check_idle_connection(
    connection: &mut PgConnection,
    metadata: PoolConnectionMetadata,
    selection_age: Duration,
) -> sqlx::Result<bool> {
    if metadata.age > selection_age || metadata.idle_for < MAX_IDLE_WITHOUT_PING {
        return Ok(metadata.age <= selection_age);
    }
    Ok(matches!(tokio::time::timeout(PING_TIMEOUT, connection.ping()).await, Ok(Ok(()))))
}

/// A connection that returns to the pool when it is dropped.
pub(in crate::store) struct Connection {
    /// `None` only during `drop`.
    inner: Option<PoolConnection<Postgres>>,
    is_direct: bool,
    last_used_at: Instant,
    /// Held until the connection is back in the pool, which is after an abandoned statement has finished.
    quota_permits: Vec<OwnedSemaphorePermit>,
}

impl Connection {
    fn as_session(&mut self) -> &mut PgConnection {
        self.inner.as_mut().expect("`inner` is set until `drop`")
    }

    pub async fn begin(&mut self) -> Result<Transaction<'_, Postgres>> {
        let statement = if self.is_direct { "BEGIN" } else { BEGIN_WITH_SETTINGS.as_str() };
        Ok(self.as_session().begin_with(AssertSqlSafe(statement)).await?)
    }

    /// Runs one statement and commits it.
    pub async fn fetch_all<T: Send + Unpin>(&mut self, query: MappedQuery<'_, impl RowMapper<T>>) -> Result<Vec<T>> {
        self.last_used_at = Instant::now();
        if self.is_direct {
            return Ok(query.fetch_all(self.as_session()).await?);
        }
        let mut transaction = self.begin().await?;
        let rows = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(rows)
    }
}

impl Drop for Connection {
    /// sqlx waits without a timeout for an abandoned statement to finish, so a dead peer would leak the pool slot.
    /// The statement is never canceled: Postgres reports success for a commit whose wait for a standby is canceled.
    fn drop(&mut self) {
        if let Some(mut connection) = self.inner.take() {
            let (release, quota_permits) = (connection.return_to_pool(), std::mem::take(&mut self.quota_permits));
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(async {
                    let _ = tokio::time::timeout(RESPONSE_TIMEOUT, release).await;
                    drop(quota_permits);
                });
            }
        }
    }
}

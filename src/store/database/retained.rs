//! A connection that one caller keeps between statements.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Connection, Database, MappedQuery, RowMapper};
use crate::store::Result;

/// Avoids the ping with which sqlx releases a connection, and keeps a frequent statement on a backend with warm caches.
pub(in crate::store) struct RetainedConnection {
    database: Database,
    idle_connection: Mutex<Option<Connection>>,
}

impl RetainedConnection {
    pub fn new(database: Database) -> Self {
        Self { database, idle_connection: Mutex::new(None) }
    }

    /// Runs one statement and commits it.
    pub async fn fetch_one<T: Send + Unpin>(&self, query: MappedQuery<'_, impl RowMapper<T>>) -> Result<T> {
        let pool = &self.database.0.pool;
        let retained = self.lock_connection().take().filter(|connection| pool.is_reusable(connection));
        let fetch = async {
            let mut connection = match retained {
                Some(connection) => connection,
                None => self.database.acquire().await?,
            };
            let mut rows = connection.fetch_all(query).await?;
            *self.lock_connection() = pool.allows_retaining().then_some(connection);
            Ok(rows.pop().ok_or(sqlx::Error::RowNotFound)?)
        };
        self.database.run_with_timeout(fetch).await
    }

    fn lock_connection(&self) -> MutexGuard<'_, Option<Connection>> {
        self.idle_connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

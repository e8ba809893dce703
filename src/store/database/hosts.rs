//! Selects the server to connect to among the hosts of `database.url`.

use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection};

use super::session::{configure_session, is_writable};
use super::url::DatabaseUrl;
use crate::store::{Error, Result};

pub(super) struct SelectedHost {
    pub options: PgConnectOptions,
    /// False behind a pooler.
    pub is_direct: bool,
    is_writable: bool,
}

/// Returns the first writable host or, if there is none and the URL allows it, the first reachable one.
pub(super) async fn select_host(url: &mut DatabaseUrl, default_timeout: Duration) -> Result<SelectedHost> {
    let timeout = url.connect_timeout.unwrap_or(default_timeout);
    let (mut read_only_host, mut failures) = (None, Vec::new());
    for _ in 0..url.hosts.len() {
        let options = url.hosts[0].clone();
        let address = format!("{}:{}", options.get_host(), options.get_port());
        // Rotated before the attempt, so that a canceled selection resumes at the next host.
        url.hosts.rotate_left(1);
        match tokio::time::timeout(timeout, inspect_host(options)).await {
            Ok(Ok(host)) if host.is_writable => {
                url.hosts.rotate_right(1);
                return Ok(host);
            }
            Ok(Ok(_)) if url.requires_primary => failures.push(format!("{address}: the server is read-only")),
            Ok(Ok(host)) => read_only_host = read_only_host.or(Some(host)),
            Ok(Err(error)) => failures.push(format!("{address}: {error}")),
            Err(_) => failures.push(format!("{address}: timed out after {timeout:?} (`connect_timeout`)")),
        }
    }
    read_only_host.ok_or_else(|| Error::Unavailable(failures.join("; ")))
}

async fn inspect_host(options: PgConnectOptions) -> sqlx::Result<SelectedHost> {
    let mut connection = options.connect().await?;
    let is_direct = configure_session(&mut connection).await?;
    let is_writable = is_writable(&mut connection).await?;
    connection.close().await?;
    // Without a cache, sqlx uses unnamed statements.
    let options = if is_direct { options } else { options.statement_cache_capacity(0) };
    Ok(SelectedHost { options, is_direct, is_writable })
}

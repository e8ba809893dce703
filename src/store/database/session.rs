//! The server settings under which every statement runs, whatever the database's defaults are.
//!
//! On a direct connection they are set once, and a statement is prepared once and takes one round trip. Behind a
//! pooler in transaction mode no session state survives, so each statement is unnamed and has its own transaction.

use std::sync::LazyLock;

use sqlx::{AssertSqlSafe, Executor, PgConnection};

const SETTINGS: [(&str, &str); 8] = [
    ("default_transaction_isolation", "read committed"),
    ("synchronous_commit", "on"),
    // Shorter than `RESPONSE_TIMEOUT`, so that the server aborts a write before the client abandons it. It does not
    // apply to a commit's wait for a synchronous standby.
    ("statement_timeout", "10s"),
    // Releases the locks of a frozen replica.
    ("idle_in_transaction_session_timeout", "3s"),
    // Conditions such as `$1 IS NULL OR app = $1` use an index only in a plan that is made for the parameter values.
    ("plan_cache_mode", "force_custom_plan"),
    // With the statistics of a nearly empty table, the planner chooses scans that become slow when the table fills.
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    // The cost penalty of a disabled scan type would trigger JIT compilation.
    ("jit", "off"),
];

/// Begins a transaction behind a pooler.
pub(super) static BEGIN_WITH_SETTINGS: LazyLock<String> = LazyLock::new(|| {
    let assignments = SETTINGS.map(|(name, value)| format!("SET LOCAL {name} = '{value}'"));
    format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}", assignments.join("; "))
});

/// A setting has the source `client` only if it was in the backend's startup packet. sqlx sends these four in its own.
/// A pooler opens backends with a different packet, and replays a client's parameters with `SET`.
const IS_DIRECT: &str = "(SELECT count(*) = 4 FROM pg_settings WHERE source = 'client'
                          AND name IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone'))";

/// Applies the settings to the session if the connection is direct. Returns whether it is.
pub(super) async fn configure_session(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let calls = SETTINGS.map(|(name, value)| format!("set_config('{name}', '{value}', false)"));
    let sql = format!("SELECT {} WHERE {IS_DIRECT}", calls.join(", "));
    Ok(connection.fetch_optional(AssertSqlSafe(sql)).await?.is_some())
}

/// Whether the server accepts writes. Uses the simple query protocol, which is safe behind a pooler.
pub(super) async fn is_writable(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let sql = "SELECT 1 WHERE NOT current_setting('transaction_read_only')::boolean";
    Ok(connection.fetch_optional(sql).await?.is_some())
}

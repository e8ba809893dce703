//! Database errors, classified by what the caller can do about them.

use sqlx::postgres::PgDatabaseError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server is unreachable, read-only or out of resources. A write may have committed.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// A time limit was exceeded. A write may have committed.
    #[error("the database timed out: {0}")]
    Timeout(String),
    /// A deadlock or a serialization failure. Nothing was committed, and the same statement can succeed.
    #[error("the database aborted the transaction: {0}")]
    Retryable(String),
    /// A unique constraint was violated. Nothing was committed.
    #[error("the row already exists: {0}")]
    Conflict(String),
    /// A statement, a value or a stored row is invalid. Nothing was committed, and a retry fails the same way.
    #[error("the database operation failed: {0}")]
    Fatal(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Classifies by SQLSTATE. Omits the `DETAIL` field, which can quote a row.
    fn from_server(error: &PgDatabaseError) -> Self {
        let code = error.code();
        let message = format!("{} (SQLSTATE {code})", error.message());
        match (code, code.get(..2).unwrap_or_default()) {
            // statement_timeout, lock_timeout, idle_in_transaction_session_timeout, transaction_timeout.
            ("57014" | "55P03" | "25P03" | "25P04", _) => Self::Timeout(message),
            ("40001" | "40P01", _) => Self::Retryable(message),
            ("23505", _) => Self::Conflict(message),
            // The database is read-only, is missing during a restore, or is not verified after a restart.
            ("25006" | "3D000" | "55000", _) => Self::Unavailable(message),
            // Connection, authentication, resource, shutdown and I/O errors.
            (_, "08" | "28" | "53" | "57" | "58") => Self::Unavailable(message),
            _ => Self::Fatal(message),
        }
    }

    pub(super) fn is_disk_full(&self) -> bool {
        matches!(self, Self::Unavailable(message) if message.ends_with("(SQLSTATE 53100)"))
    }

    /// Prepends `context` to the message and keeps the class.
    pub(super) fn add_context(mut self, context: &str) -> Self {
        let (Self::Unavailable(message)
        | Self::Timeout(message)
        | Self::Retryable(message)
        | Self::Conflict(message)
        | Self::Fatal(message)) = &mut self;
        *message = format!("{context}: {message}");
        self
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{BeginFailed, Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls};
        match &error {
            Database(cause) => Self::from_server(cause.downcast_ref()),
            Io(_) | Tls(_) | Protocol(_) | PoolClosed | BeginFailed => Self::Unavailable(error.to_string()),
            PoolTimedOut => Self::Timeout(error.to_string()),
            _ => Self::Fatal(error.to_string()),
        }
    }
}

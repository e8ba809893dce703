//! Schema migrations: refinery's SQL files in one transaction, and then the backfills in batches.

mod backfill;
mod driver;

use refinery_core::{Migration, Runner};
use sqlx::{Connection, Row};

use super::{Database, Error};
use driver::MigrationDriver;

mod embedded {
    refinery::embed_migrations!("migrations");
}

/// refinery takes no lock. This one ends with the transaction, so it also works behind a pooler.
const BEGIN_LOCKED: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; \
    SET LOCAL statement_timeout = 0; SET LOCAL client_min_messages = warning; \
    SELECT pg_advisory_xact_lock(hashtext('payonce migrations'))";

/// A migration locks several tables, so it can deadlock with a running replica.
const MAX_DEADLOCK_RETRIES: u32 = 10;

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("cannot migrate the database")]
    Database(#[from] Error),
    #[error("cannot migrate the database")]
    Migration(#[from] refinery_core::Error),
    #[error("the role {0} cannot create tables: run `GRANT CREATE ON SCHEMA public TO {0}` in this database")]
    MissingPrivilege(String),
    #[error("the database lacks {0} of this release's migrations: run `payonce migrate`")]
    PendingMigrations(usize),
    #[error("the migration {0} in the database is incompatible with this release: run the release that applied it")]
    Incompatible(String),
}

type Result<T> = std::result::Result<T, SchemaError>;

#[derive(Clone)]
pub struct Migrator {
    database: Database,
}

impl Migrator {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Applies the pending migrations, all or none, and then completes the backfills. Returns the number applied.
    pub async fn apply_migrations(&self) -> Result<usize> {
        let mut retry_count = 0;
        let applied_count = loop {
            match self.migrate_schema().await {
                Err(error) if is_retryable(&error) && retry_count < MAX_DEADLOCK_RETRIES => retry_count += 1,
                result => break result?,
            }
        };
        backfill::backfill_ledger(&self.database).await?;
        Ok(applied_count)
    }

    /// Fails unless this release can run on the schema. Writes nothing.
    pub async fn check_schema(&self) -> Result<()> {
        let mut driver = MigrationDriver(self.database.connect_unpooled().await?);
        let pending_count = match count_pending_migrations(&mut driver, &embedded::migrations::runner()).await? {
            0 => usize::from(backfill::is_backfill_pending(&self.database).await?),
            count => count,
        };
        driver.0.close().await.map_err(Error::from)?;
        if pending_count == 0 { Ok(()) } else { Err(SchemaError::PendingMigrations(pending_count)) }
    }

    async fn migrate_schema(&self) -> Result<usize> {
        let mut driver = MigrationDriver(self.database.connect_unpooled().await?);
        let runner = embedded::migrations::runner();
        driver.fetch_rows(BEGIN_LOCKED).await?;
        let pending_count = count_pending_migrations(&mut driver, &runner).await?;
        if pending_count > 0 {
            check_create_privilege(&mut driver).await?;
            runner.run_async(&mut driver).await?;
        }
        driver.fetch_rows("COMMIT").await?;
        driver.0.close().await.map_err(Error::from)?;
        Ok(pending_count)
    }
}

/// Fails if the database has a migration that differs from this release's, or a newer one that excludes this release.
async fn count_pending_migrations(driver: &mut MigrationDriver, runner: &Runner) -> Result<usize> {
    let known = runner.get_migrations();
    if driver.fetch_rows("SELECT 1 WHERE to_regclass('refinery_schema_history') IS NOT NULL").await?.is_empty() {
        return Ok(known.len());
    }
    let applied = runner.get_applied_migrations_async(driver).await?;
    let latest_version = known.iter().map(Migration::version).max().unwrap_or_default();
    let pending_count = known.iter().filter(|migration| !applied.contains(migration)).count();
    if let Some(unknown) = applied.iter().rfind(|migration| !known.contains(migration)) {
        let sql = format!("SELECT 1 FROM installation WHERE min_compatible_version <= {latest_version}");
        if pending_count > 0 || driver.fetch_rows(&sql).await?.is_empty() {
            return Err(SchemaError::Incompatible(unknown.to_string()));
        }
    }
    Ok(pending_count)
}

/// Since Postgres 15, `GRANT ALL ON DATABASE` does not allow creating objects in the schema `public`.
async fn check_create_privilege(driver: &mut MigrationDriver) -> Result<()> {
    let sql = "SELECT quote_ident(current_user) WHERE NOT has_schema_privilege(current_schema(), 'CREATE')";
    match driver.fetch_rows(sql).await?.first() {
        Some(row) => Err(SchemaError::MissingPrivilege(row.try_get(0).map_err(Error::from)?)),
        None => Ok(()),
    }
}

fn is_retryable(error: &SchemaError) -> bool {
    let SchemaError::Migration(error) = error else { return false };
    let refinery_core::error::Kind::Connection(_, cause) = error.kind() else { return false };
    matches!(cause.downcast_ref(), Some(Error::Retryable(_)))
}

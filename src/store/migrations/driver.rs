//! Lets refinery use an sqlx connection.

use refinery_core::Migration;
use refinery_core::traits::r#async::{AsyncMigrate, AsyncQuery, AsyncTransaction};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::store::{Error, Result};

/// Uses the simple query protocol, which is safe behind a pooler. Dropping it rolls back an open transaction.
pub(super) struct MigrationDriver(pub PgConnection);

impl MigrationDriver {
    pub async fn fetch_rows(&mut self, sql: &str) -> Result<Vec<PgRow>> {
        Ok(self.0.fetch_all(AssertSqlSafe(sql)).await?)
    }
}

impl AsyncTransaction for MigrationDriver {
    type Error = Error;

    async fn execute<'a, T: Iterator<Item = &'a str> + Send + 'a>(&'a mut self, queries: T) -> Result<usize> {
        let mut query_count = 0;
        for query in queries {
            self.fetch_rows(query).await?;
            query_count += 1;
        }
        Ok(query_count)
    }
}

impl AsyncQuery<Vec<Migration>> for MigrationDriver {
    async fn query<'a>(&'a mut self, query: &'a str) -> Result<Vec<Migration>> {
        let migrations: anyhow::Result<_> = self.fetch_rows(query).await?.iter().map(decode_history_row).collect();
        migrations.map_err(|cause| Error::Fatal(format!("cannot decode `refinery_schema_history`: {cause}")))
    }
}

impl AsyncMigrate for MigrationDriver {}

fn decode_history_row(row: &PgRow) -> anyhow::Result<Migration> {
    let applied_on = OffsetDateTime::parse(row.try_get("applied_on")?, &Rfc3339)?;
    let checksum = row.try_get::<&str, _>("checksum")?.parse()?;
    Ok(Migration::applied(row.try_get("version")?, row.try_get("name")?, applied_on, checksum))
}

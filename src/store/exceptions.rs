//! The `exceptions` table.

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow, query};
use uuid::Uuid;

use super::columns::{composite_type, decode_json, encode_json, parse_text, skip_undecodable};
use super::operations::{OPERATION_COLUMNS, OperationRow};
use super::page::to_row_limit;
use super::{Database, Page, Result};
use crate::domain::{Exception, ExceptionId, Operation, OperationId, Reason, Timestamp, string_enum};

/// An exception and the current state of its operation.
#[derive(Clone, Debug)]
pub struct StoredException {
    pub exception: Exception,
    pub operation: Operation,
}

/// Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct ExceptionFilter {
    pub is_open: Option<bool>,
    /// Also matches the exceptions of the payment's refunds, captures and cancels.
    pub payment_id: Option<OperationId>,
    pub reason: Option<Reason>,
    pub assignee: Option<String>,
    pub vendor: Option<String>,
}

string_enum! {
    /// `largest` compares minor units, whatever the currency.
    #[derive(Default)]
    pub enum ExceptionOrder { #[default] Oldest, Largest }
}

#[derive(sqlx::Encode)]
pub(super) struct ExceptionRecord<'a> {
    id: Uuid,
    operation_id: Uuid,
    payment_id: Uuid,
    opened_at: Timestamp,
    amount: i64,
    is_open: bool,
    reason: &'a str,
    vendor: &'a str,
    assignee: Option<&'a str>,
    exception: String,
}
composite_type!(ExceptionRecord<'_>, "exception_record");

impl<'a> ExceptionRecord<'a> {
    pub fn new(operation: &'a Operation, exception: &'a Exception) -> Result<Self> {
        Ok(Self {
            id: exception.id.0,
            operation_id: operation.id().0,
            payment_id: operation.intent.payment_id.0,
            opened_at: exception.opened_at,
            amount: operation.intent.money.amount,
            is_open: exception.closure.is_none(),
            reason: exception.reason.into(),
            vendor: operation.vendor(),
            assignee: exception.assignee.as_deref(),
            exception: encode_json(exception)?,
        })
    }
}

#[derive(FromRow)]
struct ExceptionRow {
    exception_id: Uuid,
    exception: String,
    #[sqlx(flatten)]
    operation: OperationRow,
}

impl ExceptionRow {
    /// Joins the exceptions `source` with their operations. `OFFSET 0` forces an index probe for each.
    fn build_query(source: &str) -> String {
        format!(
            "SELECT e.id AS exception_id, e.exception, {OPERATION_COLUMNS} FROM {source} e,
             LATERAL (SELECT {OPERATION_COLUMNS} FROM operations o WHERE o.id = e.operation_id OFFSET 0) o"
        )
    }

    fn decode(&self) -> Result<StoredException> {
        Ok(StoredException {
            exception: decode_json("exception", &self.exception)?,
            operation: self.operation.decode()?,
        })
    }
}

#[derive(Clone)]
pub struct ExceptionStore {
    database: Database,
}

impl ExceptionStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    pub async fn get_exception(&self, id: ExceptionId) -> Result<Option<StoredException>> {
        let sql = ExceptionRow::build_query("exceptions") + " WHERE e.id = $1";
        let query = sqlx::query(AssertSqlSafe(sql)).bind(id.0).try_map(|row: PgRow| ExceptionRow::from_row(&row));
        self.database.fetch_optional(query).await?.as_ref().map(ExceptionRow::decode).transpose()
    }

    pub async fn list_exceptions(
        &self,
        filter: &ExceptionFilter,
        order: ExceptionOrder,
        after: Option<ExceptionId>,
        limit: u32,
    ) -> Result<Page<StoredException>> {
        let (key, comparison, direction) = match order {
            ExceptionOrder::Oldest => ("opened_at", ">", "ASC"),
            ExceptionOrder::Largest => ("amount", "<", "DESC"),
        };
        let order_and_limit = format!("ORDER BY e.{key} {direction}, e.id {direction} LIMIT $7");
        // The indexes are ordered within `is_open`, so this merges one page of each value.
        let page = format!(
            "(SELECT e.id, e.{key}, e.operation_id, e.exception FROM (VALUES (true), (false)) AS states(is_open), LATERAL (
                 SELECT id, {key}, operation_id, exception FROM exceptions e
                 WHERE e.is_open = states.is_open AND ($2 IS NULL OR payment_id = $2) AND ($3 IS NULL OR reason = $3)
                 AND ($4 IS NULL OR assignee = $4) AND ($5 IS NULL OR vendor = $5)
                 AND ($6 IS NULL OR ({key}, id) {comparison} ((SELECT {key} FROM exceptions WHERE id = $6), $6))
                 {order_and_limit}
             ) e WHERE $1 IS NULL OR states.is_open = $1 {order_and_limit})"
        );
        let query = sqlx::query(AssertSqlSafe(format!("{} {order_and_limit}", ExceptionRow::build_query(&page))))
            .bind(filter.is_open)
            .bind(filter.payment_id.map(|id| id.0))
            .bind(filter.reason.map(<&str>::from))
            .bind(&filter.assignee)
            .bind(&filter.vendor)
            .bind(after.map(|id| id.0))
            .bind(to_row_limit(limit))
            .try_map(|row: PgRow| ExceptionRow::from_row(&row));
        let page = Page::new(self.database.fetch_all(query).await?, limit);
        Ok(page.filter_map(|row| skip_undecodable("exceptions", ExceptionId(row.exception_id), row.decode())))
    }

    pub async fn count_open_exceptions(&self) -> Result<Vec<(Reason, i64)>> {
        let query = query!(
            r#"SELECT reason, count(*) AS "count!" FROM exceptions WHERE is_open GROUP BY reason ORDER BY reason"#
        );
        let counts = self.database.fetch_all(query).await?.into_iter().filter_map(|row| {
            Some((skip_undecodable("exceptions", &row.reason, parse_text("reason", &row.reason))?, row.count))
        });
        Ok(counts.collect())
    }
}

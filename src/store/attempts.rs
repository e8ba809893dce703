//! The `attempts` table: the append-only log of each operation.

use sqlx::query;
use uuid::Uuid;

use super::columns::{composite_type, decode_json, encode_json, skip_undecodable};
use super::page::to_row_limit;
use super::{Database, Page, Result};
use crate::domain::{Attempt, Operation, Timestamp};

#[derive(sqlx::Encode)]
pub(super) struct AttemptRecord<'a> {
    pub operation_created_at: Timestamp,
    operation_id: Uuid,
    number: i32,
    vendor_transaction_id: Option<&'a str>,
    attempt: String,
}
composite_type!(AttemptRecord<'_>, "attempt_record");

impl<'a> AttemptRecord<'a> {
    pub fn new(operation: &'a Operation, attempt: &Attempt) -> Result<Self> {
        Ok(Self {
            operation_created_at: operation.intent.created_at,
            operation_id: operation.id().0,
            number: attempt.number.cast_signed(),
            vendor_transaction_id: operation.vendor_transaction_id(),
            attempt: encode_json(attempt)?,
        })
    }
}

#[derive(Clone)]
pub struct AttemptStore {
    database: Database,
}

impl AttemptStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// The log as of this version of `operation`, oldest first, including the call in flight.
    pub async fn list_attempts(&self, operation: &Operation, after: u32, limit: u32) -> Result<Page<Attempt>> {
        let intent = &operation.intent;
        let query = query!(
            "SELECT attempt FROM attempts
             WHERE (operation_created_at, operation_id) = ($1, $2) AND number > $3::bigint AND number <= $4::bigint
             ORDER BY number LIMIT $5",
            intent.created_at as _,
            intent.id.0,
            i64::from(after),
            i64::from(operation.attempt_count()),
            to_row_limit(limit)
        );
        let rows = self.database.fetch_all(query).await?;
        let has_more_rows = rows.len() > limit as usize;
        let mut attempts: Vec<Attempt> = rows
            .iter()
            .filter_map(|row| skip_undecodable("attempts", intent.id.0.simple(), decode_json("attempt", &row.attempt)))
            .collect();
        // If the call has ended since `operation` was read, the log already has its row.
        if let Some(call) = operation.call().filter(|call| call.number > after)
            && let Err(index) = attempts.binary_search_by_key(&call.number, |attempt| attempt.number)
            && (index < attempts.len() || !has_more_rows)
        {
            attempts.insert(index, Attempt::in_flight(&call, operation));
        }
        let page = Page::new(attempts, limit);
        Ok(Page { has_more: page.has_more || has_more_rows && !page.items.is_empty(), ..page })
    }
}

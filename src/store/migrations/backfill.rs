//! Fills `ledger_entries` from the events that earlier releases wrote.
//!
//! Each batch commits together with its cursor, so the backfill resumes after a crash, and concurrent runs are safe.

use sqlx::query;

use crate::store::{Database, EventFilter, EventId, EventStore, LedgerStore, Result};

const BATCH_SIZE: u32 = 5000;

pub(super) async fn is_backfill_pending(database: &Database) -> Result<bool> {
    Ok(get_remaining_range(database).await?.is_some())
}

pub(super) async fn backfill_ledger(database: &Database) -> Result<()> {
    while let Some((cursor, last_id)) = get_remaining_range(database).await? {
        tracing::info!(%cursor, %last_id, "backfilling `ledger_entries`");
        if !copy_range(database, cursor, last_id).await? {
            wait_for_other_process(database).await?;
        }
    }
    database.execute(query!("DELETE FROM backfills WHERE name = 'ledger_entries' AND cursor >= last_key")).await
}

async fn get_remaining_range(database: &Database) -> Result<Option<(EventId, EventId)>> {
    let query = query!("SELECT cursor, last_key FROM backfills WHERE name = 'ledger_entries' AND cursor < last_key");
    Ok(database.fetch_optional(query).await?.map(|row| (EventId(row.cursor), EventId(row.last_key))))
}

/// Returns false if another process has moved the cursor.
async fn copy_range(database: &Database, mut cursor: EventId, last_id: EventId) -> Result<bool> {
    let (events, ledger) = (EventStore::new(database.clone()), LedgerStore::new(database.clone()));
    let filter = EventFilter::default();
    let mut batch = events.list_events(&filter, cursor, BATCH_SIZE).await?;
    while cursor < last_id {
        let next_cursor = if batch.page.has_more { batch.cursor } else { last_id };
        // Reads the next batch while this one is written.
        let (has_advanced, next_batch) = tokio::try_join!(
            ledger.backfill_entries(&batch.page.items, cursor, next_cursor),
            events.list_events(&filter, next_cursor, BATCH_SIZE)
        )?;
        if !has_advanced {
            return Ok(false);
        }
        (cursor, batch) = (next_cursor, next_batch);
    }
    Ok(true)
}

/// Returns when the backfill has finished or its cursor has stopped moving.
async fn wait_for_other_process(database: &Database) -> Result<()> {
    let mut previous_range = None;
    loop {
        let range = get_remaining_range(database).await?;
        if range.is_none() || range == previous_range {
            return Ok(());
        }
        previous_range = range;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

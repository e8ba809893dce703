//! The `ledger_entries` table: an append-only row for each time that an operation became final or was corrected.

use sqlx::{query, query_as};
use uuid::Uuid;

use super::columns::{composite_type, parse_currency, parse_text, skip_undecodable};
use super::page::to_row_limit;
use super::{Database, EventId, Page, Result, StoredEvent};
use crate::domain::{Currency, Event, EventType, Kind, OperationId, Status, Timestamp};

#[derive(Clone, Debug)]
pub struct LedgerEntry {
    pub recorded_at: Timestamp,
    pub operation_id: OperationId,
    pub payment_id: OperationId,
    pub kind: Kind,
    pub status: String,
    pub is_correction: bool,
    pub signed_amount: i64,
    pub requested_amount: i64,
    pub currency: Currency,
    pub app: String,
    pub vendor: String,
    pub vendor_transaction_id: Option<String>,
    pub failure_code: Option<String>,
    pub decided_by: Option<String>,
    /// The payment's, also in the entry of a child operation.
    pub reference: Option<String>,
    pub customer: Option<String>,
}

/// A position in the ledger's order.
#[derive(Clone, Copy, Debug)]
pub struct LedgerCursor {
    recorded_at: Timestamp,
    event_id: i64,
}

impl LedgerCursor {
    /// The position before the first entry at or after `time`.
    pub fn before(time: Timestamp) -> Self {
        Self { recorded_at: time, event_id: i64::MIN }
    }
}

#[derive(sqlx::Encode)]
pub(super) struct LedgerRecord<'a> {
    /// `None` for a new event, whose time `append_events` assigns.
    recorded_at: Option<Timestamp>,
    event_id: i64,
    signed_amount: i64,
    requested_amount: i64,
    operation_id: Uuid,
    payment_id: Uuid,
    is_correction: bool,
    kind: &'a str,
    status: &'a str,
    source: &'a str,
    currency: &'a str,
    app: &'a str,
    vendor: &'a str,
    vendor_transaction_id: Option<&'a str>,
    failure_code: Option<&'a str>,
    decided_by: Option<&'a str>,
}
composite_type!(LedgerRecord<'_>, "ledger_record");

impl<'a> LedgerRecord<'a> {
    /// Returns `None` if `event` is neither a final status nor a correction.
    pub fn from_event(event: &'a Event, event_id: i64, recorded_at: Option<Timestamp>) -> Option<Self> {
        let (signed_amount, operation) = (event.signed_amount()?, event.subject.operation()?);
        let (intent, status) = (&*operation.intent, operation.status());
        let failure = operation.failure().filter(|_| status == Status::Failed);
        Some(Self {
            recorded_at,
            event_id,
            signed_amount,
            requested_amount: intent.money.amount,
            operation_id: intent.id.0,
            payment_id: intent.payment_id.0,
            is_correction: matches!(event.kind, EventType::Corrected(_)),
            kind: intent.kind.into(),
            status: status.into(),
            source: intent.source().into(),
            currency: intent.money.currency.code(),
            app: &intent.app,
            vendor: operation.vendor(),
            vendor_transaction_id: operation.vendor_transaction_id(),
            failure_code: failure.map(|failure| failure.code.into()),
            decided_by: operation.decided_by(),
        })
    }
}

struct LedgerRow {
    recorded_at: Timestamp,
    event_id: i64,
    signed_amount: i64,
    requested_amount: i64,
    operation_id: Uuid,
    payment_id: Uuid,
    is_correction: bool,
    kind: String,
    status: String,
    currency: String,
    app: String,
    vendor: String,
    vendor_transaction_id: Option<String>,
    failure_code: Option<String>,
    decided_by: Option<String>,
    reference: Option<String>,
    customer: Option<String>,
}

impl LedgerRow {
    fn decode(self) -> Result<LedgerEntry> {
        Ok(LedgerEntry {
            recorded_at: self.recorded_at,
            operation_id: OperationId(self.operation_id),
            payment_id: OperationId(self.payment_id),
            kind: parse_text("kind", &self.kind)?,
            status: self.status,
            is_correction: self.is_correction,
            signed_amount: self.signed_amount,
            requested_amount: self.requested_amount,
            currency: parse_currency(&self.currency)?,
            app: self.app,
            vendor: self.vendor,
            vendor_transaction_id: self.vendor_transaction_id,
            failure_code: self.failure_code,
            decided_by: self.decided_by,
            reference: self.reference,
            customer: self.customer,
        })
    }
}

#[derive(Clone)]
pub struct LedgerStore {
    database: Database,
}

impl LedgerStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Returns the entries after `after` and before `end`, oldest first, and the cursor of the next page if there is one.
    pub async fn list_entries(
        &self,
        app: Option<&str>,
        after: LedgerCursor,
        end: Timestamp,
        limit: u32,
    ) -> Result<(Vec<LedgerEntry>, Option<LedgerCursor>)> {
        // `page_keys` merges one index range of each app. A full join cannot be planned as a nested loop, which would
        // compare every entry with every payment.
        let query = query_as!(
            LedgerRow,
            r#"WITH page_keys AS (
                   SELECT k.app, k.recorded_at, k.event_id FROM apps, LATERAL (
                       SELECT app, recorded_at, event_id FROM ledger_entries
                       WHERE app = apps.name AND (recorded_at, event_id) > ($2, $3) AND recorded_at < $4
                       ORDER BY recorded_at, event_id LIMIT $5
                   ) k WHERE $1::text IS NULL OR apps.name = $1 ORDER BY k.recorded_at, k.event_id LIMIT $5
               ), entries AS (
                   SELECT k.app, k.recorded_at, k.event_id, signed_amount, requested_amount, operation_id, payment_id,
                          is_correction, kind, status, currency, vendor, vendor_transaction_id, failure_code, decided_by
                   FROM page_keys k, LATERAL (
                       SELECT signed_amount, requested_amount, operation_id, payment_id, is_correction, kind, status,
                              currency, vendor, vendor_transaction_id, failure_code, decided_by
                       FROM ledger_entries WHERE (app, recorded_at, event_id) = (k.app, k.recorded_at, k.event_id) OFFSET 0
                   ) entry
               )
               SELECT e.recorded_at AS "recorded_at!", e.event_id AS "event_id!", e.signed_amount AS "signed_amount!",
                      e.requested_amount AS "requested_amount!", e.operation_id AS "operation_id!",
                      e.payment_id AS "payment_id!", e.is_correction AS "is_correction!", e.kind AS "kind!",
                      e.status AS "status!", e.currency AS "currency!", e.app AS "app!", e.vendor AS "vendor!",
                      e.vendor_transaction_id, e.failure_code, e.decided_by, p.reference, p.customer
               FROM entries e FULL JOIN find_operations(ARRAY(SELECT payment_id FROM entries)) p ON p.id = e.payment_id
               ORDER BY e.recorded_at, e.event_id"#,
            app,
            after.recorded_at as _,
            after.event_id,
            end as _,
            to_row_limit(limit)
        );
        let page = Page::new(self.database.fetch_all(query).await?, limit);
        let last_row = page.items.last().filter(|_| page.has_more);
        let next_cursor = last_row.map(|row| LedgerCursor { recorded_at: row.recorded_at, event_id: row.event_id });
        let decode = |row: LedgerRow| skip_undecodable("ledger_entries", EventId(row.event_id), row.decode());
        Ok((page.items.into_iter().filter_map(decode).collect(), next_cursor))
    }

    /// Inserts the entries of `events` and moves the backfill's cursor from `previous_cursor` to `cursor`, in one
    /// statement. Does nothing and returns false if another process has moved the cursor.
    pub(super) async fn backfill_entries(
        &self,
        events: &[StoredEvent],
        previous_cursor: EventId,
        cursor: EventId,
    ) -> Result<bool> {
        let records: Vec<_> = events
            .iter()
            .filter_map(|stored| LedgerRecord::from_event(&stored.event, stored.id.0, Some(stored.created_at)))
            .collect();
        let query = query!(
            r#"WITH advanced AS (
                   UPDATE backfills SET cursor = $3 WHERE name = 'ledger_entries' AND cursor = $2 RETURNING last_key
               ), inserted AS (
                   INSERT INTO ledger_entries (
                       recorded_at, event_id, signed_amount, requested_amount, operation_id, payment_id, is_correction,
                       kind, status, source, currency, app, vendor, vendor_transaction_id, failure_code, decided_by
                   )
                   SELECT recorded_at, event_id, signed_amount, requested_amount, operation_id, payment_id, is_correction,
                          kind, status, source, currency, app, vendor, vendor_transaction_id, failure_code, decided_by
                   FROM unnest($1::ledger_record[]) WHERE event_id <= (SELECT last_key FROM advanced)
               )
               SELECT EXISTS (SELECT FROM advanced) AS "has_advanced!""#,
            records as _,
            previous_cursor.0,
            cursor.0
        );
        Ok(self.database.fetch_one(query).await?.has_advanced)
    }
}

//! The `events` table: the append-only event feed.

mod records;

use std::collections::HashMap;

use sqlx::{PgConnection, query, query_as};
use uuid::Uuid;

pub(super) use records::EventRecords;

use super::columns::{decode_json, parse_text, skip_undecodable};
use super::operations::OperationRow;
use super::page::to_row_limit;
use super::state_format::decode_state;
use super::{Database, Error, Notification, OperationStore, Page, Result};
use crate::domain::{Event, EventType, Name, Operation, ParentSnapshot, Subject, Timestamp, prefixed_id};

/// The audience of the events that only operators and viewers read.
pub(super) const OPERATOR_AUDIENCE: &str = "";

/// An event's position in the feed. It is the event's time in microseconds, or later after a clock jump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId(pub i64);

impl EventId {
    pub fn time(self) -> Timestamp {
        Timestamp(self.0)
    }
}

prefixed_id!(EventId, "evt_", "an event", i64::from);

#[derive(Clone, Debug)]
pub struct StoredEvent {
    pub id: EventId,
    pub created_at: Timestamp,
    pub event: Event,
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    /// Selects the events that this app may read.
    pub app: Option<Name>,
    /// Selects all types if empty.
    pub types: Vec<EventType>,
}

pub struct EventPage {
    pub page: Page<StoredEvent>,
    /// The last id that was read, which can be that of a skipped event.
    pub cursor: EventId,
}

struct EventRow {
    id: i64,
    event_type: String,
    created_at: Option<Timestamp>,
    operation_id: Option<Uuid>,
    /// The operation's state at the time of the event.
    state: Option<Vec<u8>>,
    detail: Option<String>,
}

impl EventRow {
    fn decode(&self, operations: &HashMap<Uuid, OperationRow>) -> Result<StoredEvent> {
        let get_operation_row = |id: Option<Uuid>| {
            id.and_then(|id| operations.get(&id))
                .ok_or_else(|| Error::Fatal(format!("the operation {id:?} does not exist")))
        };
        let decode_operation = || -> Result<_> {
            let state = decode_state(self.state.as_deref().unwrap_or_default())?;
            Ok(Operation::from_snapshot(get_operation_row(self.operation_id)?.decode_intent()?, state))
        };
        let (kind, detail) = (parse_text("type", &self.event_type)?, self.detail.as_deref().unwrap_or_default());
        let subject = match kind {
            EventType::AlertOpened | EventType::AlertResolved => Subject::Alert(decode_json("detail", detail)?),
            _ if kind.is_for_operators() => Subject::Exception(decode_json("detail", detail)?, decode_operation()?),
            _ => Subject::Operation(decode_operation()?),
        };
        let parent = match &subject {
            Subject::Operation(child) if !detail.is_empty() => Some(Box::new(ParentSnapshot {
                intent: get_operation_row(Some(child.intent.payment_id.0))?.decode_intent()?,
                totals: decode_json("detail", detail)?,
            })),
            _ => None,
        };
        let id = EventId(self.id);
        Ok(StoredEvent { id, created_at: self.created_at.unwrap_or(id.time()), event: Event { kind, subject, parent } })
    }
}

#[derive(Clone)]
pub struct EventStore {
    database: Database,
}

impl EventStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Oldest first. Skips undecodable events, and returns an empty page only at the end of the feed.
    pub async fn list_events(&self, filter: &EventFilter, after: EventId, limit: u32) -> Result<EventPage> {
        let mut cursor = after;
        loop {
            let rows = Page::new(self.fetch_rows(filter, cursor, to_row_limit(limit)).await?, limit);
            cursor = rows.items.last().map_or(cursor, |row| EventId(row.id));
            let page = Page { items: self.decode_rows(rows.items).await?, has_more: rows.has_more };
            if !page.items.is_empty() || !page.has_more {
                return Ok(EventPage { page, cursor });
            }
        }
    }

    /// Returns `None` if the event does not exist, does not match `filter` or is undecodable.
    pub async fn get_event(&self, filter: &EventFilter, id: EventId) -> Result<Option<StoredEvent>> {
        let mut rows = self.fetch_rows(filter, EventId(id.0.saturating_sub(1)), 1).await?;
        rows.retain(|row| row.id == id.0);
        Ok(self.decode_rows(rows).await?.pop())
    }

    /// Returns those that exist and are decodable, oldest first.
    pub(super) async fn get_events(&self, ids: &[i64]) -> Result<Vec<StoredEvent>> {
        let query = query_as!(
            EventRow,
            r#"SELECT id, type AS event_type, created_at AS "created_at: Timestamp", operation_id, state, detail
               FROM events WHERE id = ANY ($1) ORDER BY id"#,
            ids
        );
        self.decode_rows(self.database.fetch_all(query).await?).await
    }

    async fn fetch_rows(&self, filter: &EventFilter, after: EventId, max_count: i64) -> Result<Vec<EventRow>> {
        let (known_types, selected_types) = (list_known_types(), to_type_names(&filter.types));
        let query = query_as!(
            EventRow,
            r#"SELECT id, type AS event_type, created_at AS "created_at: Timestamp", operation_id, state, detail
               FROM events WHERE id = ANY (ARRAY(SELECT find_event_ids($1, $2, $3, $4, $5))) ORDER BY id"#,
            &known_types,
            &selected_types,
            filter.app.as_deref(),
            after.0,
            max_count
        );
        self.database.fetch_all(query).await
    }

    /// An event stores only the state. The immutable columns come from the rows of the operation and its payment.
    async fn decode_rows(&self, rows: Vec<EventRow>) -> Result<Vec<StoredEvent>> {
        let operation_ids: Vec<_> = rows.iter().filter_map(|row| row.operation_id).collect();
        let store = OperationStore::new(self.database.clone());
        let mut operations = store.fetch_rows(&operation_ids).await?;
        let parent_ids: Vec<_> =
            operations.iter().filter(|row| row.payment_id != row.id).map(|row| row.payment_id).collect();
        if !parent_ids.is_empty() {
            operations.extend(store.fetch_rows(&parent_ids).await?);
        }
        let operations = operations.into_iter().map(|row| (row.id, row)).collect();
        let decode = |row: &EventRow| skip_undecodable("events", EventId(row.id), row.decode(&operations));
        Ok(rows.iter().filter_map(decode).collect())
    }
}

/// Must be the last statement of `transaction`, because it takes the feed's lock.
pub(super) async fn append_events(database: &Database, transaction: &mut PgConnection, events: &[Event]) -> Result<()> {
    let records = EventRecords::new(events)?;
    let notifications = database.notifier().build_payloads([Notification::EventsCommitted]);
    let query = query!(
        "SELECT send_notifications($1), append_events($2, $3, $4)",
        &notifications,
        records.events as _,
        records.ledger_entries as _,
        database.now() as _
    );
    query.fetch_one(transaction).await?;
    Ok(())
}

/// The event types of this release.
pub(super) fn list_known_types() -> Vec<String> {
    EventType::all().map(|event_type| event_type.to_string()).collect()
}

pub(super) fn to_type_names(types: &[EventType]) -> Vec<String> {
    types.iter().map(ToString::to_string).collect()
}

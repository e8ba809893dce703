//! Encodes the events of one commit.

use uuid::Uuid;

use super::OPERATOR_AUDIENCE;
use crate::domain::{Event, Subject};
use crate::store::Result;
use crate::store::columns::{composite_type, encode_json};
use crate::store::ledger::LedgerRecord;
use crate::store::state_format::encode_state;

#[derive(sqlx::Encode)]
pub(in crate::store) struct EventRecord<'a> {
    id: i64,
    operation_id: Option<Uuid>,
    event_type: String,
    audience: &'a str,
    state: Option<Vec<u8>>,
    detail: Option<String>,
}
composite_type!(EventRecord<'_>, "event_record");

impl<'a> EventRecord<'a> {
    fn new(event: &'a Event, id: i64) -> Result<Self> {
        let operation = event.subject.operation();
        Ok(Self {
            id,
            operation_id: operation.map(|operation| operation.id().0),
            event_type: event.kind.to_string(),
            audience: event.subject.app().map_or(OPERATOR_AUDIENCE, |app| app),
            state: operation.map(|operation| encode_state(operation.to_snapshot())).transpose()?,
            detail: match &event.subject {
                Subject::Operation(_) => event.parent.as_ref().map(|parent| encode_json(&parent.totals)).transpose()?,
                Subject::Exception(exception, _) => Some(encode_json(exception)?),
                Subject::Alert(alert) => Some(encode_json(alert)?),
            },
        })
    }
}

/// The arguments of the SQL function `append_events`. Event ids count from 1.
#[derive(Default)]
pub(in crate::store) struct EventRecords<'a> {
    pub events: Vec<EventRecord<'a>>,
    pub ledger_entries: Vec<LedgerRecord<'a>>,
}

impl<'a> EventRecords<'a> {
    pub fn new(events: impl IntoIterator<Item = &'a Event>) -> Result<Self> {
        let mut records = Self::default();
        for (id, event) in (1..).zip(events) {
            records.events.push(EventRecord::new(event, id)?);
            records.ledger_entries.extend(LedgerRecord::from_event(event, id, None));
        }
        Ok(records)
    }
}

//! Reads the event feed.

use super::{Error, Result};
use crate::store::{EventFilter, EventId, EventStore, Page, Store, StoredEvent};

pub struct EventService(EventStore);

impl EventService {
    pub fn new(store: &Store) -> Self {
        Self(store.events.clone())
    }

    /// Oldest first.
    pub async fn list_events(&self, filter: &EventFilter, after: EventId, limit: u32) -> Result<Page<StoredEvent>> {
        Ok(self.0.list_events(filter, after, limit).await?.page)
    }

    pub async fn get_event(&self, filter: &EventFilter, id: EventId) -> Result<StoredEvent> {
        self.0.get_event(filter, id).await?.ok_or_else(|| Error::not_found("event", id))
    }
}

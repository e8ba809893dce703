//! Reads alerts.

use uuid::Uuid;

use super::Result;
use crate::domain::Alert;
use crate::store::{AlertFilter, AlertStore, Page, Store};

pub struct AlertService(AlertStore);

impl AlertService {
    pub fn new(store: &Store) -> Self {
        Self(store.alerts.clone())
    }

    /// Newest first.
    pub async fn list_alerts(&self, filter: &AlertFilter, after: Option<Uuid>, limit: u32) -> Result<Page<Alert>> {
        Ok(self.0.list_alerts(filter, after, limit).await?)
    }
}

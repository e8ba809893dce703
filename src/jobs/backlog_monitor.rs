//! Opens and resolves the `backlog_old` and `operation_quarantined` alerts of each vendor.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;

use super::{Job, Progress};
use crate::domain::{AlertKind, Name, QueueClass, Timestamp};
use crate::pipeline::Result;
use crate::store::{AlertStore, Database, QueueStore, Store, VendorStore};

const ALERT_MESSAGE: &str = "Operations have waited too long for a call. Check whether the vendor is paused or slow, \
    whether its `rate_limit` or `max_in_flight` is too low, and whether a worker has it in its settings.";

/// The `[alerts]` settings: how long a call may be overdue.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertSettings {
    #[serde(with = "humantime_serde")]
    pub backlog_age: Duration,
    #[serde(with = "humantime_serde")]
    pub low_priority_backlog_age: Duration,
}

impl Default for AlertSettings {
    fn default() -> Self {
        Self { backlog_age: Duration::from_mins(15), low_priority_backlog_age: Duration::from_hours(6) }
    }
}

pub(super) struct BacklogMonitor {
    database: Database,
    alerts: AlertStore,
    queue: QueueStore,
    vendors: VendorStore,
    settings: AlertSettings,
    /// When each vendor was last seen with an open incident.
    last_incident_at: HashMap<Name, Timestamp>,
}

impl BacklogMonitor {
    pub fn new(store: &Store, settings: AlertSettings) -> Self {
        let Store { database, alerts, queue, vendors, .. } = store.clone();
        Self { database, alerts, queue, vendors, settings, last_incident_at: HashMap::new() }
    }

    /// An incident has its own alert, so the delay that it caused does not open a second one.
    async fn check_backlog(&self, vendor: &Name) -> Result<()> {
        let (now, last_incident_at) =
            (self.database.now(), self.last_incident_at.get(vendor).copied().unwrap_or_default());
        let limits: [(&[QueueClass], _); 2] = [
            (&[QueueClass::Started, QueueClass::Normal], self.settings.backlog_age),
            (&[QueueClass::Low], self.settings.low_priority_backlog_age),
        ];
        let mut is_overdue = false;
        for (classes, max_age) in limits {
            let Some(due_at) = self.queue.get_earliest_due_time(vendor, classes).await? else { continue };
            if now.duration_since(due_at.max(last_incident_at)) > max_age {
                return Ok(self.alerts.set_alert(AlertKind::BacklogOld, vendor, Some(ALERT_MESSAGE)).await?);
            }
            is_overdue |= now.duration_since(due_at) > max_age;
        }
        if !is_overdue {
            self.alerts.set_alert(AlertKind::BacklogOld, vendor, None).await?;
        }
        Ok(())
    }

    async fn check_quarantine(&self, vendor: &Name) -> Result<()> {
        let message = self.queue.find_quarantined_operation(vendor).await?.map(|id| {
            format!("Processing {id} caused an internal error, which is in the log. It is retried every 10 minutes.")
        });
        Ok(self.alerts.set_alert(AlertKind::OperationQuarantined, vendor, message.as_deref()).await?)
    }
}

impl Job for BacklogMonitor {
    fn interval(&self) -> Duration {
        self.settings.backlog_age.min(Duration::from_secs(10))
    }

    async fn run_once(&mut self) -> Result<Progress> {
        // Includes other replicas' vendors: one that only API replicas have has a backlog and no worker.
        for vendor in self.vendors.list_vendors().await? {
            if vendor.circuit.incident.is_some() {
                self.last_incident_at.insert(vendor.name.clone(), self.database.now());
            }
            self.check_backlog(&vendor.name).await?;
            self.check_quarantine(&vendor.name).await?;
        }
        Ok(Progress::Idle)
    }
}

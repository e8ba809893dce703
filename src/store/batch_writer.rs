//! The two writes that every operation goes through. Each is one statement for a whole batch (group commit).

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlx::query;

use super::attempts::AttemptRecord;
use super::database::RetainedConnection;
use super::events::EventRecords;
use super::exceptions::ExceptionRecord;
use super::operations::{OperationRecord, OperationUpdate};
use super::queue::OpenOperations;
use super::vendor_webhooks::VendorWebhookRecord;
use super::{Database, Notification, Result, VendorWebhook};
use crate::domain::{Attempt, Effects, Operation, OperationId, PaymentAggregate};

/// A state transition and everything that commits with it.
#[derive(Clone, Debug)]
pub struct Change {
    pub aggregate: PaymentAggregate,
    /// The version that the transition was computed from.
    pub expected_payment_version: u32,
    /// `None` if the child operation is new.
    pub expected_child_version: Option<u32>,
    pub effects: Effects,
    /// The vendor webhook that caused the transition.
    pub webhook: Option<Box<VendorWebhook>>,
    /// Whether the transition leases a send, which is rejected if the vendor is paused.
    pub leases_send: bool,
}

impl Change {
    /// The payment and then the child operation, if any, each with its expected version.
    pub fn operations(&self) -> impl Iterator<Item = (&Operation, Option<u32>)> {
        let child = self.aggregate.child.as_ref().map(|child| (child, self.expected_child_version));
        [(&self.aggregate.payment, Some(self.expected_payment_version))].into_iter().chain(child)
    }

    fn get_operation(&self, id: OperationId) -> &Operation {
        if id == self.aggregate.payment.id() { &self.aggregate.payment } else { self.aggregate.operation() }
    }
}

#[derive(Debug)]
pub enum ApplyOutcome {
    Applied,
    /// Nothing was stored, because these operations are no longer at their expected versions.
    VersionConflict(Vec<OperationId>),
    /// Nothing was stored, because a change leases a send to a paused vendor.
    VendorPaused,
}

#[derive(Debug)]
pub enum InsertOutcome {
    /// All payments were stored, except those whose id or reference already exists.
    Inserted { duplicate_ids: Vec<OperationId> },
    /// Nothing was stored, because a payment has the lease of a send to a paused vendor.
    VendorPaused,
}

/// The arguments of the SQL function `apply_changes`, except the events.
#[derive(Default)]
struct ChangeRecords<'a> {
    updates: Vec<OperationUpdate<'a>>,
    new_operations: Vec<OperationRecord<'a>>,
    open_operations: OpenOperations<'a>,
    attempts: Vec<AttemptRecord<'a>>,
    exceptions: Vec<ExceptionRecord<'a>>,
    webhooks: Vec<VendorWebhookRecord<'a>>,
}

impl<'a> ChangeRecords<'a> {
    fn new(changes: &[&'a Change]) -> Result<Self> {
        let mut records = Self::default();
        changes.iter().try_for_each(|change| records.add_change(change))?;
        // In key order the index grows at its end, which leaves its pages full.
        records.attempts.sort_by_key(|attempt| attempt.operation_created_at);
        Ok(records)
    }

    fn add_change(&mut self, change: &'a Change) -> Result<()> {
        for (operation, expected_version) in change.operations() {
            match expected_version {
                Some(version) => self.updates.push(OperationUpdate::new(operation, version)?),
                None => self.new_operations.push(OperationRecord::new(operation)?),
            }
            self.open_operations.add_operation(operation);
        }
        let Effects { attempts, exceptions, .. } = &change.effects;
        for (intent, attempt) in attempts {
            self.attempts.push(AttemptRecord::new(change.get_operation(intent.id), attempt)?);
        }
        for (index, (intent, exception)) in exceptions.iter().enumerate() {
            // `ON CONFLICT DO UPDATE` can write a row only once, so only the last version is sent.
            if exceptions[index + 1..].iter().all(|(_, later)| later.id != exception.id) {
                self.exceptions.push(ExceptionRecord::new(change.get_operation(intent.id), exception)?);
            }
        }
        self.webhooks.extend(change.webhook.as_deref().map(VendorWebhookRecord::new).transpose()?);
        Ok(())
    }
}

#[derive(Clone)]
pub struct BatchWriter {
    database: Database,
    insert_connection: Arc<RetainedConnection>,
    apply_connection: Arc<RetainedConnection>,
}

impl BatchWriter {
    pub fn new(database: Database) -> Self {
        let [insert_connection, apply_connection] = [(); 2].map(|()| RetainedConnection::new(database.clone()).into());
        Self { database, insert_connection, apply_connection }
    }

    /// Inserts `payments`, whose ids must be distinct. An imported payment is paired with its attempt.
    pub async fn insert_payments(&self, payments: &[(&Operation, Option<&Attempt>)]) -> Result<InsertOutcome> {
        let attempts = payments.iter().filter_map(|&(payment, attempt)| Some(AttemptRecord::new(payment, attempt?)));
        let attempts = attempts.collect::<Result<Vec<_>>>()?;
        let mut payments: Vec<_> = payments.iter().map(|&(payment, _)| payment).collect();
        // A consistent lock order prevents deadlocks between replicas.
        payments.sort_by_cached_key(|payment| payment.id());
        let (mut records, mut open) = (Vec::with_capacity(payments.len()), OpenOperations::default());
        for payment in &payments {
            records.push(OperationRecord::new(payment)?);
            open.add_operation(payment);
        }
        let work_due = self.detect_due_work(payments.iter().copied());
        let notifications = self.database.notifier().build_payloads(work_due);
        let send_vendors = list_distinct_vendors(payments.iter().copied().filter(|payment| payment.is_sending()));
        let query = query!(
            "SELECT insert_payments($1, $2, $3, $4, $5, $6, $7, $8) AS duplicate_ids",
            get_common_restore_id(&payments),
            records as _,
            open.queued as _,
            &open.in_flight_ids,
            open.lease_deadline as _,
            attempts as _,
            &notifications,
            send_vendors as _
        );
        Ok(match self.insert_connection.fetch_one(query).await?.duplicate_ids {
            Some(ids) => InsertOutcome::Inserted { duplicate_ids: ids.into_iter().map(OperationId).collect() },
            None => InsertOutcome::VendorPaused,
        })
    }

    /// Stores all of `changes` or none. No two may share a payment. They were computed under `restore_id`.
    pub async fn apply_changes(&self, mut changes: Vec<&Change>, restore_id: u32) -> Result<ApplyOutcome> {
        changes.sort_by_cached_key(|change| change.aggregate.payment.id());
        let records = ChangeRecords::new(&changes)?;
        let feed = EventRecords::new(changes.iter().flat_map(|change| &change.effects.events))?;
        let work_due = self.detect_due_work(changes.iter().map(|change| change.aggregate.operation()));
        let events_committed = (!feed.events.is_empty()).then_some(Notification::EventsCommitted);
        let notifications = self.database.notifier().build_payloads(work_due.into_iter().chain(events_committed));
        let sends = changes.iter().filter(|change| change.leases_send);
        let send_vendors = list_distinct_vendors(sends.map(|change| change.aggregate.operation()));
        let query = query!(
            "SELECT apply_changes($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) AS stale_ids",
            restore_id.cast_signed(),
            records.updates as _,
            records.new_operations as _,
            records.open_operations.queued as _,
            &records.open_operations.in_flight_ids,
            records.open_operations.lease_deadline as _,
            records.attempts as _,
            records.exceptions as _,
            records.webhooks as _,
            feed.events as _,
            feed.ledger_entries as _,
            self.database.now() as _,
            &notifications,
            send_vendors as _
        );
        Ok(match self.apply_connection.fetch_one(query).await?.stale_ids {
            Some(ids) if ids.is_empty() => ApplyOutcome::Applied,
            Some(ids) => ApplyOutcome::VersionConflict(ids.into_iter().map(OperationId).collect()),
            None => ApplyOutcome::VendorPaused,
        })
    }

    fn detect_due_work<'a>(&self, operations: impl Iterator<Item = &'a Operation>) -> Option<Notification> {
        let now = self.database.now();
        operations.filter_map(Operation::queue_entry).any(|(_, due_at)| due_at <= now).then_some(Notification::WorkDue)
    }
}

/// Returns -1, which is never the current id, if the ids of `payments` differ.
fn get_common_restore_id(payments: &[&Operation]) -> i32 {
    let mut restore_ids = payments.iter().map(|payment| payment.restore_id().cast_signed());
    restore_ids.next().filter(|first| restore_ids.all(|id| id == *first)).unwrap_or(-1)
}

fn list_distinct_vendors<'a>(operations: impl Iterator<Item = &'a Operation>) -> Vec<&'a str> {
    let mut vendors = BTreeSet::new();
    vendors.extend(operations.map(|operation| operation.vendor().as_str()));
    vendors.into_iter().collect()
}

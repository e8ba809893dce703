//! All SQL, with one struct for each table. It stores what the domain has decided.
//!
//! Statements name their columns, and lists skip the rows that they cannot decode, so a newer release can extend the
//! schema while this one runs. After changing a statement or a migration, run `make sqlx-prepare`.

mod activity;
mod alerts;
mod api_keys;
mod attempts;
mod batch_writer;
mod columns;
mod database;
mod error;
mod events;
mod exceptions;
mod installation;
mod ledger;
mod migrations;
mod operations;
mod page;
mod queue;
mod queue_counts;
mod replicas;
mod sessions;
mod state_format;
mod vendor_transaction_claims;
mod vendor_webhooks;
mod vendors;
mod webhook_deliveries;
mod webhook_endpoints;
mod webhook_leases;

pub use activity::{Activity, ActivityBucket, ActivityStore};
pub use alerts::{AlertFilter, AlertStore};
pub use api_keys::{ApiKey, ApiKeyStore, Role};
pub use attempts::AttemptStore;
pub use batch_writer::{ApplyOutcome, BatchWriter, Change, InsertOutcome};
pub use database::{ConnectionQuota, ConnectionQuotas, Database, DatabaseSettings, Notification, NotificationListener};
pub use error::{Error, Result};
pub use events::{EventFilter, EventId, EventPage, EventStore, StoredEvent};
pub use exceptions::{ExceptionFilter, ExceptionOrder, ExceptionStore, StoredException};
pub use installation::InstallationStore;
pub use ledger::{LedgerCursor, LedgerEntry, LedgerStore};
pub use migrations::{Migrator, SchemaError};
pub use operations::{DecodedOperation, OperationFilter, OperationStore};
pub use page::Page;
pub use queue::QueueStore;
pub use queue_counts::{Backlog, QueueCountStore, UnknownTotal};
pub use replicas::{Cluster, Replica, ReplicaStore};
pub use sessions::SessionStore;
pub use state_format::{decode_state, encode_state};
pub use vendor_transaction_claims::VendorTransactionClaimStore;
pub use vendor_webhooks::{EarlyWebhookPage, VendorWebhook, VendorWebhookStore};
pub use vendors::{VendorState, VendorStore};
pub use webhook_deliveries::{Delivery, DeliveryId, DeliveryStatus, DeliveryWithUrl, WebhookDeliveryStore};
pub use webhook_endpoints::{Endpoint, EndpointId, SigningSecret, WebhookEndpointStore};
pub use webhook_leases::{Lease, LeaseKey, Progress, WebhookLeaseStore};

use crate::domain::Timestamp;

/// Every table's struct, on one [`Database`].
#[derive(Clone)]
pub struct Store {
    pub database: Database,
    pub activity: ActivityStore,
    pub alerts: AlertStore,
    pub api_keys: ApiKeyStore,
    pub attempts: AttemptStore,
    pub batch_writer: BatchWriter,
    pub events: EventStore,
    pub exceptions: ExceptionStore,
    pub installation: InstallationStore,
    pub ledger: LedgerStore,
    pub migrator: Migrator,
    pub operations: OperationStore,
    pub queue: QueueStore,
    pub queue_counts: QueueCountStore,
    pub replicas: ReplicaStore,
    pub sessions: SessionStore,
    pub vendor_transaction_claims: VendorTransactionClaimStore,
    pub vendor_webhooks: VendorWebhookStore,
    pub vendors: VendorStore,
    pub webhook_deliveries: WebhookDeliveryStore,
    pub webhook_endpoints: WebhookEndpointStore,
    pub webhook_leases: WebhookLeaseStore,
}

impl Store {
    pub fn new(database: Database) -> Self {
        columns::initialize_undecodable_counters();
        Self {
            activity: ActivityStore::new(database.clone()),
            alerts: AlertStore::new(database.clone()),
            api_keys: ApiKeyStore::new(database.clone()),
            attempts: AttemptStore::new(database.clone()),
            batch_writer: BatchWriter::new(database.clone()),
            events: EventStore::new(database.clone()),
            exceptions: ExceptionStore::new(database.clone()),
            installation: InstallationStore::new(database.clone()),
            ledger: LedgerStore::new(database.clone()),
            migrator: Migrator::new(database.clone()),
            operations: OperationStore::new(database.clone()),
            queue: QueueStore::new(database.clone()),
            queue_counts: QueueCountStore::new(database.clone()),
            replicas: ReplicaStore::new(database.clone()),
            sessions: SessionStore::new(database.clone()),
            vendor_transaction_claims: VendorTransactionClaimStore::new(database.clone()),
            vendor_webhooks: VendorWebhookStore::new(database.clone()),
            vendors: VendorStore::new(database.clone()),
            webhook_deliveries: WebhookDeliveryStore::new(database.clone()),
            webhook_endpoints: WebhookEndpointStore::new(database.clone()),
            webhook_leases: WebhookLeaseStore::new(database.clone()),
            database,
        }
    }

    /// See [`Database::now`].
    pub fn now(&self) -> Timestamp {
        self.database.now()
    }
}

//! The use cases, one in each file. The API and the console call these and never the store.

mod admission;
mod alerts;
mod authentication;
mod budget;
mod bulk;
mod bulk_cancel;
mod events;
mod exceptions;
mod export;
mod monitoring;
mod operations;
mod operator_commands;
mod payments;
mod transaction_claims;
mod vendor_webhooks;
mod vendors;
mod waiting;
mod webhook_endpoints;

pub use admission::{Admission, AdmissionSettings, AppSettings};
pub use bulk_cancel::{BulkCancelOutcome, UnsentFilter};
pub use exceptions::{AllowedActions, BulkOutcome, ExceptionSelection, ExceptionService};
pub use export::{Export, Period};
pub use operations::OperationService;
pub use operator_commands::OperatorCommand;
pub use payments::{Accepted, Submission};
pub use vendors::VendorStatus;
pub use waiting::Wait;
pub use webhook_endpoints::{DeliveryFilter, EndpointService, NewEndpoint};

pub use crate::pipeline::{Error, Result, lock};

use crate::domain::{Name, Timestamp};
use crate::pipeline::{BackgroundTasks, Pipeline};
use crate::store::{Database, Store};

pub struct Services {
    pub admission: admission::AdmissionService,
    pub alerts: alerts::AlertService,
    pub authentication: authentication::AuthenticationService,
    pub bulk_cancel: bulk_cancel::BulkCancelService,
    pub events: events::EventService,
    pub exceptions: ExceptionService,
    pub export: export::ExportService,
    pub monitoring: monitoring::MonitoringService,
    pub operations: OperationService,
    pub payments: payments::PaymentService,
    pub vendor_webhooks: vendor_webhooks::VendorWebhookService,
    pub vendors: vendors::VendorService,
    pub webhook_endpoints: EndpointService,
    database: Database,
}

impl Services {
    pub async fn start(
        store: &Store,
        pipeline: &Pipeline,
        default_vendor: Option<Name>,
        admission_settings: AdmissionSettings,
        webhook_endpoints: EndpointService,
        tasks: &mut BackgroundTasks,
    ) -> Result<Self> {
        let ids = store.installation.load_id_generator().await?;
        let operations = OperationService::new(store, pipeline, ids.clone());
        let payments = payments::PaymentService::new(store, pipeline, ids, default_vendor);
        let vendors = vendors::VendorService::new(store, pipeline);
        Ok(Self {
            admission: admission::AdmissionService::new(store, admission_settings),
            alerts: alerts::AlertService::new(store),
            authentication: authentication::AuthenticationService::start(store, tasks),
            bulk_cancel: bulk_cancel::BulkCancelService::new(pipeline, operations.clone(), payments.clone()),
            events: events::EventService::new(store),
            exceptions: ExceptionService::new(store, pipeline),
            export: export::ExportService::new(store),
            monitoring: monitoring::MonitoringService::new(store, vendors.clone(), pipeline.stopping.clone()),
            vendor_webhooks: vendor_webhooks::VendorWebhookService::new(store, pipeline),
            operations,
            payments,
            vendors,
            webhook_endpoints,
            database: store.database.clone(),
        })
    }

    /// The time on the database's clock.
    pub fn now(&self) -> Timestamp {
        self.database.now()
    }
}

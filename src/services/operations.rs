//! Reads, lists and searches operations.

use super::waiting::{ResultWaiter, Wait};
use super::{Error, Result};
use crate::domain::{Attempt, IdGenerator, Kind, Name, Operation, OperationId};
use crate::pipeline::Pipeline;
use crate::store::{
    ApiKeyStore, AttemptStore, DeliveryWithUrl, OperationFilter, OperationStore, Page, Store, WebhookDeliveryStore,
};

/// The length of a hyphenated UUID, with which a vendor key starts.
const VENDOR_KEY_PREFIX_LENGTH: usize = 36;

#[derive(Clone)]
pub struct OperationService {
    operations: OperationStore,
    attempts: AttemptStore,
    deliveries: WebhookDeliveryStore,
    api_keys: ApiKeyStore,
    pipeline: Pipeline,
    ids: IdGenerator,
}

impl OperationService {
    pub fn new(store: &Store, pipeline: &Pipeline, ids: IdGenerator) -> Self {
        let Store { operations, attempts, webhook_deliveries: deliveries, api_keys, .. } = store.clone();
        Self { operations, attempts, deliveries, api_keys, pipeline: pipeline.clone(), ids }
    }

    /// With `app`, another app's operation is not found.
    pub async fn get_operation(&self, app: Option<&Name>, kind: Kind, id: OperationId) -> Result<Operation> {
        let operation = self.pipeline.reader.find_operation(id).await?;
        operation.filter(|operation| is_visible(operation, app, kind)).ok_or_else(|| build_not_found_error(kind, id))
    }

    /// With `wait`, returns once the operation is final or has a current next action, or after that time.
    pub async fn wait_for_operation(
        &self,
        app: Option<&Name>,
        kind: Kind,
        id: OperationId,
        wait: Option<Wait>,
    ) -> Result<Operation> {
        let waiter = ResultWaiter::new(&self.pipeline, id, wait);
        Ok(waiter.wait_for_fresh_result(self.get_operation(app, kind, id).await?).await)
    }

    /// Newest first. The id of a child operation also derives from its payment, so its key requires `payment_id`.
    pub async fn list_operations(
        &self,
        kind: Kind,
        mut filter: OperationFilter,
        idempotency_key: Option<&str>,
        after: Option<OperationId>,
        limit: u32,
    ) -> Result<Page<Operation>> {
        if let Some(key) = idempotency_key {
            if kind != Kind::Payment && filter.payment_id.is_none() {
                return Err(Error::invalid(
                    "payment_id",
                    "A key is unique only within its payment: give `payment_id` too.",
                ));
            }
            let apps = match &filter.app {
                Some(app) => vec![app.clone()],
                None => self.api_keys.list_apps().await?,
            };
            filter.ids = Some(apps.iter().map(|app| self.ids.derive_id(app, kind, filter.payment_id, key)).collect());
        }
        let after = self.load_cursor(filter.app.as_ref(), kind, after).await?;
        Ok(self.operations.list_operations(kind, &filter, after.as_ref(), limit).await?)
    }

    /// `text` is one of our ids, a vendor key, a reference, an idempotency key, a customer or a vendor transaction id.
    pub async fn search_payments(&self, text: &str, after: Option<OperationId>, limit: u32) -> Result<Page<Operation>> {
        let apps = self.api_keys.list_apps().await?;
        let mut ids: Vec<_> = apps.iter().map(|app| self.ids.derive_id(app, Kind::Payment, None, text)).collect();
        ids.extend(OperationId::parse(text).map(|(_, id)| id));
        ids.extend(text.get(..VENDOR_KEY_PREFIX_LENGTH).unwrap_or(text).parse().map(OperationId));
        let after = self.load_cursor(None, Kind::Payment, after).await?;
        Ok(self.operations.search_payments(text, &ids, after.as_ref(), limit).await?)
    }

    /// Oldest first, starting after the attempt number `after`.
    pub async fn list_attempts(&self, operation: &Operation, after: u32, limit: u32) -> Result<Page<Attempt>> {
        Ok(self.attempts.list_attempts(operation, after, limit).await?)
    }

    /// The webhook deliveries of the events of `operation`, newest first.
    pub async fn list_deliveries(&self, operation: &Operation, limit: u32) -> Result<Page<DeliveryWithUrl>> {
        Ok(self.deliveries.list_operation_deliveries(operation, limit).await?)
    }

    async fn load_cursor(&self, app: Option<&Name>, kind: Kind, id: Option<OperationId>) -> Result<Option<Operation>> {
        let Some(id) = id else { return Ok(None) };
        match self.get_operation(app, kind, id).await {
            Err(error @ Error::NotFound { .. }) => Err(Error::invalid("starting_after", error.to_string())),
            result => result.map(Some),
        }
    }
}

pub(super) fn is_visible(operation: &Operation, app: Option<&Name>, kind: Kind) -> bool {
    operation.intent.kind == kind && app.is_none_or(|app| *app == operation.intent.app)
}

pub(super) fn build_not_found_error(kind: Kind, id: OperationId) -> Error {
    Error::not_found(kind.into(), id.to_public_id(kind))
}

//! Matches a verified vendor webhook to its operation, and commits it together with its effect.

use super::{AggregateReader, Command, Error, Result, TransitionWriter, WriteRequest};
use crate::domain::{Evidence, Kind, Operation, OperationId, PaymentRequest, Status};
use crate::store::{OperationFilter, OperationStore, Store, VendorWebhook, VendorWebhookStore};

#[derive(Clone)]
pub struct WebhookMatcher {
    webhooks: VendorWebhookStore,
    operations: OperationStore,
    reader: AggregateReader,
    writer: TransitionWriter,
}

impl WebhookMatcher {
    pub fn new(store: &Store, reader: AggregateReader, writer: TransitionWriter) -> Self {
        Self { webhooks: store.vendor_webhooks.clone(), operations: store.operations.clone(), reader, writer }
    }

    /// Applies `webhook` to its operation and returns true, or stores it as unmatched and returns false.
    pub async fn apply_webhook(&self, mut webhook: VendorWebhook) -> Result<bool> {
        if self.webhooks.is_webhook_applied(&webhook.vendor, &webhook.event_id).await? {
            return Ok(true);
        }
        let Some(operation) = self.find_target(&webhook).await? else {
            self.webhooks.insert_webhook(&webhook).await?;
            return Ok(false);
        };
        webhook.operation_id = Some(operation.id());
        let request = WriteRequest::for_operation(&operation, Command::ApplyWebhook(Box::new(webhook)));
        match self.writer.try_commit(request).await {
            Ok(_) | Err(Error::AlreadyStored) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Applies the stored webhooks that arrived while a restore had lost the operation. Returns whether there were any.
    pub(super) async fn apply_webhooks_naming(&self, operation_id: OperationId) -> Result<bool> {
        let mut has_applied = false;
        for webhook in self.webhooks.list_webhooks_naming(operation_id).await? {
            has_applied |= self.apply_webhook(webhook).await?;
        }
        Ok(has_applied)
    }

    async fn find_target(&self, webhook: &VendorWebhook) -> Result<Option<Operation>> {
        let operation = match (webhook.named_operation_id, &webhook.vendor_transaction_id) {
            (Some(id), _) => self.reader.find_operation(id).await?,
            (None, Some(id)) => {
                self.operations.find_by_vendor_transaction_id(&webhook.vendor, id, webhook.kind).await?
            }
            (None, None) => None,
        };
        let Some(operation) = operation.filter(|operation| {
            operation.vendors().any(|vendor| *vendor == webhook.vendor)
                && webhook.kind.is_none_or(|kind| kind == operation.intent.kind)
        }) else {
            return Ok(None);
        };
        let is_about_capture = webhook.report.as_ref().is_some_and(|result| {
            matches!(result.evidence, Evidence::ProvisionalFailure { .. } | Evidence::Recovered { .. })
        });
        if !is_about_capture || operation.payment_request().is_none_or(PaymentRequest::is_auto_capture) {
            return Ok(Some(operation));
        }
        // A vendor may report the failure of a capture under the id of its authorization.
        let filter = OperationFilter { payment_id: Some(operation.id()), ..OperationFilter::default() };
        let captures = self.operations.list_operations(Kind::Capture, &filter, None, 100).await?.items;
        Ok(captures.into_iter().min_by_key(|capture| capture.status() == Status::Failed).or(Some(operation)))
    }
}

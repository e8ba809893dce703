//! Receives vendors' webhooks. Each is verified and committed before it is acknowledged.

use std::sync::Arc;

use http::HeaderMap;
use uuid::Uuid;

use super::{Error, Result};
use crate::connectors::{Vendor, WebhookError, WebhookEvent};
use crate::pipeline::{Pipeline, VendorRegistry, WebhookMatcher};
use crate::store::{Database, Page, Store, VendorWebhook, VendorWebhookStore};
use crate::telemetry::metrics;

pub struct VendorWebhookService {
    database: Database,
    webhooks: VendorWebhookStore,
    vendors: Arc<VendorRegistry>,
    matcher: WebhookMatcher,
}

impl VendorWebhookService {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        let Pipeline { vendors, webhook_matcher: matcher, .. } = pipeline.clone();
        // Prometheus's `increase` misses the first increment of a series that does not start at zero.
        for vendor in vendors.iter() {
            metrics::UNMATCHED_VENDOR_WEBHOOKS.with_label_values(&[vendor.name()]);
        }
        Self { database: store.database.clone(), webhooks: store.vendor_webhooks.clone(), vendors, matcher }
    }

    /// Fails unless `vendor_name` is configured. Call it before reading the request body.
    pub fn get_connector(&self, vendor_name: &str) -> Result<&Vendor> {
        Ok(&self.vendors.get(vendor_name).ok_or_else(|| build_not_found_error(vendor_name))?.connector)
    }

    pub fn verify_webhook(&self, connector: &Vendor, headers: &HeaderMap, body: &[u8]) -> Result<Vec<WebhookEvent>> {
        connector.parse_webhook(headers, body, self.database.now()).map_err(|error| match error {
            WebhookError::NotConfigured => build_not_found_error(connector.name()),
            WebhookError::BadSignature => Error::BadSignature,
            error => Error::invalid("body", error.to_string()),
        })
    }

    /// Commits the result of [`Self::verify_webhook`], and returns the response body that the vendor expects.
    pub async fn apply_events(&self, connector: &Vendor, events: Vec<WebhookEvent>) -> Result<&'static str> {
        for event in events {
            let webhook = VendorWebhook {
                id: Uuid::from_bytes(rand::random()),
                operation_id: None,
                named_operation_id: event.operation_id,
                received_at: self.database.now(),
                vendor: connector.name().clone(),
                event_id: event.event_id,
                event_type: event.event_type,
                vendor_transaction_id: event.vendor_transaction_id,
                kind: event.kind,
                summary: event.summary,
                report: event.call_result,
            };
            if !self.matcher.apply_webhook(webhook).await? {
                metrics::UNMATCHED_VENDOR_WEBHOOKS.with_label_values(&[connector.name()]).inc();
            }
        }
        Ok(connector.webhook_ack())
    }

    /// Newest first.
    pub async fn list_unmatched_webhooks(&self, after: Option<Uuid>, limit: u32) -> Result<Page<VendorWebhook>> {
        Ok(self.webhooks.list_unmatched_webhooks(after, limit).await?)
    }
}

/// The same for an unknown vendor and for one without `webhook_secret`, so that the response reveals no vendor's name.
fn build_not_found_error(vendor_name: &str) -> Error {
    Error::not_found("vendor that accepts webhooks", vendor_name)
}

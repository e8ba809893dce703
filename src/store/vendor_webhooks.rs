//! The `vendor_webhooks` table: the webhooks received from vendors, deduplicated by their event id.

use sqlx::{query, query_as};
use uuid::Uuid;

use super::columns::{composite_type, decode_json, encode_json, parse_text, skip_undecodable};
use super::page::to_row_limit;
use super::{Database, Page, Result};
use crate::domain::{CallResult, Kind, Name, OperationId, Timestamp};

#[derive(Clone, Debug)]
pub struct VendorWebhook {
    pub id: Uuid,
    /// `None` until it matches an operation.
    pub operation_id: Option<OperationId>,
    /// Our id, if the vendor included it.
    pub named_operation_id: Option<OperationId>,
    pub received_at: Timestamp,
    pub vendor: Name,
    pub event_id: String,
    pub event_type: String,
    pub vendor_transaction_id: Option<String>,
    pub kind: Option<Kind>,
    pub summary: String,
    pub report: Option<CallResult>,
}

pub struct EarlyWebhookPage {
    /// The examined webhooks whose operation or vendor transaction id is known by now.
    pub webhooks: Vec<VendorWebhook>,
    /// The key of the last examined webhook, or `None` at the end of the table.
    pub cursor: Option<(Timestamp, Uuid)>,
}

#[derive(sqlx::Encode)]
pub(super) struct VendorWebhookRecord<'a> {
    id: Uuid,
    operation_id: Option<Uuid>,
    named_operation_id: Option<Uuid>,
    received_at: Timestamp,
    vendor: &'a str,
    event_id: &'a str,
    event_type: &'a str,
    vendor_transaction_id: Option<&'a str>,
    kind: Option<&'a str>,
    summary: &'a str,
    report: Option<String>,
}
composite_type!(VendorWebhookRecord<'_>, "vendor_webhook_record");

impl<'a> VendorWebhookRecord<'a> {
    pub fn new(webhook: &'a VendorWebhook) -> Result<Self> {
        Ok(Self {
            id: webhook.id,
            operation_id: webhook.operation_id.map(|id| id.0),
            named_operation_id: webhook.named_operation_id.map(|id| id.0),
            received_at: webhook.received_at,
            vendor: &webhook.vendor,
            event_id: &webhook.event_id,
            event_type: &webhook.event_type,
            vendor_transaction_id: webhook.vendor_transaction_id.as_deref(),
            kind: webhook.kind.map(Into::into),
            summary: &webhook.summary,
            report: webhook.report.as_ref().map(encode_json).transpose()?,
        })
    }
}

struct UnmatchedWebhookRow {
    id: Uuid,
    named_operation_id: Option<Uuid>,
    received_at: Timestamp,
    vendor: Name,
    event_id: String,
    event_type: String,
    vendor_transaction_id: Option<String>,
    kind: Option<String>,
    summary: String,
    report: Option<String>,
}

impl UnmatchedWebhookRow {
    fn decode(self) -> Result<VendorWebhook> {
        Ok(VendorWebhook {
            id: self.id,
            operation_id: None,
            named_operation_id: self.named_operation_id.map(OperationId),
            received_at: self.received_at,
            vendor: self.vendor,
            event_id: self.event_id,
            event_type: self.event_type,
            vendor_transaction_id: self.vendor_transaction_id,
            kind: self.kind.map(|kind| parse_text("kind", &kind)).transpose()?,
            summary: self.summary,
            report: self.report.map(|report| decode_json("report", &report)).transpose()?,
        })
    }

    fn decode_or_skip(self) -> Option<VendorWebhook> {
        skip_undecodable("vendor_webhooks", self.id, self.decode())
    }
}

#[derive(Clone)]
pub struct VendorWebhookStore {
    database: Database,
}

impl VendorWebhookStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    pub async fn is_webhook_applied(&self, vendor: &str, event_id: &str) -> Result<bool> {
        let query = query!(
            "SELECT id FROM vendor_webhooks WHERE (vendor, event_id) = ($1, $2) AND operation_id IS NOT NULL",
            vendor,
            event_id
        );
        Ok(self.database.fetch_optional(query).await?.is_some())
    }

    /// Stores a webhook that changes no operation.
    pub async fn insert_webhook(&self, webhook: &VendorWebhook) -> Result<()> {
        let records = [VendorWebhookRecord::new(webhook)?];
        let query = query!(
            "INSERT INTO vendor_webhooks (
                 id, operation_id, named_operation_id, received_at, vendor, event_id, event_type, vendor_transaction_id,
                 kind, summary, report
             )
             SELECT id, operation_id, named_operation_id, received_at, vendor, event_id, event_type, vendor_transaction_id,
                    kind, summary, report
             FROM unnest($1::vendor_webhook_record[]) ON CONFLICT DO NOTHING",
            records as _
        );
        self.database.execute(query).await
    }

    /// Examines up to `max_count` unmatched webhooks after the key `after`, oldest first.
    pub async fn scan_early_webhooks(&self, after: (Timestamp, Uuid), max_count: u32) -> Result<EarlyWebhookPage> {
        let scan = query!(
            r#"SELECT id, received_at AS "received_at: Timestamp", report IS NOT NULL AND CASE
                   WHEN named_operation_id IS NULL
                   THEN EXISTS (SELECT FROM find_by_vendor_transaction_id(w.vendor_transaction_id) OFFSET 0)
                   ELSE EXISTS (SELECT FROM operations WHERE id = w.named_operation_id OFFSET 0)
               END AS "is_known!"
               FROM vendor_webhooks w WHERE operation_id IS NULL AND (received_at, id) > ($1, $2)
               ORDER BY received_at, id LIMIT $3"#,
            after.0 as _,
            after.1,
            i64::from(max_count)
        );
        let scanned = self.database.fetch_all(scan).await?;
        let cursor = scanned.get(max_count as usize - 1).map(|last| (last.received_at, last.id));
        let known_ids: Vec<_> = scanned.iter().filter(|row| row.is_known).map(|row| row.id).collect();
        if known_ids.is_empty() {
            return Ok(EarlyWebhookPage { webhooks: Vec::new(), cursor });
        }
        let query = query_as!(
            UnmatchedWebhookRow,
            "SELECT id, named_operation_id, received_at, vendor, event_id, event_type, vendor_transaction_id, kind,
                    summary, report
             FROM vendor_webhooks WHERE id = ANY ($1) ORDER BY received_at",
            &known_ids
        );
        let rows = self.database.fetch_all(query).await?;
        Ok(EarlyWebhookPage {
            webhooks: rows.into_iter().filter_map(UnmatchedWebhookRow::decode_or_skip).collect(),
            cursor,
        })
    }

    /// Deletes up to `max_count` unmatched webhooks that were received before `cutoff`, and returns their number.
    pub async fn prune_unmatched_webhooks(&self, cutoff: Timestamp, max_count: u32) -> Result<usize> {
        let query = query!(
            "DELETE FROM vendor_webhooks WHERE id = ANY (ARRAY(
                 SELECT id FROM vendor_webhooks WHERE operation_id IS NULL AND received_at < $1
                 ORDER BY received_at LIMIT $2 FOR UPDATE SKIP LOCKED
             )) RETURNING id",
            cutoff as _,
            i64::from(max_count)
        );
        Ok(self.database.fetch_all(query).await?.len())
    }

    /// Returns the unmatched evidence that names `operation_id`, oldest first.
    pub async fn list_webhooks_naming(&self, operation_id: OperationId) -> Result<Vec<VendorWebhook>> {
        let query = query_as!(
            UnmatchedWebhookRow,
            "SELECT id, named_operation_id, received_at, vendor, event_id, event_type, vendor_transaction_id, kind,
                    summary, report
             FROM vendor_webhooks WHERE named_operation_id = $1 AND operation_id IS NULL AND report IS NOT NULL
             ORDER BY received_at LIMIT 100",
            operation_id.0
        );
        self.database.fetch_all(query).await?.into_iter().map(UnmatchedWebhookRow::decode).collect()
    }

    /// Newest first.
    pub async fn list_unmatched_webhooks(&self, after: Option<Uuid>, limit: u32) -> Result<Page<VendorWebhook>> {
        let query = query_as!(
            UnmatchedWebhookRow,
            "SELECT id, named_operation_id, received_at, vendor, event_id, event_type, vendor_transaction_id, kind,
                    summary, report
             FROM vendor_webhooks WHERE operation_id IS NULL
             AND ($1::uuid IS NULL OR (received_at, id) < ((SELECT received_at FROM vendor_webhooks WHERE id = $1), $1))
             ORDER BY received_at DESC, id DESC LIMIT $2",
            after,
            to_row_limit(limit)
        );
        Ok(Page::new(self.database.fetch_all(query).await?, limit).filter_map(UnmatchedWebhookRow::decode_or_skip))
    }
}

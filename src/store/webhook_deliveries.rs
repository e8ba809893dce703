//! The `webhook_deliveries` table: the log of delivery attempts.

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow, query};
use uuid::Uuid;

use super::columns::{composite_type, parse_text, skip_undecodable};
use super::page::to_row_limit;
use super::{Database, EndpointId, EventId, Page, Result, StoredEvent};
use crate::domain::{EventType, Operation, OperationId, Timestamp, prefixed_id, string_enum};

const PRUNE_BATCH_SIZE: i64 = 5000;

const DELIVERY_COLUMNS: &str = "endpoint_id, id, event_id, subject_created_at, operation_id, next_attempt_at, number, \
    duration_ms, http_status, event_type, error";

/// A delivery's position in its endpoint's log, which is also its start time in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeliveryId(pub i64);

impl DeliveryId {
    pub fn time(self) -> Timestamp {
        Timestamp(self.0)
    }
}

prefixed_id!(DeliveryId, "dlv_", "a delivery", i64::from);

string_enum! {
    pub enum DeliveryStatus { Succeeded, Failed }
}

/// One attempt to deliver one event to one endpoint.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub endpoint_id: EndpointId,
    pub id: DeliveryId,
    pub event_id: EventId,
    pub subject_created_at: Timestamp,
    pub operation_id: Option<OperationId>,
    /// `None` after a success, and after the last failure.
    pub next_attempt_at: Option<Timestamp>,
    /// Counts from 1, and restarts after a redelivery.
    pub number: i32,
    pub duration_ms: i32,
    pub http_status: Option<i32>,
    pub event_type: EventType,
    pub error: Option<String>,
}

impl Delivery {
    pub fn status(&self) -> DeliveryStatus {
        if self.error.is_some() { DeliveryStatus::Failed } else { DeliveryStatus::Succeeded }
    }

    pub fn has_exhausted_retries(&self) -> bool {
        self.error.is_some() && self.next_attempt_at.is_none()
    }
}

/// The endpoint may have been deleted since the delivery.
#[derive(Clone, Debug)]
pub struct DeliveryWithUrl {
    pub delivery: Delivery,
    pub url: String,
}

#[derive(FromRow, sqlx::Encode)]
pub(super) struct DeliveryRecord {
    endpoint_id: Uuid,
    id: i64,
    event_id: i64,
    subject_created_at: Timestamp,
    operation_id: Option<Uuid>,
    next_attempt_at: Option<Timestamp>,
    number: i32,
    duration_ms: i32,
    http_status: Option<i32>,
    event_type: String,
    error: Option<String>,
}
composite_type!(DeliveryRecord, "webhook_delivery_record");

impl DeliveryRecord {
    pub fn new(delivery: &Delivery) -> Self {
        Self {
            endpoint_id: delivery.endpoint_id.0,
            id: delivery.id.0,
            event_id: delivery.event_id.0,
            subject_created_at: delivery.subject_created_at,
            operation_id: delivery.operation_id.map(|id| id.0),
            next_attempt_at: delivery.next_attempt_at,
            number: delivery.number,
            duration_ms: delivery.duration_ms,
            http_status: delivery.http_status,
            event_type: delivery.event_type.to_string(),
            error: delivery.error.clone(),
        }
    }

    fn decode_or_skip(self) -> Option<Delivery> {
        let id = DeliveryId(self.id);
        Some(Delivery {
            endpoint_id: EndpointId(self.endpoint_id),
            id,
            event_id: EventId(self.event_id),
            subject_created_at: self.subject_created_at,
            operation_id: self.operation_id.map(OperationId),
            next_attempt_at: self.next_attempt_at,
            number: self.number,
            duration_ms: self.duration_ms,
            http_status: self.http_status,
            event_type: skip_undecodable("webhook_deliveries", id, parse_text("event_type", &self.event_type))?,
            error: self.error,
        })
    }
}

#[derive(Clone)]
pub struct WebhookDeliveryStore {
    database: Database,
}

impl WebhookDeliveryStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Newest first.
    pub async fn list_deliveries(
        &self,
        endpoint_id: EndpointId,
        status: Option<DeliveryStatus>,
        event: Option<&StoredEvent>,
        after: Option<DeliveryId>,
        limit: u32,
    ) -> Result<Page<Delivery>> {
        let source = match event {
            // `OFFSET 0` prevents a scan of the endpoint's whole log for the event.
            Some(_) => format!(
                "(SELECT {DELIVERY_COLUMNS} FROM webhook_deliveries WHERE subject_created_at = $4 AND event_id = $5 OFFSET 0) d"
            ),
            None => "webhook_deliveries".into(),
        };
        let status_condition = match status {
            Some(DeliveryStatus::Succeeded) => "error IS NULL",
            Some(DeliveryStatus::Failed) => "error IS NOT NULL",
            None => "true",
        };
        let sql = format!(
            "SELECT {DELIVERY_COLUMNS} FROM {source}
             WHERE endpoint_id = $1 AND {status_condition} AND ($2 IS NULL OR id < $2) ORDER BY id DESC LIMIT $3"
        );
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(endpoint_id.0)
            .bind(after.map(|id| id.0))
            .bind(to_row_limit(limit))
            .bind(event.map(|stored| stored.event.subject.created_at()))
            .bind(event.map(|stored| stored.id.0))
            .try_map(|row: PgRow| DeliveryRecord::from_row(&row));
        Ok(Page::new(self.database.fetch_all(query).await?, limit).filter_map(DeliveryRecord::decode_or_skip))
    }

    /// The deliveries of the events of `operation` to every endpoint, newest first.
    pub async fn list_operation_deliveries(&self, operation: &Operation, limit: u32) -> Result<Page<DeliveryWithUrl>> {
        let query = query!(
            r#"SELECT endpoint_id, id, event_id, next_attempt_at AS "next_attempt_at: Timestamp", number, duration_ms,
                      http_status, event_type, error, (SELECT url FROM webhook_endpoints WHERE id = d.endpoint_id) AS url
               FROM webhook_deliveries d WHERE subject_created_at = $1 AND operation_id = $2 ORDER BY id DESC LIMIT $3"#,
            operation.intent.created_at as _,
            operation.id().0,
            to_row_limit(limit)
        );
        Ok(Page::new(self.database.fetch_all(query).await?, limit).filter_map(|row| {
            let record = DeliveryRecord {
                endpoint_id: row.endpoint_id,
                id: row.id,
                event_id: row.event_id,
                subject_created_at: operation.intent.created_at,
                operation_id: Some(operation.id().0),
                next_attempt_at: row.next_attempt_at,
                number: row.number,
                duration_ms: row.duration_ms,
                http_status: row.http_status,
                event_type: row.event_type,
                error: row.error,
            };
            Some(DeliveryWithUrl { delivery: record.decode_or_skip()?, url: row.url.unwrap_or_default() })
        }))
    }

    /// Deletes one batch of the deliveries before `before`, and the deleted endpoints that have none left. Returns
    /// whether more remain.
    pub async fn prune_deliveries(&self, before: Timestamp) -> Result<bool> {
        let query = query!(
            r#"WITH pruned AS (
                   DELETE FROM webhook_deliveries WHERE ctid = ANY (ARRAY(
                       SELECT d.ctid FROM webhook_endpoints e, LATERAL (
                           SELECT ctid FROM webhook_deliveries WHERE endpoint_id = e.id AND id < $1 ORDER BY id LIMIT $2
                       ) d LIMIT $2
                   )) RETURNING id
               ), pruned_endpoints AS (
                   -- After an hour, the deliveries that were in flight have been logged.
                   DELETE FROM webhook_endpoints e WHERE deleted_at < now() - interval '1 hour'
                   AND (SELECT min(id) FROM webhook_deliveries WHERE endpoint_id = e.id) IS NULL
               )
               SELECT count(*) = $2 AS "has_more!" FROM pruned"#,
            before.0,
            PRUNE_BATCH_SIZE
        );
        Ok(self.database.fetch_one(query).await?.has_more)
    }
}

//! The delivery worker's side of `webhook_endpoints` and `webhook_retries`: leases, due retries and progress.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::{PgConnection, query, query_as};
use uuid::Uuid;

use super::alerts::commit_with_alerts;
use super::events::{OPERATOR_AUDIENCE, list_known_types};
use super::webhook_deliveries::DeliveryRecord;
use super::webhook_endpoints::EndpointRow;
use super::{Database, Delivery, Endpoint, EndpointId, EventId, EventStore, Result, StoredEvent};
use crate::domain::{AlertKind, Timestamp};

/// How long the endpoints of a crashed replica stay locked. `renew_leases` and `save_progress` renew a lease.
const LEASE_DURATION: Duration = Duration::from_secs(10);
/// The retry of an undecodable event is postponed by this time, after which a newer release may deliver it.
const UNDECODABLE_RETRY_DELAY: Duration = Duration::from_mins(10);

/// One replica's exclusive right to deliver to an endpoint.
pub struct Lease {
    pub endpoint: Endpoint,
    pub cursor: EventId,
    token: Uuid,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LeaseKey {
    endpoint_id: Uuid,
    token: Uuid,
}

impl Lease {
    pub fn key(&self) -> LeaseKey {
        LeaseKey { endpoint_id: self.endpoint.id.0, token: self.token }
    }
}

/// The work that was done under a lease since the last `save_progress`.
pub struct Progress<'a> {
    pub deliveries: &'a [Delivery],
    /// The indexes of the `deliveries` that came from `webhook_retries`.
    pub retry_indexes: &'a [usize],
    pub cursor: EventId,
    pub consecutive_failures: i32,
    /// The message of the alert, if it should be open.
    pub alert: Option<&'a str>,
    /// If set, releases the lease and keeps the endpoint locked until this time.
    pub release_at: Option<Timestamp>,
}

#[derive(Clone)]
pub struct WebhookLeaseStore {
    database: Database,
}

impl WebhookLeaseStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Leases endpoints that have an event to deliver. Leaves those that select an unknown type to a newer release.
    pub async fn lease_endpoints(&self, max_count: usize) -> Result<Vec<Lease>> {
        let (now, known_types) = (self.database.now(), list_known_types());
        let token = Uuid::from_bytes(rand::random());
        let query = query_as!(
            EndpointRow,
            "UPDATE webhook_endpoints
             SET lease_token = $6, locked_until = $4, cursor = least(cursor, rewind_to), rewind_to = NULL
             WHERE id = ANY (ARRAY(
                 SELECT id FROM webhook_endpoints e
                 WHERE deleted_at IS NULL AND (locked_until > $3) IS NOT TRUE AND types <@ $1 AND (
                     rewind_to IS NOT NULL
                     OR EXISTS (SELECT FROM find_event_ids($1, e.types, coalesce(e.app, $2), e.cursor, 1))
                     OR (SELECT min(due_at) FROM webhook_retries WHERE endpoint_id = e.id) <= $3)
                 ORDER BY locked_until NULLS FIRST LIMIT $5 FOR NO KEY UPDATE SKIP LOCKED))
             RETURNING id, app, url, types, headers, secrets, created_at, version, consecutive_failures, has_alert, cursor",
            &known_types,
            OPERATOR_AUDIENCE,
            now as _,
            (now + LEASE_DURATION) as _,
            max_count as i64,
            token
        );
        let decode =
            |row: EndpointRow| Some(Lease { cursor: EventId(row.cursor), endpoint: row.decode_or_skip()?, token });
        Ok(self.database.fetch_all(query).await?.into_iter().filter_map(decode).collect())
    }

    /// Skips a lease that is being saved, since the save renews it.
    pub async fn renew_leases(&self, keys: &[LeaseKey]) -> Result<()> {
        let (ids, tokens): (Vec<_>, Vec<_>) = keys.iter().map(|key| (key.endpoint_id, key.token)).unzip();
        let query = query!(
            "UPDATE webhook_endpoints SET locked_until = $3 WHERE id = ANY (ARRAY(
                 SELECT id FROM webhook_endpoints WHERE id = ANY ($1) AND (id, lease_token) IN (SELECT unnest($1), unnest($2::uuid[]))
                 FOR NO KEY UPDATE SKIP LOCKED))",
            &ids,
            &tokens,
            (self.database.now() + LEASE_DURATION) as _
        );
        self.database.execute(query).await
    }

    /// Returns each endpoint with the first event after its cursor.
    pub async fn list_first_pending_events(&self) -> Result<Vec<(EndpointId, Option<EventId>)>> {
        let known_types = list_known_types();
        let query = query!(
            "SELECT id, (SELECT find_event_ids($1, e.types, coalesce(e.app, $2), e.cursor, 1)) AS event_id
             FROM webhook_endpoints e WHERE deleted_at IS NULL",
            &known_types,
            OPERATOR_AUDIENCE
        );
        let rows = self.database.fetch_all(query).await?;
        Ok(rows.into_iter().map(|row| (EndpointId(row.id), row.event_id.map(EventId))).collect())
    }

    /// Returns the events that have been due longest, except `excluded_ids`, each with its number of attempts.
    pub async fn load_due_retries(
        &self,
        id: EndpointId,
        excluded_ids: &[EventId],
        limit: u32,
    ) -> Result<Vec<(StoredEvent, i32)>> {
        let excluded_ids: Vec<_> = excluded_ids.iter().map(|id| id.0).collect();
        let query = query!(
            "SELECT event_id, attempt_count FROM webhook_retries
             WHERE endpoint_id = ANY (ARRAY[$1::uuid]) AND due_at <= $2 AND event_id <> ALL ($3)
             ORDER BY endpoint_id, due_at LIMIT $4",
            id.0,
            self.database.now() as _,
            &excluded_ids,
            i64::from(limit)
        );
        let rows = self.database.fetch_all(query).await?;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let event_ids: Vec<_> = rows.iter().map(|row| row.event_id).collect();
        let mut attempt_counts: HashMap<_, _> = rows.into_iter().map(|row| (row.event_id, row.attempt_count)).collect();
        let events = EventStore::new(self.database.clone()).get_events(&event_ids).await?;
        let retries = events
            .into_iter()
            .filter_map(|event| attempt_counts.remove(&event.id.0).map(|count| (event, count)))
            .collect();
        if !attempt_counts.is_empty() {
            self.postpone_retries(id, attempt_counts.into_keys().collect()).await?;
        }
        Ok(retries)
    }

    async fn postpone_retries(&self, id: EndpointId, event_ids: Vec<i64>) -> Result<()> {
        let query = query!(
            "UPDATE webhook_retries SET due_at = $3 WHERE endpoint_id = $1 AND event_id = ANY ($2)",
            id.0,
            &event_ids,
            (self.database.now() + UNDECODABLE_RETRY_DELAY) as _
        );
        self.database.execute(query).await
    }

    /// Commits `progress`. Returns false if the lease is lost or the endpoint has changed, in which case the worker must
    /// start no more deliveries.
    pub async fn save_progress(&self, lease: &Lease, progress: Progress<'_>) -> Result<bool> {
        let endpoint = &lease.endpoint;
        let deliveries: Vec<_> = progress.deliveries.iter().map(DeliveryRecord::new).collect();
        // The deliveries are logged even if the lease is lost.
        let update = query!(
            "WITH logged AS (
                 INSERT INTO webhook_deliveries (
                     endpoint_id, id, event_id, subject_created_at, operation_id, next_attempt_at, number, duration_ms,
                     http_status, event_type, error
                 )
                 SELECT endpoint_id, id, event_id, subject_created_at, operation_id, next_attempt_at, number, duration_ms,
                        http_status, event_type, error
                 FROM unnest($3::webhook_delivery_record[])
             )
             UPDATE webhook_endpoints SET cursor = $4, consecutive_failures = $5, has_alert = $6, locked_until = $7,
                 lease_token = CASE WHEN $8 THEN lease_token END
             WHERE id = $1 AND lease_token = $2 AND deleted_at IS NULL RETURNING version",
            endpoint.id.0,
            lease.token,
            deliveries as _,
            progress.cursor.0,
            progress.consecutive_failures,
            progress.alert.is_some(),
            progress.release_at.unwrap_or(self.database.now() + LEASE_DURATION) as _,
            progress.release_at.is_none()
        );
        let write = async {
            let mut connection = self.database.acquire().await?;
            let mut transaction = connection.begin().await?;
            let Some(row) = update.fetch_optional(&mut *transaction).await? else {
                transaction.commit().await?;
                return Ok(false);
            };
            reschedule_retries(&mut transaction, &progress).await?;
            let has_alert_changed = progress.alert.is_some() != endpoint.has_alert;
            let alert = has_alert_changed.then_some((AlertKind::EndpointFailing, progress.alert));
            commit_with_alerts(&self.database, transaction, &endpoint.id.to_string(), alert.as_slice()).await?;
            Ok(row.version == endpoint.version)
        };
        self.database.run_with_timeout(write).await
    }
}

/// Keeps the retry row of a redelivery that was requested after the attempt had started.
async fn reschedule_retries(transaction: &mut PgConnection, progress: &Progress<'_>) -> Result<()> {
    let retried: Vec<_> =
        progress.retry_indexes.iter().map(|&index| DeliveryRecord::new(&progress.deliveries[index])).collect();
    if !retried.is_empty() {
        let delete = query!(
            "DELETE FROM webhook_retries WHERE ctid = ANY (ARRAY(
                 SELECT r.ctid FROM unnest($1::webhook_delivery_record[]) d, LATERAL (
                     SELECT ctid, due_at FROM webhook_retries
                     WHERE endpoint_id = ANY (ARRAY[d.endpoint_id]) AND event_id = ANY (ARRAY[d.event_id])
                     ORDER BY endpoint_id, event_id LIMIT 1
                 ) r WHERE extract(epoch FROM r.due_at) * 1000000 <= d.id))",
            retried as _
        );
        delete.execute(&mut *transaction).await?;
    }
    let failed: Vec<_> = progress
        .deliveries
        .iter()
        .filter(|delivery| delivery.next_attempt_at.is_some())
        .map(DeliveryRecord::new)
        .collect();
    if !failed.is_empty() {
        let insert = query!(
            "INSERT INTO webhook_retries (endpoint_id, event_id, due_at, attempt_count)
             SELECT endpoint_id, event_id, next_attempt_at, number FROM unnest($1::webhook_delivery_record[])
             ON CONFLICT DO NOTHING",
            failed as _
        );
        insert.execute(transaction).await?;
    }
    Ok(())
}

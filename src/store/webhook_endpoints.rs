//! The `webhook_endpoints` table, as its owners create and change endpoints.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlx::{query, query_as};
use uuid::Uuid;

use super::alerts::commit_with_alerts;
use super::columns::{decode_json, encode_json, parse_text, skip_undecodable};
use super::events::{OPERATOR_AUDIENCE, to_type_names};
use super::page::to_row_limit;
use super::{Database, EventFilter, EventId, Page, Result};
use crate::domain::{AlertKind, EventType, Name, Timestamp, prefixed_id};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EndpointId(pub Uuid);

prefixed_id!(EndpointId, "we_", "a webhook endpoint", Uuid::simple);

/// Stored as JSON, so the field names must never change.
#[derive(Clone, Serialize, Deserialize)]
pub struct SigningSecret {
    pub key: [u8; 32],
    /// The expiry, which is set when a newer secret replaces this one.
    pub until: Option<Timestamp>,
}

/// Does not implement `Debug`, because `headers` and `secrets` are secret.
#[derive(Clone)]
pub struct Endpoint {
    pub id: EndpointId,
    /// `None` for an operator's endpoint.
    pub app: Option<Name>,
    pub url: String,
    /// Empty for all types that the owner may read.
    pub types: Vec<EventType>,
    pub headers: BTreeMap<String, String>,
    /// Newest first.
    pub secrets: Vec<SigningSecret>,
    pub created_at: Timestamp,
    pub version: i32,
    pub consecutive_failures: i32,
    /// Whether an event has exhausted its retries, and no delivery has succeeded since.
    pub has_alert: bool,
}

impl Endpoint {
    pub fn to_event_filter(&self) -> EventFilter {
        let audience = self.app.clone().unwrap_or_else(|| OPERATOR_AUDIENCE.into());
        EventFilter { app: Some(audience), types: self.types.clone() }
    }
}

pub(super) struct EndpointRow {
    pub id: Uuid,
    pub app: Option<String>,
    pub url: String,
    pub types: Vec<String>,
    pub headers: String,
    pub secrets: String,
    pub created_at: Timestamp,
    pub version: i32,
    pub consecutive_failures: i32,
    pub has_alert: bool,
    pub cursor: i64,
}

impl EndpointRow {
    fn decode(self) -> Result<Endpoint> {
        Ok(Endpoint {
            id: EndpointId(self.id),
            app: self.app.map(Into::into),
            url: self.url,
            types: self.types.iter().map(|name| parse_text("types", name)).collect::<Result<_>>()?,
            headers: decode_json("headers", &self.headers)?,
            secrets: decode_json("secrets", &self.secrets)?,
            created_at: self.created_at,
            version: self.version,
            consecutive_failures: self.consecutive_failures,
            has_alert: self.has_alert,
        })
    }

    pub fn decode_or_skip(self) -> Option<Endpoint> {
        skip_undecodable("webhook_endpoints", EndpointId(self.id), self.decode())
    }
}

#[derive(Clone)]
pub struct WebhookEndpointStore {
    database: Database,
}

impl WebhookEndpointStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// The cursor starts at the end of the feed. Returns false if the owner already has `max_count` endpoints.
    pub async fn create_endpoint(&self, endpoint: &Endpoint, max_count: u32) -> Result<bool> {
        let types = to_type_names(&endpoint.types);
        let insert = query!(
            "INSERT INTO webhook_endpoints (id, app, url, types, headers, secrets, created_at, cursor)
             SELECT $1, $2, $3, $4, $5, $6, $7, (SELECT coalesce(max(id), 0) FROM events)
             WHERE $8 > (SELECT count(*) FROM webhook_endpoints
                         WHERE (app = $2 OR app IS NULL AND $2::text IS NULL) AND deleted_at IS NULL)",
            endpoint.id.0,
            endpoint.app.as_deref(),
            endpoint.url,
            &types,
            encode_json(&endpoint.headers)?,
            encode_json(&endpoint.secrets)?,
            endpoint.created_at as _,
            i64::from(max_count)
        );
        let write = async {
            let mut connection = self.database.acquire().await?;
            let mut transaction = connection.begin().await?;
            // Serializes concurrent inserts, which could otherwise exceed `max_count` together.
            let lock = query!("SELECT pg_advisory_xact_lock('webhook_endpoints'::regclass::oid::bigint)");
            lock.execute(&mut *transaction).await?;
            let inserted_count = insert.execute(&mut *transaction).await?.rows_affected();
            transaction.commit().await?;
            Ok(inserted_count > 0)
        };
        self.database.run_with_timeout(write).await
    }

    pub async fn get_endpoint(&self, id: EndpointId) -> Result<Option<Endpoint>> {
        let query = query_as!(
            EndpointRow,
            "SELECT id, app, url, types, headers, secrets, created_at, version, consecutive_failures, has_alert, cursor
             FROM webhook_endpoints WHERE id = $1 AND deleted_at IS NULL",
            id.0
        );
        self.database.fetch_optional(query).await?.map(EndpointRow::decode).transpose()
    }

    /// Newest first. Lists the endpoints of all owners if `app` is `None`.
    pub async fn list_endpoints(
        &self,
        app: Option<&Name>,
        after: Option<EndpointId>,
        limit: u32,
    ) -> Result<Page<Endpoint>> {
        let query = query_as!(
            EndpointRow,
            "SELECT id, app, url, types, headers, secrets, created_at, version, consecutive_failures, has_alert, cursor
             FROM webhook_endpoints WHERE deleted_at IS NULL AND ($1::text IS NULL OR app = $1)
             AND ($2::uuid IS NULL OR (created_at, id) < ((SELECT created_at FROM webhook_endpoints WHERE id = $2), $2))
             ORDER BY created_at DESC, id DESC LIMIT $3",
            app.map(Name::as_str),
            after.map(|id| id.0),
            to_row_limit(limit)
        );
        Ok(Page::new(self.database.fetch_all(query).await?, limit).filter_map(EndpointRow::decode_or_skip))
    }

    /// Returns `None` if the row is no longer at the version of `endpoint`.
    pub async fn replace_secrets(&self, endpoint: &Endpoint, secrets: &[SigningSecret]) -> Result<Option<Endpoint>> {
        let query = query_as!(
            EndpointRow,
            "UPDATE webhook_endpoints SET secrets = $3, version = version + 1 WHERE id = $1 AND version = $2
             RETURNING id, app, url, types, headers, secrets, created_at, version, consecutive_failures, has_alert, cursor",
            endpoint.id.0,
            endpoint.version,
            encode_json(secrets)?
        );
        self.database.fetch_optional(query).await?.map(EndpointRow::decode).transpose()
    }

    /// Marks the endpoint as deleted, erases its secrets and resolves its alert.
    pub async fn delete_endpoint(&self, id: EndpointId) -> Result<()> {
        let update = query!(
            "UPDATE webhook_endpoints SET deleted_at = now(), headers = '{}', secrets = '[]', version = version + 1
             WHERE id = $1 AND deleted_at IS NULL",
            id.0
        );
        let write = async {
            let mut connection = self.database.acquire().await?;
            let mut transaction = connection.begin().await?;
            update.execute(&mut *transaction).await?;
            commit_with_alerts(&self.database, transaction, &id.to_string(), &[(AlertKind::EndpointFailing, None)])
                .await
        };
        self.database.run_with_timeout(write).await
    }

    /// Makes the event due now, restarts its retry schedule and ends the endpoint's backoff.
    pub async fn redeliver_event(&self, id: EndpointId, event_id: EventId) -> Result<()> {
        // Locks the endpoint before the retry row, in the same order as `save_progress`.
        let query = query!(
            "WITH endpoint AS (
                 UPDATE webhook_endpoints SET locked_until = CASE WHEN lease_token IS NOT NULL THEN locked_until END
                 WHERE id = $1 RETURNING id
             )
             INSERT INTO webhook_retries (endpoint_id, event_id, due_at, attempt_count) SELECT id, $2, $3, 0 FROM endpoint
             ON CONFLICT (endpoint_id, event_id) DO UPDATE SET due_at = excluded.due_at, attempt_count = 0",
            id.0,
            event_id.0,
            self.database.now() as _
        );
        self.database.execute(query).await
    }

    /// Makes the endpoint read the feed again after the event `after`, and ends its backoff.
    pub async fn rewind_endpoint(&self, id: EndpointId, after: EventId) -> Result<()> {
        let query = query!(
            "UPDATE webhook_endpoints SET rewind_to = least(rewind_to, $2), version = version + 1,
                 locked_until = CASE WHEN lease_token IS NOT NULL THEN locked_until END
             WHERE id = $1",
            id.0,
            after.0
        );
        self.database.execute(query).await
    }
}

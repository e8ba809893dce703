//! The `alerts` table. A unique index allows one open alert for each kind and subject, across all replicas.

use sqlx::{Postgres, Transaction, query, query_as};
use uuid::Uuid;

use super::columns::{parse_text, skip_undecodable};
use super::events::append_events;
use super::page::to_row_limit;
use super::{Database, Page, Result};
use crate::domain::{Alert, AlertKind, Event, EventType, Subject, Timestamp};

#[derive(Clone, Debug, Default)]
pub struct AlertFilter {
    pub is_open: Option<bool>,
}

struct AlertRow {
    id: Uuid,
    kind: String,
    subject: String,
    message: String,
    opened_at: Timestamp,
    resolved_at: Option<Timestamp>,
}

impl AlertRow {
    fn decode(self) -> Result<Alert> {
        let Self { id, kind, subject, message, opened_at, resolved_at } = self;
        Ok(Alert { id, kind: parse_text("kind", &kind)?, subject, message, opened_at, resolved_at })
    }
}

#[derive(Clone)]
pub struct AlertStore {
    database: Database,
}

impl AlertStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Opens the alert if `message` is set, and resolves it otherwise. Idempotent.
    pub async fn set_alert(&self, kind: AlertKind, subject: &str, message: Option<&str>) -> Result<()> {
        let write = async {
            let mut connection = self.database.acquire().await?;
            commit_with_alerts(&self.database, connection.begin().await?, subject, &[(kind, message)]).await
        };
        self.database.run_with_timeout(write).await
    }

    /// Newest first.
    pub async fn list_alerts(&self, filter: &AlertFilter, after: Option<Uuid>, limit: u32) -> Result<Page<Alert>> {
        let query = query_as!(
            AlertRow,
            r#"SELECT id, kind, subject, message, opened_at, resolved_at AS "resolved_at: Timestamp" FROM alerts
               WHERE ($1::boolean IS NULL OR (resolved_at IS NULL) = $1)
               AND ($2::uuid IS NULL OR (opened_at, id) < ((SELECT opened_at FROM alerts WHERE id = $2), $2))
               ORDER BY opened_at DESC, id DESC LIMIT $3"#,
            filter.is_open,
            after,
            to_row_limit(limit)
        );
        let page = Page::new(self.database.fetch_all(query).await?, limit);
        Ok(page.filter_map(|row| skip_undecodable("alerts", row.id, row.decode())))
    }

    pub async fn count_open_alerts(&self) -> Result<Vec<(AlertKind, i64)>> {
        let query = query!(r#"SELECT kind, count(*) AS "count!" FROM alerts WHERE resolved_at IS NULL GROUP BY kind"#);
        let counts =
            self.database.fetch_all(query).await?.into_iter().filter_map(|row| {
                Some((skip_undecodable("alerts", &row.kind, parse_text("kind", &row.kind))?, row.count))
            });
        Ok(counts.collect())
    }
}

/// Opens each alert of `changes` that has a message, resolves the others, appends their events and commits.
pub(super) async fn commit_with_alerts(
    database: &Database,
    mut transaction: Transaction<'_, Postgres>,
    subject: &str,
    changes: &[(AlertKind, Option<&str>)],
) -> Result<()> {
    let mut events = Vec::new();
    for &(kind, message) in changes {
        let query = query_as!(
            AlertRow,
            r#"WITH opened AS (
                   INSERT INTO alerts (kind, subject, message) SELECT $1, $2, $3 WHERE $3::text IS NOT NULL
                   ON CONFLICT DO NOTHING RETURNING id, kind, subject, message, opened_at, resolved_at
               ), resolved AS (
                   UPDATE alerts SET resolved_at = now()
                   WHERE $3 IS NULL AND (kind, subject) = ($1, $2) AND resolved_at IS NULL
                   RETURNING id, kind, subject, message, opened_at, resolved_at
               )
               SELECT id AS "id!", kind AS "kind!", subject AS "subject!", message AS "message!",
                      opened_at AS "opened_at!", resolved_at AS "resolved_at: Timestamp"
               FROM (TABLE opened UNION ALL TABLE resolved) changed"#,
            <&str>::from(kind),
            subject,
            message
        );
        if let Some(row) = query.fetch_optional(&mut *transaction).await? {
            let event_type = if message.is_some() { EventType::AlertOpened } else { EventType::AlertResolved };
            events.push(Event::new(event_type, Subject::Alert(row.decode()?)));
        }
    }
    if !events.is_empty() {
        append_events(database, &mut transaction, &events).await?;
    }
    transaction.commit().await?;
    for event in &events {
        if let Subject::Alert(alert) = &event.subject {
            let message = if alert.resolved_at.is_some() { "The alert is resolved." } else { &alert.message };
            tracing::warn!(event = %event.kind, kind = %alert.kind, subject, "{message}");
        }
    }
    Ok(())
}

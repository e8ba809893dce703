//! The single rows of `installation` and `database_identity`: the id secret, and the detection of a restore.

use std::time::Duration;

use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{Postgres, query};

use super::alerts::commit_with_alerts;
use super::{AlertStore, Database, Notification, Replica, Result};
use crate::domain::restore::DatabaseObservation;
use crate::domain::{AlertKind, IdGenerator};

const ALERT_SUBJECT: &str = "database";

#[derive(Clone)]
pub struct InstallationStore {
    database: Database,
}

impl InstallationStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    pub async fn load_id_generator(&self) -> Result<IdGenerator> {
        Ok(IdGenerator::new(&self.database.fetch_one(query!("SELECT secret FROM installation")).await?.secret))
    }

    /// `heartbeat_count` is the number of heartbeats that the database has acknowledged to `replica`.
    pub async fn observe_database(&self, replica: &Replica, heartbeat_count: i64) -> Result<DatabaseObservation> {
        let query = query!(
            r#"SELECT NOT xmin = writer_xid
                      OR database_oid <> (SELECT oid FROM pg_database WHERE datname = current_database()) AS "is_copy!",
                      server_started_at <> pg_postmaster_start_time() AS "has_restarted!",
                      timeline <> left(pg_walfile_name(pg_current_wal_lsn()), 8) AS "has_new_timeline!",
                      has_synchronous_standby AS had_synchronous_standby,
                      EXISTS (SELECT FROM replicas WHERE NOT has_stopped
                              AND seen_at > (SELECT max(seen_at) FROM replicas) - interval '10 s')
                      AS "had_running_replicas!",
                      coalesce((SELECT heartbeat_count FROM replicas WHERE id = $1), 0) AS "heartbeat_count!"
               FROM database_identity"#,
            replica.id
        );
        let has_last_heartbeat = |stored_count: i64| (heartbeat_count > 0).then_some(stored_count >= heartbeat_count);
        let Some(row) = self.database.fetch_optional(query).await? else {
            return Ok(DatabaseObservation { has_last_heartbeat: has_last_heartbeat(0), ..Default::default() });
        };
        Ok(DatabaseObservation {
            is_copy: row.is_copy,
            has_restarted: row.has_restarted,
            has_new_timeline: row.has_new_timeline,
            had_synchronous_standby: row.had_synchronous_standby,
            had_running_replicas: row.had_running_replicas,
            has_last_heartbeat: has_last_heartbeat(row.heartbeat_count),
        })
    }

    /// Marks the database as verified, which lets operations be written.
    pub async fn save_identity(&self) -> Result<()> {
        self.database.execute(build_identity_upsert()).await
    }

    /// Starts a recovery that lasts for `duration`, opens its alert and marks the database as verified, in one commit.
    pub async fn record_restore(&self, cause: &str, duration: Duration, fallbacks_checked: bool) -> Result<()> {
        let now = self.database.now();
        // The commits that the restore lost are later than the last event that it kept.
        let update = query!(
            "UPDATE installation SET restore_id = $4, recovery_ends_at = $2, fallbacks_checked = $3,
             restored_to = least($1, CASE WHEN $1 < recovery_ends_at THEN restored_to END, coalesce(
                 (SELECT coalesce(created_at, to_timestamp(id / 1e6)) FROM events ORDER BY id DESC LIMIT 1), 'epoch'))",
            now as _,
            (now + duration) as _,
            fallbacks_checked,
            rand::random_range(1..i32::MAX)
        );
        let message = format!(
            "{cause} Operations are looked up at their vendor before they are sent. Have each app repeat its requests \
             since the last commit that was kept, with the same idempotency keys."
        );
        let write = async {
            let mut connection = self.database.acquire().await?;
            let mut transaction = connection.begin().await?;
            build_identity_upsert().execute(&mut *transaction).await?;
            update.execute(&mut *transaction).await?;
            self.database.notifier().send_notification(&mut transaction, Notification::VendorsChanged).await?;
            let alerts = [(AlertKind::DatabaseRestored, Some(message.as_str()))];
            commit_with_alerts(&self.database, transaction, ALERT_SUBJECT, &alerts).await
        };
        self.database.run_with_timeout(write).await
    }

    /// Records that every operation that was open at the restore `restore_id` has been marked as possibly sent.
    pub async fn record_recovery(&self, restore_id: u32) -> Result<()> {
        let query = query!("UPDATE installation SET recovered_id = $1 WHERE restore_id = $1", restore_id.cast_signed());
        self.database.execute(query).await
    }

    pub async fn resolve_restore_alert(&self) -> Result<()> {
        AlertStore::new(self.database.clone()).set_alert(AlertKind::DatabaseRestored, ALERT_SUBJECT, None).await
    }
}

fn build_identity_upsert() -> Query<'static, Postgres, PgArguments> {
    query!(
        "INSERT INTO database_identity (database_oid, writer_xid, timeline, server_started_at, has_synchronous_standby)
         SELECT oid, pg_current_xact_id()::xid, left(pg_walfile_name(pg_current_wal_lsn()), 8),
                pg_postmaster_start_time(), current_setting('synchronous_standby_names') <> ''
         FROM pg_database WHERE datname = current_database()
         ON CONFLICT (is_only_row) DO UPDATE
         SET database_oid = excluded.database_oid, writer_xid = excluded.writer_xid, timeline = excluded.timeline,
             server_started_at = excluded.server_started_at, has_synchronous_standby = excluded.has_synchronous_standby"
    )
}

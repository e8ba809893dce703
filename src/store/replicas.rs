//! The `replicas` table: cluster membership by heartbeat.

use sqlx::{query, query_as};
use uuid::Uuid;

use super::{Database, Notification, Result};
use crate::domain::Timestamp;

#[derive(Clone, Debug)]
pub struct Replica {
    pub id: Uuid,
    pub is_worker: bool,
    pub vendors: Vec<String>,
}

/// The state of the installation at one heartbeat.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    now: Timestamp,
    /// The replicas with a heartbeat in the last 10 seconds, including this one.
    pub replica_count: i64,
    pub worker_count: i64,
    /// The vendors in the settings of any replica.
    pub configured_vendors: Vec<String>,
    /// The vendors in the settings of any worker.
    pub worker_vendors: Vec<String>,
    /// Set during the recovery from a restore.
    pub restored_to: Option<Timestamp>,
    pub fallbacks_checked: bool,
    restore_id: i32,
    /// Whether some operation that was open at the last restore may not be marked as possibly sent yet.
    pub is_recovery_pending: bool,
    /// The number of this replica's heartbeats that the database has stored.
    pub heartbeat_count: i64,
}

impl Cluster {
    pub fn get_restore_id(&self) -> u32 {
        self.restore_id.cast_unsigned()
    }

    pub fn has_vendor(&self, vendor: &str) -> bool {
        self.configured_vendors.iter().any(|name| name == vendor)
    }
}

#[derive(Clone)]
pub struct ReplicaStore {
    database: Database,
}

impl ReplicaStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Records a heartbeat and synchronizes the clock. Writes nothing and returns `None` if the identity of the database
    /// has changed, or it has fewer than `heartbeat_count` heartbeats of `replica`.
    pub async fn record_heartbeat(&self, replica: &Replica, heartbeat_count: i64) -> Result<Option<Cluster>> {
        let query = query_as!(
            Cluster,
            r#"WITH own AS (
                   INSERT INTO replicas AS stored (id, is_worker, vendors, seen_at, heartbeat_count)
                   SELECT $1, $2, $3, now(), 1 FROM database_identity
                   WHERE is_database_verified()
                   AND has_synchronous_standby = (current_setting('synchronous_standby_names') <> '')
                   AND $4 <= coalesce((SELECT heartbeat_count FROM replicas WHERE id = $1), 0)
                   ON CONFLICT (id) DO UPDATE SET seen_at = now(), heartbeat_count = stored.heartbeat_count + 1
                   RETURNING is_worker, vendors, heartbeat_count
               ), live AS (
                   SELECT is_worker, vendors FROM replicas WHERE id <> $1 AND seen_at > now() - interval '10 s'
                   UNION ALL SELECT is_worker, vendors FROM own
               )
               SELECT clock_timestamp() AS "now!", (SELECT count(*) FROM live) AS "replica_count!",
                      (SELECT count(*) FROM live WHERE is_worker) AS "worker_count!",
                      ARRAY(SELECT DISTINCT unnest(vendors) FROM live) AS "configured_vendors!",
                      ARRAY(SELECT DISTINCT unnest(vendors) FROM live WHERE is_worker) AS "worker_vendors!",
                      CASE WHEN $5 < recovery_ends_at THEN restored_to END AS "restored_to: Timestamp", fallbacks_checked,
                      restore_id, restore_id <> recovered_id AS "is_recovery_pending!",
                      own.heartbeat_count AS "heartbeat_count!"
               FROM installation, own"#,
            replica.id,
            replica.is_worker,
            &replica.vendors,
            heartbeat_count,
            self.database.now() as _
        );
        let sent_at_micros = self.database.clock().elapsed_micros();
        let Some(cluster) = self.database.fetch_optional(query).await? else { return Ok(None) };
        self.database.clock().synchronize(sent_at_micros, cluster.now);
        self.database.notifier().set_membership(replica.id, cluster.replica_count);
        Ok(Some(cluster))
    }

    /// Notifies the other replicas of this one, and deletes the rows of replicas that stopped over an hour ago.
    pub async fn announce_startup(&self) -> Result<()> {
        let notifications = self.database.notifier().build_payloads([Notification::VendorsChanged]);
        let query = query!(
            "WITH expired AS (DELETE FROM replicas WHERE seen_at < now() - interval '1 hour') SELECT send_notifications($1)",
            &notifications
        );
        self.database.fetch_one(query).await.map(drop)
    }

    /// Releases the share of each rate limit that `replica` has. Its vendors count as configured until its last
    /// heartbeat expires, since its replacement may not have started.
    pub async fn record_shutdown(&self, replica: &Replica) -> Result<()> {
        let query = query!("UPDATE replicas SET is_worker = false, has_stopped = true WHERE id = $1", replica.id);
        self.database.execute(query).await
    }
}

//! The `activity` table: per-minute statistics for the console's charts.

use std::time::Duration;

use sqlx::query;

use super::{Database, Result};
use crate::domain::{Name, Timestamp};

/// One vendor's statistics over an interval.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub succeeded: i64,
    pub failed: i64,
    pub unknown: i64,
    pub calls: i64,
    pub call_micros: i64,
    pub slowest_micros: i64,
}

#[derive(Clone, Debug)]
pub struct ActivityBucket {
    pub vendor: Name,
    /// Counts from 0.
    pub index: i32,
    pub activity: Activity,
}

#[derive(Clone)]
pub struct ActivityStore {
    database: Database,
}

impl ActivityStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Adds `activity` to the current minute, and deletes the rows that no chart shows.
    pub async fn add_activity(&self, vendor: &str, activity: Activity) -> Result<()> {
        let query = query!(
            "WITH expired AS (DELETE FROM activity WHERE minute < now() - interval '25 hours')
             INSERT INTO activity AS stored (minute, vendor, succeeded, failed, unknown, calls, call_micros, slowest_micros)
             VALUES (date_trunc('minute', now()), $1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (minute, vendor) DO UPDATE
             SET succeeded = stored.succeeded + $2, failed = stored.failed + $3, unknown = stored.unknown + $4,
                 calls = stored.calls + $5, call_micros = stored.call_micros + $6,
                 slowest_micros = greatest(stored.slowest_micros, $7)",
            vendor,
            activity.succeeded,
            activity.failed,
            activity.unknown,
            activity.calls,
            activity.call_micros,
            activity.slowest_micros
        );
        self.database.execute(query).await
    }

    /// Each vendor's activity from `start`, in buckets of `bucket_width`. Empty buckets are omitted.
    pub async fn list_activity(&self, start: Timestamp, bucket_width: Duration) -> Result<Vec<ActivityBucket>> {
        let query = query!(
            r#"SELECT vendor, (extract(epoch FROM minute - $1::timestamptz)::bigint / $2)::integer AS "index!",
                      sum(succeeded)::bigint AS "succeeded!", sum(failed)::bigint AS "failed!",
                      sum(unknown)::bigint AS "unknown!", sum(calls)::bigint AS "calls!",
                      sum(call_micros)::bigint AS "call_micros!", max(slowest_micros) AS "slowest_micros!"
               FROM activity WHERE minute >= $1 GROUP BY 1, 2"#,
            start as _,
            bucket_width.as_secs().cast_signed()
        );
        let buckets = self.database.fetch_all(query).await?.into_iter().map(|row| ActivityBucket {
            vendor: row.vendor.into(),
            index: row.index,
            activity: Activity {
                succeeded: row.succeeded,
                failed: row.failed,
                unknown: row.unknown,
                calls: row.calls,
                call_micros: row.call_micros,
                slowest_micros: row.slowest_micros,
            },
        });
        Ok(buckets.collect())
    }
}

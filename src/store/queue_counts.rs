//! Totals of the open operations. They are read from `queue_counts`, so their cost is independent of the backlog.

use sqlx::{query, query_as};

use super::columns::{parse_currency, parse_text, skip_undecodable};
use super::{Database, Result};
use crate::domain::{Kind, Money, Name, Timestamp};

/// `queue_counts` is compacted when it has more rows than this.
const MAX_UNCOMPACTED_ROWS: i64 = 500;
/// The limit on the overdue polls of one app that are counted in [`Backlog::waiting`].
const MAX_COUNTED_POLLS: i64 = 10_000;

/// A vendor's open operations.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub vendor: Name,
    /// The operations that are in a vendor call or wait for one, including polls that are over 5 seconds late.
    pub waiting: i64,
    pub unknown: i64,
    /// The operations that are looked up periodically, with no send to follow.
    pub polling: i64,
    /// Of the waiting operations, excluding polls.
    pub oldest_created_at: Option<Timestamp>,
}

/// The Unknown payments, or refunds, of one currency.
#[derive(Clone, Copy, Debug)]
pub struct UnknownTotal {
    pub kind: Kind,
    pub count: i64,
    pub money: Money,
}

#[derive(Clone)]
pub struct QueueCountStore {
    database: Database,
}

impl QueueCountStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Returns one entry for each vendor that has open operations.
    pub async fn list_backlogs(&self) -> Result<Vec<Backlog>> {
        // A null `lane` with a `deadline` within 10 min is a call in flight. Otherwise it awaits an app or a webhook.
        let query = query_as!(
            Backlog,
            r#"WITH counted AS (
                   SELECT vendor, sum(row_count) FILTER (WHERE lane <> 'watch') AS waiting,
                          sum(row_count) FILTER (WHERE status = 'unknown') AS unknown,
                          sum(row_count) FILTER (WHERE lane = 'watch') AS polling
                   FROM queue_counts GROUP BY vendor HAVING sum(row_count) > 0
               ), parts AS (
                   SELECT vendor, waiting, unknown, polling, (
                       SELECT created_at FROM queue WHERE vendor = counted.vendor AND lane <> 'watch' ORDER BY created_at LIMIT 1
                   ) AS created_at FROM counted
                   UNION ALL
                   SELECT counted.vendor, (SELECT count(*) FROM (
                       SELECT FROM queue WHERE (vendor, lane, app) = (counted.vendor, 'watch', apps.name)
                       AND due_at < now() - interval '5 s' ORDER BY due_at LIMIT $1
                   ) overdue_polls), 0, 0, NULL FROM counted, apps WHERE polling > 0
                   UNION ALL
                   SELECT vendor, 1, 0, 0, created_at FROM queue WHERE lane IS NULL AND deadline < now() + '10 min'
                   UNION ALL
                   SELECT vendor, 1, 0, 0, created_at FROM find_operations(find_in_flight_ids()) o WHERE status = 'pending'
                   AND NOT EXISTS (SELECT FROM queue WHERE (sort_key, id) = (o.created_at, o.id) OFFSET 0)
               )
               SELECT vendor AS "vendor!", coalesce(sum(waiting), 0)::bigint AS "waiting!",
                      coalesce(sum(unknown), 0)::bigint AS "unknown!", coalesce(sum(polling), 0)::bigint AS "polling!",
                      min(created_at) AS "oldest_created_at: Timestamp"
               FROM parts GROUP BY vendor"#,
            MAX_COUNTED_POLLS
        );
        self.database.fetch_all(query).await
    }

    /// Excludes captures and cancels: an Unknown one makes its payment Unknown too.
    pub async fn list_unknown_totals(&self) -> Result<Vec<UnknownTotal>> {
        let query = query!(
            r#"SELECT kind, currency, sum(row_count)::bigint AS "count!", sum(amount)::bigint AS "amount!" FROM queue_counts
               WHERE status = 'unknown' AND kind IN ('payment', 'refund') GROUP BY 1, 2 HAVING sum(row_count) > 0 ORDER BY 1, 2"#
        );
        let rows = self.database.fetch_all(query).await?;
        let totals = rows.into_iter().filter_map(|row| {
            let total = parse_currency(&row.currency).and_then(|currency| {
                let money = Money { amount: row.amount, currency };
                Ok(UnknownTotal { kind: parse_text("kind", &row.kind)?, count: row.count, money })
            });
            skip_undecodable("queue", &row.currency, total)
        });
        Ok(totals.collect())
    }

    /// Replaces the rows of `queue_counts` with their sums.
    pub async fn compact_counts(&self) -> Result<()> {
        let query = query!(
            "WITH removed AS (
                 DELETE FROM queue_counts WHERE (SELECT count(*) FROM queue_counts) > $1
                 AND (SELECT pg_try_advisory_xact_lock('queue_counts'::regclass::oid::bigint))
                 RETURNING row_count, amount, vendor, lane, kind, status, currency
             )
             INSERT INTO queue_counts (row_count, amount, vendor, lane, kind, status, currency)
             SELECT sum(row_count), sum(amount), vendor, lane, kind, status, currency FROM removed
             GROUP BY vendor, lane, kind, status, currency HAVING sum(row_count) <> 0 OR sum(amount) <> 0",
            MAX_UNCOMPACTED_ROWS
        );
        self.database.execute(query).await
    }
}

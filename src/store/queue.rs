//! The `queue` and `in_flight_batches` tables, which index the open operations.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::{Connection, Executor, query};
use uuid::Uuid;

use super::columns::{composite_type, parse_text};
use super::{Database, Error, OperationStore, Result};
use crate::domain::{Kind, Operation, OperationId, PaymentAggregate, QueueClass, Status, Timestamp};

/// Long enough to commit a transition. If the claiming replica crashes, the work is due again after this time.
const CLAIM_DURATION: Duration = Duration::from_secs(2);
const VACUUM_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(sqlx::Encode)]
pub(super) struct QueueRecord<'a> {
    id: Uuid,
    created_at: Timestamp,
    due_at: Option<Timestamp>,
    deadline: Option<Timestamp>,
    amount: i64,
    lane: Option<&'a str>,
    kind: &'a str,
    status: &'a str,
    currency: &'a str,
    app: &'a str,
    vendor: &'a str,
    routes: Option<Vec<&'a str>>,
}
composite_type!(QueueRecord<'_>, "queue_record");

impl<'a> QueueRecord<'a> {
    /// Returns `None` if `operation` is final and has no call or deadline scheduled.
    fn new(operation: &'a Operation) -> Option<Self> {
        let (intent, status, deadline) = (&*operation.intent, operation.status(), operation.deadline());
        let (queue_class, due_at) = operation.queue_entry().unzip();
        (!status.is_final() || due_at.is_some() || deadline.is_some()).then(|| Self {
            id: intent.id.0,
            created_at: intent.created_at,
            due_at,
            deadline,
            amount: intent.money.amount,
            lane: queue_class.map(Into::into),
            kind: intent.kind.into(),
            status: status.into(),
            currency: intent.money.currency.code(),
            app: &intent.app,
            vendor: operation.vendor(),
            routes: operation.can_fall_back().then(|| operation.vendors().map(|vendor| &**vendor).collect()),
        })
    }
}

/// Whether `operation` is listed in `in_flight_batches` instead of in `queue`.
pub(super) fn is_in_flight(operation: &Operation) -> bool {
    operation.is_sending() && operation.status() == Status::Pending
}

/// The arguments of the SQL function `enqueue_operations`.
#[derive(Default)]
pub(super) struct OpenOperations<'a> {
    pub queued: Vec<QueueRecord<'a>>,
    /// Most of these are final within a second, so they share one row of `in_flight_batches`.
    pub in_flight_ids: Vec<Uuid>,
    /// The earliest lease deadline of `in_flight_ids`.
    pub lease_deadline: Option<Timestamp>,
}

impl<'a> OpenOperations<'a> {
    pub fn add_operation(&mut self, operation: &'a Operation) {
        if is_in_flight(operation) {
            self.in_flight_ids.push(operation.id().0);
            self.lease_deadline = self.lease_deadline.into_iter().chain(operation.deadline()).min();
        } else {
            self.queued.extend(QueueRecord::new(operation));
        }
    }
}

#[derive(Clone)]
pub struct QueueStore {
    database: Database,
}

impl QueueStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Moves to the queue the operations that are still pending `min_age` after their send was leased. Until then their
    /// deadlines are not swept.
    pub async fn enqueue_in_flight_batches(&self, min_age: Duration) -> Result<()> {
        let query = query!("SELECT enqueue_in_flight_batches(make_interval(secs => $1))", min_age.as_secs_f64());
        self.database.execute(query).await
    }

    /// Claims operations whose call is due. Each of `class_groups` gets the capacity that the groups before it leave, and
    /// divides it equally among the apps.
    pub async fn claim_due_operations(
        &self,
        vendor: &str,
        class_groups: &[&[QueueClass]],
        max_count: usize,
    ) -> Result<Vec<PaymentAggregate>> {
        let now = self.database.now();
        let group_names: Vec<_> = class_groups.iter().map(|classes| to_class_names(classes).join(",")).collect();
        let query = query!(
            r#"SELECT claim_operations(lock_due_operations($1, $2, $3, $4), $5) AS "ids!""#,
            vendor,
            group_names as _,
            max_count as i32,
            now as _,
            (now + CLAIM_DURATION) as _
        );
        self.load_claimed_operations(self.database.fetch_one(query).await?.ids).await
    }

    /// Claims operations whose deadline has passed, except those of `excluded_vendors`.
    pub async fn claim_overdue_operations(
        &self,
        excluded_vendors: &[String],
        max_count: usize,
    ) -> Result<Vec<PaymentAggregate>> {
        let now = self.database.now();
        let query = query!(
            r#"SELECT claim_operations(ARRAY(
                   SELECT ctid FROM queue WHERE deadline < $3 AND vendor <> ALL ($1) AND (claimed_until > $3) IS NOT TRUE
                   ORDER BY deadline LIMIT $2 FOR UPDATE SKIP LOCKED
               ), $4) AS "ids!""#,
            excluded_vendors,
            max_count as i64,
            now as _,
            (now + CLAIM_DURATION) as _
        );
        self.load_claimed_operations(self.database.fetch_one(query).await?.ids).await
    }

    /// Claims the payments of `vendor` that can fail over to one of `fallbacks`. The rest stay available to a probe.
    pub async fn claim_failover_payments(
        &self,
        vendor: &str,
        fallbacks: &[&str],
        max_count: usize,
    ) -> Result<Vec<PaymentAggregate>> {
        let now = self.database.now();
        let query = query!(
            r#"SELECT claim_operations(ARRAY(
                   SELECT ctid FROM queue
                   WHERE routes IS NOT NULL AND vendor = $1 AND routes && $2 AND (claimed_until > $4) IS NOT TRUE
                   ORDER BY due_at LIMIT $3 FOR UPDATE SKIP LOCKED
               ), $5) AS "ids!""#,
            vendor,
            fallbacks as _,
            max_count as i64,
            now as _,
            (now + CLAIM_DURATION) as _
        );
        self.load_claimed_operations(self.database.fetch_one(query).await?.ids).await
    }

    /// An undecodable operation stays claimed, so it does not block the operations behind it.
    async fn load_claimed_operations(&self, ids: Vec<Uuid>) -> Result<Vec<PaymentAggregate>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let operations = OperationStore::new(self.database.clone()).get_operations_with_payments(&ids).await?;
        let operations: HashMap<_, _> = operations.into_iter().map(|operation| (operation.id().0, operation)).collect();
        let build_aggregate = |id: &Uuid| {
            let operation = operations.get(id)?;
            let payment = operations.get(&operation.intent.payment_id.0)?.clone();
            Some(PaymentAggregate {
                payment,
                child: (operation.intent.kind != Kind::Payment).then(|| operation.clone()),
            })
        };
        let mut aggregates: Vec<_> = ids.iter().filter_map(build_aggregate).collect();
        aggregates.sort_by_key(|aggregate| aggregate.operation().queue_entry());
        Ok(aggregates)
    }

    /// Returns `None` if `classes` is empty.
    pub async fn get_earliest_due_time(&self, vendor: &str, classes: &[QueueClass]) -> Result<Option<Timestamp>> {
        let class_names = to_class_names(classes);
        let query = query!(
            "SELECT min(earliest.due_at) AS due_at FROM unnest($2::text[]) AS lanes(name), apps, LATERAL (
                 SELECT due_at FROM queue WHERE (vendor, lane, app) = ($1, lanes.name, apps.name) AND due_at IS NOT NULL
                 ORDER BY due_at LIMIT 1
             ) earliest",
            vendor,
            class_names as _
        );
        Ok(self.database.fetch_one(query).await?.due_at.map(Into::into))
    }

    /// Postpones the calls and the deadline of the operation `id` for `duration`.
    pub async fn quarantine_operation(&self, id: OperationId, duration: Duration) -> Result<()> {
        let query = query!(
            "UPDATE queue SET is_quarantined = true, claimed_until = $2,
                 due_at = CASE WHEN due_at < $2 THEN $2 ELSE due_at END,
                 deadline = CASE WHEN deadline < $2 THEN $2 ELSE deadline END
             WHERE (sort_key, id) = ((SELECT created_at FROM operations WHERE id = $1), $1)",
            id.0,
            (self.database.now() + duration) as _
        );
        self.database.execute(query).await
    }

    /// Returns the public id of one of the quarantined operations of `vendor`.
    pub async fn find_quarantined_operation(&self, vendor: &str) -> Result<Option<String>> {
        let query = query!("SELECT id, kind FROM queue WHERE is_quarantined AND vendor = $1 LIMIT 1", vendor);
        let row = self.database.fetch_optional(query).await?;
        row.map(|row| Ok(OperationId(row.id).to_public_id(parse_text("kind", &row.kind)?))).transpose()
    }

    /// Removes dead rows. Autovacuum runs at most once a minute, and until then every claim has to skip them.
    pub async fn vacuum_tables(&self) -> Result<()> {
        // `VACUUM` cannot run in a transaction, and can outlast the statement timeout, so it has its own connection.
        let mut connection = self.database.connect_unpooled().await?;
        let sql = "VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON, PARALLEL 0) queue, queue_counts, in_flight_batches";
        let vacuum = tokio::time::timeout(VACUUM_TIMEOUT, connection.execute(sql)).await;
        vacuum.map_err(|_| Error::Timeout(format!("VACUUM did not finish within {VACUUM_TIMEOUT:?}")))??;
        Ok(connection.close().await?)
    }
}

fn to_class_names(classes: &[QueueClass]) -> Vec<&'static str> {
    classes.iter().map(Into::into).collect()
}

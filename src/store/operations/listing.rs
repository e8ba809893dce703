//! Lists operations. The filter determines the index, so the SQL is dynamic.

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow};
use uuid::Uuid;

use super::{MAX_TRANSACTION_MATCHES, OPERATION_COLUMNS, OperationRow, get_sort_key, to_uuids};
use crate::domain::{Kind, Name, Operation, OperationId, Status, Timestamp};
use crate::store::page::to_row_limit;
use crate::store::{Database, Page, Result};

/// Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct OperationFilter {
    pub app: Option<Name>,
    pub status: Option<Status>,
    pub vendor: Option<String>,
    pub reference: Option<String>,
    pub customer: Option<String>,
    pub vendor_transaction_id: Option<String>,
    pub payment_id: Option<OperationId>,
    /// A filter by idempotency key is expressed as the ids that derive from it.
    pub ids: Option<Vec<OperationId>>,
    pub created_after: Option<Timestamp>,
    pub created_before: Option<Timestamp>,
}

const IN_PERIOD: &str = "created_at > $10 AND created_at <= $11 AND (created_at < $11 OR id < $12)";
/// The order that the indexes provide. [`TOTAL_ORDER`] breaks the ties afterwards.
const INDEX_ORDER: &str = "ORDER BY created_at DESC FETCH FIRST $13 ROWS WITH TIES";
const TOTAL_ORDER: &str = "ORDER BY created_at DESC, id DESC LIMIT $13";
/// `|| ''` restricts the planner to the index of the [`ScanStrategy`].
const MATCHES_FILTER: &str = "kind || '' = $1 AND ($2 IS NULL OR app || '' = $2) AND ($3 IS NULL OR status = $3)
    AND ($4 IS NULL OR vendor || '' = $4) AND ($5 IS NULL OR reference || '' = $5) AND ($6 IS NULL OR customer || '' = $6)
    AND ($8 IS NULL OR payment_id = $8) AND ($9 IS NULL OR id = ANY ($9))";
/// The two ranges of the index `operations_listed`.
const ACTIVE_SOURCE: &str = "operations WHERE NOT is_waiting_or_failed AND vendor";
const WAITING_OR_FAILED_SOURCE: &str = "operations WHERE is_waiting_or_failed AND vendor";
const QUEUE_SOURCE: &str = "queue WHERE status = $3 AND vendor || ''";

/// The most selective index that a filter allows.
#[derive(Clone, Copy)]
enum ScanStrategy {
    /// A condition that matches few rows.
    Lookup(&'static str),
    ByCustomer,
    ByStatus(Option<Status>),
}

impl ScanStrategy {
    fn select(filter: &OperationFilter) -> Self {
        match filter {
            OperationFilter { vendor_transaction_id: Some(_), .. } => {
                Self::Lookup("id = ANY (ARRAY(SELECT id FROM find_by_vendor_transaction_id($7) id))")
            }
            OperationFilter { ids: Some(_), .. } => Self::Lookup("id = ANY ($9)"),
            OperationFilter { reference: Some(_), .. } => Self::Lookup("reference = $5"),
            OperationFilter { payment_id: Some(_), .. } => Self::Lookup("payment_id = $8 AND kind <> 'payment'"),
            OperationFilter { customer: Some(_), .. } => Self::ByCustomer,
            OperationFilter { status, .. } => Self::ByStatus(*status),
        }
    }

    /// Returns a query for a superset of the ids of one page.
    fn build_page_query(self) -> String {
        match self {
            Self::Lookup(condition) => build_newest_query(&format!("{condition} AND {MATCHES_FILTER}")),
            Self::ByCustomer => build_newest_query(&format!("customer = $6 AND {MATCHES_FILTER}")),
            Self::ByStatus(None) => {
                let [active, waiting_or_failed] = [ACTIVE_SOURCE, WAITING_OR_FAILED_SOURCE].map(build_merge_query);
                format!("({active}) UNION ALL ({waiting_or_failed})")
            }
            Self::ByStatus(Some(Status::Succeeded)) => {
                build_merge_query("operations WHERE NOT is_waiting_or_failed AND status = $3 AND vendor")
            }
            Self::ByStatus(Some(Status::Failed)) => {
                build_merge_query("operations WHERE released_at IS NOT NULL AND status = $3 AND vendor")
            }
            Self::ByStatus(Some(Status::Unknown)) => build_merge_query(QUEUE_SOURCE),
            Self::ByStatus(Some(Status::Pending)) => {
                format!("({}) UNION ALL SELECT unnest(find_in_flight_ids())", build_merge_query(QUEUE_SOURCE))
            }
        }
    }
}

fn build_newest_query(condition: &str) -> String {
    format!(
        "SELECT id FROM (SELECT id, created_at FROM operations WHERE {condition} AND {IN_PERIOD} {INDEX_ORDER}) page
         {TOTAL_ORDER}"
    )
}

/// The list indexes are ordered within an app and a vendor, so this merges one page of each pair. `source` ends with
/// the expression to compare with the vendor's name.
fn build_merge_query(source: &str) -> String {
    format!(
        "SELECT id FROM (SELECT name FROM apps) apps, (SELECT name FROM vendors) vendors, LATERAL (
             SELECT id, created_at FROM {source} = vendors.name AND app = apps.name AND kind = $1
             AND {IN_PERIOD} {INDEX_ORDER}
         ) page
         WHERE ($2 IS NULL OR apps.name = $2) AND ($4 IS NULL OR vendors.name = $4) {TOTAL_ORDER}"
    )
}

pub(super) async fn list_operations(
    database: &Database,
    kind: Kind,
    filter: &OperationFilter,
    after: Option<&Operation>,
    limit: u32,
) -> Result<Page<Operation>> {
    // A single upper bound, so that the index scan starts at the lower of the two.
    let period_end = (filter.created_before.unwrap_or(Timestamp(i64::MAX)), Uuid::nil());
    let (end_time, end_id) = after.map_or(period_end, |after| period_end.min(get_sort_key(after)));
    let id_query = ScanStrategy::select(filter).build_page_query();
    let build_query = |row_limit: i64| {
        let sql = format!(
            "SELECT {OPERATION_COLUMNS} FROM find_operations(ARRAY({id_query})) o
             WHERE {MATCHES_FILTER} AND {IN_PERIOD} {TOTAL_ORDER}"
        );
        sqlx::query(AssertSqlSafe(sql))
            .bind(<&str>::from(kind))
            .bind(filter.app.as_deref())
            .bind(filter.status.map(<&str>::from))
            .bind(&filter.vendor)
            .bind(&filter.reference)
            .bind(&filter.customer)
            .bind(&filter.vendor_transaction_id)
            .bind(filter.payment_id.map(|id| id.0))
            .bind(filter.ids.as_deref().map(to_uuids))
            .bind(filter.created_after.unwrap_or_default())
            .bind(end_time)
            .bind(end_id)
            .bind(row_limit)
            .try_map(|row: PgRow| OperationRow::from_row(&row))
    };
    if filter.vendor_transaction_id.is_some() {
        let rows = database.fetch_all(build_query(MAX_TRANSACTION_MATCHES)).await?;
        // The attempt log also has the ids that an operation no longer has.
        let operations = rows.into_iter().filter_map(OperationRow::decode_or_skip);
        return Ok(Page::new(
            operations.filter(|found| found.vendor_transaction_id() == filter.vendor_transaction_id.as_deref()),
            limit,
        ));
    }
    let rows = database.fetch_all(build_query(to_row_limit(limit))).await?;
    Ok(Page::new(rows, limit).filter_map(OperationRow::decode_or_skip))
}

//! Reads of the `operations` table. [`BatchWriter`](super::BatchWriter) writes it.

mod listing;
mod rows;

use sqlx::{query, query_as};
use uuid::Uuid;

pub use listing::OperationFilter;
pub(super) use rows::{OPERATION_COLUMNS, OperationRecord, OperationRow, OperationUpdate};

use super::page::to_row_limit;
use super::{Database, Page, Result};
use crate::domain::{Kind, Operation, OperationId, Timestamp};

/// Each operation has its own result, so that an undecodable row does not fail the others in its batch.
pub struct DecodedOperation {
    pub id: OperationId,
    pub operation: Result<Operation>,
}

impl From<OperationRow> for DecodedOperation {
    fn from(row: OperationRow) -> Self {
        let operation = row.decode().map_err(|error| error.add_context(&format!("operation {}", row.id.simple())));
        Self { id: OperationId(row.id), operation }
    }
}

#[derive(Clone)]
pub struct OperationStore {
    database: Database,
}

impl OperationStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Returns those that exist, in any order, from one snapshot.
    pub async fn get_operations(&self, ids: &[OperationId]) -> Result<Vec<DecodedOperation>> {
        Ok(self.fetch_rows(&to_uuids(ids)).await?.into_iter().map(Into::into).collect())
    }

    pub(super) async fn fetch_rows(&self, ids: &[Uuid]) -> Result<Vec<OperationRow>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let query = query_as!(
            OperationRow,
            r#"SELECT id AS "id!", payment_id AS "payment_id!", created_at AS "created_at!", amount AS "amount!",
                      kind AS "kind!", currency AS "currency!", app AS "app!", first_vendor AS "first_vendor!",
                      idempotency_key, traceparent, request AS "request!", state AS "state!"
               FROM find_operations($1)"#,
            ids
        );
        self.database.fetch_all(query).await
    }

    /// Returns the operations `ids` and their payments, from one snapshot.
    pub(super) async fn get_operations_with_payments(&self, ids: &[Uuid]) -> Result<Vec<Operation>> {
        let query = query_as!(
            OperationRow,
            "SELECT id, payment_id, created_at, amount, kind, currency, app, first_vendor, idempotency_key, traceparent,
                    request, state
             FROM operations
             WHERE id = ANY ($1::uuid[] || ARRAY(SELECT payment_id FROM operations WHERE id = ANY ($1) AND id <> payment_id))",
            ids
        );
        Ok(self.database.fetch_all(query).await?.into_iter().filter_map(OperationRow::decode_or_skip).collect())
    }

    /// Returns the operations whose version is greater than the one in `known_versions`.
    pub async fn list_changed_operations(
        &self,
        known_versions: &[(OperationId, u32)],
    ) -> Result<Vec<DecodedOperation>> {
        let (ids, versions): (Vec<_>, Vec<_>) =
            known_versions.iter().map(|(id, version)| (id.0, i64::from(*version))).unzip();
        let query = query_as!(
            OperationRow,
            "SELECT o.id, payment_id, created_at, amount, kind, currency, app, first_vendor, idempotency_key, traceparent,
                    request, state
             FROM unnest($1::uuid[], $2::bigint[]) AS known(id, version)
             JOIN operations o ON o.id BETWEEN known.id AND known.id AND o.version > known.version",
            &ids,
            &versions
        );
        Ok(self.database.fetch_all(query).await?.into_iter().map(Into::into).collect())
    }

    /// Returns the payment of `app` that has `reference` and has not failed.
    pub async fn find_reference_owner(&self, app: &str, reference: &str) -> Result<Option<OperationId>> {
        let query = query!(
            "SELECT id FROM operations WHERE reference = $2 AND app || '' = $1 AND released_at IS NULL",
            app,
            reference
        );
        Ok(self.database.fetch_optional(query).await?.map(|row| OperationId(row.id)))
    }

    /// Returns the oldest operation that has ever had `transaction_id`. A capture can share its payment's.
    pub async fn find_by_vendor_transaction_id(
        &self,
        vendor: &str,
        transaction_id: &str,
        kind: Option<Kind>,
    ) -> Result<Option<Operation>> {
        let rows = self.fetch_by_vendor_transaction_id(vendor, transaction_id, kind, 1).await?;
        rows.first().map(OperationRow::decode).transpose()
    }

    /// Returns the operations whose current id at `vendor` is `transaction_id`.
    pub async fn list_by_vendor_transaction_id(&self, vendor: &str, transaction_id: &str) -> Result<Vec<Operation>> {
        let rows = self.fetch_by_vendor_transaction_id(vendor, transaction_id, None, MAX_TRANSACTION_MATCHES).await?;
        let mut operations = rows.iter().map(OperationRow::decode).collect::<Result<Vec<_>>>()?;
        operations.retain(|operation| operation.vendor_transaction_id() == Some(transaction_id));
        Ok(operations)
    }

    async fn fetch_by_vendor_transaction_id(
        &self,
        vendor: &str,
        transaction_id: &str,
        kind: Option<Kind>,
        max_count: i64,
    ) -> Result<Vec<OperationRow>> {
        let query = query_as!(
            OperationRow,
            "SELECT id, payment_id, created_at, amount, kind, currency, app, first_vendor, idempotency_key, traceparent,
                    request, state
             FROM operations WHERE id = ANY (ARRAY(SELECT id FROM find_by_vendor_transaction_id($2) id))
             AND vendor || '' = $1 AND ($3::text IS NULL OR kind || '' = $3) ORDER BY created_at LIMIT $4",
            vendor,
            transaction_id,
            kind.map(<&str>::from),
            max_count
        );
        self.database.fetch_all(query).await
    }

    /// Newest first: the payments that have one of `ids`, or `text` as their reference, customer or vendor transaction
    /// id, and those with a matching refund, capture or cancel.
    pub async fn search_payments(
        &self,
        text: &str,
        ids: &[OperationId],
        after: Option<&Operation>,
        limit: u32,
    ) -> Result<Page<Operation>> {
        let (end_time, end_id) = after.map_or((Timestamp(i64::MAX), Uuid::nil()), get_sort_key);
        let ids = to_uuids(ids);
        let query = query_as!(
            OperationRow,
            "SELECT id, payment_id, created_at, amount, kind, currency, app, first_vendor, idempotency_key, traceparent,
                    request, state
             FROM operations WHERE id = ANY (ARRAY(
                 SELECT payment_id FROM operations
                 WHERE id = ANY ($2::uuid[] || ARRAY(SELECT id FROM find_by_vendor_transaction_id($1) id LIMIT $6))
                 UNION ALL SELECT id FROM operations WHERE reference = $1
                 UNION ALL (
                     SELECT payment_id FROM operations WHERE idempotency_key = $1 AND kind <> 'payment'
                     ORDER BY created_at DESC LIMIT $6
                 )
                 UNION ALL (
                     SELECT id FROM operations WHERE customer = $1 AND (created_at, id) < ($3, $4)
                     ORDER BY created_at DESC, id DESC LIMIT $5
                 )
             )) AND (created_at, id) < ($3, $4) ORDER BY created_at DESC, id DESC LIMIT $5",
            text,
            &ids,
            end_time as _,
            end_id,
            to_row_limit(limit),
            MAX_TRANSACTION_MATCHES
        );
        Ok(Page::new(self.database.fetch_all(query).await?, limit).filter_map(OperationRow::decode_or_skip))
    }

    /// Newest first, starting after the operation `after`.
    pub async fn list_operations(
        &self,
        kind: Kind,
        filter: &OperationFilter,
        after: Option<&Operation>,
        limit: u32,
    ) -> Result<Page<Operation>> {
        listing::list_operations(&self.database, kind, filter, after, limit).await
    }
}

/// At most two operations share a vendor transaction id, unless the vendor reuses ids.
const MAX_TRANSACTION_MATCHES: i64 = 1000;

fn get_sort_key(operation: &Operation) -> (Timestamp, Uuid) {
    (operation.intent.created_at, operation.id().0)
}

fn to_uuids(ids: &[OperationId]) -> Vec<Uuid> {
    ids.iter().map(|id| id.0).collect()
}

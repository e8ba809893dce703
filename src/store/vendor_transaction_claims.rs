//! The `vendor_transaction_claims` table, which prevents one vendor transaction from being assigned twice.

use sqlx::query;

use super::{Database, Result};
use crate::domain::{Operation, OperationId};

#[derive(Clone)]
pub struct VendorTransactionClaimStore {
    database: Database,
}

impl VendorTransactionClaimStore {
    pub fn new(database: Database) -> Self {
        Self { database }
    }

    /// Reserves `transaction_id` for `operation` for a minute, by which time a commit that stores it has ended.
    /// Returns the operation that holds the claim.
    pub async fn claim_transaction(&self, operation: &Operation, transaction_id: &str) -> Result<OperationId> {
        let query = query!(
            "INSERT INTO vendor_transaction_claims AS claim (vendor, vendor_transaction_id, operation_id, claimed_at)
             VALUES ($1, $2, $3, $4::timestamptz)
             ON CONFLICT (vendor, vendor_transaction_id) DO UPDATE
             SET operation_id = CASE WHEN claim.claimed_at < $4 - interval '1 minute' THEN $3 ELSE claim.operation_id END,
                 claimed_at = CASE WHEN claim.claimed_at < $4 - interval '1 minute' OR claim.operation_id = $3
                                   THEN $4 ELSE claim.claimed_at END
             RETURNING operation_id",
            operation.vendor().as_str(),
            transaction_id,
            operation.id().0,
            self.database.now() as _
        );
        Ok(OperationId(self.database.fetch_one(query).await?.operation_id))
    }

    pub async fn release_transaction(&self, operation: &Operation, transaction_id: &str) -> Result<()> {
        let query = query!(
            "DELETE FROM vendor_transaction_claims WHERE (vendor, vendor_transaction_id, operation_id) = ($1, $2, $3)",
            operation.vendor().as_str(),
            transaction_id,
            operation.id().0
        );
        self.database.execute(query).await
    }
}

//! Prevents a resolution or an import from giving one vendor transaction to a second operation.

use std::time::{Duration, Instant};

use super::{Error, Result};
use crate::domain::{Name, Operation, is_vendor_transaction_id};
use crate::pipeline::{AggregateReader, Pipeline};
use crate::store::{OperationStore, Store, VendorTransactionClaimStore};

/// How long a request waits for a concurrent import of the same transaction to commit or fail.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(5);
const CLAIM_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct TransactionClaims {
    claims: VendorTransactionClaimStore,
    operations: OperationStore,
    reader: AggregateReader,
}

impl TransactionClaims {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        Self {
            claims: store.vendor_transaction_claims.clone(),
            operations: store.operations.clone(),
            reader: pipeline.reader.clone(),
        }
    }

    /// Runs `commit`, which gives `transaction_id` to `operation`, unless another operation has that id.
    /// `caller_app` is `None` for an operator.
    pub async fn run_with_claim<T>(
        &self,
        caller_app: Option<&Name>,
        operation: &Operation,
        transaction_id: &str,
        commit: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        // The claim precedes the check, so that two concurrent requests cannot both pass it.
        let claimant = self.claim_transaction(operation, transaction_id).await?;
        let check_and_commit = async {
            let owners = self.operations.list_by_vendor_transaction_id(operation.vendor(), transaction_id).await?;
            match owners.iter().chain(&claimant).find(|owner| !operation.can_share_transaction_with(owner)) {
                Some(owner) => {
                    let is_visible = caller_app.is_none_or(|app| *app == owner.intent.app);
                    Err(Error::DuplicateVendorTransaction(is_visible.then(|| owner.public_id())))
                }
                None => commit.await,
            }
        };
        let result = check_and_commit.await;
        // After `Unavailable` the commit may still take effect. A claim that is not released expires.
        if !matches!(result, Err(Error::Unavailable)) {
            let _ = self.claims.release_transaction(operation, transaction_id).await;
        }
        result
    }

    /// Returns the other operation that holds the claim, or `None` if `operation` has obtained it.
    async fn claim_transaction(&self, operation: &Operation, transaction_id: &str) -> Result<Option<Operation>> {
        let deadline = Instant::now() + CLAIM_TIMEOUT;
        while Instant::now() < deadline {
            let claimant_id = self.claims.claim_transaction(operation, transaction_id).await?;
            if claimant_id == operation.id() {
                return Ok(None);
            }
            // A claimant that is not stored is an import in progress.
            if let Some(claimant) = self.reader.find_operation(claimant_id).await? {
                return Ok(Some(claimant));
            }
            tokio::time::sleep(CLAIM_POLL_INTERVAL).await;
        }
        Err(Error::Overloaded)
    }
}

pub fn validate_transaction_id(transaction_id: &str) -> Result<()> {
    let rule = "must be the vendor's id: up to 255 characters, with no spaces";
    is_vendor_transaction_id(transaction_id).ok_or_else(|| Error::invalid_field("vendor_transaction_id", rule))
}

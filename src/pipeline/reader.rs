//! Reads payment aggregates by id, in batches.

use std::collections::HashMap;

use super::{BackgroundTasks, Batcher, Error, Result};
use crate::domain::{Operation, OperationId, PaymentAggregate};
use crate::store::OperationStore;

/// Identifies a payment and one of its operations, which may be the payment itself.
#[derive(Clone, Copy)]
pub struct AggregateKey {
    pub payment_id: OperationId,
    pub operation_id: OperationId,
}

impl From<&Operation> for AggregateKey {
    fn from(operation: &Operation) -> Self {
        Self { payment_id: operation.intent.payment_id, operation_id: operation.id() }
    }
}

#[derive(Clone)]
pub struct AggregateReader(Batcher<AggregateKey, Option<PaymentAggregate>>);

impl AggregateReader {
    pub fn start(store: OperationStore, tasks: &mut BackgroundTasks) -> Self {
        Self(Batcher::start_reader(tasks, move |keys| {
            let store = store.clone();
            async move { load_aggregates(&store, keys).await }
        }))
    }

    /// If only the payment exists, the aggregate has no child.
    pub async fn find_aggregate(&self, key: AggregateKey) -> Result<Option<PaymentAggregate>> {
        self.0.try_submit(key).await
    }

    pub async fn find_operation(&self, id: OperationId) -> Result<Option<Operation>> {
        let aggregate = self.find_aggregate(AggregateKey { payment_id: id, operation_id: id }).await?;
        Ok(aggregate.map(PaymentAggregate::into_operation))
    }
}

/// Returns one result for each of `keys`. All rows come from one snapshot, so a payment's version covers its child.
pub(super) async fn load_aggregates(
    store: &OperationStore,
    keys: Vec<AggregateKey>,
) -> Result<Vec<Result<Option<PaymentAggregate>>>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let ids: Vec<_> = keys.iter().flat_map(|key| [key.payment_id, key.operation_id]).collect();
    let rows = store.get_operations(&ids).await?.into_iter();
    let operations: HashMap<_, _> = rows.map(|row| (row.id, row.operation.map_err(Error::from))).collect();
    let find_operation = |id| operations.get(&id).cloned().transpose();
    let build_aggregate = |AggregateKey { payment_id, operation_id }| {
        let child = if operation_id == payment_id { None } else { find_operation(operation_id)? };
        Ok(find_operation(payment_id)?.map(|payment| PaymentAggregate { payment, child }))
    };
    Ok(keys.into_iter().map(build_aggregate).collect())
}

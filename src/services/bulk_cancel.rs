//! Cancels every payment that matches a filter and has provably not executed.

use super::bulk::{BulkAction, run_bulk_action};
use super::payments::PaymentService;
use super::{Error, OperationService, Result, Submission};
use crate::domain::{ChildRequest, Kind, Metadata, Operation, OperationId, PaymentAggregate, Priority, Status};
use crate::pipeline::{AggregateKey, Command, MAX_BATCH_SIZE, NewChild, Pipeline, TransitionWriter, WriteRequest};
use crate::store::{OperationFilter, Page};

/// The idempotency key of every cancel that a bulk cancel creates. Ids derive from it, so it must never change.
const BULK_KEY: &str = "payonce:cancel-unsent";
const PAGE_SIZE: usize = 2 * MAX_BATCH_SIZE;

/// Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct UnsentFilter {
    pub payments: OperationFilter,
    pub priority: Option<Priority>,
    pub reference_prefix: Option<String>,
    pub metadata: Metadata,
}

impl UnsentFilter {
    fn matches(&self, payment: &Operation) -> bool {
        payment.payment_request().is_some_and(|request| {
            let has_prefix =
                |prefix: &str| request.reference.as_ref().is_some_and(|reference| reference.starts_with(prefix));
            self.priority.is_none_or(|priority| priority == request.priority.unwrap_or(Priority::Normal))
                && self.reference_prefix.as_deref().is_none_or(has_prefix)
                && self.metadata.iter().all(|(name, value)| request.metadata.get(name) == Some(value))
        })
    }
}

#[derive(Debug, Default)]
pub struct BulkCancelOutcome {
    pub canceled_count: usize,
    /// Pending payments that match but have reached the vendor.
    pub already_sent_count: usize,
    /// Set if the time limit was reached.
    pub resume_after: Option<OperationId>,
}

pub struct BulkCancelService {
    operations: OperationService,
    payments: PaymentService,
    writer: TransitionWriter,
}

impl BulkCancelService {
    pub fn new(pipeline: &Pipeline, operations: OperationService, payments: PaymentService) -> Self {
        Self { operations, payments, writer: pipeline.writer.clone() }
    }

    /// Starts with the newest payments, which are the last to be sent.
    pub async fn cancel_unsent_payments(
        &self,
        mut filter: UnsentFilter,
        after: Option<OperationId>,
        reason: &str,
    ) -> Result<BulkCancelOutcome> {
        filter.payments.status = Some(Status::Pending);
        let (action, mut outcome) = (CancelUnsent { service: self, filter, reason }, BulkCancelOutcome::default());
        let record_output = |_, result: Option<Result<Status>>| {
            match result {
                None => {}
                Some(Ok(Status::Failed)) => outcome.canceled_count += 1,
                Some(Ok(_) | Err(Error::Transition(_))) => outcome.already_sent_count += 1,
                Some(Err(error)) => return Err(error),
            }
            Ok(())
        };
        let resume_after = run_bulk_action(&action, after, record_output).await?;
        Ok(BulkCancelOutcome { resume_after, ..outcome })
    }
}

struct CancelUnsent<'a> {
    service: &'a BulkCancelService,
    filter: UnsentFilter,
    reason: &'a str,
}

impl BulkAction for CancelUnsent<'_> {
    type Id = OperationId;
    type Item = Operation;
    /// The payment's new status, or `None` if it does not match the filter.
    type Output = Option<Result<Status>>;

    const CONCURRENCY: usize = PAGE_SIZE;

    async fn list_items(&self, after: Option<OperationId>) -> Result<Page<Operation>> {
        self.service
            .operations
            .list_operations(Kind::Payment, self.filter.payments.clone(), None, after, PAGE_SIZE as u32)
            .await
    }

    fn get_id(payment: &Operation) -> OperationId {
        payment.id()
    }

    async fn process_item(&self, payment: Operation) -> Self::Output {
        self.filter.matches(&payment).then_some(())?;
        let submission =
            Submission { app: payment.intent.app.clone(), idempotency_key: BULK_KEY.into(), traceparent: None };
        let origin = self.service.payments.build_origin(submission, Kind::Cancel, Some(payment.id()));
        let key = AggregateKey { payment_id: payment.id(), operation_id: origin.id };
        let request = ChildRequest { reason: Some(self.reason.into()), ..ChildRequest::default() };
        let command = Command::CreateChild(
            Box::new(NewChild { origin, kind: Kind::Cancel, request, only_if_unsent: true }),
            None,
        );
        let commit = self.service.writer.commit(WriteRequest::new(
            key,
            Some(PaymentAggregate { payment, child: None }),
            command,
        ));
        Some(commit.await.map(|result| result.aggregate.payment.status()))
    }
}

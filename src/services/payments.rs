//! Creates and imports payments, creates their refunds, captures and cancels, and recognizes replays.

use std::sync::Arc;
use std::time::Duration;

use super::operations::{build_not_found_error, is_visible};
use super::transaction_claims::{TransactionClaims, validate_transaction_id};
use super::waiting::{ResultWaiter, Wait};
use super::{Error, Result};
use crate::connectors::VendorRequest;
use crate::domain::{
    ChildRequest, Effects, IdGenerator, Import, Kind, Name, Operation, OperationId, Origin, PaymentAggregate,
    PaymentRequest, Request, masking,
};
use crate::pipeline::{AggregateKey, Command, KeyedMutex, NewChild, Pipeline, VendorRuntime, WriteRequest};
use crate::store::{Database, OperationStore, Store};

/// An insert is repeated only if the payment that had its reference has failed in the meantime.
const MAX_INSERT_ATTEMPTS: usize = 3;
/// How far an imported payment's `created_at` may be ahead of the database's clock.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(5);

/// The app that requests an operation, and its idempotency key.
#[derive(Clone, Debug)]
pub struct Submission {
    pub app: Name,
    pub idempotency_key: String,
    pub traceparent: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Accepted {
    pub operation: Operation,
    /// The idempotency key was known, and `operation` is its current state.
    pub is_replay: bool,
}

impl Accepted {
    fn from_replay(operation: Operation, request: &Request) -> Result<Self> {
        match masking::find_replay_difference(&operation.intent.request, request) {
            Some(param) => Err(Error::KeyReused { param }),
            None => Ok(Self { operation, is_replay: true }),
        }
    }
}

#[derive(Clone)]
pub struct PaymentService {
    database: Database,
    operations: OperationStore,
    claims: TransactionClaims,
    pipeline: Pipeline,
    ids: IdGenerator,
    default_vendor: Option<Name>,
    /// Held while a child operation is created. One payment's commits are serial, and must not queue with call permits.
    payment_locks: Arc<KeyedMutex<OperationId>>,
}

impl PaymentService {
    pub fn new(store: &Store, pipeline: &Pipeline, ids: IdGenerator, default_vendor: Option<Name>) -> Self {
        Self {
            database: store.database.clone(),
            operations: store.operations.clone(),
            claims: TransactionClaims::new(store, pipeline),
            pipeline: pipeline.clone(),
            ids,
            default_vendor,
            payment_locks: Arc::default(),
        }
    }

    /// With `wait`, returns once the payment is final or has a next action, or after that time.
    pub async fn create_payment(
        &self,
        submission: Submission,
        request: PaymentRequest,
        wait: Option<Wait>,
    ) -> Result<Accepted> {
        let origin = self.build_origin(submission, Kind::Payment, None);
        let waiter = ResultWaiter::new(&self.pipeline, origin.id, wait);
        let accepted = self.accept_payment(origin, request).await?;
        Ok(Accepted { operation: waiter.wait_for_result(accepted.operation).await, ..accepted })
    }

    /// Stores a payment that succeeded outside payonce, so that it can be refunded. The vendor is not called.
    pub async fn import_payment(
        &self,
        submission: Submission,
        request: PaymentRequest,
        import: Import,
    ) -> Result<Accepted> {
        let (origin, vendor) = (self.build_origin(submission, Kind::Payment, None), self.select_vendor(&request));
        let (aggregate, attempt) =
            PaymentAggregate::from_import(&origin, request, &import, vendor, self.database.now());
        let (payment, validation) = (&aggregate.payment, self.validate_import(&aggregate, &import));
        // A replay takes precedence over a duplicate transaction.
        if let Some(existing) = self.pipeline.reader.find_operation(origin.id).await? {
            return Accepted::from_replay(existing, &payment.intent.request);
        }
        validation?;
        let insert =
            || async { Ok(self.pipeline.intake.insert_import(payment, &attempt).await?.then(|| payment.clone())) };
        let insert_or_replay = self.insert_or_replay(payment, Ok(()), insert);
        self.claims.run_with_claim(Some(&origin.app), payment, &import.vendor_transaction_id, insert_or_replay).await
    }

    /// Creates a refund, capture or cancel. It commits under the payment's version, so two cannot use the same balance.
    pub async fn create_child(
        &self,
        submission: Submission,
        payment_id: OperationId,
        kind: Kind,
        request: ChildRequest,
        wait: Option<Wait>,
    ) -> Result<Accepted> {
        let origin = self.build_origin(submission, kind, Some(payment_id));
        let waiter = ResultWaiter::new(&self.pipeline, origin.id, wait);
        let accepted = self.accept_child(NewChild { origin, kind, request, only_if_unsent: false }, payment_id).await?;
        Ok(Accepted { operation: waiter.wait_for_result(accepted.operation).await, ..accepted })
    }

    pub(super) fn build_origin(&self, submission: Submission, kind: Kind, payment_id: Option<OperationId>) -> Origin {
        let Submission { app, idempotency_key, traceparent } = submission;
        let id = self.ids.derive_id(&app, kind, payment_id, &idempotency_key);
        let (maybe_sent_since, restore_id) =
            self.pipeline.cluster.read_snapshot(|cluster| (cluster.restored_to, cluster.get_restore_id()));
        Origin { id, app, idempotency_key: Some(idempotency_key), traceparent, maybe_sent_since, restore_id }
    }

    async fn accept_payment(&self, origin: Origin, request: PaymentRequest) -> Result<Accepted> {
        let vendor = self.select_vendor(&request);
        let mut aggregate = PaymentAggregate::new(&origin, request, vendor, self.database.now());
        let validation = self.validate_and_schedule(&mut aggregate);
        self.insert_or_replay(&aggregate.payment, validation, || self.pipeline.intake.insert_payment(&aggregate)).await
    }

    fn select_vendor(&self, request: &PaymentRequest) -> Name {
        request.vendor.as_ref().or(self.default_vendor.as_ref()).cloned().unwrap_or_default()
    }

    /// `insert` commits `payment`, and returns `None` if its id or its reference already exists.
    async fn insert_or_replay<F: Future<Output = Result<Option<Operation>>>>(
        &self,
        Operation { intent, .. }: &Operation,
        validation: Result<()>,
        insert: impl Fn() -> F,
    ) -> Result<Accepted> {
        for _ in 0..MAX_INSERT_ATTEMPTS {
            if validation.is_ok()
                && let Some(operation) = insert().await?
            {
                return Ok(Accepted { operation, is_replay: false });
            }
            // A replay takes precedence over validation, because the time and the settings may have changed.
            if let Some(existing) = self.pipeline.reader.find_operation(intent.id).await? {
                return Accepted::from_replay(existing, &intent.request);
            }
            validation.clone()?;
            if let Some(reference) = intent.reference()
                && let Some(owner_id) = self.operations.find_reference_owner(&intent.app, reference).await?
                && owner_id != intent.id
            {
                return Err(Error::DuplicateReference(owner_id));
            }
        }
        Err(Error::Overloaded)
    }

    fn validate_import(&self, aggregate: &PaymentAggregate, import: &Import) -> Result<()> {
        validate_transaction_id(&import.vendor_transaction_id)?;
        if import.amount_refunded > aggregate.payment.intent.money.amount {
            return Err(Error::invalid_field("amount_refunded", "must not exceed `amount`"));
        }
        if import.created_at > self.database.now() + MAX_CLOCK_SKEW {
            return Err(Error::invalid_field("created_at", "must not be in the future"));
        }
        let vendor = self.get_allowed_vendor(&aggregate.payment, || "vendor".into())?;
        Ok(vendor.connector.validate_imported_id(&import.vendor_transaction_id)?)
    }

    /// Checks a new payment's expiry and each of its routes, and schedules its first call.
    fn validate_and_schedule(&self, aggregate: &mut PaymentAggregate) -> Result<()> {
        let payment = &aggregate.payment;
        // A payment that a restore lost may have been charged before it expired, and only the vendor knows.
        if payment.expires_at() <= payment.maybe_sent_since().unwrap_or_else(|| self.database.now()) {
            return Err(Error::invalid_field("expires_at", "must be in the future"));
        }
        self.validate_route(aggregate, || "vendor".into())?;
        for route_index in 1..payment.vendors().count() {
            let mut diverted = aggregate.clone();
            diverted.payment.select_route(route_index);
            self.validate_route(&diverted, || format!("fallbacks[{}].vendor", route_index - 1))?;
        }
        Ok(aggregate.schedule_first_call(self.pipeline.executor.build_context(aggregate), &mut Effects::default())?)
    }

    fn validate_route(&self, aggregate: &PaymentAggregate, build_param: impl FnOnce() -> String) -> Result<()> {
        let vendor = self.get_allowed_vendor(&aggregate.payment, build_param)?;
        Ok(vendor.connector.validate(&VendorRequest::from(aggregate))?)
    }

    fn get_allowed_vendor(&self, payment: &Operation, build_param: impl FnOnce() -> String) -> Result<&VendorRuntime> {
        let is_allowed = |vendor: &VendorRuntime| vendor.connector.serves_app(&payment.intent.app);
        let Some(vendor) = self.pipeline.executor.find_vendor(payment.vendor())?.filter(|vendor| is_allowed(vendor))
        else {
            let allowed = self.pipeline.vendors.iter().filter(|vendor| is_allowed(vendor));
            let names = allowed.map(|vendor| vendor.name().as_str()).collect::<Vec<_>>().join(", ");
            return Err(Error::invalid_field(
                &build_param(),
                format!("must be one of the vendors that this app may use: [{names}]"),
            ));
        };
        Ok(vendor)
    }

    async fn accept_child(&self, child: NewChild, payment_id: OperationId) -> Result<Accepted> {
        let (key, request) =
            (AggregateKey { payment_id, operation_id: child.origin.id }, Request::Child(child.request.clone()));
        let Pipeline { reader, workers, writer, tracker, .. } = &self.pipeline;
        let aggregate = reader.find_aggregate(key).await?;
        let aggregate = aggregate.filter(|found| is_visible(&found.payment, Some(&child.origin.app), Kind::Payment));
        let aggregate = aggregate.ok_or_else(|| build_not_found_error(Kind::Payment, payment_id))?;
        if let Some(existing) = aggregate.child {
            return Accepted::from_replay(existing, &request);
        }
        let (payment_lock, has_waited) = self.payment_locks.lock_key(payment_id).await;
        let reservation = workers.try_reserve_first_call(&aggregate, key).await;
        let command =
            Command::CreateChild(Box::new(child), reservation.as_ref().map(|reservation| reservation.lease.clone()));
        let (workers, writer) = (workers.clone(), writer.clone());
        // In its own task, so that a leased call is made even if the caller disconnects.
        let task = tracker.spawn(async move {
            let commit = writer.try_commit(WriteRequest::new(key, (!has_waited).then_some(aggregate), command)).await;
            drop(payment_lock);
            let outcome = commit
                .as_ref()
                .map(|result| (result.aggregate.operation().clone(), result.has_changed))
                .map_err(Error::clone);
            if let Some(reservation) = reservation {
                workers.spawn_calls(reservation, commit);
            }
            outcome
        });
        match task.await.unwrap_or(Err(Error::Internal))? {
            (operation, true) => Ok(Accepted { operation, is_replay: false }),
            (existing, false) => Accepted::from_replay(existing, &request),
        }
    }
}

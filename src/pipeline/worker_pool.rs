//! Makes vendor calls. Every call takes the same three steps: obtain a [`CallReservation`], commit its lease, and pass
//! the result of that commit to the pool.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::field::Empty;

use super::commands::{LeaseRequest, build_aborted_result};
use super::vendor_limiter::CallPermit;
use super::{
    ActivityCounter, AggregateKey, ClusterState, Command, CommandResult, Error, Result, TransitionWriter,
    VendorRegistry, VendorRuntime, WebhookMatcher, WriteRequest,
};
use crate::connectors::{PreparedRequest, VendorRequest};
use crate::domain::circuit::Health;
use crate::domain::{Call, CallResult, Evidence, Name, PaymentAggregate, Purpose, QueueClass, Step};
use crate::store::Database;
use crate::telemetry::{metrics, traces};

/// The intent to make a call for one operation. A shutdown waits until it is dropped.
pub struct CallReservation {
    pub lease: LeaseRequest,
    key: AggregateKey,
    /// `None` for probes and operators' lookups, which bypass the circuit breaker and the concurrency limit, and if the
    /// caller holds the permit.
    _permit: Option<CallPermit>,
    _shutdown_guard: TaskTrackerToken,
}

#[expect(clippy::large_enum_variant, reason = "boxing the common variant would allocate for every call")]
enum CallOutcome {
    /// The commit leased no call to the reservation.
    NotLeased(PaymentAggregate),
    Completed {
        reservation: CallReservation,
        aggregate: PaymentAggregate,
        call: Call,
        result: CallResult,
        health: Health,
    },
}

pub struct WorkerPool {
    pub(super) database: Database,
    pub(super) vendors: Arc<VendorRegistry>,
    pub(super) cluster: Arc<ClusterState>,
    pub(super) activity: Arc<ActivityCounter>,
    pub(super) writer: TransitionWriter,
    pub(super) webhook_matcher: WebhookMatcher,
    pub(super) is_worker: bool,
    pub(super) stopping: CancellationToken,
    pub(super) tracker: TaskTracker,
}

impl WorkerPool {
    pub(super) fn create_reservation(
        &self,
        vendor: &Name,
        key: AggregateKey,
        permit: Option<CallPermit>,
    ) -> CallReservation {
        let lease = LeaseRequest { vendor: vendor.clone(), lease_token: rand::random(), lookup_first: false };
        CallReservation { lease, key, _permit: permit, _shutdown_guard: self.tracker.token() }
    }

    /// Reserves the first call of the new operation `key` of `aggregate`, if this replica can make it immediately.
    pub async fn try_reserve_first_call(
        &self,
        aggregate: &PaymentAggregate,
        key: AggregateKey,
    ) -> Option<CallReservation> {
        // While commits fail, new operations wait in the queue, so that their results do not accumulate in memory.
        let can_call = || self.is_worker && !self.stopping.is_cancelled() && !self.writer.is_failing();
        let operation = aggregate.operation();
        let vendor = self.vendors.get(operation.vendor()).filter(|_| can_call())?;
        let permit =
            vendor.try_admit_operation(operation.queue_entry().map_or(QueueClass::Normal, |(class, _)| class)).await?;
        // The conditions may have changed during the wait.
        can_call().then(|| self.create_reservation(vendor.name(), key, Some(permit)))
    }

    /// Reserves a call that is subject only to the rate limit.
    pub async fn reserve_priority_call(&self, vendor: &Name, key: AggregateKey) -> CallReservation {
        if let Some(vendor) = self.vendors.get(vendor) {
            vendor.limiter.consume_rate().await;
        }
        self.create_reservation(vendor, key, None)
    }

    /// Makes the leased call in a new task, followed by the calls that its result makes due immediately: the
    /// confirmation of a prepared payment, or a send after a lookup.
    pub fn spawn_calls(self: &Arc<Self>, reservation: CallReservation, lease_commit: Result<CommandResult>) {
        let pool = self.clone();
        tokio::spawn(async move { pool.run_calls(reservation, lease_commit).await });
    }

    pub(super) async fn run_calls(&self, mut reservation: CallReservation, mut lease_commit: Result<CommandResult>) {
        while let Ok(CallOutcome::Completed { reservation: held, aggregate, call, result, .. }) =
            self.execute_leased_call(reservation, lease_commit).await
        {
            let has_next_call =
                matches!(result.evidence, Evidence::Prepared { .. } | Evidence::Refused { .. } | Evidence::NotFound)
                    && aggregate.operation().exception().is_none()
                    && !self.stopping.is_cancelled();
            if !(has_next_call && self.vendors.get(&held.lease.vendor).is_some_and(|vendor| vendor.try_admit_call())) {
                // The permit is held until the result is queued, which bounds the number of uncommitted results.
                return self.writer.enqueue_result(aggregate, call, result).await;
            }
            // Boxed to keep the task of every call small.
            lease_commit = Box::pin(self.commit_result_and_lease(&held, aggregate, call, result)).await;
            reservation = held;
        }
    }

    /// Makes only the leased call and commits its result. Returns the vendor's health and the updated aggregate.
    pub async fn run_single_call(
        &self,
        reservation: CallReservation,
        lease_commit: Result<CommandResult>,
    ) -> Result<(Health, PaymentAggregate)> {
        match self.execute_leased_call(reservation, lease_commit).await? {
            CallOutcome::NotLeased(aggregate) => Ok((Health::Inconclusive, aggregate)),
            CallOutcome::Completed { reservation, call, result, health, .. } => {
                let build_command = || Command::EndCall(call, result.clone(), None);
                Ok((health, self.writer.commit_with_retry(reservation.key, build_command).await?.aggregate))
            }
        }
    }

    async fn commit_result_and_lease(
        &self,
        reservation: &CallReservation,
        aggregate: PaymentAggregate,
        call: Call,
        result: CallResult,
    ) -> Result<CommandResult> {
        let command = Command::EndCall(call, result.clone(), Some(reservation.lease.clone()));
        let commit = self.writer.commit(WriteRequest::for_aggregate(aggregate, command)).await;
        if let Err(Error::Unavailable) = commit {
            self.writer.commit_with_retry(reservation.key, || Command::EndCall(call, result.clone(), None)).await?;
        }
        commit
    }

    /// The only function that starts a vendor call.
    async fn execute_leased_call(
        &self,
        reservation: CallReservation,
        lease_commit: Result<CommandResult>,
    ) -> Result<CallOutcome> {
        let CommandResult { aggregate, has_changed, request } = match lease_commit {
            Ok(commit) => commit,
            Err(error) => {
                if matches!(error, Error::Unavailable) {
                    self.release_lease(reservation);
                }
                return Err(error);
            }
        };
        let operation = aggregate.operation();
        let Some(call) =
            operation.call().filter(|call| call.lease_token == reservation.lease.lease_token && has_changed)
        else {
            return Ok(CallOutcome::NotLeased(aggregate));
        };
        let (result, health) = match self.vendors.get(operation.vendor()) {
            Some(vendor) => self.call_with_telemetry(vendor, &aggregate, &call, request).await,
            None => (build_aborted_result("The vendor is not configured."), Health::Inconclusive),
        };
        Ok(CallOutcome::Completed { reservation, aggregate, call, result, health })
    }

    /// Ends a lease that may have been committed without an acknowledgement, so that it does not expire as Unknown.
    /// The permit is held meanwhile, which bounds the number of these tasks.
    fn release_lease(&self, reservation: CallReservation) {
        let (writer, lease_token) = (self.writer.clone(), reservation.lease.lease_token);
        tokio::spawn(async move {
            let _ = writer.commit_with_retry(reservation.key, || Command::ReleaseLease { lease_token }).await;
            drop(reservation);
        });
    }

    async fn call_with_telemetry(
        &self,
        vendor: &VendorRuntime,
        aggregate: &PaymentAggregate,
        call: &Call,
        request: Option<PreparedRequest>,
    ) -> (CallResult, Health) {
        let (operation, vendor_name) = (aggregate.operation(), vendor.name());
        let span = tracing::info_span!(
            "vendor_call",
            otel.name = format!("{} {}", call.purpose, operation.intent.kind),
            otel.kind = "client",
            otel.status_code = Empty,
            payonce.operation = operation.public_id(),
            payonce.vendor = vendor_name.as_str(),
            payonce.outcome = Empty,
        );
        let trace_context = traces::start_span(&span, operation.intent.traceparent.as_deref());
        let started_at = Instant::now();
        let result = AssertUnwindSafe(self.call_vendor(vendor, aggregate, call, request, trace_context.as_deref()))
            .catch_unwind()
            .await;
        // The request may have been sent before the panic. The retry limits bound the repetitions.
        let result = result.unwrap_or_else(|_| CallResult::with_detail(Evidence::Ambiguous, "The connector panicked."));

        let (duration, outcome) = (started_at.elapsed(), result.evidence.to_outcome(operation.intent.money));
        let labels = [&**vendor_name, call.purpose.into(), outcome.into()];
        metrics::VENDOR_CALLS.with_label_values::<&str>(&labels).observe(duration.as_secs_f64());
        self.activity.count_call(vendor_name, duration);
        let health = Health::from_call(operation, call, &result);
        span.record("payonce.outcome", <&str>::from(outcome));
        if health.is_failure() {
            span.record("otel.status_code", "error");
        }
        tracing::debug!(
            operation = operation.public_id(),
            attempt = call.number,
            vendor = %vendor_name,
            purpose = %call.purpose,
            %outcome,
            http_status = result.http_status,
            trace_id = trace_context.as_deref().and_then(traces::get_trace_id),
            "called a vendor"
        );
        vendor.completed_call_count.fetch_add(1, Relaxed);
        if vendor.circuit.record_call(operation.id(), call, health) {
            self.cluster.heartbeat_requested.notify_one();
        }
        (result, health)
    }

    async fn call_vendor(
        &self,
        vendor: &VendorRuntime,
        aggregate: &PaymentAggregate,
        call: &Call,
        request: Option<PreparedRequest>,
        trace_context: Option<&str>,
    ) -> CallResult {
        let operation = aggregate.operation();
        // Only a restore makes an operation possibly executed before its first send.
        let is_first_send_after_restore = call.purpose == Purpose::Send
            && call.step != Step::Void
            && operation.may_have_executed()
            && operation.fingerprint().is_none_or(|fingerprint| fingerprint.digest.is_none());
        if is_first_send_after_restore
            && Box::pin(self.webhook_matcher.apply_webhooks_naming(operation.id())).await.unwrap_or(true)
        {
            return build_aborted_result("After a restore, the vendor's stored webhooks are applied before any send.");
        }
        // The commit took time, and the process may have been suspended since.
        if self.database.now() > call.send_deadline {
            return build_aborted_result("Too little of the lease or of the key window was left.");
        }
        let vendor_request = VendorRequest::from(aggregate);
        match request.filter(|_| call.purpose == Purpose::Send) {
            Some(_) if vendor.circuit.is_paused() => build_aborted_result("The vendor is paused."),
            Some(request) => vendor.connector.send(&vendor_request, request, trace_context).await,
            None => Box::pin(vendor.connector.look_up(&vendor_request, trace_context)).await,
        }
    }
}

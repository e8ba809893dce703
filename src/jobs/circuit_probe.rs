//! Tests a vendor whose circuit is open. One replica at a time holds the lease of the probe.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Job, Progress};
use crate::domain::circuit::{Probe, ProbeOutcome};
use crate::domain::{QueueClass, Timestamp};
use crate::pipeline::{Command, Pipeline, Result, TransitionWriter, VendorRuntime, WorkerPool, WriteRequest};
use crate::store::{Database, QueueStore, Store};

/// Only a send can close the circuit, so sends come first.
const CLAIM_ORDER: [QueueClass; 4] = [QueueClass::Normal, QueueClass::Low, QueueClass::Started, QueueClass::Polling];
/// A probe stops at its first failure, so it makes this many calls only to a vendor that responds.
const MAX_CALLS: usize = 8;

pub(super) struct CircuitProbe {
    vendor: Arc<VendorRuntime>,
    database: Database,
    queue: QueueStore,
    workers: Arc<WorkerPool>,
    writer: TransitionWriter,
    stopping: CancellationToken,
}

impl CircuitProbe {
    pub fn new(store: &Store, pipeline: &Pipeline, vendor: Arc<VendorRuntime>) -> Self {
        let Pipeline { workers, writer, stopping, .. } = pipeline.clone();
        Self { vendor, database: store.database.clone(), queue: store.queue.clone(), workers, writer, stopping }
    }

    /// Makes calls until one fails or a send succeeds. No call starts after `deadline`.
    async fn make_calls(&self, probe: Probe, deadline: Timestamp) -> Result<ProbeOutcome> {
        let (vendor, mut claimed) = (self.vendor.name(), None);
        for call_count in 0..MAX_CALLS {
            if self.database.now() > deadline || self.stopping.is_cancelled() {
                break;
            }
            if claimed.is_none() {
                claimed = self
                    .queue
                    .claim_due_operations(vendor, &CLAIM_ORDER.each_ref().map(std::slice::from_ref), 1)
                    .await?
                    .pop();
            }
            let Some(aggregate) = claimed else {
                // Operations that are only polled keep the circuit open until one of their lookups has succeeded.
                let classes = if call_count > 0 { &CLAIM_ORDER[..3] } else { &CLAIM_ORDER };
                let is_idle = self.queue.get_earliest_due_time(vendor, classes).await?.is_none();
                return Ok(if is_idle { ProbeOutcome::Idle } else { ProbeOutcome::Inconclusive });
            };
            let mut reservation = self.workers.reserve_priority_call(vendor, aggregate.operation().into()).await;
            reservation.lease.lookup_first = call_count == 0 && probe.is_lookup_first();
            let request = WriteRequest::for_aggregate(aggregate, Command::Lease(reservation.lease.clone()));
            let (health, aggregate) =
                self.workers.run_single_call(reservation, self.writer.commit(request).await).await?;
            if health.is_failure() {
                return Ok(ProbeOutcome::Failed);
            } else if health.is_completed_send() {
                break;
            }
            let is_due = aggregate.operation().queue_entry().is_some_and(|(_, due_at)| due_at <= self.database.now());
            claimed = is_due.then_some(aggregate);
        }
        Ok(ProbeOutcome::Inconclusive)
    }
}

impl Job for CircuitProbe {
    fn interval(&self) -> Duration {
        (self.vendor.circuit.cooldown / 10).clamp(Duration::from_millis(10), Duration::from_millis(250))
    }

    async fn run_once(&mut self) -> Result<Progress> {
        let vendor = &self.vendor;
        if !vendor.circuit.is_probe_due() || self.stopping.is_cancelled() {
            return Ok(Progress::Idle);
        }
        let due_at = self.queue.get_earliest_due_time(vendor.name(), &CLAIM_ORDER).await?;
        if due_at.is_some_and(|due_at| due_at > self.database.now()) {
            return Ok(Progress::Idle);
        }
        let (timeout, cooldown) = (vendor.connector.timeout(), vendor.circuit.cooldown);
        let lease_duration = timeout * 2 + Duration::from_secs(2);
        if let Some(probe) = vendor.update_circuit(|circuit, now| circuit.lease_probe(now, lease_duration)).await? {
            let outcome = self.make_calls(probe, self.database.now() + lease_duration - timeout).await?;
            let failures = vendor.circuit.take_failures();
            let update = vendor.update_circuit(|circuit, now| {
                circuit.observe_calls(&failures, now, cooldown);
                circuit.end_probe(probe, outcome, now, cooldown);
            });
            update.await?;
        }
        Ok(Progress::Idle)
    }
}

//! Moves unsent payments from a vendor whose circuit is open to an available fallback.

use std::sync::Arc;
use std::time::Duration;

use super::{Job, Progress, commit_claimed};
use crate::domain::{Input, PaymentAggregate};
use crate::pipeline::{Command, MAX_BATCH_SIZE, Pipeline, Result, TransitionWriter, VendorRegistry};
use crate::store::{QueueStore, Store};

pub(super) struct Failover {
    queue: QueueStore,
    vendors: Arc<VendorRegistry>,
    writer: TransitionWriter,
}

impl Failover {
    pub fn new(store: &Store, pipeline: &Pipeline) -> Self {
        Self { queue: store.queue.clone(), vendors: pipeline.vendors.clone(), writer: pipeline.writer.clone() }
    }
}

impl Job for Failover {
    fn interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    async fn run_once(&mut self) -> Result<Progress> {
        let available: Vec<&str> = self
            .vendors
            .iter()
            .filter(|vendor| vendor.circuit.is_available())
            .map(|vendor| vendor.name().as_str())
            .collect();
        let select_command = |aggregate: &PaymentAggregate| {
            let route_index = aggregate.payment.vendors().position(|name| available.contains(&name.as_str()))?;
            Some(Command::Apply(Input::Divert(route_index)))
        };
        let mut progress = Progress::Idle;
        for vendor in self.vendors.iter() {
            // Failover waits for a due probe. Otherwise it could take every payment, and the circuit would never close.
            if available.is_empty() || !vendor.circuit.is_open() || vendor.circuit.is_probe_due() {
                continue;
            }
            let claimed = self.queue.claim_failover_payments(vendor.name(), &available, MAX_BATCH_SIZE).await?;
            progress = progress.max(commit_claimed(&self.writer, claimed, select_command).await);
        }
        Ok(progress)
    }
}

//! The vendors in this replica's settings, each with the state that decides whether it may be called now.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Result;
use super::circuit_breaker::{CircuitBreaker, CircuitSettings};
use super::dispatch_schedule::DispatchSchedule;
use super::vendor_limiter::{CallPermit, VendorLimiter};
use crate::connectors::Vendor;
use crate::domain::circuit::Circuit;
use crate::domain::{Name, Operation, QueueClass, Timestamp};
use crate::store::{Store, VendorState};

/// How long a new operation waits for a permit before it goes through the queue.
const PERMIT_TIMEOUT: Duration = Duration::from_millis(50);
/// If this many calls complete during that wait, the queue would only add load, so the wait is repeated.
const HIGH_THROUGHPUT_CALL_COUNT: u64 = 100;
const MAX_PERMIT_WAITS: usize = 4;

pub struct VendorRuntime {
    pub connector: Vendor,
    pub circuit: CircuitBreaker,
    pub limiter: VendorLimiter,
    pub schedule: DispatchSchedule,
    pub(super) completed_call_count: AtomicU64,
}

impl VendorRuntime {
    pub fn name(&self) -> &Name {
        self.connector.name()
    }

    /// Caches a state that was read from the database.
    pub fn update_state(&self, state: VendorState) {
        let was_available = self.circuit.is_available();
        self.circuit.cache_state(state);
        self.resume_if_recovered(was_available);
    }

    /// Applies `update` to the shared circuit.
    pub async fn update_circuit<T>(&self, update: impl Fn(&mut Circuit, Timestamp) -> T) -> Result<T> {
        let was_available = self.circuit.is_available();
        let output = self.circuit.update_circuit(update).await;
        self.resume_if_recovered(was_available);
        output
    }

    fn resume_if_recovered(&self, was_available: bool) {
        if !was_available && self.circuit.is_available() {
            self.schedule.resume_dispatch();
        }
    }

    /// Returns a permit for a new operation, whose call can then be leased by the commit that accepts it.
    pub(super) async fn try_admit_operation(&self, queue_class: QueueClass) -> Option<CallPermit> {
        if !self.circuit.is_available() {
            return None;
        }
        let free_permit = if self.schedule.has_backlog() { None } else { self.limiter.try_acquire_permit() };
        let permit = match free_permit {
            Some(permit) => permit,
            // Boxed to keep the future of every request small.
            None => Box::pin(self.wait_for_permit(queue_class)).await?,
        };
        self.try_admit_call().then_some(permit)
    }

    async fn wait_for_permit(&self, queue_class: QueueClass) -> Option<CallPermit> {
        let mut permit = pin!(async {
            self.schedule.wait_for_short_backlog().await.then_some(())?;
            Some(self.limiter.acquire_permit().await)
        });
        // Permits are granted in FIFO order, so low priority must not keep its position.
        let max_waits = if queue_class == QueueClass::Low { 1 } else { MAX_PERMIT_WAITS };
        for _ in 0..max_waits {
            let initial_count = self.completed_call_count.load(Relaxed);
            match tokio::time::timeout(PERMIT_TIMEOUT, &mut permit).await {
                Ok(permit) => return permit,
                Err(_) if self.completed_call_count.load(Relaxed) < initial_count + HIGH_THROUGHPUT_CALL_COUNT => break,
                Err(_) => {}
            }
        }
        None
    }

    /// Whether the holder of a permit may make a call now. If so, the call counts against the rate limit.
    pub(super) fn try_admit_call(&self) -> bool {
        self.limiter.count_in_flight() <= self.circuit.get_concurrency_limit()
            && self.limiter.try_consume_rate().is_ok()
    }
}

pub struct VendorRegistry(BTreeMap<Name, Arc<VendorRuntime>>);

impl VendorRegistry {
    pub fn new(connectors: Vec<Vendor>, circuit_settings: CircuitSettings, store: &Store) -> Self {
        let build_runtime = |connector: Vendor| VendorRuntime {
            circuit: CircuitBreaker::new(circuit_settings, store),
            limiter: VendorLimiter::new(connector.max_in_flight(), connector.rate_limit()),
            schedule: DispatchSchedule::default(),
            completed_call_count: AtomicU64::new(0),
            connector,
        };
        Self(
            connectors
                .into_iter()
                .map(|connector| (connector.name().clone(), Arc::new(build_runtime(connector))))
                .collect(),
        )
    }

    pub fn get(&self, name: &str) -> Option<&Arc<VendorRuntime>> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<VendorRuntime>> {
        self.0.values()
    }

    /// Notifies the vendor's dispatcher of the due time of the next call of `operation`.
    pub(super) fn wake_dispatcher(&self, operation: &Operation) {
        if let Some((_, due_at)) = operation.queue_entry()
            && let Some(vendor) = self.get(operation.vendor())
        {
            vendor.schedule.wake_at(due_at);
        }
    }
}

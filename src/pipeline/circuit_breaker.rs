//! One vendor's circuit breaker and pause state. The state machine is [`Circuit`], and replicas share it by
//! compare-and-swap.

use std::sync::Mutex;
use std::time::Duration;

use serde::Deserialize;

use super::{Error, Result, lock};
use crate::domain::circuit::{Circuit, FailureCounter, Health};
use crate::domain::{Call, OperationId, Timestamp};
use crate::store::{Database, Store, VendorState, VendorStore};

const MAX_UPDATE_ATTEMPTS: usize = 16;

/// The `[circuit]` settings.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CircuitSettings {
    #[serde(with = "humantime_serde")]
    pub cooldown: Duration,
}

impl Default for CircuitSettings {
    fn default() -> Self {
        Self { cooldown: Duration::from_secs(5) }
    }
}

pub struct CircuitBreaker {
    pub cooldown: Duration,
    database: Database,
    store: VendorStore,
    state: Mutex<VendorState>,
    /// Call results that are not merged into the shared circuit yet.
    failures: Mutex<FailureCounter>,
}

impl CircuitBreaker {
    pub(super) fn new(settings: CircuitSettings, store: &Store) -> Self {
        let (state, failures) = Default::default();
        Self {
            cooldown: settings.cooldown,
            database: store.database.clone(),
            store: store.vendors.clone(),
            state,
            failures,
        }
    }

    pub fn is_open(&self) -> bool {
        lock(&self.state).circuit.is_open()
    }

    pub fn is_paused(&self) -> bool {
        lock(&self.state).paused_by.is_some()
    }

    /// Whether the circuit is not open and the vendor is not paused.
    pub fn is_available(&self) -> bool {
        self.get_concurrency_limit() > 0
    }

    pub fn is_probe_due(&self) -> bool {
        let state = lock(&self.state);
        state.paused_by.is_none() && state.circuit.is_probe_due(self.database.now())
    }

    /// The number of calls that may be in flight.
    pub(super) fn get_concurrency_limit(&self) -> usize {
        let state = lock(&self.state);
        if state.paused_by.is_some() { 0 } else { state.circuit.concurrency_limit(self.database.now(), self.cooldown) }
    }

    /// Ignores `state` if it is older than the cached one.
    pub(super) fn cache_state(&self, state: VendorState) {
        let mut cached = lock(&self.state);
        if state.version >= cached.version {
            *cached = state;
        }
    }

    /// Lets the next state replace the cached one, because a restore can decrease the version.
    pub fn reset_version(&self) {
        lock(&self.state).version = 0;
    }

    /// Returns true if the failures could open the circuit, and so should be merged immediately.
    pub(super) fn record_call(&self, operation_id: OperationId, call: &Call, health: Health) -> bool {
        let mut failures = lock(&self.failures);
        failures.record_call(operation_id, call.started_at, health);
        failures.may_open_circuit()
    }

    pub fn take_failures(&self) -> FailureCounter {
        lock(&self.failures).take()
    }

    pub(super) async fn update_circuit<T>(&self, update: impl Fn(&mut Circuit, Timestamp) -> T) -> Result<T> {
        for _ in 0..MAX_UPDATE_ATTEMPTS {
            let expected = lock(&self.state).clone();
            let mut circuit = expected.circuit.clone();
            let output = update(&mut circuit, self.database.now());
            if circuit == expected.circuit {
                return Ok(output);
            }
            if let Some(state) = self.store.replace_circuit(&expected, &circuit).await? {
                self.cache_state(state);
                return Ok(output);
            }
            if let Some(state) = self.store.list_vendors().await?.into_iter().find(|state| state.name == expected.name)
            {
                self.cache_state(state);
            }
        }
        Err(Error::Overloaded)
    }
}

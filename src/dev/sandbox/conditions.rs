//! Fault-injection settings that apply to every request.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{InvalidFaultConfig, Step};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FaultConfig {
    /// If set, every call returns 503 and nothing is executed.
    pub outage: bool,
    /// The delay of every response. The operation executes before the delay.
    #[serde(with = "humantime_serde")]
    pub latency: Duration,
    /// How long after execution a result becomes visible to lookups.
    #[serde(with = "humantime_serde")]
    pub lookup_lag: Duration,
    /// If set, every lookup returns this HTTP status instead of its result.
    pub lookup_status: Option<u16>,
    /// The probability of each step, for POSTs that match no script or test token.
    pub faults: BTreeMap<Step, f64>,
    /// The seed of the RNG that selects faults.
    pub seed: u64,
}

impl FaultConfig {
    pub(super) fn validate(&self) -> Result<(), InvalidFaultConfig> {
        const ROUNDING_TOLERANCE: f64 = 1e-9;
        if self.faults.values().any(|rate| !(0.0..=1.0).contains(rate))
            || self.faults.values().sum::<f64>() > 1.0 + ROUNDING_TOLERANCE
        {
            return Err(InvalidFaultConfig(
                "faults: each rate must be from 0 to 1, and their sum at most 1".to_owned(),
            ));
        }
        if self.lookup_status.is_some_and(|status| !(200..=999).contains(&status)) {
            return Err(InvalidFaultConfig(
                "lookup_status: must be an HTTP status from 200 to 999, or null".to_owned(),
            ));
        }
        Ok(())
    }

    /// Returns the fault whose cumulative probability interval contains `sample`, a number from 0 to 1.
    pub(super) fn select_fault(&self, mut sample: f64) -> Option<Step> {
        self.faults.iter().find_map(|(step, rate)| {
            sample -= rate;
            (sample < 0.0).then_some(*step)
        })
    }
}

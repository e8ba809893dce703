//! Fault injection. Each kind of fault has an independent schedule, so faults overlap.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use strum::{EnumCount, VariantArray};
use tokio::time::sleep;

use crate::Options;
use crate::fleet::{Fleet, REPLICAS};
use crate::harness::TestEnvironment;
use crate::harness::receiver::Receiver;
use crate::proxy::Proxy;

/// The probability of each sandbox step per send, for the whole run.
const VENDOR_FAULT_RATES: [(&str, f64); 8] = [
    ("ok+drop", 0.005),
    ("ok+500", 0.005),
    ("ok+garbage", 0.002),
    ("ok+slow", 0.002),
    ("ok+hang", 0.001),
    ("drop", 0.002),
    ("500", 0.003),
    ("429", 0.001),
];
const LOOKUP_LAG: Duration = Duration::from_millis(300);
const OUTAGE_DURATION: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, EnumCount, VariantArray, strum::Display)]
pub enum Fault {
    #[strum(to_string = "process kills")]
    Kill,
    #[strum(to_string = "freezes past the lease")]
    Freeze,
    #[strum(to_string = "rolling restarts")]
    RollingRestart,
    #[strum(to_string = "database crashes")]
    Crash,
    #[strum(to_string = "cuts before a commit")]
    CutBeforeCommit,
    #[strum(to_string = "cuts after a commit")]
    CutAfterCommit,
    #[strum(to_string = "vendor outages")]
    VendorOutage,
    #[strum(to_string = "receiver outages")]
    ReceiverOutage,
}

impl Fault {
    fn get_planned_count(self, options: &Options) -> u64 {
        match self {
            Self::Kill | Self::CutBeforeCommit | Self::CutAfterCommit => options.kills,
            Self::Crash => options.crashes,
            Self::Freeze | Self::RollingRestart | Self::VendorOutage | Self::ReceiverOutage => {
                options.kills.div_ceil(25)
            }
        }
    }
}

/// Synchronizes payments with faults, so that every fault occurs under load regardless of machine speed.
pub struct LoadThrottle {
    payment_count: u64,
    started_count: Cell<u64>,
    /// Per fault kind, the number of payments that may start before its next injection completes.
    limits: [Cell<u64>; Fault::COUNT],
}

impl LoadThrottle {
    pub fn new(payment_count: u64) -> Self {
        Self { payment_count, started_count: Cell::default(), limits: Default::default() }
    }

    pub fn started_count(&self) -> u64 {
        self.started_count.get()
    }

    pub fn is_finished(&self) -> bool {
        self.started_count() == self.payment_count
    }

    /// Returns the next payment number if one may start. Bounds `open_count`, or most would settle after the faults.
    pub fn reserve_payment_number(&self, open_count: usize) -> Option<u64> {
        let has_capacity = (open_count as u64) < (self.payment_count / 40).max(1000);
        let may_start = has_capacity && self.limits.iter().all(|limit| self.started_count() < limit.get());
        may_start.then(|| self.started_count.replace(self.started_count() + 1))
    }
}

pub struct Faults<'a> {
    pub options: &'a Options,
    pub environment: &'a TestEnvironment,
    pub fleet: &'a Fleet<'a>,
    pub proxy: &'a Proxy,
    pub receiver: &'a Receiver,
    pub throttle: &'a LoadThrottle,
    pub injected_counts: [Cell<u64>; Fault::COUNT],
}

impl Faults<'_> {
    /// Returns after the last fault is injected.
    pub async fn inject_all(&self) -> Result<()> {
        let rates = VENDOR_FAULT_RATES.iter().map(|(step, rate)| Ok((step.parse()?, *rate))).collect::<Result<_>>()?;
        self.environment.sandbox.configure(|conditions| {
            (conditions.faults, conditions.lookup_lag, conditions.seed) = (rates, LOOKUP_LAG, self.options.seed);
        })?;
        try_join_all(Fault::VARIANTS.iter().map(|&fault| self.run_schedule(fault))).await.map(drop)
    }

    pub fn count_injected(&self, fault: Fault) -> u64 {
        match fault {
            Fault::CutBeforeCommit => self.proxy.disconnects.before_commit.completed_count(),
            Fault::CutAfterCommit => self.proxy.disconnects.after_commit.completed_count(),
            _ => self.injected_counts[fault as usize].get(),
        }
    }

    /// Returns the fault kinds that were planned but never injected, which the run therefore did not test.
    pub fn list_missed_faults(&self) -> Vec<String> {
        let is_missed = |fault: &&Fault| self.count_injected(**fault) == 0 && fault.get_planned_count(self.options) > 0;
        Fault::VARIANTS.iter().filter(is_missed).map(Fault::to_string).collect()
    }

    /// Divides the payments into intervals, and injects `fault` once in each except the last.
    async fn run_schedule(&self, fault: Fault) -> Result<()> {
        let mut rng = StdRng::seed_from_u64(self.options.seed.wrapping_add(fault as u64));
        let (planned_count, limit) = (fault.get_planned_count(self.options), &self.throttle.limits[fault as usize]);
        let to_payment_number =
            |intervals: f64| (intervals * self.throttle.payment_count as f64 / (planned_count + 1) as f64) as u64;
        for interval in 0..planned_count {
            let due = to_payment_number(interval as f64 + rng.random_range(0.25..1.0));
            limit.set(to_payment_number(interval as f64 + 1.75));
            while self.throttle.started_count() < due {
                sleep(Duration::from_millis(10)).await;
            }
            self.inject_fault(fault, rng.random_range(0..REPLICAS)).await?;
            self.injected_counts[fault as usize].update(|count| count + 1);
        }
        limit.set(self.throttle.payment_count);
        Ok(())
    }

    async fn inject_fault(&self, fault: Fault, replica_index: usize) -> Result<()> {
        match fault {
            Fault::Kill => self.fleet.kill(replica_index).await?,
            Fault::Freeze => self.fleet.freeze(replica_index).await?,
            Fault::RollingRestart => self.fleet.restart_sequentially().await?,
            Fault::Crash => {
                let cluster = Arc::clone(&self.environment.cluster);
                tokio::task::spawn_blocking(move || cluster.postgres.crash().and_then(|()| cluster.postgres.restart()))
                    .await??;
            }
            Fault::CutBeforeCommit => self.proxy.disconnects.before_commit.arm(),
            Fault::CutAfterCommit => self.proxy.disconnects.after_commit.arm(),
            Fault::VendorOutage => simulate_outage(|is_down| self.environment.sandbox.set_outage(is_down)).await,
            Fault::ReceiverOutage => simulate_outage(|is_down| self.receiver.set_failing(is_down)).await,
        }
        Ok(())
    }
}

async fn simulate_outage(set_down: impl Fn(bool)) {
    set_down(true);
    sleep(OUTAGE_DURATION).await;
    set_down(false);
}

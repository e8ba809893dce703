//! The seeded source of all random settings and faults.

use std::ops::Range;
use std::time::Duration;

use payonce::domain::{NotSentReason, RetryPolicy, Timestamp, VendorCapabilities};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::system::{CallBehaviour, START};
use crate::vendor::VendorStatus;

pub const HOUR: Duration = Duration::from_hours(1);
/// Fault injection stops after this duration, so that liveness can be checked.
const FAULT_PERIOD: Duration = Duration::from_hours(30);

pub struct FaultRng {
    rng: Xoshiro256PlusPlus,
    /// The probability of each fault, in percent.
    fault_rate: u32,
    /// The interval in which the primary vendor is down, and the behaviour of calls to it in that interval.
    outage: Option<(Range<Timestamp>, CallBehaviour)>,
    pub capabilities: VendorCapabilities,
    pub policy: RetryPolicy,
    pub cooldown: Duration,
}

impl FaultRng {
    pub fn new(seed: u64) -> Self {
        let (secs, mut rng) = (Duration::from_secs, Xoshiro256PlusPlus::seed_from_u64(seed));
        let capabilities = VendorCapabilities {
            key_window: choose(&mut rng, [Duration::ZERO, secs(45), secs(600), 23 * HOUR]),
            lookup: rng.random(),
            two_step: rng.random(),
            timeout: choose(&mut rng, [secs(1), secs(20)]),
            max_processing: choose(&mut rng, [HOUR, 72 * HOUR]),
            authorization_window: choose(&mut rng, [HOUR, 168 * HOUR]),
            is_authorization_window_configured: true,
            redirect_window: choose(&mut rng, [secs(60), HOUR]),
        };
        let policy = RetryPolicy {
            max_attempts: choose(&mut rng, [1, 3, 8]),
            max_elapsed: choose(&mut rng, [secs(90), 4 * HOUR]),
            max_backoff: choose(&mut rng, [secs(300), 4 * HOUR]),
            review_declines: rng.random_ratio(1, 8),
            ..RetryPolicy::default()
        };
        let fault_rate = choose(&mut rng, [0, 3, 10, 30]);
        let mut fault_rng = Self { rng, fault_rate, outage: None, capabilities, policy, cooldown: secs(5) };
        if fault_rng.sample_bool(40) {
            let (from, length) =
                (START + fault_rng.sample_duration(secs(60)), fault_rng.sample_duration(FAULT_PERIOD - HOUR) + secs(5));
            let [unreachable, setup, throttled] =
                [NotSentReason::Unreachable, NotSentReason::Setup, NotSentReason::Throttled]
                    .map(CallBehaviour::NotSent);
            let behaviour = fault_rng.choose([
                unreachable,
                setup,
                throttled,
                CallBehaviour::RequestLost,
                CallBehaviour::ResponseLost(VendorStatus::Succeeded),
            ]);
            fault_rng.outage = Some((from..from + length, behaviour));
            // Limits the number of probes, because identical probes add no coverage.
            fault_rng.cooldown = fault_rng.cooldown.max(length / 30);
        }
        fault_rng
    }

    pub fn choose<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choose(&mut self.rng, choices)
    }

    pub fn sample_index(&mut self, bound: usize) -> usize {
        self.rng.random_range(0..bound as u32) as usize
    }

    pub fn sample_bool(&mut self, percent: u32) -> bool {
        self.rng.random_range(0..100) < percent
    }

    /// Samples a duration up to `max_duration`, approximately log-uniformly.
    pub fn sample_duration(&mut self, max_duration: Duration) -> Duration {
        let ceiling = max_duration.as_micros() as u64 >> self.rng.random_range(0..12u32);
        Duration::from_micros(self.rng.random_range(0..=ceiling))
    }

    pub fn should_inject_fault(&mut self, now: Timestamp) -> bool {
        self.fault_rate > 0 && now < START + FAULT_PERIOD && self.sample_bool(self.fault_rate)
    }

    /// Whether the vendors and the network never fail in this run.
    pub fn is_fault_free(&self) -> bool {
        self.fault_rate == 0 && self.outage.is_none()
    }

    /// Samples the delay before a process's next step: up to 300 ms, or up to an hour if a stall is injected.
    pub fn sample_delay(&mut self, now: Timestamp) -> Duration {
        let is_stalled = self.should_inject_fault(now) && self.sample_bool(30);
        self.sample_duration(if is_stalled { HOUR } else { Duration::from_millis(300) })
    }

    /// Samples the status of an executed request.
    pub fn sample_status(&mut self) -> VendorStatus {
        match self.sample_index(100) {
            0..8 => VendorStatus::Declined,
            8..13 => VendorStatus::Processing,
            13..17 => VendorStatus::Redirected,
            17 => VendorStatus::PartiallySucceeded,
            _ => VendorStatus::Succeeded,
        }
    }

    pub fn sample_behaviour(&mut self, vendor: usize, now: Timestamp) -> CallBehaviour {
        let result = self.sample_status();
        match self.outage.clone() {
            Some((interval, behaviour)) if vendor == 0 && interval.contains(&now) => behaviour,
            _ if self.should_inject_fault(now) => {
                let not_sent_reason = self.choose([NotSentReason::Unreachable, NotSentReason::Throttled]);
                self.choose([
                    CallBehaviour::ResponseLost(result),
                    CallBehaviour::RequestLost,
                    CallBehaviour::Delayed,
                    CallBehaviour::NotSent(not_sent_reason),
                    CallBehaviour::RejectedOrStale,
                ])
            }
            _ if self.sample_bool(1) => CallBehaviour::RejectedOrStale,
            _ => CallBehaviour::Served(result),
        }
    }
}

fn choose<T: Copy, const N: usize>(rng: &mut Xoshiro256PlusPlus, choices: [T; N]) -> T {
    choices[rng.random_range(0..N as u32) as usize]
}

//! The database's clock, read without a query.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Instant, UNIX_EPOCH};

use crate::domain::Timestamp;

/// A correction of more than this is a jump.
const MAX_STEP_MICROS: i64 = 1_000_000;
/// How long a jump must last before it is followed. Following a brief one would expire payments and misdate events.
const JUMP_DELAY_MICROS: i64 = 60_000_000;

/// The monotonic clock plus an offset that each heartbeat corrects.
pub(in crate::store) struct Clock {
    origin: Instant,
    offset_micros: AtomicI64,
    last_micros: AtomicI64,
    jump_filter: Mutex<JumpFilter>,
}

impl Default for Clock {
    fn default() -> Self {
        let (offset_micros, last_micros, jump_filter) = Default::default();
        Self { origin: Instant::now(), offset_micros, last_micros, jump_filter }
    }
}

impl Clock {
    /// Each call returns a later time than the previous one.
    pub fn now(&self) -> Timestamp {
        let reading = self.elapsed_micros() + self.offset_micros.load(Relaxed);
        let after = |last: i64| reading.max(last + 1);
        Timestamp(after(self.last_micros.update(Relaxed, Relaxed, after)))
    }

    /// Microseconds on the local monotonic clock.
    pub fn elapsed_micros(&self) -> i64 {
        self.origin.elapsed().as_micros() as i64
    }

    /// The database read `time` between `sent_at_micros` and now. The offset is clamped to that interval, so a slow
    /// response does not skew it.
    pub fn synchronize(&self, sent_at_micros: i64, time: Timestamp) {
        let mut jump_filter = self.jump_filter.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let (monotonic_micros, old) = (self.elapsed_micros(), self.offset_micros.load(Relaxed));
        let new = old.clamp(time.0 - monotonic_micros, time.0 - sent_at_micros);
        let system_offset = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64 - monotonic_micros;
        if jump_filter.accepts_step(new - old, system_offset, monotonic_micros) {
            self.offset_micros.store(new, Relaxed);
            // After a backward jump, `now` would otherwise stop advancing until the clock catches up.
            if old - new > MAX_STEP_MICROS {
                self.last_micros.store(0, Relaxed);
            }
        }
    }
}

/// Delays a jump of the database's clock, unless this host's clock made it too, as after a suspend.
#[derive(Default)]
struct JumpFilter {
    /// The system clock minus the monotonic clock at the last accepted step.
    system_offset: Option<i64>,
    jump_seen_at: Option<i64>,
}

impl JumpFilter {
    fn accepts_step(&mut self, step_micros: i64, system_offset: i64, monotonic_micros: i64) -> bool {
        let is_shared =
            self.system_offset.is_none_or(|old| (system_offset - old - step_micros).abs() <= MAX_STEP_MICROS);
        if step_micros.abs() > MAX_STEP_MICROS && !is_shared {
            let seen_at = *self.jump_seen_at.get_or_insert_with(|| {
                tracing::warn!(step_micros, "the database's clock has jumped; it is followed if that lasts for 60s");
                monotonic_micros
            });
            if monotonic_micros - seen_at < JUMP_DELAY_MICROS {
                return false;
            }
        }
        *self = Self { system_offset: Some(system_offset), jump_seen_at: None };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: i64 = 1_800_000_000_000_000;
    const HOUR: i64 = 3_600_000_000;

    #[test]
    fn follows_the_database_and_is_strictly_increasing() {
        let clock = Clock::default();
        clock.synchronize(clock.elapsed_micros(), Timestamp(NOON));
        let readings: Vec<_> = (0..1000).map(|_| clock.now()).collect();
        assert!(readings[0] >= Timestamp(NOON));
        assert!(readings.is_sorted_by(|earlier, later| earlier < later));
    }

    #[test]
    fn ignores_a_brief_jump_in_either_direction() {
        let clock = Clock::default();
        clock.synchronize(clock.elapsed_micros(), Timestamp(NOON));
        for jump in [2 * HOUR, -HOUR] {
            clock.synchronize(clock.elapsed_micros(), Timestamp(NOON + jump));
            assert!((NOON..NOON + HOUR).contains(&clock.now().0));
        }
    }

    #[test]
    fn follows_a_jump_that_lasts_or_that_the_system_clock_shares() {
        let mut filter = JumpFilter::default();
        assert!(filter.accepts_step(NOON, 0, 0));
        assert!(!filter.accepts_step(-HOUR, 0, 10));
        assert!(!filter.accepts_step(-HOUR, 0, 9 + JUMP_DELAY_MICROS));
        assert!(filter.accepts_step(-HOUR, 0, 10 + JUMP_DELAY_MICROS));
        assert!(filter.accepts_step(HOUR, HOUR, 11 + JUMP_DELAY_MICROS));
    }
}

//! Counts outcomes and calls in memory, for the console's charts.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use super::lock;
use crate::domain::{Event, EventType, Kind, Name, Subject};
use crate::store::Activity;

/// Counts by vendor since the last [`Self::take_counts`].
#[derive(Default)]
pub struct ActivityCounter(Mutex<BTreeMap<Name, Activity>>);

impl ActivityCounter {
    pub(super) fn count_call(&self, vendor: &Name, duration: Duration) {
        let micros = duration.as_micros() as i64;
        self.update_counts(vendor, |activity| {
            activity.calls += 1;
            activity.call_micros += micros;
            activity.slowest_micros = activity.slowest_micros.max(micros);
        });
    }

    /// Ignores captures and cancels, because each is also the outcome of its payment.
    pub(super) fn count_outcome(&self, event: &Event) {
        let Subject::Operation(operation) = &event.subject else { return };
        self.update_counts(operation.vendor(), |activity| match event.kind {
            EventType::Succeeded(Kind::Payment | Kind::Refund) => activity.succeeded += 1,
            EventType::Failed(Kind::Payment | Kind::Refund) => activity.failed += 1,
            EventType::Unknown(Kind::Payment | Kind::Refund) => activity.unknown += 1,
            _ => {}
        });
    }

    pub fn take_counts(&self) -> BTreeMap<Name, Activity> {
        std::mem::take(&mut *lock(&self.0))
    }

    fn update_counts(&self, vendor: &Name, update: impl FnOnce(&mut Activity)) {
        update(lock(&self.0).entry(vendor.clone()).or_default());
    }
}

//! A limit that several owners share, in which no owner can lock out another.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An owner that holds less than this fraction of the capacity is admitted even if the budget is exhausted.
const GUARANTEED_DIVISOR: usize = 32;

pub(super) struct Budget {
    capacity: usize,
    used: AtomicUsize,
}

/// One owner's use of a [`Budget`].
pub(super) struct Share {
    budget: Arc<Budget>,
    used: AtomicUsize,
}

/// Returns its weight to the budget when it is dropped.
pub struct Permit {
    share: Arc<Share>,
    pub(super) weight: usize,
}

impl Budget {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, used: AtomicUsize::new(0) })
    }

    pub fn create_share(self: &Arc<Self>) -> Arc<Share> {
        Arc::new(Share { budget: self.clone(), used: AtomicUsize::new(0) })
    }
}

impl Share {
    /// Never waits. The last permit may exceed the limit, so that any weight can be admitted.
    pub fn try_acquire(self: &Arc<Self>, weight: usize) -> Option<Permit> {
        let (own, total) = (self.used.fetch_add(weight, Relaxed), self.budget.used.fetch_add(weight, Relaxed));
        let (capacity, permit) = (self.budget.capacity, Permit { share: self.clone(), weight });
        (total < capacity || own < capacity.div_ceil(GUARANTEED_DIVISOR)).then_some(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.share.used.fetch_sub(self.weight, Relaxed);
        self.share.budget.used.fetch_sub(self.weight, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_owner_can_use_the_capacity_and_another_still_gets_its_guaranteed_share() {
        let budget = Budget::new(64);
        let acquire_all = |share: Arc<Share>| std::iter::from_fn(|| share.try_acquire(1)).collect::<Vec<_>>();
        let permits = [(); 2].map(|()| acquire_all(budget.create_share()));
        assert_eq!(permits.each_ref().map(Vec::len), [64, 2]);
        drop(permits);
        assert_eq!(budget.used.load(Relaxed), 0);
    }
}

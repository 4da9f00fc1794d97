//! Counting the bytes of waiting work, so that a loop can refuse posts before memory runs out.
//!
//! The count is shared between threads, and changing it for every task would cost more than the
//! post. So everything here changes it only once for several kilobytes.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// How many bytes a queue allocates at a time, and about how far it lets the count lag.
pub(crate) const CHUNK_BYTES: usize = 32 * 1024;

/// How many bytes of empty chunks a queue keeps for reuse while its loop is busy. Fresh memory
/// costs a page fault for every 64 tasks, which is more than the tasks themselves.
pub(crate) const SPARE_BYTES_WHILE_BUSY: usize = 16 << 20;

/// How many empty chunks a queue keeps once its loop sleeps.
pub(crate) const SPARES_AT_REST: usize = 2;

pub(crate) struct Backlog {
    /// Signed, because the loop may refund a chunk just before a poster has charged it.
    bytes: AtomicIsize,
    limit: isize,
}

impl Backlog {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { bytes: AtomicIsize::new(0), limit: limit.try_into().unwrap_or(isize::MAX) })
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed).max(0) as usize
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.bytes.load(Relaxed) > self.limit
    }

    pub(crate) fn charge(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as isize, Relaxed);
    }

    pub(crate) fn refund(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes as isize, Relaxed);
    }

    /// Counts one allocation that is outside the queues.
    ///
    /// Small ones are sampled: one of 100 bytes is charged 2,048 bytes about one time in twenty.
    /// The choice is random, so that no pattern of posts can always escape it.
    #[inline]
    pub(crate) fn sample(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        const SAMPLE_BITS: u32 = 11;
        thread_local!(static RANDOM: Cell<u64> = const { Cell::new(0) });
        // Knuth's linear congruential generator.
        let random =
            RANDOM.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        RANDOM.replace(random);
        (random >> (u64::BITS - SAMPLE_BITS) < bytes as u64)
            .then(|| Charge::new(self, bytes.max(1 << SAMPLE_BITS)))
    }
}

/// Bytes that count toward a backlog until this is dropped.
pub(crate) struct Charge {
    backlog: Arc<Backlog>,
    bytes: usize,
}

impl Charge {
    fn new(backlog: &Arc<Backlog>, bytes: usize) -> Self {
        backlog.charge(bytes);
        Self { backlog: Arc::clone(backlog), bytes }
    }
}

/// Keeps `charge` until `task` starts or is dropped.
pub(crate) fn charged<F: FnOnce()>(charge: Option<Charge>, task: F) -> impl FnOnce() + use<F> {
    move || {
        drop(charge);
        task();
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.backlog.refund(self.bytes);
    }
}

/// Counts the contents of one collection toward a backlog.
pub(crate) struct Meter {
    used: usize,
    charged: Charge,
}

impl Meter {
    const STEP: usize = 4096;

    pub(crate) fn new(backlog: &Arc<Backlog>) -> Self {
        Self { used: 0, charged: Charge { backlog: Arc::clone(backlog), bytes: 0 } }
    }

    pub(crate) fn backlog(&self) -> &Arc<Backlog> {
        &self.charged.backlog
    }

    #[inline]
    pub(crate) fn add(&mut self, bytes: usize) {
        self.used += bytes;
        if self.used >= self.charged.bytes + Self::STEP {
            self.publish(self.used);
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, bytes: usize) {
        self.used -= bytes;
        if self.used < self.charged.bytes {
            self.publish(self.used.saturating_sub(Self::STEP / 2));
        }
    }

    #[cold]
    fn publish(&mut self, charge: usize) {
        let Charge { backlog, bytes } = &mut self.charged;
        backlog.charge(charge.wrapping_sub(*bytes));
        *bytes = charge;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_charges_what_is_used_to_within_a_step_and_leaves_nothing() {
        let (backlog, mut random) = (Backlog::new(usize::MAX), fastrand::Rng::with_seed(0));
        let (mut meter, mut used) = (Meter::new(&backlog), 100 * CHUNK_BYTES);
        meter.add(used);
        for _ in 0..2_000 {
            let (added, removed) = (random.usize(..500), random.usize(..700));
            meter.add(added);
            meter.remove(removed);
            used = used + added - removed;
            assert!((used - Meter::STEP..=used).contains(&backlog.bytes()));
        }
        drop(meter);
        assert_eq!(backlog.bytes(), 0);
    }

    #[test]
    fn samples_add_up_for_each_of_two_backlogs_that_take_turns() {
        let backlogs = [(); 2].map(|()| Backlog::new(usize::MAX));
        let charges: Vec<_> = (0..200_000).map(|turn| backlogs[turn % 2].sample(128)).collect();
        assert!(backlogs.iter().all(|backlog| backlog.bytes().abs_diff(12_800_000) < 640_000));
        drop(charges);
        assert!(backlogs.iter().all(|backlog| backlog.bytes() == 0));
    }
}

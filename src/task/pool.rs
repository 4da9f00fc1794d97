//! The memory behind one loop's queues: spare buffers, and the size of the backlog.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::closure::Word;
use super::{Flag, Header};

pub(super) const BUFFER_BYTES: usize = 32 * 1024;
pub(super) const BUFFER_WORDS: usize = BUFFER_BYTES / size_of::<Word>();

const SPARES_WHILE_BUSY: usize = 128;
const SPARES_AT_REST: usize = 4;

pub(super) type Buffer = Box<[Word]>;

/// Touched once per buffer and not per task, so an ordinary mutex and a shared counter will do.
pub(crate) struct Pool {
    spares: Mutex<Vec<Buffer>>,
    backlog: AtomicUsize,
    limit: usize,
}

impl Pool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { spares: Mutex::default(), backlog: AtomicUsize::new(0), limit })
    }

    /// Bytes of waiting work, to the nearest buffer for each queue.
    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        self.backlog.load(Relaxed)
    }

    #[inline]
    pub(crate) fn refuses(&self, header: Header) -> bool {
        self.backlog() > self.limit
            && !header.is(Flag::Essential)
            && !header.is(Flag::PassesBarriers)
    }

    pub(super) fn charge(&self, bytes: usize) {
        self.backlog.fetch_add(bytes, Relaxed);
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.backlog.fetch_sub(bytes, Relaxed);
    }

    pub(super) fn take_buffer(&self) -> Buffer {
        let spare = self.spares().pop();
        spare.unwrap_or_else(|| Box::new_uninit_slice(BUFFER_WORDS))
    }

    pub(super) fn recycle(&self, buffer: Buffer) {
        let mut spares = self.spares();
        if spares.len() < SPARES_WHILE_BUSY && !buffer.is_empty() {
            spares.push(buffer);
        }
    }

    /// Gives back the memory of a burst.
    pub(crate) fn trim(&self) {
        let mut spares = self.spares();
        let kept = spares.len().min(SPARES_AT_REST);
        let surplus = spares.split_off(kept);
        drop(spares);
        drop(surplus);
    }

    fn spares(&self) -> MutexGuard<'_, Vec<Buffer>> {
        self.spares.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts one piece of waiting work toward the backlog, until it is dropped.
pub(crate) struct Charge {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Charge {
    pub(crate) fn new(pool: &Arc<Pool>, bytes: usize) -> Self {
        pool.charge(bytes);
        Self { pool: Arc::clone(pool), bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pool.refund(self.bytes);
    }
}

/// Counts waiting work that lives outside the buffers toward the backlog, a buffer's worth at a time.
pub(crate) struct Meter {
    used: usize,
    charged: Charge,
}

impl Meter {
    pub(crate) fn new(pool: &Arc<Pool>) -> Self {
        Self { used: 0, charged: Charge::new(pool, 0) }
    }

    #[inline]
    pub(crate) fn add(&mut self, bytes: usize) {
        self.used += bytes;
        if self.used >= self.charged.bytes + BUFFER_BYTES {
            self.publish(self.used);
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, bytes: usize) {
        self.used -= bytes;
        if self.used < self.charged.bytes {
            self.publish(self.used.saturating_sub(BUFFER_BYTES / 2));
        }
    }

    #[cold]
    fn publish(&mut self, charge: usize) {
        let Charge { pool, bytes } = &mut self.charged;
        pool.charge(charge.wrapping_sub(*bytes));
        *bytes = charge;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_charges_what_is_used_to_within_a_buffer_and_leaves_nothing() {
        let (pool, mut random) = (Pool::new(usize::MAX), fastrand::Rng::with_seed(0));
        let (mut meter, mut used) = (Meter::new(&pool), 100 * BUFFER_BYTES);
        meter.add(used);
        for _ in 0..2_000 {
            let (added, removed) = (random.usize(..5_000), random.usize(..7_000));
            meter.add(added);
            meter.remove(removed);
            used = used + added - removed;
            assert!((used - BUFFER_BYTES..=used).contains(&pool.backlog()));
        }
        drop(meter);
        assert_eq!(pool.backlog(), 0);
    }
}

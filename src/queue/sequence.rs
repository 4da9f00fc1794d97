//! The order of posting among delayed and cancelable tasks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Numbers the tasks in slots in their order of posting, local ones included.
///
/// It is a Lamport clock: each counter has one writer at a time, so neither needs an atomic exchange.
#[derive(Default)]
pub(super) struct Sequence {
    shared: AtomicU64,
    local: AtomicU64,
}

impl Sequence {
    #[inline]
    pub(super) fn peek(&self) -> u64 {
        self.shared.load(Relaxed).max(self.local.load(Relaxed))
    }

    #[inline]
    fn next(&self, counter: &AtomicU64) -> u64 {
        let number = self.peek();
        counter.store(number + 1, Relaxed);
        number
    }

    /// Under the lock of the shared slots.
    #[inline]
    pub(super) fn next_shared(&self) -> u64 {
        self.next(&self.shared)
    }

    /// On the loop's thread.
    #[inline]
    pub(super) fn next_local(&self) -> u64 {
        self.next(&self.local)
    }
}

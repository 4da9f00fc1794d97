//! What loops on one mock clock share. `testing::MockClock` drives it.
//!
//! To learn that all loops are idle, the clock starts a round. Each loop then polls its pump, runs
//! what is ready, and notes the round as it falls asleep. If no loop ran anything during a whole
//! round, none has work, and none has been given any.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::queue::IncomingQueue;
use crate::sync::Mutex;
use crate::thread_pool::Pool;
use crate::time::Clock;

#[derive(Debug)]
pub(crate) struct MockTime {
    pub(crate) clock: Clock,
    /// Real time after which a run counts as hung.
    pub(crate) timeout: Duration,
    pub(crate) round: AtomicU64,
    /// Grows whenever a loop that has run anything comes to rest.
    pub(crate) activity: AtomicU64,
    pub(crate) loops: Mutex<Vec<Arc<MockLoop>>>,
    /// Their service threads are among the loops, and their workers add to `activity` too.
    pub(crate) pools: Mutex<Vec<Weak<Pool>>>,
}

/// One loop on a mock clock.
pub(crate) struct MockLoop {
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "only the clock reads it"))]
    pub(crate) incoming: Arc<IncomingQueue>,
    /// The round in which it last fell asleep, or one of the two constants.
    pub(crate) rested_in: AtomicU64,
    /// Its count of tasks and callbacks then.
    busy_count: AtomicU64,
}

impl MockLoop {
    pub(crate) const FALLING_ASLEEP: u64 = 0;
    /// Nobody may ever run it, so the clock does not wake it for a round.
    pub(crate) const NEVER_RUN: u64 = u64::MAX;
}

impl std::fmt::Debug for MockLoop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MockLoop").finish_non_exhaustive()
    }
}

impl MockTime {
    pub(super) fn join(&self, incoming: &Arc<IncomingQueue>) -> Arc<MockLoop> {
        let (incoming, rested_in) = (Arc::clone(incoming), MockLoop::NEVER_RUN.into());
        let member = Arc::new(MockLoop { incoming, rested_in, busy_count: 0.into() });
        self.loops.lock().push(Arc::clone(&member));
        member
    }

    pub(super) fn note_rest(&self, member: &MockLoop, round: u64, busy_count: u64) {
        self.activity.fetch_add(busy_count - member.busy_count.swap(busy_count, SeqCst), SeqCst);
        member.rested_in.store(round, SeqCst);
    }

    pub(super) fn leave(&self, member: &Arc<MockLoop>) {
        self.activity.fetch_add(1, SeqCst);
        self.loops.lock().retain(|other| !Arc::ptr_eq(other, member));
    }
}

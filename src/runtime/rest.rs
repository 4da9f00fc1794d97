//! Whether to spin before sleeping.
//!
//! Waking a sleeping thread takes a hundred times longer than reaching one that spins, but a spin
//! that finds nothing is wasted. So a loop spins only while that has lately worked.

use std::cell::Cell;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use crate::queue::{IncomingQueue, News};
use crate::sync::{spin_loop, yield_now};

/// Long enough for a sleeping peer to wake and answer.
pub(super) const MAX_SPIN: Duration = Duration::from_micros(50);
/// A peer with a core of its own answers within this. One that takes longer may need ours.
const KEEP_CORE: Duration = Duration::from_micros(2);
/// A post that ends a sleep this soon might have been caught by spinning.
const SHORT_WAIT: Duration = Duration::from_micros(200);
/// After each failure twice as many short waits must pass before the next try, up to this.
const MAX_BACKOFF: u32 = 256;

pub(super) fn has_many_cores() -> bool {
    static MANY: LazyLock<bool> =
        LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));
    *MANY
}

pub(super) struct Spinner {
    enabled: bool,
    /// Short waits still to see before the next spin.
    doubt: Cell<u32>,
    backoff: Cell<u32>,
    /// The last post came while this thread kept its core.
    peer_has_core: Cell<bool>,
}

impl Spinner {
    pub(super) fn new(enabled: bool) -> Self {
        Self {
            enabled,
            doubt: Cell::new(1),
            backoff: Cell::new(1),
            peer_has_core: Cell::new(false),
        }
    }

    #[inline]
    pub(super) fn is_worthwhile(&self) -> bool {
        self.enabled && self.doubt.get() == 0
    }

    /// Passes a moment, `waited` into a wait. Returns true if news cut it short.
    #[inline]
    pub(super) fn spin(&self, incoming: &IncomingQueue, waited: Duration) -> bool {
        if waited >= KEEP_CORE || !self.peer_has_core.get() {
            yield_now();
            return false;
        }
        (0..32).any(|_| {
            spin_loop();
            incoming.attention.has(News::ANY)
        })
    }

    #[inline]
    pub(super) fn record_catch(&self, waited: Duration) {
        if waited > MAX_SPIN {
            // A yield gave the core away for a whole time slice. A sleeper would have been woken.
            return self.record_miss();
        }
        self.backoff.set(1.max(self.backoff.get() - 1));
        self.peer_has_core.set(waited < KEEP_CORE && has_many_cores());
    }

    pub(super) fn record_miss(&self) {
        self.doubt.set(self.backoff.get());
        self.backoff.set(MAX_BACKOFF.min(self.backoff.get() * 2));
    }

    /// Records a sleep that a post ended.
    pub(super) fn record_sleep(&self, waited: Duration) {
        if waited < SHORT_WAIT {
            self.doubt.set(self.doubt.get().saturating_sub(1));
        }
    }
}

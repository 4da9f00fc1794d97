//! The word through which other threads get a loop's attention, and wake it at most once.
//!
//! ```text
//! poster:  reserve a slot, or raise news ──▶ is ASLEEP set? then clear it, and wake the pump
//! loop:    set ASLEEP ──▶ is a slot reserved, or news raised? if not, wait in the pump
//! ```
//!
//! All four steps are `SeqCst`, so either the loop sees the post or the poster sees `ASLEEP`.
//! `CLOSED` pairs with a reservation in the same way.

use std::ops::BitOr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::pump::PumpWaker;
use crate::sync::AtomicU32;

/// Reasons for the loop to [collect](crate::queue::WorkQueue::collect). A plain post raises none,
/// because the loop sees it in its queue.
#[derive(Clone, Copy)]
pub(crate) struct News(u32);

impl News {
    /// An item has arrived that need only run before what was posted after it.
    pub(crate) const ARRIVAL: Self = Self(1);
    /// Something has happened that may change which task is next.
    pub(crate) const URGENT: Self = Self(1 << 1);
    /// A quit, a barrier or a stop.
    pub(crate) const CONTROL: Self = Self(1 << 2);
    /// An item was cancelled. Unlike the others, this does not keep the loop from sleeping.
    pub(crate) const CANCEL: Self = Self(1 << 3);

    pub(crate) const ANY: Self = Self((1 << 4) - 1);
    pub(crate) const ANY_BUT_ARRIVAL: Self = Self(Self::ANY.0 & !Self::ARRIVAL.0);
    pub(crate) const ANY_BUT_CANCEL: Self = Self(Self::ANY.0 & !Self::CANCEL.0);

    #[inline]
    pub(crate) fn includes(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for News {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The loop will not look at its queues again until its pump is woken.
const ASLEEP: u32 = 1 << 8;
/// The loop is asleep only because the pump's waker failed.
const WAKE_FAILED: u32 = 1 << 9;
/// Posts are refused.
const CLOSED: u32 = 1 << 10;

pub(crate) struct WakeState {
    state: AtomicU32,
    waker: PumpWaker,
}

impl WakeState {
    /// A new loop is asleep, so that its first post reaches a host.
    pub(super) fn new(waker: PumpWaker) -> Self {
        Self { state: AtomicU32::new(ASLEEP), waker }
    }

    #[inline]
    fn is(&self, bits: u32) -> bool {
        self.state.load(SeqCst) & bits != 0
    }

    fn set(&self, bits: u32) {
        self.state.fetch_or(bits, SeqCst);
    }

    /// Announces what the caller has written. It does not wake the loop.
    #[inline]
    pub(crate) fn raise(&self, news: News) {
        // A burst writes this cache line once.
        if !self.is(news.0) {
            self.set(news.0);
        }
    }

    #[inline]
    pub(crate) fn has(&self, news: News) -> bool {
        self.is(news.0)
    }

    /// Clears all news, and returns what there was.
    #[inline]
    pub(crate) fn take_news(&self) -> News {
        News(if self.has(News::ANY) { self.state.fetch_and(!News::ANY.0, SeqCst) } else { 0 })
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.is(CLOSED)
    }

    pub(super) fn close(&self) {
        self.set(CLOSED);
    }

    #[inline]
    pub(crate) fn is_asleep(&self) -> bool {
        self.is(ASLEEP)
    }

    #[inline]
    pub(super) fn last_wake_failed(&self) -> bool {
        self.is(WAKE_FAILED)
    }

    /// The loop must look for posts and news once more after this.
    pub(crate) fn mark_asleep(&self) {
        self.set(ASLEEP);
    }

    /// Returns whether it was asleep.
    #[inline]
    pub(crate) fn mark_awake(&self) -> bool {
        self.state.load(Relaxed) & ASLEEP != 0
            && self.state.fetch_and(!(ASLEEP | WAKE_FAILED), SeqCst) & ASLEEP != 0
    }

    /// Wakes the loop if it sleeps. This calls the pump's waker, so hold no lock or borrow.
    #[inline]
    pub(crate) fn wake(&self) {
        if self.is_asleep() && self.mark_awake() {
            self.force_wake();
        }
    }

    /// Wakes the pump even if the loop is not marked asleep, and returns whether that worked.
    #[cold]
    pub(crate) fn force_wake(&self) -> bool {
        let worked = self.waker.try_wake();
        if !worked {
            // The next post tries again.
            self.set(ASLEEP | WAKE_FAILED);
        }
        worked
    }
}

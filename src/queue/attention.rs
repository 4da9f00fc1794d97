//! The one word through which other threads get a loop's attention, and wake it at most once.
//!
//! ```text
//! poster:  queue the task ──▶ set a bit ──▶ was ASLEEP set? clear it, and wake the pump
//! loop:    clear the bits ──▶ take the tasks ──▶ … ──▶ no bit set? set ASLEEP, and wait
//! ```
//!
//! Both sides change the same word, so either the loop sees the bit or the poster sees `ASLEEP`.

use std::ops::BitOr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::pump::PumpWaker;
use crate::sync::AtomicU32;
use crate::task::Priority;

/// A set of things that the loop has not looked at yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct News(u32);

impl News {
    pub(crate) const NONE: Self = Self(0);
    /// A quit, a barrier, a stop, a task for the front of a line, or a sweep.
    pub(crate) const CONTROL: Self = Self(1 << 3);
    /// A delayed task that is due before the deadline that the loop knows.
    pub(crate) const DEADLINE: Self = Self(1 << 4);
    /// A thread that may take no lock wants the loop's doorbell task to run.
    pub(crate) const DOORBELL: Self = Self(1 << 5);
    pub(crate) const ANY: Self = Self(ASLEEP - 1);

    #[inline]
    pub(crate) fn posts(priority: Priority) -> Self {
        Self(1 << priority as u32)
    }

    /// Whatever might have to run before a task of this priority that is already in line.
    #[inline]
    pub(crate) fn outranking(priority: Priority) -> Self {
        Self(Self::ANY.0 & !0b111 | (Self::posts(priority).0 - 1))
    }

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

/// The loop will not look again until its pump is woken.
const ASLEEP: u32 = 1 << 7;

pub(crate) struct Attention {
    state: AtomicU32,
    waker: PumpWaker,
}

impl Attention {
    /// A new loop is asleep, so that its first post reaches a host.
    pub(super) fn new(waker: PumpWaker) -> Self {
        Self { state: AtomicU32::new(ASLEEP), waker }
    }

    /// Announces anything that the caller has written. Takes no lock.
    pub(crate) fn raise(&self, news: News) {
        if self.state.fetch_or(news.0, AcqRel) & ASLEEP != 0 {
            self.wake_if_asleep();
        }
    }

    #[inline]
    pub(crate) fn has(&self, news: News) -> bool {
        self.state.load(Acquire) & news.0 != 0
    }

    #[inline]
    pub(super) fn take(&self) -> News {
        News(self.state.fetch_and(ASLEEP, AcqRel))
    }

    /// Returns false, and changes nothing, if there is news.
    pub(crate) fn try_fall_asleep(&self) -> bool {
        matches!(self.state.compare_exchange(0, ASLEEP, AcqRel, Acquire), Ok(_) | Err(ASLEEP))
    }

    #[cfg(feature = "testing")]
    pub(crate) fn is_asleep(&self) -> bool {
        self.state.load(Acquire) == ASLEEP
    }

    /// Returns whether it was asleep.
    #[inline]
    pub(crate) fn mark_awake(&self) -> bool {
        self.state.load(Relaxed) & ASLEEP != 0
            && self.state.fetch_and(!ASLEEP, AcqRel) & ASLEEP != 0
    }

    #[cold]
    fn wake_if_asleep(&self) {
        if self.mark_awake() {
            self.wake_pump();
        }
    }

    pub(crate) fn wake_pump(&self) {
        if !self.waker.try_wake() {
            // Still asleep, so the next post tries again.
            self.state.fetch_or(ASLEEP, AcqRel);
        }
    }

    /// Wakes the pump whatever the state, and returns whether that worked.
    pub(crate) fn try_wake_pump(&self) -> bool {
        self.waker.try_wake()
    }

    /// Asleep in spite of news, as after a wake that failed.
    #[inline]
    pub(super) fn is_owed_a_wake(&self) -> bool {
        self.state.load(Relaxed) > ASLEEP
    }

    /// A signal for what the caller has written under one of the queue's locks, or
    /// [`News::NONE`] for what the loop's own thread has written.
    #[inline]
    pub(crate) fn signal(&self, news: News) -> Signal<'_> {
        Signal { attention: self, news }
    }
}

/// The second half of a post. It may call the pump's waker, so send it with no lock held.
#[must_use]
pub(crate) struct Signal<'a> {
    attention: &'a Attention,
    news: News,
}

impl Signal<'_> {
    /// A burst writes the word once. Finding the bit set is enough: the loop clears it before it
    /// next takes the lock, and the lock orders the rest.
    #[inline]
    pub(crate) fn send(self) {
        if self.attention.state.load(Relaxed) & (self.news.0 | ASLEEP) != self.news.0 {
            self.attention.raise(self.news);
        }
    }
}

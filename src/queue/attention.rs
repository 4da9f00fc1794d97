//! The one cache line through which other threads get a loop's attention, and wake it at most once.
//!
//! ```text
//! poster:  [ queue the task, mark it posted ] ──▶ ASLEEP? clear it, and wake the pump
//! loop:    [ take the tasks, clear the marks ] ──▶ … ──▶ [ no news? set ASLEEP ] ──▶ wait
//! ```
//!
//! The brackets are the incoming queue's lock, so either the loop sees the mark or the poster sees
//! `ASLEEP`. Other news shares a word with `ASLEEP`, which orders the two without the lock.

use std::ops::BitOr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::pump::PumpWaker;
use crate::sync::AtomicU32;
use crate::task::Priority;

/// A set of things that the loop has not looked at yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct News(u8);

impl News {
    pub(crate) const NONE: Self = Self(0);
    /// A quit, a barrier, a stop, or a task for the front of a line.
    pub(crate) const CONTROL: Self = Self(1 << 3);
    /// A delayed task that is due before the deadline that the loop knows.
    pub(crate) const DEADLINE: Self = Self(1 << 4);
    /// A thread that may take no lock wants the loop's doorbell task to run.
    pub(crate) const DOORBELL: Self = Self(1 << 5);
    pub(crate) const ANY: Self = Self((1 << 6) - 1);

    #[inline]
    pub(super) fn posts(priority: Priority) -> Self {
        Self(1 << priority as u8)
    }

    /// Whatever might have to run before a task of this priority that is already in line.
    #[inline]
    pub(super) fn outranking(priority: Priority) -> Self {
        Self(Self::posts(priority).0 - 1) | Self::CONTROL | Self::DEADLINE | Self::DOORBELL
    }

    #[inline]
    pub(super) fn includes(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline]
    fn bits(self) -> u32 {
        self.0.into()
    }
}

impl BitOr for News {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The loop will not look again until its pump is woken.
const ASLEEP: u32 = 1 << 8;

pub(crate) struct Attention {
    /// Which incoming lines have tasks. It is written only under their lock, by plain stores, whose
    /// cache misses overlap with the others of a post.
    posted: AtomicU32,
    /// All other news, and `ASLEEP`.
    state: AtomicU32,
    waker: PumpWaker,
}

impl Attention {
    /// A new loop is asleep, so that its first post reaches a host.
    pub(super) fn new(waker: PumpWaker) -> Self {
        Self { posted: AtomicU32::new(0), state: AtomicU32::new(ASLEEP), waker }
    }

    /// Call with the lock held.
    #[inline]
    pub(super) fn mark_posted(&self, lines: News) {
        self.posted.store(lines.bits(), Release);
    }

    /// Announces anything that the caller has written. Takes no lock.
    pub(crate) fn raise(&self, news: News) {
        if self.state.fetch_or(news.bits(), AcqRel) & ASLEEP != 0 {
            self.wake_if_asleep();
        }
    }

    #[inline]
    pub(crate) fn has(&self, news: News) -> bool {
        (self.posted.load(Acquire) | self.state.load(Acquire)) & news.bits() != 0
    }

    /// Clears all news, and returns what was raised. Call with the lock held.
    #[inline]
    pub(super) fn take(&self) -> News {
        let was_raised = self.state.load(Relaxed) & !ASLEEP != 0;
        self.mark_posted(News::NONE);
        if was_raised { News(self.state.fetch_and(ASLEEP, AcqRel) as u8) } else { News::NONE }
    }

    /// Returns false, and changes nothing, if there is news. Call with the lock held.
    pub(super) fn try_fall_asleep(&self) -> bool {
        self.posted.load(Relaxed) == 0
            && matches!(
                self.state.compare_exchange(0, ASLEEP, AcqRel, Acquire),
                Ok(_) | Err(ASLEEP)
            )
    }

    #[cfg(feature = "testing")]
    pub(crate) fn is_asleep(&self) -> bool {
        !self.has(News::ANY) && self.state.load(Acquire) == ASLEEP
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
        if !self.try_wake_pump() {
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
        self.state.load(Relaxed) & ASLEEP != 0 && self.has(News::ANY)
    }

    /// What is left to do after queuing a task. `news` is [`News::NONE`] if the task is marked as
    /// posted, or was queued by the loop's own thread.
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
    #[inline]
    pub(crate) fn send(self) {
        if self.news != News::NONE {
            self.attention.raise(self.news);
        } else if self.attention.state.load(Relaxed) & ASLEEP != 0 {
            self.attention.wake_if_asleep();
        }
    }
}

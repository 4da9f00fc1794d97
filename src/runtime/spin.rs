//! Whether to spin before sleeping, and for how long.
//!
//! Waking a sleeping thread takes a hundred times longer than reaching one that spins, but a spin
//! that finds nothing is wasted. So a loop spins only while that has lately worked.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Duration;
use std::{mem, thread};

use crate::sync::{spin_loop, yield_now};
use crate::time::RecentTime;

/// CPU time enough for a sleeping peer to wake and answer.
const FULL_SPIN: Duration = Duration::from_micros(50);
/// A spinner offers its core to other threads after this. After a failure it stops here.
const BRIEF_SPIN: Duration = Duration::from_micros(4);
/// What a yield costs. One that is over this soon found no other thread to run.
const YIELD: Duration = Duration::from_micros(1);
/// A post that ends a sleep this soon might have been caught by spinning.
const SHORT_WAIT: Duration = Duration::from_micros(300);
/// After each failure twice as many short waits must pass before the next full spin, up to this.
const MAX_BACKOFF: u32 = 256;

pub(crate) fn has_many_cores() -> bool {
    static MANY: LazyLock<bool> =
        LazyLock::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));
    *MANY
}

/// What a loop remembers of its recent waits.
pub(crate) struct Spinner {
    enabled: bool,
    last_wait_was_short: Cell<bool>,
    /// Short waits still to see before the next full spin.
    waits_to_skip: Cell<u32>,
    backoff: Cell<u32>,
    /// No other thread wanted this core at the last yield.
    has_core: Cell<bool>,
}

impl Spinner {
    pub(crate) fn new(enabled: bool) -> Self {
        Self {
            enabled,
            last_wait_was_short: Cell::new(false),
            waits_to_skip: Cell::new(1),
            backoff: Cell::new(1),
            has_core: Cell::new(false),
        }
    }

    /// `None` if the loop should sleep at once.
    #[inline]
    pub(crate) fn start(&self) -> Option<Spin<'_>> {
        let is_full = self.waits_to_skip.get() == 0;
        let is_worthwhile = self.last_wait_was_short.get() && (is_full || has_many_cores());
        (self.enabled && is_worthwhile).then_some(Spin {
            spinner: self,
            is_full,
            spent: Duration::ZERO,
        })
    }

    /// `posted` tells whether a post is what ended the sleep.
    pub(crate) fn record_sleep(&self, waited: Duration, posted: bool) {
        self.last_wait_was_short.set(posted && waited < SHORT_WAIT);
        self.waits_to_skip
            .set(self.waits_to_skip.get().saturating_sub(self.last_wait_was_short.get().into()));
    }
}

/// One spin.
pub(crate) struct Spin<'a> {
    spinner: &'a Spinner,
    is_full: bool,
    /// Not counting the time in which other threads had the core.
    spent: Duration,
}

impl Spin<'_> {
    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.spent >= if self.is_full { FULL_SPIN } else { BRIEF_SPIN }
    }

    /// Spins or yields for about a microsecond, and brings `now` up to date. If `has_work` ends the
    /// spin, it returns true at once instead, so that the task does not wait for the clock.
    #[inline]
    pub(crate) fn wait_briefly(
        &mut self,
        mut has_work: impl FnMut() -> bool,
        now: &mut RecentTime,
    ) -> bool {
        let mut lap = || {
            let before = mem::replace(now, RecentTime::now());
            now.instant - before.instant
        };
        if self.is_full && (!self.spinner.has_core.get() || self.spent >= BRIEF_SPIN) {
            // `now` may be older than a yield is long.
            lap();
            yield_now();
            let away = lap();
            self.spinner.has_core.set(away < YIELD && has_many_cores());
            // A busy thread kept the core for its whole turn. A sleeper would have been woken.
            self.spent += if away > SHORT_WAIT { FULL_SPIN } else { away.min(YIELD) };
        } else if (0..32).inspect(|_| spin_loop()).any(|_| has_work()) {
            return true;
        } else {
            self.spent += lap();
        }
        false
    }

    /// `caught` tells whether it found a post in time.
    #[inline]
    pub(crate) fn end(self, caught: bool) {
        let Spinner { waits_to_skip, backoff, .. } = self.spinner;
        if caught {
            waits_to_skip.set(waits_to_skip.get() / 2);
            backoff.set(1.max(backoff.get() - 1));
        } else if self.is_full {
            waits_to_skip.set(backoff.get());
            backoff.set(MAX_BACKOFF.min(backoff.get() * 2));
        }
    }
}

//! Running tasks for a bounded time, for a run of ours or for a host.

use std::cell::RefMut;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use super::Core;
use crate::TaskPanic;
use crate::pump::{Drive, NextWork};
use crate::queue::{NO_LIMIT, Next, WorkQueue};
use crate::sync::{AtomicU64, real_now};
use crate::task::{Fate, Origin};

/// The most tasks between two looks at the clock, which costs as much as two empty tasks.
const MAX_STRIDE: u32 = 32;
/// Tasks that take longer than this between two looks are slow, and get a look each.
const SLOW_STRIDE: Duration = Duration::from_micros(20);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SliceEnd {
    /// Nothing more may run at this level.
    Drained,
    /// The time is up, or a task panicked.
    Interrupted,
}

impl Core {
    /// Runs ready tasks from before the epoch in `limit`. `now` is a recent reading of the real
    /// clock, and is kept up to date.
    pub(super) fn run_slice(
        &self,
        nested: bool,
        limit: &AtomicU64,
        budget: Duration,
        now: &mut Instant,
    ) -> SliceEnd {
        let _level = self.enter_callback();
        let start = *now;
        let mut stride = 1;
        loop {
            self.work.borrow_mut().release_due(*now);
            if let Some(end) = self.run_tasks(stride, nested, limit) {
                return end;
            }
            let last_look = mem::replace(now, real_now());
            if *now - start >= budget {
                return SliceEnd::Interrupted;
            }
            stride = if *now - last_look < SLOW_STRIDE { MAX_STRIDE.min(stride * 2) } else { 1 };
        }
    }

    /// Runs `count` tasks, unless the slice must end first. They share one `catch_unwind`, which
    /// would cost as much as the rest of an empty task.
    pub(super) fn run_tasks(
        &self,
        count: u32,
        nested: bool,
        limit: &AtomicU64,
    ) -> Option<SliceEnd> {
        self.note_gap();
        let outer = self.running.get();
        let tasks = AssertUnwindSafe(|| {
            for _ in 0..count {
                let mut work = self.work.borrow_mut();
                let Some(next) = work.next(nested, limit) else { return Some(SliceEnd::Drained) };
                self.running.set(next.origin);
                self.was_busy.set(true);
                if self.observers.want_tasks() {
                    self.run_observed_task(work, next);
                } else {
                    WorkQueue::consume(work, next, Fate::Run);
                }
                if self.panic_is_due.get() && !nested {
                    return Some(SliceEnd::Interrupted);
                }
            }
            None
        });
        let ended = panic::catch_unwind(tasks);
        let origin = self.running.replace(outer);
        ended.unwrap_or_else(|payload| {
            self.keep_panic(TaskPanic::new(origin, payload));
            Some(SliceEnd::Interrupted)
        })
    }

    /// Keeps the time since the last task from being counted against the next.
    #[inline]
    fn note_gap(&self) {
        if let Some(monitor) = &self.monitor {
            monitor.note_gap();
        }
    }

    #[inline(never)]
    fn run_observed_task(&self, mut work: RefMut<'_, WorkQueue>, next: Next) {
        let closure = work.take_closure(next);
        drop(work);
        if let Some(closure) = closure {
            self.starting.borrow_mut().push((next.origin, closure));
            self.observe(next.origin, || {
                self.note_gap();
                let starting = self.starting.borrow_mut().pop();
                if let Some((_, closure)) = starting {
                    closure.consume(Fate::Run);
                }
            });
            self.note_gap();
        }
    }

    /// Whether a task could run now at this level, if the loop looked at the clock.
    pub(super) fn has_ready_task(&self, nested: bool, limit: &AtomicU64) -> bool {
        self.work.borrow_mut().release_due(real_now());
        self.has_task_in_line(nested, limit)
    }

    /// The same before sleeping, where a real deadline is left to the pump.
    pub(super) fn has_task_in_line(&self, nested: bool, limit: &AtomicU64) -> bool {
        let mut work = self.work.borrow_mut();
        if self.mock.is_some() {
            work.release_due(real_now());
        }
        work.next(nested, limit).is_some()
    }

    /// Whether a run until idle from here would run no task.
    #[cfg(feature = "testing")]
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_ready_task(self.is_nested(), &AtomicU64::new(NO_LIMIT))
    }

    /// Falls asleep unless there is news, and says when to look again.
    pub(super) fn fall_asleep(&self) -> NextWork {
        let mut deadline = self.incoming.clock.instant_of(self.work.borrow_mut().wake_time());
        if let Some(mock) = &self.mock {
            // Mock time never passes by itself.
            deadline = None;
            mock.note_rest();
        }
        if !self.incoming.try_fall_asleep() {
            return NextWork::Now;
        }
        self.incoming.pool.trim();
        deadline.map_or(NextWork::WhenWoken, NextWork::At)
    }
}

impl Drive for Core {
    fn do_work(&self, budget: Duration) -> NextWork {
        self.owes_wake.set(true);
        if !self.tasks_allowed() {
            return NextWork::WhenWoken;
        }
        let (nested, no_limit) = (self.is_nested(), AtomicU64::new(NO_LIMIT));
        self.incoming.attention.mark_awake();
        if !nested {
            // The host has had its chance to take an earlier panic.
            self.panic_is_due.set(false);
        }
        self.run_slice(nested, &no_limit, budget, &mut real_now());
        self.run_idle_handlers(nested, &no_limit);
        let is_busy = self.has_task_in_line(nested, &no_limit);
        self.owes_wake.set(false);
        if is_busy { NextWork::Now } else { self.fall_asleep() }
    }

    fn may_run_tasks(&self) -> bool {
        let allowed = self.tasks_allowed();
        self.owes_wake.set(self.owes_wake.get() || !allowed);
        allowed
    }

    fn is_nested(&self) -> bool {
        Core::is_nested(self)
    }

    fn callback(&self, origin: Origin, callback: &mut dyn FnMut()) {
        self.run_callback(origin, callback);
    }

    fn modal_callback(&self, origin: Origin, callback: &mut dyn FnMut()) {
        self.run_modal_callback(origin, callback);
    }

    fn take_panic(&self) -> Option<TaskPanic> {
        Core::take_panic(self)
    }
}

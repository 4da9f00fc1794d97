//! Running tasks for a bounded time, for a run of ours or for a host.

use std::cell::RefMut;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use super::Core;
use super::panics::watch_for_thread_exit;
use crate::TaskPanic;
use crate::pump::{Drive, NextWork};
use crate::queue::{ItemId, NO_LIMIT, Next, Pick, RunLevel, Running, Start, WorkQueue};
use crate::sync::{AtomicU64, real_now};
use crate::task::{Closure, Local, Origin, Task};
use crate::time::RecentTime;
use crate::unwind::{ignore_panic, try_call};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SliceEnd {
    /// Nothing more may run at this level.
    Drained,
    /// The time is up, or a task panicked.
    Interrupted,
}

/// What the proxy of a task that any thread can cancel does.
pub(crate) fn run_cancelable(id: ItemId) {
    match Core::with_current(|core| core.incoming.cancelable.start(id, &core.work, &core.running)) {
        Some(Start::Run(task)) => task.run(),
        Some(Start::RunIn(sequence, task)) => sequence.run_exclusively(|| task.run()),
        Some(Start::HandOver(runner)) => runner.hand_over_due(id),
        Some(Start::Drop(task)) => drop(task),
        Some(Start::Nothing) | None => {}
    }
}

impl Core {
    /// Runs ready tasks, and idle handlers when there are none, until `budget` is spent. It keeps
    /// `now` up to date.
    #[inline]
    pub(super) fn run_slice(
        &self,
        level: RunLevel<'_>,
        budget: Duration,
        now: &mut RecentTime,
    ) -> SliceEnd {
        let _nesting = self.enter_callback();
        let start = now.instant;
        loop {
            self.work.borrow_mut().release_due(now.instant);
            self.note_gap();
            // The tasks share one `catch_unwind`, which costs as much as the rest of an empty task.
            match self.catch_task_panic(|| self.run_tasks(level, budget.is_zero(), now)) {
                None => return SliceEnd::Interrupted,
                Some(false) => {}
                Some(true) if !self.has_idle_work(level) => return SliceEnd::Drained,
                Some(true) if self.has_ready_task(level) => {}
                Some(true) => self.run_idle_handler(),
            }
            *now = RecentTime::now();
            if now.instant - start >= budget || self.panics.must_report.get() && !level.nested {
                return SliceEnd::Interrupted;
            }
        }
    }

    /// Runs tasks until `now` is stale or a panic must be reported. Returns true if it ran out of
    /// tasks before that.
    #[inline(always)]
    fn run_tasks(&self, level: RunLevel<'_>, only_one: bool, now: &RecentTime) -> bool {
        // The time is checked after the first task and then after every other one, so at most two
        // overrun a budget. An even count therefore means that the last task is still unchecked.
        let mut count = 0_u32;
        loop {
            let mut work = self.work.borrow_mut();
            match work.pick(level) {
                Pick::Task(next) => self.run_task(work, next),
                Pick::AskAgain => return false,
                Pick::Nothing => return count == 0 || count % 2 == 1 || !now.is_stale(),
            }
            count += 1;
            if only_one || self.panics.must_report.get() || count % 2 == 1 && now.is_stale() {
                return false;
            }
        }
    }

    /// Runs `tasks`, and blames a panic on the task that was running.
    #[inline(always)]
    pub(super) fn catch_task_panic<R>(&self, tasks: impl FnOnce() -> R) -> Option<R> {
        let (outer, shown) = (self.running.get(), self.incoming.running.load());
        let result = try_call(tasks);
        self.incoming.running.store(shown);
        let origin = self.running.replace(outer).header.origin;
        result.map_err(|payload| self.panics.keep(TaskPanic::new(origin, payload))).ok()
    }

    /// Runs `next`, which was picked under this borrow, once the borrow has ended.
    #[inline(always)]
    pub(super) fn run_task(&self, work: RefMut<'_, WorkQueue>, next: Next) {
        self.busy_count.set(self.busy_count.get() + 1);
        match self.observers.is_empty() {
            true => WorkQueue::run(work, next, &self.running),
            false => self.run_observed(work, next),
        }
    }

    #[inline(never)]
    fn run_observed(&self, mut work: RefMut<'_, WorkQueue>, next: Next) {
        let Some((running, closure)) = work.remove(next) else { return };
        drop(work);
        self.run_removed(running, closure);
    }

    /// Runs a task that has left the queue, and tells the observers.
    pub(super) fn run_removed(&self, running: Running, closure: Closure<Local>) {
        self.running.set(running);
        self.starting.borrow_mut().push(Task { header: running.header, closure });
        self.observe(running.header.origin, || {
            self.note_gap();
            let starting = self.starting.borrow_mut().pop();
            starting.into_iter().for_each(|task| task.closure.run());
        });
        self.note_gap();
    }

    /// Keeps the time since the last task from being counted against the next.
    #[inline]
    fn note_gap(&self) {
        if let Some(monitor) = &self.monitor {
            monitor.note_gap();
        }
    }

    /// Whether an idle handler is due, and could be called at this level if no task were ready.
    #[inline]
    pub(super) fn has_idle_work(&self, level: RunLevel<'_>) -> bool {
        self.idle_handlers.any_is_due(self.busy_count.get())
            && level.limit.load(Acquire) == NO_LIMIT
            && !self.work.borrow().has_barrier()
            && self.work.borrow().shutdown().is_none()
    }

    /// Whether a task could run now at this level, if the loop looked at the clock.
    pub(super) fn has_ready_task(&self, level: RunLevel<'_>) -> bool {
        self.work.borrow_mut().release_due(real_now());
        self.has_task_in_line(level)
    }

    pub(super) fn has_task_in_line(&self, level: RunLevel<'_>) -> bool {
        !matches!(self.work.borrow_mut().pick(RunLevel { thorough: true, ..level }), Pick::Nothing)
    }

    /// Whether a run until idle from here would run no task.
    #[cfg(feature = "testing")]
    pub(crate) fn is_idle(&self) -> bool {
        let limit = &AtomicU64::new(NO_LIMIT);
        !self.has_ready_task(RunLevel { nested: self.is_nested(), limit, thorough: true })
    }
}

impl Drive for Core {
    fn do_work(&self, budget: Duration) -> NextWork {
        self.owes_wake.set(true);
        if !self.tasks_allowed() {
            return NextWork::WhenWoken;
        }
        watch_for_thread_exit();
        let level =
            RunLevel { nested: self.is_nested(), limit: &AtomicU64::new(NO_LIMIT), thorough: true };
        let mock_round = self.mock_round();
        self.incoming.wake_state.mark_awake();
        if !level.nested {
            // The host has had its chance to take an earlier panic.
            self.panics.must_report.set(false);
        }
        self.after_sleep();
        if let Err(error) = self.dispatch_sources(self.mock.is_some()) {
            ignore_panic(|| tracing::error!(%error, "an event source failed"));
        }
        self.run_slice(level, budget, &mut RecentTime::now());
        let next = self.fall_asleep(Some(level), mock_round, || false);
        self.owes_wake.set(false);
        next
    }

    fn before_sleep(&self) {
        Core::before_sleep(self);
    }

    fn after_sleep(&self) {
        Core::after_sleep(self);
    }

    fn may_run_tasks(&self) -> bool {
        let allowed = self.tasks_allowed();
        self.owes_wake.set(self.owes_wake.get() || !allowed);
        allowed
    }

    fn is_nested(&self) -> bool {
        Core::is_nested(self)
    }

    fn nesting_depth(&self) -> usize {
        Core::nesting_depth(self)
    }

    fn has_mock_clock(&self) -> bool {
        self.mock.is_some()
    }

    fn destroy(&self) {
        Core::destroy(self);
    }

    fn callback(&self, origin: Origin, callback: &mut dyn FnMut()) {
        self.run_callback(origin, callback);
    }

    fn modal_callback(&self, origin: Origin, callback: &mut dyn FnMut()) {
        self.run_modal_callback(origin, callback);
    }

    fn take_panic(&self) -> Option<TaskPanic> {
        self.panics.take()
    }
}

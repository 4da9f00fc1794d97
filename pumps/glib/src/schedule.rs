//! When GLib runs a slice of tasks.
//!
//! GLib's priorities are strict, so any one priority starves either the tasks or the toolkit.
//! Two sources therefore run slices: [`Schedule`], below input and painting, and [`Overdue`], above
//! them, for tasks that have waited too long.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use glib::MainContext;
use message_loop::{Driver, NextWork};

use crate::ffi::{Behaviour, Readiness};
use crate::pending_check::PendingCheck;

/// How long other sources may keep the thread between two slices.
const MAX_TASK_DELAY: Duration = Duration::from_millis(4);

/// The source at idle priority. GLib always checks GDK's source before it dispatches this one.
pub(crate) struct Schedule {
    pub(crate) driver: Driver,
    pub(crate) pending_check: Rc<PendingCheck>,
    /// Set by any thread that wakes the loop, and cleared before the loop looks for tasks.
    woken: Arc<AtomicBool>,
    next_work: Cell<NextWork>,
    last_slice: Cell<Instant>,
    /// How many dispatches of our own sources are on the stack.
    dispatches: Cell<usize>,
    /// The deadline of a `RunLoop` that is waiting, and GLib's dispatch depth where it waits.
    /// A modal loop that a callback opens meanwhile is deeper. It must ignore the deadline, since
    /// it cannot return to the `RunLoop`, and would spin once the deadline had passed.
    waiting: Cell<Option<(Instant, i32)>>,
}

impl Schedule {
    pub(crate) fn new(driver: Driver, woken: Arc<AtomicBool>) -> Self {
        Self {
            driver,
            pending_check: Rc::default(),
            woken,
            next_work: Cell::new(NextWork::WhenWoken),
            last_slice: Cell::new(Instant::now()),
            dispatches: Cell::new(0),
            waiting: Cell::new(None),
        }
    }

    pub(crate) fn native_depth(&self) -> usize {
        glib::main_depth() as usize - self.dispatches.get()
    }

    /// Iterates the context for a `RunLoop`, which runs tasks itself as soon as this returns.
    pub(crate) fn wait(&self, context: &MainContext, deadline: Option<Instant>) -> bool {
        let outer = self.waiting.replace(deadline.map(|deadline| (deadline, glib::main_depth())));
        let mut dispatched = context.iteration(!self.woken.swap(false, SeqCst));
        while self.pending_check.defers_tasks() {
            dispatched |= context.iteration(false);
        }
        self.waiting.set(outer);
        dispatched
    }
}

impl Behaviour for Schedule {
    fn prepare(&self) -> Readiness {
        let until = |instant: Instant| instant.saturating_duration_since(Instant::now());
        if !self.driver.may_run_tasks() {
            let waiting = self.waiting.get().filter(|&(_, depth)| depth == glib::main_depth());
            return Readiness::Sleep(waiting.map(|(deadline, _)| until(deadline)));
        }
        let sleep = match self.next_work.get() {
            _ if self.woken.load(SeqCst) => return Readiness::Ready,
            NextWork::Now => return Readiness::Ready,
            NextWork::At(due) => Some(until(due)),
            NextWork::WhenWoken => None,
        };
        if sleep == Some(Duration::ZERO) { Readiness::Ready } else { Readiness::Sleep(sleep) }
    }

    fn check(&self) -> bool {
        matches!(self.prepare(), Readiness::Ready)
    }

    fn dispatch(&self) {
        self.dispatches.update(|count| count + 1);
        // Ask again: after GLib found this source ready, another source's callback may have opened
        // a modal loop that may run no task. GLib then dispatches this source inside that loop.
        if self.driver.may_run_tasks() {
            self.woken.swap(false, SeqCst);
            self.next_work.set(self.driver.do_work());
            self.last_slice.set(Instant::now());
        }
        self.dispatches.update(|count| count - 1);
    }
}

/// The source at high priority.
pub(crate) struct Overdue(pub(crate) Rc<Schedule>);

impl Behaviour for Overdue {
    fn prepare(&self) -> Readiness {
        let Self(schedule) = self;
        let is_ready = schedule.last_slice.get().elapsed() >= MAX_TASK_DELAY
            && schedule.check()
            && !schedule.pending_check.defers_tasks();
        // The source at idle priority limits the sleep.
        if is_ready { Readiness::Ready } else { Readiness::Sleep(None) }
    }

    /// Never ready, because GLib would then skip the check of GDK's source: see [`PendingCheck`].
    /// Tasks that became ready during the sleep are found by the next `prepare`.
    fn check(&self) -> bool {
        false
    }

    fn dispatch(&self) {
        self.0.dispatch();
    }
}

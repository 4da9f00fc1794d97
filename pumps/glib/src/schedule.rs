//! When GLib runs a slice of tasks.
//!
//! GLib's priorities are strict, so any one priority starves either the tasks or the toolkit.
//! Two sources therefore run slices: [`Schedule`], below input and painting, and [`Overdue`], above
//! them, for tasks that have waited too long.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use glib::MainContext;
use message_loop::{NextWork, Pacer};

use crate::ffi::{Behaviour, Readiness};
use crate::pending_check::PendingCheck;

/// The source at idle priority. GLib always checks GDK's source before it dispatches this one.
pub(crate) struct Schedule {
    pub(crate) pacer: Pacer,
    pub(crate) pending_check: Rc<PendingCheck>,
    /// How many dispatches of our own sources are on the stack.
    dispatches: Cell<usize>,
    /// The deadline of a `RunLoop` that is waiting, and GLib's dispatch depth where it waits.
    /// A modal loop that a callback opens meanwhile is deeper. It must ignore the deadline, since
    /// it cannot return to the `RunLoop`, and would spin once the deadline had passed.
    waiting: Cell<Option<(Instant, i32)>>,
}

impl Schedule {
    pub(crate) fn new(pacer: Pacer) -> Self {
        Self {
            pacer,
            pending_check: Rc::default(),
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
        let mut dispatched = context.iteration(!self.pacer.take_wake());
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
        if !self.pacer.driver().may_run_tasks() {
            let waiting = self.waiting.get().filter(|&(_, depth)| depth == glib::main_depth());
            return Readiness::Sleep(waiting.map(|(deadline, _)| until(deadline)));
        }
        let sleep = match self.pacer.next_work() {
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
        if self.pacer.driver().may_run_tasks() {
            self.pacer.run_slice();
            // The slice took a sleep to be next, but other sources may be.
            self.pacer.driver().after_sleep();
        }
        self.dispatches.update(|count| count - 1);
    }
}

/// The source at high priority.
pub(crate) struct Overdue(pub(crate) Rc<Schedule>);

impl Behaviour for Overdue {
    fn prepare(&self) -> Readiness {
        let Self(schedule) = self;
        let is_ready = schedule.pacer.is_overdue()
            && schedule.pacer.driver().may_run_tasks()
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

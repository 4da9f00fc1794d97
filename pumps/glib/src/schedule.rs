//! When GLib runs a slice of tasks.
//!
//! GLib's priorities are strict, so any one priority starves either the tasks or the toolkit.
//! Hence two sources: one below input and painting, and one above for work that is overdue.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use glib::MainContext;
use message_loop::{Driver, NextWork};

use crate::ffi::{Behaviour, Readiness};

/// How long other sources may keep the thread between two slices.
const PATIENCE: Duration = Duration::from_millis(4);

/// The source at idle priority.
pub(crate) struct Schedule {
    pub(crate) driver: Driver,
    woken: Arc<AtomicBool>,
    next_work: Cell<NextWork>,
    last_slice: Cell<Instant>,
    /// Our own dispatches on the stack.
    dispatches: Cell<usize>,
    /// The deadline of a `RunLoop` that waits, and its depth: a modal loop above must ignore it.
    waiting: Cell<Option<(Instant, i32)>>,
}

impl Schedule {
    pub(crate) fn new(driver: Driver, woken: Arc<AtomicBool>) -> Self {
        Self {
            driver,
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

    /// One iteration for a `RunLoop`, which runs the slices itself.
    pub(crate) fn wait(&self, context: &MainContext, deadline: Option<Instant>) -> bool {
        let outer = self.waiting.replace(deadline.map(|deadline| (deadline, glib::main_depth())));
        let dispatched = context.iteration(!self.woken.swap(false, SeqCst));
        self.waiting.set(outer);
        dispatched
    }
}

impl Behaviour for Schedule {
    fn readiness(&self) -> Readiness {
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

    fn dispatch(&self) {
        self.dispatches.update(|count| count + 1);
        // GLib remembers that a source was ready, even into a modal loop that may run no task.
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
    fn readiness(&self) -> Readiness {
        if self.0.last_slice.get().elapsed() >= PATIENCE {
            self.0.readiness()
        } else {
            Readiness::Sleep(None)
        }
    }

    fn dispatch(&self) {
        self.0.dispatch();
    }
}

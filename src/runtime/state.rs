//! A loop's state on its own thread, from its binding to its destruction.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::panic::{self, AssertUnwindSafe, Location};
use std::rc::Rc;
use std::sync::Arc;

use super::LoopOptions;
use super::level::Level;
use super::mock::MockTime;
use super::observers::Observers;
use super::spin::{Spinner, has_many_cores};
use super::values::Values;
use crate::diagnostics::Monitor;
use crate::pump::{Driver, Pump};
use crate::queue::{IncomingQueue, NO_LIMIT, Shutdown, WorkQueue};
use crate::sync::{self, AtomicU64};
use crate::task::{Closure, Fate, Header, Local, Origin};
use crate::time::Clock;
use crate::{PostError, TaskPanic};

sync::thread_local! {
    /// With no destructor it is faster to reach, and stays usable while the thread exits.
    static CURRENT: ManuallyDrop<RefCell<Option<Rc<Core>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

pub(crate) struct Core {
    pub(crate) incoming: Arc<IncomingQueue>,
    /// Never borrowed while user code runs.
    pub(crate) work: RefCell<WorkQueue>,
    pub(crate) pump: Rc<dyn Pump>,
    pub(crate) values: Values,
    pub(crate) observers: Observers,
    /// The origin of the innermost task on the stack.
    pub(crate) running: Cell<Origin>,
    /// Tasks that have left the queue and wait for their observers, which may destroy the loop.
    pub(super) starting: RefCell<Vec<(Origin, Closure<Local>)>>,
    pub(super) level: Cell<Level>,
    /// The pump asked for work where none could run, so it must be woken when some can.
    pub(super) owes_wake: Cell<bool>,
    /// Something has run since the loop was last idle.
    pub(super) was_busy: Cell<bool>,
    pub(super) spinner: Spinner,
    pub(super) mock: Option<Arc<MockTime>>,
    pub(crate) monitor: Option<Rc<Monitor>>,
    /// The first panic that nobody has collected.
    panic: RefCell<Option<TaskPanic>>,
    /// There is one, and the outermost level must hand it on.
    pub(super) panic_is_due: Cell<bool>,
    /// A `Thread` keeps its first panic for `stop`, and goes on.
    pub(super) runs_past_panics: Cell<bool>,
}

impl Core {
    /// Makes a loop and binds it to this thread.
    #[track_caller]
    pub(crate) fn bind(pump: Rc<dyn Pump>, options: LoopOptions) -> Rc<Self> {
        assert!(
            Self::current().is_none(),
            "this thread already has a MessageLoop: use LocalRunner::current(), or drop it first"
        );
        let clock = options.mock.as_ref().map_or_else(Clock::real, |mock| mock.clock.clone());
        let incoming = Arc::new(IncomingQueue::new(
            pump.waker(),
            clock,
            options.backlog_limit,
            options.tools.probes(),
        ));
        if let Some(mock) = &options.mock {
            mock.loops().push(Arc::downgrade(&incoming));
        }
        let core = Rc::new(Self {
            work: RefCell::new(WorkQueue::new(&incoming, options.spin && has_many_cores())),
            incoming,
            pump,
            values: Values::new(),
            observers: Observers::default(),
            running: Cell::new(Location::caller()),
            starting: RefCell::default(),
            level: Cell::new(Level::OUTERMOST),
            owes_wake: Cell::new(false),
            was_busy: Cell::new(false),
            spinner: Spinner::new(options.spin),
            mock: options.mock,
            monitor: Monitor::bind(options.tools),
            panic: RefCell::new(None),
            panic_is_due: Cell::new(false),
            runs_past_panics: Cell::new(false),
        });
        CURRENT.with(|current| current.replace(Some(Rc::clone(&core))));
        core
    }

    pub(crate) fn attach_pump(self: &Rc<Self>) {
        self.pump.attach(Driver(Rc::<Self>::downgrade(self)));
    }

    #[inline]
    pub(crate) fn current() -> Option<Rc<Self>> {
        CURRENT.with(|current| current.borrow().clone())
    }

    /// The loop behind `incoming`, if this is its thread.
    #[inline]
    pub(crate) fn owning(incoming: &IncomingQueue) -> Option<Rc<Self>> {
        Self::current().filter(|core| std::ptr::eq(&*core.incoming, incoming))
    }

    #[track_caller]
    pub(crate) fn expect_current() -> Rc<Self> {
        Self::current()
            .expect("this thread has no loop: create a MessageLoop first, or use a Thread")
    }

    /// Runs user code, and keeps its panic for the outermost level.
    #[inline]
    pub(crate) fn catch<R>(&self, origin: Origin, code: impl FnOnce() -> R) -> Option<R> {
        panic::catch_unwind(AssertUnwindSafe(code))
            .map_err(|payload| self.keep_panic(TaskPanic::new(origin, payload)))
            .ok()
    }

    #[cold]
    pub(crate) fn keep_panic(&self, panic: TaskPanic) {
        tracing::error!(origin = %panic.origin(), "{panic}");
        self.panic_is_due.set(!self.runs_past_panics.get());
        if self.panic.borrow().is_none() {
            self.panic.replace(Some(panic));
        } else if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| drop(panic))) {
            // Even a payload's destructor can panic.
            mem::forget(payload);
        }
    }

    pub(crate) fn take_panic(&self) -> Option<TaskPanic> {
        self.panic_is_due.set(false);
        self.panic.take()
    }

    /// Queues an immediate task from this thread. The caller then signals.
    #[inline(always)]
    pub(crate) fn push(
        &self,
        header: Header,
        task: impl FnOnce() + 'static,
    ) -> Result<(), PostError> {
        let mut work = self.work.borrow_mut();
        work.admit(header)?;
        work.push(header, task);
        Ok(())
    }

    /// Runs or drops the ready and the held tasks of a closed loop.
    pub(crate) fn drain(&self) {
        let _level = self.enter_callback();
        let no_limit = AtomicU64::new(NO_LIMIT);
        self.work.borrow_mut().start_draining();
        loop {
            let mut work = self.work.borrow_mut();
            let Some(next) = work.next(false, &no_limit) else { return };
            if work.shutdown() == Some(Shutdown::RunAccepted) {
                drop(work);
                self.run_tasks(1, false, &no_limit);
            } else {
                self.catch(next.origin, || WorkQueue::consume(work, next, Fate::Drop));
            }
        }
    }

    /// Drops all that the loop owns, and unbinds it from the thread. A second call does nothing.
    pub(crate) fn destroy(&self) {
        if Self::owning(&self.incoming).is_none() {
            return;
        }
        let _level = self.enter_callback();
        self.incoming.close(Shutdown::DropAccepted);
        self.drain();
        let delayed = self.work.borrow_mut().take_delayed();
        for (origin, closure) in self.starting.take().into_iter().chain(delayed) {
            self.catch(origin, || drop(closure));
        }
        for value in self.values.take_all() {
            self.catch(Location::caller(), || drop(value));
        }
        self.catch(Location::caller(), || self.pump.detach());
        self.notify(|observer| observer.loop_destroyed());
        self.drop_observers();
        self.incoming.pool.trim();
        if let Some(mock) = &self.mock {
            mock.leave(&self.incoming);
        }
        Monitor::unbind();
        CURRENT.with(|current| current.take());
    }
}

//! What a loop offers its pump.

use std::fmt;
use std::panic::Location;
use std::rc::Weak;
use std::time::{Duration, Instant};

use crate::TaskPanic;

/// How long tasks run before the pump gets a turn.
pub(crate) const SLICE: Duration = Duration::from_millis(1);

/// When [`Driver::do_work`] must be called again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the loop stalls unless it is called again as this says"]
pub enum NextWork {
    /// As soon as native events have had a turn. No wake will come for this.
    Now,
    /// At this instant, or when woken before it.
    At(Instant),
    /// Only when woken.
    WhenWoken,
}

/// The loop's side of a [`Driver`], so that pumps need not know the loop.
pub(crate) trait Drive {
    fn do_work(&self, budget: Duration) -> NextWork;
    fn before_sleep(&self);
    fn after_sleep(&self);
    fn may_run_tasks(&self) -> bool;
    fn is_nested(&self) -> bool;
    fn nesting_depth(&self) -> usize;
    fn has_mock_clock(&self) -> bool;
    fn destroy(&self);
    fn callback(&self, origin: &'static Location<'static>, callback: &mut dyn FnMut());
    fn modal_callback(&self, origin: &'static Location<'static>, callback: &mut dyn FnMut());
    fn take_panic(&self) -> Option<TaskPanic>;
}

/// A pump's handle on its loop, given to [`Pump::attach`](super::Pump::attach).
///
/// Its methods may be re-entered and never unwind, so foreign code can call them. Once the loop
/// is gone it has no work.
#[derive(Clone)]
pub struct Driver(pub(crate) Weak<dyn Drive>);

impl Driver {
    /// Runs tasks for about a millisecond at most, and says when to call again.
    ///
    /// A host, or a foreign modal loop, calls this when woken and as the last answer said.
    /// Inside a task or a callback that has not
    /// [allowed nested tasks](crate::LocalRunner::allow_nested_tasks), and inside
    /// [`Wait::wait`](super::Wait::wait), it runs nothing and answers `WhenWoken`.
    pub fn do_work(&self) -> NextWork {
        self.do_work_for(SLICE)
    }

    /// Like [`do_work`](Self::do_work), with another time budget. One ready task runs even if
    /// the budget is zero.
    pub fn do_work_for(&self, budget: Duration) -> NextWork {
        self.0.upgrade().map_or(NextWork::WhenWoken, |core| core.do_work(budget))
    }

    /// Calls the first half of the [sleep hooks](crate::LocalRunner::around_sleep).
    ///
    /// The loop does this by itself before [`Wait::wait`](super::Wait::wait), and as
    /// [`do_work`](Self::do_work) ends. Only a pump that then runs user code outside
    /// [`callback`](Self::callback) needs this: it calls [`after_sleep`](Self::after_sleep) before
    /// that code, and this just before it really sleeps.
    ///
    /// ```
    /// # fn wait(driver: &message_loop::Driver, sleep: fn(), run_the_toolkits_callbacks: fn()) {
    /// driver.before_sleep();
    /// sleep();
    /// driver.after_sleep();
    /// run_the_toolkits_callbacks();
    /// # }
    /// ```
    pub fn before_sleep(&self) {
        self.0.upgrade().inspect(|core| core.before_sleep());
    }

    /// Calls the second half of the sleep hooks, if it is owed. The loop does this by itself before
    /// any task or [`callback`](Self::callback). See [`before_sleep`](Self::before_sleep).
    pub fn after_sleep(&self) {
        self.0.upgrade().inspect(|core| core.after_sleep());
    }

    /// Whether [`do_work`](Self::do_work) could run tasks from here.
    ///
    /// The loop wakes the pump when this turns true again, except when that is because
    /// [`native_depth`](super::Pump::native_depth) fell, which only the pump can see.
    pub fn may_run_tasks(&self) -> bool {
        self.0.upgrade().is_some_and(|core| core.may_run_tasks())
    }

    /// Whether a task or another callback is on the stack. No panic may be resumed through it.
    ///
    /// ```
    /// # use std::{cell::OnceCell, panic::Location};
    /// # use message_loop::{Driver, MessageLoop, Pump, PumpWaker, Wait};
    /// # struct Hosted(OnceCell<Driver>);
    /// # impl Pump for Hosted {
    /// #     fn waker(&self) -> PumpWaker { PumpWaker::new(|| Ok(())) }
    /// #     fn as_wait(&self) -> Option<&dyn Wait> { None }
    /// #     fn attach(&self, driver: Driver) { self.0.get_or_init(|| driver); }
    /// # }
    /// # let main = MessageLoop::with_pump(Hosted(OnceCell::new()));
    /// # let driver = main.pump().0.get().unwrap();
    /// assert!(!driver.is_nested());
    /// assert_eq!(driver.callback(Location::caller(), || driver.is_nested()), Some(true));
    /// ```
    pub fn is_nested(&self) -> bool {
        self.0.upgrade().is_some_and(|core| core.is_nested())
    }

    /// How many nested runs, and foreign modal loops that may run tasks, are on the stack. It tells
    /// [`Wait::wait`](super::Wait::wait) which run has called it: the outermost has zero.
    ///
    /// ```
    /// # fn wait(driver: &message_loop::Driver, pass_quit_on: fn()) {
    /// if driver.nesting_depth() > 0 {
    ///     pass_quit_on();
    /// }
    /// # }
    /// ```
    pub fn nesting_depth(&self) -> usize {
        self.0.upgrade().map_or(0, |core| core.nesting_depth())
    }

    /// Calls user code for a native event, under the rules of a task: a run inside it is nested,
    /// diagnostics name `origin`, and a panic is caught and treated as a task's would be.
    ///
    /// Returns `None` if it panicked, or did not run because the loop is gone.
    pub fn callback<R>(
        &self,
        origin: &'static Location<'static>,
        callback: impl FnOnce() -> R,
    ) -> Option<R> {
        let (mut callback, mut result) = (Some(callback), None);
        self.0.upgrade()?.callback(origin, &mut || result = callback.take().map(|call| call()));
        result
    }

    /// Like [`callback`](Self::callback), for an event that the system may turn into a modal loop,
    /// as Windows turns a click into a drag.
    ///
    /// Called from the [`Wait::wait`](super::Wait::wait) of a run that runs tasks, it wakes the
    /// pump, and [`do_work`](Self::do_work) runs the nestable tasks inside `callback`. Observers
    /// are not told of a nesting, since most events start none.
    pub fn modal_callback<R>(
        &self,
        origin: &'static Location<'static>,
        callback: impl FnOnce() -> R,
    ) -> Option<R> {
        let (mut callback, mut result) = (Some(callback), None);
        let core = self.0.upgrade()?;
        core.modal_callback(origin, &mut || result = callback.take().map(|call| call()));
        result
    }

    /// Takes the first panic that was caught since the last call.
    ///
    /// A pump whose thread is owned by a host hands this to that host. Under a
    /// [`RunLoop`](crate::RunLoop), leave it: the outermost run resumes it. One that nobody takes
    /// is resumed when the [`MessageLoop`](crate::MessageLoop) is dropped.
    pub fn take_panic(&self) -> Option<TaskPanic> {
        self.0.upgrade()?.take_panic()
    }

    /// Destroys the loop, as dropping its [`MessageLoop`](crate::MessageLoop) would, but resumes
    /// no panic. This is for a toolkit that is about to end the process without returning.
    ///
    /// ```
    /// # fn on_quit(driver: &message_loop::Driver) {
    /// driver.destroy_loop();
    /// std::process::exit(0);
    /// # }
    /// ```
    pub fn destroy_loop(&self) {
        self.0.upgrade().inspect(|core| core.destroy());
    }

    pub(super) fn has_mock_clock(&self) -> bool {
        self.0.upgrade().is_some_and(|core| core.has_mock_clock())
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

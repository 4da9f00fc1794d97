//! Running a loop on the thread that it owns, until told to quit.

use std::fmt;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Core;
use super::run::{self, Quit};
use crate::queue::NO_LIMIT;
use crate::sync::{AtomicBool, AtomicU64};
use crate::task::Origin;
use crate::{LocalRunner, RunError};

/// One run of this thread's loop. Inside a task or another callback, it is a nested run.
///
/// ```
/// use message_loop::{MessageLoop, RunLoop};
///
/// let main = MessageLoop::new();
/// let run = RunLoop::new();
/// let quit = run.quit_handle();
/// main.task_runner().post_task(move || quit.quit())?;
/// run.run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "it does nothing until it is run"]
pub struct RunLoop {
    core: Rc<Core>,
    quit: QuitHandle,
    nested_tasks: bool,
    origin: Origin,
}

impl RunLoop {
    /// How many runs and foreign modal loops may be nested inside the outermost run.
    pub const MAX_NESTING: usize = super::nesting::MAX_NESTING;

    /// Prepares a run of this thread's loop.
    ///
    /// # Panics
    /// If the thread has no loop.
    #[track_caller]
    #[allow(clippy::new_without_default)] // A default should not need a loop.
    pub fn new() -> Self {
        Self::of(&LocalRunner::expect_current())
    }

    #[track_caller]
    pub(crate) fn of(runner: &LocalRunner) -> Self {
        let core = Rc::clone(&runner.core);
        let quit = QuitHandle(Arc::new(Quit {
            incoming: Arc::clone(&core.incoming),
            limit: AtomicU64::new(NO_LIMIT),
            when_idle: AtomicBool::new(false),
        }));
        Self { core, quit, nested_tasks: false, origin: Location::caller() }
    }

    /// Runs tasks even when nested. Without this, a nested run serves only native events.
    ///
    /// The permission holds for this level, and not for runs nested in it. Non-nestable tasks
    /// wait regardless.
    pub fn allow_nested_tasks(mut self) -> Self {
        self.nested_tasks = true;
        self
    }

    /// A handle that ends this run, and no other.
    pub fn quit_handle(&self) -> QuitHandle {
        self.quit.clone()
    }

    /// Runs until told to quit.
    ///
    /// # Errors
    /// If the loop is stopping, the nesting is too deep, or the pump cannot wait or fails to.
    ///
    /// # Panics
    /// The outermost run resumes the panic of a task, at any level. The other tasks stay queued,
    /// and the loop can be run again.
    pub fn run(self) -> Result<(), RunError> {
        self.run_in_rounds(&mut || true)
    }

    /// Runs until a quit on this thread after which `is_done` agrees.
    pub(crate) fn run_in_rounds(self, is_done: &mut dyn FnMut() -> bool) -> Result<(), RunError> {
        let result = self.run_until_done_or_panic(is_done);
        if !self.core.is_nested()
            && let Some(panic) = self.core.panics.take()
        {
            panic.resume();
        }
        result
    }

    /// Runs until no task and no native event is ready. It waits for no timer.
    ///
    /// # Errors
    /// As for [`run`](Self::run), which also says when it panics.
    pub fn run_until_idle(self) -> Result<(), RunError> {
        self.quit.0.when_idle.store(true, Release);
        self.run()
    }

    /// Runs until told to quit, and leaves the first panic in the loop.
    pub(crate) fn run_past_panics(self) -> Result<(), RunError> {
        self.core.panics.are_kept_for_stop.set(true);
        self.run_until_done_or_panic(&mut || true)
    }

    fn run_until_done_or_panic(&self, is_done: &mut dyn FnMut() -> bool) -> Result<(), RunError> {
        run::run(&self.core, &self.quit.0, self.nested_tasks, self.origin, is_done)
    }
}

impl fmt::Debug for RunLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunLoop").field("nested_tasks", &self.nested_tasks).finish_non_exhaustive()
    }
}

/// Ends one [`RunLoop`], from any thread. It works before the run starts, and is harmless after.
///
/// If runs are nested inside that one, it ends once they have.
#[derive(Clone)]
pub struct QuitHandle(Arc<Quit>);

impl QuitHandle {
    /// Ends the run.
    ///
    /// On the loop's thread it ends when the current task returns. From another thread it first
    /// runs the tasks that were posted earlier. All other tasks stay queued.
    pub fn quit(&self) {
        let Quit { incoming, limit, .. } = &*self.0;
        if Core::owning(incoming).is_some() {
            limit.store(0, Release);
            incoming.wake_state.wake();
        } else if limit.load(Acquire) == NO_LIMIT {
            incoming.cut(|place| _ = limit.fetch_min(place, Release));
        }
    }

    /// Ends the run once no task and no native event is ready. It waits for no timer.
    pub fn quit_when_idle(&self) {
        self.0.when_idle.store(true, Release);
        self.0.incoming.interrupt();
    }
}

impl fmt::Debug for QuitHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuitHandle").finish_non_exhaustive()
    }
}

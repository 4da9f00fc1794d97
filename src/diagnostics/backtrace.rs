//! The chain of posts that led to a task.

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::panic::Location;

use crate::task::Origin;

const ANCESTORS: usize = 4;

thread_local! {
    static CURRENT: Cell<Option<TaskBacktrace>> = const { Cell::new(None) };
    /// Of the task whose panic is on its way to the loop.
    static UNWINDING: Cell<Option<TaskBacktrace>> = const { Cell::new(None) };
}

/// Where a task was posted, where the task that posted it was, and so on, for four ancestors.
///
/// The chain crosses threads, as far as their loops have
/// [`task_backtraces`](crate::LoopOptions::task_backtraces) on.
///
/// ```
/// use message_loop::{LoopOptions, TaskBacktrace, Thread};
///
/// let worker = Thread::builder("worker").options(LoopOptions::new().task_backtraces(true)).spawn()?;
/// let backtrace = worker.task_runner().task(TaskBacktrace::current).call()?.wait()?;
/// println!("{}", backtrace.expect("they are on"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskBacktrace {
    origin: Origin,
    ancestors: [Option<Origin>; ANCESTORS],
}

impl TaskBacktrace {
    /// The backtrace of the task that is running on this thread, if its loop records them.
    pub fn current() -> Option<Self> {
        CURRENT.get()
    }

    /// Where the task was posted.
    pub fn origin(&self) -> &'static Location<'static> {
        self.origin
    }

    /// Where its ancestors were posted, the nearest first.
    pub fn ancestors(&self) -> impl Iterator<Item = &'static Location<'static>> + use<> {
        self.ancestors.into_iter().flatten()
    }

    pub(super) fn new(origin: Origin, parent: Option<Self>) -> Self {
        let ancestors = parent
            .map_or([None; ANCESTORS], |Self { origin, ancestors: [a, b, c, _] }| {
                [Some(origin), a, b, c]
            });
        Self { origin, ancestors }
    }

    /// The backtrace of a panic that was just caught from the code registered at `origin`.
    pub(crate) fn of_panic(origin: Origin) -> Self {
        let mut known = [UNWINDING.take(), Self::current()].into_iter().flatten();
        known.find(|known| known.origin == origin).unwrap_or(Self::new(origin, Self::current()))
    }

    /// Runs `task` with this as the current backtrace.
    pub(super) fn enter(self, task: impl FnOnce()) {
        /// Dropped only by a panic.
        struct Unwind(Option<TaskBacktrace>);

        impl Drop for Unwind {
            fn drop(&mut self) {
                UNWINDING.set(CURRENT.replace(self.0));
            }
        }

        let unwind = Unwind(CURRENT.replace(Some(self)));
        task();
        CURRENT.set(ManuallyDrop::new(unwind).0);
    }
}

impl fmt::Display for TaskBacktrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "posted at {}", self.origin)?;
        self.ancestors().try_for_each(|ancestor| write!(f, "\n  by a task posted at {ancestor}"))
    }
}

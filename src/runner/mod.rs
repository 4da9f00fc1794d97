//! Posting: the three runners, and the builder that they share.

mod any;
mod builder;
mod handle;
mod local;
mod owner;
mod remote;
mod target;
mod typed;

pub use any::AnyRunner;
pub use builder::TaskBuilder;
pub(crate) use builder::When;
pub use handle::{LocalTaskHandle, TaskHandle};
pub use local::LocalRunner;
pub(crate) use local::SourceGuard;
pub use remote::TaskRunner;
pub(crate) use target::Ownership;
pub use typed::{TypedLocalRunner, TypedRunner};

/// The shorthands of every runner. Each is one chain of calls on the runner's `task` builder.
macro_rules! post_shorthands {
    ($($task:tt)+) => {
        /// Posts `task` to run as soon as it can, after the tasks posted before it.
        ///
        /// # Errors
        /// If the loop is closed or its backlog is full. The task is then dropped here.
        #[inline]
        #[track_caller]
        pub fn post_task(&self, task: impl $($task)+) -> Result<(), $crate::PostError> {
            self.task(task).post()
        }

        /// Posts `task` to run once `delay` has passed, and never before.
        ///
        /// # Errors
        /// As for [`post_task`](Self::post_task).
        #[inline]
        #[track_caller]
        pub fn post_delayed_task(
            &self,
            delay: std::time::Duration,
            task: impl $($task)+,
        ) -> Result<(), $crate::PostError> {
            self.task(task).delay(delay).post()
        }

        /// Posts a `task` that never runs inside a nested run.
        ///
        /// # Errors
        /// As for [`post_task`](Self::post_task).
        #[inline]
        #[track_caller]
        pub fn post_non_nestable_task(&self, task: impl $($task)+) -> Result<(), $crate::PostError> {
            self.task(task).non_nestable().post()
        }
    };
}
use post_shorthands;

/// For a `TaskBuilder` that has `post`.
macro_rules! post_counting {
    () => {
        /// Also counts `bytes`, which are allocated elsewhere, toward the backlog until it starts.
        #[inline]
        pub(crate) fn post_counting(self, bytes: usize) -> Result<(), $crate::PostError> {
            match self.runner.backlog().sample(bytes) {
                None => self.post(),
                charge => self.map(|task| $crate::backlog::charged(charge, task)).post(),
            }
        }
    };
}
use post_counting;

/// The options that tasks, futures, messages and timers share. The type has `fn map_header`.
macro_rules! task_options {
    () => {
        /// Sets how urgent it is.
        #[inline]
        pub fn priority(self, priority: $crate::Priority) -> Self {
            self.map_header(|header| header.with_priority(priority))
        }

        /// Keeps it out of nested runs: it waits until no task or callback is on the stack.
        #[inline]
        pub fn non_nestable(self) -> Self {
            self.map_header(|header| header.with($crate::task::Flag::NonNestable))
        }

        /// Lets it run while a barrier is up. A full backlog does not refuse it either.
        #[inline]
        pub fn pass_barriers(self) -> Self {
            self.map_header(|header| header.with($crate::task::Flag::PassesBarriers))
        }
    };
}
pub(crate) use task_options;

/// Evaluates `$post` with `$task` wrapped in a probe, if the loop has a diagnostic tool on.
macro_rules! with_probe {
    ($incoming:expr, $header:expr, $deadline:expr, |$task:ident| $post:expr) => {
        if $incoming.probes.are_on() {
            $crate::runner::rarely(move || {
                let probe = $incoming.probe($header, $deadline);
                let $task = move || probe.run($task);
                $post
            })
        } else {
            $post
        }
    };
}
use with_probe;

/// Keeps a path that is off by default out of the code that every post inlines. Give it a `move`
/// closure: what that borrows must be spilled to memory on the common path too.
#[cold]
#[inline(never)]
fn rarely<R>(path: impl FnOnce() -> R) -> R {
    path()
}

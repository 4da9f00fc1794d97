//! Posting: the three runners, and the builder that they share.

mod builder;
mod handle;
mod local;
mod remote;
mod typed;

pub use builder::TaskBuilder;
pub(crate) use builder::When;
pub use handle::{LocalTaskHandle, TaskHandle};
pub use local::LocalRunner;
pub use remote::TaskRunner;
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

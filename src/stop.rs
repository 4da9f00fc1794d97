//! What a stop waits for.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::queue::IncomingQueue;
use crate::task::Flag;
use crate::{LocalRunner, PoolRunner, PostError, TaskBuilder, TaskRunner};

/// What a stop of its thread or pool does to a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OnStop {
    /// The task runs if it is due, and the stop waits for it. This is the default.
    #[default]
    Run,
    /// The task is dropped if it has not started. If it has, the stop waits for it.
    Skip,
    /// Like `Skip`, but a pool's stop does not wait for it either: it goes on until it ends, or the
    /// process does. A `Thread` has to wait.
    Abandon,
}

impl<Runner, F> TaskBuilder<'_, Runner, F> {
    /// Sets what a stop does to the task.
    #[inline]
    pub fn on_stop(mut self, on_stop: OnStop) -> Self {
        self.header = self.header.without(Flag::SkippedByStop).without(Flag::AbandonedByStop);
        match on_stop {
            OnStop::Run => self,
            OnStop::Skip => self.with(Flag::SkippedByStop),
            OnStop::Abandon => self.with(Flag::SkippedByStop).with(Flag::AbandonedByStop),
        }
    }
}

/// Makes a stop wait until it is dropped. Meanwhile the loop or pool carries on as usual, so work of
/// several steps can finish. `stop_now` does not wait, and nor does dropping a `MessageLoop`.
///
/// ```
/// use std::time::Duration;
/// use message_loop::{Thread, sleep};
///
/// let disk = Thread::spawn("disk")?;
/// let saving = disk.task_runner().defer_stop()?;
/// let saved = disk.task_runner().spawn(async move {
///     sleep(Duration::from_millis(1)).await;
///     drop(saving);
/// })?;
/// disk.stop()?;
/// assert!(saved.wait().is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it lets the stop go ahead"]
pub struct StopGuard {
    incoming: Arc<IncomingQueue>,
    key: usize,
}

impl TaskRunner {
    /// Makes a stop of this runner's thread or pool wait until the guard is dropped.
    ///
    /// # Errors
    /// If the runner is closed, or a stop has been called, even one that waits for other guards.
    #[track_caller]
    pub fn defer_stop(&self) -> Result<StopGuard, PostError> {
        let (incoming, origin) = (self.incoming(), Location::caller());
        let key = if self.is_closed() { None } else { incoming.add_stop_guard(origin) };
        Ok(StopGuard { key: key.ok_or(PostError::Closed)?, incoming: Arc::clone(incoming) })
    }
}

impl LocalRunner {
    /// Makes a stop of this thread wait until the guard is dropped.
    ///
    /// # Errors
    /// As for [`TaskRunner::defer_stop`].
    #[track_caller]
    pub fn defer_stop(&self) -> Result<StopGuard, PostError> {
        self.task_runner().defer_stop()
    }
}

impl PoolRunner {
    /// Makes a stop of the pool wait until the guard is dropped.
    ///
    /// # Errors
    /// As for [`TaskRunner::defer_stop`].
    #[track_caller]
    pub fn defer_stop(&self) -> Result<StopGuard, PostError> {
        self.runner.defer_stop()
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.incoming.remove_stop_guard(self.key);
    }
}

impl fmt::Debug for StopGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StopGuard").finish_non_exhaustive()
    }
}

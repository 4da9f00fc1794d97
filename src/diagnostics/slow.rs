//! Tasks that start late or run long.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::TaskBacktrace;
use crate::unwind::ignore_panic;

/// A task that passed a threshold of [`LoopOptions::slow_tasks`](crate::LoopOptions::slow_tasks).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SlowTask {
    /// The name of its loop's thread.
    pub thread: String,
    /// Where it was posted, with its ancestors if backtraces are on.
    pub backtrace: TaskBacktrace,
    /// How long it waited, since it was posted or fell due.
    pub queued: Duration,
    /// How long it ran, not counting runs nested in it.
    pub ran: Duration,
}

impl fmt::Display for SlowTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { thread, backtrace, queued, ran } = self;
        write!(f, "a task on {thread:?} waited {queued:.1?} and ran {ran:.1?}, {backtrace}")
    }
}

#[derive(Clone)]
pub(crate) struct SlowTasks {
    pub(crate) late_start: Duration,
    pub(crate) long_run: Duration,
    pub(crate) report: Arc<dyn Fn(&SlowTask) + Send + Sync>,
}

impl SlowTasks {
    pub(super) fn are_passed(&self, queued: Duration, ran: Duration) -> bool {
        queued > self.late_start || ran > self.long_run
    }

    /// The task may be unwinding, so a panic of the report stops here.
    pub(super) fn report(&self, task: &SlowTask) {
        ignore_panic(|| (self.report)(task));
    }
}

impl fmt::Debug for SlowTasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SlowTasks")
            .field("late_start", &self.late_start)
            .field("long_run", &self.long_run)
            .finish_non_exhaustive()
    }
}

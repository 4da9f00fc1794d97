//! Android's sync barrier.

use crate::task::Place;
use crate::{LocalRunner, TaskRunner};

/// Holds back the tasks that are posted after it, until it is dropped.
///
/// A barrier is a cut in the posting order, across every priority. Tasks posted before it run, as
/// do those marked to [pass](crate::TaskBuilder::pass_barriers). Delayed tasks that fall due after
/// it wait. Barriers stack, and held tasks resume in order. It may be dropped on any thread, even
/// after the loop is gone.
///
/// ```
/// use std::sync::mpsc;
/// use message_loop::Thread;
///
/// let ui = Thread::spawn("ui")?;
/// let runner = ui.task_runner();
/// let (log, events) = mpsc::channel();
///
/// let barrier = runner.raise_barrier();
/// let log2 = log.clone();
/// runner.post_task(move || log2.send("message").unwrap())?;
/// let frame = move || {
///     log.send("frame").unwrap();
///     drop(barrier);
/// };
/// runner.task(frame).pass_barriers().post()?;
/// assert_eq!(events.iter().collect::<Vec<_>>(), ["frame", "message"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it lifts the barrier"]
pub struct Barrier {
    runner: TaskRunner,
    place: Place,
}

impl TaskRunner {
    /// Holds back the tasks that are posted from now on.
    pub fn raise_barrier(&self) -> Barrier {
        Barrier { runner: self.clone(), place: self.hold_from_here() }
    }
}

impl LocalRunner {
    /// Holds back the tasks that are posted from now on.
    pub fn raise_barrier(&self) -> Barrier {
        self.task_runner().raise_barrier()
    }
}

impl Drop for Barrier {
    fn drop(&mut self) {
        self.runner.release_from(self.place);
    }
}

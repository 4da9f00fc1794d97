//! Taking a posted task back.

use super::{LocalRunner, TaskRunner};
use crate::collections::Key;
use crate::queue::ItemId;

/// Cancels one task, from any thread. Dropping the handle cancels nothing.
#[derive(Clone, Debug)]
pub struct TaskHandle {
    pub(super) runner: TaskRunner,
    pub(super) id: ItemId,
}

impl TaskHandle {
    /// Drops the task here and now, unless it has started or is gone. It wakes nobody.
    ///
    /// Returns true if this call is why the task will never run, which is so at most once.
    #[inline]
    pub fn cancel(&self) -> bool {
        self.take().is_some()
    }

    /// Cancels the task, and leaves it to the caller to drop.
    #[inline]
    pub(crate) fn take(&self) -> Option<impl Sized> {
        let incoming = self.runner.incoming();
        let task = incoming.cancelable.cancel(incoming, self.id);
        if task.is_some() {
            self.runner.note_cancel();
        }
        task
    }

    /// Whether the task is still waiting to run.
    pub fn is_pending(&self) -> bool {
        let incoming = self.runner.incoming();
        incoming.cancelable.with(incoming, |tasks| tasks.contains(self.id))
    }
}

/// A [`TaskHandle`] for a task that was posted through a [`LocalRunner`]. It is not `Send`.
#[derive(Clone, Debug)]
pub struct LocalTaskHandle {
    pub(super) runner: LocalRunner,
    pub(super) key: Key,
}

impl LocalTaskHandle {
    /// Drops the task here and now, unless it has started or is gone.
    ///
    /// Returns true if this call is why the task will never run, which is so at most once.
    #[inline]
    pub fn cancel(&self) -> bool {
        self.runner.cancel(self.key)
    }

    /// Whether the task is still waiting to run.
    pub fn is_pending(&self) -> bool {
        self.runner.is_pending(self.key)
    }
}

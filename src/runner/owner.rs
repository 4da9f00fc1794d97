//! Tasks that are about an object's life: skipped once it is dead, or there to end it.

use std::{rc, sync};

use crate::task::Flag;
use crate::{LocalRunner, PostError, TaskBuilder, TaskRunner};

impl TaskRunner {
    /// Starts a post of a task that is given its `owner`, and is skipped if that is dead by then.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use message_loop::{MessageLoop, RunLoop};
    ///
    /// let main = MessageLoop::new();
    /// let tab = Arc::new("tab");
    /// main.task_runner().task_for(Arc::downgrade(&tab), |_tab| unreachable!()).post()?;
    /// drop(tab);
    /// RunLoop::new().run_until_idle()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn task_for<O, F>(
        &self,
        owner: sync::Weak<O>,
        task: F,
    ) -> TaskBuilder<'_, Self, impl FnOnce() + Send + use<O, F>>
    where
        O: ?Sized + Send + Sync + 'static,
        F: FnOnce(sync::Arc<O>) + Send + 'static,
    {
        self.task(move || owner.upgrade().map_or((), task))
    }

    /// Drops `value` on the loop's thread, after the tasks posted so far and outside any nested
    /// run. A full backlog does not refuse it.
    ///
    /// ```
    /// # let worker = message_loop::Thread::spawn("worker")?;
    /// let large = vec![0_u8; 1 << 20];
    /// worker.task_runner().drop_soon(large)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the loop is closed. The value is then dropped here.
    #[track_caller]
    pub fn drop_soon(&self, value: impl Send + 'static) -> Result<(), PostError> {
        self.task(|| drop(value)).non_nestable().with(Flag::Essential).post()
    }
}

impl LocalRunner {
    /// Starts a post of a task that is given its `owner`, and is skipped if that is dead by then.
    #[track_caller]
    pub fn task_for<O, F>(
        &self,
        owner: rc::Weak<O>,
        task: F,
    ) -> TaskBuilder<'_, Self, impl FnOnce() + use<O, F>>
    where
        O: ?Sized + 'static,
        F: FnOnce(rc::Rc<O>) + 'static,
    {
        self.task(move || owner.upgrade().map_or((), task))
    }

    /// Drops `value` after the tasks posted so far, when no task or callback is on the stack.
    ///
    /// # Errors
    /// If the loop is closed. The value is then dropped at once.
    #[track_caller]
    pub fn drop_soon(&self, value: impl Sized + 'static) -> Result<(), PostError> {
        self.task(|| drop(value)).non_nestable().with(Flag::Essential).post()
    }
}

//! Posting from the loop's own thread.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::builder::When;
use super::{TaskBuilder, TaskRunner};
use crate::PostError;
use crate::queue::{News, PendingTasks};
use crate::runtime::{Core, Observer, Subscription};
use crate::table::Key;
use crate::task::Header;
use crate::time::Time;

/// A [`TaskRunner`] for the loop's own thread. Its tasks need not be `Send`.
///
/// They take their place in the same order as tasks from other threads.
///
/// ```
/// use std::{cell::Cell, rc::Rc};
/// use message_loop::{MessageLoop, RunLoop};
///
/// let main = MessageLoop::new();
/// let clicks = Rc::new(Cell::new(0));
/// let counter = clicks.clone();
/// main.local_runner().post_task(move || counter.set(1))?;
/// RunLoop::new().run_until_idle()?;
/// assert_eq!(clicks.get(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct LocalRunner {
    pub(crate) core: Rc<Core>,
}

impl LocalRunner {
    /// The runner of this thread's loop, if it has one.
    #[inline]
    pub fn current() -> Option<Self> {
        Core::current().map(|core| Self { core })
    }

    /// A runner for the same loop that other threads can use.
    pub fn task_runner(&self) -> TaskRunner {
        TaskRunner { incoming: Arc::clone(&self.core.incoming) }
    }

    /// The time on the loop's clock, which delays and deadlines count on.
    pub fn now(&self) -> Instant {
        self.core.incoming.clock.now_as_instant()
    }

    /// Starts a post with options.
    #[inline]
    #[track_caller]
    pub fn task<F: FnOnce() + 'static>(&self, task: F) -> TaskBuilder<'_, Self, F> {
        TaskBuilder::new(self, task)
    }

    super::post_shorthands!(FnOnce() + 'static);

    /// Calls `modal`, and lets tasks run inside a foreign modal loop that it enters, such as a
    /// native dialog. Non-nestable tasks wait until it returns.
    ///
    /// The permission holds for one level. For a run of your own, use
    /// [`RunLoop::allow_nested_tasks`](crate::RunLoop::allow_nested_tasks).
    pub fn allow_nested_tasks<R>(&self, modal: impl FnOnce() -> R) -> R {
        self.core.allow_nested_tasks(modal)
    }

    /// Lists the tasks that are waiting, and why. It takes time in proportion to their number.
    ///
    /// ```
    /// use message_loop::{MessageLoop, PendingReason};
    ///
    /// let main = MessageLoop::new();
    /// let _barrier = main.task_runner().raise_barrier();
    /// main.task_runner().post_task(|| {})?;
    /// let pending = main.local_runner().pending();
    /// assert_eq!(pending.tasks()[0].reason, PendingReason::Barrier);
    /// println!("{pending}");
    /// # Ok::<(), message_loop::PostError>(())
    /// ```
    pub fn pending(&self) -> PendingTasks {
        self.core.pending()
    }

    /// Tells `observer` of tasks, of nesting and of the loop's destruction.
    #[track_caller]
    pub fn observe(&self, observer: impl Observer) -> Subscription {
        self.core.add_observer(Rc::new(observer))
    }

    /// Drops the task once the queue is no longer borrowed.
    #[inline]
    pub(crate) fn cancel(&self, key: Key) -> bool {
        let closure = self.core.work.borrow_mut().cancel(key);
        closure.is_some()
    }

    #[inline]
    pub(crate) fn submit<F>(&self, header: Header, when: When, task: F) -> Result<(), PostError>
    where
        F: FnOnce() + 'static,
    {
        if !when.is_now() {
            return self
                .submit_in_slot(header, when.deadline(&self.core.incoming.clock), task)
                .map(drop);
        }
        self.core.push(header, task)?;
        self.core.incoming.attention.signal(News::NONE).send();
        Ok(())
    }

    #[inline]
    pub(crate) fn submit_in_slot<F>(
        &self,
        header: Header,
        deadline: Option<Time>,
        task: F,
    ) -> Result<Key, PostError>
    where
        F: FnOnce() + 'static,
    {
        let Core { incoming, work, .. } = &*self.core;

        let mut work = work.borrow_mut();
        work.admit(header)?;
        let (key, is_news) = work.push_in_slot(header, deadline, task);
        drop(work);
        if is_news {
            incoming.attention.signal(News::NONE).send();
        }
        Ok(key)
    }
}

impl fmt::Debug for LocalRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LocalRunner").field(&Arc::as_ptr(&self.core.incoming)).finish()
    }
}

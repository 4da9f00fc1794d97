//! Posting from the loop's own thread.

use std::fmt;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

use super::builder::When;
use super::{TaskBuilder, TaskRunner, with_probe};
use crate::PostError;
use crate::backlog::Backlog;
use crate::collections::Key;
use crate::queue::{Notifier, PendingTasks, Source};
use crate::runtime::{Core, LoopLocals, Observer, Subscription};
use crate::task::Header;
use crate::time::{Clock, Time};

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
    #[inline]
    pub fn task_runner(&self) -> TaskRunner {
        TaskRunner::of_loop(self.core.clone_incoming())
    }

    /// The time on the loop's clock, which delays and deadlines count on.
    pub fn now(&self) -> Instant {
        self.clock().now_as_instant()
    }

    /// Starts a post with options.
    #[inline]
    #[track_caller]
    pub fn task<T, F: FnOnce() -> T + 'static>(&self, task: F) -> TaskBuilder<'_, Self, F> {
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
}

/// What features use of this thread's loop. They know nothing else of it.
impl LocalRunner {
    #[track_caller]
    pub(crate) fn expect_current() -> Self {
        Self { core: Core::expect_current() }
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.core.incoming.clock
    }

    #[inline]
    pub(crate) fn backlog(&self) -> &Arc<Backlog> {
        &self.core.incoming.backlog
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.core.incoming.wake_state.is_closed()
    }

    /// See [`TaskRunner::id`].
    #[inline]
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.core.incoming).addr()
    }

    #[inline]
    pub(crate) fn locals(&self) -> &LoopLocals {
        &self.core.locals
    }

    /// The origin and options of the innermost task on the stack.
    #[inline]
    pub(crate) fn running(&self) -> Header {
        self.core.running.get().header
    }

    #[inline]
    pub(crate) fn submit<F>(&self, header: Header, when: When, task: F) -> Result<(), PostError>
    where
        F: FnOnce() + 'static,
    {
        let core = &*self.core;
        match when.deadline(self.clock()) {
            None => with_probe!(core.incoming, header, None, |task| core.push(header, || task)),
            deadline => self.submit_to_table(header, deadline, task).map(drop),
        }
    }

    /// Posts a task that is delayed, or cancelable, or both.
    #[inline]
    pub(crate) fn submit_to_table(
        &self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + 'static,
    ) -> Result<Key, PostError> {
        let core = &*self.core;
        with_probe!(core.incoming, header, deadline, |task| core
            .push_to_table(header, deadline, task))
    }

    /// Drops the task once the queue is no longer borrowed.
    #[inline]
    pub(crate) fn cancel(&self, key: Key) -> bool {
        let closure = self.core.work.borrow_mut().cancel(key);
        closure.is_some()
    }

    pub(crate) fn is_pending(&self, key: Key) -> bool {
        self.core.work.borrow().is_pending(key)
    }

    /// Runs `code`, which was never queued, as the diagnostic tools would a task with `header`.
    pub(crate) fn run_in_place(&self, header: Header, code: impl FnOnce()) {
        match &self.core.monitor {
            Some(monitor) => monitor.run_in_place(header, code),
            None => code(),
        }
    }

    /// Adds 1 as a precise timer is made, and -1 as it ends.
    pub(crate) fn count_precise_timer(&self, change: isize) {
        self.core.work.borrow_mut().count_precise_timer(change);
    }

    /// Has the loop collect from `source` whenever it is notified, until the guard is dropped.
    pub(crate) fn add_source(&self, source: Weak<dyn Source>) -> SourceGuard {
        let notifier = self.core.work.borrow_mut().add_source(source);
        SourceGuard { runner: self.clone(), notifier }
    }
}

pub(crate) struct SourceGuard {
    pub(crate) runner: LocalRunner,
    pub(crate) notifier: Notifier,
}

impl Drop for SourceGuard {
    fn drop(&mut self) {
        self.runner.core.work.borrow_mut().remove_source(&self.notifier);
    }
}

impl fmt::Debug for LocalRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LocalRunner").field(&Arc::as_ptr(&self.core.incoming)).finish()
    }
}

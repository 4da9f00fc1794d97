//! Post and reply: the task runs there, and its result reaches a reply here.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;

use super::TaskError;
use super::store::{Contained, Store};
use crate::runner::When;
use crate::runtime::Core;
use crate::table::Key;
use crate::task::{Flag, Header};
use crate::{LocalRunner, PostError, TaskBuilder, TaskHandle, TaskRunner};

impl<'a, T: Send + 'static, F: FnOnce() -> T + Send + 'static> TaskBuilder<'a, TaskRunner, F> {
    /// Hands the task's result to `reply`, on the calling thread's loop.
    ///
    /// Set the task's options before this. The reply need not be `Send`, and never leaves this thread. It has the task's priority, and
    /// no backlog refuses it. It gets an error if the task panics or is dropped. If this loop
    /// closes first, it drops the reply uncalled.
    ///
    /// ```
    /// use message_loop::{MessageLoop, RunLoop, Thread};
    ///
    /// let _main = MessageLoop::new();
    /// let worker = Thread::spawn("worker")?;
    /// let run = RunLoop::new();
    /// let quit = run.quit_handle();
    /// let show = move |answer| {
    ///     assert_eq!(answer, Ok(42));
    ///     quit.quit();
    /// };
    /// worker.task_runner().task(|| 6 * 7).reply(show).post()?;
    /// run.run()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Panics
    /// If this thread has no loop.
    #[inline]
    #[track_caller]
    pub fn reply<R>(self, reply: R) -> ReplyBuilder<'a, F, R>
    where
        R: FnOnce(Result<T, TaskError>) + 'static,
    {
        ReplyBuilder { task: self, reply, home: LocalRunner { core: Core::expect_current() } }
    }
}

/// A task and its reply, from [`TaskBuilder::reply`].
#[must_use = "the task is dropped unless it is posted"]
pub struct ReplyBuilder<'a, F, R> {
    task: TaskBuilder<'a, TaskRunner, F>,
    reply: R,
    home: LocalRunner,
}

impl<T, F, R> ReplyBuilder<'_, F, R>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
    R: FnOnce(Result<T, TaskError>) + 'static,
{
    /// Posts the task.
    ///
    /// # Errors
    /// If either loop is closed, or the task's is full. Task and reply are then dropped here.
    #[inline]
    pub fn post(self) -> Result<(), PostError> {
        let Self { task, reply, home } = self;
        leave_reply(&home, task, reply)?.0.post()
    }

    /// Posts the task, and returns a handle that can suppress the reply.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    pub fn post_cancelable(self) -> Result<ReplyHandle, PostError> {
        let Self { task, reply, home } = self;
        let (task, key) = leave_reply(&home, task, reply)?;
        let task = task.post_cancelable()?;
        Ok(ReplyHandle { task, home, key, look_up: look_up::<R> })
    }
}

/// Stores `reply` in the loop of `home`, and gives `task` a ticket back to it.
#[inline]
fn leave_reply<'a, T, F, R>(
    home: &LocalRunner,
    task: TaskBuilder<'a, TaskRunner, F>,
    reply: R,
) -> Result<(TaskBuilder<'a, TaskRunner, impl FnOnce() + Send + use<T, F, R>>, Key), PostError>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
    R: FnOnce(Result<T, TaskError>) + 'static,
{
    let store = Replies::of(&home.core)
        .filter(|_| !home.core.incoming.is_closed())
        .ok_or(PostError::Closed)?;
    let key = store.replies.insert(task.header.origin, reply);
    let header = Header::at(task.header.origin).with_priority(task.header.priority());
    let ticket = ReturnTicket::<T, R> {
        home: store.runner(home),
        header: header.with(Flag::Essential),
        key,
        outcome: Err(TaskError::Dropped),
        reply: PhantomData,
    };
    Ok((task.map(|task| move || ticket.run(task)), key))
}

/// One loop's waiting replies of one type.
struct Replies<R> {
    replies: Store<R>,
    /// Cloned in batches. One at a time, the count's cache line would follow every ticket to the
    /// worker and back, which doubles the cost of a reply.
    runners: RefCell<Vec<TaskRunner>>,
}

impl<R> Default for Replies<R> {
    fn default() -> Self {
        Self { replies: Store::default(), runners: RefCell::default() }
    }
}

impl<R: 'static> Replies<R> {
    #[inline]
    fn of(core: &Core) -> Option<Rc<Self>> {
        core.values.get()
    }

    #[inline]
    fn runner(&self, home: &LocalRunner) -> TaskRunner {
        let mut runners = self.runners.borrow_mut();
        runners.pop().unwrap_or_else(|| {
            runners.resize_with(32, || home.task_runner());
            home.task_runner()
        })
    }
}

/// Finds a reply of type `R`, and drops it if `remove`.
fn look_up<R: 'static>(core: &Core, key: Key, remove: bool) -> bool {
    Replies::<R>::of(core).is_some_and(|store| match remove {
        true => store.replies.remove(key).is_some(),
        false => store.replies.with(key, |_| ()).is_some(),
    })
}

impl<F, R> fmt::Debug for ReplyBuilder<'_, F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReplyBuilder").field(&self.task).finish()
    }
}

/// Travels with the task, and sends the reply's key home exactly once: when it is dropped.
struct ReturnTicket<T: Send + 'static, R: FnOnce(Result<T, TaskError>) + 'static> {
    home: TaskRunner,
    header: Header,
    key: Key,
    outcome: Result<T, TaskError>,
    reply: PhantomData<fn(R)>,
}

impl<T: Send + 'static, R: FnOnce(Result<T, TaskError>) + 'static> ReturnTicket<T, R> {
    #[inline]
    fn run(mut self, task: impl FnOnce() -> T) {
        self.outcome = Err(TaskError::Panicked);
        self.outcome = Ok(task());
    }
}

impl<T: Send + 'static, R: FnOnce(Result<T, TaskError>) + 'static> Drop for ReturnTicket<T, R> {
    #[inline]
    fn drop(&mut self) {
        // Dropped at home, the task was refused or cancelled, or the loop is closing.
        if matches!(self.outcome, Err(TaskError::Dropped))
            && let Some(home) = Core::owning(&self.home.incoming)
        {
            look_up::<R>(&home, self.key, true);
            return;
        }
        let (key, outcome) =
            (self.key, std::mem::replace(&mut self.outcome, Err(TaskError::Dropped)));
        let call_reply = move || {
            if let Some(reply) =
                Core::current().and_then(|core| Replies::<R>::of(&core)?.replies.remove(key))
            {
                reply(outcome);
            }
        };
        // A closed loop drops the reply by itself.
        let _ = self.home.submit(self.header, When::Now, call_reply);
    }
}

/// Cancels a task and its reply, on the reply's thread. Dropping the handle cancels nothing.
#[derive(Clone, Debug)]
pub struct ReplyHandle {
    task: TaskHandle,
    home: LocalRunner,
    key: Key,
    look_up: fn(&Core, Key, bool) -> bool,
}

impl ReplyHandle {
    /// Drops the reply uncalled, and the task too unless it has started.
    ///
    /// Returns true if this call is why the reply will never run.
    #[track_caller]
    pub fn cancel(&self) -> bool {
        // Taken first, and dropped safely, in case the reply's destructor panics.
        let _task = Contained::new(Location::caller(), self.task.take());
        (self.look_up)(&self.home.core, self.key, true)
    }

    /// Whether the reply is still to come.
    pub fn is_pending(&self) -> bool {
        (self.look_up)(&self.home.core, self.key, false)
    }

    /// The task outlives the reply if the reply's loop goes first.
    pub(super) fn has_anything_to_cancel(&self) -> bool {
        self.is_pending() || self.task.is_pending()
    }
}

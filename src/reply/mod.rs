//! Post and reply: the task runs there, and its result reaches a reply here.

mod posting;
mod to_runner;

use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;
use std::{fmt, mem};

use self::to_runner::SharedReply;
use crate::backlog::charged;
use crate::collections::Key;
use crate::runner::When;
use crate::runtime::{CatchOnDrop, LoopLocals};
use crate::task::{Flag, Header};
use crate::{LocalRunner, PostError, TaskBuilder, TaskError, TaskHandle, TaskRunner};

impl<'a, T: Send + 'static, F: FnOnce() -> T + Send + 'static> TaskBuilder<'a, TaskRunner, F> {
    /// Hands the task's result to `reply`, on the calling thread's loop.
    ///
    /// Set the task's options before this. The reply need not be `Send`, and never leaves this
    /// thread. It has the task's priority, and no backlog refuses it. It gets an error if the task
    /// panics or is dropped. If the post is refused or cancelled, or this loop closes first, the
    /// reply is dropped uncalled.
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
    /// If this thread has no loop. Use [`reply_on`](Self::reply_on) there.
    #[inline]
    #[track_caller]
    pub fn reply<R>(self, reply: R) -> ReplyBuilder<'a, F, R>
    where
        R: FnOnce(Result<T, TaskError>) + 'static,
    {
        ReplyBuilder { task: self, reply, home: LocalRunner::expect_current() }
    }
}

/// A task and its reply, from [`TaskBuilder::reply`] or [`TaskBuilder::reply_on`].
#[must_use = "the task is dropped unless it is posted"]
pub struct ReplyBuilder<'a, F, R, Home = LocalRunner> {
    task: TaskBuilder<'a, TaskRunner, F>,
    reply: R,
    home: Home,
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
        let bytes = LoopLocals::bytes_of::<Reply<R>>();
        let (task, key) = store_reply(&home, task, reply)?;
        posting::mark(id_of(key), || task.post_counting(bytes))
    }

    /// Posts the task, and returns a handle that can suppress the reply.
    ///
    /// # Errors
    /// As for [`post`](Self::post).
    pub fn post_cancelable(self) -> Result<ReplyHandle, PostError> {
        let Self { task, reply, home } = self;
        let (task, key) = store_reply(&home, task, reply)?;
        let charge = task.runner.backlog().sample(LoopLocals::bytes_of::<Reply<R>>());
        let task = task.map(|task| charged(charge, task));
        let task = posting::mark(id_of(key), || task.post_cancelable())?;
        let reply = Stored::Local { home, key, has: has_reply::<R>, remove: remove_reply::<R> };
        Ok(ReplyHandle { task, reply })
    }
}

/// It is odd, so that it is the address of no reply for another runner.
#[inline]
fn id_of(key: Key) -> usize {
    (key.generation as usize) << 1 | 1
}

/// A reply has its task's priority, and no backlog refuses it.
#[inline]
fn reply_header(task: Header) -> Header {
    Header::at(task.origin).with_priority(task.priority()).with(Flag::Essential)
}

/// Stores `reply` in the loop of `home`, and makes `task` send its result there.
#[inline]
fn store_reply<'a, T, F, R>(
    home: &LocalRunner,
    task: TaskBuilder<'a, TaskRunner, F>,
    reply: R,
) -> Result<(TaskBuilder<'a, TaskRunner, impl FnOnce() + Send + use<T, F, R>>, Key), PostError>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
    R: FnOnce(Result<T, TaskError>) + 'static,
{
    if home.is_closed() {
        return Err(PostError::Closed);
    }
    let key = home.locals().insert(task.header.origin, Reply(reply));
    let sender = ResultSender::<T, R> {
        home: home.task_runner(),
        header: reply_header(task.header),
        key,
        outcome: Err(TaskError::Dropped),
        reply: PhantomData,
    };
    Ok((task.map(|task| move || sender.run(task)), key))
}

/// A reply among the locals of its loop.
struct Reply<R>(R);

fn has_reply<R: 'static>(home: &LocalRunner, key: Key) -> bool {
    home.locals().contains::<Reply<R>>(key)
}

fn remove_reply<R: 'static>(home: &LocalRunner, key: Key) -> bool {
    home.locals().remove::<Reply<R>>(key).is_some()
}

impl<'a, F, R, Home> ReplyBuilder<'a, F, R, Home> {
    pub(crate) fn task(&self) -> &TaskBuilder<'a, TaskRunner, F> {
        &self.task
    }

    /// The same options and reply around another task.
    pub(crate) fn map<G>(self, wrap: impl FnOnce(F) -> G) -> ReplyBuilder<'a, G, R, Home> {
        ReplyBuilder { task: self.task.map(wrap), reply: self.reply, home: self.home }
    }
}

impl<F, R, Home> fmt::Debug for ReplyBuilder<'_, F, R, Home> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReplyBuilder").field(&self.task).finish()
    }
}

/// Travels with the task. When it is dropped, whatever became of the task, it posts the outcome and
/// the reply's key to the reply's loop.
struct ResultSender<T: Send + 'static, R: FnOnce(Result<T, TaskError>) + 'static> {
    home: TaskRunner,
    header: Header,
    key: Key,
    outcome: Result<T, TaskError>,
    reply: PhantomData<fn(R)>,
}

impl<T: Send + 'static, R: FnOnce(Result<T, TaskError>) + 'static> ResultSender<T, R> {
    #[inline]
    fn run(mut self, task: impl FnOnce() -> T) {
        self.outcome = Err(TaskError::Panicked);
        self.outcome = Ok(task());
    }
}

impl<T: Send + 'static, R: FnOnce(Result<T, TaskError>) + 'static> Drop for ResultSender<T, R> {
    #[inline]
    fn drop(&mut self) {
        // Nothing is posted for a task that was refused or cancelled, or to a loop that is closing.
        if matches!(self.outcome, Err(TaskError::Dropped))
            && let Some(home) = self.home.as_local()
            && (posting::is(id_of(self.key))
                || home.is_closed()
                || !has_reply::<R>(&home, self.key))
        {
            remove_reply::<R>(&home, self.key);
            return;
        }
        let (key, outcome) = (self.key, mem::replace(&mut self.outcome, Err(TaskError::Dropped)));
        let call_reply = move || {
            if let Some(Reply::<R>(reply)) = LoopLocals::with_current(|all| all.remove(key)) {
                reply(outcome);
            }
        };
        // A closed loop drops the reply by itself.
        let _ = self.home.submit(self.header, When::Now, call_reply);
    }
}

/// Cancels a task and its reply, on the thread that posted them. Dropping the handle cancels nothing.
#[derive(Clone)]
pub struct ReplyHandle {
    task: TaskHandle,
    reply: Stored,
}

#[derive(Clone)]
enum Stored {
    Local {
        home: LocalRunner,
        key: Key,
        has: fn(&LocalRunner, Key) -> bool,
        remove: fn(&LocalRunner, Key) -> bool,
    },
    Shared(Arc<dyn SharedReply>),
}

impl fmt::Debug for ReplyHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyHandle").field("task", &self.task).finish_non_exhaustive()
    }
}

impl ReplyHandle {
    /// Drops the reply uncalled, and the task too unless it has started.
    ///
    /// Returns true if this call is why the reply will never run.
    #[track_caller]
    pub fn cancel(&self) -> bool {
        // Taken first, and dropped safely, in case the reply's destructor panics.
        let _task = CatchOnDrop::new(Location::caller(), self.task.take());
        match &self.reply {
            Stored::Local { home, key, remove, .. } => remove(home, *key),
            Stored::Shared(reply) => reply.remove(),
        }
    }

    /// Whether the reply is still to come.
    pub fn is_pending(&self) -> bool {
        match &self.reply {
            Stored::Local { home, key, has, .. } => has(home, *key),
            Stored::Shared(reply) => reply.is_pending(),
        }
    }

    /// The task outlives the reply if the reply's loop goes first.
    pub(crate) fn has_anything_to_cancel(&self) -> bool {
        self.is_pending() || self.task.is_pending()
    }
}

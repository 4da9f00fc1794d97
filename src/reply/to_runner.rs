//! A reply that goes to any runner. It is `Send`, so it travels with its task.

use std::sync::Arc;

use super::{ReplyBuilder, ReplyHandle, Stored, posting, reply_header};
use crate::backlog::charged;
use crate::runner::{AnyRunner, When};
use crate::sync::Mutex;
use crate::task::Header;
use crate::{PostError, TaskBuilder, TaskError, TaskRunner};

impl<'a, T: Send + 'static, F: FnOnce() -> T + Send + 'static> TaskBuilder<'a, TaskRunner, F> {
    /// Like [`reply`](Self::reply), but `reply` is a task of `runner`. So the caller needs no loop:
    /// it may be a pool's task, or any thread.
    ///
    /// ```
    /// use message_loop::{TaskRunner, ThreadPool};
    ///
    /// let pool = ThreadPool::spawn("workers")?;
    /// let document = pool.runner().sequence().task_runner();
    /// let (done, is_done) = std::sync::mpsc::channel();
    /// let show = move |words| done.send((words, TaskRunner::current())).unwrap();
    /// pool.runner().task(|| "a b".split(' ').count()).reply_on(&document, show).post()?;
    /// assert_eq!(is_done.recv()?, (Ok(2), Some(document)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn reply_on<R>(
        self,
        runner: &impl AnyRunner,
        reply: R,
    ) -> ReplyBuilder<'a, F, R, TaskRunner>
    where
        R: FnOnce(Result<T, TaskError>) + Send + 'static,
    {
        ReplyBuilder { task: self, reply, home: runner.destination().0 }
    }
}

impl<'a, T, F, R> ReplyBuilder<'a, F, R, TaskRunner>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
    R: FnOnce(Result<T, TaskError>) + Send + 'static,
{
    /// Posts the task.
    ///
    /// # Errors
    /// If either runner is closed, or the task's is full. Task and reply are then dropped here.
    pub fn post(self) -> Result<(), PostError> {
        let (task, cell) = self.prepare()?;
        let address = Arc::as_ptr(&cell).addr();
        drop(cell);
        posting::mark(address, || task.post())
    }

    /// Posts the task, and returns a handle that can suppress the reply.
    ///
    /// # Errors
    /// As for `post`.
    pub fn post_cancelable(self) -> Result<ReplyHandle, PostError> {
        let (task, cell) = self.prepare()?;
        let task = posting::mark(Arc::as_ptr(&cell).addr(), || task.post_cancelable())?;
        Ok(ReplyHandle { task, reply: Stored::Shared(cell) })
    }

    #[expect(clippy::type_complexity, reason = "the task's type has no name")]
    fn prepare(
        self,
    ) -> Result<
        (TaskBuilder<'a, TaskRunner, impl FnOnce() + Send + use<T, F, R>>, Arc<Cell<R>>),
        PostError,
    > {
        let Self { task, reply, home } = self;
        if home.is_closed() {
            return Err(PostError::Closed);
        }
        let cell = Arc::new(Mutex::new(Some(reply)));
        let (header, reply) = (reply_header(task.header), Some(Reply(Arc::clone(&cell))));
        let sender = ResultSender { home, header, reply, outcome: Err(TaskError::Dropped) };
        let charge = task.runner.backlog().sample(size_of::<([usize; 2], Cell<R>)>());
        Ok((task.map(|task| charged(charge, move || sender.run(task))), cell))
    }
}

/// Whoever takes the reply out decides its fate: the task that calls it, or a cancel.
type Cell<R> = Mutex<Option<R>>;

pub(super) trait SharedReply {
    fn is_pending(&self) -> bool;
    fn remove(&self) -> bool;
}

impl<R> SharedReply for Cell<R> {
    fn is_pending(&self) -> bool {
        self.lock().is_some()
    }

    fn remove(&self) -> bool {
        let reply = self.lock().take();
        reply.is_some()
    }
}

/// Dropping it drops the reply, even if a handle lives on.
struct Reply<R>(Arc<Cell<R>>);

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        self.0.remove();
    }
}

/// Travels with the task. When it is dropped, whatever became of the task, it posts the reply.
struct ResultSender<T: Send + 'static, R: FnOnce(Result<T, TaskError>) + Send + 'static> {
    home: TaskRunner,
    header: Header,
    reply: Option<Reply<R>>,
    outcome: Result<T, TaskError>,
}

impl<T: Send, R: FnOnce(Result<T, TaskError>) + Send> ResultSender<T, R> {
    fn run(mut self, task: impl FnOnce() -> T) {
        self.outcome = Err(TaskError::Panicked);
        self.outcome = Ok(task());
    }
}

impl<T: Send, R: FnOnce(Result<T, TaskError>) + Send> Drop for ResultSender<T, R> {
    fn drop(&mut self) {
        let is_wanted =
            |it: &Reply<R>| !posting::is(Arc::as_ptr(&it.0).addr()) && it.0.is_pending();
        let Some(reply) = self.reply.take().filter(is_wanted) else { return };
        let outcome = std::mem::replace(&mut self.outcome, Err(TaskError::Dropped));
        let _ = self.home.submit(self.header, When::Now, move || {
            let (reply, outcome) = (reply, outcome);
            let call = reply.0.lock().take();
            if let Some(call) = call {
                call(outcome);
            }
        });
    }
}

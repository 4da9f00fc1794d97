//! Starting futures.

use super::{JoinHandle, Promise, spawned};
use crate::{LocalRunner, PostError, TaskBuilder, TaskRunner};

impl TaskRunner {
    /// Runs `future` on the loop, with each poll a task of normal priority.
    ///
    /// If the loop is destroyed first, it drops the future, on its own thread. For options, see
    /// [`TaskBuilder::spawn`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use message_loop::{Thread, sleep};
    ///
    /// let worker = Thread::spawn("worker")?;
    /// let answer = worker.task_runner().spawn(async {
    ///     sleep(Duration::from_millis(1)).await;
    ///     42
    /// })?;
    /// assert_eq!(answer.wait()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The future is then dropped here.
    #[inline]
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> Result<JoinHandle<F::Output>, PostError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.task(|| future).spawn()
    }
}

impl LocalRunner {
    /// Like [`TaskRunner::spawn`], for a future that need not be `Send`.
    ///
    /// ```
    /// use std::rc::Rc;
    /// use message_loop::MessageLoop;
    ///
    /// let main = MessageLoop::new();
    /// let local = main.local_runner();
    /// let title = local.spawn_local(async { Rc::new("title") })?;
    /// assert_eq!(*local.block_on(title)??, "title");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The future is then dropped.
    #[inline]
    #[track_caller]
    pub fn spawn_local<F: Future + 'static>(
        &self,
        future: F,
    ) -> Result<JoinHandle<F::Output>, PostError> {
        self.task(|| future).spawn_local()
    }
}

impl<F, Fut> TaskBuilder<'_, TaskRunner, F>
where
    F: FnOnce() -> Fut + Send + 'static,
    Fut: Future<Output: Send> + Send + 'static,
{
    /// Posts the task, and runs the future that it returns. Every poll has the task's options,
    /// except that only the first is delayed.
    ///
    /// ```
    /// # let worker = message_loop::Thread::spawn("worker")?;
    /// use message_loop::Priority;
    ///
    /// let urgent = worker.task_runner().task(|| async { 42 }).priority(Priority::High).spawn()?;
    /// assert_eq!(urgent.wait()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The task is then dropped here.
    #[inline]
    pub fn spawn(self) -> Result<JoinHandle<Fut::Output>, PostError> {
        let (promise, handle) = Promise::new(self.runner.id(), self.header.origin);
        let task = self.map(|make| promise.with(make)).map(|it| move || spawned::start(it));
        task.post_counting(Promise::<Fut::Output>::BYTES).map(|()| handle)
    }
}

impl<F: FnOnce() -> Fut + 'static, Fut: Future + 'static> TaskBuilder<'_, LocalRunner, F> {
    /// Like [`spawn`](TaskBuilder::spawn), for a future that need not be `Send`.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The task is then dropped.
    #[inline]
    pub fn spawn_local(self) -> Result<JoinHandle<Fut::Output>, PostError> {
        let (promise, handle) = Promise::new(self.runner.id(), self.header.origin);
        let task = self.map(|make| promise.with(make)).map(|it| move || spawned::start(it));
        task.post_counting(Promise::<Fut::Output>::BYTES).map(|()| handle)
    }
}

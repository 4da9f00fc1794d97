//! Starting futures.

use super::{JoinHandle, Promise, pooled, spawned};
use crate::{LocalRunner, PostError, Pump, TaskBuilder, TaskRunner, TypedLocalRunner, TypedRunner};

impl TaskRunner {
    /// Runs `future` on the loop or sequence, with each poll a task of normal priority.
    ///
    /// If that ends first, it drops the future, and a loop does so on its own thread. For options, see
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
        if !self.runner.is_on_pool() {
            return self.spawn_local();
        }
        let (runner, header) = (self.runner.clone(), self.header);
        self.post_promised(move |it| pooled::start(runner, header, it))
    }
}

impl<F, Fut> TaskBuilder<'_, TaskRunner, F>
where
    F: FnOnce() -> Fut + Send + 'static,
    Fut: Future<Output: Send> + 'static,
{
    /// Like [`spawn`](TaskBuilder::spawn), for a future that need not be `Send`, since the task
    /// makes it on the loop's thread.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The task is then dropped here.
    ///
    /// # Panics
    /// If the runner is a pool's, or that of a sequence on a pool.
    #[inline]
    #[track_caller]
    pub fn spawn_local(self) -> Result<JoinHandle<Fut::Output>, PostError> {
        assert!(!self.runner.is_on_pool(), "a pool's futures move between threads: use spawn");
        if self.runner.as_sequence().is_none() {
            return self.post_promised(spawned::start);
        }
        let (runner, header) = (self.runner.clone(), self.header);
        self.post_promised(move |it| spawned::start_in(runner, header, it))
    }
}

impl<P: Pump> TypedRunner<P> {
    /// Runs the future that `make` gives on the loop's thread. It need not be `Send`, and can keep
    /// the runner to reach the pump.
    ///
    /// ```
    /// use std::rc::Rc;
    ///
    /// let worker = message_loop::Thread::spawn("worker")?;
    /// let length = worker.typed_runner().spawn_local(async |_local| Rc::new("page").len())?;
    /// assert_eq!(length.wait()?, 4);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. `make` is then dropped here.
    #[track_caller]
    pub fn spawn_local<Fut>(
        &self,
        make: impl FnOnce(TypedLocalRunner<P>) -> Fut + Send + 'static,
    ) -> Result<JoinHandle<Fut::Output>, PostError>
    where
        Fut: Future<Output: Send> + 'static,
    {
        self.task(|local| make(local.clone())).spawn_local()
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

//! Posting to a pool.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::Pool;
use crate::{JoinHandle, PendingTasks, PostError, Sequence, TaskBuilder, TaskRunner};

/// Posts tasks to a [`ThreadPool`](crate::ThreadPool), from any thread. They run in parallel, and
/// in no order but that of their priorities and deadlines.
///
/// It is cheap to clone, and does not keep the pool running. For tasks that must run in order,
/// make a [`sequence`](Self::sequence).
///
/// ```
/// use message_loop::ThreadPool;
///
/// let pool = ThreadPool::spawn("workers")?;
/// let runner = pool.runner();
/// let squares: Vec<_> = (1..=3).map(|n| runner.task(move || n * n).call().unwrap()).collect();
/// assert_eq!(squares.into_iter().map(|square| square.wait().unwrap()).sum::<i32>(), 14);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolRunner {
    /// Users never get this one, since a `TaskRunner` promises them an order.
    pub(crate) runner: TaskRunner,
}

impl PoolRunner {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        Self { runner: TaskRunner::of_pool(pool) }
    }

    pub(super) fn pool(&self) -> &Arc<Pool> {
        self.runner.pool().expect("it was made from one")
    }

    /// The runner of the pool that the calling thread works for, if it does.
    pub fn current() -> Option<Self> {
        Pool::current().map(Self::new)
    }

    /// The time on the pool's clock, which delays and deadlines count on.
    pub fn now(&self) -> Instant {
        self.runner.now()
    }

    /// Starts a post with options.
    #[inline]
    #[track_caller]
    pub fn task<T, F>(&self, task: F) -> TaskBuilder<'_, TaskRunner, F>
    where
        F: FnOnce() -> T + Send + 'static,
    {
        self.runner.task(task)
    }

    /// Posts `task` to run as soon as a worker is free.
    ///
    /// # Errors
    /// If the pool is closed or its backlog is full. The task is then dropped here.
    #[inline]
    #[track_caller]
    pub fn post_task(&self, task: impl FnOnce() + Send + 'static) -> Result<(), PostError> {
        self.runner.post_task(task)
    }

    /// Posts `task` to run once `delay` has passed, and never before.
    ///
    /// # Errors
    /// As for [`post_task`](Self::post_task).
    #[inline]
    #[track_caller]
    pub fn post_delayed_task(
        &self,
        delay: std::time::Duration,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<(), PostError> {
        self.runner.post_delayed_task(delay, task)
    }

    /// Runs `future` on the pool, with each poll a task. See [`TaskRunner::spawn`].
    ///
    /// # Errors
    /// As for [`post_task`](Self::post_task).
    #[inline]
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> Result<JoinHandle<F::Output>, PostError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.runner.spawn(future)
    }

    /// Makes a sequence, whose tasks run on this pool one at a time and in order.
    #[inline]
    pub fn sequence(&self) -> Sequence {
        self.runner.sequence()
    }

    /// Lists the tasks that are waiting on the pool and its sequences, and why. It takes time in
    /// proportion to their number, and may miss one that a worker is just picking up.
    pub fn pending(&self) -> PendingTasks {
        self.pool().pending()
    }
}

impl fmt::Debug for PoolRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PoolRunner").field(&Arc::as_ptr(self.pool())).finish()
    }
}

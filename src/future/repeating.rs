//! Repeating work on any runner.

use std::panic::Location;
use std::time::Duration;

use super::Sleep;
use crate::runner::When;
use crate::runtime::catch;
use crate::{JoinHandle, PoolRunner, PostError, TaskRunner};

/// Keeps a task repeating until it is dropped, on any thread. A run that has begun goes on.
#[derive(Debug)]
#[must_use = "dropping it ends the repeating"]
pub struct RepeatingTask(Option<JoinHandle<()>>);

impl TaskRunner {
    /// Runs `task` every `period` until the guard is dropped. Runs keep their phase, and those that
    /// are missed are skipped. On a loop's own thread, a [`Timer`](crate::Timer) does more.
    ///
    /// ```
    /// use std::time::Duration;
    /// use message_loop::ThreadPool;
    ///
    /// let pool = ThreadPool::spawn("workers")?;
    /// let cache = pool.runner().sequence().task_runner();
    /// let _evicting = cache.post_repeating_task(Duration::from_secs(60), || println!("evict"))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the runner is closed or its backlog is full. The task is then dropped here.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn post_repeating_task(
        &self,
        period: Duration,
        mut task: impl FnMut() + Send + 'static,
    ) -> Result<RepeatingTask, PostError> {
        assert!(!period.is_zero(), "a repeating task needs a period above zero");
        let (origin, clock) = (Location::caller(), self.clock().clone());
        let mut next = clock.now().after(period);
        let repeat = async move {
            loop {
                Sleep::new(When::After(next.since(clock.now())), origin).await;
                catch(origin, &mut task);
                next = next.after(period).first_step_after(clock.now(), period);
            }
        };
        self.spawn(repeat).map(|handle| RepeatingTask(Some(handle)))
    }
}

impl PoolRunner {
    /// Runs `task` every `period`, never twice at once. See [`TaskRunner::post_repeating_task`].
    ///
    /// # Errors
    /// If the pool is closed or its backlog is full. The task is then dropped here.
    #[track_caller]
    pub fn post_repeating_task(
        &self,
        period: Duration,
        task: impl FnMut() + Send + 'static,
    ) -> Result<RepeatingTask, PostError> {
        self.runner.post_repeating_task(period, task)
    }
}

impl Drop for RepeatingTask {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(JoinHandle::cancel);
    }
}

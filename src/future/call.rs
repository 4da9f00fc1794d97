//! Tasks whose result is wanted.

use super::promise::Promised;
use super::{JoinHandle, Promise};
use crate::task::Flag;
use crate::{PostError, TaskBuilder, TaskError, TaskRunner, WaitError};

impl<T: Send + 'static, F: FnOnce() -> T + Send + 'static> TaskBuilder<'_, TaskRunner, F> {
    /// Posts the task, and returns its result to wait for or await.
    ///
    /// ```
    /// # let worker = message_loop::Thread::spawn("worker")?;
    /// assert_eq!(worker.task_runner().task(|| 6 * 7).call()?.wait()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The task is then dropped here.
    #[inline]
    pub fn call(self) -> Result<JoinHandle<T>, PostError> {
        self.post_promised(|call| call.run(|task| task()))
    }
}

impl<F: Send + 'static> TaskBuilder<'_, TaskRunner, F> {
    /// Posts a task that gives `run` the user's closure, and the promise of a result.
    #[inline]
    pub(crate) fn post_promised<T: Send + 'static>(
        self,
        run: impl FnOnce(Promised<F, T>) + Send + 'static,
    ) -> Result<JoinHandle<T>, PostError> {
        let (promise, handle) = Promise::new(self.runner.id(), self.header.origin);
        let task = self.map(|task| promise.with(task)).map(|promised| move || run(promised));
        task.post_counting(Promise::<T>::BYTES).map(|()| handle)
    }
}

impl TaskRunner {
    /// Blocks until the loop has run the immediate tasks of high and normal priority that were
    /// handed to it before this call, messages and channel values included. It waits for a barrier
    /// to lift, and for nested runs to end.
    ///
    /// ```
    /// # let worker = message_loop::Thread::spawn("worker")?;
    /// worker.task_runner().post_task(|| println!("saved"))?;
    /// worker.task_runner().flush()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// On the loop's own thread, or if the loop closes first.
    #[track_caller]
    pub fn flush(&self) -> Result<(), WaitError> {
        let marker = self.task(|| {}).non_nestable().with(Flag::Essential).call();
        marker.map_err(|_| WaitError::Task(TaskError::Dropped))?.wait()
    }
}

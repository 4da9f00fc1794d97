//! Starting futures, and tasks whose result is wanted.

use std::panic::Location;

use async_task::Builder;

use super::JoinHandle;
use super::supervised::{Home, NextPoll, Runnable, Supervised};
use crate::runner::When;
use crate::runtime::Core;
use crate::task::{Flag, Header, Origin};
use crate::tools::{TaskError, WaitError};
use crate::{LocalRunner, PostError, TaskBuilder, TaskRunner};

impl TaskRunner {
    /// Runs `future` on the loop, with each poll a task of normal priority.
    ///
    /// If the loop is destroyed first, it drops the future, on its own thread.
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
        let (first_poll, handle) = prepare(self, Location::caller(), future);
        self.post_task(first_poll).map(|()| handle)
    }

    /// Blocks until the loop has run the immediate tasks of high and normal priority that were
    /// posted before this call, and delivered the values sent on its channels. It waits for a
    /// barrier to lift, and for nested runs to end.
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
        let answer_doorbell = || {
            let doorbell = Core::expect_current().work.borrow().doorbell;
            doorbell.map(|(_, answer)| answer()).is_some()
        };
        // If there are channels, the first marker puts their values in line, ahead of a second.
        for _ in 0..2 {
            let marker = self.task(answer_doorbell).non_nestable().with(Flag::Essential).call();
            if !marker.map_err(|_| WaitError::Task(TaskError::Dropped))?.wait()? {
                break;
            }
        }
        Ok(())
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
        let origin = Location::caller();
        let builder = Builder::new().metadata(Home { runner: self.task_runner(), origin });
        let (runnable, task) = builder.spawn_local(|home| Supervised::new(home, future), post_poll);
        let handle = JoinHandle::new(task);
        self.post_task(|| _ = runnable.run()).map(|()| handle)
    }
}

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
        let (call, handle) = prepare_call(self.runner, self.header.origin, self.task);
        self.runner.submit(self.header, self.when, call).map(|()| handle)
    }
}

/// Gives the task that calls `function`, for the caller to post, and the handle to its result.
#[inline]
pub(in crate::tools) fn prepare_call<T, F>(
    runner: &TaskRunner,
    origin: Origin,
    function: F,
) -> (impl FnOnce() + Send + use<T, F>, JoinHandle<T>)
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    prepare(runner, origin, async { function() })
}

#[inline]
fn prepare<F>(
    runner: &TaskRunner,
    origin: Origin,
    future: F,
) -> (impl FnOnce() + Send + use<F>, JoinHandle<F::Output>)
where
    F: Future<Output: Send> + Send + 'static,
{
    let builder = Builder::new().metadata(Home { runner: runner.clone(), origin });
    let (runnable, task) = builder.spawn(|home| Supervised::new(home, future), post_poll);
    (|| _ = runnable.run(), JoinHandle::new(task))
}

/// Called when a future is woken. A refusal needs no handling: the poll becomes an orphan.
fn post_poll(runnable: Runnable) {
    let Home { runner, origin } = runnable.metadata();
    let header = Header::at(origin).with(Flag::Essential);
    // The runner is inside the runnable, and only a remote wake pays for a clone of it.
    let _ = match Core::owning(&runner.incoming) {
        Some(core) => LocalRunner { core }.submit(header, When::Now, NextPoll::task(runnable)),
        None => runner.clone().submit(header, When::Now, NextPoll::task(runnable)),
    };
}

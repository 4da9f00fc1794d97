//! A loop on a thread of its own.

mod builder;
mod settings;

use std::convert::Infallible;
use std::panic::Location;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use crossbeam_channel::{Receiver, RecvTimeoutError};

pub use self::builder::ThreadBuilder;
pub use self::settings::ThreadPriority;
pub(crate) use self::settings::ThreadSettings;
use crate::pump::{DefaultPump, Pump};
use crate::queue::Shutdown;
use crate::runtime::{resume_in_destructor, watch_for_thread_exit};
use crate::task::Origin;
use crate::thread_pool::blocking;
use crate::unwind::ignore_panic;
use crate::{StopError, TaskPanic, TaskRunner, TypedRunner};

/// A thread that runs a loop with a pump of type `P`.
///
/// A task that panics is logged through `tracing`, and the thread goes on. Dropping the `Thread`
/// [stops](Self::stop) it, and resumes the first such panic unless already unwinding.
///
/// ```
/// use message_loop::Thread;
///
/// let worker = Thread::spawn("worker")?;
/// worker.task_runner().post_task(|| println!("working"))?;
/// worker.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it stops the thread"]
pub struct Thread<P: Pump = DefaultPump> {
    runner: TypedRunner<P>,
    thread: Option<JoinHandle<Option<StopError>>>,
    /// Disconnects as the thread ends, for a join with a time limit.
    ended: Receiver<Infallible>,
}

impl Thread {
    /// Starts a thread with the default pump.
    ///
    /// # Errors
    /// If the system cannot start a thread, or `name` contains a NUL.
    #[track_caller]
    pub fn spawn(name: impl Into<String>) -> io::Result<Self> {
        Self::builder(name).spawn()
    }

    /// Prepares a thread with other settings.
    pub fn builder(name: impl Into<String>) -> ThreadBuilder {
        ThreadBuilder::new(name.into())
    }
}

impl<P: Pump> Thread<P> {
    /// Starts a thread whose pump `make_pump` makes, on that thread.
    ///
    /// # Errors
    /// As for [`ThreadBuilder::spawn_with_pump`].
    #[track_caller]
    pub fn spawn_with_pump(
        name: impl Into<String>,
        make_pump: impl FnOnce() -> io::Result<P> + Send + 'static,
    ) -> io::Result<Self> {
        Thread::builder(name).spawn_with_pump(make_pump)
    }

    /// Posts to this thread.
    pub fn task_runner(&self) -> TaskRunner {
        watch_for_thread_exit();
        self.runner.task_runner()
    }

    /// Posts tasks that are given this thread's pump.
    pub fn typed_runner(&self) -> TypedRunner<P> {
        watch_for_thread_exit();
        self.runner.clone()
    }

    /// Waits for the [guards](TaskRunner::defer_stop) that defer it, closes the queue, runs every
    /// accepted task that is due, drops the rest, and joins.
    ///
    /// Held and idle tasks run too, unless they are to be [skipped](crate::OnStop). Later posts get [`PostError::Closed`](crate::PostError::Closed),
    /// and nested runs return [`RunError::Stopped`](crate::RunError::Stopped). A thread that stops
    /// itself does not join.
    ///
    /// An unfinished future is dropped at its next suspension, so give it a guard. The caller's own
    /// loop does not run meanwhile: a task that is blocking on a call to it would never end.
    ///
    /// # Errors
    /// The first panic that the thread caught in its life, or else the failure of its pump.
    pub fn stop(mut self) -> Result<(), StopError> {
        self.shut_down(Shutdown::RunAccepted, None)
    }

    /// Like [`stop`](Self::stop), but gives up after `limit` of real time. It then has the thread
    /// drop the tasks that have not started, and returns without waiting for it.
    ///
    /// # Errors
    /// As for `stop`, or [`StopError::TimedOut`], which names what it was waiting for.
    pub fn stop_timeout(mut self, limit: Duration) -> Result<(), StopError> {
        self.shut_down(Shutdown::RunAccepted, Some(limit))
    }

    /// Like [`stop`](Self::stop), but waits for no guard, and drops the waiting tasks instead of
    /// running them.
    ///
    /// # Errors
    /// As for `stop`.
    pub fn stop_now(mut self) -> Result<(), StopError> {
        self.shut_down(Shutdown::DropAccepted, None)
    }

    fn shut_down(&mut self, shutdown: Shutdown, limit: Option<Duration>) -> Result<(), StopError> {
        let Some(thread) = self.begin_stop(shutdown) else { return Ok(()) };
        self.join(thread, limit, || self.runner.incoming().running.load())
    }

    /// Returns the thread, unless it has been stopped before or is the calling one.
    pub(crate) fn begin_stop(
        &mut self,
        shutdown: Shutdown,
    ) -> Option<JoinHandle<Option<StopError>>> {
        let thread = self.thread.take()?;
        match shutdown {
            Shutdown::RunAccepted => self.runner.incoming().request_stop(),
            Shutdown::DropAccepted => self.runner.incoming().close(shutdown),
        }
        (thread.thread().id() != thread::current().id()).then_some(thread)
    }

    /// `stuck_task` finds the task to blame if `limit` runs out.
    pub(crate) fn join(
        &self,
        thread: JoinHandle<Option<StopError>>,
        limit: Option<Duration>,
        stuck_task: impl FnOnce() -> Option<Origin>,
    ) -> Result<(), StopError> {
        if !self.wake_to_join(&thread) {
            return Err(StopError::CannotWake);
        }
        blocking(|| {
            if limit.is_some_and(|it| self.ended.recv_timeout(it) == Err(RecvTimeoutError::Timeout))
            {
                let incoming = self.runner.incoming();
                let (task, guard) = (stuck_task(), incoming.any_stop_guard());
                incoming.close(Shutdown::DropAccepted);
                return Err(StopError::TimedOut { task, guard });
            }
            let panicked = |it| StopError::Panicked(TaskPanic::new(Location::caller(), it));
            thread.join().map_err(panicked)?.map_or(Ok(()), Err)
        })
    }

    /// No later post will make up for a wake that fails now, so this tries for a second.
    fn wake_to_join(&self, thread: &JoinHandle<Option<StopError>>) -> bool {
        (0..20).any(|_| {
            self.runner.incoming().wake_state.force_wake() || {
                thread::sleep(Duration::from_millis(50));
                thread.is_finished()
            }
        })
    }
}

impl<P: Pump> Drop for Thread<P> {
    fn drop(&mut self) {
        report_in_destructor(self.shut_down(Shutdown::RunAccepted, None));
    }
}

/// For the result of a stop that a drop has made.
pub(crate) fn report_in_destructor(result: Result<(), StopError>) {
    match result {
        Ok(()) => {}
        Err(StopError::Panicked(panic)) => resume_in_destructor(panic),
        Err(error) => _ = ignore_panic(|| tracing::error!("{error}")),
    }
}

impl<P: Pump> fmt::Debug for Thread<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.thread.as_ref().and_then(|thread| thread.thread().name());
        f.debug_struct("Thread").field("name", &name).field("runner", &self.runner).finish()
    }
}

//! The errors of posting, running, waiting and stopping.

use std::any::Any;
use std::error::Error;
use std::panic::{self, Location};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use crate::TimedOut;
use crate::diagnostics::TaskBacktrace;
use crate::unwind::ignore_panic;

/// Why a loop refused a task. The task was dropped on the poster's thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostError {
    /// The loop or pool has stopped or is stopping, or the sequence is closed.
    Closed,
    /// The loop's backlog is past its [limit](crate::LoopOptions::backlog_limit).
    Full,
}

impl fmt::Display for PostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => {
                "the runner is closed: keep its Thread, MessageLoop or ThreadPool alive while you post"
            }
            Self::Full => {
                "the loop's backlog is full: post more slowly, or raise its backlog limit"
            }
        })
    }
}

impl Error for PostError {}

impl From<PostError> for io::Error {
    fn from(error: PostError) -> Self {
        Self::other(error)
    }
}

/// Why a [`RunLoop`](crate::RunLoop) returned without being asked to quit.
#[derive(Debug)]
#[non_exhaustive]
pub enum RunError {
    /// The loop is shutting down.
    Stopped,
    /// The run would be nested deeper than [`RunLoop::MAX_NESTING`](crate::RunLoop::MAX_NESTING).
    TooDeep,
    /// The pump cannot wait, because a host such as winit owns the thread.
    HostOwned,
    /// The pump failed while it waited.
    Pump(io::Error),
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped => f.write_str("the loop is stopping: return, so that it can finish"),
            Self::TooDeep => f.write_str("runs are nested too deeply: post the work instead"),
            Self::HostOwned => f.write_str(
                "a host owns this thread, so its pump can neither run nor nest a RunLoop: \
                 post the rest of the work and return to the host",
            ),
            Self::Pump(error) => write!(f, "the pump failed to wait: {error}"),
        }
    }
}

impl Error for RunError {}

/// Why a task or a future gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskError {
    /// It panicked. Its loop reports the panic, as for any task.
    Panicked,
    /// It was dropped before it finished, as when its loop stops.
    Dropped,
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Panicked => "the task panicked: its loop reports the panic",
            Self::Dropped => {
                "the task was dropped unfinished: keep its loop running until it is done"
            }
        })
    }
}

impl Error for TaskError {}

/// Why a blocking wait gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitError {
    /// The task failed.
    Task(TaskError),
    /// The time ran out. The task goes on.
    TimedOut,
    /// The task needs the loop, or the sequence, that would block.
    OwnLoop,
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(error) => error.fmt(f),
            Self::TimedOut => TimedOut.fmt(f),
            Self::OwnLoop => f.write_str(
                "a task cannot block on its own loop or sequence: use a reply, await, or block_on",
            ),
        }
    }
}

impl Error for WaitError {}

/// What went wrong on a [`Thread`](crate::Thread) or a [`ThreadPool`](crate::ThreadPool), as its
/// `stop` reports it.
#[derive(Debug)]
#[non_exhaustive]
pub enum StopError {
    /// The first panic that the thread caught in its life.
    Panicked(TaskPanic),
    /// The pump failed or was told to quit, and the thread stopped by itself. It ran the tasks
    /// that it had accepted.
    Pump(io::Error),
    /// The pump's waker failed for a whole second, so the thread was left unjoined.
    CannotWake,
    /// The time limit ran out. The threads are left unjoined, to drop what has not started.
    #[non_exhaustive]
    TimedOut {
        /// Where a task that was still running had been posted.
        task: Option<&'static Location<'static>>,
        /// Where a [`StopGuard`](crate::StopGuard) that was still alive had been made.
        guard: Option<&'static Location<'static>>,
    },
}

impl fmt::Display for StopError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked(panic) => panic.fmt(f),
            Self::Pump(error) => write!(f, "the thread's pump ended its loop: {error}"),
            Self::CannotWake => {
                f.write_str("the pump's waker keeps failing, so the thread was not joined")
            }
            Self::TimedOut { task, guard } => {
                f.write_str("the stop ran out of time")?;
                guard
                    .iter()
                    .try_for_each(|at| write!(f, ", deferred by the guard made at {at}"))?;
                task.iter().try_for_each(|at| write!(f, ", waiting for the task posted at {at}"))
            }
        }
    }
}

impl Error for StopError {}

/// For a caller that treats every failed stop as a panic. The other errors become its message.
impl From<StopError> for TaskPanic {
    #[track_caller]
    fn from(error: StopError) -> Self {
        match error {
            StopError::Panicked(panic) => panic,
            other => Self::new(Location::caller(), Box::new(other.to_string())),
        }
    }
}

/// A panic that a loop caught in a task, in its destructor or in another callback.
pub struct TaskPanic {
    backtrace: TaskBacktrace,
    message: String,
    /// The mutex only makes the error `Sync`.
    payload: Mutex<Box<dyn Any + Send>>,
}

impl TaskPanic {
    pub(crate) fn new(origin: &'static Location<'static>, payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let message = text.unwrap_or("a value that is not text").to_owned();
        Self { backtrace: TaskBacktrace::of_panic(origin), message, payload: Mutex::new(payload) }
    }

    pub(crate) fn log(&self) {
        ignore_panic(|| tracing::error!(origin = %self.origin(), "{self}"));
    }

    /// Where the task was posted, or the callback registered.
    pub fn origin(&self) -> &'static Location<'static> {
        self.backtrace.origin()
    }

    /// The origin, with the task's ancestors if its loop records [them](crate::LoopOptions::task_backtraces).
    pub fn backtrace(&self) -> TaskBacktrace {
        self.backtrace
    }

    /// The panic's message.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Continues the panic on this thread, with its original payload.
    pub fn resume(self) -> ! {
        panic::resume_unwind(self.payload.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Debug for TaskPanic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskPanic").field(&format_args!("{self}")).finish()
    }
}

impl fmt::Display for TaskPanic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a task panicked with {:?}, {}", self.message, self.backtrace)
    }
}

impl Error for TaskPanic {}

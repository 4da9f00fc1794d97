//! The errors of waiting for a result, and of sending a value.

use std::error::Error;
use std::{fmt, io};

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
    /// The task needs the loop of the thread that would block.
    OwnLoop,
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(error) => error.fmt(f),
            Self::TimedOut => TimedOut.fmt(f),
            Self::OwnLoop => f.write_str(
                "a thread cannot block on its own loop: use a reply, await, or block_on",
            ),
        }
    }
}

impl Error for WaitError {}

/// The time given to [`timeout`](crate::timeout) ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOut;

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the time ran out before there was a result")
    }
}

impl Error for TimedOut {}

impl From<TimedOut> for io::Error {
    fn from(error: TimedOut) -> Self {
        Self::new(io::ErrorKind::TimedOut, error)
    }
}

/// A value that a [`ChannelSender`](crate::ChannelSender) could not send, and why.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendError<T> {
    /// The loop has stopped, or is stopping.
    Closed(T),
    /// The channel is at its capacity.
    Full(T),
}

impl<T> SendError<T> {
    /// The value that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Closed(value) | Self::Full(value)) = self;
        value
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed(_) => "Closed(..)",
            Self::Full(_) => "Full(..)",
        })
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(_) => crate::PostError::Closed.fmt(f),
            Self::Full(_) => {
                f.write_str("the channel is full: try later, or give it more capacity")
            }
        }
    }
}

impl<T> Error for SendError<T> {}

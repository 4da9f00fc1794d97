//! The error of sending a value.

use std::error::Error;
use std::fmt;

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

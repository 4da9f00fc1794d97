//! Errors that say what they concern.

use std::error::Error;
use std::{fmt, io};

/// Puts `subject` in front of the message. The kind stays, and the source is `error`, with the
/// system's code.
pub(crate) fn about(subject: impl fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), About { subject: subject.to_string(), error })
}

#[derive(Debug)]
struct About {
    subject: String,
    error: io::Error,
}

impl fmt::Display for About {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.error)
    }
}

impl Error for About {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.error)
    }
}

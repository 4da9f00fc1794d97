//! Starting a thread of the system, for a loop or for a pool.

use std::fmt::Display;
use std::io;
use std::thread::{self, JoinHandle};

use thread_priority::ThreadPriority as Level;

/// How much of the processor the system gives a thread when others want it too.
///
/// This is apart from a task's [`Priority`](crate::Priority), which orders the tasks of one loop or
/// pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ThreadPriority {
    /// For work that nobody waits for. On Linux it is a niceness of 19.
    Low,
    /// For work that the user watches. On Linux it is a niceness of −8, which needs privileges.
    High,
}

impl ThreadPriority {
    fn apply(self) -> io::Result<()> {
        let level = match self {
            Self::Low => Level::Min,
            // macOS takes this number as it is, on a scale that ends at 47.
            Self::High if cfg!(target_vendor = "apple") => Level::Max,
            Self::High => Level::Crossplatform(68.try_into().expect("the scale ends at 99")),
        };
        level.set_for_current().map_err(|error| match error {
            thread_priority::Error::OS(code) => io::Error::from_raw_os_error(code),
            other => io::Error::other(other),
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ThreadSettings {
    pub(crate) name: String,
    pub(crate) stack_size: Option<usize>,
    pub(crate) priority: Option<ThreadPriority>,
}

impl ThreadSettings {
    pub(crate) fn new(name: String) -> Self {
        Self { name, stack_size: None, priority: None }
    }

    pub(crate) fn with_suffix(&self, suffix: impl Display) -> Self {
        Self { name: format!("{}-{suffix}", self.name), ..*self }
    }

    /// Starts a thread. `main` is told whether the system gave it its priority.
    pub(crate) fn spawn<T: Send + 'static>(
        self,
        main: impl FnOnce(io::Result<()>) -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        if self.name.contains('\0') {
            let message = "a thread's name cannot contain NUL";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let mut builder = thread::Builder::new().name(self.name);
        if let Some(bytes) = self.stack_size {
            builder = builder.stack_size(bytes);
        }
        builder.spawn(move || main(self.priority.map_or(Ok(()), ThreadPriority::apply)))
    }
}

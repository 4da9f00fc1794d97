//! Work that blocks, done on other threads.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

/// Runs `work`, which may block, on another thread, and gives its result to whoever awaits it.
///
/// It starts at the first poll. If the future is dropped, `work` may or may not run.
///
/// ```
/// use message_loop::MessageLoop;
/// use message_loop_io::run_blocking;
///
/// let main = MessageLoop::new();
/// let count = run_blocking(|| std::fs::read_dir(".").map(Iterator::count));
/// println!("{} entries", main.local_runner().block_on(count)???);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If no thread can be started.
///
/// # Panics
/// If `work` panics.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    Job::start(work).await
}

/// Work that has been handed to another thread.
pub(crate) struct Job<T>(::blocking::Task<T>);

impl<T: Send + 'static> Job<T> {
    pub(crate) fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self(::blocking::unblock(work))
    }
}

impl<T> Future for Job<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        Pin::new(&mut self.0).poll(context).map(Ok)
    }
}

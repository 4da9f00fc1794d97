//! The settings of one loop.

use std::sync::Arc;

use super::mock::MockTime;

/// Settings for [`MessageLoop::with_options`](crate::MessageLoop::with_options) and
/// [`ThreadBuilder::options`](crate::ThreadBuilder::options).
///
/// ```
/// use message_loop::{LoopOptions, Thread};
///
/// let options = LoopOptions::new().backlog_limit(16 << 20).spin(false);
/// let worker = Thread::builder("worker").options(options).spawn()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LoopOptions {
    pub(crate) backlog_limit: usize,
    pub(crate) spin: bool,
    pub(crate) mock: Option<Arc<MockTime>>,
}

impl LoopOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self { backlog_limit: 1 << 30, spin: true, mock: None }
    }

    /// How many bytes of waiting tasks make a post fail with
    /// [`PostError::Full`](crate::PostError::Full). The default is 1 GiB.
    ///
    /// A task counts 24 bytes (88 if delayed or cancelable) plus its captures, but not the heap
    /// memory that those own. The count moves in steps of 32 KiB.
    pub fn backlog_limit(mut self, bytes: usize) -> Self {
        self.backlog_limit = bytes;
        self
    }

    /// Whether the loop may spin for up to 50 µs before it sleeps. The default is yes.
    ///
    /// It spins only while recent waits ended that soon, which makes an exchange between two
    /// loops up to a hundred times faster.
    pub fn spin(mut self, spin: bool) -> Self {
        self.spin = spin;
        self
    }
}

impl Default for LoopOptions {
    fn default() -> Self {
        Self::new()
    }
}

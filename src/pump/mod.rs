//! The interface between a loop and whatever it sleeps in.
//!
//! The loop decides which task runs. The pump decides when: it sleeps, wakes, and dispatches its
//! own native events. `docs/writing-a-pump.md` walks through one.

mod default;
mod dispatcher;
mod driver;
mod pacer;
mod source;
mod wake_timer;

use std::any::Any;
#[cfg(unix)]
use std::os::fd::BorrowedFd;
use std::time::Instant;
use std::{fmt, io};

pub use default::DefaultPump;
pub use dispatcher::DispatcherPump;
pub(crate) use driver::{Drive, SLICE};
pub use driver::{Driver, NextWork};
pub use pacer::Pacer;
pub use source::EventSource;
pub(crate) use wake_timer::WakeTimer;

use crate::unwind::ignore_panic;

/// A source of sleep and of native events for one loop.
///
/// Every method is called on the loop's thread and takes `&self`, because a callback that a pump
/// dispatches may open a nested run, which enters the pump again. Hold no borrow across a callback.
pub trait Pump: Any {
    /// How other threads get this pump's attention. Every call gives a waker that works.
    ///
    /// After a wake, the current or next [`Wait::wait`] must return, or the host must call
    /// [`Driver::do_work`]. A wake is also how the pump learns of an earlier deadline.
    fn waker(&self) -> PumpWaker;

    /// `Some(self)` if the pump can own the thread, and `None` if only a host can.
    fn as_wait(&self) -> Option<&dyn Wait>;

    /// Called once, when the loop is made. Keep the driver to run tasks or callbacks with it.
    fn attach(&self, driver: Driver) {
        let _ = driver;
    }

    /// Called once, when the loop is destroyed, after its tasks are dropped. Drop every user
    /// callback here: one that holds a runner keeps the pump itself alive.
    fn detach(&self) {}

    /// How many native callbacks are on the stack that did not come through
    /// [`Driver::callback`], not counting the pump's own calls of [`Driver::do_work`].
    ///
    /// Only a toolkit that calls user code by itself, as GLib does, needs this. It lets the loop
    /// see that a run or a modal loop is nested.
    fn native_depth(&self) -> usize {
        0
    }

    /// From now on, acts as if woken when `descriptor` is readable. Returns false if the pump
    /// cannot watch descriptors, and the [`EventSource`] behind this one must then use a thread.
    ///
    /// The watch may be level- or edge-triggered. The pump never reads the descriptor. To keep it,
    /// duplicate it.
    ///
    /// # Errors
    /// An error keeps the source from being added.
    #[cfg(unix)]
    fn watch_descriptor(&self, descriptor: BorrowedFd<'_>) -> io::Result<bool> {
        let _ = descriptor;
        Ok(false)
    }
}

/// What a pump adds so that a [`RunLoop`](crate::RunLoop) can own the thread.
pub trait Wait {
    /// Sleeps until woken, until `deadline` or until a native event arrives, then dispatches a
    /// bounded number of native events. Returns whether it dispatched any.
    ///
    /// It may return early. It must return once it has dispatched, and not sleep again.
    ///
    /// # Errors
    /// An error ends the run with [`RunError::Pump`](crate::RunError::Pump).
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool>;

    /// Like [`wait`](Self::wait), without sleeping. A busy loop calls it between slices.
    ///
    /// # Errors
    /// As for `wait`.
    fn poll(&self) -> io::Result<bool> {
        self.wait(Some(Instant::now()))
    }
}

/// Wakes a pump from any thread.
pub struct PumpWaker(Box<dyn Fn() -> io::Result<()> + Send + Sync>);

impl PumpWaker {
    /// Wraps `wake`, which must not run tasks itself, and may be called after the loop is gone.
    ///
    /// The loop merges wakes, so a burst of posts calls it once. If it fails or panics, that is
    /// logged, the post still counts, and the next post tries again.
    pub fn new(wake: impl Fn() -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self(Box::new(wake))
    }

    /// Wakes the pump, as the loop would. This is for a pump that wraps another, and for tests.
    ///
    /// # Errors
    /// If the pump's waker fails.
    pub fn wake(&self) -> io::Result<()> {
        self.0()
    }

    fn wake_without_unwinding(&self) -> io::Result<()> {
        ignore_panic(|| self.wake()).unwrap_or_else(|| Err(io::Error::other("the waker panicked")))
    }

    pub(crate) fn try_wake(&self) -> bool {
        self.wake_without_unwinding()
            .map_err(|error| ignore_panic(|| tracing::warn!(%error, "could not wake a loop")))
            .is_ok()
    }
}

impl fmt::Debug for PumpWaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PumpWaker").finish_non_exhaustive()
    }
}

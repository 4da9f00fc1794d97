//! Native events that do not come from the pump.

use std::io;
#[cfg(unix)]
use std::os::fd::BorrowedFd;
use std::task::Waker;
use std::time::Instant;

use super::{Driver, PumpWaker};

/// A second source of native events, beside a loop's pump. This is how `message-loop-io` puts
/// sockets on any loop. Add one with
/// [`LocalRunner::add_event_source`](crate::LocalRunner::add_event_source), which has an example.
///
/// Its events are served wherever the pump's are: between slices of tasks, in every nested run, and
/// by [`Driver::do_work`]. The loop learns of them in the first of these ways that it can:
///
/// 1. A loop with the default pump sleeps in the source.
/// 2. The pump [watches](super::Pump::watch_descriptor) the source's descriptor.
/// 3. The source says so itself, usually from a thread.
///
/// As with a pump, any method may be entered again by a callback that opens a nested run.
pub trait EventSource: 'static {
    /// Called once, before any [`dispatch`](Self::dispatch).
    ///
    /// Waking `ready`, on any thread, makes the loop call `dispatch` soon. Wake it for events that
    /// `dispatch` has left over, and, unless the source `is_watched` by the loop, for all others.
    ///
    /// # Errors
    /// An error keeps the source from being added.
    fn attach(&self, driver: Driver, ready: Waker, is_watched: bool) -> io::Result<()>;

    /// Dispatches a bounded number of events through [`Driver::callback`], without sleeping.
    /// Returns whether there were any.
    ///
    /// # Errors
    /// An error ends a run with [`RunError::Pump`](crate::RunError::Pump). Under a host it is logged.
    fn dispatch(&self) -> io::Result<bool>;

    /// Sleeps until there is an event, until `deadline`, or until woken by [`waker`](Self::waker).
    /// It calls no user code, and may return early.
    ///
    /// # Errors
    /// As for `dispatch`.
    fn sleep(&self, deadline: Option<Instant>) -> io::Result<()>;

    /// Ends the current or the next [`sleep`](Self::sleep), from any thread.
    fn waker(&self) -> PumpWaker;

    /// A descriptor that is readable while there are new events, if the source has one.
    #[cfg(unix)]
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Called once, when the loop is destroyed, as [`Pump::detach`](super::Pump::detach) is.
    fn detach(&self) {}
}

//! Keeping tasks from running while GDK has reserved the right to read a Wayland display.
//!
//! In each iteration GLib calls its sources' `prepare`, sleeps, calls their `check`, and dispatches
//! those that are ready. GDK's source reserves the read in `prepare` and releases it in `check`.
//! In between, any call that waits for the compositor deadlocks, as presenting a window does.
//!
//! GLib skips that `check` if a source of higher priority is ready, or if another thread has changed
//! the set of descriptors. The read then stays reserved until a later iteration gets as far as GDK.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::ffi::{Behaviour, Readiness};

/// How long tasks wait for the check. High-priority sources that are ready without a break put it
/// off for ever. They have then stopped GDK, if it is there at all, and must not stop the tasks too.
const MAX_DEFERRAL: Duration = Duration::from_millis(250);

/// A source that is never ready. It has the priority of GDK's, so GLib prepares and checks either
/// both or neither, and this one can tell whether GDK's is between the two calls.
#[derive(Default)]
pub(crate) struct PendingCheck {
    is_pending: Cell<bool>,
    /// When tasks first had to wait for the check that is pending.
    deferred_since: Cell<Option<Instant>>,
}

impl PendingCheck {
    /// Whether tasks must wait for another iteration.
    pub(crate) fn defers_tasks(&self) -> bool {
        if !self.is_pending.get() {
            return false;
        }
        let now = Instant::now();
        let since = self.deferred_since.get().unwrap_or(now);
        self.deferred_since.set(Some(since));
        now - since < MAX_DEFERRAL
    }

    pub(crate) fn clear(&self) {
        self.is_pending.set(false);
        self.deferred_since.set(None);
    }
}

impl Behaviour for PendingCheck {
    fn prepare(&self) -> Readiness {
        self.is_pending.set(true);
        Readiness::Sleep(None)
    }

    fn check(&self) -> bool {
        self.clear();
        false
    }

    fn dispatch(&self) {}
}

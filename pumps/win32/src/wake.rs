//! The window message that wakes the loop's thread.

use std::io;
use std::sync::{PoisonError, RwLock};

use crate::sys::WakeTarget;

/// Empty once the window is destroyed. Windows may reuse its handle, so nothing may be posted to it.
pub(crate) struct WakeMessage(RwLock<Option<WakeTarget>>);

impl WakeMessage {
    pub(crate) fn new(target: WakeTarget) -> Self {
        Self(RwLock::new(Some(target)))
    }

    pub(crate) fn post(&self) -> io::Result<()> {
        // Only `close` can have the lock, and a post must not wait for it.
        self.0.try_read().map_or(Ok(()), |target| target.map_or(Ok(()), WakeTarget::post_wake))
    }

    /// Waits for the posts that are under way.
    pub(crate) fn close(&self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

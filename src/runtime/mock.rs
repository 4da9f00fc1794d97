//! What loops on one mock clock share. `testing::MockClock` drives it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use crate::queue::IncomingQueue;
use crate::time::Clock;

#[derive(Debug)]
pub(crate) struct MockTime {
    pub(crate) clock: Clock,
    /// Real time after which a run counts as hung.
    pub(crate) timeout: Duration,
    /// Counts the times that a loop came to rest, so that a watcher can tell that none did.
    pub(crate) rests: AtomicU64,
    pub(crate) loops: Mutex<Vec<Weak<IncomingQueue>>>,
}

impl MockTime {
    pub(crate) fn loops(&self) -> MutexGuard<'_, Vec<Weak<IncomingQueue>>> {
        self.loops.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn note_rest(&self) {
        self.rests.fetch_add(1, SeqCst);
    }

    pub(super) fn leave(&self, incoming: &Arc<IncomingQueue>) {
        self.note_rest();
        self.loops().retain(|other| other.as_ptr() != Arc::as_ptr(incoming));
    }
}

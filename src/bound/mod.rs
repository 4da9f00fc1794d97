//! Values that are built, used and dropped by tasks: Chromium's `SequenceBound`.

mod sequence_bound;
mod thread_bound;

use std::sync::Arc;

pub use self::sequence_bound::SequenceBound;
pub use self::thread_bound::ThreadBound;
use crate::TaskRunner;
use crate::queue::Owned;
use crate::runner::When;
use crate::sequence::SequenceState;
use crate::sync::Mutex;
use crate::task::{Flag, Header, Origin};

const NOT_BUILT: &str = "this task's bound value is missing, since building it panicked";

/// The runner itself if it is a sequence's. Otherwise a new sequence, which keeps a value's tasks out
/// of the runs that are nested in one of them.
fn sequence_of(runner: &TaskRunner) -> TaskRunner {
    match runner.as_sequence() {
        Some(_) => runner.clone(),
        None => runner.sequence().task_runner(),
    }
}

/// About what a new value allocates, which counts toward the backlog until it is built.
fn bytes_of<Slot>(build: &impl Sized) -> usize {
    size_of::<(Slot, SequenceState, [usize; 10])>() + size_of_val(build)
}

/// What makes the value. The first task to run calls it, since an urgent one may overtake the task
/// that was posted for that.
struct Build<T>(Mutex<Option<Box<dyn FnOnce() -> T + Send>>>);

impl<T> Build<T> {
    fn new(build: impl FnOnce() -> T + Send + 'static) -> Self {
        Self(Mutex::new(Some(Box::new(build))))
    }

    fn take(&self) -> Option<Box<dyn FnOnce() -> T + Send>> {
        self.0.lock().take()
    }
}

/// Shared by a value's handle and those of its tasks that may run out of order. The last to go posts
/// the end of the value.
struct Keeper<Slot: Owned + 'static> {
    slot: Arc<Slot>,
    runner: TaskRunner,
    origin: Origin,
}

impl<Slot: Owned> Drop for Keeper<Slot> {
    fn drop(&mut self) {
        let slot = Arc::clone(&self.slot);
        let header = Header::at(self.origin).with(Flag::NonNestable).with(Flag::Essential);
        // A runner that has closed ends the value by itself.
        let _ = self.runner.submit(header, When::Now, move || slot.end());
    }
}

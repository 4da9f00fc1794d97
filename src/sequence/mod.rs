//! Chromium's `SequencedTaskRunner`, and its task queues.
//!
//! `state.rs` has what every sequence has. On a pool it keeps its own tasks (`pool_queue.rs`,
//! `on_pool.rs`, `turn.rs`). On a loop they wait among the loop's (`queue/work/sequences.rs`).

mod on_pool;
mod pool_queue;
mod spares;
mod state;
mod turn;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

pub(crate) use self::spares::{SpareBuffers, SpareSequences};
pub(crate) use self::state::{Parent, SequenceState};
use crate::{LocalRunner, Priority, TaskRunner};

/// Tasks that run one at a time and in order, on a pool or on a loop, and that can be paused,
/// re-prioritised and closed as a unit.
///
/// Each task sees what the one before it did. On a pool they move between the workers, and on a
/// loop they take their places in its one order. A sequence is cheap enough for each document or
/// connection to have one. Clones control the same sequence, and dropping them ends nothing.
///
/// ```
/// use message_loop::{Priority, ThreadPool};
///
/// let pool = ThreadPool::spawn("workers")?;
/// let tab = pool.runner().sequence();
/// let runner = tab.task_runner();
///
/// let paused = tab.pause();
/// let title = runner.task(|| "title").call()?;
/// tab.set_priority(Priority::Idle);
/// drop(paused);
/// assert_eq!(title.wait()?, "title");
///
/// tab.close();
/// assert!(runner.post_task(|| {}).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Sequence(pub(crate) Arc<SequenceState>);

impl TaskRunner {
    /// Makes a sequence on this runner's loop or pool. If this is a sequence's runner, the new one
    /// is its equal, and shares no pause with it.
    #[inline]
    pub fn sequence(&self) -> Sequence {
        let Some(pool) = self.pool() else {
            return Sequence(SequenceState::new(Parent::Loop(Arc::clone(self.incoming()))));
        };
        let new = || SequenceState::new(Parent::Pool(Arc::clone(pool)));
        Sequence(pool.spare_sequences.take().unwrap_or_else(new))
    }
}

impl LocalRunner {
    /// Makes a sequence on this loop.
    pub fn sequence(&self) -> Sequence {
        self.task_runner().sequence()
    }
}

impl Sequence {
    /// Posts to this sequence.
    #[inline]
    pub fn task_runner(&self) -> TaskRunner {
        TaskRunner::of_sequence(Arc::clone(&self.0))
    }

    /// Keeps its tasks from starting until the guard is dropped. Posts are still accepted, and keep
    /// their places. Pauses stack. A stop runs the paused tasks too.
    pub fn pause(&self) -> PauseGuard {
        self.0.change(|settings, _| settings.pauses += 1);
        PauseGuard(self.clone())
    }

    /// Gives all its tasks this priority instead of their own, those that wait included.
    /// [`Priority::Normal`] gives them their own again.
    pub fn set_priority(&self, priority: Priority) {
        self.0.change(|settings, _| settings.priority = priority);
    }

    /// Drops the tasks that wait, here and now, and refuses later posts with
    /// [`PostError::Closed`](crate::PostError::Closed).
    ///
    /// A task that is running goes on. After that, the sequence drops its unfinished futures and
    /// the values that are bound to it.
    #[track_caller]
    pub fn close(&self) {
        self.0.close(Location::caller());
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sequence").field(&Arc::as_ptr(&self.0)).finish()
    }
}

/// Keeps a [`Sequence`] paused until it is dropped, on any thread.
#[derive(Debug)]
#[must_use = "dropping it ends the pause"]
pub struct PauseGuard(Sequence);

impl Drop for PauseGuard {
    fn drop(&mut self) {
        self.0.0.change(|settings, _| settings.pauses -= 1);
    }
}

//! Memory that a pool's sequences reuse: the buffers for their tasks, which an idle one does not have,
//! and whole sequences that have been dropped.
//!
//! Memory that a poster allocates and a worker frees costs more than all the rest of a post.

use std::sync::Arc;

use super::SequenceState;
use crate::backlog::{SPARE_BYTES_WHILE_BUSY, SPARES_AT_REST};
use crate::sync::SpinLock;
use crate::thread_pool::PoolTask;

/// How many tasks a new buffer has room for.
const SMALLEST: usize = 8;
/// One that has grown past this is freed, since a sequence with two tasks may get it next.
const LARGEST: usize = 512;

/// Whoever finds it locked uses the allocator instead.
pub(crate) struct SpareBuffers(SpinLock<Spares>);

#[derive(Default)]
struct Spares {
    buffers: Vec<Vec<PoolTask>>,
    capacity: usize,
}

impl SpareBuffers {
    pub(crate) fn new() -> Self {
        Self(SpinLock::new(Spares::default()))
    }

    pub(super) fn take(&self) -> Vec<PoolTask> {
        let spare = self.0.try_lock().and_then(|mut spares| {
            spares.buffers.pop().inspect(|buffer| spares.capacity -= buffer.capacity())
        });
        spare.unwrap_or_else(|| Vec::with_capacity(SMALLEST))
    }

    /// `buffer` is empty.
    #[inline]
    pub(super) fn give_back(&self, buffer: Vec<PoolTask>) {
        if (SMALLEST..=LARGEST).contains(&buffer.capacity())
            && let Some(mut spares) = self.0.try_lock()
            && spares.capacity < SPARE_BYTES_WHILE_BUSY / size_of::<PoolTask>()
        {
            spares.capacity += buffer.capacity();
            spares.buffers.push(buffer);
        }
    }

    /// Gives back the memory of a burst.
    pub(crate) fn trim(&self) {
        const KEPT: usize = 4 * SPARES_AT_REST;
        let Some(mut spares) = self.0.try_lock().filter(|it| it.buffers.len() > KEPT) else {
            return;
        };
        let surplus = spares.buffers.split_off(KEPT);
        spares.buffers.shrink_to_fit();
        spares.capacity = spares.buffers.iter().map(Vec::capacity).sum();
        drop((spares, surplus));
    }
}

/// Each holds its pool, so the workers empty this before they sleep or exit.
pub(crate) struct SpareSequences(SpinLock<Vec<Arc<SequenceState>>>);

impl SpareSequences {
    /// A worker hands over this many at a time, so that the lock mostly stays with a poster.
    const BATCH: usize = 32;

    pub(crate) fn new() -> Self {
        Self(SpinLock::new(Vec::new()))
    }

    #[inline]
    pub(super) fn take(&self) -> Option<Arc<SequenceState>> {
        self.0.try_lock()?.pop()
    }

    /// Keeps a sequence whose turn has ended, if it is as good as new. `batch` is the worker's own.
    #[inline]
    pub(crate) fn give_back(
        &self,
        mut sequence: Arc<SequenceState>,
        batch: &mut Vec<Arc<SequenceState>>,
    ) {
        // Any task, job, guard or owned value of the sequence would hold a reference. Counting
        // is cheap, and `get_mut` shows us what the last holder did.
        let is_unused = Arc::strong_count(&sequence) == 1 && Arc::get_mut(&mut sequence).is_some();
        if !(is_unused && sequence.has_default_settings()) {
            return;
        }
        batch.push(sequence);
        if batch.len() == Self::BATCH {
            let most = SPARE_BYTES_WHILE_BUSY / size_of::<SequenceState>();
            self.0
                .try_lock()
                .filter(|all| all.len() < most)
                .iter_mut()
                .for_each(|all| all.append(batch));
            batch.clear();
        }
    }

    pub(crate) fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        drop(all);
    }
}

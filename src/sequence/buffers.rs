//! The buffers in which a pool's sequences keep their tasks.
//!
//! An idle sequence has none. Memory that a poster allocates and a worker frees costs more than all
//! the rest of a post, so the buffers go round instead.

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

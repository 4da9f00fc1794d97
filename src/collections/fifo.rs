//! A queue for one thread, in chunks, so that growing copies nothing.
//!
//! Values are made and used in their slots. Moving a task that was written a moment ago stalls the
//! processor, and each such move costs as much as the rest of a post.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use crate::backlog::{Backlog, CHUNK_BYTES, Meter, SPARE_BYTES_WHILE_BUSY, SPARES_AT_REST};

/// Free slots hold values that need no dropping: `T::default()`, or what a pop has left.
pub(crate) struct Fifo<T> {
    /// The chunk being written, and read too once `full` is empty.
    open: Chunk<T>,
    /// Older chunks, none of them empty. They count toward the backlog.
    full: VecDeque<Chunk<T>>,
    spares: Vec<Box<[T]>>,
    meter: Meter,
}

#[derive(Default)]
struct Chunk<T> {
    slots: Box<[T]>,
    read: usize,
    write: usize,
}

impl<T: Default> Fifo<T> {
    const CHUNK_LEN: usize = CHUNK_BYTES / size_of::<T>();

    pub(crate) fn new(backlog: &Arc<Backlog>) -> Self {
        let meter = Meter::new(backlog);
        Self { open: Chunk::default(), full: VecDeque::new(), spares: Vec::new(), meter }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        // A chunk is opened only to be written, and is read last.
        self.open.write == 0
    }

    #[inline(always)]
    pub(crate) fn front(&self) -> Option<&T> {
        (!self.is_empty()).then(|| {
            let chunk = self.full.front().unwrap_or(&self.open);
            &chunk.slots[chunk.read]
        })
    }

    #[inline(always)]
    pub(crate) fn push_with(&mut self, make: impl FnOnce() -> T) {
        if self.open.write == self.open.slots.len() {
            self.open_chunk();
        }
        let slot = &mut self.open.slots[self.open.write];
        mem::forget(mem::replace(slot, make()));
        self.open.write += 1;
    }

    #[inline]
    pub(crate) fn push(&mut self, value: T) {
        self.push_with(|| value);
    }

    #[cold]
    fn open_chunk(&mut self) {
        let len = (4 * self.open.slots.len()).clamp(8, Self::CHUNK_LEN);
        let slots = self.spares.pop().filter(|spare| spare.len() >= len);
        let slots = slots.unwrap_or_else(|| (0..len).map(|_| T::default()).collect());
        let old = mem::replace(&mut self.open, Chunk { slots, read: 0, write: 0 });
        if old.write > 0 {
            self.meter.add(size_of_val(&*old.slots));
            self.full.push_back(old);
        }
    }

    /// Removes the first value, and lends it to the caller to empty. What is left in it leaks.
    #[inline(always)]
    pub(crate) fn pop_in_place(&mut self) -> &mut T {
        assert!(!self.is_empty());
        if self.full.front().is_some_and(|chunk| chunk.read + 1 == chunk.write) {
            return self.finish_chunk();
        }
        let chunk = self.full.front_mut().unwrap_or(&mut self.open);
        let slot = &mut chunk.slots[chunk.read];
        chunk.read += 1;
        if chunk.read == chunk.write {
            (chunk.read, chunk.write) = (0, 0);
        }
        slot
    }

    /// Retires the oldest chunk, and returns its last value.
    #[cold]
    fn finish_chunk(&mut self) -> &mut T {
        let Chunk { slots, read, .. } = self.full.pop_front().expect("the caller saw it");
        self.meter.remove(size_of_val(&*slots));
        self.spares.truncate(SPARE_BYTES_WHILE_BUSY / CHUNK_BYTES);
        self.spares.push(slots);
        &mut self.spares.last_mut().expect("it was just pushed")[read]
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        (!self.is_empty()).then(|| mem::take(self.pop_in_place()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.full.iter().chain([&self.open]).flat_map(|it| &it.slots[it.read..it.write])
    }

    pub(crate) fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        let mut old = mem::replace(self, Self::new(self.meter.backlog()));
        std::iter::from_fn(|| old.pop()).filter(keep).for_each(|value| self.push(value));
    }

    /// Gives back the memory of a burst.
    pub(crate) fn trim(&mut self) {
        if self.spares.len() > SPARES_AT_REST {
            self.spares = self.spares.split_off(self.spares.len() - SPARES_AT_REST);
            self.full.shrink_to(2 * self.full.len());
        }
    }
}

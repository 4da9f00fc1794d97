//! A queue for one thread, in chunks, so that growing never copies more than one chunk.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use crate::backlog::{Backlog, CHUNK_BYTES, Meter, SPARE_BYTES_WHILE_BUSY, SPARES_AT_REST};

pub(crate) struct Fifo<T> {
    /// The oldest values. It is empty only if the whole queue is.
    head: VecDeque<T>,
    /// The later chunks, which count toward the backlog.
    rest: VecDeque<VecDeque<T>>,
    spares: Vec<VecDeque<T>>,
    meter: Meter,
}

impl<T> Fifo<T> {
    const CHUNK_LEN: usize = 1 << (CHUNK_BYTES / size_of::<T>()).ilog2();
    const BYTES: usize = Self::CHUNK_LEN * size_of::<T>();

    pub(crate) fn new(backlog: &Arc<Backlog>) -> Self {
        let meter = Meter::new(backlog);
        Self { head: VecDeque::new(), rest: VecDeque::new(), spares: Vec::new(), meter }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.head.is_empty()
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<&T> {
        self.head.front()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, value: T) {
        if self.rest.back().unwrap_or(&self.head).len() == Self::CHUNK_LEN {
            self.add_chunk();
        }
        self.rest.back_mut().unwrap_or(&mut self.head).push_back(value);
    }

    #[cold]
    fn add_chunk(&mut self) {
        self.meter.add(Self::BYTES);
        let chunk = self.spares.pop().unwrap_or_else(|| VecDeque::with_capacity(Self::CHUNK_LEN));
        self.rest.push_back(chunk);
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let value = self.head.pop_front()?;
        if self.head.is_empty() && !self.rest.is_empty() {
            self.next_chunk();
        }
        Some(value)
    }

    #[cold]
    fn next_chunk(&mut self) {
        self.meter.remove(Self::BYTES);
        let empty = mem::replace(&mut self.head, self.rest.pop_front().unwrap_or_default());
        if self.spares.len() < SPARE_BYTES_WHILE_BUSY / Self::BYTES {
            self.spares.push(empty);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.head.iter().chain(self.rest.iter().flatten())
    }

    pub(crate) fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        let mut old = mem::replace(self, Self::new(self.meter.backlog()));
        std::iter::from_fn(|| old.pop()).filter(keep).for_each(|value| self.push(value));
    }

    /// Gives back the memory of a burst.
    pub(crate) fn trim(&mut self) {
        if self.spares.len() > SPARES_AT_REST {
            self.spares = self.spares.drain(..SPARES_AT_REST).collect();
            self.rest.shrink_to(2 * self.rest.len());
        }
    }
}

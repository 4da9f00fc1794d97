//! A channel's buffer. A sender needs a fixed number of steps, whatever the other threads do.
//!
//! A sender takes one unit of room, then the next index, and then writes that slot. The reader
//! passes a slot whose sender has been pre-empted, and comes back to it. Room is given back in the
//! order of the slots, so the slot of an index is always free by the time that a sender gets it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;
use try_lock::TryLock;

use crate::sync::{AtomicIsize, AtomicU64};
use crate::task::Place;

// A slot's state is one of these, or the place of its value, which is always odd.
const UNWRITTEN: u64 = 0;
/// Its sender found the loop closed, so the room of this slot is never needed again.
const ABANDONED: u64 = 2;
const DELIVERED: u64 = 4;

pub(super) struct Ring<T> {
    counts: CachePadded<Counts>,
    slots: Box<[Slot<T>]>,
}

struct Counts {
    /// Senders that race for the last unit push this below zero, and leave it there.
    room: AtomicIsize,
    reserved: AtomicU64,
}

struct Slot<T> {
    state: AtomicU64,
    /// Never contended, since `state` says whose turn it is.
    value: TryLock<Option<T>>,
}

impl<T> Slot<T> {
    #[inline]
    fn replace(&self, value: Option<T>) -> Option<T> {
        std::mem::replace(&mut self.value.try_lock().expect("it is this thread's turn"), value)
    }
}

impl<T> Ring<T> {
    pub(super) fn new(capacity: usize) -> Self {
        let slot = |_| Slot { state: AtomicU64::new(UNWRITTEN), value: TryLock::new(None) };
        let counts =
            Counts { room: AtomicIsize::new(capacity as isize), reserved: AtomicU64::new(0) };
        Self { counts: counts.into(), slots: (0..capacity).map(slot).collect() }
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn room(&self) -> usize {
        self.counts.room.load(SeqCst).max(0) as usize
    }

    /// `None` if it is full. This is a `SeqCst` operation.
    #[inline]
    pub(super) fn reserve(&self) -> Option<Reservation<'_, T>> {
        if self.room() == 0 || self.counts.room.fetch_sub(1, Acquire) <= 0 {
            return None;
        }
        let index = self.counts.reserved.fetch_add(1, SeqCst) % self.capacity() as u64;
        Some(Reservation { slot: &self.slots[index as usize], state: ABANDONED })
    }
}

/// Dropping it unpublished leaves the slot without a value.
pub(super) struct Reservation<'a, T> {
    slot: &'a Slot<T>,
    state: u64,
}

impl<T> Reservation<'_, T> {
    #[inline]
    pub(super) fn publish(mut self, place: Place, value: T) {
        self.slot.replace(Some(value));
        self.state = place;
    }
}

impl<T> Drop for Reservation<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.slot.state.store(self.state, Release);
    }
}

/// The loop's view of a ring.
pub(super) struct Reader<T> {
    ring: Arc<Ring<T>>,
    /// How many slots have been looked at.
    seen: u64,
    /// Those among them that were not yet written.
    passed: Vec<usize>,
    /// The oldest slot whose room has not been given back.
    oldest: usize,
}

impl<T> Reader<T> {
    pub(super) fn new(ring: &Arc<Ring<T>>) -> Self {
        Self { ring: Arc::clone(ring), seen: 0, passed: Vec::new(), oldest: 0 }
    }

    /// Gives `found` the slot and the place of each new value. Returns false if a sender has yet
    /// to write its slot.
    pub(super) fn find_new(&mut self, mut found: impl FnMut(usize, Place)) -> bool {
        let (ring, end) = (&*self.ring, self.ring.counts.reserved.load(SeqCst));
        let mut is_unwritten = |&index: &usize| match ring.slots[index].state.load(Acquire) {
            UNWRITTEN => true,
            ABANDONED => false,
            place => {
                found(index, place);
                false
            }
        };
        self.passed.retain(&mut is_unwritten);
        let first = (self.seen % ring.capacity() as u64) as usize;
        let new = (first..ring.capacity()).chain(0..first).take((end - self.seen) as usize);
        self.passed.extend(new.filter(is_unwritten));
        self.seen = end;
        self.passed.is_empty()
    }

    /// Takes a value that [`find_new`](Self::find_new) has found.
    #[inline]
    pub(super) fn take(&mut self, index: usize) -> Option<T> {
        let Ring { counts, slots } = &*self.ring;
        let value = slots[index].replace(None);
        let mut freed = 0;
        slots[index].state.store(DELIVERED, Relaxed);
        while slots[self.oldest].state.load(Relaxed) == DELIVERED {
            slots[self.oldest].state.store(UNWRITTEN, Relaxed);
            self.oldest = if self.oldest + 1 == slots.len() { 0 } else { self.oldest + 1 };
            freed += 1;
        }
        let _ = counts.room.fetch_update(SeqCst, Relaxed, |room| Some(room.max(0) + freed));
        value
    }

    /// Empties the ring of a loop that has closed.
    pub(super) fn take_all(&mut self) -> impl Iterator<Item = T> {
        let (newer, older) = self.ring.slots.split_at(self.oldest);
        let written = older.iter().chain(newer).filter(|slot| slot.state.load(Acquire) % 2 == 1);
        written.filter_map(|slot| slot.replace(None))
    }
}

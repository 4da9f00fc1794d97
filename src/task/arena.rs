//! Room for the captures of immediate tasks that are too large to be stored inline.
//!
//! Posters write captures back to back into a chunk. A chunk is reused once it is full and all its
//! values have been taken out, so a steady stream of posts allocates nothing.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;
use try_lock::TryLock;

use crate::backlog::{Backlog, CHUNK_BYTES, SPARE_BYTES_WHILE_BUSY, SPARES_AT_REST};

/// Larger values are refused, so that little of a chunk is ever wasted.
const MAX_VALUE_BYTES: usize = CHUNK_BYTES / 4;
/// How many threads can reserve room at the same moment.
const CURSORS: usize = 8;

pub(crate) struct Arena {
    /// A poster takes any one that is free, and so never waits for another poster.
    cursors: [CachePadded<TryLock<Option<Cursor>>>; CURSORS],
    spares: Arc<Spares>,
    backlog: Arc<Backlog>,
}

type Spares = TryLock<Vec<Box<Chunk>>>;

struct Chunk {
    /// Each value subtracts one as it leaves, and the cursor adds their number as it moves on.
    /// So this returns to zero exactly once, when nobody uses the chunk any more.
    users: AtomicIsize,
    spares: Weak<Spares>,
    backlog: Arc<Backlog>,
    bytes: Box<[MaybeUninit<u8>]>,
}

/// The chunk that is being filled.
struct Cursor {
    chunk: NonNull<Chunk>,
    start: NonNull<u8>,
    used: usize,
    values: isize,
}

// SAFETY: it owns the unused part of its chunk, and reaches the rest only through `release`.
unsafe impl Send for Cursor {}

impl Arena {
    pub(crate) fn new(backlog: &Arc<Backlog>) -> Self {
        Self { cursors: Default::default(), spares: Arc::default(), backlog: Arc::clone(backlog) }
    }

    pub(super) fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }

    /// Room for one `T`, unless that is too large or every cursor is in use.
    #[inline]
    pub(super) fn reserve<T>(&self) -> Option<Room<T>> {
        // Threads start at different cursors, so that each keeps its cache lines to itself.
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static FIRST: usize = THREADS.fetch_add(1, Relaxed) % CURSORS);

        let bytes = size_of::<T>().next_multiple_of(size_of::<usize>());
        let first = (bytes <= MAX_VALUE_BYTES).then(|| FIRST.with(|first| *first))?;
        let mut cursor =
            (first..first + CURSORS).find_map(|index| self.cursors[index % CURSORS].try_lock())?;
        cursor.take_if(|cursor| cursor.used + bytes > CHUNK_BYTES);
        let cursor = cursor.get_or_insert_with(|| self.start_chunk());
        // SAFETY: the chunk has this much room left.
        let value = unsafe { cursor.start.add(cursor.used) }.cast();
        cursor.used += bytes;
        cursor.values += 1;
        Some(Room { chunk: cursor.chunk, value })
    }

    #[cold]
    fn start_chunk(&self) -> Cursor {
        let spare = self.spares.try_lock().and_then(|mut spares| spares.pop());
        let chunk = Box::leak(spare.unwrap_or_else(|| {
            Box::new(Chunk {
                users: AtomicIsize::new(0),
                spares: Arc::downgrade(&self.spares),
                backlog: Arc::clone(&self.backlog),
                bytes: Box::new_uninit_slice(CHUNK_BYTES),
            })
        }));
        let start = NonNull::from(&mut *chunk.bytes).cast();
        Cursor { chunk: chunk.into(), start, used: 0, values: 0 }
    }

    /// Gives back the memory of a burst.
    pub(crate) fn trim(&self) {
        let surplus = self.spares.try_lock().filter(|spares| spares.len() > SPARES_AT_REST);
        drop(surplus.map(|mut spares| spares.split_off(SPARES_AT_REST)));
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        // SAFETY: the chunk lives until its cursor has released it, which happens only here.
        unsafe {
            self.chunk.as_ref().backlog.charge(CHUNK_BYTES);
            release(self.chunk, self.values);
        }
    }
}

/// # Safety
/// The caller is a value (`change` is -1) or the cursor of `chunk`, and does not use it again.
#[inline]
unsafe fn release(chunk: NonNull<Chunk>, change: isize) {
    // SAFETY: the chunk lives until its last user has made this change.
    if unsafe { (*chunk.as_ptr()).users.fetch_add(change, AcqRel) } + change == 0 {
        // SAFETY: it came from a box, and this was its last user.
        recycle(unsafe { Box::from_raw(chunk.as_ptr()) });
    }
}

#[cold]
fn recycle(chunk: Box<Chunk>) {
    chunk.backlog.refund(CHUNK_BYTES);
    if let Some(spares) = chunk.spares.upgrade()
        && let Some(mut spares) = spares.try_lock()
        && spares.len() < SPARE_BYTES_WHILE_BUSY / CHUNK_BYTES
    {
        spares.push(chunk);
    }
}

/// The space for one value, which need not be aligned. Dropping it frees the space.
pub(super) struct Room<T> {
    chunk: NonNull<Chunk>,
    value: NonNull<T>,
}

impl<T> Room<T> {
    #[inline]
    pub(super) fn write(self, value: T) -> ArenaBox<T> {
        // SAFETY: this room is large enough for a `T`, and is nobody else's.
        unsafe { self.value.write_unaligned(value) };
        ArenaBox(self, PhantomData)
    }
}

impl<T> Drop for Room<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the cursor counted this room as one value.
        unsafe { release(self.chunk, -1) }
    }
}

/// Owns a value in an arena. It may outlive the arena, and may cross threads if the value may.
pub(super) struct ArenaBox<T>(Room<T>, PhantomData<T>);

impl<T> ArenaBox<T> {
    #[inline]
    pub(super) fn into_inner(self) -> T {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is not dropped, so the room and its value are each moved out once.
        unsafe {
            let _room = std::ptr::read(&this.0);
            this.0.value.read_unaligned()
        }
    }
}

impl<T> Drop for ArenaBox<T> {
    fn drop(&mut self) {
        // SAFETY: the room holds a value, which is not used again.
        drop(unsafe { self.0.value.read_unaligned() });
    }
}

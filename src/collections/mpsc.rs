//! An unbounded queue from any threads to one, in which no thread ever waits for another.
//!
//! ```text
//!               read ─┐            ┌─ tail
//!   block: [ taken | value | ? | value | free … ] ──▶ next block
//!                            └─ reserved, but its sender has not written it yet
//! ```
//!
//! A sender reserves a slot with one `fetch_add` on the tail, writes its value, and publishes it by
//! storing the slot's stamp. The receiver watches that stamp, so one cache line carries a value
//! from thread to thread. All slots have one size, so the receiver can pass a slot whose sender
//! has been pre-empted, and come back to it.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use crate::backlog::{Backlog, CHUNK_BYTES, SPARE_BYTES_WHILE_BUSY, SPARES_AT_REST};
use crate::sync::{AtomicPtr, AtomicU64, TryLock, UnsafeCell};

/// How much memory a queue allocates at a time, and how much it keeps for reuse.
#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    /// The first block has an eighth of this, and each next one doubles.
    block_bytes: usize,
    spares: usize,
}

impl Sizing {
    /// For the few queues of a loop, which [trims](Receiver::trim) them.
    pub(crate) const LARGE: Self =
        Self { block_bytes: CHUNK_BYTES, spares: SPARE_BYTES_WHILE_BUSY / CHUNK_BYTES };
    /// For queues of which there may be thousands.
    pub(crate) const SMALL: Self = Self { block_bytes: 4096, spares: 4 };
}

pub(crate) fn queue<T>(sizing: Sizing, backlog: &Arc<Backlog>) -> (Sender<T>, Receiver<T>) {
    // Under loom, blocks are tiny so that models reach their ends.
    let block_len =
        if cfg!(message_loop_loom) { 2 } else { sizing.block_bytes / size_of::<Slot<T>>() };
    let first = Box::into_raw(Box::new(Block::new(0, ptr::null(), None)));
    let shared = Arc::new(Shared {
        tail: Tail { index: AtomicU64::new(0), block: AtomicPtr::new(first) }.into(),
        oldest: Cell::new(first),
        spares: TryLock::new(Spares { arrays: Vec::new(), blocks: Vec::new() }),
        block_len: block_len.max(1),
        most_spares: sizing.spares,
        backlog: Arc::clone(backlog),
    });
    let receiver = Receiver {
        shared: Arc::clone(&shared),
        block: first,
        slot: ptr::null(),
        index: 0,
        end: 0,
        passed: Vec::new(),
        peeked: Peeked::Nothing,
    };
    (Sender(shared), receiver)
}

struct Slot<T> {
    /// `published(index)` or `abandoned(index)`. What an earlier use left there matches neither.
    stamp: AtomicU64,
    value: UnsafeCell<MaybeUninit<T>>,
}

const fn published(index: u64) -> u64 {
    2 * index + 1
}

const fn abandoned(index: u64) -> u64 {
    2 * index + 2
}

/// Slots that start on a cache line. Dropping them drops no value.
struct SlotArray<T>(NonNull<[Slot<T>]>);

impl<T> SlotArray<T> {
    fn layout(len: usize) -> Layout {
        Layout::array::<Slot<T>>(len).and_then(|layout| layout.align_to(64)).expect("it is small")
    }

    fn new(len: usize) -> Self {
        assert!(len > 0);
        // SAFETY: the size is not zero, since a slot has a stamp.
        let start = NonNull::new(unsafe { alloc::alloc(Self::layout(len)) }.cast::<Slot<T>>());
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(Self::layout(len)));
        for index in 0..len {
            let value = UnsafeCell::new(MaybeUninit::uninit());
            // SAFETY: there is room for `len` slots.
            unsafe { start.add(index).write(Slot { stamp: AtomicU64::new(0), value }) };
        }
        Self(NonNull::slice_from_raw_parts(start, len))
    }
}

impl<T> Drop for SlotArray<T> {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), Self::layout(self.0.len())) }
    }
}

/// The slots for the indices `start..end`.
///
/// A sender finds its block by walking from the tail's, so it may read blocks that are not its
/// own. Only senders that reserved before the tail left a block can do so. Hence a block, and
/// every later one, is kept until all indices below its `left_at` have been written.
struct Block<T> {
    start: u64,
    end: u64,
    first_slot: *const Slot<T>,
    previous: *const Self,
    next: AtomicPtr<Self>,
    /// The tail's index just after the tail left this block. `u64::MAX` until then.
    left_at: AtomicU64,
    /// Owns the slots. The receiver takes them for reuse as soon as it has read them all.
    array: Cell<Option<SlotArray<T>>>,
}

impl<T> Block<T> {
    fn new(start: u64, previous: *const Self, array: Option<SlotArray<T>>) -> Self {
        Self {
            start,
            end: start + array.as_ref().map_or(0, |array| array.0.len() as u64),
            first_slot: array.as_ref().map_or(ptr::null(), |array| array.0.as_ptr().cast()),
            previous,
            next: AtomicPtr::new(ptr::null_mut()),
            left_at: AtomicU64::new(u64::MAX),
            array: Cell::new(array),
        }
    }

    #[inline]
    fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    fn bytes(&self) -> usize {
        self.len() * size_of::<Slot<T>>()
    }
}

struct Tail<T> {
    index: AtomicU64,
    block: AtomicPtr<Block<T>>,
}

struct Spares<T> {
    arrays: Vec<SlotArray<T>>,
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    blocks: Vec<Box<Block<T>>>,
}

struct Shared<T> {
    tail: CachePadded<Tail<T>>,
    /// The start of the chain. Only the receiver and the destructor use it.
    oldest: Cell<*mut Block<T>>,
    /// Whoever finds this locked uses the allocator instead.
    spares: TryLock<Spares<T>>,
    block_len: usize,
    most_spares: usize,
    backlog: Arc<Backlog>,
}

// SAFETY: each value is written by one thread and then read by one, with the stamp ordering the
// two. The cells are used by the one receiver only.
unsafe impl<T: Send> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// Walks from `block` to the block of `index`, adding blocks and moving the tail on the way.
    ///
    /// # Safety
    /// The caller has reserved `index` and not yet written it, and then read `block` from the tail.
    #[cold]
    unsafe fn find_block(&self, mut block: *const Block<T>, index: u64) -> *const Block<T> {
        loop {
            // SAFETY: the unwritten `index` keeps the blocks on this walk alive. See `Block`.
            let current = unsafe { &*block };
            if index < current.start {
                block = current.previous;
                continue;
            } else if index < current.end {
                return block;
            }
            let next = self.next_block(current);
            if self.tail.block.compare_exchange(block.cast_mut(), next, SeqCst, Relaxed).is_ok() {
                self.backlog.charge(current.bytes());
                current.left_at.store(self.tail.index.load(SeqCst), Release);
            }
            block = next;
        }
    }

    /// Returns the block after `last`, and adds it if no other sender has.
    #[cold]
    fn next_block(&self, last: &Block<T>) -> *mut Block<T> {
        let next = last.next.load(Acquire);
        if !next.is_null() {
            return next;
        }
        let spares = self.spares.try_lock().map(|mut it| (it.arrays.pop(), it.blocks.pop()));
        let (array, block) = spares.unwrap_or_default();
        let len = (2 * last.len()).clamp(self.block_len.div_ceil(8), self.block_len);
        let new = Block::new(last.end, last, Some(array.unwrap_or_else(|| SlotArray::new(len))));
        let new = Box::into_raw(match block {
            Some(mut block) => {
                *block = new;
                block
            }
            None => Box::new(new),
        });
        let Err(theirs) = last.next.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire) else {
            return new;
        };
        // SAFETY: no other thread has seen `new`.
        self.recycle_block(unsafe { Box::from_raw(new) });
        theirs
    }

    fn recycle_array(&self, array: Option<SlotArray<T>>) {
        if let Some(array) = array.filter(|array| array.0.len() == self.block_len)
            && let Some(mut spares) = self.spares.try_lock()
            && spares.arrays.len() < self.most_spares
        {
            spares.arrays.push(array);
        }
    }

    fn recycle_block(&self, block: Box<Block<T>>) {
        self.recycle_array(block.array.take());
        if let Some(mut spares) = self.spares.try_lock()
            && spares.blocks.len() < self.most_spares
        {
            spares.blocks.push(block);
        }
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let mut next = self.oldest.get();
        while !next.is_null() {
            // SAFETY: the blocks came from boxes, and no sender or receiver is left.
            next = unsafe { Box::from_raw(next) }.next.load(Relaxed);
        }
    }
}

/// The end that any thread may use.
pub(crate) struct Sender<T>(Arc<Shared<T>>);

impl<T> Sender<T> {
    /// How many slots have ever been reserved. This is a `SeqCst` operation.
    #[inline]
    pub(crate) fn reserved(&self) -> u64 {
        self.0.tail.index.load(SeqCst)
    }

    /// Takes the next slot. This is a `SeqCst` operation.
    #[inline(always)]
    pub(crate) fn reserve(&self) -> Reservation<'_, T> {
        let index = self.0.tail.index.fetch_add(1, SeqCst);
        let mut block = self.0.tail.block.load(SeqCst).cast_const();
        // SAFETY: the unwritten `index` keeps these blocks alive, and its own block's slots.
        unsafe {
            if !((*block).start..(*block).end).contains(&index) {
                block = self.0.find_block(block, index);
            }
            let offset = (index - (*block).start) as usize;
            // A block takes microseconds to make. If that were left until it is needed, each sender
            // that came meanwhile would make one too.
            if offset == (*block).len() / 2 {
                self.0.next_block(&*block);
            }
            let slot = (*block).first_slot.add(offset);
            Reservation { slot: NonNull::new_unchecked(slot.cast_mut()), index, _queue: self }
        }
    }
}

/// A slot that the receiver will come back to. Dropping it leaves the slot without a value.
pub(crate) struct Reservation<'a, T> {
    /// Not a reference, since the receiver may free the slot as soon as it is stamped.
    slot: NonNull<Slot<T>>,
    index: u64,
    _queue: &'a Sender<T>,
}

impl<T> Reservation<'_, T> {
    /// Returns the value's index, which the receiver is told too.
    #[inline(always)]
    pub(crate) fn publish(self, value: T) -> u64 {
        let (slot, index) = (self.slot.as_ptr(), self.index);
        mem::forget(self);
        // SAFETY: the slot is alive, and ours alone, until it is stamped.
        unsafe {
            (*slot).value.with_mut(|place| place.cast::<T>().write(value));
            (*slot).stamp.store(published(index), Release);
        }
        index
    }
}

impl<T> Drop for Reservation<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the slot is alive until it is stamped.
        unsafe { (*self.slot.as_ptr()).stamp.store(abandoned(self.index), Release) }
    }
}

/// Where the value is that [`Receiver::peek`] last showed.
enum Peeked {
    Nothing,
    Next,
    Passed(usize),
}

/// The end that one thread at a time uses.
///
/// If one value was published before another was reserved, it comes out first.
pub(crate) struct Receiver<T> {
    shared: Arc<Shared<T>>,
    block: *const Block<T>,
    /// The slot for `index`, unless that has reached `end`, the end of `block`.
    slot: *const Slot<T>,
    index: u64,
    end: u64,
    /// Slots before `index` that were not yet written when the receiver came to them, in order.
    passed: Vec<(u64, *const Slot<T>)>,
    peeked: Peeked,
}

// SAFETY: its pointers lead into `shared`, whose values are `Send`.
unsafe impl<T: Send> Send for Receiver<T> {}

impl<T> Receiver<T> {
    /// How many slots have ever been reserved. This is a `SeqCst` operation.
    #[inline]
    pub(crate) fn reserved(&self) -> u64 {
        self.shared.tail.index.load(SeqCst)
    }

    /// How many slots are reserved and not yet read. This many pops, or fewer, take all the values
    /// that are published now.
    #[inline]
    pub(crate) fn unread(&self) -> usize {
        (self.reserved() - self.read()) as usize
    }

    /// How many slots have ever been read.
    #[inline]
    pub(crate) fn read(&self) -> u64 {
        self.index - self.passed.len() as u64
    }

    /// Whether `index`, which has been published, is what a pop would give.
    #[inline]
    pub(crate) fn is_next(&self, index: u64) -> bool {
        index == self.index && self.passed.is_empty()
    }

    /// Whether the slot of `index` has been read.
    #[inline]
    pub(crate) fn has_read(&self, index: u64) -> bool {
        index < self.index && self.passed.iter().all(|&(passed, _)| passed != index)
    }

    /// False if a value waits, or is on its way.
    #[inline(always)]
    pub(crate) fn is_drained(&self) -> bool {
        self.reserved() == self.index && self.passed.is_empty()
    }

    /// Shows the next value.
    ///
    /// Unless it is `thorough`, it may miss values behind a slot that is not yet written. In return it
    /// leaves the tail's cache line with the senders.
    #[inline(always)]
    pub(crate) fn peek(&mut self, thorough: bool) -> Option<&T> {
        let is_simple = self.index < self.end && self.passed.is_empty();
        // SAFETY: the slots of `block` from `index` on are alive.
        let stamp = is_simple.then(|| unsafe { (*self.slot).stamp.load(Acquire) });
        let slot = if stamp == Some(published(self.index)) {
            self.peeked = Peeked::Next;
            self.slot
        } else if is_simple && !thorough && stamp != Some(abandoned(self.index))
            || self.is_drained()
        {
            return None;
        } else {
            self.search()?
        };
        // SAFETY: the slot is published and unread, so its value is ours.
        Some(unsafe { (*slot).value.with_mut(|value| &*value.cast::<T>()) })
    }

    #[inline(never)]
    fn search(&mut self) -> Option<*const Slot<T>> {
        // SAFETY: a slot is alive until it has been read.
        let stamp_of = |slot: *const Slot<T>| unsafe { (*slot).stamp.load(Acquire) };
        self.peeked = Peeked::Nothing;
        loop {
            let next = (self.index < self.end || self.enter_next_block()).then_some(self.slot);
            let stamp = next.map(stamp_of);
            // Only now, in case a sender finished a passed slot and then wrote the next one.
            self.passed.retain(|&(index, slot)| stamp_of(slot) != abandoned(index));
            let is_published = |&(index, slot): &_| stamp_of(slot) == published(index);
            if let Some(position) = self.passed.iter().position(is_published) {
                self.peeked = Peeked::Passed(position);
                return Some(self.passed[position].1);
            }
            if stamp? == published(self.index) {
                self.peeked = Peeked::Next;
                return next;
            } else if stamp? != abandoned(self.index) {
                if self.reserved() <= self.index {
                    return None;
                }
                self.passed.push((self.index, self.slot));
            }
            (self.index, self.slot) = (self.index + 1, self.slot.wrapping_add(1));
        }
    }

    /// Removes the value that [`peek`](Self::peek) last showed, and lends it to the caller to empty.
    /// What is left in it leaks.
    #[inline(always)]
    pub(crate) fn pop_in_place(&mut self) -> (u64, &mut T) {
        let (index, slot) = match mem::replace(&mut self.peeked, Peeked::Nothing) {
            Peeked::Nothing => panic!("no value has been peeked"),
            Peeked::Passed(position) => self.passed.remove(position),
            Peeked::Next => {
                let next = (self.index, self.slot);
                (self.index, self.slot) = (self.index + 1, self.slot.wrapping_add(1));
                next
            }
        };
        // SAFETY: `peek` found the slot published. Only a later call on `self` can free it.
        (index, unsafe { (*slot).value.with_mut(|value| &mut *value.cast::<T>()) })
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<(u64, T)> {
        self.peek(true)?;
        let (index, value) = self.pop_in_place();
        // SAFETY: the slot's copy is never used or dropped again.
        Some((index, unsafe { ptr::read(value) }))
    }

    /// Takes at least the values that are published now. It ends even if senders keep up with it.
    #[inline]
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = (u64, T)> {
        (0..self.unread()).map_while(|_| self.pop())
    }

    /// Returns false if no sender has added the next block yet.
    #[cold]
    fn enter_next_block(&mut self) -> bool {
        // SAFETY: `block` and the later ones are alive.
        let (left, next) = unsafe { (&*self.block, (*self.block).next.load(Acquire).as_ref()) };
        let Some(next) = next else { return false };
        self.shared.backlog.refund(left.bytes());
        if self.passed.last().is_none_or(|&(index, _)| index < left.start) {
            self.shared.recycle_array(left.array.take());
        }
        (self.block, self.slot, self.end) = (next, next.first_slot, next.end);
        self.recycle_old_blocks();
        true
    }

    fn recycle_old_blocks(&mut self) {
        let written = self.passed.first().map_or(self.index, |&(index, _)| index);
        let oldest = &self.shared.oldest;
        // SAFETY: the chain is alive from `oldest` on. Once all below a block's `left_at` is
        // written and read, no sender can reach it, and it came from a box.
        unsafe {
            while oldest.get().cast_const() != self.block
                && (*oldest.get()).left_at.load(Acquire) <= written
            {
                let block = Box::from_raw(oldest.get());
                oldest.set(block.next.load(Relaxed));
                self.shared.recycle_block(block);
            }
        }
    }

    /// Gives back the memory of a burst.
    pub(crate) fn trim(&mut self) {
        self.recycle_old_blocks();
        let Some(mut spares) = self.shared.spares.try_lock() else { return };
        if spares.arrays.len() > SPARES_AT_REST {
            let arrays = spares.arrays.split_off(SPARES_AT_REST);
            spares.blocks.truncate(SPARES_AT_REST + 1);
            drop((spares, arrays));
        }
    }
}

impl<T> Drop for Receiver<T> {
    /// A value that is published after this is leaked.
    fn drop(&mut self) {
        self.drain().for_each(drop);
    }
}

#[cfg(all(test, not(message_loop_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_receiver_passes_unwritten_slots_and_returns_to_them_across_blocks() {
        let (backlog, mut random) = (Backlog::new(usize::MAX), fastrand::Rng::with_seed(0));
        let (sender, mut receiver) = queue::<Box<[u64; 8]>>(Sizing::SMALL, &backlog);
        let (mut unwritten, mut written) = (Vec::new(), Vec::new());
        for round in 0..300 {
            unwritten.extend((0..random.usize(..700)).map(|_| sender.reserve()));
            random.shuffle(&mut unwritten);
            let stalled = if round == 299 { 0 } else { random.usize(..4).min(unwritten.len()) };
            for reservation in unwritten.split_off(stalled).into_iter().filter(|_| random.bool()) {
                let index = reservation.index;
                written.push(reservation.publish(Box::new([index; 8])));
            }
            written.sort_unstable();
            let expected = written.drain(..).map(|index| (index, Box::new([index; 8])));
            assert!(receiver.drain().eq(expected));
            assert_eq!((receiver.is_drained(), backlog.bytes()), (stalled == 0, 0));
        }
    }
}

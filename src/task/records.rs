//! A queue of tasks, stored back to back in reusable buffers.
//!
//! ```text
//! | vtable, header | captures … | vtable, header | captures … |     free     |
//! ^ read                                                      ^ write
//! ```
//!
//! Boxing a closure on one thread and freeing it on another costs more than all the rest of a
//! post, which is why this file exists.
#![allow(unsafe_code)]

use std::cell::RefMut;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{iter, mem};

use super::closure::{VTable, Word, words_for};
use super::pool::{BUFFER_BYTES, BUFFER_WORDS, Buffer};
use super::{Closure, Fate, Header, Holds, Local, Pool, Sendable};
use crate::table::Key;

/// Stands in a line for a cancelable task, whose closure stays in a slot.
#[derive(Clone, Copy)]
pub(crate) enum Ticket {
    Shared(Key),
    Local(Key),
}

static TICKET: VTable =
    VTable { consume: |_, _| {}, words: words_for::<Ticket>(), boxed_bytes: 0, is_ticket: true };

/// The start of a record. The value that `vtable` describes follows it.
#[derive(Clone, Copy)]
struct Prefix {
    vtable: &'static VTable,
    header: Header,
}

const PREFIX_WORDS: usize = words_for::<Prefix>();

/// Larger closures are boxed, so that little of a buffer is ever wasted.
const MAX_INLINE_WORDS: usize = BUFFER_WORDS / 4;

/// `buffer[read..write]` is a whole number of records, which the chunk owns.
#[derive(Default)]
struct Chunk {
    buffer: Buffer,
    read: usize,
    write: usize,
}

impl Chunk {
    #[inline]
    fn records(&self) -> &[Word] {
        &self.buffer[self.read..self.write]
    }

    #[inline]
    fn room(&self) -> usize {
        self.buffer.len() - self.write
    }

    /// The record that starts at `position`, which must be `read` or the end of another record.
    #[inline]
    fn record_at(&self, position: usize) -> Option<(Prefix, *const Word)> {
        // SAFETY: a whole record starts at each such position below `write`.
        (position < self.write).then(|| unsafe {
            let start = self.buffer.as_ptr().add(position);
            (start.cast::<Prefix>().read_unaligned(), start.add(PREFIX_WORDS))
        })
    }
}

/// First in, first out. `Kind` says whether the queue may cross threads.
#[repr(C)] // A post touches only `open`, which comes first to share a cache line with the lock.
pub(crate) struct TaskQueue<Kind> {
    /// The chunk being written, and read too once `sealed` is empty.
    open: Chunk,
    /// Older chunks, none of them empty. Each is charged to the backlog.
    sealed: VecDeque<Chunk>,
    /// The last buffer read to its end: its final record is still in it when `pop` returns.
    spent: Buffer,
    pool: Arc<Pool>,
    kind: PhantomData<*mut Kind>,
}

// SAFETY: `Holds` lets only `Send` closures in, and records move only from here to `Local` queues
// or to others of this kind.
unsafe impl Send for TaskQueue<Sendable> {}

impl<Kind> TaskQueue<Kind> {
    pub(crate) fn new(pool: &Arc<Pool>) -> Self {
        Self {
            open: Chunk::default(),
            sealed: VecDeque::new(),
            spent: Buffer::default(),
            pool: Arc::clone(pool),
            kind: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.open.write == 0 && self.sealed.is_empty()
    }

    /// About how much it holds.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.sealed.len() * BUFFER_BYTES + self.open.write * size_of::<Word>()
    }

    #[inline]
    pub(crate) fn push<F: FnOnce() + 'static>(&mut self, header: Header, closure: F)
    where
        Kind: Holds<F>,
    {
        if words_for::<F>() <= MAX_INLINE_WORDS {
            // SAFETY: the vtable is that of the value.
            unsafe { self.push_value(VTable::of::<F>(), header, closure) }
        } else {
            // SAFETY: the vtable is that of the value.
            unsafe { self.push_value(VTable::of_boxed::<F>(), header, Box::new(closure)) }
            self.pool.charge(size_of::<F>());
        }
    }

    #[inline]
    pub(crate) fn push_ticket(&mut self, header: Header, ticket: Ticket) {
        // SAFETY: the vtable is that of the value.
        unsafe { self.push_value(&TICKET, header, ticket) }
    }

    #[inline]
    pub(crate) fn push_closure(&mut self, header: Header, closure: Closure<Kind>) {
        let (vtable, storage) = closure.into_parts();
        // SAFETY: `storage` holds the value that `vtable` describes, and nothing else owns it.
        unsafe { self.push_moved(Prefix { vtable, header }, storage.as_ptr()) }
    }

    /// # Safety
    /// `vtable` describes `T`, which is `Send` if `Kind` demands it.
    #[inline]
    unsafe fn push_value<T>(&mut self, vtable: &'static VTable, header: Header, value: T) {
        let start = self.extend(PREFIX_WORDS + words_for::<T>());
        // SAFETY: `extend` gave room for both.
        unsafe {
            start.cast::<Prefix>().write_unaligned(Prefix { vtable, header });
            start.add(PREFIX_WORDS).cast::<T>().write_unaligned(value);
        }
    }

    /// # Safety
    /// `value` is outside this queue, and points at what `prefix.vtable` describes, which is
    /// `Send` if `Kind` demands it. The queue takes it over.
    #[inline]
    unsafe fn push_moved(&mut self, prefix: Prefix, value: *const Word) {
        let start = self.extend(PREFIX_WORDS + prefix.vtable.words);
        // SAFETY: `extend` gave room for both, and the rest is the caller's promise.
        unsafe {
            start.cast::<Prefix>().write_unaligned(prefix);
            start.add(PREFIX_WORDS).copy_from_nonoverlapping(value, prefix.vtable.words);
        }
        if prefix.vtable.boxed_bytes != 0 {
            self.pool.charge(prefix.vtable.boxed_bytes);
        }
    }

    /// Adds `words` to the queue, which the caller must fill with records at once.
    #[inline]
    fn extend(&mut self, words: usize) -> *mut Word {
        assert!(words <= BUFFER_WORDS);
        if self.open.room() < words {
            self.open_new_chunk();
        }
        let start = self.open.buffer.as_mut_ptr().wrapping_add(self.open.write);
        self.open.write += words;
        start
    }

    #[cold]
    fn open_new_chunk(&mut self) {
        let buffer = self.pool.take_buffer();
        self.replace_open(Chunk { buffer, read: 0, write: 0 });
    }

    fn replace_open(&mut self, chunk: Chunk) {
        let old = mem::replace(&mut self.open, chunk);
        if old.write == 0 {
            self.pool.recycle(old.buffer);
        } else {
            self.pool.charge(BUFFER_BYTES);
            self.sealed.push_back(old);
        }
    }

    #[inline]
    fn first(&self) -> Option<(Prefix, *const Word)> {
        let chunk = self.sealed.front().unwrap_or(&self.open);
        chunk.record_at(chunk.read)
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<Header> {
        self.first().map(|(prefix, _)| prefix.header)
    }

    /// Each record's header, and its ticket if it is one.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Header, Option<Ticket>)> {
        self.sealed.iter().chain([&self.open]).flat_map(|chunk| {
            let mut position = chunk.read;
            iter::from_fn(move || {
                let (Prefix { vtable, header }, value) = chunk.record_at(position)?;
                position += PREFIX_WORDS + vtable.words;
                // SAFETY: the vtable says that the value is a ticket.
                Some((
                    header,
                    vtable.is_ticket.then(|| unsafe { value.cast::<Ticket>().read_unaligned() }),
                ))
            })
        })
    }

    /// Removes the first record. The caller owns its value, which stays where it is until the
    /// queue is next changed.
    #[inline(always)]
    fn pop(&mut self) -> Option<(Prefix, *const Word)> {
        let chunk = self.sealed.front_mut().unwrap_or(&mut self.open);
        let (prefix, mut value) = chunk.record_at(chunk.read)?;
        let position = chunk.read + PREFIX_WORDS;
        chunk.read = position + prefix.vtable.words;
        if chunk.read == chunk.write {
            (chunk.read, chunk.write) = (0, 0);
            if !self.sealed.is_empty() {
                self.retire_first_chunk();
                // Moving a box ends the pointers into it.
                value = self.spent.as_ptr().wrapping_add(position);
            }
        }
        if prefix.vtable.boxed_bytes != 0 {
            self.pool.refund(prefix.vtable.boxed_bytes);
        }
        Some((prefix, value))
    }

    #[cold]
    fn retire_first_chunk(&mut self) {
        let Some(chunk) = self.sealed.pop_front() else { return };
        self.pool.refund(BUFFER_BYTES);
        self.pool.recycle(mem::replace(&mut self.spent, chunk.buffer));
        if self.sealed.is_empty() {
            self.sealed.shrink_to(16);
        }
    }

    /// Removes the first record if it is a ticket.
    #[inline]
    pub(crate) fn pop_ticket(&mut self) -> Option<Ticket> {
        if !self.first()?.0.vtable.is_ticket {
            return None;
        }
        // SAFETY: the vtable says that the value is a ticket.
        self.pop().map(|(_, value)| unsafe { value.cast::<Ticket>().read_unaligned() })
    }

    /// Runs or drops the first task. The borrow ends first, so the task may use the queue.
    #[inline(always)]
    pub(crate) fn consume_front(mut queue: RefMut<'_, Self>, fate: Fate) {
        let Some((prefix, value)) = queue.pop() else { return };
        drop(queue);
        // SAFETY: we own the value. No code has run that could change the queue, and `consume`
        // moves the value out before any does.
        unsafe { (prefix.vtable.consume)(value, fate) }
    }

    /// Removes the first task, for a caller that must run other code before it.
    pub(crate) fn pop_closure(&mut self) -> Option<Closure<Local>> {
        // SAFETY: we own the value, and the vtable describes it.
        self.pop().map(|(prefix, value)| unsafe { Closure::moved_from(prefix.vtable, value) })
    }

    /// Drops the tickets that `is_live` rejects, and keeps the order of the rest.
    pub(crate) fn retain_tickets(&mut self, mut is_live: impl FnMut(Ticket) -> bool) {
        let mut kept = Self::new(&self.pool);
        while let Some(header) = self.front() {
            match self.pop_ticket() {
                Some(ticket) if is_live(ticket) => kept.push_ticket(header, ticket),
                Some(_) => {}
                // SAFETY: the queues are of one kind.
                None => unsafe { kept.adopt_first(self) },
            }
        }
        *self = kept;
    }

    /// # Safety
    /// `source` holds only what `Kind` allows.
    #[inline]
    unsafe fn adopt_first<Other>(&mut self, source: &mut TaskQueue<Other>) {
        if let Some((prefix, value)) = source.pop() {
            // SAFETY: we own the value, and it is in another queue's buffer.
            unsafe { self.push_moved(prefix, value) }
        }
    }

    /// Swaps the contents of two queues of one loop, in constant time.
    #[inline]
    pub(crate) fn swap(&mut self, other: &mut Self) {
        self.swap_chunks(other);
    }

    #[inline]
    fn swap_chunks<Other>(&mut self, other: &mut TaskQueue<Other>) {
        mem::swap(&mut self.open, &mut other.open);
        // Left alone if it can be: writing it would cost the posters a cache miss.
        if !(self.sealed.is_empty() && other.sealed.is_empty()) {
            mem::swap(&mut self.sealed, &mut other.sealed);
        }
    }
}

impl TaskQueue<Local> {
    /// Moves the first record of `source` to the back of this queue.
    #[inline]
    pub(crate) fn push_first_of<Kind>(&mut self, source: &mut TaskQueue<Kind>) {
        // SAFETY: a local queue may hold anything.
        unsafe { self.adopt_first(source) }
    }

    /// Moves all of `source`, a queue of the same loop, to the back of this queue.
    #[inline]
    pub(crate) fn append(&mut self, source: &mut TaskQueue<Sendable>) {
        if self.is_empty() {
            // `source` gets no record from us, only a buffer.
            self.swap_chunks(source);
        } else if source.sealed.is_empty() && source.open.records().len() <= self.open.room() {
            // Copied, or a trickle of small batches would take a buffer each.
            let records = source.open.records();
            let start = self.extend(records.len());
            // SAFETY: `extend` gave the room, and `source` gives up the records below.
            unsafe { start.copy_from_nonoverlapping(records.as_ptr(), records.len()) };
            (source.open.read, source.open.write) = (0, 0);
        } else {
            self.replace_open(mem::take(&mut source.open));
            self.sealed.extend(mem::take(&mut source.sealed));
        }
    }
}

impl<Kind> Drop for TaskQueue<Kind> {
    fn drop(&mut self) {
        while let Some((prefix, value)) = self.pop() {
            // SAFETY: we own the value, and its destructor cannot reach a queue being dropped.
            unsafe { (prefix.vtable.consume)(value, Fate::Drop) }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn a_queue_knows_its_size_and_drops_what_it_still_holds() {
        let (pool, capture) = (Pool::new(usize::MAX), Arc::new(()));
        let mut queue = TaskQueue::<Local>::new(&pool);
        for (count, capture) in (1..=3_000).zip(iter::repeat(&capture).cloned()) {
            queue.push(Header::here(), move || unreachable!("{capture:?} is only dropped"));
            assert_eq!(queue.bytes(), count * (size_of::<Prefix>() + size_of::<Arc<()>>()));
        }
        drop(queue);
        assert_eq!((Arc::strong_count(&capture), pool.backlog()), (1, 0));
    }

    #[test]
    fn appending_keeps_the_order_whatever_the_two_sizes() {
        // A buffer takes 1,024 of these tasks.
        const SIZES: [usize; 6] = [0, 1, 1_000, 1_024, 1_025, 3_000];
        let (pool, (log, ran)) = (Pool::new(usize::MAX), crossbeam_channel::unbounded());
        let log = Arc::new(log);
        for (held, added) in SIZES.into_iter().flat_map(|held| SIZES.map(|added| (held, added))) {
            let mut queue = RefCell::new(TaskQueue::<Local>::new(&pool));
            let mut source = TaskQueue::<Sendable>::new(&pool);
            let task = |number: usize| {
                let entry = Box::new((Arc::clone(&log), number));
                move || entry.0.send(entry.1).unwrap()
            };
            (0..held).for_each(|number| queue.get_mut().push(Header::here(), task(number)));
            (held..held + added).for_each(|number| source.push(Header::here(), task(number)));
            queue.get_mut().append(&mut source);
            while !queue.get_mut().is_empty() {
                TaskQueue::consume_front(queue.borrow_mut(), Fate::Run);
            }
            assert!(source.is_empty() && ran.try_iter().eq(0..held + added), "{held} + {added}");
        }
    }
}

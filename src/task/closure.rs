//! Closures with their type erased, and no box around them.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};

/// The unit of storage. Values are moved in and out unaligned, so any alignment fits.
pub(super) type Word = MaybeUninit<usize>;

pub(super) const fn words_for<T>() -> usize {
    size_of::<T>().div_ceil(size_of::<Word>())
}

/// Marks storage that holds only `Send` closures, and so may cross threads.
pub(crate) enum Sendable {}

/// Marks storage that holds any closure, and so stays on its thread.
pub(crate) enum Local {}

/// The closures that each kind of storage accepts.
pub(crate) trait Holds<F> {}
impl<F: Send> Holds<F> for Sendable {}
impl<F> Holds<F> for Local {}

#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Run,
    Drop,
}

/// All that remains of a stored value's type.
pub(super) struct VTable {
    /// Moves the value out of its storage, and only then runs or drops it.
    pub(super) consume: unsafe fn(*const Word, Fate),
    pub(super) words: usize,
    /// The size of a closure that did not fit, and is stored as a box.
    pub(super) boxed_bytes: usize,
    pub(super) is_ticket: bool,
}

impl VTable {
    #[inline]
    pub(super) fn of<F: FnOnce()>() -> &'static Self {
        const { &Self::new::<F>(0) }
    }

    #[inline]
    pub(super) fn of_boxed<F: FnOnce()>() -> &'static Self {
        const { &Self::new::<Box<F>>(size_of::<F>()) }
    }

    const fn new<F: FnOnce()>(boxed_bytes: usize) -> Self {
        Self { consume: consume::<F>, words: words_for::<F>(), boxed_bytes, is_ticket: false }
    }
}

/// # Safety
/// `stored` points at an `F` that nothing will read or drop again.
unsafe fn consume<F: FnOnce()>(stored: *const Word, fate: Fate) {
    // SAFETY: the caller's promise.
    let closure = unsafe { stored.cast::<F>().read_unaligned() };
    match fate {
        Fate::Run => closure(),
        Fate::Drop => drop(closure),
    }
}

const INLINE_WORDS: usize = 4;

/// One closure in a fixed size. It is boxed only if it captures more than four words.
pub(crate) struct Closure<Kind> {
    vtable: &'static VTable,
    /// Holds the value that `vtable` describes.
    storage: [Word; INLINE_WORDS],
    kind: PhantomData<*mut Kind>,
}

// SAFETY: `Holds` lets only `Send` closures in.
unsafe impl Send for Closure<Sendable> {}

impl<Kind> Closure<Kind> {
    #[inline]
    pub(crate) fn new<F: FnOnce() + 'static>(closure: F) -> Self
    where
        Kind: Holds<F>,
    {
        let mut storage = [Word::uninit(); INLINE_WORDS];
        let start = storage.as_mut_ptr();
        let vtable = if words_for::<F>() <= INLINE_WORDS {
            // SAFETY: it fits, as just checked.
            unsafe { start.cast::<F>().write_unaligned(closure) };
            VTable::of::<F>()
        } else {
            // SAFETY: a box is one word.
            unsafe { start.cast::<Box<F>>().write(Box::new(closure)) };
            VTable::of_boxed::<F>()
        };
        Self { vtable, storage, kind: PhantomData }
    }

    #[inline]
    pub(crate) fn consume(self, fate: Fate) {
        let (vtable, storage) = self.into_parts();
        // SAFETY: `storage` holds the value that `vtable` describes, and this is its only owner.
        unsafe { (vtable.consume)(storage.as_ptr(), fate) }
    }

    #[inline]
    pub(crate) fn into_local(self) -> Closure<Local> {
        let (vtable, storage) = self.into_parts();
        Closure { vtable, storage, kind: PhantomData }
    }

    pub(crate) const fn boxed_bytes_of<F>() -> usize {
        if words_for::<F>() <= INLINE_WORDS { 0 } else { size_of::<F>() }
    }

    #[inline]
    pub(crate) fn boxed_bytes(&self) -> usize {
        self.vtable.boxed_bytes
    }

    /// The caller now owns the stored value.
    #[inline]
    pub(super) fn into_parts(self) -> (&'static VTable, [Word; INLINE_WORDS]) {
        let this = ManuallyDrop::new(self);
        (this.vtable, this.storage)
    }
}

impl Closure<Local> {
    /// # Safety
    /// `value` points at what `vtable` describes, and nothing will read or drop it again.
    pub(super) unsafe fn moved_from(vtable: &'static VTable, value: *const Word) -> Self {
        // SAFETY: the caller's promise.
        let words = unsafe { std::slice::from_raw_parts(value, vtable.words) };
        if words.len() > INLINE_WORDS {
            let spilled = Spilled { vtable, words: words.into(), fate: Fate::Drop };
            return Self::new(move || spilled.run());
        }
        let mut storage = [Word::uninit(); INLINE_WORDS];
        storage[..words.len()].copy_from_slice(words);
        Self { vtable, storage, kind: PhantomData }
    }
}

/// A value of unknown type on the heap. It meets its fate when dropped.
struct Spilled {
    vtable: &'static VTable,
    words: Box<[Word]>,
    fate: Fate,
}

impl Spilled {
    fn run(mut self) {
        self.fate = Fate::Run;
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        // SAFETY: `words` holds the value that `vtable` describes, and is not used again.
        unsafe { (self.vtable.consume)(self.words.as_ptr(), self.fate) }
    }
}

impl<Kind> Drop for Closure<Kind> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `storage` holds the value that `vtable` describes, and is not used again.
        unsafe { (self.vtable.consume)(self.storage.as_ptr(), Fate::Drop) }
    }
}

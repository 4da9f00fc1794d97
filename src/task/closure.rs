//! Closures with their type erased, in a fixed size.
#![allow(unsafe_code)]

use std::cell::RefMut;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Arc;

use super::arena::{Arena, ArenaBox};
use crate::backlog::{Backlog, charged};

/// Marks storage that holds only `Send` closures, and so may cross threads.
pub(crate) enum Sendable {}

/// Marks storage that holds any closure, and so stays on its thread.
pub(crate) enum Local {}

/// The closures that each kind of storage accepts.
pub(crate) trait Holds<F> {}
impl<F: Send> Holds<F> for Sendable {}
impl<F> Holds<F> for Local {}

/// Values are moved in and out unaligned, so any alignment fits.
type Storage = MaybeUninit<[usize; 4]>;

/// A `FnOnce()` that needs no allocation if it captures at most four words.
///
/// Boxing a closure on one thread and freeing it on another costs more than all the rest of a
/// post, which is why this is not a `Box<dyn FnOnce()>`.
pub(crate) struct Closure<Kind> {
    /// Moves the closure out of `storage`, and then calls it or, given false, drops it.
    consume: unsafe fn(*const Storage, bool),
    storage: Storage,
    kind: PhantomData<*mut Kind>,
}

// SAFETY: `Holds` lets only `Send` closures in, and the boxes around them are `Send` too.
unsafe impl Send for Closure<Sendable> {}

impl<Kind> Closure<Kind> {
    /// For a task that runs soon. Larger captures go into `arena`.
    #[inline]
    pub(crate) fn in_arena<F: FnOnce() + 'static>(closure: F, arena: &Arena) -> Self
    where
        Kind: Holds<F>,
    {
        if size_of::<F>() <= size_of::<Storage>() {
            Self::inline(closure)
        } else if let Some(room) = arena.reserve() {
            let stored = room.write(closure);
            Self::inline(move || ArenaBox::into_inner(stored)())
        } else {
            Self::new(closure, arena.backlog())
        }
    }

    /// For a task that may wait long, and so must not keep a chunk of an arena. Larger captures
    /// are boxed, and counted toward `backlog`.
    #[inline]
    pub(crate) fn new<F: FnOnce() + 'static>(closure: F, backlog: &Arc<Backlog>) -> Self
    where
        Kind: Holds<F>,
    {
        if size_of::<F>() <= size_of::<Storage>() {
            return Self::inline(closure);
        }
        let (closure, charge) = (Box::new(closure), backlog.sample(size_of::<F>()));
        Self::inline(charged(charge, closure))
    }

    #[inline]
    fn inline<F: FnOnce() + 'static>(closure: F) -> Self {
        /// # Safety
        /// `storage` holds an `F` that nothing will read or drop again.
        unsafe fn consume<F: FnOnce()>(storage: *const Storage, call: bool) {
            // SAFETY: the caller's promise.
            let closure = unsafe { storage.cast::<F>().read_unaligned() };
            if call {
                closure();
            }
        }

        assert!(size_of::<F>() <= size_of::<Storage>());
        let mut storage = Storage::uninit();
        // SAFETY: it fits, as just checked.
        unsafe { storage.as_mut_ptr().cast::<F>().write_unaligned(closure) };
        Self { consume: consume::<F>, storage, kind: PhantomData }
    }

    #[inline]
    pub(crate) fn run(self) {
        let this = ManuallyDrop::new(self);
        // SAFETY: `consume` was made for what `storage` holds, and `this` is not dropped.
        unsafe { (this.consume)(&this.storage, true) }
    }

    /// Runs a closure straight from its queue. The borrow ends first, so the closure may use that.
    #[inline(always)]
    pub(crate) fn run_in_place(mut this: RefMut<'_, Self>) {
        let consume = std::mem::replace(&mut this.consume, do_nothing);
        let storage = &raw const this.storage;
        drop(this);
        // SAFETY: `consume` was made for what `storage` holds, which is now ours alone. No code has
        // run that could change the queue, and `consume` moves the closure out before any does.
        unsafe { consume(storage, true) }
    }

    /// Runs the closure where it lies, and leaves one that does nothing.
    #[inline(always)]
    pub(crate) fn run_and_empty(&mut self) {
        let consume = std::mem::replace(&mut self.consume, do_nothing);
        // SAFETY: `consume` was made for what `storage` holds, which nothing will use again.
        unsafe { consume(&self.storage, true) }
    }

    #[inline]
    pub(crate) fn into_local(self) -> Closure<Local> {
        let this = ManuallyDrop::new(self);
        Closure { consume: this.consume, storage: this.storage, kind: PhantomData }
    }
}

fn do_nothing(_: *const Storage, _: bool) {}

impl<Kind> Default for Closure<Kind> {
    #[inline]
    fn default() -> Self {
        Self { consume: do_nothing, storage: Storage::uninit(), kind: PhantomData }
    }
}

impl<Kind> Drop for Closure<Kind> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `consume` was made for what `storage` holds, which is not used again.
        unsafe { (self.consume)(&self.storage, false) }
    }
}

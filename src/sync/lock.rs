//! The lock around the incoming queue.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::{AtomicBool, sleep, spin_loop, yield_now};

// loom branches at every attempt, and one shows all that more would.
const SPINS: u32 = if cfg!(message_loop_loom) { 0 } else { 4 };
const YIELDS: u32 = if cfg!(message_loop_loom) { 1 } else { 8 };
const NAP: Duration = Duration::from_micros(50);

/// A lock for sections of a few nanoseconds.
///
/// Unlocking is a plain store, where a `Mutex` pays a second atomic exchange and, under
/// contention, a system call. In return a waiter is not told of the unlock: it spins, then
/// yields, then parks on a timer. Parking is what lets a pre-empted holder finish when the
/// waiter is a real-time thread.
#[derive(Default)]
#[repr(C)] // The flag shares a cache line with the start of the value.
pub(crate) struct Lock<T> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
    /// Lets loom see the accesses to `value`.
    #[cfg(message_loop_loom)]
    witness: loom::cell::UnsafeCell<()>,
}

// SAFETY: `locked` lets one thread at a time reach the value, so it only has to be `Send`.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            locked: AtomicBool::new(false),
            value: UnsafeCell::new(value),
            #[cfg(message_loop_loom)]
            witness: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        if !try_acquire(&self.locked) {
            acquire_contended(&self.locked);
        }
        #[cfg(message_loop_loom)]
        self.witness.with_mut(|_| ());
        Guard { lock: self, exclusive: PhantomData }
    }
}

#[inline]
fn try_acquire(locked: &AtomicBool) -> bool {
    locked.compare_exchange(false, true, Acquire, Relaxed).is_ok()
}

#[cold]
fn acquire_contended(locked: &AtomicBool) {
    let mut attempt = 0;
    while locked.load(Relaxed) || !try_acquire(locked) {
        if attempt < SPINS {
            (0..4 << attempt).for_each(|_| spin_loop());
        } else if attempt < SPINS + YIELDS {
            yield_now();
        } else {
            sleep(NAP);
        }
        attempt = attempt.saturating_add(1);
    }
}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    /// Makes the guard `Sync` only if the value is.
    exclusive: PhantomData<&'a mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.locked.store(false, Release);
    }
}

//! What stands in for `sync`'s primitives under loom.
//!
//! A model must be repeatable, so time passes in it only while a thread sleeps for a short time.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::hint::spin_loop;
pub(crate) use loom::sync::atomic::fence;
use loom::sync::{Condvar, Mutex};
pub(crate) use loom::sync::{Mutex as RawMutex, MutexGuard};
pub(crate) use loom::thread::yield_now;

type Hook = Box<dyn FnOnce()>;

// All threads of a model share one real thread, and so share these.
std::thread_local! {
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// A function to call once this many more atomic operations have been made.
    pub(crate) static AFTER_STEPS: Cell<Option<(usize, Hook)>> = const { Cell::new(None) };
    /// Whether operations on an `AtomicPtr` are `SeqCst`, whatever they ask for.
    pub(crate) static POINTERS_ARE_SEQ_CST: Cell<bool> = const { Cell::new(false) };
}

macro_rules! model_thread_local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = const $init:block;) => {
        loom::thread_local!(static $name: $type = $init);
    };
}
pub(crate) use model_thread_local as thread_local;

/// Wraps loom's atomics, so that a model can stop a thread before any operation on one.
macro_rules! atomics {
    ($($name:ident $(<$param:ident>)? ($value:ty)),*) => {$(
        #[derive(Debug)]
        pub(crate) struct $name $(<$param>)? (loom::sync::atomic::$name $(<$param>)?);

        impl $(<$param>)? $name $(<$param>)? {
            pub(crate) fn new(value: $value) -> Self {
                let atomic = loom::sync::atomic::$name::new(value);
                // loom lets a `SeqCst` load read an outdated value unless that was stored with
                // `SeqCst` too. Rust rules this out for the initial value.
                atomic.store(value, Ordering::SeqCst);
                Self(atomic)
            }
        }

        impl $(<$param>)? Default for $name $(<$param>)? {
            fn default() -> Self {
                Self::new(Default::default())
            }
        }

        impl $(<$param>)? Deref for $name $(<$param>)? {
            type Target = loom::sync::atomic::$name $(<$param>)?;

            fn deref(&self) -> &Self::Target {
                count_step();
                &self.0
            }
        }
    )*};
}

atomics! {
    AtomicBool(bool), AtomicIsize(isize), AtomicPtr<T>(*mut T), AtomicU32(u32), AtomicU64(u64)
}

fn count_step() {
    match AFTER_STEPS.take() {
        Some((0, hook)) => hook(),
        Some((left, hook)) => AFTER_STEPS.set(Some((left - 1, hook))),
        None => {}
    }
}

impl AtomicBool {
    /// loom lets a swap overwrite a store that it did not read, which Rust rules out.
    pub(crate) fn store(&self, value: bool, ordering: Ordering) {
        self.swap(value, ordering);
    }
}

impl<T> AtomicPtr<T> {
    fn at_least(ordering: Ordering) -> Ordering {
        if POINTERS_ARE_SEQ_CST.get() { Ordering::SeqCst } else { ordering }
    }

    pub(crate) fn load(&self, ordering: Ordering) -> *mut T {
        self.deref().load(Self::at_least(ordering))
    }

    pub(crate) fn compare_exchange(
        &self,
        old: *mut T,
        new: *mut T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<*mut T, *mut T> {
        self.deref().compare_exchange(old, new, Self::at_least(success), failure)
    }
}

/// A lock that is only ever tried. loom's mutex would block a thread that tries it.
pub(crate) struct TryLock<T> {
    is_locked: AtomicBool,
    value: try_lock::TryLock<T>,
}

pub(crate) struct Locked<'a, T> {
    // The value is let go first, since dropping the other field may switch threads.
    value: try_lock::Locked<'a, T>,
    _unlock: Unlock<'a>,
}

struct Unlock<'a>(&'a AtomicBool);

impl<T> TryLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { is_locked: AtomicBool::new(false), value: try_lock::TryLock::new(value) }
    }

    pub(crate) fn try_lock(&self) -> Option<Locked<'_, T>> {
        (!self.is_locked.swap(true, Ordering::Acquire)).then(|| Locked {
            value: self.value.try_lock().expect("the flag guards it"),
            _unlock: Unlock(&self.is_locked),
        })
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl Drop for Unlock<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}

/// loom's own `park` forgets its token at a yield, and its `unpark` also ends a join.
#[derive(Default)]
pub(crate) struct Parker {
    token: Mutex<bool>,
    given: Condvar,
}

impl Parker {
    pub(crate) fn unpark(&self) {
        *self.token.lock().unwrap() = true;
        self.given.notify_one();
    }
}

pub(crate) type Unparker = Arc<Parker>;

pub(crate) fn current_thread() -> Unparker {
    loom::thread_local!(static PARKER: Arc<Parker> = Arc::default());
    PARKER.with(Arc::clone)
}

pub(crate) fn park() {
    let parker = current_thread();
    let mut token = parker.token.lock().unwrap();
    while !std::mem::take(&mut *token) {
        token = parker.given.wait(token).unwrap();
    }
}

/// A short timeout is a loop looking again for an unfinished post. A long one never ends.
pub(crate) fn park_timeout(timeout: Duration) {
    if timeout < Duration::from_secs(1) { sleep(timeout) } else { park() }
}

pub(crate) fn sleep(time: Duration) {
    ELAPSED.set(ELAPSED.get() + time);
    yield_now();
}

pub(crate) fn real_now() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + ELAPSED.get()
}

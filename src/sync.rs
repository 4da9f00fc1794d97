//! The primitives that threads meet on, in one place so that loom can replace them.

use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

pub(crate) use primitives::*;

/// Spins for a few microseconds. Under loom, where time stands still, it returns at once.
pub(crate) fn pause(time: Duration) {
    let end = real_now() + time;
    while real_now() < end && !cfg!(message_loop_loom) {
        spin_loop();
    }
}

/// A mutex that ignores poisoning: no panic leaves one of ours half-changed.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(RawMutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(RawMutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

#[cfg(not(message_loop_loom))]
mod primitives {
    pub(crate) use std::hint::spin_loop;
    pub(crate) use std::sync::atomic::{
        AtomicBool, AtomicIsize, AtomicPtr, AtomicU32, AtomicU64, fence,
    };
    pub(crate) use std::sync::{Mutex as RawMutex, MutexGuard};
    pub(crate) use std::thread::{current as current_thread, park, park_timeout, sleep, yield_now};
    pub(crate) use std::thread_local;
    use std::time::Instant;

    #[inline]
    pub(crate) fn real_now() -> Instant {
        Instant::now()
    }

    /// Stands between two `SeqCst` operations whose order matters. Rust keeps that order by
    /// itself, but loom models it only for fences.
    #[inline]
    pub(crate) fn keep_seq_cst_order() {}

    /// The standard cell behind loom's interface, through which loom checks each access.
    pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        #[inline]
        pub(crate) fn new(value: T) -> Self {
            Self(value.into())
        }

        #[inline]
        pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
            access(self.0.get())
        }
    }
}

/// A model must be repeatable, so time stands still in it.
#[cfg(message_loop_loom)]
mod primitives {
    use std::ops::Deref;
    use std::sync::atomic::Ordering;
    use std::sync::{Arc, LazyLock};
    use std::time::{Duration, Instant};

    pub(crate) use loom::cell::UnsafeCell;
    pub(crate) use loom::hint::spin_loop;
    pub(crate) use loom::sync::atomic::{AtomicIsize, AtomicPtr, AtomicU32, AtomicU64, fence};
    use loom::sync::{Condvar, Mutex};
    pub(crate) use loom::sync::{Mutex as RawMutex, MutexGuard};
    pub(crate) use loom::thread::yield_now;

    macro_rules! model_thread_local {
        ($(#[$doc:meta])* static $name:ident: $type:ty = const $init:block;) => {
            loom::thread_local!(static $name: $type = $init);
        };
    }
    pub(crate) use model_thread_local as thread_local;

    #[derive(Debug, Default)]
    pub(crate) struct AtomicBool(loom::sync::atomic::AtomicBool);

    impl AtomicBool {
        pub(crate) fn new(value: bool) -> Self {
            Self(loom::sync::atomic::AtomicBool::new(value))
        }

        /// loom lets a swap overwrite a store that it did not read, which Rust rules out.
        pub(crate) fn store(&self, value: bool, ordering: Ordering) {
            self.0.swap(value, ordering);
        }
    }

    impl Deref for AtomicBool {
        type Target = loom::sync::atomic::AtomicBool;

        fn deref(&self) -> &Self::Target {
            &self.0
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

    pub(crate) fn current_thread() -> Arc<Parker> {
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
        if timeout < Duration::from_secs(1) { yield_now() } else { park() }
    }

    pub(crate) fn sleep(_: Duration) {
        yield_now();
    }

    pub(crate) fn keep_seq_cst_order() {
        fence(Ordering::SeqCst);
    }

    pub(crate) fn real_now() -> Instant {
        static FROZEN: LazyLock<Instant> = LazyLock::new(Instant::now);
        *FROZEN
    }
}

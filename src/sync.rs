//! The primitives that threads meet on, in one place so that loom can replace them.

use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

pub(crate) use primitives::*;

/// Spins for a few microseconds. Under loom, where spinning takes no time, it returns at once.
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

    pub(crate) use try_lock::TryLock;

    #[inline]
    pub(crate) fn real_now() -> Instant {
        Instant::now()
    }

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

#[cfg(message_loop_loom)]
#[path = "interleavings/primitives.rs"]
mod primitives;

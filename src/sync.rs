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

/// A lock for a few instructions' work. Unlike a mutex, letting go of it never enters the kernel,
/// so a poster, who only tries it, pays nothing for those who wait.
pub(crate) struct SpinLock<T>(TryLock<T>);

impl<T> SpinLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(TryLock::new(value))
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<Locked<'_, T>> {
        self.0.try_lock()
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Locked<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait_for_lock())
    }

    #[cold]
    fn wait_for_lock(&self) -> Locked<'_, T> {
        let mut tries = 0_u32;
        loop {
            match tries {
                ..7 if !cfg!(message_loop_loom) => (0..1 << tries).for_each(|_| spin_loop()),
                ..12 => yield_now(),
                // The holder has been pre-empted. Sleeping lets it run, even if this is a real-time
                // thread.
                _ => sleep(Duration::from_micros(50)),
            }
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            tries = tries.saturating_add(1);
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
    pub(crate) use std::thread::{
        Thread as Unparker, current as current_thread, park, park_timeout, sleep, yield_now,
    };
    pub(crate) use std::thread_local;
    use std::time::Instant;

    pub(crate) use try_lock::{Locked, TryLock};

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

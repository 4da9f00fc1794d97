//! The primitives that threads meet on, in one place so that loom can replace them.

mod lock;

pub(crate) use lock::Lock;
pub(crate) use primitives::*;

#[cfg(not(message_loop_loom))]
mod primitives {
    pub(crate) use std::hint::spin_loop;
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
    pub(crate) use std::thread::{current as current_thread, park, park_timeout, sleep, yield_now};
    pub(crate) use std::thread_local;
    use std::time::Instant;

    #[inline]
    pub(crate) fn real_now() -> Instant {
        Instant::now()
    }
}

/// A model must be repeatable, so time stands still in it.
#[cfg(message_loop_loom)]
mod primitives {
    use std::ops::Deref;
    use std::sync::atomic::Ordering;
    use std::sync::{Arc, LazyLock};
    use std::time::{Duration, Instant};

    pub(crate) use loom::hint::spin_loop;
    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64};
    use loom::sync::{Condvar, Mutex};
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

    pub(crate) fn park_timeout(_: Duration) {
        park();
    }

    /// Two waiters for the lock could take turns for ever, so this execution is only run to its end.
    pub(crate) fn sleep(_: Duration) {
        loom::skip_branch();
        yield_now();
    }

    pub(crate) fn real_now() -> Instant {
        static FROZEN: LazyLock<Instant> = LazyLock::new(Instant::now);
        *FROZEN
    }
}

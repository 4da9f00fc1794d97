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
    use std::sync::LazyLock;
    use std::time::{Duration, Instant};

    pub(crate) use loom::hint::spin_loop;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
    pub(crate) use loom::thread::{current as current_thread, park, yield_now};

    macro_rules! model_thread_local {
        ($(#[$doc:meta])* static $name:ident: $type:ty = const $init:block;) => {
            loom::thread_local!(static $name: $type = $init);
        };
    }
    pub(crate) use model_thread_local as thread_local;

    pub(crate) fn park_timeout(_: Duration) {
        park();
    }

    pub(crate) fn sleep(_: Duration) {
        yield_now();
    }

    pub(crate) fn real_now() -> Instant {
        static FROZEN: LazyLock<Instant> = LazyLock::new(Instant::now);
        *FROZEN
    }
}

//! The pump with no native events.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::{Pump, PumpWaker, Wait};
use crate::sync::{self, AtomicBool};

/// Runs tasks and timers, and has no native events of its own.
#[derive(Debug, Default)]
pub struct DefaultPump {
    // A condition variable made of a flag and thread parking. Unlike `Condvar` it needs no mutex,
    // so waking never blocks. The flag is needed because a task may use up the park token.
    woken: Arc<AtomicBool>,
    redirect: Arc<OnceLock<PumpWaker>>,
}

impl DefaultPump {
    /// Makes a pump for [`MessageLoop::with_options`](crate::MessageLoop::with_options).
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends later wakes to `waker`, because the loop will sleep elsewhere.
    ///
    /// A poster that misses the change found the loop asleep before it. So the loop sees that post
    /// before it sleeps again, and needs no wake for it.
    pub(crate) fn redirect_wakes(&self, waker: PumpWaker) {
        self.redirect.get_or_init(|| waker);
    }
}

impl Pump for DefaultPump {
    fn waker(&self) -> PumpWaker {
        let (woken, thread) = (Arc::clone(&self.woken), sync::current_thread());
        let redirect = Arc::clone(&self.redirect);
        PumpWaker::new(move || {
            if let Some(waker) = redirect.get() {
                return waker.wake();
            }
            woken.store(true, Release);
            thread.unpark();
            Ok(())
        })
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }
}

impl Wait for DefaultPump {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        while !self.woken.swap(false, Acquire) {
            match deadline.map(|deadline| deadline.saturating_duration_since(sync::real_now())) {
                None => sync::park(),
                Some(left) if left.is_zero() => break,
                Some(left) => without_timer_slack(|| sync::park_timeout(left)),
            }
        }
        Ok(false)
    }

    fn poll(&self) -> io::Result<bool> {
        Ok(false)
    }
}

/// By default Linux lets a timed sleep run 50 µs over. The setting is lowered only for the sleep,
/// because threads and processes that a task starts would inherit it.
fn without_timer_slack(sleep: impl FnOnce()) {
    #[cfg(target_os = "linux")]
    {
        use std::num::NonZeroU64;

        use rustix::thread::{current_timer_slack, set_current_timer_slack};

        // A real-time thread has no slack to begin with.
        if let Some(slack) = current_timer_slack().ok().and_then(NonZeroU64::new) {
            let _ = set_current_timer_slack(Some(NonZeroU64::MIN));
            sleep();
            let _ = set_current_timer_slack(Some(slack));
            return;
        }
    }
    sleep();
}

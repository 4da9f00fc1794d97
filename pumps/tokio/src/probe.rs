//! Finding out whether tokio has work, which its stable API does not tell.
//!
//! `block_on` goes in rounds: it polls its future, then up to `event_interval` tasks, and then the
//! system for events. The probe is a task that asks for every poll of one round. It queues behind
//! the others each time, so it gets them all only if no other task is ready.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Poll;

use atomic_waker::AtomicWaker;
use tokio::runtime::Handle;

/// The runtime's `event_interval`. The pump reads the clock once a round, so this is also how many of
/// tokio's tasks may run past a slice.
pub(crate) const TASKS_PER_ROUND: u32 = 8;

/// Only the loop's thread uses it, but tokio's tasks must be `Send`.
#[derive(Default)]
pub(crate) struct Probe {
    polls_wanted: AtomicU32,
    task: AtomicWaker,
}

impl Probe {
    pub(crate) fn spawn(runtime: &Handle) -> Arc<Self> {
        let probe = Arc::new(Self::default());
        let this = Arc::clone(&probe);
        runtime.spawn(poll_fn(move |context| {
            let left = this.polls_wanted.load(Relaxed).saturating_sub(1);
            this.polls_wanted.store(left, Relaxed);
            match left {
                0 => this.task.register(context.waker()),
                _ => context.waker().wake_by_ref(),
            }
            Poll::<()>::Pending
        }));
        probe
    }

    /// Lets tokio go one round, and returns whether any of its tasks was ready. Only the future
    /// that is given to `block_on` may await this.
    pub(crate) async fn round(&self, runtime: &Handle) -> bool {
        self.polls_wanted.store(TASKS_PER_ROUND, Relaxed);
        self.task.wake();
        let mut has_yielded = false;
        poll_fn(|context| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        // Tasks that were woken from outside `block_on` have a queue of their own.
        self.polls_wanted.swap(0, Relaxed) > 0 || runtime.metrics().global_queue_depth() > 0
    }
}

//! A future on a pool, or on one of its sequences. It moves between the workers, so unlike a future
//! on a loop it lives in its own waker.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Wake, Waker};

use super::promise::Promised;
use super::spawned::Spawned;
use crate::TaskRunner;
use crate::queue::Owned;
use crate::runner::{Ownership, When};
use crate::runtime::catch;
use crate::sync::{AtomicBool, AtomicU32, Mutex};
use crate::task::{Flag, Header};

struct PooledFuture {
    runner: TaskRunner,
    header: Header,
    /// A poll is in line, and has not begun.
    is_posted: AtomicBool,
    /// How many polls have begun since none was running. Only the first goes ahead.
    polls: AtomicU32,
    /// Only that poll and the pool's end take the lock.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    future: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    /// `None` until it is first suspended.
    ownership: Option<Ownership>,
}

/// Makes a future and polls it for the first time.
pub(super) fn start<F>(
    runner: TaskRunner,
    header: Header,
    make: Promised<impl FnOnce() -> F, F::Output>,
) where
    F: Future<Output: Send> + Send + 'static,
{
    let Some(future) = Spawned::make(header.origin, make) else { return };
    Arc::new(PooledFuture {
        runner,
        header: header.with(Flag::Essential),
        is_posted: AtomicBool::new(false),
        polls: AtomicU32::new(0),
        state: Mutex::new(State { future: Some(Box::pin(future)), ownership: None }),
    })
    .poll();
}

impl PooledFuture {
    fn poll(self: Arc<Self>) {
        if self.polls.fetch_add(1, AcqRel) > 0 {
            return;
        }
        self.is_posted.swap(false, AcqRel);
        let waker = Waker::from(Arc::clone(&self));
        let mut state = self.state.lock();
        let Some(future) = &mut state.future else { return };
        if future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            return *state = State::default();
        }
        state.ownership.get_or_insert_with(|| self.runner.own(self.clone()));
        drop(state);
        // It was woken meanwhile, and another worker has found it busy.
        if self.polls.swap(0, AcqRel) > 1 {
            self.post_poll();
        }
        // The end of its sequence or pool may have found it busy too.
        if self.runner.is_closed() {
            self.end();
        }
    }

    fn post_poll(self: &Arc<Self>) {
        let this = Arc::clone(self);
        // A closed runner ends the future by itself.
        let _ = self.runner.submit(self.header, When::Now, move || this.poll());
    }
}

impl Wake for PooledFuture {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_posted.swap(true, AcqRel) {
            self.post_poll();
        }
    }
}

impl Owned for PooledFuture {
    fn end(&self) {
        let state = self.state.try_lock().map(|mut state| std::mem::take(&mut *state));
        catch(self.header.origin, || drop(state));
    }
}

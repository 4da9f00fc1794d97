//! How the result of a call or a future reaches its [`JoinHandle`].

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Poll, Waker};

use super::JoinHandle;
use crate::TaskError;
use crate::runtime::{CatchOnDrop, catch};
use crate::sync::{AtomicBool, Mutex};
use crate::task::Origin;

/// Wakers are user code, so they are cloned, woken and dropped with the lock released.
pub(super) struct Shared<T> {
    state: Mutex<State<T>>,
    is_finished: AtomicBool,
    is_cancelled: AtomicBool,
    origin: Origin,
}

struct State<T> {
    result: Option<CatchOnDrop<Result<T, TaskError>>>,
    /// Whoever waits for the result.
    joiner: Option<Waker>,
    /// The spawned future, which a cancel must wake.
    future: Option<Waker>,
}

impl<T> Shared<T> {
    #[inline]
    pub(super) fn poll(&self, waker: &Waker) -> Poll<Result<T, TaskError>> {
        let mut waker = (!self.is_finished()).then(|| waker.clone());
        let mut state = self.state.lock();
        std::mem::swap(&mut state.joiner, &mut waker);
        let result = state.result.take();
        drop(state);
        result.map_or(Poll::Pending, |result| Poll::Ready(result.into_inner()))
    }
}

/// A call or a future, whatever its result.
pub(crate) trait Work {
    fn is_finished(&self) -> bool;
    fn cancel(&self);
}

impl<T> Work for Shared<T> {
    #[inline]
    fn is_finished(&self) -> bool {
        self.is_finished.load(Acquire)
    }

    fn cancel(&self) {
        self.is_cancelled.store(true, Release);
        let future = self.state.lock().future.take();
        future.into_iter().for_each(Waker::wake);
    }
}

/// The task's end. Dropping it unfulfilled gives the handle [`TaskError::Dropped`].
pub(crate) struct Promise<T>(Option<Arc<Shared<T>>>);

impl<T> Promise<T> {
    /// What it allocates.
    pub(crate) const BYTES: usize = size_of::<([usize; 2], Shared<T>)>();

    /// `home` is the id of the runner that the task is posted to.
    #[inline]
    pub(crate) fn new(home: usize, origin: Origin) -> (Self, JoinHandle<T>) {
        let shared = Arc::new(Shared {
            state: Mutex::new(State { result: None, joiner: None, future: None }),
            is_finished: AtomicBool::new(false),
            is_cancelled: AtomicBool::new(false),
            origin,
        });
        (Self(Some(Arc::clone(&shared))), JoinHandle { shared: Some(shared), home })
    }

    #[inline]
    pub(crate) fn with<F>(self, task: F) -> Promised<F, T> {
        Promised { task, promise: self }
    }

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| shared.is_cancelled.load(Acquire))
    }

    /// Has a cancel wake `future`. The caller checks for an earlier cancel after this.
    #[inline]
    pub(super) fn wake_on_cancel(&self, future: &Waker) {
        // The lock is needed even if the handle is gone: it is what shows that handle's cancel.
        if let Some(shared) = &self.0 {
            let future = future.clone();
            shared.state.lock().future = Some(future);
        }
    }

    #[inline]
    pub(super) fn fulfil(&mut self, result: Result<T, TaskError>) {
        let Some(shared) = self.0.take() else { return };
        let result = CatchOnDrop::new(shared.origin, result);
        // Nobody wants the result of a task that was detached.
        if Arc::strong_count(&shared) > 1 {
            let mut state = shared.state.lock();
            state.result = Some(result);
            let (joiner, _future) = (state.joiner.take(), state.future.take());
            drop(state);
            shared.is_finished.store(true, Release);
            catch(shared.origin, || joiner.map(Waker::wake));
        }
    }
}

impl<T> Drop for Promise<T> {
    #[inline]
    fn drop(&mut self) {
        self.fulfil(Err(TaskError::Dropped));
    }
}

/// A task and its promise. The task is dropped first, so a waiter sees its captures gone.
pub(crate) struct Promised<F, T> {
    pub(super) task: F,
    pub(super) promise: Promise<T>,
}

impl<F, T> Promised<F, T> {
    /// Has `call` run the task, unless it was cancelled, and hands on the result.
    #[inline]
    pub(crate) fn run(self, call: impl FnOnce(F) -> T) {
        if let Some((output, mut promise)) = self.start(call) {
            promise.fulfil(Ok(output));
        }
    }

    /// Has `call` run the task. `None` means that it was cancelled or panicked.
    #[inline]
    pub(super) fn start<R>(self, call: impl FnOnce(F) -> R) -> Option<(R, Promise<T>)> {
        let origin = self.promise.0.as_ref().filter(|_| !self.promise.is_cancelled())?.origin;
        let Self { task, mut promise } = self;
        let Some(output) = catch(origin, || call(task)) else {
            promise.fulfil(Err(TaskError::Panicked));
            return None;
        };
        Some((output, promise))
    }
}

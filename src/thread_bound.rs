//! Chromium's `SequenceBound`.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::{Arc, OnceLock};

use crate::collections::Key;
use crate::future::Promise;
use crate::runner::When;
use crate::runtime::NonReentrant;
use crate::task::{Flag, Header, Origin};
use crate::{JoinHandle, LocalRunner, PostError, TaskBuilder, TaskRunner};

/// Owns a `T` that is built, used and dropped on another loop. `T` need not be `Send`.
///
/// Calls run in the order of posting, and never inside one another, even in a nested run.
/// Dropping this drops the value after them. If the loop stops first, it drops the value itself.
///
/// ```
/// use std::rc::Rc;
/// use message_loop::{Thread, ThreadBound};
///
/// let worker = Thread::spawn("cache")?;
/// let cache = ThreadBound::new(&worker.task_runner(), Vec::<Rc<str>>::new)?;
/// cache.post(|cache| cache.push("page".into()))?;
/// assert_eq!(cache.call(|cache| cache.len())?.wait()?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it drops the value"]
pub struct ThreadBound<T: 'static> {
    runner: TaskRunner,
    /// Where the loop keeps the value. Only the loop can make a key, so its first task sets this.
    key: Arc<OnceLock<Key>>,
    origin: Origin,
    value: PhantomData<fn(T) -> T>,
}

/// `None` until the value is built, and for ever if that panics.
type Bound<T> = NonReentrant<Option<T>>;

impl<T> ThreadBound<T> {
    /// Posts `build` to make the value. If that panics, later calls are dropped.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full.
    #[track_caller]
    pub fn new(
        runner: &TaskRunner,
        build: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Self, PostError> {
        let (key, origin) = (Arc::new(OnceLock::new()), Location::caller());
        let new_key = Arc::clone(&key);
        let make = move || {
            // In place before `build` runs, in case that opens a nested run in which calls arrive.
            let bound = Bound::<T>::new(origin, None);
            new_key.get_or_init(|| {
                LocalRunner::expect_current().locals().insert(origin, bound.clone())
            });
            bound.call_or_queue(|value| *value = Some(build()));
        };
        runner.post_task(make)?;
        Ok(Self { runner: runner.clone(), key, origin, value: PhantomData })
    }

    /// Posts `task` to use the value.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full.
    #[track_caller]
    pub fn post(&self, task: impl FnOnce(&mut T) + Send + 'static) -> Result<(), PostError> {
        self.task(task).post()
    }

    /// Posts `task` to use the value, and returns its result to wait for or await.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full.
    #[track_caller]
    pub fn call<R: Send + 'static>(
        &self,
        task: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Result<JoinHandle<R>, PostError> {
        let (promise, handle) = Promise::new(self.runner.id(), Location::caller());
        let call = promise.with(task);
        self.task(|value| call.run(|task| task(value))).post_counting(Promise::<R>::BYTES)?;
        Ok(handle)
    }

    #[track_caller]
    fn task<F: FnOnce(&mut T) + Send + 'static>(
        &self,
        task: F,
    ) -> TaskBuilder<'_, TaskRunner, impl FnOnce() + Send + use<T, F>> {
        let key = Arc::clone(&self.key);
        self.runner.task(move || {
            if let Some(bound) = key.get().copied().and_then(Bound::<T>::find) {
                bound.call_or_queue(|value| value.as_mut().map_or((), task));
            }
        })
    }
}

impl<T> Drop for ThreadBound<T> {
    fn drop(&mut self) {
        let key = Arc::clone(&self.key);
        let release = move || key.get().copied().into_iter().for_each(Bound::<T>::release);
        // A closed loop drops the value by itself.
        let header = Header::at(self.origin).with(Flag::NonNestable).with(Flag::Essential);
        let _ = self.runner.submit(header, When::Now, release);
    }
}

impl<T> fmt::Debug for ThreadBound<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadBound").field("runner", &self.runner).finish_non_exhaustive()
    }
}

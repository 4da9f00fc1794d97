//! A value that moves between threads with its sequence.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use super::{Build, Keeper, NOT_BUILT, bytes_of, sequence_of};
use crate::queue::Owned;
use crate::runner::Ownership;
use crate::runtime::CatchOnDrop;
use crate::sync::Mutex;
use crate::{JoinHandle, PostError, TaskBuilder, TaskRunner};

/// Owns a `T` that is built, used and dropped by the tasks of one sequence, which get `&mut T`.
///
/// Dropping this drops the value after the tasks that were posted for it. If the sequence closes or
/// its pool stops first, that drops the value. For a `T` that is not `Send`, see
/// [`ThreadBound`](crate::ThreadBound).
///
/// ```
/// use message_loop::{Priority, SequenceBound, ThreadPool};
///
/// let pool = ThreadPool::spawn("workers")?;
/// let text = SequenceBound::new(&pool.runner().sequence().task_runner(), String::new)?;
/// text.post(|text| text.push_str("hello"))?;
/// let length = text.task(|text| text.len()).priority(Priority::Idle).call()?;
/// assert_eq!(length.wait()?, 5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it drops the value"]
pub struct SequenceBound<T: Send + 'static>(Arc<Keeper<Slot<T>>>);

struct Slot<T> {
    build: Build<T>,
    /// No task ever finds it locked, since the sequence runs one at a time.
    value: Mutex<Option<(CatchOnDrop<T>, Ownership)>>,
}

impl<T: Send> Owned for Slot<T> {
    fn end(&self) {
        drop(self.value.try_lock().and_then(|mut value| value.take()));
    }
}

impl<T: Send> Keeper<Slot<T>> {
    /// `None` if building the value panicked.
    #[inline]
    fn with<R>(&self, task: impl FnOnce(&mut T) -> R) -> Option<R> {
        let mut value = self.slot.value.lock();
        if value.is_none() {
            let built = CatchOnDrop::new(self.origin, self.slot.build.take()?());
            *value = Some((built, self.runner.own(self.slot.clone())));
        }
        value.as_mut().map(|(value, _)| task(value))
    }
}

impl<T: Send> SequenceBound<T> {
    /// Posts `build` to make the value. If that panics, later posts and calls are dropped.
    ///
    /// # Errors
    /// If the runner is closed or its backlog is full.
    #[track_caller]
    pub fn new(
        runner: &TaskRunner,
        build: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Self, PostError> {
        let bytes = bytes_of::<Slot<T>>(&build);
        let slot = Arc::new(Slot { build: Build::new(build), value: Mutex::new(None) });
        let keeper = Keeper { slot, runner: sequence_of(runner), origin: Location::caller() };
        let this = Self(Arc::new(keeper));
        let keeper = Arc::clone(&this.0);
        this.0.runner.task(move || _ = keeper.with(|_| ())).post_counting(bytes)?;
        Ok(this)
    }

    /// Posts `task` to use the value.
    ///
    /// # Errors
    /// If the runner is closed or its backlog is full.
    #[inline]
    #[track_caller]
    pub fn post(&self, task: impl FnOnce(&mut T) + Send + 'static) -> Result<(), PostError> {
        let keeper = Arc::clone(&self.0);
        self.0.runner.post_task(move || _ = keeper.with(task))
    }

    /// Posts `task` to use the value, and returns its result to wait for or await.
    ///
    /// # Errors
    /// If the runner is closed or its backlog is full.
    #[track_caller]
    pub fn call<R: Send + 'static>(
        &self,
        task: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Result<JoinHandle<R>, PostError> {
        let keeper = Arc::clone(&self.0);
        TaskBuilder::new(&self.0.runner, task)
            .post_promised(move |call| _ = keeper.with(|value| call.run(|task| task(value))))
    }

    /// Starts a post with options, a reply or a group. The task panics if building the value did.
    #[track_caller]
    pub fn task<R, F>(
        &self,
        task: F,
    ) -> TaskBuilder<'_, TaskRunner, impl FnOnce() -> R + use<T, R, F>>
    where
        F: FnOnce(&mut T) -> R + Send + 'static,
    {
        let keeper = Arc::clone(&self.0);
        self.0.runner.task(move || keeper.with(task).expect(NOT_BUILT))
    }
}

impl<T: Send> fmt::Debug for SequenceBound<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SequenceBound").field("runner", &self.0.runner).finish_non_exhaustive()
    }
}

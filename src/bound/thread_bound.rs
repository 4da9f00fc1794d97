//! A value that stays on its loop's thread.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock};

use super::{Build, Keeper, NOT_BUILT, bytes_of, sequence_of};
use crate::collections::Key;
use crate::queue::Owned;
use crate::runner::Ownership;
use crate::runtime::NonReentrant;
use crate::task::Origin;
use crate::{JoinHandle, LocalRunner, PostError, TaskBuilder, TaskRunner};

/// Owns a `T` that is built, used and dropped on another loop. `T` need not be `Send`.
///
/// Calls run in the order of posting, and never inside one another, even in a nested run.
/// Dropping this drops the value after them. If the loop stops or its sequence closes first, that
/// drops the value.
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
pub struct ThreadBound<T: 'static>(Arc<Keeper<Slot<T>>>);

struct Slot<T> {
    build: Build<T>,
    /// Where the loop keeps the value. Only the loop can make a key, so its first task sets this.
    key: OnceLock<Key>,
    /// For the tasks with options. A plain task goes straight to the loop, which is faster, and
    /// counts as one of this sequence's only while it runs.
    sequence: TaskRunner,
    origin: Origin,
}

/// The value is `None` until it is built, and for ever if that panics.
type Bound<T> = NonReentrant<(Option<T>, Option<Ownership>)>;

impl<T: 'static> Owned for Slot<T> {
    fn end(&self) {
        self.key.get().copied().into_iter().for_each(Bound::<T>::release);
    }
}

impl<T: 'static> Slot<T> {
    /// Has this thread's loop keep the value, and builds that, unless it has been tried.
    fn build(&self, can_close: bool) {
        let Some(build) = self.key.get().is_none().then(|| self.build.take()).flatten() else {
            return;
        };
        // In place before `build` runs, in case that opens a nested run in which calls arrive.
        let bound = Bound::<T>::new(self.origin, (None, None));
        let insert = || LocalRunner::expect_current().locals().insert(self.origin, bound.clone());
        let key = *self.key.get_or_init(insert);
        bound.call_or_skip(|(value, ownership)| {
            *ownership = can_close.then(|| Bound::<T>::release_with(&self.sequence, key));
            *value = Some(self.exclusively(build));
        });
    }

    fn exclusively<R>(&self, task: impl FnOnce() -> R) -> R {
        self.sequence.as_sequence().expect("it was made so").run_exclusively(task)
    }

    fn find(&self) -> Option<Bound<T>> {
        self.key.get().copied().and_then(Bound::<T>::find)
    }

    /// For a plain task.
    fn call_or_queue(self: Arc<Self>, task: impl FnOnce(&mut T) + 'static) {
        let Some(bound) = self.find() else { return };
        bound.call_or_queue(move |(value, _)| self.exclusively(|| value.as_mut().map_or((), task)));
    }
}

/// Shares the fate of the task that builds the value.
struct DropBuild<T>(Arc<Slot<T>>);

impl<T> Drop for DropBuild<T> {
    fn drop(&mut self) {
        drop(self.0.build.take());
    }
}

impl<T> ThreadBound<T> {
    /// Posts `build` to make the value. If that panics, later posts and calls are dropped.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full.
    ///
    /// # Panics
    /// If `runner` is that of a sequence on a pool.
    #[track_caller]
    pub fn new(
        runner: &TaskRunner,
        build: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Self, PostError> {
        assert!(!runner.is_on_pool(), "a pool's sequence moves between threads: use SequenceBound");
        let bytes = bytes_of::<Slot<T>>(&build);
        let (origin, sequence) = (Location::caller(), sequence_of(runner));
        let slot =
            Arc::new(Slot { build: Build::new(build), key: OnceLock::new(), sequence, origin });
        let (first, can_close) = (DropBuild(Arc::clone(&slot)), runner.as_sequence().is_some());
        runner.task(move || { first }.0.build(can_close)).post_counting(bytes)?;
        Ok(Self(Arc::new(Keeper { slot, runner: runner.clone(), origin })))
    }

    /// Posts `task` to use the value.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full.
    #[track_caller]
    pub fn post(&self, task: impl FnOnce(&mut T) + Send + 'static) -> Result<(), PostError> {
        let slot = Arc::clone(&self.0.slot);
        self.0.runner.post_task(move || slot.call_or_queue(task))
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
        let slot = Arc::clone(&self.0.slot);
        TaskBuilder::new(&self.0.runner, task)
            .post_promised(move |call| slot.call_or_queue(|value| call.run(|task| task(value))))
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
        self.0.slot.sequence.task(move || {
            keeper.slot.build(keeper.runner.as_sequence().is_some());
            let call =
                |bound: Bound<T>| bound.call_or_skip(|(value, _)| value.as_mut().map(task))?;
            keeper.slot.find().and_then(call).expect(NOT_BUILT)
        })
    }
}

impl<T> fmt::Debug for ThreadBound<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadBound").field("runner", &self.0.runner).finish_non_exhaustive()
    }
}

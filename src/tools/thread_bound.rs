//! Chromium's `SequenceBound`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::exclusive::Exclusive;
use super::future::{JoinHandle, prepare_call};
use super::store::Store;
use crate::runner::When;
use crate::runtime::Core;
use crate::table::Key;
use crate::task::{Flag, Header, Origin};
use crate::{PostError, TaskRunner};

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
    id: u64,
    origin: Origin,
    value: PhantomData<fn(T) -> T>,
}

/// Only the loop can make a key, so the owner knows its value by an id.
#[derive(Default)]
struct Keys(RefCell<BTreeMap<u64, Key>>);

fn keys() -> Option<Rc<Keys>> {
    Core::current()?.values.get()
}

fn find<T: 'static>(id: u64) -> Option<Rc<Exclusive<T>>> {
    Exclusive::find(*keys()?.0.borrow().get(&id)?)
}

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
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, origin) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), Location::caller());
        runner.post_task(move || {
            let (Some(keys), Some(store)) = (keys(), Store::current()) else { return };
            // In place before `build` runs, in case that opens a nested run in which calls arrive.
            let bound = Exclusive::<Option<T>>::new(None);
            keys.0.borrow_mut().insert(id, store.insert(origin, Rc::clone(&bound)));
            bound.take_turn(|value| drop(value.replace(Some(build()))));
        })?;
        Ok(Self { runner: runner.clone(), id, origin, value: PhantomData })
    }

    /// Posts `task` to use the value.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full.
    #[track_caller]
    pub fn post(&self, task: impl FnOnce(&mut T) + Send + 'static) -> Result<(), PostError> {
        self.post_turn(|value| value.borrow_mut().as_mut().map_or((), task))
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
        let id = self.id;
        let (call, handle) = prepare_call(&self.runner, Location::caller(), move || {
            let bound = find::<Option<T>>(id).expect("the turn found it");
            task(bound.value.borrow_mut().as_mut().expect("the turn found it"))
        });
        self.post_turn(|value| {
            if value.borrow().is_some() {
                call();
            }
        })?;
        Ok(handle)
    }

    #[track_caller]
    fn post_turn(
        &self,
        turn: impl FnOnce(&RefCell<Option<T>>) + Send + 'static,
    ) -> Result<(), PostError> {
        let id = self.id;
        self.runner.post_task(move || find(id).map_or((), |bound| bound.take_turn(turn)))
    }
}

impl<T> Drop for ThreadBound<T> {
    fn drop(&mut self) {
        let id = self.id;
        let release = move || {
            if let Some(key) = keys().and_then(|keys| keys.0.borrow_mut().remove(&id)) {
                Exclusive::<Option<T>>::release(key);
            }
        };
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

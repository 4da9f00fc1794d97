//! Where the panics of user code go.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};

use super::Core;
use crate::TaskPanic;
use crate::task::Origin;
use crate::thread_pool::Pool;
use crate::unwind::{ignore_panic, try_call};

/// Runs user code, and hands its panic to this thread's loop or pool. Where there is none, the panic
/// hook has shown the panic, and it goes no further.
#[inline]
pub(crate) fn catch<R>(origin: Origin, code: impl FnOnce() -> R) -> Option<R> {
    try_call(code).map_err(|payload| report(origin, payload)).ok()
}

#[cold]
fn report(origin: Origin, payload: Box<dyn Any + Send>) {
    match (Core::current(), Pool::current()) {
        (Some(core), _) => core.panics.keep(TaskPanic::new(origin, payload)),
        (None, Some(pool)) => pool.keep_panic(TaskPanic::new(origin, payload)),
        (None, None) => _ = ignore_panic(|| drop(payload)),
    }
}

/// The first panic of a loop that nobody has collected.
#[derive(Default)]
pub(crate) struct Panics {
    first: RefCell<Option<TaskPanic>>,
    /// `first` came from a destructor during an earlier panic, which has yet to be caught.
    awaits_cause: Cell<bool>,
    /// There is one, and the outermost level must hand it on.
    pub(crate) must_report: Cell<bool>,
    /// A `Thread` keeps its first panic for `stop`, and goes on.
    pub(super) are_kept_for_stop: Cell<bool>,
}

impl Panics {
    #[cold]
    pub(super) fn keep(&self, panic: TaskPanic) {
        panic.log();
        watch_for_thread_exit();
        self.must_report.set(!self.are_kept_for_stop.get());
        let is_unwinding = std::thread::panicking();
        if self.first.borrow().is_none() || self.awaits_cause.get() && !is_unwinding {
            self.awaits_cause.set(is_unwinding);
            let later = self.first.replace(Some(panic));
            ignore_panic(|| drop(later));
        } else {
            ignore_panic(|| drop(panic));
        }
    }

    pub(crate) fn take(&self) -> Option<TaskPanic> {
        self.must_report.set(false);
        self.first.take()
    }
}

/// Resumes `panic` from a destructor, unless that would abort the process. It has been logged.
pub(crate) fn resume_in_destructor(panic: TaskPanic) {
    if std::thread::panicking() || is_thread_exiting() {
        ignore_panic(|| drop(panic));
    } else {
        panic.resume();
    }
}

// A panic that leaves the destructor of a thread-local aborts the process. Thread-locals are
// destroyed newest first, so this one is gone by the time that an older one drops a loop.
thread_local!(static EXIT_MARKER: Vec<()> = const { Vec::new() });

/// Call it once the loop is in use, and so has been stored wherever it lives.
pub(crate) fn watch_for_thread_exit() {
    is_thread_exiting();
}

fn is_thread_exiting() -> bool {
    EXIT_MARKER.try_with(|_| ()).is_err()
}

/// A user's value whose destructor cannot unwind, so that it may be dropped at any time: in a
/// collection, or during another panic.
pub(crate) struct CatchOnDrop<T> {
    origin: Origin,
    value: Option<T>,
}

const PRESENT: &str = "only `into_inner` takes the value";

impl<T> CatchOnDrop<T> {
    #[inline]
    pub(crate) fn new(origin: Origin, value: T) -> Self {
        Self { origin, value: Some(value) }
    }

    #[inline]
    pub(crate) fn into_inner(mut self) -> T {
        self.value.take().expect(PRESENT)
    }
}

impl<T> Deref for CatchOnDrop<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.as_ref().expect(PRESENT)
    }
}

impl<T> DerefMut for CatchOnDrop<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect(PRESENT)
    }
}

impl<T> Drop for CatchOnDrop<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            catch(self.origin, || drop(value));
        }
    }
}

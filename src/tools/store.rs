//! Loop-owned storage for whatever may not leave the loop's thread.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use crate::TaskPanic;
use crate::runtime::Core;
use crate::table::{Key, Table};
use crate::task::Origin;

/// Runs user code, and hands its panic to this thread's loop. Where there is none, the panic hook
/// has had the last word.
#[inline]
pub(super) fn contain<R>(origin: Origin, code: impl FnOnce() -> R) -> Option<R> {
    panic::catch_unwind(AssertUnwindSafe(code)).map_err(|payload| report(origin, payload)).ok()
}

#[cold]
fn report(origin: Origin, payload: Box<dyn Any + Send>) {
    if let Some(core) = Core::current() {
        core.keep_panic(TaskPanic::new(origin, payload));
    }
}

/// A user's value whose destructor cannot unwind, so that a collection of them drops safely.
pub(super) struct Contained<T> {
    pub(super) origin: Origin,
    value: Option<T>,
}

impl<T> Contained<T> {
    #[inline]
    pub(super) fn new(origin: Origin, value: T) -> Self {
        Self { origin, value: Some(value) }
    }

    #[inline]
    pub(super) fn get_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("only `into_inner` takes it")
    }

    #[inline]
    pub(super) fn into_inner(mut self) -> T {
        self.value.take().expect("only `into_inner` takes it")
    }
}

impl<T> Drop for Contained<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            contain(self.origin, || drop(value));
        }
    }
}

thread_local! {
    /// It goes on from one loop to the next, so that a key finds nothing in a later one.
    static GENERATION: Cell<u64> = const { Cell::new(0) };
}

/// A loop's values of one type. The loop drops those that are left when it is destroyed.
pub(super) struct Store<T> {
    table: RefCell<Table<Contained<T>>>,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { table: RefCell::default() }
    }
}

impl<T: 'static> Store<T> {
    /// `None` once the loop is destroyed.
    #[inline]
    pub(super) fn of(core: &Core) -> Option<Rc<Self>> {
        core.values.get()
    }

    /// For a task, which runs on its loop.
    #[inline]
    pub(super) fn current() -> Option<Rc<Self>> {
        Self::of(&*Core::current()?)
    }

    #[inline]
    pub(super) fn insert(&self, origin: Origin, value: T) -> Key {
        let generation = GENERATION.replace(GENERATION.get() + 1);
        self.table.borrow_mut().insert(generation, Contained::new(origin, value))
    }

    /// `access` runs no user code.
    #[inline]
    pub(super) fn with<R>(&self, key: Key, access: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.table.borrow_mut().get_mut(key).map(|value| access(value.get_mut()))
    }

    #[inline]
    pub(super) fn remove(&self, key: Key) -> Option<T> {
        self.table.borrow_mut().remove(key).map(Contained::into_inner)
    }

    pub(super) fn take_all(&self) -> impl Iterator<Item = T> + use<T> {
        self.table.borrow_mut().take_all().map(Contained::into_inner)
    }
}

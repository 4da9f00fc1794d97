//! Values that a loop owns for others: replies, callbacks, futures. They need not be `Send`, since
//! only their keys cross threads. The loop drops those that are left when it is destroyed.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use super::{CatchOnDrop, Core};
use crate::collections::{Key, Table};
use crate::task::Origin;

thread_local! {
    /// It goes on from one loop to the next, so that a key finds nothing in a later one.
    static GENERATION: Cell<u64> = const { Cell::new(0) };
}

/// There is one table for each type, so that no value needs a box.
type Tables = HashMap<TypeId, Box<dyn Any>, BuildHasherDefault<TypeIdHasher>>;

/// A `TypeId` is a hash already.
#[derive(Default)]
struct TypeIdHasher(u64);

impl Hasher for TypeIdHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 ^= hash;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default)]
pub(crate) struct LoopLocals {
    tables: RefCell<Tables>,
    are_dropped: Cell<bool>,
    dropped_first: Cell<Option<TypeId>>,
}

impl LoopLocals {
    /// Lends the locals of this thread's loop to `access`, which runs no user code.
    #[inline]
    pub(crate) fn with_current<R>(access: impl FnOnce(&Self) -> Option<R>) -> Option<R> {
        Core::with_current(|core| access(&core.locals))?
    }

    /// About what a value takes.
    pub(crate) const fn bytes_of<T>() -> usize {
        size_of::<(u64, CatchOnDrop<T>)>()
    }

    /// If the loop has been destroyed, this drops `value` and gives a key that finds nothing.
    #[inline]
    pub(crate) fn insert<T: 'static>(&self, origin: Origin, value: T) -> Key {
        self.insert_with(origin, |_| value)
    }

    /// For a value that knows its own key. `make` runs no user code.
    #[inline]
    pub(crate) fn insert_with<T: 'static>(
        &self,
        origin: Origin,
        make: impl FnOnce(Key) -> T,
    ) -> Key {
        let generation = GENERATION.replace(GENERATION.get() + 1);
        let insert = |table: &mut Table<_>| {
            table.insert_with(generation, |key| CatchOnDrop::new(origin, make(key)))
        };
        if self.are_dropped.get() {
            return insert(&mut Table::default());
        }
        let mut tables = self.tables.borrow_mut();
        let table = tables.entry(TypeId::of::<T>());
        let table = table.or_insert_with(|| Box::new(Table::<CatchOnDrop<T>>::default()));
        insert(table.downcast_mut().expect("tables are found by their type"))
    }

    #[inline]
    fn with_table<T: 'static, R>(
        &self,
        access: impl FnOnce(&mut Table<CatchOnDrop<T>>) -> Option<R>,
    ) -> Option<R> {
        access(self.tables.borrow_mut().get_mut(&TypeId::of::<T>())?.downcast_mut()?)
    }

    /// Clones a value that is a reference count, which runs no user code.
    #[inline]
    pub(crate) fn get<T: Clone + 'static>(&self, key: Key) -> Option<T> {
        self.with_table(|table| table.get(key).map(|value| T::clone(value)))
    }

    pub(crate) fn contains<T: 'static>(&self, key: Key) -> bool {
        self.with_table::<T, _>(|table| table.get(key).map(|_| ())).is_some()
    }

    #[inline]
    pub(crate) fn remove<T: 'static>(&self, key: Key) -> Option<T> {
        self.with_table(|table| table.remove(key)).map(CatchOnDrop::into_inner)
    }

    /// Has the loop drop the values of this type before the others, which go in no order.
    pub(crate) fn drop_first<T: 'static>(&self) {
        self.dropped_first.set(Some(TypeId::of::<T>()));
    }

    pub(super) fn drop_all(&self) {
        self.are_dropped.set(true);
        let mut tables = self.tables.take();
        drop(self.dropped_first.get().and_then(|id| tables.remove(&id)));
    }
}

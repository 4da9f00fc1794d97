//! Values that a loop owns for others. They need not be `Send`: only their keys cross threads.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::rc::Rc;

/// At most one value of each type, made on first use.
pub(crate) struct Values {
    by_type: RefCell<Option<ByType>>,
    dropped_first: Cell<Option<TypeId>>,
}

type ByType = HashMap<TypeId, Rc<dyn Any>, BuildHasherDefault<AsItIs>>;

/// A `TypeId` is a hash already.
#[derive(Default)]
struct AsItIs(u64);

impl Hasher for AsItIs {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

impl Values {
    pub(super) fn new() -> Self {
        Self { by_type: RefCell::new(Some(HashMap::default())), dropped_first: Cell::new(None) }
    }

    /// `None` once the loop has dropped its values.
    #[inline]
    pub(crate) fn get<T: Any + Default>(&self) -> Option<Rc<T>> {
        let found = self.by_type.borrow().as_ref()?.get(&TypeId::of::<T>()).cloned();
        found.unwrap_or_else(|| self.add(Rc::new(T::default()))).downcast().ok()
    }

    #[cold]
    fn add(&self, value: Rc<dyn Any>) -> Rc<dyn Any> {
        self.by_type
            .borrow_mut()
            .iter_mut()
            .for_each(|values| _ = values.insert((*value).type_id(), Rc::clone(&value)));
        value
    }

    #[inline]
    pub(crate) fn are_dropped(&self) -> bool {
        self.by_type.borrow().is_none()
    }

    /// The others go in no order.
    pub(crate) fn drop_first<T: Any>(&self) {
        self.dropped_first.set(Some(TypeId::of::<T>()));
    }

    pub(super) fn take_all(&self) -> impl Iterator<Item = Rc<dyn Any>> + use<> {
        let mut values = self.by_type.take().unwrap_or_default();
        let first = self.dropped_first.get().and_then(|id| values.remove(&id));
        first.into_iter().chain(values.into_values())
    }
}

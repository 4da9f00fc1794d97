//! Values that a loop owns for others. They need not be `Send`: only their keys cross threads.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::rc::Rc;

/// At most one value of each type, made on first use.
pub(crate) struct Values(RefCell<Option<ByType>>);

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
        Self(RefCell::new(Some(HashMap::default())))
    }

    /// `None` once the loop has dropped its values.
    #[inline]
    pub(crate) fn get<T: Any + Default>(&self) -> Option<Rc<T>> {
        let found = self.0.borrow().as_ref()?.get(&TypeId::of::<T>()).cloned();
        found.unwrap_or_else(|| self.add(Rc::new(T::default()))).downcast().ok()
    }

    #[cold]
    fn add(&self, value: Rc<dyn Any>) -> Rc<dyn Any> {
        self.0
            .borrow_mut()
            .iter_mut()
            .for_each(|values| _ = values.insert((*value).type_id(), Rc::clone(&value)));
        value
    }

    #[inline]
    pub(crate) fn are_dropped(&self) -> bool {
        self.0.borrow().is_none()
    }

    pub(super) fn take_all(&self) -> impl Iterator<Item = Rc<dyn Any>> + use<> {
        self.0.take().into_iter().flat_map(HashMap::into_values)
    }
}

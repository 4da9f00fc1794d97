//! Values that a loop owns for others. They need not be `Send`: only their keys cross threads.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// At most one value of each type, made on first use.
pub(crate) struct Values(RefCell<Option<BTreeMap<TypeId, Rc<dyn Any>>>>);

impl Values {
    pub(super) fn new() -> Self {
        Self(RefCell::new(Some(BTreeMap::new())))
    }

    /// `None` once the loop has dropped its values.
    #[inline]
    pub(crate) fn get<T: Any + Default>(&self) -> Option<Rc<T>> {
        let mut values = self.0.borrow_mut();
        let value =
            values.as_mut()?.entry(TypeId::of::<T>()).or_insert_with(|| Rc::new(T::default()));
        Rc::clone(value).downcast().ok()
    }

    #[inline]
    pub(crate) fn are_dropped(&self) -> bool {
        self.0.borrow().is_none()
    }

    pub(super) fn take_all(&self) -> impl Iterator<Item = Rc<dyn Any>> + use<> {
        self.0.take().into_iter().flat_map(BTreeMap::into_values)
    }
}

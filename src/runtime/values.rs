//! Values that a loop owns for others. They need not be `Send`: only their ids cross threads.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::task::Origin;

/// Any thread can make one, before the value exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ValueId(u64);

impl ValueId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Default)]
pub(crate) struct Values(RefCell<BTreeMap<ValueId, (Origin, Rc<dyn Any>)>>);

impl Values {
    pub(super) fn pop_newest(&self) -> Option<(Origin, Rc<dyn Any>)> {
        self.0.borrow_mut().pop_last().map(|(_, entry)| entry)
    }
}

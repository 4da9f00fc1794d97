//! A callback, or other value, that a nested run never enters a second time.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::{CatchOnDrop, Core, LoopLocals};
use crate::TaskRunner;
use crate::collections::Key;
use crate::queue::{Gate, Owned};
use crate::runner::Ownership;
use crate::task::Origin;

/// Clones share the value. Its destructor cannot unwind.
pub(crate) struct NonReentrant<T>(Rc<RefCell<CatchOnDrop<T>>>);

impl<T> Gate for RefCell<CatchOnDrop<T>> {
    fn is_open(&self) -> bool {
        self.try_borrow_mut().is_ok()
    }
}

impl<T: 'static> NonReentrant<T> {
    pub(crate) fn new(origin: Origin, value: T) -> Self {
        Self(Rc::new(RefCell::new(CatchOnDrop::new(origin, value))))
    }

    /// Finds one among the locals of this thread's loop.
    #[inline]
    pub(crate) fn find(key: Key) -> Option<Self> {
        LoopLocals::with_current(|all| all.get(key))
    }

    /// Drops the loop's reference. A call that is under way has one of its own.
    pub(crate) fn release(key: Key) {
        drop(LoopLocals::with_current(|all| all.remove::<Self>(key)));
    }

    /// Has the closing of `sequence`, which is on this thread's loop, release it.
    pub(crate) fn release_with(sequence: &TaskRunner, key: Key) -> Ownership {
        struct Release(fn(Key), Key);

        impl Owned for Release {
            fn end(&self) {
                self.0(self.1);
            }
        }

        sequence.own(Arc::new(Release(Self::release, key)))
    }

    #[inline]
    pub(crate) fn is_in_use(&self) -> bool {
        !self.0.is_open()
    }

    /// Tells whether the value is in use, without keeping it alive.
    pub(crate) fn gate(&self) -> Weak<dyn Gate> {
        Rc::<RefCell<CatchOnDrop<T>>>::downgrade(&self.0)
    }

    /// Calls `job`, unless the value is in use.
    #[inline]
    pub(crate) fn call_or_skip<R>(&self, job: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.try_borrow_mut().ok().map(|mut value| job(&mut value))
    }

    /// Calls `job` now or, if the value is in use, [later](Self::queue).
    #[inline]
    pub(crate) fn call_or_queue(self, job: impl FnOnce(&mut T) + 'static) {
        if let Ok(mut value) = self.0.try_borrow_mut() {
            return job(&mut value);
        }
        let this = self.clone();
        self.queue(move || this.call_or_queue(job));
    }

    /// Puts `task` back in the place of the running task, to run once the value is free. Returns
    /// the key by which the loop can cancel it.
    #[cold]
    pub(crate) fn queue(&self, task: impl FnOnce() + 'static) -> Key {
        let (core, gate) = (Core::expect_current(), self.gate());
        let running = core.running.get();
        let mut work = core.work.borrow_mut();
        match core.incoming.probes.probe_without_lineage(running.header) {
            Some(probe) => work.wait_for_gate(running, gate, move || probe.run(task)),
            None => work.wait_for_gate(running, gate, task),
        }
    }
}

impl<T> Clone for NonReentrant<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

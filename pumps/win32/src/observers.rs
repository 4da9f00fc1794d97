//! Seeing window messages around their dispatch.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::ControlFlow;
use std::panic::Location;
use std::rc::{Rc, Weak};

use crate::MSG;

/// Sees each message that a `RunLoop` takes from the queue. Register one with
/// [`Win32Pump::observe_messages`](crate::Win32Pump::observe_messages).
///
/// Messages that are sent and not posted, and those that a foreign loop takes, do not pass here.
#[allow(unused_variables)]
pub trait MessageObserver: 'static {
    /// `Break` says that the message is handled, as by `IsDialogMessage` or
    /// `TranslateAccelerator`, and must not be dispatched. Other observers still see it.
    fn before_dispatch(&self, message: &MSG) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    /// The message has been dispatched or handled.
    fn after_dispatch(&self, message: &MSG) {}
}

/// Keeps a [`MessageObserver`] registered, until it is dropped.
#[must_use = "dropping it unsubscribes; call `detach` to keep it for the life of the loop"]
pub struct MessageSubscription {
    list: Weak<Observers>,
    entry: Weak<Entry>,
}

impl MessageSubscription {
    /// Leaves the observer registered for the life of the loop.
    pub fn detach(mut self) {
        self.list = Weak::new();
    }
}

impl Drop for MessageSubscription {
    fn drop(&mut self) {
        // Holding the entry puts off its destructor until the list is no longer borrowed.
        if let (Some(list), Some(entry)) = (self.list.upgrade(), self.entry.upgrade()) {
            list.entries.borrow_mut().retain(|other| !Rc::ptr_eq(other, &entry));
        }
    }
}

impl fmt::Debug for MessageSubscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageSubscription").finish_non_exhaustive()
    }
}

pub(crate) struct Entry {
    pub(crate) origin: &'static Location<'static>,
    pub(crate) observer: Box<dyn MessageObserver>,
}

#[derive(Default)]
pub(crate) struct Observers {
    entries: RefCell<Vec<Rc<Entry>>>,
    /// An observer that holds a runner would keep a closed loop's pump alive.
    closed: Cell<bool>,
}

impl Observers {
    pub(crate) fn add(self: &Rc<Self>, entry: Entry) -> MessageSubscription {
        let entry = Rc::new(entry);
        if !self.closed.get() {
            self.entries.borrow_mut().push(Rc::clone(&entry));
        }
        MessageSubscription { list: Rc::downgrade(self), entry: Rc::downgrade(&entry) }
    }

    /// Those that are registered now. One that unsubscribes meanwhile no longer upgrades.
    pub(crate) fn snapshot(&self) -> Vec<Weak<Entry>> {
        self.entries.borrow().iter().map(Rc::downgrade).collect()
    }

    pub(crate) fn close(&self) {
        self.closed.set(true);
        drop(self.entries.take());
    }
}

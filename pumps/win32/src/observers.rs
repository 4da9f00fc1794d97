//! Seeing window messages around their dispatch.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::panic::Location;
use std::rc::{Rc, Weak};

use message_loop::Driver;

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
    key: u64,
}

impl MessageSubscription {
    /// Leaves the observer registered for the life of the loop.
    pub fn detach(mut self) {
        self.list = Weak::new();
    }
}

impl Drop for MessageSubscription {
    fn drop(&mut self) {
        if let Some(list) = self.list.upgrade() {
            // The observer's destructor runs after the list's borrow has ended.
            let entry = list.entries.borrow_mut().remove(&self.key);
            drop(entry);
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
    /// In the order in which they were added.
    entries: RefCell<BTreeMap<u64, Rc<Entry>>>,
    next_key: Cell<u64>,
    /// Once the loop is destroyed, new observers are dropped at once. One that held a runner would
    /// otherwise keep the pump alive for ever, and with it itself.
    closed: Cell<bool>,
}

impl Observers {
    pub(crate) fn add(self: &Rc<Self>, entry: Entry) -> MessageSubscription {
        let key = self.next_key.replace(self.next_key.get() + 1);
        if !self.closed.get() {
            self.entries.borrow_mut().insert(key, Rc::new(entry));
        }
        MessageSubscription { list: Rc::downgrade(self), key }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot(self.entries.borrow().values().map(Rc::downgrade).collect())
    }

    pub(crate) fn close(&self, driver: &Driver) {
        self.closed.set(true);
        self.entries.take().into_values().for_each(|entry| release(entry, driver));
    }
}

/// The observers that were registered at one moment.
pub(crate) struct Snapshot(Vec<Weak<Entry>>);

impl Snapshot {
    /// Visits those that are still registered.
    pub(crate) fn for_each(&self, driver: &Driver, mut visit: impl FnMut(&Entry)) {
        for entry in self.0.iter().filter_map(Weak::upgrade) {
            visit(&entry);
            release(entry, driver);
        }
    }
}

/// If this is the last reference, drops the observer in a callback of its own. A panic in its
/// destructor is then caught, and cannot meet another that is unwinding, which would abort.
fn release(entry: Rc<Entry>, driver: &Driver) {
    if let Some(entry) = Rc::into_inner(entry) {
        driver.callback(entry.origin, || drop(entry));
    }
}

//! Telling users what the loop is doing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::rc::{Rc, Weak};

use super::{CatchOnDrop, Core, catch};
use crate::task::Origin;

/// Sees what a loop does. Register one with [`LocalRunner::observe`](crate::LocalRunner::observe).
///
/// Methods are called on the loop's thread, in the order of registration, and may post, observe
/// or unsubscribe.
///
/// ```
/// use std::{cell::Cell, panic::Location, rc::Rc};
/// use message_loop::{MessageLoop, Observer, RunLoop};
///
/// struct Counter(Rc<Cell<u32>>);
///
/// impl Observer for Counter {
///     fn after_task(&self, _origin: &'static Location<'static>) {
///         self.0.set(self.0.get() + 1);
///     }
/// }
///
/// let main = MessageLoop::new();
/// let count = Rc::new(Cell::new(0));
/// let _subscription = main.local_runner().observe(Counter(count.clone()));
/// main.task_runner().post_task(|| {})?;
/// RunLoop::new().run_until_idle()?;
/// assert_eq!(count.get(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[allow(unused_variables)]
pub trait Observer: 'static {
    /// A task, or a pump's callback, is about to run. It was posted or registered at `origin`.
    fn before_task(&self, origin: &'static Location<'static>) {}

    /// It has returned or panicked. Only observers that saw it begin are told.
    fn after_task(&self, origin: &'static Location<'static>) {}

    /// A nested run, or a foreign modal loop that was allowed tasks, is starting.
    fn nesting_began(&self) {}

    /// It has ended.
    fn nesting_ended(&self) {}

    /// The loop is being destroyed, and has already dropped its tasks and values.
    fn loop_destroyed(&self) {}
}

/// Keeps an observer, an idle handler or a pair of sleep hooks registered, until it is dropped.
#[must_use = "dropping it unsubscribes; call `detach` to keep it for the life of the loop"]
pub struct Subscription {
    core: Weak<Core>,
    id: u64,
}

impl Subscription {
    /// Leaves it registered for the life of the loop.
    pub fn detach(mut self) {
        self.core = Weak::new();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(core) = self.core.upgrade() {
            let observer = core.observers.by_id.borrow_mut().remove(&self.id);
            drop(observer);
            core.idle_handlers.remove(self.id, core.busy_count.get());
            core.sleep_hooks.remove(self.id);
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

type Registered = (Origin, Rc<dyn Observer>);

#[derive(Default)]
pub(super) struct Observers {
    by_id: RefCell<BTreeMap<u64, Registered>>,
    /// Idle handlers and sleep hooks take their ids from here too.
    next_id: Cell<u64>,
    are_dropped: Cell<bool>,
}

impl Observers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_id.borrow().is_empty()
    }
}

impl Core {
    #[track_caller]
    pub(crate) fn add_observer(self: &Rc<Self>, observer: Rc<dyn Observer>) -> Subscription {
        let origin = Location::caller();
        self.subscribe(|id| _ = self.observers.by_id.borrow_mut().insert(id, (origin, observer)))
    }

    /// Calls `register` with a new id, unless the loop has been destroyed.
    pub(super) fn subscribe(self: &Rc<Self>, register: impl FnOnce(u64)) -> Subscription {
        let id = self.observers.next_id.replace(self.observers.next_id.get() + 1);
        if !self.observers.are_dropped.get() {
            register(id);
        }
        Subscription { core: Rc::downgrade(self), id }
    }

    pub(super) fn notify(&self, event: impl Fn(&dyn Observer)) {
        self.notify_up_to(self.observers.next_id.get(), event);
    }

    /// Tells the observers whose ids are below `end`, with no borrow held while one runs.
    fn notify_up_to(&self, end: u64, event: impl Fn(&dyn Observer)) {
        let _nesting = self.enter_callback();
        let first_from = |id| {
            self.observers.by_id.borrow().range(id..end).next().map(|(id, it)| (*id, it.clone()))
        };
        let mut next_id = 0;
        while let Some((id, (origin, observer))) = first_from(next_id) {
            next_id = id + 1;
            // It may unsubscribe, which makes this its last reference.
            let observer = CatchOnDrop::new(origin, observer);
            catch(origin, || event(&**observer));
        }
    }

    /// Runs `task` between the observers' two calls.
    pub(super) fn observe(&self, origin: Origin, task: impl FnOnce()) {
        let end = (!self.observers.is_empty()).then(|| self.observers.next_id.get());
        if let Some(end) = end {
            self.notify_up_to(end, |observer| observer.before_task(origin));
        }
        catch(origin, task);
        if let Some(end) = end {
            self.notify_up_to(end, |observer| observer.after_task(origin));
        }
    }

    /// The same for code that was never posted, and so carries no probe.
    pub(super) fn observe_callback(&self, origin: Origin, callback: impl FnOnce()) {
        let shown = self.incoming.running.load();
        self.incoming.running.store(Some(origin));
        self.observe(origin, || match &self.monitor {
            Some(monitor) => monitor.run_callback(origin, callback),
            None => callback(),
        });
        self.incoming.running.store(shown);
    }

    pub(super) fn drop_subscribers(&self) {
        self.observers.are_dropped.set(true);
        for (origin, observer) in self.observers.by_id.take().into_values() {
            catch(origin, || drop(observer));
        }
        self.idle_handlers.drop_all();
        self.sleep_hooks.drop_all();
    }
}

//! Telling users what the loop is doing.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::panic::Location;
use std::rc::{Rc, Weak};

use super::Core;
use crate::sync::AtomicU64;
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

/// Keeps an observer or an idle handler registered, until it is dropped.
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
            drop((core.observers.of_tasks.remove(self.id), core.observers.of_idle.remove(self.id)));
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

/// Returns whether to stay registered.
type IdleHandler = RefCell<dyn FnMut() -> bool>;

#[derive(Default)]
pub(crate) struct Observers {
    of_tasks: List<dyn Observer>,
    of_idle: List<IdleHandler>,
    next_id: Cell<u64>,
    closed: Cell<bool>,
}

impl Observers {
    #[inline]
    pub(super) fn want_tasks(&self) -> bool {
        !self.of_tasks.0.borrow().is_empty()
    }

    #[inline]
    pub(super) fn want_idle(&self) -> bool {
        !self.of_idle.0.borrow().is_empty()
    }
}

/// Sorted by id, so that a walk can find its place again after each call.
struct List<T: ?Sized>(RefCell<Vec<(u64, Origin, Rc<T>)>>);

impl<T: ?Sized> Default for List<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: ?Sized> List<T> {
    fn remove(&self, id: u64) -> Option<Rc<T>> {
        let mut entries = self.0.borrow_mut();
        let index = entries.binary_search_by_key(&id, |entry| entry.0).ok()?;
        Some(entries.remove(index).2)
    }

    /// The entries older than `end`, with no borrow held between two of them.
    fn walk(&self, end: u64) -> impl Iterator<Item = (u64, Origin, Rc<T>)> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let entries = self.0.borrow();
            let entry = entries.get(entries.partition_point(|entry| entry.0 < next))?;
            next = entry.0 + 1;
            (entry.0 < end).then(|| entry.clone())
        })
    }
}

impl Core {
    #[track_caller]
    pub(crate) fn add_observer(self: &Rc<Self>, observer: Rc<dyn Observer>) -> Subscription {
        self.subscribe(&self.observers.of_tasks, observer)
    }

    #[track_caller]
    pub(crate) fn add_idle_handler(self: &Rc<Self>, handler: Rc<IdleHandler>) -> Subscription {
        let subscription = self.subscribe(&self.observers.of_idle, handler);
        // It gets its first call even if the loop is idle already.
        self.was_busy.set(true);
        self.incoming.attention.signal(crate::queue::News::NONE).send();
        subscription
    }

    #[track_caller]
    fn subscribe<T: ?Sized>(self: &Rc<Self>, list: &List<T>, entry: Rc<T>) -> Subscription {
        let id = self.observers.next_id.replace(self.observers.next_id.get() + 1);
        if !self.observers.closed.get() {
            list.0.borrow_mut().push((id, Location::caller(), entry));
        }
        Subscription { core: Rc::downgrade(self), id }
    }

    pub(super) fn notify(&self, event: impl Fn(&dyn Observer)) {
        self.notify_up_to(self.observers.next_id.get(), event);
    }

    fn notify_up_to(&self, end: u64, event: impl Fn(&dyn Observer)) {
        let _level = self.enter_callback();
        for (_, origin, observer) in self.observers.of_tasks.walk(end) {
            let event = &event;
            self.catch(origin, move || event(&*observer));
        }
    }

    /// Runs `task` between the observers' two calls.
    pub(super) fn observe(&self, origin: Origin, task: impl FnOnce()) {
        let end = self.observers.want_tasks().then(|| self.observers.next_id.get());
        if let Some(end) = end {
            self.notify_up_to(end, |observer| observer.before_task(origin));
        }
        self.catch(origin, task);
        if let Some(end) = end {
            self.notify_up_to(end, |observer| observer.after_task(origin));
        }
    }

    /// The same for code that was never posted, and so carries no probe.
    pub(super) fn observe_callback(&self, origin: Origin, callback: impl FnOnce()) {
        self.observe(origin, || match &self.monitor {
            Some(monitor) => monitor.run_callback(origin, callback),
            None => callback(),
        });
    }

    /// Runs the idle handlers if the loop has just gone from busy to idle, and says whether it did.
    #[inline]
    pub(super) fn run_idle_handlers(&self, nested: bool, limit: &AtomicU64) -> bool {
        if !self.observers.want_idle()
            || self.has_ready_task(nested, limit)
            || self.work.borrow().has_barrier()
            || !self.was_busy.take()
        {
            return false;
        }
        let _level = self.enter_callback();
        for (id, origin, handler) in self.observers.of_idle.walk(self.observers.next_id.get()) {
            self.observe_callback(origin, move || {
                // One that is on the stack is not re-entered.
                if handler.try_borrow_mut().is_ok_and(|mut handler| !handler()) {
                    self.observers.of_idle.remove(id);
                }
            });
        }
        true
    }

    pub(super) fn drop_observers(&self) {
        self.observers.closed.set(true);
        for (_, origin, observer) in self.observers.of_tasks.0.take() {
            self.catch(origin, || drop(observer));
        }
        for (_, origin, handler) in self.observers.of_idle.0.take() {
            self.catch(origin, || drop(handler));
        }
    }
}

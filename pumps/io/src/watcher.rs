//! Level-triggered callbacks. mio reports only changes of readiness, so after a callback a source
//! that may still be ready is re-armed: registered again, which makes mio report it anew.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::rc::Rc;
use std::{io, mem};

use mio::event::{Event, Source};

use crate::Ready;
use crate::reactor::{Listener, Origin, Reactor, Report, Reporter, Subscriber};
use crate::registration::Registration;
use crate::watcher_set::{State, Status, WatcherSet};

type Callback<S> = Box<dyn FnMut(&Rc<Watcher<S>>, Ready)>;

/// What a watcher does when its source is ready.
pub(crate) enum Action<S: Source + 'static> {
    Call(Callback<S>),
    Report(u64),
}

/// A source, shared by its watchers. It is registered once, for all that they want.
pub(crate) struct Watched<S: Source + 'static> {
    pub(crate) registration: Registration,
    /// `None` once it has been given back to the user.
    pub(crate) source: RefCell<Option<S>>,
    /// Each watcher holds this `Watched` in turn. That cycle keeps a detached watch alive until
    /// it ends.
    watchers: RefCell<WatcherSet<Rc<Watcher<S>>>>,
    /// What mio was last asked to report.
    armed_for: Cell<Ready>,
}

impl<S: Source + 'static> Watched<S> {
    pub(crate) fn new(reactor: &Reactor, source: S, mask: Ready) -> io::Result<Rc<Self>> {
        let this = Rc::new(Self {
            registration: Registration::new::<S>(reactor),
            source: RefCell::new(None),
            watchers: RefCell::new(WatcherSet::new()),
            armed_for: Cell::new(mask),
        });
        let owner = Rc::downgrade(&this);
        this.registration.register(this.source.borrow_mut().insert(source), mask, owner)?;
        Ok(this)
    }

    #[track_caller]
    pub(crate) fn add(
        self: &Rc<Self>,
        mask: Ready,
        action: Action<S>,
    ) -> io::Result<Rc<Watcher<S>>> {
        self.registration.reactor.ensure_open()?;
        let (callback, id) = match action {
            Action::Call(callback) => (Some(callback), None),
            Action::Report(id) => (None, Some(id)),
        };
        let (origin, status) = (Location::caller(), Status { state: State::Waiting, mask });
        let watcher = self.watchers.borrow_mut().insert(status, |key| {
            let (status, callback) = (Cell::new(status), Cell::new(callback));
            Rc::new(Watcher { watched: Rc::clone(self), key, origin, status, callback, id })
        });
        self.rearm();
        Ok(watcher)
    }

    /// Makes sure that each waiting watcher will hear if the source is ready for it.
    ///
    /// It does nothing while a watcher is queued, since re-arming would forget the readiness that
    /// this watcher is about to be told. Nor can it work while the user borrows the source. So it is
    /// called again after each watcher's turn, and at the end of each borrow.
    pub(crate) fn rearm(&self) {
        let watchers = self.watchers.borrow();
        let (wanted, awaited) = (watchers.wanted(), watchers.awaited());
        let is_armed = self.armed_for.get() == wanted && !self.registration.ready().meets(awaited);
        if is_armed || awaited == Ready::NONE || watchers.has_queued() {
            return;
        }
        drop(watchers);
        let result = match self.source.try_borrow_mut().as_deref_mut() {
            Ok(Some(source)) => self.registration.rearm(source, wanted),
            Ok(None) | Err(_) => return,
        };
        self.armed_for.set(wanted);
        self.queue_ready_watchers();
        // Logged last, with nothing borrowed, because a tracing subscriber may use the watch.
        if let Err(error) = result {
            tracing::warn!(%error, "could not re-arm a watch");
        }
    }

    fn queue_ready_watchers(&self) {
        let next = || self.watchers.borrow().first_waiting_for(self.registration.ready());
        while let Some(watcher) = next() {
            watcher.set_state(State::Queued);
            self.registration.reactor.enqueue(Rc::<Watcher<S>>::downgrade(&watcher));
        }
    }

    pub(crate) fn take_source(&self) -> Option<S> {
        let mut source = self.source.take()?;
        self.registration.deregister(&mut source);
        Some(source)
    }
}

impl<S: Source + 'static> Subscriber for Watched<S> {
    fn on_event(self: Rc<Self>, event: &Event) {
        self.registration.note(event);
        self.queue_ready_watchers();
    }

    fn close(self: Rc<Self>, reactor: &Reactor) {
        let watchers = self.watchers.borrow().to_vec();
        // The source must go with its last watcher, where a panic in its destructor is caught.
        drop(self);
        for watcher in watchers {
            let (origin, mut watcher) = (watcher.origin, Some(watcher));
            reactor.run_user_code(origin, || {
                watcher.iter().for_each(|watcher| watcher.end());
                drop(watcher.take());
            });
        }
    }
}

impl<S: Source + 'static> Drop for Watched<S> {
    fn drop(&mut self) {
        self.take_source();
    }
}

/// One watch on a source.
pub(crate) struct Watcher<S: Source + 'static> {
    pub(crate) watched: Rc<Watched<S>>,
    /// Its key in the source's [`WatcherSet`].
    key: u64,
    pub(crate) origin: Origin,
    status: Cell<Status>,
    /// Moved out while it runs.
    callback: Cell<Option<Callback<S>>>,
    /// What a turn reports, for a watch that has no callback.
    id: Option<u64>,
}

impl<S: Source + 'static> Watcher<S> {
    fn ready(&self) -> Ready {
        self.watched.registration.ready().within(self.status.get().mask)
    }

    pub(crate) fn set_mask(&self, mask: Ready) {
        self.set_status(Status { mask, ..self.status.get() });
        self.watched.rearm();
    }

    fn set_state(&self, state: State) {
        self.set_status(Status { state, ..self.status.get() });
    }

    /// An ended watcher stays ended.
    fn set_status(&self, status: Status) {
        if !self.has_ended() {
            let old = self.status.replace(status);
            self.watched.watchers.borrow_mut().update(self.key, old, status);
        }
    }

    /// Changes the state, and re-arms the source if that is now needed or possible.
    fn enter(&self, state: State) {
        if !self.has_ended() {
            self.set_state(state);
            self.watched.rearm();
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.status.get().state == State::Ended
    }

    /// Whether only this watcher's `Watch` can reach the source.
    pub(crate) fn is_sole_user(self: &Rc<Self>) -> bool {
        // Until the watcher ends, its source's set holds it too. A running callback holds more.
        let holders = if self.has_ended() { 1 } else { 2 };
        Rc::strong_count(self) == holders && Rc::strong_count(&self.watched) == 1
    }

    /// If user code panics in here, another call does what is left.
    pub(crate) fn end(&self) {
        self.watched.registration.reactor.reports.borrow_mut().remove(&self.address());
        self.enter(State::Ended);
        drop(self.callback.take());
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn report(self: Rc<Self>, id: u64) {
        let report = Report { id, ready: self.ready(), watcher: Rc::<Self>::downgrade(&self) };
        self.watched.registration.reactor.reports.borrow_mut().insert(self.address(), report);
        self.enter(State::Busy);
    }

    /// Keeps the callback in the caller's `running` during the call. Were it a local variable, a
    /// panic would drop it while unwinding, and a second panic in its destructor would abort.
    fn call(self: &Rc<Self>, running: &mut Option<Callback<S>>) {
        *running = self.callback.take();
        let Some(callback) = running else { return };
        let ready = self.ready();
        self.enter(State::Busy);
        callback(self, ready);
        if !self.has_ended() {
            self.callback.set(running.take());
        }
        self.enter(State::Waiting);
    }
}

impl<S: Source + 'static> Listener for Watcher<S> {
    fn fire(self: Rc<Self>, reactor: &Reactor) -> bool {
        if self.has_ended() || self.ready() == Ready::NONE {
            self.enter(State::Waiting);
            return false;
        }
        if let Some(id) = self.id {
            self.report(id);
            return false;
        }
        let (origin, mut this) = (self.origin, Some(self));
        let (mut running, mut was_called) = (None, false);
        reactor.run_user_code(origin, || {
            let Some(watcher) = &this else { return };
            if mem::replace(&mut was_called, true) {
                // The callback panicked. Its source is still ready, so it would do so for ever.
                watcher.end();
            } else {
                watcher.call(&mut running);
            }
            // If the watch has ended, these run the callback's destructor and then the source's.
            drop(running.take());
            drop(this.take());
        });
        true
    }
}

impl<S: Source + 'static> Reporter for Watcher<S> {
    fn resume(&self) -> Ready {
        self.enter(State::Waiting);
        self.status.get().mask
    }
}

//! Level-triggered callbacks, made from mio's edges by re-arming a source that may still be ready.

use std::cell::{Cell, RefCell};
use std::io;
use std::panic::Location;
use std::rc::Rc;

use message_loop::Driver;
use mio::event::{Event, Source};

use crate::reactor::{Held, Listener, Origin, Reactor, Report, Subscriber};
use crate::registration::Registration;
use crate::{Interest, Ready};

type Callback<S> = Box<dyn FnMut(&Rc<Watcher<S>>, Ready)>;

/// What a watcher does when its source is ready.
pub(crate) enum Action<S: Source + 'static> {
    Call(Callback<S>),
    Report(u64),
}

/// A source, shared by its watchers. It is registered once, for all that they want.
pub(crate) struct Watched<S: Source + 'static> {
    pub(crate) registration: Registration,
    /// `None` once it has been given back.
    pub(crate) source: RefCell<Option<S>>,
    /// Those that have not ended. They hold this in turn, which keeps a detached watch alive.
    watchers: RefCell<Vec<Rc<Watcher<S>>>>,
    armed_for: Cell<Ready>,
}

impl<S: Source + 'static> Watched<S> {
    pub(crate) fn new(
        reactor: &Rc<Reactor>,
        source: S,
        interest: Interest,
    ) -> io::Result<Rc<Self>> {
        let this = Rc::new(Self {
            registration: Registration::new::<S>(reactor),
            source: RefCell::new(None),
            watchers: RefCell::new(Vec::with_capacity(1)),
            armed_for: Cell::new(interest.mask()),
        });
        let owner = Rc::downgrade(&this);
        this.registration.register(
            this.source.borrow_mut().insert(source),
            interest.mask(),
            owner,
        )?;
        Ok(this)
    }

    #[track_caller]
    pub(crate) fn add(
        self: &Rc<Self>,
        interest: Interest,
        action: Action<S>,
    ) -> io::Result<Rc<Watcher<S>>> {
        self.registration.reactor.ensure_open()?;
        let (callback, id) = match action {
            Action::Call(callback) => (Some(callback), None),
            Action::Report(id) => (None, Some(id)),
        };
        let watcher = Rc::new(Watcher {
            watched: Rc::clone(self),
            origin: Location::caller(),
            mask: Cell::new(interest.mask()),
            state: Cell::new(State::Waiting),
            callback: Cell::new(callback),
            id,
        });
        self.watchers.borrow_mut().push(Rc::clone(&watcher));
        self.rearm();
        Ok(watcher)
    }

    /// Makes sure that each waiting watcher will hear if the source is ready for it.
    ///
    /// Whatever makes this return early calls it again: a queued watcher when its turn comes, a
    /// busy one when it is done, and a borrow of the source when it ends.
    pub(crate) fn rearm(&self) {
        let (mut wanted, mut awaited) = (Ready::NONE, Ready::NONE);
        for watcher in &*self.watchers.borrow() {
            wanted = wanted.or(watcher.mask.get());
            match watcher.state.get() {
                State::Waiting => awaited = awaited.or(watcher.mask.get()),
                State::Queued => return,
                State::Busy | State::Ended => {}
            }
        }
        let is_armed = self.armed_for.get() == wanted && !self.registration.ready().meets(awaited);
        if is_armed || awaited == Ready::NONE {
            return;
        }
        let Ok(mut source) = self.source.try_borrow_mut() else { return };
        if let Some(source) = &mut *source {
            self.registration.rearm(source, wanted);
            self.armed_for.set(wanted);
            self.queue_ready_watchers();
        }
    }

    fn queue_ready_watchers(&self) {
        for watcher in &*self.watchers.borrow() {
            if watcher.state.get() == State::Waiting && watcher.ready() != Ready::NONE {
                watcher.state.set(State::Queued);
                self.registration.reactor.enqueue(Rc::<Watcher<S>>::downgrade(watcher));
            }
        }
    }

    pub(crate) fn take_source(&self) -> Option<S> {
        let mut source = self.source.take()?;
        self.registration.deregister(&mut source);
        Some(source)
    }
}

impl<S: Source + 'static> Subscriber for Watched<S> {
    fn notice(self: Rc<Self>, event: &Event) {
        self.registration.note(event);
        self.queue_ready_watchers();
    }

    fn close(self: Rc<Self>, driver: Option<&Driver>) {
        let watchers = self.watchers.take();
        drop(self);
        for watcher in watchers {
            match driver {
                // A destructor that panics must not keep the others from running.
                Some(driver) => _ = driver.callback(watcher.origin, move || watcher.end()),
                None => watcher.end(),
            }
        }
    }
}

impl<S: Source + 'static> Drop for Watched<S> {
    fn drop(&mut self) {
        self.take_source();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Queued,
    /// Its callback is on the stack, or its report awaits a turn. Nothing is re-armed for it.
    Busy,
    Ended,
}

/// One watch on a source.
pub(crate) struct Watcher<S: Source + 'static> {
    pub(crate) watched: Rc<Watched<S>>,
    pub(crate) origin: Origin,
    mask: Cell<Ready>,
    state: Cell<State>,
    /// Moved out while it runs.
    callback: Cell<Option<Callback<S>>>,
    id: Option<u64>,
}

impl<S: Source + 'static> Watcher<S> {
    fn ready(&self) -> Ready {
        self.watched.registration.ready().within(self.mask.get())
    }

    pub(crate) fn set_mask(&self, mask: Ready) {
        self.mask.set(mask);
        self.watched.rearm();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.get() == State::Ended
    }

    /// Whether the source is out of reach of all but this watcher's guard.
    pub(crate) fn is_sole_user(self: &Rc<Self>) -> bool {
        // Until it ends, its source's list holds it too. A running callback holds more.
        let holders = if self.has_ended() { 1 } else { 2 };
        Rc::strong_count(self) == holders && Rc::strong_count(&self.watched) == 1
    }

    pub(crate) fn end(&self) {
        self.state.set(State::Ended);
        self.watched.watchers.borrow_mut().retain(|watcher| !watcher.has_ended());
        self.watched.registration.reactor.reports.borrow_mut().remove(&self.address());
        self.watched.rearm();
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

    fn enter(&self, state: State) {
        if !self.has_ended() {
            self.state.set(state);
            self.watched.rearm();
        }
    }

    fn call(self: Rc<Self>) {
        let Some(mut callback) = self.callback.take() else { return };
        let ready = self.ready();
        self.enter(State::Busy);
        callback(&self, ready);
        if !self.has_ended() {
            self.callback.set(Some(callback));
        }
        self.enter(State::Waiting);
    }
}

impl<S: Source + 'static> Listener for Watcher<S> {
    fn fire(self: Rc<Self>, driver: &Driver) -> bool {
        if self.has_ended() || self.ready() == Ready::NONE {
            self.enter(State::Waiting);
            return false;
        }
        if let Some(id) = self.id {
            self.report(id);
            return false;
        }
        // The call takes our reference, so that the source is dropped where a panic is caught.
        let (origin, this) = (self.origin, Rc::downgrade(&self));
        if driver.callback(origin, || self.call()).is_none()
            && let Some(this) = this.upgrade()
        {
            // It panicked. Its source is still ready, so it would do so for ever.
            driver.callback(origin, move || this.end());
        }
        true
    }
}

impl<S: Source + 'static> Held for Watcher<S> {
    fn release(&self) -> Ready {
        self.enter(State::Waiting);
        self.mask.get()
    }
}

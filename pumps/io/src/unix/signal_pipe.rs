//! The one pipe through which all of a loop's signal watches hear of signals.
//!
//! They share it because signal-hook copies its table of handlers whenever one is added or removed,
//! so a handler for each watch would take quadratic time.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::io;
use std::rc::{Rc, Weak};

use mio::event::Event;
use signal_hook_mio::v1_0::Signals;

use crate::Interest;
use crate::reactor::{Reactor, Subscriber};
use crate::registration::Registration;

/// Is told of a signal on the loop's thread, while the reactor fetches. It must run no user code.
type Notify = Rc<dyn Fn(c_int)>;

pub(crate) struct SignalPipe {
    registration: Registration,
    signals: RefCell<Signals>,
    /// By signal, and then by the key of the [`Subscription`].
    subscribers: RefCell<BTreeMap<(c_int, u64), Notify>>,
    next_key: Cell<u64>,
}

impl SignalPipe {
    /// The pipe that `shared` points to, or a new one if its last subscription is gone.
    pub(super) fn get_or_open(
        shared: &RefCell<Weak<Self>>,
        reactor: &Rc<Reactor>,
    ) -> io::Result<Rc<Self>> {
        if let Some(pipe) = shared.borrow().upgrade() {
            return Ok(pipe);
        }
        let pipe = Rc::new(Self {
            registration: Registration::new::<Signals>(reactor),
            signals: RefCell::new(Signals::new::<_, c_int>([])?),
            subscribers: RefCell::default(),
            next_key: Cell::new(0),
        });
        let owner = Rc::downgrade(&pipe);
        pipe.registration.register(
            &mut *pipe.signals.borrow_mut(),
            Interest::Read.mask(),
            owner,
        )?;
        shared.replace(Rc::downgrade(&pipe));
        Ok(pipe)
    }

    /// Calls `notify` with each of `signals` that arrives from now on.
    pub(super) fn subscribe(
        self: Rc<Self>,
        signals: BTreeSet<c_int>,
        notify: Notify,
    ) -> io::Result<Subscription> {
        // Signals that have already arrived are only for the earlier subscribers.
        self.distribute();
        // The highest numbers are those that a system may not have. They go first, so that a
        // refusal comes before any handler is installed: a handler cannot be uninstalled.
        signals.iter().rev().try_for_each(|&signal| self.signals.borrow().add_signal(signal))?;
        let key = self.next_key.replace(self.next_key.get() + 1);
        let entries = signals.iter().map(|&signal| ((signal, key), Rc::clone(&notify)));
        self.subscribers.borrow_mut().extend(entries);
        Ok(Subscription { pipe: self, signals, key })
    }

    /// Empties the pipe, and tells the subscribers of each signal that has arrived.
    fn distribute(&self) {
        let arrived: BTreeSet<_> = self.signals.borrow_mut().pending().collect();
        for signal in arrived {
            let keys = (signal, 0)..=(signal, u64::MAX);
            let subscribers: Vec<_> =
                self.subscribers.borrow().range(keys).map(|(_, it)| Rc::clone(it)).collect();
            subscribers.iter().for_each(|notify| notify(signal));
        }
    }
}

impl Subscriber for SignalPipe {
    fn on_event(self: Rc<Self>, _: &Event) {
        self.distribute();
    }

    /// It holds no user code, and goes when the watches do.
    fn close(self: Rc<Self>, _: &Reactor) {}
}

impl Drop for SignalPipe {
    fn drop(&mut self) {
        self.registration.deregister(self.signals.get_mut());
    }
}

/// Keeps the pipe open and a subscriber on it, until it is dropped.
pub(super) struct Subscription {
    pipe: Rc<SignalPipe>,
    signals: BTreeSet<c_int>,
    key: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        for &signal in &self.signals {
            self.pipe.subscribers.borrow_mut().remove(&(signal, self.key));
        }
    }
}

//! The one pipe through which all of a loop's signal watches hear of signals.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::io;
use std::ops::RangeInclusive;
use std::rc::Rc;

use mio::event::Event;

use super::signal_handler::Signals;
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
    /// The reactor's pipe, or a new one if its last subscription is gone.
    pub(super) fn get_or_open(reactor: &Reactor) -> io::Result<Rc<Self>> {
        let shared = &reactor.signal_pipe;
        if let Some(pipe) = shared.borrow().upgrade() {
            return Ok(pipe);
        }
        let pipe = Rc::new(Self {
            registration: Registration::new::<Signals>(reactor),
            signals: RefCell::new(Signals::new()?),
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
        let key = self.next_key.replace(self.next_key.get() + 1);
        let entries = signals.iter().map(|&signal| ((signal, key), Rc::clone(&notify)));
        self.subscribers.borrow_mut().extend(entries);
        // If one signal is refused, dropping this gives up the others.
        let subscription = Subscription { pipe: self, signals, key };
        for &signal in &subscription.signals {
            subscription.pipe.signals.borrow().add(signal)?;
        }
        Ok(subscription)
    }

    /// Empties the pipe, and tells the subscribers of each signal that has arrived.
    fn distribute(&self) {
        let arrived = self.signals.borrow().take_arrived();
        for signal in arrived {
            let subscribers: Vec<_> = self
                .subscribers
                .borrow()
                .range(keys_of(signal))
                .map(|(_, it)| Rc::clone(it))
                .collect();
            subscribers.iter().for_each(|notify| notify(signal));
        }
    }
}

fn keys_of(signal: c_int) -> RangeInclusive<(c_int, u64)> {
    (signal, 0)..=(signal, u64::MAX)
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
        let mut subscribers = self.pipe.subscribers.borrow_mut();
        for &signal in &self.signals {
            subscribers.remove(&(signal, self.key));
            if subscribers.range(keys_of(signal)).next().is_none() {
                self.pipe.signals.borrow().remove(signal);
            }
        }
    }
}

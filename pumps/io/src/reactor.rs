//! Fetching events from mio, and dispatching them in order from one queue.
//!
//! Fetching runs no user code: it notes each source's readiness and queues whoever listens. All
//! nesting levels serve that one queue, so an inner run never waits for an event that an outer
//! one has fetched.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::panic::Location;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use message_loop::Driver;
use mio::event::Event;
use mio::{Events, Poll, Registry, Token};
use slab::Slab;

use crate::Ready;
use crate::alarm::Alarm;

/// Few enough that a socket is still in the cache when its turn comes.
const EVENTS_PER_FETCH: usize = 128;
/// How long callbacks run before tasks get a turn.
const SLICE: Duration = Duration::from_millis(1);

/// A token is an index into the table, below a generation that tells its users apart.
const INDEX_BITS: u32 = 24;
const INDEX_MASK: usize = (1 << INDEX_BITS) - 1;
pub(crate) const WAKER: Token = Token(INDEX_MASK);
const ALARM: Token = Token(INDEX_MASK - 1);

/// Where a source or a callback was registered.
pub(crate) type Origin = &'static Location<'static>;

/// The owner of a registered source.
pub(crate) trait Subscriber {
    /// Notes the event, and [queues](Reactor::enqueue) its listeners. Runs no user code.
    fn notice(self: Rc<Self>, event: &Event);

    /// The loop is going: lets go of all user code.
    fn close(self: Rc<Self>, driver: Option<&Driver>);
}

/// Whatever waits in the queue for its turn.
pub(crate) trait Listener {
    /// Returns whether it called user code.
    fn fire(self: Rc<Self>, driver: &Driver) -> bool;
}

/// A watch with no callback, which was found ready and is held until a turn reports it.
pub(crate) trait Held {
    /// Lets it wait again, and returns what it is now interested in.
    fn release(&self) -> Ready;
}

pub(crate) struct Report {
    pub(crate) id: u64,
    pub(crate) ready: Ready,
    pub(crate) watcher: Weak<dyn Held>,
}

pub(crate) struct Reactor {
    poll: RefCell<(Poll, Events)>,
    /// A second handle on the poll, which needs no borrow.
    pub(crate) registry: Registry,
    pub(crate) alarm: Alarm,
    pub(crate) driver: OnceCell<Driver>,
    subscribers: RefCell<Slab<(Token, Weak<dyn Subscriber>)>>,
    generation: Cell<usize>,
    /// Weak, so that a watch that ends while it is queued closes its source at once.
    queue: RefCell<VecDeque<Weak<dyn Listener>>>,
    /// Counts the calls of `serve`.
    round: Cell<u32>,
    closed: Cell<bool>,
    /// By the address of the watcher, which withdraws its own when it ends.
    pub(crate) reports: RefCell<BTreeMap<usize, Report>>,
    /// The waker's event was fetched.
    pub(crate) woken: Cell<bool>,
    /// How many listeners have called user code.
    pub(crate) calls: Cell<u64>,
    /// A host may be sleeping on the poll's descriptor, which knows nothing of the queue.
    pub(crate) host_may_sleep: Cell<bool>,
}

impl Reactor {
    pub(crate) fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let registry = poll.registry().try_clone()?;
        Ok(Self {
            poll: RefCell::new((poll, Events::with_capacity(EVENTS_PER_FETCH))),
            alarm: Alarm::new(&registry, ALARM)?,
            registry,
            driver: OnceCell::new(),
            subscribers: RefCell::default(),
            generation: Cell::new(0),
            queue: RefCell::default(),
            round: Cell::new(0),
            closed: Cell::new(false),
            reports: RefCell::default(),
            woken: Cell::new(false),
            calls: Cell::new(0),
            host_may_sleep: Cell::new(true),
        })
    }

    #[inline]
    pub(crate) fn ensure_open(&self) -> io::Result<()> {
        if self.closed.get() {
            return Err(io::Error::other(
                "the IO loop is gone: keep its Thread or MessageLoop alive while you use it",
            ));
        }
        Ok(())
    }

    pub(crate) fn subscribe(&self, subscriber: Weak<dyn Subscriber>) -> io::Result<Token> {
        self.ensure_open()?;
        let mut subscribers = self.subscribers.borrow_mut();
        let index = subscribers.vacant_key();
        if index >= ALARM.0 {
            return Err(io::Error::other("one loop takes 16 million sources: use more loops"));
        }
        self.generation.set(self.generation.get().wrapping_add(1));
        let token = Token(self.generation.get() << INDEX_BITS | index);
        subscribers.insert((token, subscriber));
        Ok(token)
    }

    pub(crate) fn unsubscribe(&self, token: Token) {
        self.subscribers.borrow_mut().try_remove(token.0 & INDEX_MASK);
    }

    pub(crate) fn enqueue(&self, listener: Weak<dyn Listener>) {
        self.queue.borrow_mut().push_back(listener);
        if self.host_may_sleep.take()
            && let Err(error) = self.alarm.set(Some(Instant::now()))
        {
            tracing::warn!(%error, "could not wake the pump's host");
        }
    }

    pub(crate) fn has_queued(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    pub(crate) fn round(&self) -> u32 {
        self.round.get()
    }

    /// Sleeps until there is an event or `deadline` passes, then dispatches.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        if self.has_queued() { self.poll() } else { self.serve(self.alarm.timeout_for(deadline)?) }
    }

    pub(crate) fn poll(&self) -> io::Result<bool> {
        if self.subscribers.borrow().is_empty() && !self.has_queued() {
            return Ok(false);
        }
        self.serve(Some(Duration::ZERO))
    }

    /// Returns false only if nothing was ready.
    fn serve(&self, timeout: Option<Duration>) -> io::Result<bool> {
        self.round.set(self.round.get().wrapping_add(1));
        self.host_may_sleep.set(false);
        let may_be_more = self.fetch(timeout)? == EVENTS_PER_FETCH;
        // Even a listener that turns out to have nothing to do may re-arm a source that is ready.
        let is_busy = may_be_more || self.has_queued();
        self.dispatch();
        Ok(is_busy)
    }

    /// Returns the number of events.
    fn fetch(&self, timeout: Option<Duration>) -> io::Result<usize> {
        let (poll, events) = &mut *self.poll.borrow_mut();
        match poll.poll(events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(0),
            result => result?,
        }
        let mut count = 0;
        for event in &*events {
            count += 1;
            match event.token() {
                WAKER => self.woken.set(true),
                ALARM => self.alarm.rang(),
                token => self.subscriber(token).into_iter().for_each(|owner| owner.notice(event)),
            }
        }
        Ok(count)
    }

    fn subscriber(&self, token: Token) -> Option<Rc<dyn Subscriber>> {
        let subscribers = self.subscribers.borrow();
        subscribers.get(token.0 & INDEX_MASK).filter(|entry| entry.0 == token)?.1.upgrade()
    }

    /// Serves those who are queued now, for about one slice.
    fn dispatch(&self) {
        let queued = self.queue.borrow().len();
        let Some(driver) = self.driver.get() else { return };
        let end = (queued > 1).then(|| Instant::now() + SLICE);
        for _ in 0..queued {
            let Some(listener) = self.queue.borrow_mut().pop_front() else { break };
            if listener.upgrade().is_some_and(|listener| listener.fire(driver)) {
                self.calls.set(self.calls.get() + 1);
            }
            if end.is_some_and(|end| Instant::now() >= end) {
                break;
            }
        }
    }

    /// Ends every watch, and refuses new ones.
    pub(crate) fn close(&self) {
        self.closed.set(true);
        for (_, (_, subscriber)) in self.subscribers.take() {
            if let Some(subscriber) = subscriber.upgrade() {
                subscriber.close(self.driver.get());
            }
        }
        drop(self.queue.take());
    }
}

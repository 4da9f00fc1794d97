//! Fetching events from mio, and dispatching them in order from one queue.
//!
//! Fetching runs no user code: it notes each source's readiness and queues its listeners. All
//! nesting levels serve that one queue, so an inner run never waits for an event that an outer
//! one has fetched.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::panic::{self, AssertUnwindSafe, Location};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use message_loop::Driver;
use mio::event::Event;
use mio::{Events, Poll, Registry, Token};

use crate::Ready;
use crate::alarm::Alarm;
use crate::budget::SLICE;

/// Few enough that a socket's state is still in the CPU's cache when its callback runs.
const EVENTS_PER_FETCH: usize = 128;

pub(crate) const WAKER: Token = Token(0);
const ALARM: Token = Token(1);

/// Where a source or a callback was registered.
pub(crate) type Origin = &'static Location<'static>;

/// The owner of a registered source.
pub(crate) trait Subscriber {
    /// Notes the event, and [queues](Reactor::enqueue) its listeners. Runs no user code.
    fn on_event(self: Rc<Self>, event: &Event);

    /// Drops every callback and wakes every future, because the loop is being destroyed.
    fn close(self: Rc<Self>, reactor: &Reactor);
}

/// What the reactor's queue holds: one watch, or the futures of one stream.
pub(crate) trait Listener {
    /// Returns whether it called user code.
    fn fire(self: Rc<Self>, reactor: &Reactor) -> bool;
}

/// A watch with no callback. Once it is found ready, it is suspended until a turn takes its report.
pub(crate) trait Reporter {
    /// Makes it wait for its source again, and returns what it is now interested in.
    fn resume(&self) -> Ready;
}

pub(crate) struct Report {
    pub(crate) id: u64,
    pub(crate) ready: Ready,
    pub(crate) watcher: Weak<dyn Reporter>,
}

pub(crate) struct Reactor {
    poll: RefCell<(Poll, Events)>,
    /// A second handle on the poll, which needs no borrow.
    pub(crate) registry: Registry,
    pub(crate) alarm: Alarm,
    pub(crate) driver: OnceCell<Driver>,
    /// A map and not a slab, whose newest entry would keep it from shrinking after a burst.
    subscribers: RefCell<HashMap<Token, Weak<dyn Subscriber>>>,
    /// Tokens count up, so that a late event of a closed source is not taken for a newer source's.
    last_token: Cell<Token>,
    /// Weak, so that a watch that ends while it is queued closes its source at once.
    queue: RefCell<VecDeque<Weak<dyn Listener>>>,
    round: Cell<u32>,
    closed: Cell<bool>,
    /// For the next turn. The key is the watcher's address, so that it can remove its report if it
    /// ends first.
    pub(crate) reports: RefCell<BTreeMap<usize, Report>>,
    /// The waker's event was fetched.
    pub(crate) woken: Cell<bool>,
    /// How many listeners have called user code.
    pub(crate) calls: Cell<u64>,
    /// Another event loop may be sleeping on the poll's descriptor. A queued listener does not make
    /// that readable, so `enqueue` then sets the alarm, which does.
    pub(crate) host_may_sleep: Cell<bool>,
    /// The first panic of user code while there was no loop to keep it. `close` resumes it.
    panic_without_loop: Cell<Option<Box<dyn Any + Send>>>,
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
            last_token: Cell::new(ALARM),
            queue: RefCell::default(),
            round: Cell::new(0),
            closed: Cell::new(false),
            reports: RefCell::default(),
            woken: Cell::new(false),
            calls: Cell::new(0),
            host_may_sleep: Cell::new(true),
            panic_without_loop: Cell::new(None),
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
        loop {
            let token = Token(self.last_token.get().0.wrapping_add(1));
            self.last_token.set(token);
            // On a 32-bit system the count can wrap around to tokens that are in use.
            if ![WAKER, ALARM].contains(&token) && !subscribers.contains_key(&token) {
                subscribers.insert(token, subscriber);
                return Ok(token);
            }
        }
    }

    pub(crate) fn unsubscribe(&self, token: Token) {
        let mut subscribers = self.subscribers.borrow_mut();
        subscribers.remove(&token);
        if let Some(capacity) = reduced_capacity(subscribers.len(), subscribers.capacity()) {
            subscribers.shrink_to(capacity);
        }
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

    /// Counts the rounds: each is one fetch of events, and the dispatch that follows it.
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

    /// Runs one round. Returns false only if nothing was ready.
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
                ALARM => self.alarm.note_expired(),
                token => self.subscriber(token).into_iter().for_each(|owner| owner.on_event(event)),
            }
        }
        Ok(count)
    }

    fn subscriber(&self, token: Token) -> Option<Rc<dyn Subscriber>> {
        self.subscribers.borrow().get(&token)?.upgrade()
    }

    /// Fires the listeners that are queued now, or as many as fit in one slice.
    fn dispatch(&self) {
        let queued = self.queue.borrow().len();
        if self.driver.get().is_none() {
            return;
        }
        let end = (queued > 1).then(|| Instant::now() + SLICE);
        for _ in 0..queued {
            let Some(listener) = self.queue.borrow_mut().pop_front() else { break };
            if listener.upgrade().is_some_and(|listener| listener.fire(self)) {
                self.calls.set(self.calls.get() + 1);
            }
            if end.is_some_and(|end| Instant::now() >= end) {
                break;
            }
        }
        let mut queue = self.queue.borrow_mut();
        if let Some(capacity) = reduced_capacity(queue.len(), queue.capacity()) {
            queue.shrink_to(capacity);
        }
    }

    /// Runs `steps` as a callback of the loop, and again after each panic, until it returns.
    ///
    /// Each call must go on from the step after the one that panicked. `steps` must only borrow the
    /// user's values, so that none is dropped while a panic unwinds, when a second panic would abort.
    pub(crate) fn run_user_code(&self, origin: Origin, mut steps: impl FnMut()) {
        while let Some(driver) = self.driver.get() {
            let mut has_started = false;
            let outcome = driver.callback(origin, || {
                has_started = true;
                steps();
            });
            match outcome {
                Some(()) => return,
                None if has_started => {}
                // The loop is gone.
                None => break,
            }
        }
        while let Err(payload) = panic::catch_unwind(AssertUnwindSafe(&mut steps)) {
            let first = self.panic_without_loop.take();
            match first {
                None => self.panic_without_loop.set(Some(payload)),
                Some(_) => {
                    self.panic_without_loop.set(first);
                    discard(payload);
                }
            }
        }
    }

    /// Ends every watch, and refuses new ones.
    pub(crate) fn close(&self) {
        self.closed.set(true);
        let oldest_first = BTreeMap::from_iter(self.subscribers.take());
        for subscriber in oldest_first.values().filter_map(Weak::upgrade) {
            subscriber.close(self);
        }
        drop(self.queue.take());
        match self.panic_without_loop.take() {
            Some(payload) if !thread::panicking() => panic::resume_unwind(payload),
            payload => discard(payload),
        }
    }
}

/// Drops a panic's payload, whose destructor could panic too.
fn discard<T>(payload: T) {
    let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(mem::forget);
}

/// The capacity to shrink a collection to, if a burst has left it mostly empty.
fn reduced_capacity(len: usize, capacity: usize) -> Option<usize> {
    let needed = len.max(EVENTS_PER_FETCH / 2);
    (capacity > 4 * needed).then_some(2 * needed)
}

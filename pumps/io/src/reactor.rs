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
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{fmt, io, mem, thread};

use message_loop::{Driver, LocalRunner, PumpWaker};
use mio::event::Event;
use mio::{Events, Poll, Registry, Token};

use crate::Ready;
use crate::alarm::Alarm;
use crate::budget::SLICE;
use crate::guest::Guest;
use crate::poll_thread::PollSlot;

/// Few enough that a socket's state is still in the CPU's cache when its callback runs.
const EVENTS_PER_FETCH: usize = 128;

const WAKER: Token = Token(0);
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

thread_local! {
    /// The reactor of this thread's loop.
    static CURRENT: RefCell<Weak<Reactor>> = const { RefCell::new(Weak::new()) };
}

/// Serves a loop's sockets, pipes, signals and children. Their callbacks run on that loop.
///
/// Any loop can have one, whatever its pump: get it with [`current`](Self::current). An
/// [`IoPump`](crate::IoPump) dereferences to its own.
///
/// ```
/// use message_loop::{MessageLoop, RunLoop};
/// use message_loop_io::{Interest, Reactor, net::UdpSocket};
///
/// let main = MessageLoop::new(); // Or a loop on winit, GLib, Win32, tokio or a host.
/// let run = RunLoop::new();
/// let quit = run.quit_handle();
/// let socket = UdpSocket::bind("127.0.0.1:0".parse()?)?;
/// let _watch = Reactor::current()?.watch_once(socket, Interest::Write, move |_, _| quit.quit())?;
/// run.run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Reactor {
    this: Weak<Self>,
    /// Any events in it have yet to be noted.
    pub(crate) poll: PollSlot,
    waker: Arc<mio::Waker>,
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
    /// Another pump or event loop may be waiting for the poll's events. A queued listener is no such
    /// event, so `enqueue` must then wake it.
    pub(crate) host_may_sleep: Cell<bool>,
    /// Asks a loop with another pump for a round.
    pub(crate) host: OnceCell<Waker>,
    /// The signal watches own it.
    #[cfg(unix)]
    pub(crate) signal_pipe: RefCell<Weak<crate::unix::SignalPipe>>,
    /// The first panic of user code while there was no loop to keep it. `close` resumes it.
    panic_without_loop: Cell<Option<Box<dyn Any + Send>>>,
}

impl Reactor {
    /// The reactor of this thread's loop. The first call makes it, unless the loop has an
    /// [`IoPump`](crate::IoPump). It then lasts as long as the loop.
    ///
    /// # Errors
    /// If the thread has no loop, or the system refuses, as when the process is out of descriptors.
    #[track_caller]
    pub fn current() -> io::Result<Rc<Self>> {
        let current = CURRENT.try_with(|current| current.borrow().upgrade());
        let current = current.map_err(|_| io::Error::other("this thread is exiting"))?;
        if let Some(reactor) = current.filter(|reactor| !reactor.closed.get()) {
            return Ok(reactor);
        }
        let local = LocalRunner::current().ok_or_else(|| {
            io::Error::other("this thread has no loop: create a MessageLoop first, or use a Thread")
        })?;
        let reactor = Self::new()?;
        local.add_event_source(Rc::new(Guest::new(&reactor)))?;
        Ok(reactor)
    }

    pub(crate) fn new() -> io::Result<Rc<Self>> {
        let poll = Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let (alarm, waker) = (Alarm::new(&registry, ALARM)?, mio::Waker::new(&registry, WAKER)?);
        Ok(Rc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            poll: RefCell::new(Some((poll, Events::with_capacity(EVENTS_PER_FETCH)))),
            waker: Arc::new(waker),
            alarm,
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
            host: OnceCell::new(),
            #[cfg(unix)]
            signal_pipe: RefCell::default(),
            panic_without_loop: Cell::new(None),
        }))
    }

    pub(crate) fn to_rc(&self) -> Rc<Self> {
        self.this.upgrade().expect("a reactor is only ever reached through its Rc")
    }

    /// Makes this the reactor of this thread's loop.
    pub(crate) fn attach(&self, driver: Driver) {
        self.driver.get_or_init(|| driver);
        // This fails only in a thread-local's destructor, where a panic would abort the process.
        _ = CURRENT.try_with(|current| current.replace(Weak::clone(&self.this)));
    }

    /// Ends the current or the next sleep in the poll.
    pub(crate) fn waker(&self) -> PumpWaker {
        let waker = Arc::clone(&self.waker);
        PumpWaker::new(move || waker.wake())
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
        if self.driver.get().is_none() && LocalRunner::current().is_some() {
            return Err(io::Error::other(
                "no loop serves this IoPump, since the thread's has another: use Reactor::current()",
            ));
        }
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
        self.wake_host();
    }

    pub(crate) fn wake_host(&self) {
        if !self.host_may_sleep.take() {
            return;
        }
        if let Some(host) = self.host.get() {
            host.wake_by_ref();
        } else if let Err(error) = self.alarm.set(Some(Instant::now())) {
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
        self.serve(self.timeout_for(deadline)?)
    }

    pub(crate) fn timeout_for(&self, deadline: Option<Instant>) -> io::Result<Option<Duration>> {
        if self.has_queued() { Ok(Some(Duration::ZERO)) } else { self.alarm.timeout_for(deadline) }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        !self.subscribers.borrow().is_empty() || self.has_queued()
    }

    pub(crate) fn poll(&self) -> io::Result<bool> {
        Ok(self.is_in_use() && self.serve(Some(Duration::ZERO))?)
    }

    /// Runs one round. Returns false only if nothing was ready.
    fn serve(&self, timeout: Option<Duration>) -> io::Result<bool> {
        let may_be_more = self.fetch(timeout)?;
        Ok(self.dispatch() || may_be_more)
    }

    /// Begins a round. Returns whether the system may have more events.
    pub(crate) fn fetch(&self, timeout: Option<Duration>) -> io::Result<bool> {
        self.round.set(self.round.get().wrapping_add(1));
        self.host_may_sleep.set(false);
        let mut slot = self.poll.borrow_mut();
        let (poll, events) = slot.as_mut().expect("the poll is recalled before it is used");
        let were_fetched_earlier = !events.is_empty();
        if !were_fetched_earlier {
            match poll.poll(events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(false),
                result => result?,
            }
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
        events.clear();
        Ok(were_fetched_earlier || count == EVENTS_PER_FETCH)
    }

    fn subscriber(&self, token: Token) -> Option<Rc<dyn Subscriber>> {
        self.subscribers.borrow().get(&token)?.upgrade()
    }

    /// Fires the listeners that are queued now, or as many as fit in one slice. Returns whether
    /// there were any: even one that has nothing to do may re-arm a source that is ready.
    pub(crate) fn dispatch(&self) -> bool {
        let queued = self.queue.borrow().len();
        if self.driver.get().is_none() {
            return queued > 0;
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
        queued > 0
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

impl fmt::Debug for Reactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reactor").finish_non_exhaustive()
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

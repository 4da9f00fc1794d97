//! Serving the event sources that a loop has beside its pump.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::panic::Location;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::Wake;

use super::{Core, catch};
use crate::pump::{DefaultPump, Driver, EventSource};
use crate::queue::IncomingQueue;
use crate::task::Origin;
use crate::{LocalRunner, PostError};

impl LocalRunner {
    /// Serves `source` for the rest of the loop's life.
    ///
    /// ```
    /// use std::{cell::{Cell, OnceCell}, io, panic::Location, rc::Rc, task::Waker, thread};
    /// use std::time::Instant;
    /// use message_loop::{Driver, EventSource, MessageLoop, PumpWaker, RunLoop};
    ///
    /// /// Its one event is there from the start.
    /// struct Greeting(OnceCell<Driver>, Cell<Option<&'static str>>);
    ///
    /// impl EventSource for Greeting {
    ///     fn attach(&self, driver: Driver, ready: Waker, _is_watched: bool) -> io::Result<()> {
    ///         self.0.get_or_init(|| driver);
    ///         ready.wake();
    ///         Ok(())
    ///     }
    ///
    ///     fn dispatch(&self) -> io::Result<bool> {
    ///         let Some(text) = self.1.take() else { return Ok(false) };
    ///         self.0.get().unwrap().callback(Location::caller(), || println!("{text}"));
    ///         Ok(true)
    ///     }
    ///
    ///     fn sleep(&self, deadline: Option<Instant>) -> io::Result<()> {
    ///         match deadline {
    ///             Some(at) => thread::park_timeout(at.saturating_duration_since(Instant::now())),
    ///             None => thread::park(),
    ///         }
    ///         Ok(())
    ///     }
    ///
    ///     fn waker(&self) -> PumpWaker {
    ///         let thread = thread::current();
    ///         PumpWaker::new(move || Ok(thread.unpark()))
    ///     }
    /// }
    ///
    /// let main = MessageLoop::new();
    /// let greeting = Rc::new(Greeting(OnceCell::new(), Cell::new(Some("hello"))));
    /// main.local_runner().add_event_source(greeting.clone())?;
    /// RunLoop::new().run_until_idle()?;
    /// assert_eq!(greeting.1.get(), None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the loop has been destroyed, or the pump or the source fails to set up.
    #[track_caller]
    pub fn add_event_source(&self, source: Rc<dyn EventSource>) -> io::Result<()> {
        let core = &self.core;
        let sources = &core.event_sources;
        if sources.are_detached.get() {
            return Err(io::Error::other(PostError::Closed));
        }
        let default_pump = (&*core.pump as &dyn Any).downcast_ref::<DefaultPump>();
        let replaced_pump = default_pump.filter(|_| sources.is_empty());
        let is_watched = replaced_pump.is_some() || core.pump_watches(&*source)?;
        let incoming = Arc::downgrade(&core.incoming);
        let ready = Arc::new(Ready { is_set: AtomicBool::new(false), incoming });
        let driver = Driver(Rc::<Core>::downgrade(core));
        source.attach(driver, Arc::clone(&ready).into(), is_watched)?;
        if let Some(pump) = replaced_pump {
            pump.redirect_wakes(source.waker());
            sources.first_replaces_pump.set(true);
        }
        let (origin, is_dispatching) = (Location::caller(), Cell::new(false));
        let entry = Entry { origin, source, is_watched, ready, is_dispatching };
        sources.entries.borrow_mut().push(Rc::new(entry));
        Ok(())
    }
}

/// A source's way to ask for a dispatch. It pairs with the loop's sleep as a post does: the flag is
/// set before the wake, and the loop reads it after it has marked itself asleep.
struct Ready {
    is_set: AtomicBool,
    incoming: Weak<IncomingQueue>,
}

impl Wake for Ready {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_set.store(true, SeqCst);
        if let Some(incoming) = self.incoming.upgrade() {
            incoming.wake_state.wake();
        }
    }
}

struct Entry {
    origin: Origin,
    source: Rc<dyn EventSource>,
    /// Any wake-up of the loop may have been for this source.
    is_watched: bool,
    ready: Arc<Ready>,
    /// The latest dispatch has not returned, so it has not yet said whether events are left. A run
    /// inside one of its callbacks must not sleep before it has dispatched too.
    is_dispatching: Cell<bool>,
}

impl Entry {
    fn is_ready(&self) -> bool {
        self.is_dispatching.get() || self.ready.is_set.load(SeqCst)
    }
}

#[derive(Default)]
pub(super) struct EventSources {
    entries: RefCell<Vec<Rc<Entry>>>,
    /// The default pump has no events of its own, so the loop sleeps in its first source instead.
    first_replaces_pump: Cell<bool>,
    are_detached: Cell<bool>,
}

impl EventSources {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.borrow().is_empty()
    }

    pub(super) fn any_is_ready(&self) -> bool {
        self.entries.borrow().iter().any(|entry| entry.is_ready())
    }

    /// The source that the loop sleeps in, if that is not its pump.
    pub(super) fn sleeper(&self) -> Option<Rc<dyn EventSource>> {
        let first = self.first_replaces_pump.get().then(|| self.get(0))??;
        Some(Rc::clone(&first.source))
    }

    fn get(&self, index: usize) -> Option<Rc<Entry>> {
        self.entries.borrow().get(index).cloned()
    }

    pub(super) fn detach_all(&self) {
        self.are_detached.set(true);
        for entry in self.entries.take() {
            catch(entry.origin, || entry.source.detach());
            catch(entry.origin, || drop(entry));
        }
    }
}

impl Core {
    #[cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has descriptors"))]
    fn pump_watches(&self, source: &dyn EventSource) -> io::Result<bool> {
        #[cfg(unix)]
        if let Some(descriptor) = source.descriptor() {
            return self.pump.watch_descriptor(descriptor);
        }
        Ok(false)
    }

    /// Gives a turn to each source that may have events, and returns whether any had. With
    /// `thorough`, it does not wait to be told by a source's thread, which may lag behind.
    pub(super) fn dispatch_sources(&self, thorough: bool) -> io::Result<bool> {
        let _nesting = self.enter_callback();
        let mut dispatched = false;
        for entry in (0..).map_while(|index| self.event_sources.get(index)) {
            if thorough || entry.is_watched || entry.is_ready() {
                entry.ready.is_set.swap(false, SeqCst);
                entry.is_dispatching.set(true);
                let result = catch(entry.origin, || entry.source.dispatch());
                entry.is_dispatching.set(false);
                dispatched |= result.unwrap_or_else(|| Err(io::Error::other("it panicked")))?;
            }
        }
        Ok(dispatched)
    }
}

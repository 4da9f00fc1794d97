//! The reactor on a loop whose pump is not an [`IoPump`](crate::IoPump).

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use message_loop::{Driver, EventSource, PumpWaker};

use crate::Reactor;
use crate::poll_thread::PollThread;

pub(crate) struct Guest {
    reactor: Rc<Reactor>,
    /// Only where the loop can neither sleep in the reactor nor watch its descriptor.
    thread: RefCell<Option<PollThread>>,
    /// The loop has slept in the reactor, and so has fetched the events of the next round.
    has_fetched: Cell<bool>,
}

impl Guest {
    pub(crate) fn new(reactor: &Rc<Reactor>) -> Self {
        Self { reactor: Rc::clone(reactor), thread: RefCell::new(None), has_fetched: false.into() }
    }

    /// Makes sure that the loop comes back when there is more to do.
    fn arrange_next_round(&self, may_be_more: bool) {
        let reactor = &*self.reactor;
        reactor.host_may_sleep.set(true);
        if reactor.has_queued() || may_be_more {
            reactor.wake_host();
        } else if let Some(thread) = &*self.thread.borrow() {
            thread.lend(&reactor.poll);
        }
    }
}

impl EventSource for Guest {
    fn attach(&self, driver: Driver, ready: Waker, is_watched: bool) -> io::Result<()> {
        if !is_watched {
            self.thread.replace(Some(PollThread::spawn(ready.clone(), self.reactor.waker())?));
        }
        self.reactor.host.get_or_init(|| ready);
        self.reactor.attach(driver);
        self.arrange_next_round(false);
        Ok(())
    }

    fn dispatch(&self) -> io::Result<bool> {
        let reactor = &*self.reactor;
        if let Some(thread) = &*self.thread.borrow() {
            thread.recall(&reactor.poll)?;
        }
        let must_fetch = !self.has_fetched.take() && reactor.is_in_use();
        let may_be_more = must_fetch && reactor.fetch(Some(Duration::ZERO))?;
        let was_busy = reactor.dispatch() || may_be_more;
        // A busy source is often ready again at once, and looking costs less than a thread's wake.
        let has_thread = self.thread.borrow().is_some();
        self.arrange_next_round(may_be_more || was_busy && has_thread);
        Ok(was_busy)
    }

    fn sleep(&self, deadline: Option<Instant>) -> io::Result<()> {
        self.reactor.fetch(self.reactor.timeout_for(deadline)?)?;
        self.has_fetched.set(true);
        Ok(())
    }

    fn waker(&self) -> PumpWaker {
        self.reactor.waker()
    }

    #[cfg(any(target_os = "linux", target_os = "android", target_vendor = "apple"))]
    fn descriptor(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        Some(std::os::fd::AsFd::as_fd(&self.reactor.registry))
    }

    fn detach(&self) {
        drop(self.thread.take());
        self.reactor.close();
    }
}

//! The pump, as the loop sees it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use message_loop::{Driver, NextWork, Pump, PumpWaker, Wait};

use crate::reactor::{Reactor, WAKER};

/// A pump that sleeps in epoll, kqueue or IOCP, and serves IO between tasks.
///
/// ```
/// use message_loop::Thread;
/// use message_loop_io::IoPump;
///
/// let io = Thread::spawn_with_pump("io", IoPump::new)?;
/// io.typed_runner().post_task(|local| {
///     let _pump: &IoPump = local.pump();
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct IoPump {
    pub(crate) reactor: Rc<Reactor>,
    waker: Arc<mio::Waker>,
    /// When the loop has tasks to run, as it said at the end of the last [`turn`](Self::turn).
    pub(crate) next_work: Cell<NextWork>,
    /// The signal watches own it.
    #[cfg(unix)]
    pub(crate) signal_pipe: std::cell::RefCell<std::rc::Weak<crate::unix::SignalPipe>>,
}

impl IoPump {
    /// Makes a pump for a loop on this thread. It serves nothing until that loop has it: to reach the
    /// pump of a running loop, use `local.pump()`.
    ///
    /// # Errors
    /// If the system refuses, as when the process has run out of descriptors.
    pub fn new() -> io::Result<Self> {
        let reactor = Rc::new(Reactor::new()?);
        let waker = Arc::new(mio::Waker::new(&reactor.registry, WAKER)?);
        Ok(Self {
            reactor,
            waker,
            next_work: Cell::new(NextWork::WhenWoken),
            #[cfg(unix)]
            signal_pipe: Default::default(),
        })
    }
}

impl Pump for IoPump {
    fn waker(&self) -> PumpWaker {
        let waker = Arc::clone(&self.waker);
        PumpWaker::new(move || waker.wake())
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        self.reactor.driver.get_or_init(|| driver);
    }

    fn detach(&self) {
        self.reactor.close();
    }
}

impl Wait for IoPump {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        self.reactor.wait(deadline)
    }

    fn poll(&self) -> io::Result<bool> {
        self.reactor.poll()
    }
}

impl Drop for IoPump {
    fn drop(&mut self) {
        // If the pump never had a loop, nothing has called `detach`.
        self.reactor.close();
    }
}

impl fmt::Debug for IoPump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IoPump").finish_non_exhaustive()
    }
}

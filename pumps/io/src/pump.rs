//! The pump, as the loop sees it.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;
use std::time::Instant;
use std::{fmt, io};

use message_loop::{Driver, NextWork, Pump, PumpWaker, Wait};

use crate::Reactor;

/// A pump that sleeps in epoll, kqueue or IOCP, and serves IO between tasks. It dereferences to its
/// [`Reactor`].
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
    /// When the loop has tasks to run, as it said at the end of the last [`turn`](Self::turn).
    pub(crate) next_work: Cell<NextWork>,
}

impl IoPump {
    /// Makes a pump for a loop on this thread. It serves nothing until that loop has it, and it
    /// refuses sources while the thread has another loop. There, use [`Reactor::current`].
    ///
    /// # Errors
    /// If the system refuses, as when the process has run out of descriptors.
    pub fn new() -> io::Result<Self> {
        Ok(Self { reactor: Reactor::new()?, next_work: Cell::new(NextWork::WhenWoken) })
    }
}

impl Deref for IoPump {
    type Target = Reactor;

    fn deref(&self) -> &Reactor {
        &self.reactor
    }
}

impl Pump for IoPump {
    fn waker(&self) -> PumpWaker {
        self.reactor.waker()
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        self.reactor.attach(driver);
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

//! A thread that waits for events, for a loop whose pump cannot.
//!
//! The loop lends it the poll whenever nothing is ready. The thread waits for one batch of events,
//! hands the poll back with them, and wakes the loop. It does no IO and runs no callback.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::task::Waker;
use std::thread::{self, JoinHandle};

use message_loop::PumpWaker;
use mio::{Events, Poll};

type Polling = (Poll, Events);

/// The reactor's place for its poll. It is empty while the thread has the poll.
pub(crate) type PollSlot = RefCell<Option<Polling>>;

pub(crate) struct PollThread {
    /// Dropping the sender ends the thread.
    running: Option<(SyncSender<Polling>, JoinHandle<()>)>,
    returned: Receiver<Polling>,
    /// The loop is waiting for the poll, and so needs no wake.
    is_recalled: Arc<AtomicBool>,
    interrupt: PumpWaker,
}

impl PollThread {
    /// `ready` wakes the loop, and `interrupt` the poll.
    pub(crate) fn spawn(ready: Waker, interrupt: PumpWaker) -> io::Result<Self> {
        let (lend, lent) = mpsc::sync_channel::<Polling>(1);
        let (give_back, returned) = mpsc::sync_channel(1);
        let is_recalled = Arc::new(AtomicBool::new(false));
        let recalled = Arc::clone(&is_recalled);
        let thread = thread::Builder::new().name("io-poll".into()).spawn(move || {
            for (mut poll, mut events) in lent {
                // The loop meets any other error itself, when it polls.
                let is_interrupted = |error: io::Error| error.kind() == io::ErrorKind::Interrupted;
                while poll.poll(&mut events, None).is_err_and(is_interrupted) {}
                let must_wake = !recalled.load(SeqCst);
                if give_back.send((poll, events)).is_ok() && must_wake {
                    ready.wake_by_ref();
                }
            }
        })?;
        Ok(Self { running: Some((lend, thread)), returned, is_recalled, interrupt })
    }

    pub(crate) fn lend(&self, slot: &PollSlot) {
        if let Some((poll, (lend, _))) = slot.take().zip(self.running.as_ref()) {
            self.is_recalled.store(false, SeqCst);
            lend.send(poll).expect("the thread lives as long as its sender");
        }
    }

    /// Gets the poll back. That takes a moment only if the thread has found no event.
    pub(crate) fn recall(&self, slot: &PollSlot) -> io::Result<()> {
        if slot.borrow().is_none() {
            let poll = self.returned.try_recv().or_else(|_| {
                self.interrupt()?;
                self.returned.recv().map_err(io::Error::other)
            })?;
            slot.replace(Some(poll));
        }
        Ok(())
    }

    fn interrupt(&self) -> io::Result<()> {
        self.is_recalled.store(true, SeqCst);
        self.interrupt.wake()
    }
}

impl Drop for PollThread {
    fn drop(&mut self) {
        let thread = self.running.take().map(|(_, thread)| thread);
        // A plug-in may be unloaded next, so its thread must be gone. But on Windows a loop that
        // is dropped as its own thread exits holds a lock that the other needs in order to exit.
        if self.interrupt().is_ok() && !cfg!(windows) {
            thread.map(JoinHandle::join);
        }
    }
}

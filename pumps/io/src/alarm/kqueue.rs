//! kqueue's own timeout, which counts in nanoseconds, and a timer in the queue for a host.

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, ptr};

use mio::{Registry, Token};
use rustix::event::kqueue::{Event, EventFilter, EventFlags, kevent};
use rustix::io::Errno;

use super::time_until;

pub(crate) struct Alarm {
    queue: OwnedFd,
    token: Token,
    set_for: Cell<Option<Instant>>,
}

impl Alarm {
    pub(crate) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        Ok(Self { queue: registry.as_fd().try_clone_to_owned()?, token, set_for: Cell::new(None) })
    }

    pub(crate) fn timeout_for(&self, deadline: Option<Instant>) -> io::Result<Option<Duration>> {
        Ok(deadline.map(time_until))
    }

    pub(crate) fn set(&self, deadline: Option<Instant>) -> io::Result<()> {
        if self.set_for.get() == deadline {
            return Ok(());
        }
        // If the part below a second is under one millisecond, rustix rounds the time down to whole
        // seconds, and the timer would expire early. Adding a millisecond avoids that.
        let timer = deadline.map(time_until).map(|left| {
            let is_cut = left.subsec_millis() == 0 && left.subsec_nanos() != 0;
            left + Duration::from_millis(is_cut.into())
        });
        let flags = if timer.is_some() {
            EventFlags::ADD | EventFlags::ONESHOT
        } else {
            EventFlags::DELETE
        };
        let token = ptr::without_provenance_mut(self.token.0);
        let change = Event::new(EventFilter::Timer { ident: 0, timer }, flags, token);
        let no_events: &mut [Event] = &mut [];
        // SAFETY: `kevent` needs the descriptors in a change to stay open, and a timer has none.
        #[allow(unsafe_code)]
        match unsafe { kevent(&self.queue, &[change], no_events, Some(Duration::ZERO)) } {
            Ok(_) | Err(Errno::NOENT) => self.set_for.set(deadline),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    pub(crate) fn note_expired(&self) {
        self.set_for.set(None);
    }
}

//! A timerfd, because epoll's own timeout counts in milliseconds.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Registry, Token};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::time_until;

/// A server pushes its earliest timeout back with every request. A timer that is further off than
/// this is not moved but left to expire early, which costs one wake-up and not a system call for
/// each request.
const FAR_OFF: Duration = Duration::from_secs(1);

pub(crate) struct Alarm {
    /// It need never be read: setting it clears its readiness, so epoll reports each expiry.
    timer: OwnedFd,
    set_for: Cell<Option<Instant>>,
}

impl Alarm {
    pub(crate) fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        registry.register(&mut SourceFd(&timer.as_raw_fd()), token, mio::Interest::READABLE)?;
        Ok(Self { timer, set_for: Cell::new(None) })
    }

    pub(crate) fn timeout_for(&self, deadline: Option<Instant>) -> io::Result<Option<Duration>> {
        match (self.set_for.get(), deadline) {
            (old, new) if old == new => {}
            (Some(old), Some(new)) if old < new && time_until(old) > FAR_OFF => {}
            (_, Some(new)) if time_until(new).is_zero() => return Ok(Some(Duration::ZERO)),
            _ => self.set(deadline)?,
        }
        Ok(None)
    }

    pub(crate) fn set(&self, deadline: Option<Instant>) -> io::Result<()> {
        if self.set_for.get() == deadline {
            return Ok(());
        }
        // A time of zero disarms the timer, so a deadline that has passed becomes one nanosecond.
        let left =
            deadline.map_or(Duration::ZERO, |at| time_until(at).max(Duration::from_nanos(1)));
        let it_value = left.try_into().map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)?;
        self.set_for.set(deadline);
        Ok(())
    }

    pub(crate) fn note_expired(&self) {
        self.set_for.set(None);
    }
}

//! One source's place in the poll, and what is known of its readiness.
//!
//! mio reports only changes. So a direction counts as ready from an event until an operation
//! finds that it is not, or until the source is re-armed. Whenever it does not count as ready,
//! an event is sure to come.

use std::any::TypeId;
use std::cell::Cell;
use std::io;
use std::rc::{Rc, Weak};

use mio::Token;
use mio::event::{Event, Source};
#[cfg(unix)]
use rustix::io::Errno;

use crate::reactor::{Reactor, Subscriber};
use crate::{Interest, Ready};

/// How epoll refuses a source that is always ready, such as a regular file.
#[cfg(unix)]
pub(crate) const ALWAYS_READY: Errno = Errno::PERM;

pub(crate) struct Registration {
    pub(crate) reactor: Rc<Reactor>,
    token: Cell<Option<Token>>,
    /// A source that the poll refuses, such as a regular file, is always ready.
    in_poll: Cell<bool>,
    ready: Cell<Ready>,
    /// A read that does not fill its buffer has emptied the source, which spares a system call.
    /// That holds for TCP on Linux, unless the peer sends urgent data, at which reads stop short.
    short_read_empties: Cell<bool>,
}

impl Registration {
    pub(crate) fn new<S: 'static>(reactor: &Reactor) -> Self {
        let is_tcp = TypeId::of::<S>() == TypeId::of::<mio::net::TcpStream>();
        Self {
            reactor: reactor.to_rc(),
            token: Cell::new(None),
            in_poll: Cell::new(false),
            ready: Cell::new(Ready::NONE),
            short_read_empties: Cell::new(cfg!(target_os = "linux") && is_tcp),
        }
    }

    pub(crate) fn register(
        &self,
        source: &mut dyn Source,
        mask: Ready,
        owner: Weak<dyn Subscriber>,
    ) -> io::Result<()> {
        let token = self.reactor.subscribe(owner)?;
        self.token.set(Some(token));
        match source.register(&self.reactor.registry, token, self.interest_for(mask)) {
            Ok(()) => self.in_poll.set(true),
            #[cfg(unix)]
            Err(error) if Errno::from_io_error(&error) == Some(ALWAYS_READY) => {
                self.ready.set(Ready::OPEN);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Has an event come when `duplicate`, another handle on the same socket, is readable.
    #[cfg(windows)]
    pub(crate) fn register_duplicate(&self, duplicate: &mut dyn Source) -> io::Result<()> {
        let Some(token) = self.token.get() else { return Ok(()) };
        duplicate.register(&self.reactor.registry, token, mio::Interest::READABLE)
    }

    /// Forgets the readiness, and has mio send a new event if the source is still ready. A source
    /// that is not in the poll stays ready. After an error the source counts as failed.
    pub(crate) fn rearm(&self, source: &mut dyn Source, mask: Ready) -> io::Result<()> {
        let Some(token) = self.token.get().filter(|_| self.in_poll.get()) else {
            self.ready.set(Ready::OPEN);
            return Ok(());
        };
        self.ready.set(Ready::NONE);
        let result = source.reregister(&self.reactor.registry, token, self.interest_for(mask));
        result.inspect_err(|_| self.ready.set(Ready::FAILED))
    }

    /// Call this before the source is closed. After that it cannot be deregistered, and it stays in
    /// the poll for as long as a duplicate of its descriptor is open.
    pub(crate) fn deregister(&self, source: &mut dyn Source) {
        if let Some(token) = self.token.take() {
            self.reactor.unsubscribe(token);
        }
        if self.in_poll.take()
            && let Err(error) = source.deregister(&self.reactor.registry)
        {
            tracing::warn!(%error, "could not deregister a source");
        }
    }

    fn interest_for(&self, mask: Ready) -> mio::Interest {
        #[cfg(target_os = "linux")]
        if self.short_read_empties.get() && mask.is_readable() {
            return mask.to_mio() | mio::Interest::PRIORITY;
        }
        mask.to_mio()
    }

    pub(crate) fn ready(&self) -> Ready {
        self.ready.get()
    }

    pub(crate) fn note(&self, event: &Event) {
        self.ready.set(self.ready.get().or(Ready::of(event)));
        if event.is_priority() {
            self.short_read_empties.set(false);
        }
    }

    /// Runs an operation in one direction. After `WouldBlock`, that direction counts as not ready.
    #[inline]
    pub(crate) fn attempt<T>(
        &self,
        direction: Interest,
        operation: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let round = self.reactor.round();
        let result = operation();
        let would_block = matches!(&result, Err(e) if e.kind() == io::ErrorKind::WouldBlock);
        // If the operation opened a nested run, that run may have fetched an event which is newer
        // than the `WouldBlock`. The event will not come again, so its readiness must be kept.
        if would_block && round == self.reactor.round() {
            self.forget(direction.mask());
        }
        result
    }

    /// Notes a read of `len` bytes into a buffer of `capacity`, which may show that the source is empty.
    #[inline]
    pub(crate) fn note_read(&self, len: usize, capacity: usize) {
        if self.short_read_empties.get() && 0 < len && len < capacity {
            // A hang-up or an error stays, since its event will not come again.
            self.forget(Ready::OPEN.within(Interest::Read.mask()));
        }
    }

    #[inline]
    fn forget(&self, mask: Ready) {
        if self.in_poll.get() {
            self.ready.set(self.ready.get().without(mask));
        }
    }
}

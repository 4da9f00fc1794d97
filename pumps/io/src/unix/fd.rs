//! Any descriptor as a source.

use std::any::Any;
use std::cell::Cell;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mio::event::Source;
use mio::{Registry, Token};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use super::access::Access;
use super::descriptor::{self, Descriptor};
use super::select::SelectThread;
use crate::Interest;

/// Makes a source of any descriptor, for a [watch](crate::Reactor::watch) or an
/// [`Async`](crate::Async).
///
/// It reads and writes the descriptor directly, past any buffer in `T`. A regular file, which
/// is what a redirected stdin may be, is always ready, and so is `/dev/null`.
///
/// ```no_run
/// use std::io::{Read, stdin};
/// use message_loop_io::{Fd, Interest, IoPump};
///
/// # let pump = IoPump::new()?;
/// let _input = pump.watch(Fd::shared(stdin()), Interest::Read, |mut watch, _ready| {
///     if let Ok(0) = watch.read(&mut [0; 4096]) {
///         watch.end();
///     }
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Fd<T> {
    inner: T,
    access: Access,
    is_owned: bool,
    select_thread: Option<SelectThread>,
}

impl<T: AsFd> Fd<T> {
    /// Takes a descriptor of your own, such as a child's pipe, and makes it non-blocking.
    ///
    /// # Errors
    /// If its mode cannot be set.
    pub fn new(inner: T) -> io::Result<Self>
    where
        T: Into<OwnedFd>,
    {
        fcntl_setfl(&inner, fcntl_getfl(&inner)? | OFlags::NONBLOCK)?;
        Ok(Self { inner, access: Access::Direct, is_owned: true, select_thread: None })
    }

    /// Takes a descriptor whose mode others rely on, such as stdin, and leaves the mode alone.
    /// A non-blocking stdin would break `println!` and the shell on the same terminal.
    ///
    /// Its `Read` and `Write` do not block on a socket or a terminal. On a pipe they ask the system
    /// first, and write at most 512 bytes at a time, so they block only if another user of that
    /// pipe gets in between.
    pub fn shared(inner: T) -> Self {
        let access = Access::keeping_mode(inner.as_fd());
        Self { inner, access, is_owned: false, select_thread: None }
    }

    /// The descriptor's owner.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// Gives the owner back, in whatever mode it now has.
    pub fn into_inner(self) -> T {
        self.inner
    }

    fn descriptor(&self) -> Descriptor<'_> {
        let select_thread = self.select_thread.as_ref();
        Descriptor { fd: self.as_fd(), is_owned: self.is_owned, select_thread }
    }

    fn rearm_after(&self, direction: Interest, result: io::Result<usize>) -> io::Result<usize> {
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.descriptor().rearm(direction);
        }
        result
    }
}

/// Gives the descriptor of a source that is an `Fd<T>`, for one `T`.
pub(crate) type Downcast = fn(&dyn Any) -> Option<Descriptor<'_>>;

thread_local! {
    /// Code that takes any source cannot ask whether it has an `Fd<T>` without naming `T`. So an
    /// `Fd` leaves the means to recognise its type here, as it is registered.
    static LAST_REGISTERED: Cell<Downcast> = const { Cell::new(|_| None) };
}

/// Recognises the source that this thread has just registered, if that is an [`Fd`].
pub(crate) fn downcast_for_last_registered() -> Downcast {
    LAST_REGISTERED.get()
}

impl<T: AsFd> AsFd for Fd<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

impl<T: AsFd + 'static> Source for Fd<T> {
    fn register(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: mio::Interest,
    ) -> io::Result<()> {
        LAST_REGISTERED.set(|source| source.downcast_ref().map(Self::descriptor));
        self.select_thread = descriptor::register(self.as_fd(), registry, token, interest)?;
        Ok(())
    }

    fn reregister(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: mio::Interest,
    ) -> io::Result<()> {
        self.descriptor().reregister(registry, token, interest)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        let result = self.descriptor().deregister(registry);
        self.select_thread = None;
        result
    }
}

impl<T: AsFd> Read for &Fd<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.rearm_after(Interest::Read, self.access.read(self.as_fd(), buffer))
    }
}

impl<T: AsFd> Write for &Fd<T> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.rearm_after(Interest::Write, self.access.write(self.as_fd(), data))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

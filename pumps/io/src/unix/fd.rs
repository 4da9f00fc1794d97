//! Any descriptor as a source.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use mio::event::Source;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl, fstat};

use crate::registration::ALWAYS_READY;

/// A pipe that is writable has room for `PIPE_BUF` bytes, which POSIX says is at least this many.
const MIN_PIPE_BUF: usize = 512;

/// Makes a source of any descriptor, for a [watch](crate::IoPump::watch) or an
/// [`Async`](crate::Async).
///
/// It reads and writes the descriptor directly, past any buffer in `T`. A regular file, which
/// is what a redirected stdin may be, is always ready. On Linux so is `/dev/null`.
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
    may_block: bool,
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
        Ok(Self { inner, may_block: false })
    }

    /// Takes a descriptor whose mode others rely on, such as stdin, and leaves the mode alone.
    /// A non-blocking stdin would break `println!` and the shell on the same terminal.
    ///
    /// To avoid blocking, `Read` and `Write` first ask the system whether it is ready, and write
    /// at most 512 bytes at a time. They can still block if another process gets in between.
    pub fn shared(inner: T) -> Self {
        Self { inner, may_block: true }
    }

    /// The descriptor's owner.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// Gives the owner back, in whatever mode it now has.
    pub fn into_inner(self) -> T {
        self.inner
    }

    fn ensure_ready(&self, direction: PollFlags) -> io::Result<()> {
        let at_once = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });
        if self.may_block && poll(&mut [PollFd::new(&self.inner, direction)], at_once)? == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(())
    }
}

impl<T: AsFd> AsFd for Fd<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

impl<T: AsFd> Source for Fd<T> {
    fn register(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        // kqueue would take a regular file, but never report its end. Refuse it as epoll does.
        let has_epoll = cfg!(any(target_os = "linux", target_os = "android"));
        if !has_epoll && FileType::from_raw_mode(fstat(&self.inner)?.st_mode).is_file() {
            return Err(ALWAYS_READY.into());
        }
        SourceFd(&self.as_fd().as_raw_fd()).register(registry, token, interest)
    }

    fn reregister(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        SourceFd(&self.as_fd().as_raw_fd()).reregister(registry, token, interest)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        SourceFd(&self.as_fd().as_raw_fd()).deregister(registry)
    }
}

impl<T: AsFd> Read for &Fd<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.ensure_ready(PollFlags::IN)?;
        Ok(rustix::io::read(&self.inner, buffer)?)
    }
}

impl<T: AsFd> Write for &Fd<T> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.ensure_ready(PollFlags::OUT)?;
        let len = if self.may_block { data.len().min(MIN_PIPE_BUF) } else { data.len() };
        Ok(rustix::io::write(&self.inner, &data[..len])?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

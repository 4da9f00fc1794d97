//! What can be done with the descriptor in an [`Fd`](super::Fd), whatever type owns it.

use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use mio::event::Source;
use mio::unix::SourceFd;
use mio::{Registry, Token};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, FdFlags, dup2, fcntl_setfd};
use rustix::net::{Shutdown, shutdown};

use super::access::{is_open_for, is_pty_master};
use super::select::SelectThread;
use crate::Interest;
use crate::registration::ALWAYS_READY;

pub(crate) struct Descriptor<'a> {
    pub(super) fd: BorrowedFd<'a>,
    /// Nothing else in the process uses this descriptor's number.
    pub(super) is_owned: bool,
    /// Takes the poll's place, for a descriptor that the poll cannot wait for.
    pub(super) select_thread: Option<&'a SelectThread>,
}

impl<'a> Descriptor<'a> {
    pub(crate) fn owned(fd: BorrowedFd<'a>) -> Self {
        Self { fd, is_owned: true, select_thread: None }
    }

    pub(crate) fn is_open_for(&self, direction: Interest) -> bool {
        is_open_for(self.fd, direction)
    }

    /// Makes sure that an event comes, after an operation has given `WouldBlock`.
    pub(crate) fn rearm(&self, direction: Interest) {
        self.select_thread.inspect(|thread| thread.arm(direction));
    }

    /// Gives whoever reads the other end its end of input. A pipe has to be closed for that, and is
    /// first given to `deregister`.
    pub(crate) fn close_writing(mut self, deregister: impl FnOnce(&mut Self)) -> io::Result<()> {
        let refuse = |why| Err(io::Error::new(ErrorKind::Unsupported, why));
        match FileType::from_raw_mode(fstat(self.fd)?.st_mode) {
            FileType::Socket => Ok(shutdown(self.fd, Shutdown::Write)?),
            _ if !self.is_open_for(Interest::Write) => Ok(()),
            FileType::Fifo if !self.is_owned => {
                refuse("a shared pipe cannot be closed: drop its owners, or use `Fd::new`")
            }
            FileType::Fifo if self.is_open_for(Interest::Read) => {
                refuse("a FIFO that is open both ways cannot be closed for writing alone: drop it")
            }
            FileType::Fifo => {
                let ended_pipe = io::pipe()?.0;
                deregister(&mut self);
                // The owner will close the number later, so it must stay in use until then.
                // SAFETY: the descriptor is open and ours alone, and this never closes its number.
                #[allow(unsafe_code)]
                let mut ours =
                    ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.fd.as_raw_fd()) });
                dup2(ended_pipe, &mut ours)?;
                Ok(fcntl_setfd(self.fd, FdFlags::CLOEXEC)?)
            }
            _ if is_pty_master(self.fd) => {
                refuse("a pseudo-terminal cannot be closed for writing alone: drop it")
            }
            // Nobody waits for the end of a file, or of what a terminal shows.
            _ => Ok(()),
        }
    }
}

/// Registers `fd` with the poll, or returns a thread that must do the poll's work for it.
pub(super) fn register(
    fd: BorrowedFd<'_>,
    registry: &Registry,
    token: Token,
    interest: mio::Interest,
) -> io::Result<Option<SelectThread>> {
    let with_poll = || SourceFd(&fd.as_raw_fd()).register(registry, token, interest).map(|()| None);
    let with_thread = || {
        let thread = SelectThread::spawn(fd, registry)?;
        thread.register(token, interest);
        Ok(Some(thread))
    };
    if cfg!(any(target_os = "linux", target_os = "android")) && !cfg!(test) {
        return with_poll();
    }
    let (stat, has_select) = (fstat(fd)?, cfg!(any(test, target_vendor = "apple")));
    match FileType::from_raw_mode(stat.st_mode) {
        // kqueue would take a regular file, but never report its end. Refuse it as epoll does.
        FileType::RegularFile => Err(ALWAYS_READY.into()),
        // A pipe with no name is on no device.
        FileType::Fifo if has_select && stat.st_dev != 0 => with_thread(),
        FileType::CharacterDevice if has_select => with_poll().or_else(|error| {
            if Errno::from_io_error(&error) == Some(Errno::INVAL) {
                with_thread()
            } else {
                Err(error)
            }
        }),
        _ => with_poll(),
    }
}

impl Source for Descriptor<'_> {
    fn register(&mut self, _: &Registry, _: Token, _: mio::Interest) -> io::Result<()> {
        Err(ErrorKind::AlreadyExists.into())
    }

    fn reregister(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: mio::Interest,
    ) -> io::Result<()> {
        match self.select_thread {
            Some(thread) => thread.register(token, interest),
            None => SourceFd(&self.fd.as_raw_fd()).reregister(registry, token, interest)?,
        }
        Ok(())
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        match self.select_thread {
            Some(thread) => thread.stop(),
            None => SourceFd(&self.fd.as_raw_fd()).deregister(registry)?,
        }
        Ok(())
    }
}

//! Reading and writing a descriptor without blocking, whatever its mode.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fcntl_getfl, fstat, open};
use rustix::net::sockopt::socket_type;
use rustix::net::{RecvFlags, SendFlags, SocketType, recv, send};
use rustix::termios::{isatty, ttyname};

use super::select;
use crate::Interest;

/// A pipe that is writable has room for `PIPE_BUF` bytes, which POSIX says is at least this many.
const MIN_PIPE_BUF: usize = 512;

const IS_APPLE: bool = cfg!(target_vendor = "apple");

#[derive(Debug)]
pub(super) enum Access {
    /// The descriptor is non-blocking, or is a file on a disk, which waits for no peer.
    Direct,
    /// Each call on a socket can ask not to wait.
    DontWait,
    /// The same terminal, opened again so as to have a mode of its own.
    Reopened(OwnedFd),
    /// The system is asked first, and a write is kept to what a writable descriptor must take.
    WhenReady { max_write: usize },
}

impl Access {
    /// For a descriptor that may be blocking, and must stay so.
    pub(super) fn keeping_mode(fd: BorrowedFd<'_>) -> Self {
        match fstat(fd).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            Ok(FileType::RegularFile) => Self::Direct,
            // Apple's systems wait for room in a stream, whatever the flags of the call.
            Ok(FileType::Socket) if !IS_APPLE || socket_type(fd) != Ok(SocketType::STREAM) => {
                Self::DontWait
            }
            // A terminal is writable as soon as it has room for one character.
            _ if isatty(fd) => reopen(fd).map_or(Self::WhenReady { max_write: 1 }, Self::Reopened),
            _ => Self::WhenReady { max_write: MIN_PIPE_BUF },
        }
    }

    pub(super) fn read(&self, fd: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(match self {
            Self::Direct => rustix::io::read(fd, buffer)?,
            Self::DontWait => recv(fd, buffer, RecvFlags::DONTWAIT)?.0,
            Self::Reopened(terminal) => rustix::io::read(terminal, buffer)?,
            Self::WhenReady { .. } => {
                ensure_ready(fd, Interest::Read)?;
                rustix::io::read(fd, buffer)?
            }
        })
    }

    pub(super) fn write(&self, fd: BorrowedFd<'_>, data: &[u8]) -> io::Result<usize> {
        Ok(match self {
            Self::Direct => rustix::io::write(fd, data)?,
            Self::DontWait => send(fd, data, SendFlags::DONTWAIT)?,
            Self::Reopened(terminal) => rustix::io::write(terminal, data)?,
            Self::WhenReady { max_write } => {
                ensure_ready(fd, Interest::Write)?;
                rustix::io::write(fd, &data[..data.len().min(*max_write)])?
            }
        })
    }
}

/// Whether `fd` was opened for `direction`. If not, it may never be reported ready for it.
pub(super) fn is_open_for(fd: BorrowedFd<'_>, direction: Interest) -> bool {
    let other_only = if direction == Interest::Read { OFlags::WRONLY } else { OFlags::RDONLY };
    fcntl_getfl(fd).map(|flags| flags & OFlags::RWMODE) != Ok(other_only)
}

/// Whether `fd` is the side of a pseudo-terminal that a terminal emulator holds.
pub(super) fn is_pty_master(fd: BorrowedFd<'_>) -> bool {
    #[cfg(any(
        target_os = "linux",
        target_os = "android",
        target_os = "freebsd",
        target_vendor = "apple"
    ))]
    return rustix::pty::ptsname(fd, Vec::new()).is_ok();
    // Where there is no way to tell, the safe answer is that any terminal may be.
    #[allow(unreachable_code)]
    isatty(fd)
}

fn reopen(terminal: BorrowedFd<'_>) -> Option<OwnedFd> {
    // Opening these names, or a master's, may give another terminal.
    const ALIASES: [&[u8]; 3] = [b"/dev/tty", b"/dev/tty0", b"/dev/console"];
    let name = ttyname(terminal, Vec::new()).ok()?;
    if ALIASES.contains(&name.to_bytes()) || is_pty_master(terminal) {
        return None;
    }
    let directions = fcntl_getfl(terminal).ok()? & OFlags::RWMODE;
    open(name, directions | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).ok()
}

/// Gives `WouldBlock` if an operation in `direction` would wait.
pub(crate) fn ensure_ready(fd: BorrowedFd<'_>, direction: Interest) -> io::Result<()> {
    let at_once = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });
    let is_ready = if IS_APPLE {
        select::wait([Some((fd, direction))], at_once)? == [true]
    } else {
        let flags = if direction == Interest::Read { PollFlags::IN } else { PollFlags::OUT };
        poll(&mut [PollFd::new(&fd, flags)], at_once)? > 0
    };
    // In a direction that is not open, the operation fails at once.
    if is_ready || !is_open_for(fd, direction) {
        return Ok(());
    }
    Err(io::ErrorKind::WouldBlock.into())
}

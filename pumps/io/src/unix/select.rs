//! Descriptors that only `select` can wait for.
//!
//! On Apple's systems neither kqueue nor `poll` reports that a named FIFO's other end has closed,
//! and both refuse some devices, such as `/dev/tty`. So a thread waits for each of those.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};

use mio::unix::SourceFd;
use mio::{Registry, Token};
use rustix::event::{
    FdSetElement, FdSetIter, Timespec, fd_set_insert, fd_set_num_elements, select,
};

use crate::Interest;

const DIRECTIONS: [Interest; 2] = [Interest::Read, Interest::Write];

/// Waits until one of `entries` is ready in its direction, and tells which are.
pub(super) fn wait<const N: usize>(
    entries: [Option<(BorrowedFd<'_>, Interest)>; N],
    timeout: Option<&Timespec>,
) -> io::Result<[bool; N]> {
    let entries = entries.map(|entry| entry.map(|(fd, direction)| (fd.as_raw_fd(), direction)));
    let bound = entries.iter().flatten().map(|(fd, _)| fd + 1).max().unwrap_or(0);
    let mut sets = DIRECTIONS.map(|_| vec![FdSetElement::default(); fd_set_num_elements(N, bound)]);
    for &(fd, direction) in entries.iter().flatten() {
        fd_set_insert(&mut sets[index(direction)], fd);
    }
    let [reading, writing] = &mut sets;
    // SAFETY: the sets hold only descriptors that are borrowed for this call.
    #[allow(unsafe_code)]
    unsafe { select(bound, Some(reading), Some(writing), None, timeout) }?;
    let is_set = |(fd, direction)| FdSetIter::new(&sets[index(direction)]).any(|it| it == fd);
    Ok(entries.map(|entry| entry.is_some_and(is_set)))
}

fn index(direction: Interest) -> usize {
    usize::from(direction == Interest::Write)
}

/// Sends a poll one event for a descriptor each time that it is [armed](Self::arm) and ready.
#[derive(Debug)]
pub(super) struct SelectThread {
    request: Arc<Request>,
    /// A byte makes the thread read `request` again, and the end of the stream stops it.
    control: UnixStream,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Request {
    token: AtomicUsize,
    is_armed: [AtomicBool; 2],
}

impl SelectThread {
    pub(super) fn spawn(fd: BorrowedFd<'_>, registry: &Registry) -> io::Result<Self> {
        let (control, controlled) = UnixStream::pair()?;
        control.set_nonblocking(true)?;
        let (readable, mut writable) = UnixStream::pair()?;
        writable.write_all(&[0])?;
        let request = Arc::<Request>::default();
        let waiter = Waiter {
            fd: fd.try_clone_to_owned()?,
            request: Arc::clone(&request),
            control: controlled,
            registry: registry.try_clone()?,
            always_ready: [readable, writable],
        };
        let thread = thread::Builder::new().name("select".into()).spawn(move || waiter.run())?;
        Ok(Self { request, control, thread: Some(thread) })
    }

    pub(super) fn register(&self, token: Token, interest: mio::Interest) {
        self.request.token.store(token.0, SeqCst);
        self.request.is_armed[index(Interest::Read)].store(interest.is_readable(), SeqCst);
        self.request.is_armed[index(Interest::Write)].store(interest.is_writable(), SeqCst);
        self.wake();
    }

    pub(super) fn arm(&self, direction: Interest) {
        if !self.request.is_armed[index(direction)].swap(true, SeqCst) {
            self.wake();
        }
    }

    fn wake(&self) {
        // If the socket is full, the thread has a wake to come.
        _ = (&self.control).write(&[0]);
    }

    /// Has the thread close its duplicate of the descriptor, and exit.
    pub(super) fn stop(&self) {
        _ = self.control.shutdown(Shutdown::Write);
    }
}

impl Drop for SelectThread {
    fn drop(&mut self) {
        self.stop();
        self.thread.take().map(JoinHandle::join);
    }
}

/// The thread's side.
struct Waiter {
    fd: OwnedFd,
    request: Arc<Request>,
    control: UnixStream,
    registry: Registry,
    /// A socket for each direction that is always ready for it. Registering one makes an event.
    always_ready: [UnixStream; 2],
}

impl Waiter {
    fn run(self) {
        loop {
            match self.wait_once() {
                Ok(true) => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(false) => break,
                Err(error) => break tracing::error!(%error, "could not wait for a descriptor"),
            }
        }
        DIRECTIONS.into_iter().for_each(|direction| self.withdraw(direction));
    }

    /// Returns false once it is told to stop.
    fn wait_once(&self) -> io::Result<bool> {
        let is_armed = |direction| &self.request.is_armed[index(direction)];
        let [read, write] =
            DIRECTIONS.map(|it| is_armed(it).load(SeqCst).then_some((self.fd.as_fd(), it)));
        let control = Some((self.control.as_fd(), Interest::Read));
        let [is_woken, ready @ ..] = wait([control, read, write], None)?;
        for direction in DIRECTIONS {
            if ready[index(direction)] && is_armed(direction).swap(false, SeqCst) {
                self.withdraw(direction);
                let socket = self.always_ready[index(direction)].as_raw_fd();
                let token = Token(self.request.token.load(SeqCst));
                self.registry.register(&mut SourceFd(&socket), token, direction.mask().to_mio())?;
            }
        }
        Ok(!is_woken || (&self.control).read(&mut [0; 64])? > 0)
    }

    fn withdraw(&self, direction: Interest) {
        // This fails if there has been no event yet.
        _ = self
            .registry
            .deregister(&mut SourceFd(&self.always_ready[index(direction)].as_raw_fd()));
    }
}

/// A test build waits for named FIFOs in this way on every system.
#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::OpenOptionsExt;
    use std::time::Duration;

    use futures_lite::future::zip;
    use futures_lite::{AsyncReadExt, AsyncWriteExt};
    use message_loop::{MessageLoop, timeout};

    use crate::{Async, Fd, IoPump};

    #[test]
    fn a_named_fifo_carries_more_than_it_holds_and_then_ends() {
        let (main, folder) = (MessageLoop::with_pump(IoPump::new().unwrap()), tempfile::tempdir());
        let path = folder.as_ref().unwrap().path().join("fifo");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        let [mut reader, mut writer] = [false, true].map(|is_writer| {
            let mut options = File::options();
            options.read(!is_writer).write(is_writer).custom_flags(libc::O_NONBLOCK);
            Async::new(main.pump(), Fd::new(options.open(&path).unwrap()).unwrap()).unwrap()
        });
        assert!(format!("{reader:?}").contains("SelectThread"));

        let (data, mut received) = (vec![7; 1 << 20], 0);
        let send = async { writer.write_all(&data).await.and(writer.close().await) };
        let receive = async {
            // A raw read, of which the `Fd` knows nothing.
            let read = |fd: &Fd<File>| Ok(rustix::io::read(fd, &mut [0; 4096])?);
            while let len @ 1.. = reader.read_with(read).await? {
                received += len;
            }
            reader.read(&mut [0]).await
        };
        let both = timeout(Duration::from_secs(60), zip(send, receive));
        let (sent, at_end) = main.local_runner().block_on(both).unwrap().unwrap();
        assert_eq!(sent.and(at_end).unwrap(), 0);
        assert_eq!(received, data.len());
    }
}

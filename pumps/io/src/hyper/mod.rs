//! What hyper 1 needs of a runtime. `examples/http_server.rs` is a whole server. The feature
//! `hyper-client` adds a `Connector` for hyper-util's pooled client.

#[cfg(feature = "hyper-client")]
mod connection;
#[cfg(feature = "hyper-client")]
mod connector;

use std::any::type_name;
use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_io::{AsyncRead, AsyncWrite};
use hyper::rt::{self, ReadBufCursor};
use message_loop::{JoinHandle, LocalRunner, PostError, TaskRunner, sleep, sleep_until};

#[cfg(feature = "hyper-client")]
pub use self::{connection::Connection, connector::Connector};
use crate::{Async, net};

/// Runs hyper's background futures, such as HTTP/2 streams, on a loop. They need not be `Send`.
#[derive(Clone, Debug)]
pub struct Executor(LocalRunner);

impl Executor {
    /// Spawns on the loop of `runner`.
    pub fn new(runner: &LocalRunner) -> Self {
        Self(runner.clone())
    }
}

impl<F: Future + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        warn_if_refused(self.0.spawn_local(future));
    }
}

/// Like [`Executor`], but is `Send` itself, as hyper-util's client requires. So must its futures be.
///
/// ```
/// let io = message_loop::Thread::spawn("io")?;
/// let executor = message_loop_io::hyper::SendExecutor::new(&io.task_runner());
/// hyper::rt::Executor::execute(&executor, async { println!("on the IO thread") });
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SendExecutor(TaskRunner);

impl SendExecutor {
    /// Spawns on the loop of `runner`.
    pub fn new(runner: &TaskRunner) -> Self {
        Self(runner.clone())
    }
}

impl<F: Future<Output: Send> + Send + 'static> rt::Executor<F> for SendExecutor {
    fn execute(&self, future: F) {
        warn_if_refused(self.0.spawn(future));
    }
}

fn warn_if_refused<T>(spawned: Result<JoinHandle<T>, PostError>) {
    if let Err(error) = spawned {
        tracing::warn!(%error, "dropped one of hyper's futures");
    }
}

/// Gives hyper the clock and the timers of the loop on which it is used, mock time included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timer;

impl rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Sleep(sleep(duration)))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Sleep(sleep_until(deadline)))
    }

    fn now(&self) -> Instant {
        LocalRunner::current().map_or_else(Instant::now, |runner| runner.now())
    }
}

struct Sleep(message_loop::Sleep);

impl rt::Sleep for Sleep {}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(context)
    }
}

/// Gives hyper any `futures-io` stream: an [`Async`], or TLS on top of one.
#[derive(Debug)]
pub struct Io<T>(pub T);

const SCRATCH_LEN: usize = 64 * 1024;

thread_local! {
    /// hyper's buffers are uninitialised, and `futures-io` cannot read into that. Copying what
    /// was read costs less than zeroing a whole buffer for each attempt.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl<T: AsyncRead + Unpin> rt::Read for Io<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        scratch.resize(SCRATCH_LEN, 0);
        let room = &mut scratch[..buffer.remaining().min(SCRATCH_LEN)];
        let poll = Pin::new(&mut self.0).poll_read(context, room);
        let poll = poll.map_ok(|len| buffer.put_slice(&room[..len]));
        // This fails only in a thread-local's destructor, where a panic would abort the process.
        _ = SCRATCH.try_with(|kept| kept.set(scratch));
        poll
    }
}

impl<T: AsyncWrite + Unpin> rt::Write for Io<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, data)
    }

    /// `futures-io` cannot tell, and a stream without vectored writes would send a message's head
    /// and body apart, which makes TCP wait between them. So only our own sockets claim them. For
    /// any other stream hyper joins the parts, which costs a copy.
    fn is_write_vectored(&self) -> bool {
        let sockets = [
            type_name::<Async<net::TcpStream>>(),
            #[cfg(unix)]
            type_name::<Async<net::UnixStream>>(),
            #[cfg(feature = "hyper-client")]
            type_name::<Connection>(),
        ];
        // By name, since a `T` that borrows has no `TypeId`.
        sockets.contains(&type_name::<T>().trim_start_matches('&').trim_start_matches("mut "))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(context)
    }
}

//! A TCP stream that is `Send`, as hyper-util's client requires.
//!
//! Whichever thread polls the stream reads and writes the socket itself. A future on the loop only
//! passes the socket's events on, as wakes.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use atomic_waker::AtomicWaker;
use futures_io::{AsyncRead, AsyncWrite};
use message_loop::LocalRunner;
use mio::event::Source;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use crate::budget::Budget;
use crate::cancel_on_drop::CancelOnDrop;
use crate::{Async, Reactor};

/// A TCP stream from a [`Connector`](super::Connector). It works on any thread, for as long as the
/// connector's loop runs.
#[derive(Debug)]
pub struct Connection {
    shared: Arc<Shared>,
    budgets: [Budget; 2],
    _relay: CancelOnDrop<()>,
}

// The indices of the two directions.
const READ: usize = 0;
const WRITE: usize = 1;

#[derive(Debug)]
struct Shared {
    /// The loop takes the lock only to register and deregister.
    stream: Mutex<TcpStream>,
    wakers: [AtomicWaker; 2],
    relay_has_ended: AtomicBool,
}

impl Shared {
    fn stream(&self) -> MutexGuard<'_, TcpStream> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    pub(super) fn new(io: &LocalRunner, reactor: &Reactor, stream: TcpStream) -> io::Result<Self> {
        let (wakers, relay_has_ended) = Default::default();
        let shared = Arc::new(Shared { stream: Mutex::new(stream), wakers, relay_has_ended });
        let source = Async::new(reactor, Relayed(Arc::clone(&shared)))?;
        let relay = io.spawn_local(relay(source)).map_err(io::Error::other)?;
        Ok(Self { shared, budgets: Default::default(), _relay: CancelOnDrop::new(relay) })
    }

    fn poll_with(
        &mut self,
        direction: usize,
        context: &mut Context<'_>,
        operation: impl FnOnce(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let shared = &self.shared;
        self.budgets[direction].poll(context, |context| {
            // The waker goes first, so that an event which follows the `WouldBlock` finds it.
            shared.wakers[direction].register(context.waker());
            if shared.relay_has_ended.load(SeqCst) {
                return Poll::Ready(Err(io::Error::other("the connection's loop is gone")));
            }
            match operation(&shared.stream()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
                result => Poll::Ready(result),
            }
        })
    }
}

async fn relay(source: Async<Relayed>) {
    // The woken side goes on until it meets `WouldBlock` itself, after which a new event comes.
    let wake = |direction: usize, source: &Relayed| {
        source.0.wakers[direction].wake();
        Err::<(), _>(ErrorKind::WouldBlock.into())
    };
    let mut reads = pin!(source.read_with(|source| wake(READ, source)));
    let mut writes = pin!(source.write_with(|source| wake(WRITE, source)));
    // These end only if the loop is gone.
    _ = poll_fn(|context| match reads.as_mut().poll(context) {
        Poll::Pending => writes.as_mut().poll(context),
        ended => ended,
    })
    .await;
}

/// The loop's side of the stream.
struct Relayed(Arc<Shared>);

impl Source for Relayed {
    fn register(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        self.0.stream().register(registry, token, interest)
    }

    fn reregister(
        &mut self,
        registry: &Registry,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        self.0.stream().reregister(registry, token, interest)
    }

    fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
        self.0.stream().deregister(registry)
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        self.0.relay_has_ended.store(true, SeqCst);
        self.0.wakers.iter().for_each(AtomicWaker::wake);
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_with(READ, context, |mut stream| stream.read(buffer))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_with(WRITE, context, |mut stream| stream.write(data))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_with(WRITE, context, |mut stream| stream.write_vectored(data))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(crate::stream::unless_peer_is_gone(
            self.shared.stream().shutdown(Shutdown::Write),
        ))
    }
}

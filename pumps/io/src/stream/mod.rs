//! Sources as futures and streams.

mod connect;
mod kind;
mod net;
mod waiters;

use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::io::{self, IoSlice, Read, Write};
use std::panic::Location;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_io::{AsyncRead, AsyncWrite};
use mio::event::Source;

use self::kind::Kind;
#[cfg(feature = "hyper-client")]
pub(crate) use self::kind::unless_peer_is_gone;
use self::waiters::Waiters;
use crate::Interest;
use crate::reactor::{Origin, Reactor};
use crate::registration::Registration;

/// A socket, a pipe or any other non-blocking source, for the futures of any loop.
///
/// It is registered once, and remembers its readiness, so an operation costs only its own system
/// call. A source that is always ready still lets the rest of the loop run. Both `Async` and
/// `&Async` are `AsyncRead` and `AsyncWrite`, so one future can read while another writes.
/// Once the loop is gone, every operation fails.
///
/// ```
/// use futures_lite::{AsyncReadExt, AsyncWriteExt};
/// use message_loop::MessageLoop;
/// use message_loop_io::{Async, IoPump, net::TcpListener};
///
/// let main = MessageLoop::with_pump(IoPump::new()?);
/// let listener = Async::new(main.pump(), TcpListener::bind("127.0.0.1:0".parse()?)?)?;
/// let text = main.local_runner().block_on(async {
///     let mut client = Async::connect(main.pump(), listener.get_ref().local_addr()?).await?;
///     client.write_all(b"hello").await?;
///     client.close().await?;
///
///     let (mut server, _peer) = listener.accept().await?;
///     let mut text = String::new();
///     server.read_to_string(&mut text).await.map(|_| text)
/// })??;
/// assert_eq!(text, "hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Async<S: Source> {
    /// `None` only during `into_inner` and `drop`.
    source: Option<S>,
    kind: Kind<S>,
    waiters: Rc<Waiters>,
    /// After a listener's `accept` has failed, when the next may try again.
    back_off_until: Cell<Option<Instant>>,
}

impl<S: Source + 'static> Async<S> {
    /// Registers `source` with `reactor`, which may be given as an [`IoPump`](crate::IoPump).
    ///
    /// # Errors
    /// If the system refuses the source, or the loop is gone.
    #[track_caller]
    pub fn new(reactor: &Reactor, source: S) -> io::Result<Self> {
        Self::register(reactor, source, Location::caller())
    }

    fn register(reactor: &Reactor, source: S, origin: Origin) -> io::Result<Self> {
        let waiters = Waiters::new(Registration::new::<S>(reactor), origin);
        let mut this =
            Self { source: None, kind: Kind::new(), waiters, back_off_until: Cell::new(None) };
        let (source, owner) = (this.source.insert(source), Rc::downgrade(&this.waiters));
        this.waiters.registration.register(source, Interest::ReadWrite.mask(), owner)?;
        #[cfg(unix)]
        this.recognise_descriptor();
        Ok(this)
    }
}

impl<S: Source> Async<S> {
    /// The source, for its addresses and options.
    pub fn get_ref(&self) -> &S {
        self.source.as_ref().expect("only `into_inner` takes it")
    }

    /// Deregisters the source and gives it back, perhaps for another loop.
    pub fn into_inner(mut self) -> S {
        self.take_source().expect("only `into_inner` takes it")
    }

    /// Calls `operation` whenever the source is readable, until it gives something other than
    /// `WouldBlock`. Any number of these may wait at once, and dropping one loses nothing.
    ///
    /// ```no_run
    /// # async fn peek(stream: &message_loop_io::Async<message_loop_io::net::TcpStream>) -> std::io::Result<()> {
    /// let mut first = [0];
    /// stream.read_with(|stream| stream.peek(&mut first)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of `operation`, or if the loop is gone.
    pub async fn read_with<T>(&self, operation: impl FnMut(&S) -> io::Result<T>) -> io::Result<T> {
        self.when_ready(Interest::Read, self.rearming(Interest::Read, operation)).await
    }

    /// Like [`read_with`](Self::read_with), whenever the source is writable.
    ///
    /// # Errors
    /// As for `read_with`.
    pub async fn write_with<T>(&self, operation: impl FnMut(&S) -> io::Result<T>) -> io::Result<T> {
        self.when_ready(Interest::Write, self.rearming(Interest::Write, operation)).await
    }

    fn when_ready<T>(
        &self,
        direction: Interest,
        mut operation: impl FnMut(&S) -> io::Result<T>,
    ) -> impl Future<Output = io::Result<T>> {
        let slot = self.waiters.new_slot(direction);
        poll_fn(move |context| {
            let poll = self.waiters.attempt(direction, || operation(self.get_ref()));
            if poll.is_pending() {
                slot.set(context.waker());
            }
            poll
        })
    }

    #[inline]
    fn poll_with<T>(
        &self,
        direction: Interest,
        context: &Context<'_>,
        mut operation: impl FnMut(&S) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let poll = self.waiters.attempt(direction, || operation(self.get_ref()));
        if poll.is_pending() {
            self.waiters.set_last_poller(direction, context.waker());
        }
        poll
    }

    fn take_source(&mut self) -> Option<S> {
        let mut source = self.source.take()?;
        self.waiters.registration.deregister(&mut source);
        Some(source)
    }
}

impl<S: Source> Drop for Async<S> {
    fn drop(&mut self) {
        self.take_source();
    }
}

impl<S: Source + fmt::Debug> fmt::Debug for Async<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Async").field(self.get_ref()).finish()
    }
}

/// Joins slices that are small together. On a socket a plain write is `send`, which takes a
/// shorter way through the kernel than `writev`.
fn write_slices(mut sink: impl Write, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    const SMALL: usize = 1024;
    let len = slices.iter().fold(0, |len: usize, slice| len.saturating_add(slice.len()));
    if len > SMALL {
        return sink.write_vectored(slices);
    }
    let mut joined = [0; SMALL];
    let len = (&mut joined[..]).write_vectored(slices)?;
    sink.write(&joined[..len])
}

macro_rules! impl_streams {
    ($($stream:ty),*) => {$(
        /// If several tasks poll one stream, only the last is woken, as the trait specifies.
        impl<S: Source> AsyncRead for $stream
        where
            for<'a> &'a S: Read,
        {
            fn poll_read(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffer: &mut [u8],
            ) -> Poll<io::Result<usize>> {
                if buffer.is_empty() {
                    return Poll::Ready(Ok(0));
                }
                let poll = self.poll_with(Interest::Read, context, |mut it| it.read(buffer));
                if let Poll::Ready(Ok(len)) = poll {
                    self.waiters.registration.note_read(len, buffer.len());
                }
                poll
            }
        }

        /// Closing gives the peer its end of input: it shuts down the writing half of a socket, and
        /// closes a pipe. For a file or a terminal it only flushes. Where only a drop could end the
        /// input, it fails with `Unsupported`: for a shared pipe, a pipe that is
        /// open both ways, the master of a pseudo-terminal, and a source type of your own.
        impl<S: Source + 'static> AsyncWrite for $stream
        where
            for<'a> &'a S: Write,
        {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                data: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.poll_with(Interest::Write, context, |mut it| it.write(data))
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                data: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.poll_with(Interest::Write, context, |it| write_slices(it, data))
            }

            fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                // Most sources have no buffer, and must not wait for room to flush nothing.
                match self.get_ref().flush() {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        self.poll_with(Interest::Write, context, |mut it| it.flush())
                    }
                    result => Poll::Ready(result),
                }
            }

            fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                std::task::ready!(self.as_mut().poll_flush(context))?;
                Poll::Ready(self.close_writing())
            }
        }
    )*};
}

impl_streams!(Async<S>, &Async<S>);

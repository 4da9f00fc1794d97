//! Connecting a stream socket.

use std::fmt::Debug;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::panic::Location;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use message_loop::{Sleep, sleep};
use mio::net::TcpStream;

use super::Async;
use crate::error::about;
use crate::reactor::{Origin, Reactor};
use crate::run_blocking;

/// How long an address has to itself before the next is tried too. RFC 8305 recommends this value.
const HEAD_START: Duration = Duration::from_millis(250);

impl Async<TcpStream> {
    /// Starts to connect to `address`. The future completes once the peer has answered.
    ///
    /// # Errors
    /// If the connection is refused or fails, or the loop is gone.
    #[track_caller]
    pub fn connect(
        reactor: &Reactor,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<Self>> + use<> {
        connect_tcp(reactor, address, Location::caller())
    }

    /// Looks up `host` on another thread, and connects to the first of its addresses that answers.
    ///
    /// `host` has a port, as in `"localhost:80"` or `(name, 80)`. Its addresses are tried in order,
    /// with IPv6 and IPv4 taking turns. Each attempt starts when one has failed, or 250 ms after the
    /// one before, so an address that never answers costs no more than that.
    ///
    /// ```
    /// use message_loop::MessageLoop;
    /// use message_loop_io::{Async, IoPump};
    ///
    /// # let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// # let port = listener.local_addr()?.port();
    /// let main = MessageLoop::with_pump(IoPump::new()?);
    /// let connect = Async::connect_host(main.pump(), ("localhost", port));
    /// let stream = main.local_runner().block_on(connect)??;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the lookup fails, or every address does. The error names the host, and its source is the
    /// failure of the first address that was refused, or else of the last.
    #[track_caller]
    pub fn connect_host<H: ToSocketAddrs + Debug + Send + 'static>(
        reactor: &Reactor,
        host: H,
    ) -> impl Future<Output = io::Result<Self>> + use<H> {
        let (reactor, origin) = (reactor.to_rc(), Location::caller());
        let subject = format!("cannot connect to {host:?}");
        let connect = async move {
            let addresses = run_blocking(move || host.to_socket_addrs().map(alternate)).await??;
            first_to_succeed(addresses.into_iter().map(|it| connect_tcp(&reactor, it, origin)))
                .await
        };
        async move { connect.await.map_err(|error| about(subject, error)) }
    }
}

fn connect_tcp(
    reactor: &Reactor,
    address: SocketAddr,
    origin: Origin,
) -> impl Future<Output = io::Result<Async<TcpStream>>> + use<> {
    let stream = TcpStream::connect(address).and_then(|it| Async::register(reactor, it, origin));
    async move {
        let stream = stream?;
        stream.write_with(connection_result).await?;
        Ok(stream)
    }
}

fn connection_result(stream: &TcpStream) -> io::Result<()> {
    if let Some(error) = stream.take_error()? {
        return Err(error);
    }
    match stream.peer_addr() {
        Err(error) if error.kind() == ErrorKind::NotConnected => Err(ErrorKind::WouldBlock.into()),
        result => result.map(drop),
    }
}

/// Keeps the order within each family, and makes the families take turns.
fn alternate(addresses: impl Iterator<Item = SocketAddr>) -> Vec<SocketAddr> {
    let mut counts = [0_usize; 2];
    let rank = |address: SocketAddr| {
        let count = &mut counts[usize::from(address.is_ipv6())];
        *count += 1;
        (*count, address)
    };
    let mut ranked: Vec<_> = addresses.map(rank).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

async fn first_to_succeed<T>(
    mut attempts: impl ExactSizeIterator<Item = impl Future<Output = io::Result<T>>>,
) -> io::Result<T> {
    let (mut running, mut head_start) = (Vec::new(), None::<Sleep>);
    let mut failure = None::<io::Error>;
    poll_fn(|context| {
        loop {
            let mut index = 0;
            while let Some(attempt) = running.get_mut(index) {
                match Future::poll(Pin::as_mut(attempt), context) {
                    Poll::Ready(Ok(connected)) => return Poll::Ready(Ok(connected)),
                    Poll::Ready(Err(error)) => {
                        // A refusal tells more than that this machine lacks IPv6, say.
                        failure.take_if(|it| it.kind() != ErrorKind::ConnectionRefused);
                        failure.get_or_insert(error);
                        drop(running.remove(index));
                        head_start = None;
                    }
                    Poll::Pending => index += 1,
                }
            }
            if head_start.as_mut().is_some_and(|it| Pin::new(it).poll(context).is_pending()) {
                return Poll::Pending;
            }
            match attempts.next() {
                Some(attempt) => running.push(Box::pin(attempt)),
                None if running.is_empty() => {
                    let no_address = || io::Error::new(ErrorKind::NotFound, "it has no address");
                    return Poll::Ready(Err(failure.take().unwrap_or_else(no_address)));
                }
                None => return Poll::Pending,
            }
            head_start = (attempts.len() > 0).then(|| sleep(HEAD_START));
        }
    })
    .await
}

#[cfg(unix)]
impl Async<mio::net::UnixStream> {
    /// Connects to the Unix socket at `path`. If the listener's backlog is full, on Linux it waits
    /// for room, as a blocking connect does.
    ///
    /// ```
    /// use message_loop::MessageLoop;
    /// use message_loop_io::{Async, IoPump};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("socket");
    /// # let _listener = std::os::unix::net::UnixListener::bind(&path)?;
    /// let main = MessageLoop::with_pump(IoPump::new()?);
    /// let stream = main.local_runner().block_on(Async::connect_unix(main.pump(), &path))??;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If nothing listens there, or the loop is gone. The error names the path.
    #[track_caller]
    pub fn connect_unix<P: AsRef<std::path::Path>>(
        reactor: &Reactor,
        path: P,
    ) -> impl Future<Output = io::Result<Self>> + use<P> {
        const MAX_PAUSE: Duration = Duration::from_millis(50);

        let (reactor, origin) = (reactor.to_rc(), Location::caller());
        let subject = format!("cannot connect to {}", path.as_ref().display());
        let connect = async move {
            let mut pause = Duration::from_millis(1);
            loop {
                reactor.ensure_open()?;
                match mio::net::UnixStream::connect(&path) {
                    // The backlog is full, and no event will tell when it has room.
                    Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(pause).await,
                    // Unlike a TCP socket, it is connected at once.
                    result => break Self::register(&reactor, result?, origin),
                }
                pause = MAX_PAUSE.min(2 * pause);
            }
        };
        async move { connect.await.map_err(|error| about(subject, error)) }
    }
}

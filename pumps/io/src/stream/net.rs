//! What each kind of socket adds to [`Async`].

use std::any::Any;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::panic::Location;
use std::time::Duration;

use message_loop::{LocalRunner, sleep_until};
use mio::event::Source;
use mio::net::{TcpListener, TcpStream, UdpSocket};
#[cfg(unix)]
use mio::net::{UnixListener, UnixStream};

use super::Async;
use crate::IoPump;

/// A listener that is out of descriptors stays ready, so trying again at once would spin.
const ACCEPT_BACK_OFF: Duration = Duration::from_millis(50);

impl<L: Source> Async<L> {
    async fn accept_with<S: Source + 'static, A>(
        &self,
        accept: impl Fn(&L) -> io::Result<(S, A)>,
    ) -> io::Result<(Async<S>, A)> {
        let reactor = &self.waiters.registration.reactor;
        let now = || LocalRunner::current().map(|runner| runner.now());
        if let Some(deadline) = self.back_off_until.get()
            && now() < Some(deadline)
        {
            reactor.ensure_open()?;
            sleep_until(deadline).await;
        }
        let accepted = loop {
            match self.read_with(&accept).await {
                // That client disconnected before it was accepted. The next may be fine.
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                accepted => break accepted,
            }
        };
        let result = accepted.and_then(|(stream, peer)| {
            Ok((Async::register(reactor, stream, self.waiters.origin)?, peer))
        });
        self.back_off_until
            .set(result.is_err().then(now).flatten().map(|now| now + ACCEPT_BACK_OFF));
        result
    }
}

impl Async<TcpListener> {
    /// Waits for a connection.
    ///
    /// # Errors
    /// As when the process is out of descriptors. The listener stays usable, and accepts
    /// nothing for 50 ms, so a loop that logs the error and tries again does not spin.
    pub async fn accept(&self) -> io::Result<(Async<TcpStream>, SocketAddr)> {
        self.accept_with(TcpListener::accept).await
    }
}

#[cfg(unix)]
impl Async<UnixListener> {
    /// Waits for a connection.
    ///
    /// # Errors
    /// As for TCP, with the same pause after an error.
    pub async fn accept(&self) -> io::Result<(Async<UnixStream>, std::os::unix::net::SocketAddr)> {
        self.accept_with(UnixListener::accept).await
    }
}

impl Async<TcpStream> {
    /// Starts to connect to `address`. The future completes once the peer has answered.
    ///
    /// # Errors
    /// If the connection is refused or fails, or the loop is gone.
    #[track_caller]
    pub fn connect(
        pump: &IoPump,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<Self>> + use<> {
        let origin = Location::caller();
        let stream = TcpStream::connect(address)
            .and_then(|stream| Self::register(&pump.reactor, stream, origin));
        async move {
            let stream = stream?;
            stream.write_with(|stream| stream.try_io(|| connection_result(stream))).await?;
            Ok(stream)
        }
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

impl Async<UdpSocket> {
    /// Waits for a datagram, and gives its length and its sender.
    ///
    /// # Errors
    /// As for [`UdpSocket::recv_from`], or if the loop is gone.
    pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.read_with(|socket| socket.recv_from(buffer)).await
    }

    /// Sends a datagram, once there is room for it.
    ///
    /// # Errors
    /// As for [`UdpSocket::send_to`], or if the loop is gone.
    pub async fn send_to(&self, data: &[u8], target: SocketAddr) -> io::Result<usize> {
        self.write_with(|socket| socket.send_to(data, target)).await
    }
}

/// Tells the peer of a stream socket that nothing more will be written.
pub(super) fn shut_down_writing(source: &dyn Any) -> io::Result<()> {
    let result = source.downcast_ref().map(|it: &TcpStream| it.shutdown(Shutdown::Write));
    #[cfg(unix)]
    let result = result
        .or_else(|| source.downcast_ref().map(|it: &UnixStream| it.shutdown(Shutdown::Write)));
    match result {
        // If the peer has gone, there is nobody to tell.
        Some(Err(error)) if error.kind() != ErrorKind::NotConnected => Err(error),
        _ => Ok(()),
    }
}

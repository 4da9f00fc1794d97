//! What each kind of socket adds to [`Async`].

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use message_loop::{LocalRunner, sleep_until};
use mio::event::Source;
use mio::net::{TcpListener, TcpStream, UdpSocket};
#[cfg(unix)]
use mio::net::{UnixListener, UnixStream};

use super::Async;
use crate::Interest;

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
            match self.when_ready(Interest::Read, &accept).await {
                Err(error) if concerns_one_client(&error) => {}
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

/// Whether a client was lost before it was accepted, so that the next may be fine. Windows calls
/// that a reset, and Linux passes on the network's errors.
fn concerns_one_client(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionAborted, ConnectionReset, HostUnreachable, NetworkUnreachable};
    matches!(
        error.kind(),
        ConnectionAborted | ConnectionReset | HostUnreachable | NetworkUnreachable
    )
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

#[test]
fn a_client_that_has_gone_is_skipped_with_no_pause() {
    let main = message_loop::MessageLoop::with_pump(crate::IoPump::new().unwrap());
    let listener = TcpListener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let listener = Async::new(main.pump(), listener).unwrap();
    // `ECONNABORTED`, and `WSAECONNRESET` or its like. Linux and Wine give neither on demand.
    let codes =
        std::cell::RefCell::new(vec![ErrorKind::ConnectionAborted, ErrorKind::ConnectionReset]);
    let accept = listener.accept_with(|listener| match codes.borrow_mut().pop() {
        Some(kind) => Err(kind.into()),
        None => listener.accept(),
    });
    main.local_runner().block_on(accept).unwrap().unwrap();
    assert_eq!(listener.back_off_until.get(), None);
}

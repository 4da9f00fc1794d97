//! Connecting by host name, and to a Unix socket.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::mpsc;

use futures_lite::future::zip;
use message_loop_io::Async;

use crate::support::*;

/// A name whose lookup blocks until it is sent its addresses.
#[derive(Debug)]
struct Host(mpsc::Receiver<Vec<SocketAddr>>);

impl ToSocketAddrs for Host {
    type Iter = std::vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        self.0.recv_timeout(TIMEOUT).map(Vec::into_iter).map_err(io::Error::other)
    }
}

/// The loop itself answers the lookup, which it could not do if that blocked it.
fn peer_among(main: &Io, addresses: &[SocketAddr]) -> io::Result<SocketAddr> {
    let (answer, host) = mpsc::channel();
    let connect = Async::connect_host(main.pump(), Host(host));
    block_on(zip(connect, async { answer.send(addresses.into()).unwrap() }))
        .0?
        .get_ref()
        .peer_addr()
}

fn listening() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(any_port()).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

#[test]
fn a_host_is_found_by_its_name_or_its_number() {
    let (main, (_listener, address)) = (io_loop(), listening());
    for host in [format!("localhost:{}", address.port()), address.to_string()] {
        let stream = block_on(Async::connect_host(main.pump(), host)).unwrap();
        assert_eq!(stream.get_ref().peer_addr().unwrap(), address);
    }
    let error = block_on(Async::connect_host(main.pump(), "localhost")).unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("localhost"));
}

#[test]
fn each_address_is_tried_in_order_until_one_answers() {
    let (main, (_ours, peer), [(_a, first), (_b, second)]) =
        (io_loop(), pair(), [(); 2].map(|()| listening()));
    let refusing = peer.peer_addr().unwrap();
    assert_eq!(peer_among(&main, &[refusing, refusing, first, second]).unwrap(), first);

    let error = peer_among(&main, &[refusing, refusing]).unwrap_err();
    assert!(error.kind() == ErrorKind::ConnectionRefused && system_code(&error).is_some());
    assert_eq!(peer_among(&main, &[]).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
#[cfg(target_os = "linux")]
fn an_address_that_never_answers_does_not_hold_up_the_next() {
    let (main, (full, silent), (_listener, address)) = (io_loop(), listening(), listening());
    // Linux ignores a client while the backlog is full, for minutes.
    rustix::net::listen(&full, 0).unwrap();
    let _in_the_backlog = std::net::TcpStream::connect(silent).unwrap();
    assert_eq!(peer_among(&main, &[silent, silent, address]).unwrap(), address);
}

#[test]
#[cfg(unix)]
fn a_unix_socket_that_is_missing_is_named() {
    let (main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    let error = block_on(Async::connect_unix(main.pump(), folder.path().join("gone"))).unwrap_err();
    assert!(error.to_string().contains("gone") && system_code(&error) == Some(libc::ENOENT));
}

#[test]
#[cfg(target_os = "linux")]
fn a_unix_connect_waits_for_room_in_the_backlog() {
    let (main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    let path = folder.path().join("socket");
    let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let _in_the_backlog = block_on(Async::connect_unix(main.pump(), &path)).unwrap();
    let mut second = Box::pin(Async::connect_unix(main.pump(), &path));
    assert!(block_on(futures_lite::future::poll_once(&mut second)).is_none());
    listener.accept().unwrap();
    block_on(second).unwrap();
}

use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures_lite::future::zip;
use futures_lite::{AsyncReadExt, AsyncWriteExt, FutureExt, io};
use message_loop_io::Async;
use message_loop_io::net::{TcpListener, UdpSocket};

use crate::support::*;

/// More than the buffers of a socket or a pipe hold.
pub fn much_data() -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(40_000)
}

#[test]
fn tcp_carries_much_data_both_ways_at_once_and_closes_by_halves() {
    let (main, data) = (io_loop(), much_data());
    let listener = Async::new(main.pump(), TcpListener::bind(any_port()).unwrap()).unwrap();
    let address = listener.get_ref().local_addr().unwrap();
    let echo = main.local_runner().spawn_local(async move {
        let (stream, _) = listener.accept().await.unwrap();
        io::copy(&stream, &stream).await.unwrap()
    });
    let mut echoed = Vec::new();
    block_on(async {
        let stream = Async::connect(main.pump(), address).await.unwrap();
        let send = async {
            (&stream).write_all(&data).await.unwrap();
            (&stream).close().await.unwrap();
        };
        zip(send, (&stream).read_to_end(&mut echoed)).await.1.unwrap();
        assert_eq!(echo.unwrap().await, Ok(data.len() as u64));
    });
    assert!(echoed == data);
}

#[test]
fn a_vectored_write_keeps_its_slices_in_order() {
    let (main, (ours, mut peer), data) = (io_loop(), pair(), much_data());
    let mut stream = Async::new(main.pump(), ours).unwrap();
    for len in [2, 1024, 1025] {
        let slices = [&data[..1], &[], &data[1..len]].map(std::io::IoSlice::new);
        assert_eq!(block_on(stream.write_vectored(&slices)).unwrap(), len);
        let mut received = vec![0; len];
        std::io::Read::read_exact(&mut peer, &mut received).unwrap();
        assert_eq!(received, data[..len]);
    }
}

#[test]
fn a_refused_connection_is_an_error() {
    let (main, (_ours, peer)) = (io_loop(), pair());
    let result = block_on(Async::connect(main.pump(), peer.peer_addr().unwrap()));
    assert_eq!(result.unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn every_future_that_waits_on_one_socket_gets_a_datagram() {
    let main = io_loop();
    let [receiver, sender] = [(); 2].map(|()| {
        std::rc::Rc::new(Async::new(main.pump(), UdpSocket::bind(any_port()).unwrap()).unwrap())
    });
    let waiting = [(); 3].map(|()| {
        let socket = receiver.clone();
        let receive = async move { socket.recv_from(&mut [0; 64]).await.unwrap().0 };
        main.local_runner().spawn_local(receive).unwrap()
    });
    run_a_while();
    let mut lens = block_on(async {
        for data in ["", "a", "bc"] {
            sender
                .send_to(data.as_bytes(), receiver.get_ref().local_addr().unwrap())
                .await
                .unwrap();
        }
        let [a, b, c] = waiting;
        [a.await, b.await, c.await].map(Result::unwrap)
    });
    lens.sort_unstable();
    assert_eq!(lens, [0, 1, 2]);
}

#[test]
fn a_dropped_future_leaves_no_waker_behind() {
    struct Nobody;

    impl Wake for Nobody {
        fn wake(self: Arc<Self>) {
            panic!("its future is gone");
        }
    }

    let (main, (ours, _peer), nobody) = (io_loop(), pair(), Arc::new(Nobody));
    let stream = Async::new(main.pump(), ours).unwrap();
    let mut read = Box::pin(stream.read_with(|stream| stream.peek(&mut [0])));
    assert!(read.poll(&mut Context::from_waker(&Waker::from(nobody.clone()))).is_pending());
    assert_eq!(Arc::strong_count(&nobody), 2);
    drop(read);
    assert_eq!(Arc::strong_count(&nobody), 1);
}

#[test]
fn a_stream_fails_once_its_loop_is_gone() {
    let (main, (ours, _peer)) = (io_loop(), pair());
    let mut stream = Async::new(main.pump(), ours).unwrap();
    drop(main);
    let error = futures_lite::future::block_on(stream.read(&mut [0])).unwrap_err();
    assert!(error.to_string().contains("loop is gone"));
}

#[test]
fn a_stream_can_be_given_back_and_used_again() {
    let (main, (ours, mut peer)) = (io_loop(), pair_holding(b"a"));
    let (mut stream, mut text) = (Async::new(main.pump(), ours).unwrap(), [0; 2]);
    block_on(stream.read_exact(&mut text[..1])).unwrap();
    let mut stream = Async::new(main.pump(), stream.into_inner()).unwrap();
    peer.write_all(b"b").unwrap();
    block_on(stream.read_exact(&mut text[1..])).unwrap();
    assert_eq!(&text, b"ab");
}

#[test]
#[cfg(feature = "hyper")]
fn hyper_gets_the_executor_and_the_timers_of_the_loop() {
    use hyper::rt::{Executor as _, Timer as _};
    use message_loop_io::hyper::{Executor, Timer};

    let (main, calls) = (io_loop(), Count::default());
    let (count, start) = (calls.clone(), Timer.now());
    Executor::new(&main.local_runner()).execute(async move {
        Timer.sleep(2 * MS).await;
        Timer.sleep_until(Timer.now() + 3 * MS).await;
        count.add();
    });
    run_to(&calls, 1);
    assert!(start.elapsed() >= 5 * MS);
}

#[test]
#[cfg(target_os = "linux")]
fn the_pause_after_a_failed_accept_ends_even_if_accepts_are_dropped() {
    use rustix::net::{AddressFamily, SocketType, bind, listen, socket};

    let main = io_loop();
    // A socket that is not listening yet gives one error, as running out of descriptors would.
    let fd = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&fd, &any_port()).unwrap();
    let listener = std::net::TcpListener::from(fd);
    listener.set_nonblocking(true).unwrap();
    let listener = Async::new(main.pump(), TcpListener::from_std(listener)).unwrap();
    block_on(listener.accept()).unwrap_err();

    listen(listener.get_ref(), 8).unwrap();
    let _client = std::net::TcpStream::connect(listener.get_ref().local_addr().unwrap()).unwrap();
    let accepts = |_| {
        run_a_while();
        block_on(futures_lite::future::poll_once(listener.accept())).is_some()
    };
    assert!((0..100).any(accepts), "the pause never ends");
}

/// Windows sends no further event unless mio hears of each `WouldBlock`.
#[test]
fn an_operation_that_goes_straight_to_the_system_is_woken_every_time() {
    use std::io::Read;

    use message_loop_io::mio::event::Source;
    use socket2::SockRef;

    fn receive_thrice<S: Source>(socket: &Async<S>, mut send: impl FnMut())
    where
        for<'a> SockRef<'a>: From<&'a S>,
    {
        for _ in 0..3 {
            let read = socket.read_with(|socket| (&*SockRef::from(socket)).read(&mut [0; 8]));
            assert_eq!(block_on(zip(read, async { send() })).0.unwrap(), 1);
        }
    }

    let (main, (ours, mut peer)) = (io_loop(), pair());
    let stream = Async::new(main.pump(), ours).unwrap();
    receive_thrice(&stream, || peer.write_all(b"x").unwrap());
    let socket = Async::new(main.pump(), UdpSocket::bind(any_port()).unwrap()).unwrap();
    let (sender, address) = (std::net::UdpSocket::bind(any_port()), socket.get_ref().local_addr());
    let (sender, address) = (sender.unwrap(), address.unwrap());
    receive_thrice(&socket, || _ = sender.send_to(b"x", address).unwrap());
    let listener = Async::new(main.pump(), TcpListener::bind(any_port()).unwrap()).unwrap();
    for _ in 0..3 {
        let connect = async { std::net::TcpStream::connect(listener.get_ref().local_addr()?) };
        let (accepted, client) =
            block_on(zip(listener.read_with(|it| SockRef::from(it).accept()), connect));
        accepted.and(client).unwrap();
    }

    let data = much_data();
    let reader = std::thread::spawn(move || std::io::copy(&mut peer, &mut std::io::sink()));
    let mut rest = &data[..];
    while !rest.is_empty() {
        let write = stream.write_with(|it| SockRef::from(it).send(&rest[..rest.len().min(65_536)]));
        rest = &rest[block_on(write).unwrap()..];
    }
    drop(stream);
    assert_eq!(reader.join().unwrap().unwrap(), data.len() as u64);
}

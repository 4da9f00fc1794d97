//! Many of one thing cost no more, each, than few.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Instant;

use futures_lite::FutureExt;
use message_loop::RunLoop;
use message_loop_io::net::UdpSocket;
use message_loop_io::{Async, Interest};

use crate::support::*;

/// How often futures are polled, for each datagram, while `waiting` of them get one each.
fn polls_per_datagram(waiting: usize) -> usize {
    let (main, polls, received) = (io_loop(), Count::default(), Count::default());
    let socket = Rc::new(Async::new(main.pump(), UdpSocket::bind(any_port()).unwrap()).unwrap());
    for _ in 0..waiting {
        let (socket, polls, received) = (socket.clone(), polls.clone(), received.clone());
        let receive = async move {
            let mut buffer = [0];
            let mut datagram = pin!(socket.recv_from(&mut buffer));
            poll_fn(|context| (polls.add(), datagram.as_mut().poll(context)).1).await.unwrap();
            received.add();
        };
        main.local_runner().spawn_local(receive).unwrap();
    }
    run_to(&polls, waiting);
    let sender = std::net::UdpSocket::bind(any_port()).unwrap();
    for sent in 1..=waiting {
        sender.send_to(b"x", socket.get_ref().local_addr().unwrap()).unwrap();
        run_to(&received, sent);
        RunLoop::new().run_until_idle().unwrap();
    }
    polls.get() / waiting
}

#[test]
fn a_datagram_does_not_wake_every_future_that_waits_on_its_socket() {
    let polls = polls_per_datagram(500);
    assert!(polls < 100, "{polls} polls for each datagram");
}

#[test]
fn futures_that_are_woken_and_never_polled_hold_up_no_other() {
    let (main, (ours, _peer)) = (io_loop(), pair_holding(b"x"));
    let stream = Async::new(main.pump(), ours).unwrap();
    let peek = || Box::pin(stream.read_with(|stream| stream.peek(&mut [0])));
    let mut stalled: Vec<_> = (0..1_000).map(|_| peek()).collect();
    let context = &mut Context::from_waker(Waker::noop());
    assert!(stalled.iter_mut().all(|peek| peek.poll(context).is_pending()));
    assert_eq!(block_on(peek()).unwrap(), 1);
}

/// Nothing outside the pump can count its steps. So there are enough watches that a step for each
/// pair of them would take far longer than the timeout.
#[test]
fn one_source_takes_very_many_watches_and_calls_them_in_order() {
    const MANY: usize = 200_000;
    let (main, (ours, _peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let (first, start) = (main.pump().watch(ours, Interest::Read, |_, _| {}), Instant::now());
    let watch = |index| {
        assert!(start.elapsed() < TIMEOUT, "only {index} watches were made");
        let count = calls.clone();
        first.as_ref().unwrap().also(Interest::Read, move |watch, _| {
            assert_eq!(count.add(), index);
            if index % 2 == 0 { watch.end() } else { watch.pause() }
        })
    };
    let watches: Vec<_> = (1..=MANY).map(|index| watch(index).unwrap()).collect();
    run_to(&calls, MANY);
    for watch in watches {
        drop(watch);
        assert!(start.elapsed() < 3 * TIMEOUT);
    }
}

#[test]
#[cfg(unix)]
fn a_signal_watch_allocates_no_more_beside_many_others() {
    let main = io_loop();
    let watch = || main.pump().watch_signals(&[message_loop_io::signal::SIGURG], drop).unwrap();
    let bytes_beside = |others| {
        let _others: Vec<_> = (0..others).map(|_| watch()).collect();
        allocation_counter::measure(|| (0..100).for_each(|_| drop(watch()))).bytes_total
    };
    let (beside_few, beside_many) = (bytes_beside(100), bytes_beside(400));
    assert!(beside_many < beside_few * 3 / 2, "{beside_few} bytes, then {beside_many}");
}

//! Which reactor a thread has, and what it costs there.

use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use message_loop::{HostLoop, MessageLoop, NextWork};
use message_loop_io::Interest::Read as READ;
use message_loop_io::{Async, IoPump, Reactor};

use crate::support::*;

#[test]
fn the_current_reactor_is_the_io_pumps_own() {
    let main = io_loop();
    assert!(std::ptr::eq::<Reactor>(&*Reactor::current().unwrap(), &**main.pump()));
}

#[test]
fn each_loop_of_a_thread_has_one_reactor_and_a_thread_without_a_loop_none() {
    let mut earlier = Vec::new();
    for _ in 0..2 {
        assert!(Reactor::current().unwrap_err().to_string().contains("no loop"));
        let _main = MessageLoop::new();
        let reactor = Reactor::current().unwrap();
        assert!(Rc::ptr_eq(&reactor, &Reactor::current().unwrap()));
        assert!(Async::new(&reactor, Quiet).is_ok());
        assert!(earlier.iter().all(|old: &Rc<_>| Async::new(old, Quiet).is_err()));
        earlier.push(reactor);
    }
}

#[test]
fn a_second_pump_refuses_sources() {
    let (_main, second) = (io_loop(), IoPump::new().unwrap());
    let watch = second.watch(pair().0, READ, |_, _| {}).map(drop);
    for refusal in [watch, Async::new(&second, pair().0).map(drop)] {
        assert!(refusal.unwrap_err().to_string().contains("Reactor::current"));
    }
}

#[test]
fn a_host_is_woken_for_an_event_and_not_before() {
    let (wakes, thread) = (Arc::new(AtomicUsize::new(0)), std::thread::current());
    let count = Arc::clone(&wakes);
    let host = HostLoop::new(move || (count.fetch_add(1, SeqCst), thread.unpark()).1);
    let ((ours, mut peer), calls) = (pair(), Count::default());
    let _watch = Reactor::current().unwrap().watch_once(ours, READ, calls.callback()).unwrap();
    assert_eq!(host.run_for(MS).unwrap(), NextWork::WhenWoken);
    std::thread::sleep(30 * MS);
    assert_eq!(wakes.load(SeqCst), 0);

    peer.write_all(b"x").unwrap();
    while wakes.load(SeqCst) == 0 {
        std::thread::park();
    }
    while host.run_for(MS).unwrap() == NextWork::Now {}
    assert_eq!(calls.get(), 1);
    drop(host);
    if cfg!(unix) {
        assert_eq!(Arc::strong_count(&wakes), 1);
    }
}

#[test]
fn a_watch_is_a_reader_and_a_writer_before_its_source_is_known() {
    let (main, (ours, _peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let count = calls.clone();
    let echo = move |watch: &message_loop_io::Watch<_>, _| {
        let (mut reader, mut writer) = (std::io::Read::take(watch, 1), watch);
        assert_eq!(std::io::copy(&mut reader, &mut writer).unwrap(), 1);
        count.add();
    };
    let _watch = main.pump().watch_once(ours, READ, echo).unwrap();
    run_to(&calls, 1);
}

#[test]
fn a_thread_names_where_the_panicking_watch_was_made() {
    let io = message_loop::Thread::spawn_with_pump("io", IoPump::new).unwrap();
    let (ours, peer) = pair_holding(b"x");
    let line = line!() + 2;
    let started = io.typed_runner().post_task(|local| {
        local.pump().watch(ours, READ, |_, _| panic!("on purpose")).unwrap().detach();
    });
    started.unwrap();
    assert_closed(peer);
    let origin = message_loop::TaskPanic::from(io.stop().unwrap_err()).origin();
    assert_eq!((origin.file(), origin.line()), (file!(), line));
}

#[test]
fn a_pump_that_never_had_a_loop_closes_its_sources() {
    let (ours, peer) = pair();
    IoPump::new().unwrap().watch(ours, READ, |_, _| {}).unwrap().detach();
    assert_closed(peer);
}

//! Whatever has ended gives its memory back while the loop lives on.

use std::task::{Context, Waker};

use futures_lite::FutureExt;
use message_loop::RunLoop;
use message_loop_io::{Async, Interest};

use crate::support::*;

const MANY: usize = 20_000;

/// Asserts that this thread's heap is about as large after `burst` as before. What `burst` returns
/// stays alive meanwhile.
#[track_caller]
fn assert_given_back<T>(burst: impl FnOnce() -> T) {
    let mut survivor = None;
    let heap = allocation_counter::measure(|| {
        survivor = Some(burst());
        RunLoop::new().run_until_idle().unwrap();
    });
    assert!(heap.bytes_current < 16 * 1024, "{} bytes were kept", heap.bytes_current);
}

#[test]
fn sources_give_their_memory_back_although_the_newest_stays() {
    let main = io_loop();
    assert_given_back(|| {
        let watch = |_| main.pump().watch(Quiet, Interest::Read, |_, _| {}).unwrap();
        let stream = |_| Async::new(main.pump(), Quiet).unwrap();
        let mut all: Vec<_> = (0..MANY).map(|index| (watch(index), stream(index))).collect();
        all.pop()
    });
}

#[test]
fn one_sources_watches_give_their_memory_back_whether_they_fired_or_not() {
    let (main, (ours, _peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let first = main.pump().watch_once(ours, Interest::Read, |_, _| {}).unwrap();
    assert_given_back(|| {
        for _ in 0..MANY {
            let count = calls.clone();
            first.also(Interest::Read, move |it, _| (count.add(), it.end()).1).unwrap().detach();
        }
        run_to(&calls, MANY);
    });
    assert_given_back(|| {
        let all: Vec<_> = (0..MANY).map(|_| first.also(Interest::Read, |_, _| {})).collect();
        main.pump().turn(Some(TIMEOUT)).unwrap();
        drop(all);
    });
}

#[test]
fn one_streams_futures_give_their_memory_back_although_the_newest_stays() {
    let main = io_loop();
    let stream = Async::new(main.pump(), Quiet).unwrap();
    assert_given_back(|| {
        let mut all: Vec<_> = (0..MANY).map(|_| Box::pin(stream.read_with(|_| Ok(())))).collect();
        let context = &mut Context::from_waker(Waker::noop());
        assert!(all.iter_mut().all(|read| read.poll(context).is_pending()));
        all.pop()
    });
}

#[test]
#[cfg(unix)]
fn signal_watches_give_their_memory_back_although_the_newest_stays() {
    let (main, signals) = (io_loop(), [message_loop_io::signal::SIGURG]);
    let _first = main.pump().watch_signals(&signals, drop).unwrap();
    assert_given_back(|| {
        let watch = |_| main.pump().watch_signals(&signals, drop).unwrap();
        (0..400).map(watch).collect::<Vec<_>>().pop()
    });
}

#[test]
#[cfg(unix)]
fn detached_children_give_their_memory_back() {
    let (main, exits) = (io_loop(), Count::default());
    assert_given_back(|| {
        for _ in 0..200 {
            let (child, count) = (std::process::Command::new("true").spawn(), exits.clone());
            main.pump().watch_child(child.unwrap(), move |_| _ = count.add()).unwrap().detach();
        }
        run_to(&exits, 200);
    });
}

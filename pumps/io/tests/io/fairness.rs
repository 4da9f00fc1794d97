use std::io::{Read, Write};

use message_loop::LocalRunner;
use message_loop_io::{Async, Interest};

use crate::support::*;

/// Returns once a task, a timer and another socket have each had several turns.
fn assert_all_get_through(main: &Io) {
    let (local, (ours, mut peer), laps) = (main.local_runner(), pair(), Count::default());
    peer.set_nodelay(true).unwrap();
    let timer = std::rc::Rc::new(local.timer(move |_| peer.write_all(b"x").unwrap()));
    timer.start(MS);
    let count = laps.clone();
    let _watch = main.pump().watch(ours, Interest::Read, move |mut watch, _| {
        watch.read_exact(&mut [0]).unwrap();
        count.add();
        let timer = timer.clone();
        local.post_task(move || timer.start(MS)).unwrap();
    });
    run_to(&laps, 5);
}

#[test]
fn a_flood_of_tasks_starves_no_socket() {
    fn flood() {
        _ = LocalRunner::current().map(|local| local.post_task(flood));
    }
    let main = io_loop();
    (0..1_000).for_each(|_| flood());
    assert_all_get_through(&main);
}

#[test]
fn a_watch_that_is_always_ready_starves_nothing() {
    let (main, (ours, _peer), calls) = (io_loop(), pair_holding(b"x"), Count::default());
    let _watch = main.pump().watch(ours, Interest::Read, calls.callback()).unwrap();
    assert_all_get_through(&main);
    assert!(calls.get() >= 5);
}

#[test]
fn a_future_on_sources_that_are_always_ready_starves_nothing() {
    let (main, calls) = (io_loop(), Count::default());
    let [(one, _peer), (other, _other_peer)] = [(); 2].map(|()| pair_holding(b"x"));
    let [one, other] = [one, other].map(|stream| Async::new(main.pump(), stream).unwrap());
    let count = calls.clone();
    let greedy = main.local_runner().spawn_local(async move {
        loop {
            let [one, other] = [&one, &other].map(|it| it.read_with(|it| it.peek(&mut [0])));
            futures_lite::future::or(one, other).await.unwrap();
            count.add();
        }
    });
    greedy.unwrap();
    assert_all_get_through(&main);
    run_to(&calls, calls.get() + 1_000);
}

#[test]
fn slow_callbacks_let_tasks_in_before_their_batch_is_done() {
    let (main, calls) = (io_loop(), Count::default());
    let (seen_by_task, seen) = shared(Vec::new());
    let _watches = [(); 10].map(|()| {
        let ((ours, peer), count, seen) = (pair_holding(b"x"), calls.clone(), seen.clone());
        let local = main.local_runner();
        let watch = main.pump().watch_once(ours, Interest::Read, move |_, _| {
            std::thread::sleep(2 * MS);
            count.add();
            local.post_task(move || seen.borrow_mut().push(count.get())).unwrap();
        });
        (watch.unwrap(), peer)
    });
    run_to(&calls, 10);
    assert_eq!(seen_by_task.borrow()[0], 1);
}

//! `sleep` and `timeout`.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use message_loop::{LoopOptions, TimedOut, sleep, sleep_until, timeout};

use crate::common::*;
use crate::stuck;

#[test]
fn a_sleep_counts_from_when_it_was_made_and_ends_on_its_deadline() {
    on_each_pump(|t| {
        let (stamp, start, early) = (t.stamp("woke"), t.clock.now(), sleep(ms(15)));
        let future = async move {
            for nap in [sleep(Duration::ZERO), sleep(ms(10)), early, sleep_until(start + ms(40))] {
                nap.await;
                stamp();
            }
            sleep_until(start).await;
            stamp();
            sleep(Duration::MAX).await;
            stamp();
        };
        t.local.spawn_local(future).unwrap();
        t.clock.fast_forward(HOUR);
        t.log.expect(&["woke at 0", "woke at 10", "woke at 15", "woke at 40", "woke at 40"]);
    });
}

#[test]
fn on_real_time_no_sleep_is_short() {
    let test = |t: &Rig| {
        for micros in (0..2000).step_by(100) {
            let (start, delay) = (Instant::now(), Duration::from_micros(micros));
            t.local.block_on(sleep(delay)).unwrap();
            assert!(start.elapsed() >= delay);
        }
    };
    on_each_pump_with(PATIENCE, |_| LoopOptions::new(), test);
}

#[test]
fn a_sleep_has_one_task_with_its_caller_as_origin_and_takes_it_along_when_dropped() {
    on_each_pump(|t| {
        let (mut nap, line) = (sleep(HOUR), line!());
        for _ in 0..3 {
            assert!(Pin::new(&mut nap).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        t.settle();
        assert_eq!(pending_lines(), [line]);
        let mut other = sleep(HOUR);
        assert!(Pin::new(&mut other).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        drop(other);
        assert_eq!(pending_lines(), [line]);
        // From another thread, a task takes it back.
        elsewhere(|| drop(nap));
        t.settle();
        assert_eq!(pending_lines(), []);
    });
}

#[test]
fn a_sleep_wakes_whoever_polled_it_last_on_any_thread() {
    on_each_pump(|t| {
        let (worker, stamp, mut nap) = (t.worker(), t.stamp("woke"), sleep(ms(10)));
        assert!(Pin::new(&mut nap).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let future = async move {
            nap.await;
            stamp();
        };
        worker.runner.spawn(future).unwrap();
        t.pass(20);
        t.log.expect(&["woke at 10"]);
    });
}

#[test]
fn a_sleep_uses_the_loop_that_awaits_it_wherever_it_was_made() {
    on_each_pump(|t| {
        let (worker, deadline) = (t.worker(), t.clock.now() + ms(10));
        let (here, nowhere) = (sleep(ms(10)), elsewhere(|| sleep_until(deadline)));
        t.drop_loop();
        for nap in [here, nowhere] {
            let stamp = t.stamp("woke");
            let future = async move {
                nap.await;
                stamp();
            };
            worker.runner.spawn(future).unwrap();
        }
        t.pass(20);
        t.log.expect(&["woke at 10", "woke at 10"]);
    });
}

#[test]
fn a_timeout_fires_while_the_thread_that_made_it_is_blocked() {
    let worker = message_loop::Thread::spawn("worker").unwrap();
    let wait = || {
        let start = Instant::now();
        let limited = worker.task_runner().spawn(timeout(ms(5), pending::<()>()));
        assert_eq!(limited.unwrap().wait_timeout(PATIENCE), Ok(Err(TimedOut)));
        assert!(start.elapsed() >= ms(5));
    };
    wait();
    let _idle_loop = message_loop::MessageLoop::new();
    wait();
}

#[test]
fn a_sleep_that_no_loop_can_wake_panics_where_it_is_awaited() {
    on_each_pump(|t| {
        let await_it = |nap| elsewhere(|| panic_of(|| futures_lite::future::block_on(nap)));
        assert!(await_it(elsewhere(|| sleep(HOUR))).contains("has no loop"));
        let orphan = sleep(HOUR);
        t.drop_loop();
        assert!(await_it(orphan).contains("is gone"));
    });
}

#[test]
fn a_timeout_drops_the_future_on_its_deadline() {
    on_each_pump(|t| {
        let (stamp, inner) = (t.stamp("timed out"), stuck(t.log.probe("inner"), mpsc::channel().0));
        let future = async move {
            let mut limited = std::pin::pin!(timeout(ms(10), inner));
            assert_eq!(limited.as_mut().await, Err(TimedOut));
            stamp();
        };
        t.local.spawn_local(future).unwrap();
        t.pass(20);
        t.log.expect(&["inner dropped on main", "timed out at 10"]);
    });
}

#[test]
fn an_output_wins_a_tie_and_leaves_no_timer_behind() {
    on_each_pump(|t| {
        let early = t.local.spawn_local(timeout(HOUR, sleep(ms(5)))).unwrap();
        let tie = t.local.spawn_local(timeout(ms(10), sleep(ms(10)))).unwrap();
        let ready = timeout(Duration::ZERO, poll_fn(|_| Poll::Ready(())));
        let ready = t.local.spawn_local(ready).unwrap();
        t.pass(10);
        assert_eq!([early.wait(), tie.wait(), ready.wait()], [Ok(Ok(())); 3]);
        assert_eq!(pending_lines(), []);
    });
}

#[test]
fn real_time_does_not_shorten_a_sleep_on_a_mock_clock() {
    on_each_pump(|t| {
        let (nap, woke) = (elsewhere(|| sleep(ms(2))), t.stamp("woke"));
        std::thread::sleep(ms(1));
        t.local.spawn_local(async move { (nap.await, woke()) }).unwrap();
        t.pass(5);
        t.log.expect(&["woke at 2"]);
    });
}

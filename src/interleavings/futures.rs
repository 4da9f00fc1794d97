//! A future's wake and its cancel, against its polls and the loop's end.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use super::*;
use crate::TaskError;
use crate::sync::AtomicBool;

type Handle = crate::JoinHandle<()>;

/// Spawns a future that runs `task` once `is_ready` is set, and returns it with its waker.
fn spawn_waiting(
    main: &MessageLoop,
    is_ready: Arc<AtomicBool>,
    task: impl FnOnce() + 'static,
) -> (Handle, Waker) {
    let waker = Rc::new(std::cell::Cell::new(None));
    let inner = Rc::clone(&waker);
    let ready = poll_fn(move |context| {
        inner.set(Some(context.waker().clone()));
        // Only the wake orders this after the store.
        if is_ready.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending }
    });
    let handle = main.local_runner().spawn_local(async { (ready.await, task()).1 }).unwrap();
    run_until_idle();
    (handle, waker.take().expect("it was polled"))
}

fn result_of(handle: Handle) -> Poll<Result<(), TaskError>> {
    pin!(handle).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn a_wake_is_not_lost_in_a_poll_that_is_already_in_line() {
    explore(|main, _, log| {
        let is_ready = Arc::new(AtomicBool::new(false));
        let (handle, waker) = spawn_waiting(&main, Arc::clone(&is_ready), log.fated_task());
        waker.wake_by_ref();
        let other = spawn(move || (is_ready.store(true, Relaxed), waker.wake()).1);
        run_until_idle();
        other.join().unwrap();
        run_until_idle();
        assert_eq!(result_of(handle), Poll::Ready(Ok(())));
        log.expect_fate(true);
    });
}

#[test]
fn a_wake_that_races_a_stop_finishes_the_future_or_leaves_it_to_be_dropped() {
    explore_each_step(|main, runner, log, step| {
        let is_ready = Arc::new(AtomicBool::new(false));
        let (handle, waker) = spawn_waiting(&main, Arc::clone(&is_ready), log.fated_task());
        is_ready.store(true, Relaxed);
        // A waker that lives on must not keep the future alive.
        let stalled = step.stall(move || (waker.wake_by_ref(), waker).1);
        stop(&runner);
        let other = stalled.resume();
        serve_until_stopped(main);
        let result = result_of(handle);
        assert!(matches!(result, Poll::Ready(Ok(()) | Err(TaskError::Dropped))));
        log.expect_fate(result == Poll::Ready(Ok(())));
        other.join().unwrap();
    });
}

/// Spawns a future that never ends, and has not been polled.
fn spawn_endless(runner: &TaskRunner, log: &Log) -> Handle {
    let task = log.fated_task();
    runner.spawn(async { (pending::<()>().await, task()).1 }).unwrap()
}

#[test]
fn a_cancel_that_races_the_first_poll_drops_the_future() {
    explore(|_main, runner, log| {
        let handle = spawn_endless(&runner, &log);
        let other = spawn(move || handle.cancel());
        run_until_idle();
        other.join().unwrap();
        run_until_idle();
        log.expect_fate(false);
    });
}

#[test]
fn a_cancel_that_races_the_loops_end_leaves_the_drop_to_the_loop() {
    explore(|main, runner, log| {
        let handle = spawn_endless(&runner, &log);
        run_until_idle();
        let other = spawn(move || handle.cancel());
        drop(main);
        log.expect_fate(false);
        other.join().unwrap();
    });
}

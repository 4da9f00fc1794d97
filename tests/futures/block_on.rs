//! Running the loop until a future completes.

use std::future::{pending, poll_fn};
use std::task::Poll;

use message_loop::{RunError, sleep};

use crate::common::*;
use crate::yield_now;

#[test]
fn it_runs_tasks_until_the_future_completes_and_leaves_the_rest() {
    on_each_pump(|t| {
        let mut borrowed = 0;
        t.local.post_task(t.log.task("earlier")).unwrap();
        let future = async {
            yield_now().await;
            local().post_task(t.log.task("later")).unwrap();
            borrowed += 1;
        };
        t.local.block_on(future).unwrap();
        assert_eq!(borrowed, 1);
        t.log.expect(&["earlier"]);
    });
}

#[test]
fn it_runs_tasks_even_inside_a_task_or_another_block_on() {
    on_each_pump(|t| {
        let log = t.log;
        let answer = || local().block_on(local().task_runner().task(|| 42).call().unwrap());
        t.local.post_task(move || log.push(answer().unwrap().unwrap())).unwrap();
        t.settle();
        log.push(t.local.block_on(async { answer() }).unwrap().unwrap().unwrap());
        log.expect(&["42", "42"]);
    });
}

#[test]
fn a_wake_that_arrives_during_an_inner_run_is_kept() {
    on_each_pump(|t| {
        let mut polls = 0;
        let future = poll_fn(|context| {
            polls += 1;
            let waker = context.waker().clone();
            let wake_and_nest = move || {
                waker.wake();
                run_here();
            };
            match polls {
                1 => wake_and_nest(),
                2 => local().post_task(wake_and_nest).unwrap(),
                _ => return Poll::Ready(()),
            }
            Poll::Pending
        });
        t.local.block_on(future).unwrap();
    });
}

#[test]
fn a_waker_that_outlives_it_ends_no_later_run() {
    on_each_pump(|t| {
        let stale = t.local.block_on(poll_fn(|context| Poll::Ready(context.waker().clone())));
        stale.unwrap().wake();
        t.local.post_task(t.log.task("task")).unwrap();
        run_here();
        t.log.expect(&["task"]);
    });
}

#[test]
fn the_future_counts_as_a_callback_on_the_stack() {
    on_each_pump(|t| {
        let future = async {
            local().drop_soon(t.log.probe("value")).unwrap();
            run_here();
            t.log.push("returned");
        };
        t.local.block_on(future).unwrap();
        t.settle();
        t.log.expect(&["returned", "value dropped on main"]);
    });
}

#[test]
fn a_panic_of_the_future_or_of_a_task_comes_out_and_the_loop_goes_on() {
    on_each_pump(|t| {
        assert_eq!(panic_of(|| t.local.block_on(async { panic!("future") })), "future");
        t.local.post_task(|| panic!("task")).unwrap();
        assert_eq!(panic_of(|| t.local.block_on(sleep(HOUR))), "task");
        assert_eq!(t.local.block_on(async { 1 }).unwrap(), 1);
    });
}

#[test]
fn it_fails_once_the_loop_is_gone_or_stopping() {
    on_each_pump(|t| {
        let worker = t.worker();
        let blocked = worker.runner.task(|| local().block_on(pending::<()>())).call().unwrap();
        t.settle();
        worker.stop().unwrap();
        assert!(matches!(blocked.wait(), Ok(Err(RunError::Stopped))));

        t.local.post_task(t.loop_dropper()).unwrap();
        for _ in 0..2 {
            assert!(matches!(t.local.block_on(pending::<()>()), Err(RunError::Stopped)));
        }
    });
}

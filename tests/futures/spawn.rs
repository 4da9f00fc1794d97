//! Spawning, waking and cancelling.

use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::mpsc;
use std::task::Poll;

use message_loop::{PostError, TaskError, WaitError, sleep};

use crate::common::*;
use crate::{stuck, yield_now};

#[test]
fn a_future_runs_and_is_dropped_on_its_loop() {
    on_each_pump(|t| {
        let (worker, probe) = (t.worker(), t.log.probe("future"));
        let future = async move {
            yield_now().await;
            probe.ran();
            42
        };
        let runner = &worker.runner;
        assert_eq!(elsewhere(|| runner.spawn(future)).unwrap().wait(), Ok(42));
        t.log.expect(&["future ran on worker", "future dropped on worker"]);
    });
}

#[test]
fn each_poll_is_a_task_in_the_loops_order_with_the_spawn_as_its_origin() {
    on_each_pump(|t| {
        let (log, own) = (t.log, Rc::new("second poll"));
        let future = async move {
            log.push("first poll");
            yield_now().await;
            log.push(own);
        };
        let (_, line) = (t.local.spawn_local(future).unwrap(), line!());
        t.local.post_task(move || log.push(pending_lines() == [line])).unwrap();
        assert_eq!(pending_lines(), [line, line + 1]);
        t.settle();
        log.expect(&["first poll", "true", "second poll"]);
    });
}

#[test]
fn many_wakes_give_one_poll_which_a_barrier_holds() {
    on_each_pump(|t| {
        let (sender, wakers) = mpsc::channel();
        t.local.spawn_local(stuck((), sender)).unwrap();
        t.settle();
        let (waker, barrier) = (wakers.recv().unwrap(), t.runner.raise_barrier());
        elsewhere(|| (0..100).for_each(|_| waker.wake_by_ref()));
        t.settle();
        assert_eq!(wakers.try_iter().count(), 0);
        drop(barrier);
        t.settle();
        assert_eq!(wakers.try_iter().count(), 1);
    });
}

#[test]
fn no_wake_is_lost_between_two_loops() {
    on_each_pump(|t| {
        let worker = t.worker();
        let runner = worker.runner.clone();
        let count = async move {
            let mut count = 0;
            for _ in 0..3000 {
                count = runner.spawn(async move { count + 1 }).unwrap().await.unwrap();
            }
            count
        };
        assert_eq!(t.local.block_on(t.local.spawn_local(count).unwrap()).unwrap(), Ok(3000));
    });
}

#[test]
fn a_full_backlog_refuses_a_spawn_but_not_a_wake_or_a_sleep() {
    with_small_backlog(|t| {
        let runner = t.runner.clone();
        let future = async move {
            fill(&runner);
            yield_now().await;
            fill(&runner);
            sleep(ms(1)).await;
        };
        let accepted = t.local.spawn_local(future).unwrap();
        fill(&t.runner);
        let refused = || stuck(t.log.probe("future"), mpsc::channel().0);
        assert_eq!(t.local.spawn_local(refused()).unwrap_err(), PostError::Full);
        let (runner, future) = (&t.runner, refused());
        assert_eq!(elsewhere(|| runner.spawn(future)).unwrap_err(), PostError::Full);
        t.log.expect(&["future dropped on main", "future dropped on other"]);
        t.pass(1);
        assert_eq!(accepted.wait(), Ok(()));
    });
}

#[test]
fn a_cancelled_future_is_dropped_on_its_loop_and_not_polled_again() {
    on_each_pump(|t| {
        let (sender, wakers) = mpsc::channel();
        let spawn = || t.local.spawn_local(stuck(Rc::new(t.log.probe("future")), sender.clone()));
        let waiting = spawn().unwrap();
        t.settle();
        let (waker, unstarted) = (wakers.recv().unwrap(), spawn().unwrap());
        elsewhere(|| {
            waiting.cancel();
            unstarted.cancel();
            waker.wake();
        });
        t.settle();
        t.log.expect(&["future dropped on main"; 2]);
        assert_eq!(wakers.try_iter().count(), 0);
    });
}

#[test]
fn a_panic_reaches_the_handle_and_the_loop_and_costs_no_other_future() {
    on_each_pump(|t| {
        let (worker, probe) = (t.worker(), t.log.probe("future"));
        let future = poll_fn(move |_| -> Poll<()> {
            probe.ran();
            panic!("boom")
        });
        let (failing, line) = (worker.runner.spawn(future).unwrap(), line!());
        assert_eq!(failing.wait(), Err(WaitError::Task(TaskError::Panicked)));
        assert_eq!(worker.runner.spawn(async { 1 }).unwrap().wait(), Ok(1));
        t.log.expect(&["future ran on worker", "future dropped on worker"]);
        let panic = worker.stop().unwrap_err();
        assert_eq!((panic.message(), panic.origin().line()), ("boom", line));
    });
}

#[test]
fn a_panic_in_the_destructor_of_a_future_or_of_its_output_comes_out_of_the_run() {
    on_each_pump(|t| {
        let cancelled = t.local.spawn_local(stuck(Bomb, mpsc::channel().0)).unwrap();
        t.settle();
        cancelled.cancel();
        assert_eq!(panic_of(run_here), "bomb");

        drop(t.local.spawn_local(async { Bomb }).unwrap());
        assert_eq!(panic_of(run_here), "bomb");
    });
}

#[test]
fn a_future_may_open_a_nested_run_and_is_not_polled_inside_it() {
    on_each_pump(|t| {
        let (log, mut polls) = (t.log, 0);
        let modal = poll_fn(move |context| {
            polls += 1;
            if polls == 1 {
                context.waker().wake_by_ref();
                run_here();
            }
            log.push(format!("poll {polls}"));
            if polls == 1 { Poll::Pending } else { Poll::Ready(()) }
        });
        t.local.spawn_local(modal).unwrap();
        t.local.spawn_local(async move { log.push("other") }).unwrap();
        t.settle();
        log.expect(&["other", "poll 1", "poll 2"]);
    });
}

#[test]
fn a_future_that_yields_for_ever_lets_timers_through() {
    on_each_pump(|t| {
        let clock = t.clock.clone();
        let busy = async move {
            loop {
                clock.advance(ms(1));
                yield_now().await;
            }
        };
        t.local.spawn_local(busy).unwrap();
        t.local.block_on(sleep(ms(10))).unwrap();
    });
}

#[test]
fn blocking_on_a_future_of_ones_own_loop_is_an_error() {
    on_each_pump(|t| {
        assert_eq!(t.local.spawn_local(pending::<()>()).unwrap().wait(), Err(WaitError::OwnLoop));
        assert_eq!(t.runner.spawn(async {}).unwrap().wait(), Err(WaitError::OwnLoop));
    });
}

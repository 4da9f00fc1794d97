//! Futures that are spawned with a task's options.

use std::rc::Rc;

use message_loop::{Priority, TaskError, WaitError, sleep};

use crate::common::*;
use crate::yield_now;

/// Logs `name` in each of two polls.
async fn twice(log: Log, name: &'static str) {
    log.push(name);
    yield_now().await;
    log.push(name);
}

#[test]
fn every_poll_has_the_priority_of_the_spawn() {
    on_each_pump(|t| {
        let (log, runner) = (t.log, &t.runner);
        t.local.task(move || twice(log, "idle")).priority(Priority::Idle).spawn_local().unwrap();
        runner.spawn(twice(log, "normal")).unwrap();
        elsewhere(|| runner.task(move || twice(log, "high")).priority(Priority::High).spawn())
            .unwrap();
        t.settle();
        t.log.expect(&["high", "high", "normal", "normal", "idle", "idle"]);
    });
}

#[test]
fn a_future_does_not_inherit_the_options_of_one_that_has_finished() {
    on_each_pump(|t| {
        let log = t.log;
        t.runner.task(|| async {}).priority(Priority::High).spawn().unwrap();
        t.runner.spawn(twice(log, "future")).unwrap();
        t.runner.post_task(log.task("task")).unwrap();
        t.settle();
        t.log.expect(&["future", "task", "future"]);
    });
}

#[test]
fn an_urgent_futures_sleep_ends_ahead_of_normal_tasks() {
    on_each_pump(|t| {
        let log = t.log;
        let sleeper = move || async move { (sleep(ms(1)).await, log.push("woke")) };
        t.local.task(sleeper).priority(Priority::High).spawn_local().unwrap();
        t.settle();
        t.local.post_task(log.task("task")).unwrap();
        t.clock.advance(ms(1));
        t.settle();
        t.log.expect(&["woke", "task"]);
    });
}

#[test]
fn only_the_first_poll_is_delayed() {
    on_each_pump(|t| {
        let (made, ended) = (t.stamp("made"), t.stamp("ended"));
        let make = move || {
            made();
            async move { (yield_now().await, ended(), Rc::new(7)).2 }
        };
        let handle = t.local.task(make).delay(ms(10)).spawn_local().unwrap();
        t.pass(50);
        t.log.expect(&["made at 10", "ended at 10"]);
        assert_eq!(t.local.block_on(handle).unwrap(), Ok(Rc::new(7)));
    });
}

#[test]
fn a_future_that_passes_barriers_sleeps_and_wakes_behind_one() {
    on_each_pump(|t| {
        let (_barrier, log) = (t.local.raise_barrier(), t.log);
        t.runner.spawn(twice(log, "held")).unwrap();
        let passing = move || async move { (sleep(ms(1)).await, twice(log, "passing").await) };
        t.runner.task(passing).pass_barriers().spawn().unwrap();
        t.pass(1);
        t.log.expect(&["passing", "passing"]);
    });
}

#[test]
fn no_poll_of_a_non_nestable_future_is_nested() {
    on_each_pump(|t| {
        let log = t.log;
        t.local.task(move || twice(log, "future")).non_nestable().spawn_local().unwrap();
        t.local.post_task(move || (run_here(), log.push("returned")).1).unwrap();
        t.settle();
        t.log.expect(&["future", "returned", "future"]);
    });
}

#[test]
fn a_future_that_is_cancelled_before_its_task_runs_is_never_made() {
    on_each_pump(|t| {
        let probe = t.log.probe("task");
        t.runner.task(move || (probe.ran(), async {}).1).spawn().unwrap().cancel();
        t.settle();
        t.log.expect(&["task dropped on main"]);
    });
}

#[test]
fn a_panic_while_making_the_future_reaches_the_handle_and_the_loop() {
    on_each_pump(|t| {
        let worker = t.worker();
        let make = || -> std::future::Ready<()> { panic!("no future") };
        let handle = worker.runner.task(make).spawn().unwrap();
        assert_eq!(handle.wait(), Err(WaitError::Task(TaskError::Panicked)));
        assert_eq!(worker.stop().unwrap_err().message(), "no future");
    });
}

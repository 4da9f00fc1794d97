//! Idle handlers.

use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::sync::mpsc;

use message_loop::{Priority, RunLoop, Subscription};

use crate::common::*;

/// An idle handler that stays, calls `action` and logs `name`.
fn staying(t: &Rig, name: &'static str, action: impl Fn() + 'static) -> Subscription {
    let log = t.log;
    on_idle(Continue(()), move || {
        action();
        log.push(name);
    })
}

fn be_busy(t: &Rig) {
    t.local.post_task(t.log.task("task")).unwrap();
    t.settle();
}

#[test]
fn it_runs_once_each_time_the_loop_goes_from_busy_to_idle() {
    on_each_pump(|t| {
        let _handlers = (staying(t, "first", || {}), staying(t, "second", || {}));
        t.settle();
        t.pass(100);
        t.log.expect(&["first", "second"]);
        t.local.task(t.log.task("low")).priority(Priority::Idle).post().unwrap();
        t.local.post_delayed_task(ms(5), t.log.task("delayed")).unwrap();
        be_busy(t);
        t.pass(100);
        t.log.expect(&["task", "low", "first", "second", "delayed", "first", "second"]);
    });
}

#[test]
fn break_or_a_dropped_subscription_drops_it_and_detach_keeps_it() {
    on_each_pump(|t| {
        let (once, unused) = (t.log.probe("once"), t.log.probe("unused"));
        let _once = on_idle(Break(()), move || once.ran());
        drop(on_idle(Continue(()), move || unused.ran()));
        let kept = t.log.probe("kept");
        staying(t, "detached", move || _ = &kept).detach();
        t.settle();
        t.log.expect(&[
            "unused dropped on main",
            "once ran on main",
            "once dropped on main",
            "detached",
        ]);
        be_busy(t);
        t.drop_loop();
        t.log.expect(&["task", "detached", "kept dropped on main"]);
    });
}

#[test]
fn it_lets_the_loop_sleep() {
    on_each_pump(|t| {
        let (worker, (idle, idles)) = (t.worker(), mpsc::channel());
        let register = move || on_idle(Continue(()), move || idle.send(()).unwrap()).detach();
        worker.runner.post_task(register).unwrap();
        idles.recv().unwrap();
        worker.runner.post_delayed_task(HOUR, || {}).unwrap();
        assert!(idles.recv_timeout(ms(20)).is_err());
    });
}

#[test]
fn it_is_silent_while_a_barrier_is_up() {
    on_each_pump(|t| {
        let (_idle, barrier) = (staying(t, "idle", || {}), t.runner.raise_barrier());
        t.local.task(t.log.task("passing")).pass_barriers().post().unwrap();
        t.settle();
        t.log.expect(&["passing"]);
        drop(barrier);
        t.settle();
        t.log.expect(&["idle"]);
    });
}

#[test]
fn lifting_a_barrier_that_held_nothing_wakes_a_sleeping_loop_for_it() {
    on_each_pump(|t| {
        let (worker, (idle, idles)) = (t.worker(), mpsc::channel());
        let barrier = worker.runner.raise_barrier();
        let register = move || on_idle(Break(()), move || idle.send(()).unwrap()).detach();
        worker.runner.task(register).pass_barriers().post().unwrap();
        assert!(idles.recv_timeout(ms(20)).is_err());
        drop(barrier);
        idles.recv().unwrap();
    });
}

#[test]
fn what_it_posts_runs_before_the_loop_rests() {
    on_each_pump(|t| {
        let log = t.log;
        let _idle = on_idle(Break(()), move || local().post_task(log.task("task")).unwrap());
        RunLoop::new().run_until_idle().unwrap();
        log.expect(&["task"]);
    });
}

#[test]
fn it_may_unsubscribe_itself_and_others_and_subscribe_more() {
    on_each_pump(|t| {
        let (log, subscriptions) = (t.log, Rc::new(Cell::new(Vec::new())));
        let shared = subscriptions.clone();
        let first = staying(t, "first", move || {
            drop(shared.take());
            on_idle(Break(()), move || log.push("new")).detach();
        });
        subscriptions.set(vec![first, staying(t, "second", || {})]);
        t.settle();
        be_busy(t);
        log.expect(&["first", "new", "task"]);
    });
}

#[test]
fn it_is_not_re_entered_by_its_own_nested_run() {
    on_each_pump(|t| {
        let (log, first) = (t.log, Cell::new(true));
        let _idle = staying(t, "idle", move || {
            if first.take() {
                local().post_task(log.task("nested")).unwrap();
                local().post_non_nestable_task(log.task("deferred")).unwrap();
                run_here();
            }
        });
        t.settle();
        log.expect(&["nested", "idle", "deferred", "idle"]);
    });
}

#[test]
fn a_nested_run_that_allows_no_tasks_calls_no_idle_handler() {
    on_each_pump(|t| {
        let (log, _idle) = (t.log, staying(t, "idle", || {}));
        let modal = move || {
            RunLoop::new().run_until_idle().unwrap();
            log.push("returned");
        };
        t.local.post_task(modal).unwrap();
        t.settle();
        log.expect(&["returned", "idle"]);
    });
}

#[test]
fn a_panic_in_one_costs_no_other() {
    on_each_pump(|t| {
        let (failing, _other) = (staying(t, "", || panic!("boom")), staying(t, "other", || {}));
        assert_eq!(panic_of(run_here), "boom");
        drop(failing);
        run_here();
        t.log.expect(&["other"]);
    });
}

//! `task_for` and `drop_soon`.

use std::rc::Rc;
use std::sync::Arc;

use message_loop::PostError;

use crate::common::*;

#[test]
fn a_task_is_given_its_living_owner() {
    on_each_pump(|t| {
        let worker = t.worker();
        let (shared, own) = (Arc::new(t.log.probe("shared")), Rc::new(t.log.probe("own")));
        worker.runner.task_for(Arc::downgrade(&shared), |owner| owner.ran()).post().unwrap();
        t.local.task_for(Rc::downgrade(&own), |owner| owner.ran()).delay(ms(1)).post().unwrap();
        t.pass(1);
        t.log.expect(&["shared ran on worker", "own ran on main"]);
        assert_eq!((Arc::strong_count(&shared), Rc::strong_count(&own)), (1, 1));
    });
}

#[test]
fn a_task_keeps_no_owner_alive_and_is_skipped_once_that_is_dead() {
    on_each_pump(|t| {
        let (shared, own) = (Arc::new(t.log.probe("shared")), Rc::new(t.log.probe("own")));
        let (first, second) = (t.log.probe("first"), t.log.probe("second"));
        let line = line!();
        t.runner.task_for(Arc::downgrade(&shared), move |_| first.ran()).post().unwrap();
        t.local.task_for(Rc::downgrade(&own), move |_| second.ran()).post().unwrap();
        assert_eq!(pending_lines(), [line + 1, line + 2]);
        drop((shared, own));
        t.log.expect(&["shared dropped on main", "own dropped on main"]);
        t.settle();
        t.log.expect(&["first dropped on main", "second dropped on main"]);
    });
}

#[test]
fn drop_soon_drops_on_the_loop_after_the_earlier_tasks() {
    on_each_pump(|t| {
        let worker = t.worker();
        worker.runner.post_task(t.log.task("before")).unwrap();
        worker.runner.drop_soon(t.log.probe("value")).unwrap();
        worker.runner.post_task(t.log.task("after")).unwrap();
        t.settle();
        t.log.expect(&["before", "value dropped on worker", "after"]);
    });
}

#[test]
fn drop_soon_stays_out_of_nested_runs() {
    on_each_pump(|t| {
        let (log, runner) = (t.log, t.runner.clone());
        let modal = move || {
            runner.drop_soon(log.probe("shared")).unwrap();
            local().drop_soon(Rc::new(log.probe("own"))).unwrap();
            run_here();
            log.push("returned");
        };
        t.local.post_task(modal).unwrap();
        t.settle();
        log.expect(&["returned", "shared dropped on main", "own dropped on main"]);
    });
}

#[test]
fn a_full_backlog_does_not_refuse_drop_soon() {
    with_small_backlog(|t| {
        fill(&t.runner);
        let line = line!();
        t.runner.drop_soon(t.log.probe("shared")).unwrap();
        t.local.drop_soon(t.log.probe("own")).unwrap();
        let pending = t.local.pending();
        assert_eq!(pending.tasks().last().unwrap().origin.line(), line + 2);
        t.log.expect(&[]);
        t.settle();
        t.log.expect(&["shared dropped on main", "own dropped on main"]);
    });
}

#[test]
fn a_closed_loop_leaves_the_drop_to_the_caller() {
    on_each_pump(|t| {
        t.drop_loop();
        let (runner, value) = (&t.runner, t.log.probe("shared"));
        assert_eq!(elsewhere(|| runner.drop_soon(value)), Err(PostError::Closed));
        assert_eq!(t.local.drop_soon(t.log.probe("own")), Err(PostError::Closed));
        t.log.expect(&["shared dropped on other", "own dropped on main"]);
    });
}

//! Groups that cancel their tasks and replies.

use std::rc::Rc;
use std::sync::mpsc;

use message_loop::{PostError, TaskGroup};

use crate::common::*;
use crate::replies::{REPLY_DROPPED, reply};

#[test]
fn the_work_of_a_living_group_runs() {
    on_each_pump(|t| {
        let group = TaskGroup::new();
        t.runner.task(t.log.task("shared")).post_in(&group).unwrap();
        t.local.task(t.log.task("own")).post_in(&group).unwrap();
        t.runner.task(|| 1).reply(reply(t.log)).post_in(&group).unwrap();
        t.settle();
        assert!(!group.token().is_canceled());
        drop(group);
        t.log.expect(&["shared", "own", "reply got Ok(1) on main", REPLY_DROPPED]);
    });
}

#[test]
fn dropping_a_group_drops_its_work_on_every_loop_and_no_other_work() {
    on_each_pump(|t| {
        let (worker, group, other) = (t.worker(), TaskGroup::new(), TaskGroup::new());
        let task = || t.log.probe("task").task();
        worker.runner.task(task()).delay(ms(1)).post_in(&group).unwrap();
        worker.runner.task(task()).delay(ms(1)).reply(reply(t.log)).post_in(&group).unwrap();
        t.local.task(task()).post_in(&group).unwrap();
        t.local.task(t.log.task("other")).post_in(&other).unwrap();
        drop(group);
        let dropped = "task dropped on main";
        t.log.expect_in_any_order(&[dropped, dropped, dropped, REPLY_DROPPED]);
        t.pass(10);
        t.log.expect(&["other"]);
    });
}

#[test]
fn long_work_sees_the_token_and_its_reply_never_runs() {
    on_each_pump(|t| {
        let (worker, group) = (t.worker(), TaskGroup::new());
        let (token, (started, has_started)) = (group.token(), mpsc::channel());
        let search = move || {
            started.send(()).unwrap();
            while !token.is_canceled() {
                std::thread::yield_now();
            }
        };
        worker.runner.task(search).reply(reply(t.log)).post_in(&group).unwrap();
        has_started.recv().unwrap();
        drop(group);
        t.settle();
        t.log.expect(&[REPLY_DROPPED]);
    });
}

#[test]
fn a_long_lived_group_remembers_what_is_still_pending() {
    on_each_pump(|t| {
        let (group, alive) = (TaskGroup::new(), Rc::new(()));
        for _ in 0..300 {
            let held = alive.clone();
            t.local.task(owning(alive.clone())).delay(HOUR).post_in(&group).unwrap();
            t.runner.task(|| {}).post_in(&group).unwrap();
            t.runner.task(|| {}).delay(HOUR).reply(|_| drop(held)).post_in(&group).unwrap();
            t.settle();
        }
        assert_eq!(Rc::strong_count(&alive), 601);
        drop(group);
        assert_eq!(Rc::strong_count(&alive), 1);
    });
}

#[test]
fn a_reply_may_drop_its_own_group() {
    on_each_pump(|t| {
        let group = Rc::new(TaskGroup::new());
        let owner = group.clone();
        t.runner.task(|| {}).reply(|_| drop(owner)).post_in(&group).unwrap();
        t.runner.task(|| {}).reply(reply(t.log)).post_in(&group).unwrap();
        drop(group);
        t.settle();
        t.log.expect(&[REPLY_DROPPED]);
    });
}

#[test]
fn destructors_that_panic_spare_no_task_of_the_group() {
    on_each_pump(|t| {
        let group = TaskGroup::new();
        for _ in 0..2 {
            t.runner.task(owning(Bomb)).post_in(&group).unwrap();
            t.runner.task(owning(Bomb)).reply(reply(t.log)).post_in(&group).unwrap();
        }
        t.runner.task(t.log.probe("task").task()).post_in(&group).unwrap();
        let drop_and_run = || {
            drop(group);
            run_here();
        };
        assert_eq!(panic_of(drop_and_run), "bomb");
        t.settle();
        t.log.expect_in_any_order(&[REPLY_DROPPED, REPLY_DROPPED, "task dropped on main"]);
    });
}

#[test]
fn a_group_may_outlive_its_loops() {
    on_each_pump(|t| {
        let (worker, group) = (t.worker(), TaskGroup::new());
        let task = t.log.probe("task").task();
        worker.runner.task(task).delay(HOUR).reply(reply(t.log)).post_in(&group).unwrap();
        t.drop_loop();
        worker.stop().unwrap();
        assert_eq!(t.runner.task(|| {}).post_in(&group), Err(PostError::Closed));
        drop(group);
        t.log.expect(&[REPLY_DROPPED, "task dropped on worker"]);
    });
}

#[test]
fn a_task_is_cancelled_even_if_its_reply_panics_as_it_is_dropped() {
    on_each_pump(|t| {
        let (group, bomb) = (TaskGroup::new(), on_drop(|| panic!("on purpose")));
        t.runner.task(t.log.task("task")).reply(|_| drop(bomb)).post_in(&group).unwrap();
        drop(group);
        assert_eq!(panic_of(|| t.settle()), "on purpose");
        t.settle();
        t.log.expect(&[]);
    });
}

#[test]
fn a_task_and_its_reply_may_both_panic_as_they_are_dropped() {
    on_each_pump(|t| {
        let [in_task, in_reply] = [(); 2].map(|()| on_drop(|| panic!("on purpose")));
        let group = TaskGroup::new();
        t.runner.task(owning(in_task)).reply(|_| drop(in_reply)).post_in(&group).unwrap();
        drop(group);
        assert_eq!(panic_of(|| t.settle()), "on purpose");
    });
}

#[test]
fn a_live_group_keeps_a_task_whose_reply_has_lost_its_loop() {
    on_each_pump(|t| {
        let (worker, group) = (t.worker(), TaskGroup::new());
        let busy = occupy(&worker.runner);
        worker.runner.task(t.log.task("task")).reply(|_| {}).post_in(&group).unwrap();
        t.drop_loop();
        (0..100).for_each(|_| worker.runner.task(|| {}).post_in(&group).unwrap());
        drop(busy);
        worker.stop().unwrap();
        t.log.expect(&["task"]);
    });
}

//! The options that messages share with tasks.

use message_loop::Priority::{High, Idle};

use crate::common::*;
use crate::logging;

#[test]
fn a_message_takes_its_place_among_the_tasks_of_its_priority() {
    on_each_pump(|t| {
        let (handler, runner, log) = (logging(t), &t.runner, t.log);
        let send_all = || {
            handler.message("idle").priority(Idle).send().unwrap();
            runner.task(log.task("idle task")).priority(Idle).post().unwrap();
            handler.send("normal").unwrap();
            runner.task(log.task("high task")).priority(High).post().unwrap();
            handler.message("high").priority(High).send().unwrap();
        };
        for is_remote in [false, true] {
            if is_remote {
                elsewhere(send_all)
            } else {
                send_all()
            }
            t.settle();
            t.log.expect(&["high task", "high", "normal", "idle", "idle task"]);
        }
    });
}

#[test]
fn an_urgent_message_overtakes_a_batch_that_the_loop_has_begun() {
    on_each_pump(|t| {
        let handler = logging(t);
        let send = move || elsewhere(|| handler.message("high").priority(High).send().unwrap());
        t.runner.post_task(send).unwrap();
        t.runner.post_task(t.log.task("task")).unwrap();
        t.settle();
        t.log.expect(&["high", "task"]);
    });
}

#[test]
fn the_front_is_that_of_the_messages_own_priority() {
    on_each_pump(|t| {
        let handler = logging(t);
        handler.message("idle").priority(Idle).send().unwrap();
        handler.message("high").priority(High).send().unwrap();
        handler.send("normal").unwrap();
        handler.message("idle front").priority(Idle).at_front().send().unwrap();
        handler.message("high front").at_front().priority(High).send().unwrap();
        t.settle();
        t.log.expect(&["high front", "high", "normal", "idle front", "idle"]);
    });
}

#[test]
fn a_delayed_message_and_a_replacement_have_their_own_priority() {
    on_each_pump(|t| {
        let handler = logging(t);
        handler.message("replaced").key(0).priority(High).send().unwrap();
        handler.message("replacement").key(0).priority(Idle).send().unwrap();
        handler.send("normal").unwrap();
        handler.message("delayed").delay(ms(1)).priority(High).send().unwrap();
        t.clock.advance(ms(1));
        t.settle();
        t.log.expect(&["delayed", "normal", "replacement"]);
    });
}

#[test]
fn a_non_nestable_message_waits_for_the_nesting_to_end_and_can_be_removed_meanwhile() {
    on_each_pump(|t| {
        let (handler, log) = (logging(t), t.log);
        let inner = handler.clone();
        t.local.post_task(move || (run_here(), log.push(inner.remove_key(0).unwrap())).1).unwrap();
        handler.message("non-nestable").non_nestable().send().unwrap();
        handler.message("removed").non_nestable().key(0).send().unwrap();
        handler.message("nestable").send().unwrap();
        t.settle();
        t.log.expect(&["nestable", "removed", "non-nestable"]);
    });
}

//! A channel's values against the loop's order, its end, and other senders.
//!
//! A blocking `send` waits inside crossbeam, which loom cannot see, so these use `try_send`.

use super::*;
use crate::{ChannelSender, SendError};

/// A channel whose values are logged.
fn channel(main: &MessageLoop, log: &Log, capacity: usize) -> ChannelSender<&'static str> {
    let log = log.clone();
    main.local_runner().channel(capacity, move |value| log.note(value))
}

/// A channel whose values are called.
fn channel_of_tasks(main: &MessageLoop) -> ChannelSender<Box<dyn FnOnce() + Send>> {
    main.local_runner().channel(2, |task: Box<dyn FnOnce() + Send>| task())
}

#[test]
fn a_value_wakes_a_loop_that_is_falling_asleep() {
    explore(|main, _, log| {
        let (sender, task) = (channel_of_tasks(&main), log.task("value"));
        // The sender is kept, since dropping it would wake the loop too.
        let _sender = run_beside(move |quit| {
            assert!(sender.try_send(Box::new(move || (task(), quit.quit()).1)).is_ok());
            sender
        });
        log.expect(&["value"]);
    });
}

#[test]
fn a_value_comes_before_a_later_task() {
    explore(|main, runner, log| {
        let (sender, task) = (channel(&main, &log, 1), log.task("task"));
        let _sender = run_beside(move |quit| {
            sender.try_send("value").unwrap();
            runner.post_task(move || (task(), quit.quit()).1).unwrap();
            sender
        });
        log.expect(&["value", "task"]);
    });
}

#[test]
fn a_quit_cuts_between_two_values() {
    explore(|main, _, log| {
        let sender = channel(&main, &log, 2);
        let _sender = run_beside(move |quit| {
            sender.try_send("before").unwrap();
            quit.quit();
            sender.try_send("after").unwrap();
            sender
        });
        log.expect(&["before"]);
    });
}

#[test]
fn a_value_that_races_a_stop_is_refused_or_delivered() {
    explore_each_step(|main, runner, log, step| {
        let (sender, task) = (channel_of_tasks(&main), log.fated_task());
        let other = sender.clone();
        let stalled = step.stall(move || other.try_send(Box::new(task)).is_ok());
        stop(&runner);
        let other = stalled.resume();
        serve_until_stopped(main);
        log.expect_fate(other.join().unwrap());
    });
}

#[test]
fn a_value_is_delivered_while_another_sender_is_stalled() {
    explore_each_step(|main, _, log, step| {
        let (sender, slow) = (channel_of_tasks(&main), log.fated_task());
        let other = sender.clone();
        let stalled = step.stall(move || other.try_send(Box::new(slow)).is_ok());
        let _sender = run_beside(move |quit| {
            assert!(sender.try_send(Box::new(move || quit.quit())).is_ok());
            sender
        });
        assert!(stalled.finish());
        run_until_idle();
        log.expect_fate(true);
    });
}

#[test]
fn one_of_two_senders_gets_the_last_slot_and_no_room_is_lost() {
    explore(|main, _, log| {
        let sender = channel(&main, &log, 1);
        let other = sender.clone();
        let other = spawn(move || other.try_send("first").is_ok());
        assert_ne!(sender.try_send("first").is_ok(), other.join().unwrap());
        run_until_idle();
        sender.try_send("second").unwrap();
        assert!(matches!(sender.try_send("third"), Err(SendError::Full(_))));
        run_until_idle();
        log.expect(&["first", "second"]);
    });
}

#[test]
fn a_send_to_a_full_ring_is_refused_or_follows_the_value_in_its_slot() {
    explore(|main, _, log| {
        let sender = channel(&main, &log, 1);
        sender.try_send("first").unwrap();
        let other = sender.clone();
        let other = spawn(move || other.try_send("second").is_ok());
        run_until_idle();
        let was_sent = other.join().unwrap();
        run_until_idle();
        log.expect(if was_sent { &["first", "second"] } else { &["first"] });
    });
}

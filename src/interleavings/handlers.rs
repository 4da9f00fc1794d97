//! Messages against their delivery, their removal, and each other.

use super::*;
use crate::Handler;

const KEY: u64 = 0;

/// A handler whose messages are logged.
fn handler(main: &MessageLoop, log: &Log) -> Handler<&'static str> {
    let log = log.clone();
    main.local_runner().handler(move |message, _| log.note(message))
}

#[test]
fn a_keyed_send_replaces_or_follows_the_message_that_is_being_delivered() {
    explore(|main, runner, log| {
        let handler = handler(&main, &log);
        handler.message("old").key(KEY).send().unwrap();
        let (other, task) = (handler.clone(), log.task("task"));
        let other = spawn(move || {
            runner.post_task(task).unwrap();
            other.message("new").key(KEY).send().unwrap();
        });
        run_until_idle();
        other.join().unwrap();
        run_until_idle();
        let events = log.events();
        assert!(matches!(events[..], ["old", "task", "new"] | ["task", "new"]), "{events:?}");
        assert!(!handler.contains_key(KEY));
    });
}

#[test]
fn a_keyed_send_does_not_wait_for_one_that_is_stalled() {
    explore_each_step(|main, _, log, step| {
        let handler = handler(&main, &log);
        let other = handler.clone();
        let stalled = step.stall(move || other.message("stalled").key(KEY).send().unwrap());
        handler.message("other").key(KEY).send().unwrap();
        stalled.finish();
        run_until_idle();
        assert_eq!(log.events().len(), 1, "one replaces the other");
        assert!(!handler.contains_key(KEY));
    });
}

#[test]
fn removing_a_key_succeeds_exactly_if_its_message_is_never_delivered() {
    explore(|main, _, log| {
        let handler = handler(&main, &log);
        for message in ["old", "new"] {
            handler.message(message).key(KEY).send().unwrap();
        }
        let other = handler.clone();
        let other = spawn(move || other.remove_key(KEY));
        run_until_idle();
        let removed = other.join().unwrap();
        assert_eq!(Vec::from_iter(log.events().into_iter().chain(removed)), ["new"]);
    });
}

#[test]
fn removing_a_plain_message_succeeds_exactly_if_it_is_never_delivered() {
    explore(|main, _, log| {
        let handler = handler(&main, &log);
        for message in ["unwanted", "wanted"] {
            handler.send(message).unwrap();
        }
        let other = handler.clone();
        let other = spawn(move || other.remove(|&message| message == "unwanted"));
        run_until_idle();
        log.expect(&["unwanted", "wanted"][other.join().unwrap()..]);
    });
}

#[test]
fn a_plain_message_is_delivered_while_another_sender_is_stalled() {
    explore_each_step(|main, _, log, step| {
        let handler = handler(&main, &log);
        let other = handler.clone();
        let stalled = step.stall(move || other.send("stalled").unwrap());
        handler.send("other").unwrap();
        run_until_idle();
        assert!(log.events().contains(&"other"));
        stalled.finish();
        run_until_idle();
        let mut events = log.events();
        events.sort_unstable();
        assert_eq!(events, ["other", "stalled"]);
    });
}

#[test]
fn a_keyed_send_that_races_a_stop_is_refused_or_delivered() {
    explore_each_step(|main, runner, log, step| {
        let handler = handler(&main, &log);
        let other = handler.clone();
        let stalled = step.stall(move || other.message("sent").key(KEY).send().is_ok());
        stop(&runner);
        let other = stalled.resume();
        serve_until_stopped(main);
        log.expect(if other.join().unwrap() { &["sent"] } else { &[] });
    });
}

//! Finding and removing pending messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use message_loop::Handler;

use crate::common::*;
use crate::{logging, probing};

#[test]
fn every_kind_of_message_can_be_found_and_is_dropped_by_whoever_removes_it() {
    on_each_pump(|t| {
        let handler = probing(t);
        let message = || handler.message(t.log.probe("doomed"));
        message().send().unwrap();
        handler.send(t.log.probe("kept")).unwrap();
        for option in [message().delay(ms(1)), message().at_front(), message().key(1)] {
            option.send().unwrap();
        }
        let doomed = |message: &Probe| message.name == "doomed";
        elsewhere(|| {
            assert!(handler.contains(doomed) && handler.contains_key(1));
            assert_eq!(handler.remove(doomed), 4);
            assert!(!handler.contains(doomed) && !handler.contains_key(1));
        });
        t.log.expect(&["doomed dropped on other"; 4]);
        t.pass(1);
        t.log.expect(&["kept ran on main", "kept dropped on main"]);
        assert!(!handler.contains(|_| true));
    });
}

#[test]
fn remove_key_gives_the_message_back_and_leaves_no_task() {
    on_each_pump(|t| {
        let (handler, other) = (logging(t), logging(t));
        handler.message("mine").key(1).delay(HOUR).send().unwrap();
        assert_eq!((other.remove_key(1), handler.remove_key(2)), (None, None));
        assert_eq!((handler.remove_key(1), handler.remove_key(1)), (Some("mine"), None));
        assert_eq!(pending_lines(), []);
    });
}

#[test]
fn a_predicate_sees_only_its_own_handlers_messages() {
    on_each_pump(|t| {
        let (handler, other) = (logging(t), logging(t));
        other.send("other").unwrap();
        handler.send("mine").unwrap();
        assert_eq!(handler.remove(|_| true), 1);
        t.settle();
        t.log.expect(&["other"]);
    });
}

#[test]
fn a_new_message_never_takes_the_place_of_a_removed_one() {
    on_each_pump(|t| {
        let handler = logging(t);
        handler.send("removed").unwrap();
        handler.message("removed").at_front().send().unwrap();
        t.runner.post_task(t.log.task("task")).unwrap();
        handler.remove(|_| true);
        handler.send("plain").unwrap();
        handler.message("keyed").key(1).send().unwrap();
        t.settle();
        t.log.expect(&["task", "plain", "keyed"]);
    });
}

#[test]
fn the_very_next_message_can_be_removed_but_not_the_current_one() {
    on_each_pump(|t| {
        let log = t.log;
        let handler = t.local.handler(move |message: u8, handler: &Handler<u8>| {
            let removed = elsewhere(|| handler.remove(|&other| other <= message + 1));
            log.push(format!("{message} removed {removed}"));
        });
        (1..=5).for_each(|message| handler.send(message).unwrap());
        t.settle();
        log.expect(&["1 removed 1", "3 removed 1", "5 removed 0"]);
    });
}

#[test]
fn in_a_race_each_message_is_either_removed_or_delivered() {
    on_each_pump(|t| {
        let worker = t.worker();
        let fates: Arc<[AtomicU8]> = (0..10_000).map(|_| AtomicU8::new(0)).collect();
        let shared = fates.clone();
        let deliver = move |n: usize, _: &_| _ = shared[n].fetch_add(1, Ordering::Relaxed);
        let handler = worker.runner.task(|| local().handler(deliver)).call().unwrap();
        let handler = handler.wait().unwrap();
        for (n, fate) in fates.iter().enumerate() {
            let message = handler.message(n);
            if n % 2 == 0 { message } else { message.key(n as u64) }.send().unwrap();
            (0..n % 300).for_each(|_| std::hint::black_box(()));
            if n % 3 != 0 {
                fate.fetch_add(handler.remove(|&other| other == n) as u8, Ordering::Relaxed);
            }
        }
        worker.stop().unwrap();
        assert!(fates.iter().all(|fate| fate.load(Ordering::Relaxed) == 1));
    });
}

#[test]
fn the_destructor_of_a_removed_replaced_or_refused_message_may_use_the_handler() {
    on_each_pump(|t| {
        let handler = t.local.handler(|_: Box<dyn Send>, _| {});
        let message = || {
            let (log, handler) = (t.log, handler.clone());
            Box::new(on_drop(move || log.push(handler.contains(|_| true))))
        };
        handler.message(message()).key(1).send().unwrap();
        handler.message(message()).key(1).send().unwrap();
        handler.send(message()).unwrap();
        handler.remove(|_| true);
        t.log.expect(&["true", "false", "false"]);
        handler.send(message()).unwrap();
        t.drop_loop();
        handler.send(message()).unwrap_err();
        handler.message(message()).key(1).send().unwrap_err();
        t.log.expect(&["false"; 3]);
    });
}

#[test]
fn a_predicate_may_send_and_panics_at_the_line_where_it_searches_a_handler() {
    on_each_pump(|t| {
        let handler = logging(t);
        handler.send("kept").unwrap();
        assert_panics_here("predicate", || handler.contains(|_| handler.contains_key(1)));
        assert_panics_here("predicate", || handler.remove(|_| handler.remove_key(1).is_none()));
        assert!(handler.contains(|_| handler.send("plain").is_ok()));
        assert!(handler.contains(|_| handler.message("keyed").key(1).send().is_ok()));
        let lists_tasks = |m: &&str| *m == "keyed" && t.local.pending().tasks().len() >= 2;
        assert!(handler.contains(lists_tasks));
        t.settle();
        t.log.expect(&["kept", "plain", "keyed"]);
    });
}

#[test]
fn a_panicking_predicate_leaves_the_handler_in_order() {
    on_each_pump(|t| {
        let handler = t.local.handler({
            let log = t.log;
            move |(n, _): (u8, Option<Box<dyn Send>>), _| log.push(n)
        });
        let (log, user) = (t.log, handler.clone());
        let uses_handler = on_drop(move || log.push(user.contains_key(0)));
        handler.send((1, Some(Box::new(uses_handler)))).unwrap();
        handler.send((2, None)).unwrap();
        assert_eq!(panic_of(|| handler.remove(|m| m.0 == 1 || panic!("boom"))), "boom");
        handler.send((3, None)).unwrap();
        t.settle();
        log.expect(&["1", "false", "2", "3"]);
    });
}

#[test]
fn removed_messages_that_panic_in_their_destructors_are_all_dropped() {
    on_each_pump(|t| {
        let handler = t.local.handler(|_: (Bomb, Probe), _| unreachable!());
        (0..3).for_each(|_| handler.send((Bomb, t.log.probe("message"))).unwrap());
        let remove_and_run = || {
            handler.remove(|_| true);
            run_here();
        };
        assert_eq!(panic_of(remove_and_run), "bomb");
        t.log.expect(&["message dropped on main"; 3]);
    });
}

#[test]
fn removal_stays_quick_on_a_stalled_loop() {
    on_each_pump(|t| {
        let handler = logging(t);
        for _ in 0..200_000 {
            handler.send("stale").unwrap();
            assert_eq!(handler.remove(|_| true), 1);
        }
        handler.send("last").unwrap();
        t.settle();
        t.log.expect(&["last"]);
    });
}

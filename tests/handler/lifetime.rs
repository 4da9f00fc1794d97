//! When, and where, a handler's callback and messages are dropped.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use message_loop::{Handler, MessageLoop, PostError, RunLoop};

use crate::common::*;
use crate::probing;

const CALLBACK_DROPPED: &str = "callback dropped on main";

#[test]
fn the_callback_is_dropped_on_its_loop_after_the_last_handle() {
    on_each_pump(|t| {
        let handler = probing(t);
        let clone = handler.clone();
        drop(handler);
        t.settle();
        t.log.expect(&[]);
        elsewhere(|| drop(clone));
        t.settle();
        t.log.expect(&[CALLBACK_DROPPED]);
    });
}

#[test]
fn pending_messages_keep_the_callback() {
    on_each_pump(|t| {
        probing(t).send_delayed(ms(10), t.log.probe("message")).unwrap();
        t.pass(9);
        t.log.expect(&[]);
        t.pass(1);
        t.log.expect(&["message ran on main", "message dropped on main", CALLBACK_DROPPED]);
    });
}

#[test]
fn a_callback_keeps_itself_by_sending_or_by_cloning_its_handler() {
    on_each_pump(|t| {
        let (probe, kept) = (t.log.probe("callback"), Rc::new(Cell::new(None)));
        let shared = kept.clone();
        let callback = move |left: u8, handler: &Handler<u8>| {
            probe.ran();
            match left {
                0 => shared.set(Some(handler.clone())),
                _ => handler.send_delayed(ms(1), left - 1).unwrap(),
            }
        };
        t.local.handler(callback).send(2).unwrap();
        t.pass(10);
        t.log.expect(&["callback ran on main"; 3]);
        drop(kept.take());
        t.settle();
        t.log.expect(&[CALLBACK_DROPPED]);
    });
}

#[test]
fn a_callback_that_removes_its_last_message_is_dropped() {
    on_each_pump(|t| {
        let probe = t.log.probe("callback");
        let handler = t.local.handler(move |(), handler| {
            probe.ran();
            handler.remove(|()| true);
        });
        handler.send_delayed(ms(1), ()).unwrap();
        handler.send_delayed(HOUR, ()).unwrap();
        drop(handler);
        t.pass(1);
        t.log.expect(&["callback ran on main", CALLBACK_DROPPED]);
    });
}

#[test]
fn a_panic_costs_no_other_message_and_does_not_keep_the_callback() {
    on_each_pump(|t| {
        let probe = t.log.probe("callback");
        let handler = t.local.handler(move |(), _| {
            probe.ran();
            panic!("boom");
        });
        handler.send(()).unwrap();
        handler.send_delayed(ms(1), ()).unwrap();
        drop(handler);
        assert_eq!(panic_of(|| t.settle()), "boom");
        assert_eq!(panic_of(|| t.pass(1)), "boom");
        t.settle();
        t.log.expect(&["callback ran on main", "callback ran on main", CALLBACK_DROPPED]);
    });
}

#[test]
fn a_loop_that_goes_first_drops_messages_and_callback_and_refuses_more() {
    on_each_pump(|t| {
        let (log, handler) = (t.log, probing(t));
        handler.send(log.probe("message")).unwrap();
        handler.message(log.probe("message")).key(1).delay(HOUR).send().unwrap();
        t.drop_loop();
        let dropped = "message dropped on main";
        log.expect_in_any_order(&[dropped, dropped, CALLBACK_DROPPED]);
        elsewhere(|| {
            assert!(!handler.contains(|_| true) && handler.remove_key(1).is_none());
            assert_eq!(handler.send(log.probe("late")), Err(PostError::Closed));
        });
        log.expect(&["late dropped on other"]);

        assert_eq!(probing(t).send(log.probe("late")), Err(PostError::Closed));
        log.expect_in_any_order(&["late dropped on main", CALLBACK_DROPPED]);
    });
}

#[test]
fn a_stopping_thread_delivers_what_is_due_and_refuses_even_a_replacement() {
    on_each_pump(|t| {
        let (log, worker) = (t.log, t.worker());
        let callback = move |message: &'static str, handler: &Handler<_>| {
            log.push(format!("{message} {:?}", handler.message("late").key(1).send()));
        };
        let handler = worker.runner.task(move || local().handler(callback)).call().unwrap();
        let handler = handler.wait().unwrap();
        let _barrier = worker.runner.raise_barrier();
        handler.send("plain").unwrap();
        handler.message("keyed").key(1).send().unwrap();
        handler.send_delayed(HOUR, "delayed").unwrap();
        worker.stop().unwrap();
        log.expect(&["plain Err(Closed)", "keyed Err(Closed)"]);
    });
}

#[test]
fn messages_that_panic_as_the_loop_drops_them_spare_the_rest() {
    on_each_pump(|t| {
        let handler = t.local.handler(|_: (Bomb, Probe), _| {});
        for delay in [0, 0, 1, 1] {
            handler.send_delayed(ms(delay), (Bomb, t.log.probe("message"))).unwrap();
        }
        assert_eq!(panic_of(|| t.drop_loop()), "bomb");
        t.log.expect(&["message dropped on main"; 4]);
    });
}

#[test]
fn a_callback_may_drop_the_loop() {
    on_each_pump(|t| {
        let (drop_loop, probe) = (t.loop_dropper(), t.log.probe("callback"));
        let handler = t.local.handler(move |_: Option<Probe>, _| {
            drop_loop();
            probe.ran();
        });
        handler.send(None).unwrap();
        handler.send(Some(t.log.probe("message"))).unwrap();
        RunLoop::new().run().unwrap_err();
        let events = ["callback ran on main", CALLBACK_DROPPED, "message dropped on main"];
        t.log.expect_in_any_order(&events);
    });
}

#[test]
fn a_handler_of_a_dropped_loop_leaves_the_threads_next_loop_alone() {
    on_each_pump(|t| {
        let (log, drop_loop, next) = (t.log, t.loop_dropper(), Rc::new(OnceCell::new()));
        let made = Rc::clone(&next);
        let old = t.local.handler(move |_: &str, _| {
            drop_loop();
            let main = MessageLoop::new();
            made.get_or_init(|| (local().handler(move |message: &str, _| log.push(message)), main));
        });
        old.send("old").unwrap();
        drop(old);
        RunLoop::new().run().unwrap_err();
        next.get().unwrap().0.send("new").unwrap();
        run_here();
        log.expect(&["new"]);
    });
}

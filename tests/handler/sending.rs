//! The order in which messages are delivered.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use message_loop::{Handler, PostError, Priority, RunLoop};

use crate::common::*;
use crate::{logging, probing};

#[test]
fn messages_and_tasks_share_one_order() {
    on_each_pump(|t| {
        let (first, second) = (logging(t), logging(t));
        first.send("a").unwrap();
        t.local.post_task(t.log.task("b")).unwrap();
        elsewhere(|| second.send("c").unwrap());
        first.message("d").key(1).send().unwrap();
        first.send_delayed(Duration::ZERO, "e").unwrap();
        first.message("f").pass_barriers().send().unwrap();
        first.send("g").unwrap();
        t.runner.task(t.log.task("high")).priority(Priority::High).post().unwrap();
        t.log.expect(&[]);
        t.settle();
        t.log.expect(&["high", "a", "b", "c", "d", "e", "f", "g"]);
    });
}

#[test]
fn each_of_several_senders_keeps_its_order_among_its_tasks() {
    on_each_pump(|t| {
        thread_local!(static NEXT: RefCell<[u32; 3]> = const { RefCell::new([0; 3]) });
        fn arrive((sender, number): (usize, u32)) {
            NEXT.with_borrow_mut(|next| {
                assert_eq!(next[sender], number);
                next[sender] += 1;
            });
        }
        let handler = t.local.handler(|message, _| arrive(message));
        let senders = [0, 1, 2].map(|sender| {
            let (thread, handler, runner) = (t.worker(), handler.clone(), t.runner.clone());
            let send = move |number| match number % 5 {
                0 => runner.post_task(move || arrive((sender, number))),
                1 => handler.message((sender, number)).pass_barriers().send(),
                _ => handler.send((sender, number)),
            };
            thread.runner.post_task(move || (0..10_000).try_for_each(send).unwrap()).unwrap();
            thread
        });
        t.settle();
        drop(senders);
        assert_eq!(NEXT.take(), [10_000; 3]);
    });
}

#[test]
fn delayed_messages_come_on_their_deadlines() {
    on_each_pump(|t| {
        let (log, clock, start) = (t.log, t.clock.clone(), t.clock.now());
        let handler =
            t.local.handler(move |m, _| log.push(format!("{m} {:?}", clock.now() - start)));
        handler.send_delayed(ms(30), "c").unwrap();
        handler.message("a").at(start + ms(10)).send().unwrap();
        handler.message("b").delay(ms(10)).send().unwrap();
        handler.send_delayed(Duration::MAX, "never").unwrap();
        t.clock.fast_forward(HOUR);
        log.expect(&["a 10ms", "b 10ms", "c 30ms"]);
    });
}

#[test]
fn the_front_is_ahead_of_normal_work_and_barriers_and_the_last_comes_first() {
    on_each_pump(|t| {
        let handler = logging(t);
        handler.send("plain").unwrap();
        let _barrier = t.runner.raise_barrier();
        handler.message("first").delay(HOUR).at_front().send().unwrap();
        elsewhere(|| handler.message("second").at_front().send().unwrap());
        t.runner.task(t.log.task("high")).priority(Priority::High).pass_barriers().post().unwrap();
        t.settle();
        t.log.expect(&["high", "second", "first", "plain"]);
    });
}

#[test]
fn the_front_is_ahead_of_a_batch_that_the_loop_has_begun() {
    on_each_pump(|t| {
        let handler = logging(t);
        let sender = handler.clone();
        let jump = move || elsewhere(|| sender.message("front").at_front().send().unwrap());
        t.runner.post_task(jump).unwrap();
        handler.send("plain").unwrap();
        t.settle();
        t.log.expect(&["front", "plain"]);
    });
}

#[test]
fn the_front_is_not_ahead_of_a_quit_from_another_thread() {
    on_each_pump(|t| {
        let (handler, run) = (logging(t), RunLoop::new());
        let quit = run.quit_handle();
        handler.message("before").at_front().send().unwrap();
        elsewhere(|| quit.quit());
        handler.message("after").at_front().send().unwrap();
        run.run().unwrap();
        t.log.expect(&["before"]);
        t.settle();
        t.log.expect(&["after"]);
    });
}

#[test]
fn every_kind_of_send_wakes_a_sleeping_loop() {
    on_each_pump(|t| {
        let (worker, (arrived, arrivals)) = (t.worker(), std::sync::mpsc::channel());
        let make = move || local().handler(move |(), _| arrived.send(()).unwrap());
        let handler = worker.runner.task(make).call().unwrap().wait().unwrap();
        for round in 0..3000 {
            let message = handler.message(());
            match round % 3 {
                0 => message.send().unwrap(),
                1 => message.at_front().send().unwrap(),
                _ => message.key(0).send().unwrap(),
            }
            arrivals.recv().unwrap();
        }
    });
}

#[test]
fn a_thousand_keyed_requests_give_one_delivery_in_the_place_of_the_last() {
    on_each_pump(|t| {
        let handler = logging(t);
        for _ in 0..1000 {
            handler.message("stale").key(1).send().unwrap();
        }
        handler.message("other key").key(2).send().unwrap();
        handler.message("redraw").key(1).send().unwrap();
        // One more task marks the place of the first request.
        assert_eq!(t.local.pending().tasks().len(), 3);
        t.settle();
        handler.message("again").key(1).send().unwrap();
        t.settle();
        t.log.expect(&["other key", "redraw", "again"]);
    });
}

#[test]
fn a_replaced_message_is_dropped_by_the_sender() {
    on_each_pump(|t| {
        let (log, handler) = (t.log, probing(t));
        handler.message(log.probe("old")).key(1).send().unwrap();
        elsewhere(|| handler.message(log.probe("new")).key(1).send().unwrap());
        t.settle();
        log.expect(&["old dropped on other", "new ran on main", "new dropped on main"]);
    });
}

#[test]
fn a_keyed_delay_starts_anew_and_the_new_timing_wins() {
    on_each_pump(|t| {
        let stamp = t.stamp("message");
        let handler = t.local.handler(move |(), _| stamp());
        let send = |delay| handler.message(()).key(1).delay(ms(delay)).send().unwrap();
        for (first, second) in [(10, 10), (10, 0), (0, 10)] {
            send(first);
            t.clock.advance(ms(5));
            send(second);
            t.pass(95);
        }
        t.log.expect(&["message at 15", "message at 105", "message at 215"]);
    });
}

#[test]
fn a_replacement_has_its_own_way_with_barriers_and_the_front() {
    on_each_pump(|t| {
        let handler = logging(t);
        let barrier = t.runner.raise_barrier();
        handler.message("old").key(1).send().unwrap();
        handler.message("passes").key(1).pass_barriers().send().unwrap();
        handler.message("old").key(2).pass_barriers().send().unwrap();
        handler.message("held").key(2).send().unwrap();
        handler.message("old").key(3).send().unwrap();
        handler.message("front").key(3).at_front().send().unwrap();
        t.settle();
        t.log.expect(&["front", "passes"]);
        drop(barrier);
        t.settle();
        t.log.expect(&["held"]);
    });
}

#[test]
fn the_last_of_racing_keyed_sends_is_always_delivered() {
    on_each_pump(|t| {
        let (worker, seen) = (t.worker(), Rc::new(RefCell::new(Vec::new())));
        let shared = seen.clone();
        let handler = t.local.handler(move |n: u32, _| shared.borrow_mut().push(n));
        let send = move || (0..=20_000).for_each(|n| handler.message(n).key(0).send().unwrap());
        worker.runner.post_task(send).unwrap();
        t.settle();
        assert!(seen.borrow().is_sorted_by(|a, b| a < b));
        assert_eq!(seen.borrow().last(), Some(&20_000));
    });
}

#[test]
fn a_full_backlog_refuses_all_but_passing_messages_and_keeps_the_one_to_be_replaced() {
    with_small_backlog(|t| {
        let (log, handler) = (t.log, probing(t));
        handler.message(log.probe("kept")).key(1).send().unwrap();
        fill(&t.runner);
        assert_eq!(handler.send(log.probe("refused")), Err(PostError::Full));
        let replacement = handler.message(log.probe("refused")).key(1).delay(ms(1));
        assert_eq!(replacement.send(), Err(PostError::Full));
        log.expect(&["refused dropped on main"; 2]);
        handler.message(log.probe("passing")).pass_barriers().send().unwrap();
        t.pass(1);
        let passing = ["passing ran on main", "passing dropped on main"];
        log.expect(&[["kept ran on main", "kept dropped on main"], passing].concat());
    });
}

#[test]
fn large_messages_count_against_the_backlog() {
    with_small_backlog(|t| {
        let handler = t.local.handler(|_: [u8; 4096], _| {});
        let plain = (0..1000).take_while(|_| handler.send([0; 4096]).is_ok()).count();
        t.settle();
        let delayed = (0..1000).take_while(|_| handler.send_delayed(HOUR, [0; 4096]).is_ok());
        let delayed = delayed.count();
        assert!(plain < 100 && delayed < 100, "{plain} and {delayed} messages of 4 KiB in 64 KiB");
    });
}

#[test]
fn replaced_messages_at_the_front_do_not_pile_up() {
    with_small_backlog(|t| {
        let handler = logging(t);
        let send = || handler.message("front").at_front().key(0).send();
        assert_eq!((0..10_000).find_map(|_| send().err()), None);
        assert_eq!(t.local.pending().tasks().len(), 1);
        t.settle();
        t.log.expect(&["front"]);
    });
}

/// A handler that logs its messages, and calls `modal` for the one that is "modal".
fn nesting(t: &Rig, modal: fn(&Handler<&'static str>)) -> Handler<&'static str> {
    let log = t.log;
    t.local.handler(move |message, handler| {
        if message == "modal" {
            modal(handler);
        }
        log.push(message);
    })
}

#[test]
fn messages_wait_in_order_for_a_callback_that_is_in_a_nested_run() {
    on_each_pump(|t| {
        let handler = nesting(t, |_| run_here());
        for message in ["modal", "a", "modal", "b"] {
            handler.send(message).unwrap();
        }
        logging(t).send("other handler").unwrap();
        handler.message("c").key(1).send().unwrap();
        t.settle();
        t.log.expect(&["other handler", "modal", "a", "modal", "b", "c"]);
    });
}

#[test]
fn a_message_that_waited_for_the_callback_keeps_its_place_among_the_tasks_that_were_skipped() {
    on_each_pump(|t| {
        let handler = nesting(t, |_| run_here());
        handler.send("modal").unwrap();
        t.local.post_non_nestable_task(t.log.task("skipped")).unwrap();
        handler.send("waited").unwrap();
        t.local.post_non_nestable_task(t.log.task("later")).unwrap();
        t.settle();
        t.log.expect(&["modal", "skipped", "waited", "later"]);
    });
}

#[test]
fn a_message_that_waits_for_the_callback_can_still_be_removed() {
    on_each_pump(|t| {
        let handler = nesting(t, |handler| {
            run_here();
            assert_eq!(handler.remove(|&message| message == "a"), 1);
            assert_eq!(handler.remove_key(1), Some("b"));
            handler.send("d").unwrap();
        });
        handler.send("modal").unwrap();
        handler.send("a").unwrap();
        handler.message("b").key(1).send().unwrap();
        handler.send("c").unwrap();
        t.settle();
        t.log.expect(&["modal", "c", "d"]);
    });
}

#[test]
fn a_message_for_the_front_comes_before_those_that_wait_for_the_callback() {
    on_each_pump(|t| {
        let handler = nesting(t, |handler| {
            run_here();
            handler.send("b").unwrap();
            handler.message("front").at_front().send().unwrap();
        });
        handler.send("modal").unwrap();
        handler.send("a").unwrap();
        t.settle();
        t.log.expect(&["modal", "front", "a", "b"]);
    });
}

#[test]
fn a_quit_comes_between_two_messages() {
    on_each_pump(|t| {
        let (log, run) = (t.log, RunLoop::new());
        let quit = run.quit_handle();
        let handler = t.local.handler(move |message: u8, _| {
            log.push(message);
            quit.quit();
        });
        (1..=2).for_each(|message| handler.send(message).unwrap());
        run.run().unwrap();
        log.expect(&["1"]);
        assert!(handler.contains(|&message| message == 2));
    });
}

#[test]
fn a_message_has_its_send_as_its_origin() {
    on_each_pump(|t| {
        let handler = t.local.handler(|_, _| {});
        let line = line!();
        handler.message("").at_front().send().unwrap();
        handler.send("").unwrap();
        handler.send_delayed(HOUR, "").unwrap();
        drop(handler);
        assert_eq!(pending_lines(), [line + 1, line + 2, line - 1, line + 3]);
    });
}

#[test]
fn a_message_that_had_to_wait_keeps_its_origin() {
    on_each_pump(|t| {
        let worker = t.worker();
        let send_two = || {
            let handler =
                local().handler(|nests, _| if nests { run_here() } else { panic!("boom") });
            handler.send(true).unwrap();
            handler.send(false).map(|()| line!()).unwrap()
        };
        let line = worker.runner.task(send_two).call().unwrap().wait().unwrap();
        t.settle();
        assert_eq!(worker.stop().unwrap_err().origin().line(), line);
    });
}

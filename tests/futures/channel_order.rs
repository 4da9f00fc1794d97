//! A channel's value takes its place in the loop's one order as it is sent.

use std::sync::mpsc;

use message_loop::{ChannelSender, RunLoop, Thread};

use crate::common::*;

fn logging(t: &Rig, capacity: usize) -> ChannelSender<&'static str> {
    let log = t.log;
    t.local.channel(capacity, move |value| log.push(value))
}

#[test]
fn a_remote_quit_comes_after_the_values_sent_before_it_and_before_the_others() {
    on_each_pump(|t| {
        let (sender, run) = (logging(t, 64), RunLoop::new());
        let quit = run.quit_handle();
        elsewhere(move || {
            (0..10).for_each(|_| sender.send("before").unwrap());
            quit.quit();
            sender.send("after").unwrap();
        });
        run.run().unwrap();
        t.log.expect(&["before"; 10]);
        t.settle();
        t.log.expect(&["after"]);
    });
}

#[test]
fn a_running_loop_delivers_every_value_that_came_before_a_remote_quit() {
    on_each_pump(|t| {
        for _ in 0..200 {
            let (sender, run) = (logging(t, 4), RunLoop::new());
            let quit = run.quit_handle();
            let thread = std::thread::spawn(move || {
                (0..10).for_each(|_| sender.send("value").unwrap());
                quit.quit();
            });
            run.run().unwrap();
            t.log.expect(&["value"; 10]);
            thread.join().unwrap();
        }
    });
}

#[test]
fn a_value_goes_before_a_later_task_timeout_and_barrier() {
    on_each_pump(|t| {
        let sender = logging(t, 4);
        t.local.post_delayed_task(ms(1), t.log.task("timeout")).unwrap();
        sender.send("value").unwrap();
        t.local.post_task(t.log.task("task")).unwrap();
        t.clock.advance(ms(1));
        let barrier = t.local.raise_barrier();
        sender.send("held").unwrap();
        t.settle();
        t.log.expect(&["value", "task", "timeout"]);
        drop(barrier);
        t.settle();
        t.log.expect(&["held"]);
    });
}

#[test]
fn values_of_two_channels_messages_and_tasks_run_in_the_order_that_one_thread_sent_them() {
    on_each_pump(|t| {
        let (first, second, log, runner) = (logging(t, 400), logging(t, 400), t.log, &t.runner);
        let handler = t.local.handler(move |message: &str, _| log.push(message));
        let send_all = || {
            for key in 0..400 {
                second.send("second").unwrap();
                runner.post_task(log.task("task")).unwrap();
                first.send("first").unwrap();
                handler.message("keyed").key(key).send().unwrap();
                runner.task(log.task("cancelable")).post_cancelable().unwrap();
                handler.send("message").unwrap();
            }
        };
        let round = ["second", "task", "first", "keyed", "cancelable", "message"];
        for is_remote in [false, true] {
            if is_remote {
                elsewhere(send_all)
            } else {
                send_all()
            }
            t.settle();
            t.log.expect(&round.repeat(400));
        }
    });
}

#[test]
fn every_value_that_is_accepted_during_a_stop_is_delivered() {
    for _ in 0..200 {
        let (worker, (log, delivered)) = (Thread::spawn("worker").unwrap(), mpsc::channel());
        let runner = worker.typed_runner();
        let make = runner.task(|local| local.channel(256, move |()| log.send(()).unwrap()));
        let sender = make.call().unwrap().wait().unwrap();
        std::thread::scope(|scope| {
            let flood = || (0_u64..).take_while(|_| sender.send(()).is_ok()).count();
            let floods = [scope.spawn(flood), scope.spawn(flood)];
            delivered.recv().unwrap();
            worker.stop().unwrap();
            let accepted: usize = floods.into_iter().map(|flood| flood.join().unwrap()).sum();
            assert_eq!(1 + delivered.iter().count(), accepted);
        });
    }
}

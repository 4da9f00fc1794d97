//! The bounded channel onto a loop.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::mpsc;

use message_loop::{ChannelSender, Priority, RunLoop, SendError, Thread};

use crate::common::*;

const CALLBACK_DROPPED: &str = "callback dropped on main";

/// A channel that logs its values, and the drop of its callback. It calls `on_zero` for a 0.
fn logging(t: &Rig, capacity: usize, on_zero: impl Fn() + 'static) -> ChannelSender<u32> {
    let (log, probe) = (t.log, t.log.probe("callback"));
    t.local.channel(capacity, move |value| {
        let _owned = &probe;
        if value == 0 {
            on_zero();
        }
        log.push(value);
    })
}

#[test]
fn it_holds_exactly_its_capacity_and_gives_the_next_value_back() {
    on_each_pump(|t| {
        let sender = logging(t, 2, || {});
        for _ in 0..3 {
            elsewhere(|| (1..=2).for_each(|value| sender.try_send(value).unwrap()));
            assert_eq!(sender.try_send(3), Err(SendError::Full(3)));
            assert_eq!(sender.send(4), Err(SendError::Full(4)), "its own thread cannot block");
            t.log.expect(&[]);
            t.settle();
            t.log.expect(&["1", "2"]);
        }
    });
}

#[test]
fn blocking_senders_lose_nothing_and_keep_their_order() {
    on_each_pump(|t| {
        let (run, mut next) = (RunLoop::new(), [0; 3]);
        let quit = run.quit_handle();
        let sender = t.local.channel(2, move |(from, number): (usize, u32)| {
            assert_eq!(std::mem::replace(&mut next[from], number + 1), number);
            if next == [2000; 3] {
                quit.quit();
            }
        });
        for from in 0..3 {
            let sender = sender.clone();
            std::thread::spawn(move || (0..2000).for_each(|n| sender.send((from, n)).unwrap()));
        }
        run.run().unwrap();
    });
}

#[test]
fn a_try_always_wakes_the_loop() {
    on_each_pump(|t| {
        let (worker, (echo, echoes)) = (t.worker(), mpsc::channel());
        let make = move || local().channel(1, move |n: u32| echo.send(n).unwrap());
        let sender = worker.runner.task(make).call().unwrap().wait().unwrap();
        for n in 0..5000 {
            sender.try_send(n).unwrap();
            assert_eq!(echoes.recv(), Ok(n));
        }
    });
}

#[test]
fn each_of_many_channels_gets_its_own_values() {
    on_each_pump(|t| {
        let total = Rc::new(Cell::new(0));
        let open = |own: u32| {
            let total = total.clone();
            t.local.channel(1, move |value| total.set(total.get() + u32::from(value == own)))
        };
        for round in 1..=3 {
            let senders: Vec<_> = (0..200).map(open).collect();
            senders.iter().zip(0..).for_each(|(sender, n)| sender.try_send(n).unwrap());
            drop(senders);
            t.settle();
            assert_eq!((total.get(), Rc::strong_count(&total)), (200 * round, 1));
        }
    });
}

#[test]
fn a_value_is_a_task_of_normal_priority_which_a_barrier_holds() {
    on_each_pump(|t| {
        let (sender, line) = (t.local.channel(4, |()| {}), line!());
        let barrier = t.runner.raise_barrier();
        sender.try_send(()).unwrap();
        drop(sender);
        t.settle();
        assert_eq!(pending_lines(), [line; 2]);
        assert_eq!(t.local.pending().tasks()[0].priority, Priority::Normal);
        drop(barrier);
        t.settle();
        assert_eq!(pending_lines(), []);
    });
}

#[test]
fn a_value_does_not_overtake_a_task_that_was_posted_before_it() {
    on_each_pump(|t| {
        let sender = logging(t, 2, || {});
        let (runner, remote, task) = (t.runner.clone(), sender.clone(), t.log.task("task"));
        let produce = move || (runner.post_task(task).unwrap(), remote.try_send(2).unwrap());
        t.local.post_task(move || _ = elsewhere(produce)).unwrap();
        sender.try_send(1).unwrap();
        t.settle();
        t.log.expect(&["1", "task", "2"]);
    });
}

#[test]
fn a_full_backlog_loses_no_value() {
    with_small_backlog(|t| {
        let sender = logging(t, 1, || {});
        fill(&t.runner);
        sender.try_send(1).unwrap();
        t.settle();
        t.log.expect(&["1"]);
    });
}

#[test]
fn values_wait_for_a_callback_that_is_in_a_nested_run() {
    on_each_pump(|t| {
        let sender = logging(t, 4, run_here);
        [0, 1, 0, 2].into_iter().for_each(|value| sender.send(value).unwrap());
        drop(sender);
        t.settle();
        t.log.expect(&["0", "1", "0", "2", CALLBACK_DROPPED]);
    });
}

#[test]
fn a_value_that_waits_for_the_callback_does_not_keep_it_alive() {
    on_each_pump(|t| {
        let run = RunLoop::new();
        let quit = run.quit_handle();
        let sender = logging(t, 2, move || {
            run_here();
            quit.quit();
        });
        (0..2).for_each(|value| sender.try_send(value).unwrap());
        run.run().unwrap();
        t.drop_loop();
        t.log.expect(&["0", CALLBACK_DROPPED]);
    });
}

#[test]
fn the_callback_is_dropped_on_its_loop_after_the_last_sender() {
    on_each_pump(|t| {
        let sender = logging(t, 1, || {});
        let clone = sender.clone();
        drop(sender);
        t.settle();
        t.log.expect(&[]);
        elsewhere(|| drop(clone));
        t.settle();
        t.log.expect(&[CALLBACK_DROPPED]);
    });
}

#[test]
fn a_panic_costs_no_other_value() {
    on_each_pump(|t| {
        let sender = logging(t, 4, || panic!("boom"));
        [0, 1, 0].into_iter().for_each(|value| sender.send(value).unwrap());
        drop(sender);
        assert_eq!([panic_of(run_here), panic_of(run_here)], ["boom"; 2]);
        t.settle();
        t.log.expect(&["1", CALLBACK_DROPPED]);
    });
}

#[test]
fn a_loop_that_goes_first_drops_the_buffer_and_releases_a_blocked_sender() {
    on_each_pump(|t| {
        let sender = t.local.channel(2, |_: Option<(Bomb, Probe)>| {});
        (0..2).for_each(|_| sender.send(Some((Bomb, t.log.probe("value")))).unwrap());
        let blocked = sender.clone();
        let blocked = std::thread::spawn(move || blocked.send(None));
        assert_eq!(panic_of(|| t.drop_loop()), "bomb");
        t.log.expect(&["value dropped on main"; 2]);
        assert!(matches!(blocked.join().unwrap(), Err(SendError::Closed(None))));
        assert!(matches!(sender.try_send(None), Err(SendError::Closed(None))));
        assert_eq!(logging(t, 1, || {}).send(7), Err(SendError::Closed(7)));
    });
}

#[test]
fn a_sender_that_is_blocked_when_the_loop_closes_gets_its_value_back() {
    on_each_pump(|t| {
        for round in 0..40 {
            let worker = t.worker();
            let make = || local().channel(1, |_: u8| {});
            let sender = worker.runner.task(make).call().unwrap().wait().unwrap();
            let _barrier = worker.runner.raise_barrier();
            sender.send(1).unwrap();
            let blocked = std::thread::spawn(move || sender.send(2));
            // It may be blocked by then or not: the answer is the same.
            std::thread::sleep(ms(1));
            if round % 2 == 0 { worker.stop() } else { worker.stop_now() }.unwrap();
            assert_eq!(blocked.join().unwrap(), Err(SendError::Closed(2)));
        }
    });
}

#[test]
fn a_closing_loop_may_join_a_thread_that_is_blocked_in_a_send() {
    on_each_pump(|t| {
        let (sender, producer) = (t.local.channel(1, |()| {}), Thread::spawn("producer").unwrap());
        sender.try_send(()).unwrap();
        let blocked = producer.task_runner().task(move || sender.send(())).call().unwrap();
        t.local.post_delayed_task(HOUR, owning(producer)).unwrap();
        // Nothing tells that it has blocked. If it has not, it is refused all the same.
        std::thread::sleep(ms(20));
        t.drop_loop();
        assert_eq!(blocked.wait(), Ok(Err(SendError::Closed(()))));
    });
}

#[test]
fn a_stop_delivers_the_values_that_were_accepted() {
    on_each_pump(|t| {
        let (log, worker) = (t.log, t.worker());
        let make = move || local().channel(4, move |value: u8| log.push(value));
        let sender = worker.runner.task(make).call().unwrap().wait().unwrap();
        let runner = worker.runner.clone();
        let send_and_stop = move || {
            (1..=2).for_each(|value| sender.try_send(value).unwrap());
            worker.stop().unwrap();
            assert_eq!(sender.try_send(3), Err(SendError::Closed(3)));
        };
        runner.task(send_and_stop).call().unwrap().wait().unwrap();
        t.settle();
        log.expect(&["1", "2"]);
    });
}

#[test]
fn values_that_race_with_a_stop_are_given_back_or_end_on_the_loops_thread() {
    on_each_pump(|t| {
        for _ in 0..100 {
            let (log, worker) = (t.log, t.worker());
            let make = || local().channel(2, drop::<Probe>);
            let sender = worker.runner.task(make).call().unwrap().wait().unwrap();
            sender.send(log.probe("value")).unwrap();
            let flood = std::thread::spawn(move || {
                let send = |_: &usize| sender.send(log.probe("value")).map_err(std::mem::forget);
                1 + (0..).take_while(|n| send(n).is_ok()).count()
            });
            worker.runner.flush().unwrap();
            worker.stop().unwrap();
            log.expect(&vec!["value dropped on worker"; flood.join().unwrap()]);
        }
    });
}

#[test]
fn a_callback_may_drop_the_loop() {
    on_each_pump(|t| {
        let sender = logging(t, 4, t.loop_dropper());
        (0..=1).for_each(|value| sender.send(value).unwrap());
        RunLoop::new().run().unwrap_err();
        t.log.expect(&["0", CALLBACK_DROPPED]);
        assert_eq!(sender.send(2), Err(SendError::Closed(2)));
    });
}

#[test]
fn a_capacity_of_zero_panics_at_the_caller() {
    on_each_pump(|t| assert_panics_here("capacity", || t.local.channel(0, |()| {})));
}

#[test]
fn a_flush_waits_for_the_values_sent_before_it() {
    on_each_pump(|t| {
        let (worker, log) = (t.worker(), t.log);
        let slowly = move |value: u32| {
            std::thread::sleep(ms(1));
            log.push(value);
        };
        let sender =
            worker.runner.task(move || local().channel(1, slowly)).call().unwrap().wait().unwrap();
        for value in 0..20 {
            sender.send(value).unwrap();
            worker.runner.flush().unwrap();
            log.expect(&[&value.to_string()]);
        }
    });
}

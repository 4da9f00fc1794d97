//! Mock time, on the production loop.

#[path = "../common/mod.rs"]
mod common;
mod hosts;
#[cfg(unix)]
mod pipes;

use std::cell::Cell;
use std::io;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use common::*;
use message_loop::testing::MockClock;
use message_loop::{
    LoopOptions, MessageLoop, Pump, PumpWaker, RunLoop, TaskRunner, Thread, Wait, sleep,
};

/// Runs `test` with a clock that soon gives up.
fn impatiently(test: fn(&Rig)) {
    on_each_pump_with(ms(300), |clock| LoopOptions::new().mock_clock(clock), test);
}

#[test]
fn fast_forward_stops_at_each_deadline_and_ends_on_target() {
    on_each_pump(|t| {
        let (tick, woke, second) = (t.stamp("timer"), t.stamp("sleep"), t.stamp("follow-up"));
        let timer = t.local.timer(move |_| tick());
        timer.start_repeating(ms(20));
        t.local.spawn_local(async move { (sleep(ms(30)).await, woke()) }).unwrap();
        let first = move || local().post_delayed_task(Duration::from_nanos(1), second).unwrap();
        t.local.post_delayed_task(ms(7), first).unwrap();
        t.runner.post_delayed_task(ms(45), t.stamp("on target")).unwrap();
        t.runner.post_delayed_task(ms(45) + Duration::from_nanos(1), t.stamp("beyond")).unwrap();
        let start = t.clock.now();
        t.pass(45);
        let events = ["follow-up at 7.000001", "timer at 20", "sleep at 30", "timer at 40"];
        t.log.expect(&[&events[..], &["on target at 45"]].concat());
        assert_eq!([t.clock.now(), t.runner.now(), t.local.now()], [start + ms(45); 3]);
    });
}

#[test]
fn a_day_of_timers_runs_without_sleeping() {
    on_each_pump(|t| {
        let start = t.clock.now();
        let timers = [7, 60, 3600].map(|seconds| {
            let (period, ticks) = (Duration::from_secs(seconds), Rc::new(Cell::new(0)));
            let count = ticks.clone();
            let timer = t.local.timer(move |_| {
                count.set(count.get() + 1);
                assert_eq!(local().now(), start + period * count.get());
            });
            timer.start_repeating(period);
            (timer, ticks)
        });
        t.clock.fast_forward(24 * HOUR);
        assert_eq!(timers.map(|(_, ticks)| ticks.get()), [12_342, 1440, 24]);
    });
}

#[test]
fn time_stands_still_while_a_worker_replies() {
    on_each_pump(|t| {
        let (worker, run, replied) = (t.worker(), RunLoop::new(), t.stamp("reply"));
        let quit = run.quit_handle();
        t.runner.post_delayed_task(ms(1), t.stamp("timeout")).unwrap();
        let slow = worker.runner.task(|| std::thread::sleep(ms(20)));
        slow.reply(move |_| _ = (replied(), quit.quit())).post().unwrap();
        run.run().unwrap();
        t.log.expect(&["reply at 0"]);
    });
}

#[test]
fn fast_forward_waits_for_a_slow_worker_before_it_moves_time() {
    on_each_pump(|t| {
        let (worker, replied) = (t.worker(), t.stamp("reply"));
        t.runner.post_delayed_task(ms(2), t.stamp("timeout")).unwrap();
        let slow = worker.runner.task(|| std::thread::sleep(ms(20))).delay(ms(1));
        slow.reply(move |_| replied()).post().unwrap();
        t.pass(2);
        t.log.expect(&["reply at 1", "timeout at 2"]);
    });
}

#[test]
fn cancelled_and_held_tasks_neither_move_time_nor_hang_it() {
    on_each_pump(|t| {
        let (start, _barrier) = (t.clock.now(), t.runner.raise_barrier());
        t.runner.task(t.stamp("cancelled")).delay(HOUR).post_cancelable().unwrap().cancel();
        t.runner.post_delayed_task(ms(1), t.stamp("held")).unwrap();
        t.settle();
        assert_eq!(t.clock.now(), start);
        t.pass(5);
        assert_eq!(t.clock.now(), start + ms(5));
        t.log.expect(&[]);
    });
}

#[test]
fn advance_jumps_and_runs_nothing_on_this_thread_but_wakes_the_others() {
    on_each_pump(|t| {
        let worker = t.worker();
        t.runner.post_delayed_task(ms(1), t.stamp("here")).unwrap();
        let there = worker.runner.task(t.stamp("there")).delay(ms(1)).call().unwrap();
        t.settle();
        t.clock.advance(ms(10));
        there.wait().unwrap();
        t.log.expect(&["there at 10"]);
        t.settle();
        t.log.expect(&["here at 10"]);
    });
}

#[test]
fn a_task_that_advances_past_the_target_does_not_turn_time_back() {
    on_each_pump(|t| {
        let (clock, start) = (t.clock.clone(), t.clock.now());
        t.local.post_delayed_task(ms(1), move || clock.advance(ms(50))).unwrap();
        t.pass(10);
        assert_eq!(t.clock.now(), start + ms(51));
    });
}

/// Goes round `ring`, with `delay` before each hop, and logs when it has arrived.
fn relay(mut ring: Vec<TaskRunner>, hops: u32, delay: Duration, end: impl Fn() + Send + 'static) {
    ring.rotate_left(1);
    let Some(hops) = hops.checked_sub(1) else { return end() };
    ring[0].clone().post_delayed_task(delay, move || relay(ring, hops, delay, end)).unwrap();
}

#[test]
fn threads_on_one_clock_are_all_idle_before_it_moves() {
    on_each_pump(|t| {
        let workers = [t.worker(), t.worker(), t.worker()];
        let mut ring: Vec<_> = workers.iter().map(|worker| worker.runner.clone()).collect();
        for _ in 0..100 {
            relay(ring.clone(), 20, Duration::ZERO, t.stamp("immediate"));
            t.settle();
            t.log.expect(&["immediate at 0"]);
        }
        ring.push(t.runner.clone());
        relay(ring.clone(), 200, ms(3), t.stamp("slow"));
        relay(ring, 250, ms(2), t.stamp("fast"));
        t.pass(1000);
        t.log.expect(&["fast at 500", "slow at 600"]);
    });
}

#[test]
fn the_timers_of_a_worker_fire_on_their_own_deadlines_however_close() {
    on_each_pump(|t| {
        let (worker, start, log) = (t.worker(), t.clock.now(), t.log);
        let tick = move |_: &_| log.push((local().now() - start).as_nanos());
        let start_timer = move || {
            let timer = local().timer(tick);
            timer.start_repeating(Duration::from_nanos(3));
            local().post_delayed_task(Duration::from_nanos(1000), owning(timer)).unwrap();
        };
        worker.runner.post_task(start_timer).unwrap();
        t.pass(1);
        assert_eq!(log.take(), (1..=333).map(|n| (3 * n).to_string()).collect::<Vec<_>>());
    });
}

#[test]
fn the_clock_waits_for_values_in_channels_and_for_idle_handlers() {
    on_each_pump(|t| {
        let (log, worker) = (t.log, t.worker());
        let receive = move |()| {
            on_idle(ControlFlow::Break(()), log.task("idle")).detach();
        };
        let sender = worker.runner.task(move || local().channel(1, receive)).call().unwrap();
        let sender = sender.wait().unwrap();
        for _ in 0..300 {
            sender.try_send(()).unwrap();
            t.settle();
            log.expect(&["idle"]);
        }
    });
}

#[test]
fn a_post_that_comes_just_as_this_threads_run_ends_is_still_run() {
    type Post = Box<dyn FnOnce() + Send>;

    /// A run wakes its pump as it ends, and this one then posts.
    struct Late(Arc<Mutex<Option<Post>>>);

    impl Pump for Late {
        fn waker(&self) -> PumpWaker {
            let post = Arc::clone(&self.0);
            PumpWaker::new(move || {
                post.lock().unwrap().take().into_iter().for_each(elsewhere);
                Ok(())
            })
        }

        fn as_wait(&self) -> Option<&dyn Wait> {
            Some(self)
        }
    }

    impl Wait for Late {
        fn wait(&self, _: Option<Instant>) -> io::Result<bool> {
            Ok(false)
        }
    }

    let (clock, (log, ran)) = (MockClock::new(), mpsc::channel());
    let main =
        MessageLoop::with_options(Late(Arc::default()), LoopOptions::new().mock_clock(&clock));
    let runner = main.task_runner();
    let post = move || runner.post_task(move || log.send(()).unwrap()).unwrap();
    *main.pump().0.lock().unwrap() = Some(Box::new(post));
    clock.run_until_idle();
    assert_eq!(ran.try_recv(), Ok(()));
}

#[test]
fn a_thread_without_a_loop_can_move_the_clock() {
    on_each_pump(|t| {
        let (worker, clock) = (t.worker(), &t.clock);
        worker.runner.post_delayed_task(ms(5), t.stamp("task")).unwrap();
        t.drop_loop();
        elsewhere(|| clock.fast_forward(ms(10)));
        t.log.expect(&["task at 5"]);
    });
}

#[test]
fn threads_may_join_and_leave_the_clock_on_the_way() {
    on_each_pump(|t| {
        let (early, (keep, _kept)) = (t.worker(), mpsc::channel());
        let (options, stamp) = (LoopOptions::new().mock_clock(&t.clock), t.stamp("late"));
        early.runner.post_delayed_task(ms(20), t.stamp("early")).unwrap();
        let swap = move || {
            early.stop().unwrap();
            let late = Thread::builder("late").options(options).spawn().unwrap();
            late.task_runner().post_delayed_task(ms(5), stamp).unwrap();
            keep.send(late).unwrap();
        };
        t.local.post_delayed_task(ms(10), swap).unwrap();
        t.pass(100);
        t.log.expect(&["late at 15"]);
    });
}

#[test]
fn a_worker_that_waits_in_a_nested_run_is_idle() {
    on_each_pump(|t| {
        let (worker, stamp) = (t.worker(), t.stamp("woke"));
        let nap = move || local().block_on(sleep(ms(10))).map(|()| stamp()).unwrap();
        worker.runner.post_task(nap).unwrap();
        t.pass(20);
        t.log.expect(&["woke at 10"]);
    });
}

#[test]
fn it_is_chosen_per_loop() {
    on_each_pump(|t| {
        let real = Thread::spawn("real").unwrap();
        let other = LoopOptions::new().mock_clock(&MockClock::new());
        let other = Thread::builder("other").options(other).spawn().unwrap();
        let _busy = occupy(&other.task_runner());
        other.task_runner().post_delayed_task(ms(1), t.log.task("other clock")).unwrap();
        real.task_runner().post_delayed_task(HOUR, t.log.task("real time")).unwrap();
        t.clock.fast_forward(2 * HOUR);
        real.task_runner().task(|| {}).delay(ms(1)).call().unwrap().wait().unwrap();
        assert!(real.task_runner().now() <= Instant::now());
        t.log.expect(&[]);
    });
}

#[test]
fn the_panic_of_a_task_comes_out_and_leaves_the_clock_at_its_deadline() {
    on_each_pump(|t| {
        let start = t.clock.now();
        t.local.post_delayed_task(ms(3), || panic!("boom")).unwrap();
        t.local.post_delayed_task(ms(5), t.stamp("next")).unwrap();
        assert_eq!(panic_of(|| t.pass(10)), "boom");
        assert_eq!(t.clock.now(), start + ms(3));
        t.pass(10);
        t.log.expect(&["next at 5"]);
    });
}

#[test]
fn a_hung_run_fails_and_lists_what_is_pending() {
    impatiently(|t| {
        let (_, line) = (t.runner.post_delayed_task(HOUR, || {}), line!());
        let start = Instant::now();
        let message = panic_of(|| RunLoop::new().run());
        assert!(start.elapsed() >= ms(300));
        assert!(message.contains(&format!("{}:{line}:", file!())), "{message}");
        assert!(message.contains("a deadline in 3600.0s"), "{message}");
        assert!(panic_of(|| t.local.block_on(sleep(ms(7)))).contains("a deadline in 7.0ms"));
    });
}

#[test]
fn a_hung_nested_run_fails_too() {
    impatiently(|t| {
        t.local.post_task(|| RunLoop::new().allow_nested_tasks().run().unwrap()).unwrap();
        t.local.post_non_nestable_task(|| {}).unwrap();
        let message = panic_of(|| t.settle());
        assert!(message.contains("a nested run to end"), "{message}");
    });
}

#[test]
fn tasks_that_repost_for_ever_fail_the_step() {
    impatiently(|t| {
        relay(vec![t.runner.clone()], u32::MAX, Duration::ZERO, || {});
        assert!(panic_of(|| t.clock.fast_forward(HOUR)).contains(file!()));
    });
}

#[test]
fn a_stuck_worker_fails_the_step_at_the_caller() {
    impatiently(|t| {
        let worker = t.worker();
        let _busy = occupy(&worker.runner);
        assert_panics_here("stuck in a task", || t.clock.run_until_idle());
    });
}

#[test]
fn a_thread_may_idle_for_longer_than_the_timeout() {
    impatiently(|t| {
        let worker = t.worker();
        std::thread::sleep(ms(400));
        worker.runner.flush().unwrap();
        worker.stop().unwrap();
    });
}

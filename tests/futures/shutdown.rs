//! Futures whose loop goes away.

use std::future::pending;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use message_loop::{PostError, RunError, RunLoop, TaskError, ThreadBound, WaitError, sleep};

use crate::common::*;
use crate::{stuck, yield_now};

const DROPPED: Result<(), WaitError> = Err(WaitError::Task(TaskError::Dropped));

#[test]
fn the_loop_drops_its_futures_whoever_holds_their_wakers() {
    on_each_pump(|t| {
        let (sender, wakers) = mpsc::channel();
        let spawn = || t.local.spawn_local(stuck(Rc::new(t.log.probe("future")), sender.clone()));
        let (waiting, woken) = (spawn().unwrap(), spawn().unwrap());
        t.settle();
        let wakers: Vec<_> = wakers.try_iter().collect();
        wakers[1].wake_by_ref();
        let unstarted = spawn().unwrap();
        t.drop_loop();
        t.log.expect(&["future dropped on main"; 3]);
        elsewhere(|| wakers.into_iter().for_each(std::task::Waker::wake));
        assert_eq!([waiting, woken, unstarted].map(|handle| handle.wait()), [DROPPED; 3]);
        assert_eq!(spawn().unwrap_err(), PostError::Closed);
        t.log.expect(&["future dropped on main"]);
    });
}

#[test]
fn a_detached_future_that_nobody_can_wake_is_dropped_on_its_loop() {
    on_each_pump(|t| {
        let (sender, wakers) = mpsc::channel();
        t.local.spawn_local(stuck(Rc::new(t.log.probe("future")), sender)).unwrap();
        t.settle();
        elsewhere(move || drop(wakers));
        t.drop_loop();
        t.log.expect(&["future dropped on main"]);
    });
}

#[test]
fn wakes_and_cancels_that_race_with_a_stop_leave_every_drop_on_the_loops_thread() {
    on_each_pump(|t| {
        for round in 0..100 {
            let (log, worker, (sender, wakers)) = (t.log, t.worker(), mpsc::channel());
            let spawn = move |_| {
                local().spawn_local(stuck(Rc::new(log.probe("future")), sender.clone())).unwrap()
            };
            let handles = worker.runner.task(|| (0..20).map(spawn).collect::<Vec<_>>());
            let mut handles = handles.call().unwrap().wait().unwrap();
            let wakers: Vec<_> = wakers.iter().take(20).collect();
            let (stopped, start) = (AtomicBool::new(false), std::sync::Barrier::new(2));
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    start.wait();
                    while !stopped.load(Ordering::Relaxed) {
                        wakers.iter().for_each(|waker| waker.wake_by_ref());
                        handles.pop().into_iter().for_each(|handle| handle.cancel());
                        std::thread::yield_now();
                    }
                });
                start.wait();
                let result = if round % 2 == 0 { worker.stop() } else { worker.stop_now() };
                stopped.store(true, Ordering::Relaxed);
                result.unwrap();
            });
            log.expect(&["future dropped on worker"; 20]);
        }
    });
}

#[test]
fn a_stop_ends_futures_that_yield_sleep_or_await_each_other() {
    on_each_pump(|t| {
        let (log, worker) = (t.log, t.worker());
        let sleeper = worker.runner.spawn(async move {
            let _probe = log.probe("future");
            sleep(HOUR).await;
        });
        let awaiter = worker.runner.spawn(async move {
            let _probe = log.probe("future");
            _ = sleeper.unwrap().await;
            pending::<()>().await;
        });
        let yielder = worker.runner.spawn(async move {
            let _probe = log.probe("future");
            loop {
                yield_now().await;
            }
        });
        worker.stop().unwrap();
        log.expect(&["future dropped on worker"; 3]);
        assert_eq!([awaiter.unwrap().wait(), yielder.unwrap().wait()], [DROPPED; 2]);
    });
}

#[test]
fn destructors_that_panic_or_spawn_during_shutdown_spare_no_future() {
    on_each_pump(|t| {
        for _ in 0..3 {
            let (log, runner) = (t.log, t.local.clone());
            let respawn = on_drop(move || log.push(runner.spawn_local(async {}).is_ok()));
            t.local.spawn_local(stuck((respawn, Bomb), mpsc::channel().0)).unwrap();
        }
        t.settle();
        assert_eq!(panic_of(|| t.drop_loop()), "bomb");
        t.log.expect(&["false"; 3]);
    });
}

#[test]
fn a_future_may_drop_its_own_loop() {
    on_each_pump(|t| {
        let (drop_loop, probe, (sender, _wakers)) =
            (t.loop_dropper(), t.log.probe("future"), mpsc::channel());
        t.local.spawn_local(stuck(t.log.probe("other"), sender.clone())).unwrap();
        let future = async move {
            yield_now().await;
            drop_loop();
            stuck(probe, sender).await;
        };
        let handle = t.local.spawn_local(future).unwrap();
        assert!(matches!(RunLoop::new().run(), Err(RunError::Stopped)));
        t.log.expect_in_any_order(&["future dropped on main", "other dropped on main"]);
        assert_eq!(handle.wait(), DROPPED);
    });
}

#[test]
fn a_task_may_drop_the_loop_from_inside_the_nested_run_of_a_future() {
    on_each_pump(|t| {
        let (probe, (sender, _wakers)) = (t.log.probe("future"), mpsc::channel());
        let drop_loop = t.loop_dropper();
        let future = async move {
            yield_now().await;
            local().post_task(drop_loop).unwrap();
            RunLoop::new().allow_nested_tasks().run().unwrap_err();
            stuck(probe, sender).await;
        };
        t.local.spawn_local(future).unwrap();
        RunLoop::new().run().unwrap_err();
        t.log.expect(&["future dropped on main"]);
    });
}

#[test]
fn a_future_may_own_the_thread_that_it_runs_on() {
    on_each_pump(|t| {
        let (worker, (alive, ended)) = (t.worker(), mpsc::channel::<()>());
        let runner = worker.runner.clone();
        let future = async move {
            yield_now().await;
            worker.stop().unwrap();
            stuck(alive, mpsc::channel().0).await;
        };
        assert_eq!(runner.spawn(future).unwrap().wait(), DROPPED);
        ended.recv().unwrap_err();
    });
}

#[test]
fn futures_are_dropped_before_the_values_that_the_loop_owns() {
    on_each_pump(|t| {
        // Each type of value has a place of its own.
        macro_rules! bind {
            ($($size:literal)*) => {($({
                let log = t.log;
                let build = move || (log.probe("value"), [0_u8; $size]);
                ThreadBound::new(&t.runner, build).unwrap()
            }),*)};
        }
        let _values = bind!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        let probe = t.log.probe("future");
        t.local.spawn_local(async { (pending::<()>().await, probe) }).unwrap();
        t.settle();
        t.drop_loop();
        t.log.expect(&[&["future dropped on main"][..], &["value dropped on main"; 16]].concat());
    });
}

#[test]
fn an_observer_may_drop_the_loop_just_before_a_poll() {
    on_each_pump(|t| {
        let (probe, run) = (t.log.probe("future"), RunLoop::new());
        let drop_loop = t.loop_dropper();
        let future = async move {
            before_next_task(drop_loop);
            yield_now().await;
            probe.ran();
        };
        t.local.spawn_local(future).unwrap();
        assert!(matches!(run.run(), Err(RunError::Stopped)));
        t.log.expect(&["future dropped on main"]);
    });
}

//! An object that lives on another loop.

use std::hint::black_box;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use message_loop::{PostError, RunLoop, TaskError, TaskRunner, ThreadBound, WaitError};

use crate::common::*;

fn bind(runner: &TaskRunner, log: Log) -> ThreadBound<Rc<Probe>> {
    ThreadBound::new(runner, move || Rc::new(log.probe("value"))).unwrap()
}

#[test]
fn it_is_built_called_and_dropped_on_its_loop_in_that_order() {
    on_each_pump(|t| {
        let (log, worker) = (t.log, t.worker());
        let build = move || {
            log.push_with_thread("built");
            Rc::new(log.probe("value"))
        };
        let value = ThreadBound::new(&worker.runner, build).unwrap();
        value.post(|value| value.ran()).unwrap();
        let name = value.call(|value| value.name).unwrap();
        drop(value);
        assert_eq!(name.wait(), Ok("value"));
        t.settle();
        log.expect(&["built on worker", "value ran on worker", "value dropped on worker"]);
    });
}

#[test]
fn values_of_one_type_stay_apart() {
    on_each_pump(|t| {
        let worker = t.worker();
        let mut values: Vec<_> =
            (0..10).map(|n| ThreadBound::new(&worker.runner, move || n).unwrap()).collect();
        values.drain(..8);
        values.push(ThreadBound::new(&worker.runner, || 10).unwrap());
        let read = |value: &ThreadBound<i32>| value.call(|n| *n).unwrap().wait().unwrap();
        assert_eq!(values.iter().map(read).collect::<Vec<_>>(), [8, 9, 10]);
    });
}

#[test]
fn a_loop_that_stops_first_drops_the_value_and_refuses_calls() {
    on_each_pump(|t| {
        let worker = t.worker();
        let (runner, value) = (worker.runner.clone(), bind(&worker.runner, t.log));
        worker.stop().unwrap();
        t.log.expect(&["value dropped on worker"]);
        assert_eq!(value.post(|_| {}), Err(PostError::Closed));
        assert_eq!(value.call(|_| {}).unwrap_err(), PostError::Closed);
        assert_eq!(ThreadBound::new(&runner, || 1).unwrap_err(), PostError::Closed);
        drop(value);
        t.log.expect(&[]);
    });
}

#[test]
fn a_release_that_never_runs_still_drops_the_value_on_its_loop() {
    on_each_pump(|t| {
        let worker = t.worker();
        let value = bind(&worker.runner, t.log);
        t.settle();
        let _barrier = worker.runner.raise_barrier();
        let call = value.call(|value| value.ran()).unwrap();
        drop(value);
        worker.stop_now().unwrap();
        assert_eq!(call.wait(), Err(WaitError::Task(TaskError::Dropped)));
        t.log.expect(&["value dropped on worker"]);
    });
}

#[test]
fn calls_after_a_failed_build_are_dropped() {
    on_each_pump(|t| {
        let (worker, task) = (t.worker(), t.log.probe("task"));
        let value = ThreadBound::<u8>::new(&worker.runner, || panic!("boom")).unwrap();
        value.post(move |_| task.ran()).unwrap();
        assert_eq!(value.call(|n| *n).unwrap().wait(), Err(WaitError::Task(TaskError::Dropped)));
        drop(value);
        assert_eq!(worker.stop().unwrap_err().message(), "boom");
        t.log.expect(&["task dropped on worker"]);
    });
}

#[test]
fn the_value_survives_a_call_that_panics() {
    on_each_pump(|t| {
        let worker = t.worker();
        let value = ThreadBound::new(&worker.runner, || 1).unwrap();
        value.post(|_| panic!("boom")).unwrap();
        let failed = value.call(|_| -> u8 { panic!("again") }).unwrap();
        assert_eq!(failed.wait(), Err(WaitError::Task(TaskError::Panicked)));
        assert_eq!(value.call(|n| *n).unwrap().wait(), Ok(1));
        assert_eq!(worker.stop().unwrap_err().message(), "boom");
    });
}

#[test]
fn calls_and_the_drop_wait_for_a_call_that_is_in_a_nested_run() {
    on_each_pump(|t| {
        let (log, value) = (t.log, bind(&t.runner, t.log));
        let modal = move |_: &mut _| {
            run_here();
            log.push("first");
        };
        value.post(modal).unwrap();
        value.post(move |_| log.push("second")).unwrap();
        t.runner.post_task(log.task("unrelated")).unwrap();
        let _third = value.call(move |_| log.push("third")).unwrap();
        drop(value);
        t.settle();
        log.expect(&["unrelated", "first", "second", "third", "value dropped on main"]);
    });
}

#[test]
fn calls_wait_for_a_build_that_is_in_a_nested_run() {
    on_each_pump(|t| {
        let log = t.log;
        let build = move || {
            run_here();
            log.probe("value")
        };
        let value = ThreadBound::new(&t.runner, build).unwrap();
        value.post(|value| value.ran()).unwrap();
        drop(value);
        t.settle();
        log.expect(&["value ran on main", "value dropped on main"]);
    });
}

#[test]
fn the_drop_waits_for_a_call_that_a_quit_left_waiting() {
    on_each_pump(|t| {
        let (log, value) = (t.log, bind(&t.runner, t.log));
        let run = RunLoop::new().allow_nested_tasks();
        let quit = run.quit_handle();
        t.local.post_task(|| run.run().unwrap()).unwrap();
        let modal = move |_: &mut _| {
            run_here();
            quit.quit();
        };
        value.post(modal).unwrap();
        let waiting = value.call(|value| value.ran()).unwrap();
        drop(value);
        t.settle();
        assert_eq!(waiting.wait(), Ok(()));
        log.expect(&["value ran on main", "value dropped on main"]);
    });
}

#[test]
fn stopping_runs_the_calls_that_waited_for_a_nested_run() {
    on_each_pump(|t| {
        let (log, worker) = (t.log, t.worker());
        let value = bind(&worker.runner, log);
        value.post(|_| drop(RunLoop::new().allow_nested_tasks().run())).unwrap();
        value.post(move |_| log.push("second")).unwrap();
        value.post(move |_| log.push("third")).unwrap();
        t.settle();
        worker.stop().unwrap();
        log.expect(&["second", "third", "value dropped on worker"]);
    });
}

#[test]
fn a_full_backlog_refuses_calls_but_not_the_release() {
    with_small_backlog(|t| {
        let value = bind(&t.runner, t.log);
        fill(&t.runner);
        assert_eq!(value.post(|_| {}), Err(PostError::Full));
        elsewhere(|| drop(value));
        t.settle();
        t.log.expect(&["value dropped on main"]);
    });
}

#[test]
fn a_value_may_own_another_and_panic_in_its_destructor() {
    on_each_pump(|t| {
        let worker = t.worker();
        let inner = bind(&worker.runner, t.log);
        drop(ThreadBound::new(&worker.runner, || (Bomb, inner)).unwrap());
        t.settle();
        t.log.expect(&["value dropped on worker"]);
        assert_eq!(worker.stop().unwrap_err().message(), "bomb");
    });
}

#[test]
fn its_tasks_have_their_callers_as_origins() {
    on_each_pump(|t| {
        let (value, built) = (ThreadBound::new(&t.runner, || 1).unwrap(), line!());
        let (_, posted) = (value.post(|_| {}), line!());
        let (mut call, called) = (value.call(|_| {}).unwrap(), line!());
        drop(value);
        assert_eq!(pending_lines(), [built, posted, called, built]);
        assert_eq!(call.wait_timeout(HOUR), Err(WaitError::OwnLoop));
    });
}

#[test]
fn calls_that_wait_for_the_value_count_against_the_backlog_until_they_run() {
    with_small_backlog(|t| {
        let (value, (report, accepted)) = (Arc::new(bind(&t.runner, t.log)), mpsc::channel());
        for _ in 0..2 {
            let (again, report) = (Arc::clone(&value), report.clone());
            let post_one = move |_: &u32| {
                run_here();
                let cargo = [0_u8; 4096];
                again.post(move |_| _ = black_box(cargo)).is_ok()
            };
            value
                .post(move |_| report.send((0..1000).take_while(post_one).count()).unwrap())
                .unwrap();
            t.settle();
            let accepted = accepted.try_recv().unwrap();
            assert!((10..100).contains(&accepted), "{accepted} calls of 4 KiB in 64 KiB");
        }
    });
}

//! Calls whose result is waited for or awaited, and `flush`.

use std::time::{Duration, Instant};

use message_loop::{PostError, Priority, TaskError, WaitError};

use crate::common::*;

const DROPPED: WaitError = WaitError::Task(TaskError::Dropped);

#[test]
fn a_result_can_be_waited_for_on_any_thread_or_awaited() {
    on_each_pump(|t| {
        let worker = t.worker();
        let call = |n: u8| worker.runner.task(move || n).call().unwrap();
        assert_eq!(call(1).wait(), Ok(1));
        assert_eq!(call(2).wait_timeout(Duration::MAX), Ok(2));
        let third = call(3);
        assert_eq!(elsewhere(|| third.wait()), Ok(3));
        assert_eq!(t.local.block_on(call(4)).unwrap(), Ok(4));
    });
}

#[test]
fn a_wait_times_out_on_real_time_and_can_be_tried_again() {
    on_each_pump(|t| {
        let worker = t.worker();
        let mut call = worker.runner.task(|| 7).delay(HOUR).call().unwrap();
        let start = Instant::now();
        assert_eq!(call.wait_timeout(ms(5)), Err(WaitError::TimedOut));
        assert!(start.elapsed() >= ms(5) && !call.is_finished());
        t.clock.fast_forward(HOUR);
        assert!(call.is_finished());
        assert_eq!(call.wait_timeout(Duration::ZERO), Ok(7));
        assert_panics_here("result", || call.wait_timeout(Duration::ZERO));
    });
}

#[test]
fn a_panic_releases_the_waiter_and_the_worker_reports_it() {
    on_each_pump(|t| {
        let worker = t.worker();
        let (call, line) = (worker.runner.task(|| -> u8 { panic!("boom") }).call(), line!());
        assert_eq!(call.unwrap().wait(), Err(WaitError::Task(TaskError::Panicked)));
        let panic = worker.stop().unwrap_err();
        assert_eq!((panic.message(), panic.origin().line()), ("boom", line));
    });
}

#[test]
fn a_dropped_task_releases_those_who_wait_and_those_who_await() {
    on_each_pump(|t| {
        let worker = t.worker();
        let call = || worker.runner.task(t.log.probe("task").task()).delay(HOUR).call().unwrap();
        let (waited, awaited) = (call(), call());
        let waiter = std::thread::spawn(|| waited.wait());
        t.local.post_task(|| worker.stop().unwrap()).unwrap();
        assert_eq!(t.local.block_on(awaited).unwrap(), Err(TaskError::Dropped));
        assert_eq!(waiter.join().unwrap(), Err(DROPPED));
        t.log.expect(&["task dropped on worker"; 2]);
    });
}

#[test]
fn a_dropped_task_whose_destructor_panics_still_releases_the_waiter() {
    on_each_pump(|t| {
        let worker = t.worker();
        let call = worker.runner.task(owning(Bomb)).delay(HOUR).call().unwrap();
        assert_eq!(worker.stop().unwrap_err().message(), "bomb");
        assert_eq!(call.wait(), Err(DROPPED));
    });
}

#[test]
fn blocking_on_ones_own_loop_is_an_error_until_the_result_is_there() {
    on_each_pump(|t| {
        let mut call = t.runner.task(|| 1).call().unwrap();
        assert_eq!(call.wait_timeout(HOUR), Err(WaitError::OwnLoop));
        assert_eq!(
            t.runner.task(t.log.task("ran")).call().unwrap().wait(),
            Err(WaitError::OwnLoop)
        );
        assert_eq!(t.runner.flush(), Err(WaitError::OwnLoop));
        t.settle();
        assert_eq!(call.wait(), Ok(1));
        t.log.expect(&["ran"]);
    });
}

#[test]
fn dropping_the_handle_lets_the_task_run_and_drops_its_result() {
    on_each_pump(|t| {
        let (worker, result) = (t.worker(), t.log.probe("result"));
        let task = move || {
            result.ran();
            result
        };
        drop(worker.runner.task(task).delay(ms(1)).call().unwrap());
        t.pass(1);
        t.log.expect(&["result ran on worker", "result dropped on worker"]);
    });
}

#[test]
fn an_unclaimed_result_that_panics_in_its_destructor_is_a_panic_like_any_other() {
    on_each_pump(|t| {
        drop(t.runner.task(|| Bomb).call().unwrap());
        assert_eq!(panic_of(run_here), "bomb");

        let finished = t.runner.task(|| Bomb).call().unwrap();
        t.settle();
        let drop_and_run = || {
            drop(finished);
            run_here();
        };
        assert_eq!(panic_of(drop_and_run), "bomb");
    });
}

#[test]
fn a_cancelled_call_never_starts_and_is_dropped_on_its_loop() {
    on_each_pump(|t| {
        let worker = t.worker();
        let busy = occupy(&worker.runner);
        worker.runner.task(t.log.probe("task").task()).call().unwrap().cancel();
        drop(busy);
        t.settle();
        t.log.expect(&["task dropped on worker"]);
    });
}

#[test]
fn a_refused_call_is_dropped_by_the_caller() {
    with_small_backlog(|t| {
        let runner = t.runner.clone();
        let log = t.log;
        let refusal = || elsewhere(|| runner.task(log.probe("task").task()).call().unwrap_err());
        fill(&t.runner);
        assert_eq!(refusal(), PostError::Full);
        t.drop_loop();
        assert_eq!(refusal(), PostError::Closed);
        log.expect(&["task dropped on other"; 2]);
    });
}

#[test]
fn a_call_combines_with_the_other_options() {
    on_each_pump(|t| {
        let _held = t.runner.task(t.log.task("normal")).call().unwrap();
        let _barrier = t.runner.raise_barrier();
        let urgent = t.runner.task(t.log.task("high")).priority(Priority::High).pass_barriers();
        let _urgent = urgent.call().unwrap();
        t.settle();
        t.log.expect(&["high", "normal"]);
    });
}

#[test]
fn flush_waits_for_earlier_immediate_tasks_and_for_no_timer() {
    on_each_pump(|t| {
        let worker = t.worker();
        worker.runner.post_delayed_task(HOUR, t.log.task("delayed")).unwrap();
        for _ in 0..200 {
            worker.runner.task(t.log.task("high")).priority(Priority::High).post().unwrap();
            worker.runner.post_task(t.log.task("normal")).unwrap();
            worker.runner.flush().unwrap();
            t.log.expect(&["high", "normal"]);
        }
    });
}

#[test]
fn flush_waits_for_a_barrier_to_lift() {
    on_each_pump(|t| {
        let (log, runner) = (t.log, t.runner.clone());
        let barrier = runner.raise_barrier();
        runner.post_task(log.task("held")).unwrap();
        let flusher = std::thread::spawn(move || runner.flush().map(|()| log.push("flushed")));
        wait_for_pending(2);
        t.settle();
        assert_eq!(t.local.pending().tasks().len(), 2);
        drop(barrier);
        t.settle();
        flusher.join().unwrap().unwrap();
        log.expect(&["held", "flushed"]);
    });
}

#[test]
fn flush_waits_for_a_task_that_is_in_a_nested_run() {
    on_each_pump(|t| {
        let (log, runner) = (t.log, t.runner.clone());
        let modal = move || {
            run_here();
            log.push(local().pending().tasks().len());
        };
        runner.post_task(modal).unwrap();
        let flusher = std::thread::spawn(move || runner.flush());
        wait_for_pending(2);
        t.settle();
        flusher.join().unwrap().unwrap();
        log.expect(&["1"]);
    });
}

#[test]
fn flush_fails_if_the_loop_closes_first() {
    on_each_pump(|t| {
        let runner = t.runner.clone();
        let flusher = std::thread::spawn(move || runner.flush());
        wait_for_pending(1);
        t.drop_loop();
        assert_eq!(flusher.join().unwrap(), Err(DROPPED));
        let runner = &t.runner;
        assert_eq!(elsewhere(|| runner.flush()), Err(DROPPED));
    });
}

#[test]
fn flush_works_on_a_full_backlog() {
    with_small_backlog(|t| {
        fill(&t.runner);
        let (runner, backlog) = (t.runner.clone(), t.local.pending().tasks().len());
        let flusher = std::thread::spawn(move || runner.flush());
        wait_for_pending(backlog + 1);
        t.settle();
        assert_eq!(flusher.join().unwrap(), Ok(()));
    });
}

fn wait_for_pending(tasks: usize) {
    while local().pending().tasks().len() < tasks {
        std::thread::yield_now();
    }
}

#[test]
fn what_a_call_captures_counts_against_the_backlog_until_it_starts() {
    with_small_backlog(|t| {
        let cargo = [0_u8; 4096];
        let call = |_: &u32| t.runner.task(move || std::hint::black_box(cargo)[0]).call().is_ok();
        for _ in 0..2 {
            let accepted = (0..1000).take_while(call).count();
            assert!((10..100).contains(&accepted), "{accepted} calls of 4 KiB in 64 KiB");
            t.settle();
        }
    });
}

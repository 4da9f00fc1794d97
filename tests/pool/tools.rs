//! Diagnostics and mock time on a pool.

use std::sync::mpsc;

use message_loop::testing::MockClock;
use message_loop::{
    LoopOptions, PendingReason, PoolRunner, Statistics, TaskBacktrace, Thread, Watchdog, sleep,
};

use crate::common::{HOUR, Log, PATIENCE, ms, occupy};
use crate::support::{on_each_parent_with, pool, pool_with, result_of};

#[test]
fn statistics_count_each_task_once_at_its_posting_site() {
    let statistics = Statistics::new();
    on_each_parent_with(
        || LoopOptions::new().statistics(&statistics),
        |parent, _| {
            let ((sequence, runner), first) = (parent.sequence(), line!() + 2);
            let paused = sequence.pause();
            runner.post_task(|| {}).unwrap();
            runner.task(|| {}).post_cancelable().unwrap();
            result_of(parent.task(|| ()).delay(ms(1)).call());
            drop(paused);
            parent.stop().unwrap();
            let mut sites: Vec<_> =
                statistics.sites().iter().map(|it| (it.origin.line(), it.tasks)).collect();
            sites.sort_unstable();
            assert_eq!(sites, [(first, 1), (first + 1, 1), (first + 2, 1)]);
            statistics.reset();
        },
    );
}

#[test]
fn a_backtrace_leads_from_a_sequence_through_the_pool() {
    let pool = pool_with(2, LoopOptions::new().task_backtraces(true));
    let inner = || {
        PoolRunner::current().unwrap().sequence().task_runner().task(TaskBacktrace::current).call()
    };
    let (outer, line) = (pool.runner().task(inner).call(), line!());
    let backtrace = result_of(result_of(outer)).unwrap();
    assert!(backtrace.origin().line() < line);
    assert_eq!(backtrace.ancestors().map(|it| it.line()).collect::<Vec<_>>(), [line]);
}

#[test]
fn the_watchdog_names_a_stuck_task_and_its_worker() {
    let (report, hangs) = mpsc::channel();
    let watchdog = Watchdog::spawn(ms(5), move |hang| drop(report.send(hang.clone()))).unwrap();
    let pool = pool_with(1, LoopOptions::new().watchdog(&watchdog));
    let (stuck, line) = (pool.runner().task(move || hangs.recv_timeout(PATIENCE)).call(), line!());
    let hang = result_of(stuck).unwrap();
    assert_eq!((&*hang.thread, hang.backtrace.origin().line()), ("pool-0", line));
}

#[test]
fn the_listing_has_every_waiting_task_and_why_it_waits() {
    let pool = pool(1);
    let (runner, [stuck, queued, paused]) =
        (pool.runner(), [(); 3].map(|()| pool.runner().sequence()));
    let (_pause, first) = (paused.pause(), line!() + 1);
    paused.task_runner().post_task(|| {}).unwrap();
    result_of(runner.task(|| ()).call());
    let _busy = occupy(&stuck.task_runner());
    stuck.task_runner().post_task(|| {}).unwrap();
    queued.task_runner().task(|| {}).post_cancelable().unwrap();
    runner.post_task(|| {}).unwrap();
    runner.task(|| {}).post_cancelable().unwrap().cancel();
    queued.task_runner().post_delayed_task(HOUR, || {}).unwrap();

    let mut tasks: Vec<_> =
        runner.pending().tasks().iter().map(|it| (it.origin.line() - first, it.reason)).collect();
    tasks.sort_unstable();
    assert!(matches!(tasks.pop(), Some((7, PendingReason::Delayed(_)))));
    let (paused, ready) = (PendingReason::Paused, PendingReason::Ready);
    assert_eq!(tasks, [(0, paused), (3, ready), (4, ready), (5, ready)]);
}

#[test]
fn the_listing_has_a_stuck_sequences_tasks_that_came_before_its_turn() {
    let pool = pool(1);
    let [first, stuck] = [(); 2].map(|()| pool.runner().sequence().task_runner());
    let (busy, (release, released)) = (occupy(&first), mpsc::sync_channel::<()>(0));
    stuck.post_task(move || released.iter().for_each(drop)).unwrap();
    stuck.post_task(|| {}).unwrap();
    drop(busy);
    release.send(()).unwrap();
    assert_eq!(pool.runner().pending().tasks().len(), 1);
}

#[test]
fn mock_time_waits_for_work_that_passes_between_a_pool_and_a_loop() {
    let (clock, log) = (MockClock::new(), Log::new());
    let options = || LoopOptions::new().mock_clock(&clock);
    let (pool, thread) =
        (pool_with(3, options()), Thread::builder("loop").options(options()).spawn().unwrap());
    let (runner, other, start) = (pool.runner(), thread.task_runner(), clock.now());
    let hourly = async move {
        loop {
            sleep(HOUR).await;
            other.task(|| ()).call().unwrap().await.unwrap();
            runner.task(std::thread::yield_now).may_block().call().unwrap().await.unwrap();
            log.push((runner.now() - start).as_secs() / 3600);
        }
    };
    pool.runner().sequence().task_runner().spawn(hourly).unwrap();
    for hour in 1..=100 {
        clock.fast_forward(HOUR);
        log.expect(&[&hour.to_string()]);
    }
}

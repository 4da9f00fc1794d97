//! A pool's own tasks.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Instant;
use std::{io, thread};

use message_loop::{
    LoopOptions, MessageLoop, PoolRunner, PostError, Priority, StopError, TaskError, TaskGroup,
    TaskRunner, ThreadPool, WaitError,
};

use crate::common::{HOUR, Log, PATIENCE, ms, occupy, on_drop, owning};
use crate::support::{fail, pool, pool_with, result_of, wait_until};

#[test]
fn every_task_of_many_posters_runs_once() {
    fn split(depth: u32, count: Arc<AtomicUsize>) {
        count.fetch_add(1, SeqCst);
        for _ in 0..2 * depth.min(1) {
            let count = Arc::clone(&count);
            PoolRunner::current().unwrap().post_task(move || split(depth - 1, count)).unwrap();
        }
    }
    for workers in [1, 2, 8] {
        let (pool, count) = (pool(workers), Arc::new(AtomicUsize::new(0)));
        let post = || {
            for count in std::iter::repeat_n(Arc::clone(&count), 1_000) {
                pool.runner().post_task(move || split(3, count)).unwrap();
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(post))));
        wait_until(|| count.load(SeqCst) >= 60_000);
        pool.stop().unwrap();
        assert_eq!(count.load(SeqCst), 60_000);
    }
}

#[test]
fn as_many_tasks_run_at_once_as_there_are_workers_and_no_more() {
    let pool = pool(4);
    let (all, now, most) =
        (Arc::new(Barrier::new(4)), Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    for _ in 0..40 {
        let (all, now, most) = (all.clone(), now.clone(), most.clone());
        let meet = move || {
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            all.wait();
            now.fetch_sub(1, SeqCst);
        };
        pool.runner().post_task(meet).unwrap();
    }
    pool.stop().unwrap();
    assert_eq!(most.load(SeqCst), 4);
}

#[test]
fn a_task_that_a_stuck_task_has_posted_is_not_stranded() {
    let pool = pool(2);
    for _ in 0..200 {
        result_of(pool.runner().task(post_and_get_stuck).call());
    }
}

fn post_and_get_stuck() {
    let (done, is_done) = mpsc::channel();
    PoolRunner::current().unwrap().post_task(move || done.send(()).unwrap()).unwrap();
    is_done.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn endless_reposting_starves_neither_outside_posts_nor_a_stuck_workers() {
    fn repost(is_over: Arc<AtomicBool>) {
        if !is_over.load(SeqCst) {
            _ = PoolRunner::current().unwrap().post_task(|| repost(is_over));
        }
    }
    let (pool, is_over) = (pool(2), Arc::new(AtomicBool::new(false)));
    for is_over in std::iter::repeat_n(is_over.clone(), 8) {
        pool.runner().post_task(|| repost(is_over)).unwrap();
    }
    for _ in 0..20 {
        result_of(pool.runner().task(post_and_get_stuck).call());
    }
    is_over.store(true, SeqCst);
}

#[test]
fn priorities_are_strict() {
    let (pool, log) = (pool(1), Log::new());
    let (runner, busy) = (pool.runner(), occupy(&pool.runner().sequence().task_runner()));
    runner.task(log.task("idle")).priority(Priority::Idle).post().unwrap();
    let post_high = move || {
        let runner = PoolRunner::current().unwrap();
        runner.task(log.task("second high")).priority(Priority::High).post().unwrap();
    };
    runner.post_task(post_high).unwrap();
    let last = runner.task(log.task("normal")).call();
    runner.task(log.task("high")).priority(Priority::High).post().unwrap();
    drop(busy);
    result_of(last);
    pool.stop().unwrap();
    log.expect(&["high", "second high", "normal", "idle"]);
}

#[test]
fn a_delayed_task_never_runs_early() {
    let pool = pool(2);
    for delay in [1, 3, 10].map(ms) {
        let start = Instant::now();
        assert!(
            result_of(pool.runner().task(move || start.elapsed()).delay(delay).call()) >= delay
        );
    }
}

#[test]
fn a_cancel_or_a_group_drops_the_task_at_once() {
    let (pool, log) = (pool(1), Log::new());
    let (runner, busy) = (pool.runner(), occupy(&pool.runner().sequence().task_runner()));
    for delay in [ms(0), ms(1), HOUR] {
        let task = || {
            let guard = on_drop(log.task("dropped"));
            runner.task(move || (log.push("ran"), drop(guard)).0).delay(delay)
        };
        let (handle, group) = (task().post_cancelable().unwrap(), TaskGroup::new());
        task().post_in(&group).unwrap();
        assert!(handle.is_pending() && handle.cancel() && !handle.cancel());
        drop(group);
        log.expect(&["dropped", "dropped"]);
    }
    let kept = runner.task(log.task("kept")).post_cancelable().unwrap();
    drop(busy);
    pool.stop().unwrap();
    assert!(!kept.cancel());
    log.expect(&["kept"]);
}

#[test]
fn a_full_backlog_refuses_posts_and_cancelled_tasks_do_not_fill_it() {
    let pool = pool_with(1, LoopOptions::new().backlog_limit(1 << 18));
    let (runner, sequence) = (pool.runner(), pool.runner().sequence().task_runner());
    let busy = occupy(&sequence);
    for _ in 0..20_000 {
        assert!(runner.task(|| {}).post_cancelable().unwrap().cancel());
        assert!(sequence.task(|| {}).post_cancelable().unwrap().cancel());
    }
    let accepted = (0..100_000).take_while(|_| runner.post_task(|| {}).is_ok()).count();
    assert!((2_000..8_000).contains(&accepted), "{accepted}");
    assert_eq!(sequence.post_task(|| {}), Err(PostError::Full));
    drop(busy);
    wait_until(|| runner.pending().tasks().is_empty());

    let _busy = occupy(&sequence);
    let accepted = (0..100_000).take_while(|_| sequence.post_task(|| {}).is_ok()).count();
    assert!((2_000..8_000).contains(&accepted), "{accepted}");
}

#[test]
fn a_panic_costs_no_other_task_and_stop_reports_the_first() {
    let (pool, log) = (pool(1), Log::new());
    let (runner, sequence) = (pool.runner(), pool.runner().sequence().task_runner());
    let (first, line) = (runner.task(|| fail("first")).call().unwrap(), line!());
    assert_eq!(first.wait(), Err(WaitError::Task(TaskError::Panicked)));
    sequence.post_task(owning(on_drop(|| fail("in a destructor")))).unwrap();
    sequence.post_task(log.task("next")).unwrap();
    let Err(StopError::Panicked(panic)) = pool.stop() else { panic!("it was not reported") };
    assert_eq!((panic.message(), panic.origin().line()), ("first", line));
    log.expect(&["next"]);
}

#[test]
fn what_needs_one_thread_is_refused_clearly() {
    let message_of = |task: fn()| {
        let pool = pool(1);
        pool.runner().sequence().task_runner().post_task(task).unwrap();
        let Err(StopError::Panicked(panic)) = pool.stop() else { panic!("it was allowed") };
        panic.message().to_owned()
    };
    assert!(message_of(|| drop(MessageLoop::new())).contains("use a Thread"));
    assert!(
        message_of(|| drop(TaskRunner::current().unwrap().task(|| ()).reply(drop)))
            .contains("reply_on")
    );
    let spawn_local = || drop(TaskRunner::current().unwrap().task(|| async {}).spawn_local());
    assert!(message_of(spawn_local).contains("use spawn"));
}

#[test]
fn bad_settings_and_refused_threads_are_errors() {
    let kind_of = |result: io::Result<ThreadPool>| result.unwrap_err().kind();
    assert_eq!(
        kind_of(ThreadPool::builder("none").workers(0).spawn()),
        io::ErrorKind::InvalidInput
    );
    assert_eq!(kind_of(ThreadPool::spawn("a\0b")), io::ErrorKind::InvalidInput);
    assert!(ThreadPool::builder("vast").stack_size(usize::MAX / 4).spawn().is_err());
}

#[cfg(target_os = "linux")]
#[test]
fn threads_get_their_priority_or_fail_to_start() {
    use message_loop::{Thread, ThreadPriority};

    fn niceness() -> i32 {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        stat.rsplit(") ").next().unwrap().split(' ').nth(16).unwrap().parse().unwrap()
    }
    let before = niceness();
    let pool = ThreadPool::builder("low").priority(ThreadPriority::Low).spawn().unwrap();
    assert_eq!(result_of(pool.runner().task(niceness).call()), 19);
    // Only a privileged process may raise a priority.
    match Thread::builder("high").priority(ThreadPriority::High).spawn() {
        Ok(high) => assert_eq!(result_of(high.task_runner().task(niceness).call()), -8),
        Err(error) => assert_eq!(error.kind(), io::ErrorKind::PermissionDenied),
    }
    assert_eq!(niceness(), before);
}

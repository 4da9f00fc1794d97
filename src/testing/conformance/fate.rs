//! Each task is refused, or runs once, or is dropped once.

use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use super::support::{
    HOUR, Log, MS, OnDrop, Start, Started, Subject, block, in_task, on_loop, post_from_inside,
    receive, task_scenario, wait_until,
};
use super::{Check, checks};
use crate::{LoopOptions, PostError, Priority, RunError, RunLoop, TaskRunner};

pub(super) const OF_ANY_RUNNER: &[Check<TaskRunner>] = checks![
    cancelling_drops_the_task_at_once_and_succeeds_once,
    a_task_that_has_run_cannot_be_cancelled,
    a_destructor_may_post,
];

pub(super) const OF_OWNED_RUNNERS: &[Check<Start>] = checks![
    stopping_runs_what_was_accepted_and_drops_what_is_not_due,
    a_thread_may_stop_itself,
    a_thread_survives_a_panic_and_reports_the_first,
    a_full_backlog_refuses_posts_and_recovers,
];

pub(super) const OF_OWNED_LOOPS: &[Check<Subject>] = checks![
    stopping_now_drops_tasks_on_their_loops_thread,
    stopping_ends_a_nested_run,
    dropping_a_loop_drops_its_tasks_and_closes_it,
    a_waker_may_outlive_its_loop,
    a_panic_leaves_the_outermost_run_with_the_queues_intact,
];

/// Unwinds without printing, so that a passing suite is quiet.
fn fail(message: &'static str) {
    panic::resume_unwind(Box::new(message));
}

fn cancelling_drops_the_task_at_once_and_succeeds_once(runner: &TaskRunner) {
    let (log, blocked) = (Log::new(), block(runner));
    for delay in [Duration::ZERO, MS, HOUR] {
        let handle =
            runner.task(log.fated("ran", "dropped")).delay(delay).post_cancelable().unwrap();
        assert!(handle.clone().cancel());
        log.note("cancelled");
        assert!(!handle.cancel());
        log.expect(&["dropped", "cancelled"]);
    }
    drop(blocked);
    runner.post_delayed_task(2 * MS, log.task("later")).unwrap();
    log.expect(&["later"]);
}

fn a_task_that_has_run_cannot_be_cancelled(runner: &TaskRunner) {
    let log = Log::new();
    let handle = runner.task(log.fated("ran", "dropped")).post_cancelable().unwrap();
    log.expect(&["ran"]);
    assert!(!handle.cancel());
    log.expect_no_more();
}

fn a_destructor_may_post(runner: &TaskRunner) {
    let body = |runner: &TaskRunner, log: &Log| {
        let posting = |event| {
            let (runner, task) = (runner.clone(), log.task(event));
            let guard = OnDrop(Some(move || drop(runner.task(task).post_cancelable())));
            move || drop(guard)
        };
        runner.post_task(posting("after running")).unwrap();
        post_from_inside(runner, posting("local cancel"))();
        runner.task(posting("shared cancel")).post_cancelable().unwrap().cancel();
    };
    task_scenario(runner, body, &["local cancel", "shared cancel", "after running"]);
}

/// Releases `blocked` once the loop refuses posts.
fn release_when_closed(runner: TaskRunner, blocked: impl Send + 'static) {
    thread::spawn(move || {
        wait_until(|| runner.post_task(|| {}) == Err(PostError::Closed));
        drop(blocked);
    });
}

fn stopping_runs_what_was_accepted_and_drops_what_is_not_due(start: &Start) {
    let (Started { runner, stop }, log) = (start(LoopOptions::new()), Log::new());
    let blocked = block(&runner);
    runner.task(log.task("idle")).priority(Priority::Idle).post().unwrap();
    runner.task(log.task("due")).at(runner.now()).post().unwrap();
    let _barrier = runner.raise_barrier();
    runner.post_task(log.task("held")).unwrap();
    runner.post_delayed_task(HOUR, log.fated("ran early", "dropped")).unwrap();
    release_when_closed(runner.clone(), blocked);
    stop().unwrap();
    assert_eq!(runner.post_task(log.fated("ran late", "refused")), Err(PostError::Closed));
    log.expect(&["due", "held", "idle", "dropped", "refused"]);
}

fn stopping_now_drops_tasks_on_their_loops_thread(subject: &Subject) {
    let (thread, log) = (subject.spawn(), Log::new());
    let runner = thread.runner.task_runner();
    let (home, blocked) = (on_loop(&runner, |_| thread::current().id()), block(&runner));
    let (report, dropped_on) = crossbeam_channel::unbounded();
    for delay in [Duration::ZERO, HOUR] {
        let (report, ran) = (report.clone(), log.task("ran"));
        let guard = OnDrop(Some(move || report.send(thread::current().id()).unwrap()));
        runner.post_delayed_task(delay, move || drop((ran(), guard))).unwrap();
    }
    release_when_closed(runner, blocked);
    thread.into_thread().stop_now().unwrap();
    assert_eq!(dropped_on.try_iter().collect::<Vec<_>>(), [home; 2]);
    log.expect_no_more();
}

fn stopping_ends_a_nested_run(subject: &Subject) {
    let (thread, log) = (subject.spawn(), Log::new());
    let (runner, inner) = (thread.runner.task_runner(), log.clone());
    let nest = move || {
        let result = RunLoop::new().allow_nested_tasks().run();
        inner.note(if matches!(result, Err(RunError::Stopped)) { "stopped" } else { "returned" });
    };
    runner.post_task(nest).unwrap();
    runner.post_non_nestable_task(log.task("deferred")).unwrap();
    on_loop(&runner, |_| ());
    thread.stop().unwrap();
    log.expect(&["stopped", "deferred"]);
}

fn a_thread_may_stop_itself(start: &Start) {
    let (Started { runner, stop }, log) = (start(LoopOptions::new()), Log::new());
    let blocked = block(&runner);
    runner.post_task(move || stop().unwrap()).unwrap();
    runner.post_task(log.task("accepted")).unwrap();
    drop(blocked);
    log.expect(&["accepted"]);
    assert_eq!(runner.post_task(|| {}), Err(PostError::Closed));
}

fn dropping_a_loop_drops_its_tasks_and_closes_it(subject: &Subject) {
    subject.with_loop(|main, log| {
        let local = main.local_runner();
        local.post_task(log.fated("ran", "immediate")).unwrap();
        local.post_delayed_task(HOUR, log.fated("ran", "delayed")).unwrap();
        drop(main);
        log.note("gone");
        log.expect(&["immediate", "delayed", "gone"]);
        assert_eq!(local.post_task(|| {}), Err(PostError::Closed));
        assert!(TaskRunner::current().is_none());
    });
}

fn a_waker_may_outlive_its_loop(subject: &Subject) {
    let (send, wakers) = crossbeam_channel::bounded(1);
    subject.with_loop(move |main, _| {
        let runner = main.task_runner();
        drop(main);
        send.send(runner).unwrap();
    });
    let runner = receive(&wakers);
    runner.incoming().wake_state.force_wake();
    assert_eq!(runner.post_task(|| {}), Err(PostError::Closed));
}

fn a_panic_leaves_the_outermost_run_with_the_queues_intact(subject: &Subject) {
    subject.with_loop(|main, log| {
        let (local, inner) = (main.local_runner(), log.clone());
        let outer_task = move || {
            let guard = OnDrop(Some(|| fail("in a destructor")));
            local.post_task(move || drop(guard)).unwrap();
            local.post_task(inner.task("nested")).unwrap();
            RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
            local.post_task(inner.task("kept")).unwrap();
            inner.note("outer task finished");
        };
        main.local_runner().post_task(outer_task).unwrap();
        let payload = panic::catch_unwind(AssertUnwindSafe(|| RunLoop::new().run())).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"in a destructor"));
        log.note("caught");
        RunLoop::new().run_until_idle().unwrap();
        log.expect(&["nested", "outer task finished", "caught", "kept"]);
    });
}

fn a_thread_survives_a_panic_and_reports_the_first(start: &Start) {
    let Started { runner, stop } = start(LoopOptions::new());
    let line = runner.post_task(|| fail("first")).map(|()| line!()).unwrap();
    runner.post_task(|| fail("second")).unwrap();
    in_task(&runner, |_| ());
    let panic = stop().unwrap_err();
    assert_eq!((panic.message(), panic.origin().line()), ("first", line));
}

fn a_full_backlog_refuses_posts_and_recovers(start: &Start) {
    let Started { runner, stop } = start(LoopOptions::new().backlog_limit(1 << 16));
    let (log, blocked) = (Log::new(), block(&runner));
    let refusal = (0..10_000).find_map(|_| runner.post_task(|| {}).err());
    assert_eq!(refusal, Some(PostError::Full));
    assert_eq!(runner.post_delayed_task(MS, || {}), Err(PostError::Full));
    runner.task(log.task("passes")).pass_barriers().post().unwrap();
    drop(blocked);
    log.expect(&["passes"]);
    in_task(&runner, |_| ());
    stop().unwrap();
}

//! Which task runs when, on a loop and on a sequence alike.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::support::{HOUR, Log, MS, block, in_task, post_from_inside, receive, task_scenario};
use super::{Check, checks};
use crate::{Priority, TaskRunner};

pub(super) const CHECKS: &[Check<TaskRunner>] = checks![
    a_post_never_runs_inline,
    every_post_wakes_the_loop,
    posts_from_any_thread_share_one_order,
    each_of_many_posters_keeps_its_order,
    priorities_are_strict,
    a_high_post_overtakes_the_batch_in_hand,
    an_idle_task_waits_for_a_due_timer,
    delayed_tasks_never_run_early,
    an_earlier_deadline_reaches_a_sleeping_loop,
    deadlines_run_in_order_and_ties_as_posted,
    a_zero_delay_is_immediate_and_an_endless_one_never,
    a_due_task_joins_the_back_of_its_line,
    endless_reposting_lets_timers_through,
    a_barrier_holds_later_tasks_until_it_is_lifted,
];

fn a_post_never_runs_inline(runner: &TaskRunner) {
    let body = |runner: &TaskRunner, log: &Log| {
        drop(post_from_inside(runner, log.task("cancelable")));
        runner.post_task(log.task("plain")).unwrap();
        log.note("poster");
    };
    task_scenario(runner, body, &["poster", "cancelable", "plain"]);
}

fn every_post_wakes_the_loop(runner: &TaskRunner) {
    for round in 0..300 {
        if round % 10 == 0 {
            thread::sleep(MS);
        }
        assert_eq!(in_task(runner, move |_| round), round);
    }
}

fn posts_from_any_thread_share_one_order(runner: &TaskRunner) {
    let body = |runner: &TaskRunner, log: &Log| {
        let from_afar = |event| {
            thread::scope(|scope| drop(scope.spawn(|| runner.post_task(log.task(event)).unwrap())));
        };
        runner.post_task(log.task("1")).unwrap();
        from_afar("2");
        runner.post_task(log.task("3")).unwrap();
        runner.task(log.task("4")).post_cancelable().unwrap();
        drop(post_from_inside(runner, log.task("5")));
        from_afar("6");
        runner.post_task(log.task("7")).unwrap();
    };
    task_scenario(runner, body, &["1", "2", "3", "4", "5", "6", "7"]);
}

fn each_of_many_posters_keeps_its_order(runner: &TaskRunner) {
    const POSTS: usize = 5_000;
    let seen = [(); 4].map(|()| Arc::new(Mutex::new(Vec::new())));
    thread::scope(|scope| {
        for seen in &seen {
            scope.spawn(move || {
                for number in 0..POSTS {
                    let seen = Arc::clone(seen);
                    runner.post_task(move || seen.lock().unwrap().push(number)).unwrap();
                }
            });
        }
    });
    in_task(runner, |_| ());
    assert!(seen.iter().all(|seen| seen.lock().unwrap().iter().copied().eq(0..POSTS)));
}

fn priorities_are_strict(runner: &TaskRunner) {
    let (log, blocked) = (Log::new(), block(runner));
    runner.task(log.task("idle")).priority(Priority::Idle).post().unwrap();
    runner.post_task(log.task("normal")).unwrap();
    runner.task(log.task("high 1")).priority(Priority::High).post().unwrap();
    runner.task(log.task("high 2")).priority(Priority::High).post().unwrap();
    drop(blocked);
    log.expect(&["high 1", "high 2", "normal", "idle"]);
}

fn a_high_post_overtakes_the_batch_in_hand(runner: &TaskRunner) {
    let (log, blocked) = (Log::new(), block(runner));
    let (remote, high) = (runner.clone(), log.task("high"));
    let post_high = move || remote.task(high).priority(Priority::High).post().unwrap();
    runner.post_task(|| thread::spawn(post_high).join().unwrap()).unwrap();
    runner.post_task(log.task("normal")).unwrap();
    drop(blocked);
    log.expect(&["high", "normal"]);
}

fn an_idle_task_waits_for_a_due_timer(runner: &TaskRunner) {
    let body = |runner: &TaskRunner, log: &Log| {
        // Quick tasks first, so that the loop looks at the clock as rarely as it ever does.
        (0..100).for_each(|_| runner.post_task(|| {}).unwrap());
        let (inner, timer) = (runner.clone(), log.task("timer"));
        runner.post_task(move || inner.task(timer).at(inner.now()).post().unwrap()).unwrap();
        runner.task(log.task("idle")).priority(Priority::Idle).post().unwrap();
    };
    task_scenario(runner, body, &["timer", "idle"]);
}

fn delayed_tasks_never_run_early(runner: &TaskRunner) {
    let (report, reports) = crossbeam_channel::unbounded();
    for micros in [1, 30, 200, 999, 1_001, 2_500, 17_000] {
        let (delay, start, report) = (Duration::from_micros(micros), runner.now(), report.clone());
        let task = move || report.send(start.elapsed()).unwrap();
        let from_inside = task.clone();
        runner.post_delayed_task(delay, task).unwrap();
        in_task(runner, move |runner| runner.post_delayed_task(delay, from_inside).unwrap());
        assert!(receive(&reports) >= delay && receive(&reports) >= delay);
    }
}

fn an_earlier_deadline_reaches_a_sleeping_loop(runner: &TaskRunner) {
    let log = Log::new();
    let distant = runner.task(log.task("distant")).delay(HOUR).post_cancelable().unwrap();
    thread::sleep(5 * MS);
    runner.post_delayed_task(MS, log.task("near")).unwrap();
    log.expect(&["near"]);
    assert!(distant.cancel());
}

/// Repeats `post` with more time, until it returns before the deadline that it is given. A pool
/// notices a deadline even while the sequence is busy, so a poster that is late would see another order.
fn post_in_time(runner: &TaskRunner, post: impl Fn(Instant, Log)) -> (Instant, Log) {
    let attempt = |doublings: u32| {
        let (deadline, log) = (runner.now() + MS * (1 << doublings), Log::new());
        post(deadline, log.clone());
        (runner.now() < deadline).then_some((deadline, log))
    };
    (0..16).find_map(attempt).expect("the posts did not return")
}

fn deadlines_run_in_order_and_ties_as_posted(runner: &TaskRunner) {
    let (_, log) = post_in_time(runner, |first, log| {
        in_task(runner, move |runner| {
            runner.task(log.task("5")).at(first + 2 * MS).post().unwrap();
            runner.task(log.task("2")).at(first + MS).post_cancelable().unwrap();
            runner.task(log.task("3")).at(first + MS).post().unwrap();
            runner.task(log.task("4")).at(first + MS).post_cancelable().unwrap();
            runner.task(log.task("1")).at(first).post().unwrap();
        });
    });
    log.expect(&["1", "2", "3", "4", "5"]);
}

fn a_zero_delay_is_immediate_and_an_endless_one_never(runner: &TaskRunner) {
    let (log, blocked) = (Log::new(), block(runner));
    let never = runner.task(log.task("never")).delay(Duration::MAX).post_cancelable().unwrap();
    runner.post_delayed_task(Duration::ZERO, log.task("zero")).unwrap();
    runner.post_task(log.task("after")).unwrap();
    drop(blocked);
    log.expect(&["zero", "after"]);
    runner.post_delayed_task(MS, log.task("later")).unwrap();
    log.expect(&["later"]);
    assert!(never.cancel());
}

fn a_due_task_joins_the_back_of_its_line(runner: &TaskRunner) {
    let blocked = block(runner);
    let (deadline, log) = post_in_time(runner, |deadline, log| {
        runner.task(log.task("timeout")).at(deadline).post().unwrap();
        runner.post_task(log.task("result")).unwrap();
    });
    thread::sleep((deadline + MS).saturating_duration_since(runner.now()));
    drop(blocked);
    log.expect(&["result", "timeout"]);
}

pub(super) fn repost_until(stop: Arc<AtomicBool>) {
    if !stop.load(SeqCst) {
        TaskRunner::current().unwrap().post_task(|| repost_until(stop)).unwrap();
    }
}

fn endless_reposting_lets_timers_through(runner: &TaskRunner) {
    let (log, stop) = (Log::new(), Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&stop);
    runner.post_task(|| repost_until(flag)).unwrap();
    runner.post_delayed_task(5 * MS, log.task("timer")).unwrap();
    log.expect(&["timer"]);
    stop.store(true, SeqCst);
    in_task(runner, |_| ());
}

fn a_barrier_holds_later_tasks_until_it_is_lifted(runner: &TaskRunner) {
    let (log, blocked) = (Log::new(), block(runner));
    runner.task(log.task("before")).priority(Priority::Idle).post().unwrap();
    let barrier = runner.raise_barrier();
    runner.task(log.task("held")).priority(Priority::High).post().unwrap();
    runner.task(log.task("passes")).pass_barriers().post().unwrap();
    drop(blocked);
    log.expect(&["passes", "before"]);
    thread::sleep(5 * MS);
    log.expect_no_more();
    drop(barrier);
    log.expect(&["held"]);
}

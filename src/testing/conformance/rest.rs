//! What a loop costs when it has little to do, and what its pump gets when it has much.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use super::order::repost_until;
use super::support::{HOUR, MS, Running, Subject, block, on_loop, wait_until};
use super::{Check, checks};

pub(super) const CHECKS: &[Check<Subject>] = checks![
    an_idle_loop_stays_asleep,
    a_burst_costs_one_wake,
    later_deadlines_and_cancels_wake_nobody,
    endless_reposting_lets_the_pump_through,
];

/// Waits until the loop stays in one `wait` for a while.
fn settle(thread: &Running) {
    let start = thread.counts.wait_edges.load(SeqCst);
    wait_until(|| {
        let before = thread.counts.wait_edges.load(SeqCst);
        assert!(before - start < 1_000, "the pump keeps returning with nothing to do");
        thread::sleep(30 * MS);
        before % 2 == 1 && thread.counts.wait_edges.load(SeqCst) == before
    });
}

fn an_idle_loop_stays_asleep(subject: &Subject) {
    let thread = subject.spawn();
    on_loop(&thread.runner, |local| {
        local.post_delayed_task(HOUR, || {}).unwrap();
        local.task(|| {}).delay(100 * MS).post_cancelable().unwrap().cancel()
    });
    settle(&thread);
    let before = thread.counts.wait_edges.load(SeqCst);
    thread::sleep(150 * MS);
    assert_eq!(thread.counts.wait_edges.load(SeqCst), before);
}

fn a_burst_costs_one_wake(subject: &Subject) {
    let thread = subject.spawn();
    let runner = thread.runner.task_runner();
    settle(&thread);
    let before = thread.counts.wakes.load(SeqCst);
    let blocked = block(&runner);
    (0..1_000).for_each(|_| runner.post_task(|| {}).unwrap());
    drop(blocked);
    assert_eq!(thread.counts.wakes.load(SeqCst), before + 1);
}

fn later_deadlines_and_cancels_wake_nobody(subject: &Subject) {
    let thread = subject.spawn();
    let runner = thread.runner.task_runner();
    let earliest =
        on_loop(&runner, |local| local.task_runner().task(|| {}).delay(HOUR).post_cancelable());
    settle(&thread);
    let before = thread.counts.wakes.load(SeqCst);
    runner.post_delayed_task(2 * HOUR, || {}).unwrap();
    assert!(earliest.unwrap().cancel());
    assert_eq!(thread.counts.wakes.load(SeqCst), before);
}

fn endless_reposting_lets_the_pump_through(subject: &Subject) {
    let (thread, stop) = (subject.spawn(), Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&stop);
    on_loop(&thread.runner, |_| repost_until(flag));
    let before = thread.counts.polls.load(SeqCst);
    wait_until(|| thread.counts.polls.load(SeqCst) > before + 3);
    stop.store(true, SeqCst);
    on_loop(&thread.runner, |_| ());
    on_loop(&thread.runner, |_| ());
}

//! The hooks on either side of a sleep.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::order::repost_until;
use super::support::{on_loop, wait_until};
use super::{Check, checks};
use crate::TaskRunner;

pub(super) const CHECKS: &[Check<TaskRunner>] = checks![
    a_loop_sleeps_between_its_hooks_and_runs_no_task_there,
    endless_reposting_lets_hooks_in
];

/// Calls `check` with the count of the hooks' calls, which is odd between `before` and `after`.
fn with_hooks(runner: &TaskRunner, check: impl FnOnce(&Arc<AtomicUsize>)) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let hooks = crate::ThreadBound::new(runner, move || {
        let (before, after) = (Arc::clone(&counted), counted);
        crate::LocalRunner::expect_current().around_sleep(
            move || before.fetch_add(1, SeqCst),
            move |count| assert_eq!(after.fetch_add(1, SeqCst), count + 1),
        )
    });
    check(&calls);
    drop(hooks.unwrap());
    wait_until(|| Arc::strong_count(&calls) == 1);
}

fn a_loop_sleeps_between_its_hooks_and_runs_no_task_there(runner: &TaskRunner) {
    with_hooks(runner, |calls| {
        let mut seen_by_task = 0;
        for _ in 0..20 {
            wait_until(|| calls.load(SeqCst) > seen_by_task && calls.load(SeqCst) % 2 == 1);
            let calls = Arc::clone(calls);
            seen_by_task = on_loop(runner, move |_| calls.load(SeqCst));
            assert_eq!(seen_by_task % 2, 0);
        }
    });
}

fn endless_reposting_lets_hooks_in(runner: &TaskRunner) {
    with_hooks(runner, |calls| {
        let stop = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&stop);
        on_loop(runner, |_| repost_until(flag));
        let before = calls.load(SeqCst);
        wait_until(|| calls.load(SeqCst) > before + 10);
        stop.store(true, SeqCst);
    });
}

use std::time::Duration;

use message_loop::testing::MockClock;
use message_loop::{LocalRunner, LoopOptions, PendingReason, Priority, RunLoop};

use crate::support::*;

fn pending() -> Vec<(Site, PendingReason)> {
    let pending = LocalRunner::current().unwrap().pending();
    pending.tasks().iter().map(|task| (site(task.origin), task.reason)).collect()
}

#[test]
fn tasks_in_line_come_by_priority_and_then_delayed_ones_by_deadline() {
    let main = main_loop(LoopOptions::new().mock_clock(&MockClock::new()));
    let runner = main.task_runner();
    let never = posted!(runner.post_delayed_task(Duration::MAX, || {}));
    let later = posted!(runner.task(|| {}).priority(Priority::High).delay(2 * HOUR).post());
    let sooner = posted!(runner.post_delayed_task(HOUR, || {}));
    let idle = posted!(runner.task(|| {}).priority(Priority::Idle).post());
    let normal = posted!(main.local_runner().post_task(|| {}));
    let high = posted!(runner.task(|| {}).priority(Priority::High).post_cancelable());
    let ready = [high, normal, idle].map(|site| (site, PendingReason::Ready));
    let delayed = [(sooner, HOUR), (later, 2 * HOUR), (never, Duration::MAX)]
        .map(|(site, delay)| (site, PendingReason::Delayed(delay)));
    assert_eq!(pending(), [ready, delayed].concat());
    assert_eq!(main.local_runner().pending().tasks()[4].priority, Priority::High);
}

#[test]
fn a_barrier_holds_only_what_came_after_it_and_cannot_pass() {
    let main = main_loop(LoopOptions::new());
    let runner = main.task_runner();
    let before = posted!(runner.post_task(|| {}));
    let barrier = runner.raise_barrier();
    let held = posted!(runner.post_task(|| {}));
    let passing = posted!(runner.task(|| {}).pass_barriers().post());
    let (ready, barred) = (PendingReason::Ready, PendingReason::Barrier);
    assert_eq!(pending(), [(before, ready), (held, barred), (passing, ready)]);
    run_until_idle();
    assert_eq!(pending(), [(held, barred)]);
    drop(barrier);
    assert_eq!(pending(), [(held, ready)]);
}

#[test]
fn a_non_nestable_task_waits_for_the_nesting_to_end() {
    let (main, (report, seen)) = (main_loop(LoopOptions::new()), reports());
    let runner = main.task_runner();
    runner.post_task(run_nested_tasks).unwrap();
    let passed = posted!(runner.post_non_nestable_task(|| {}));
    runner.post_task(move || report(&pending())).unwrap();
    let ahead = posted!(runner.post_non_nestable_task(|| {}));
    run_until_idle();
    assert_eq!(next(&seen), [(passed, PendingReason::Nested), (ahead, PendingReason::Nested)]);
}

#[test]
fn a_non_nestable_task_is_ready_where_nothing_is_nested() {
    let main = main_loop(LoopOptions::new());
    let task = posted!(main.task_runner().post_non_nestable_task(|| {}));
    assert_eq!(pending(), [(task, PendingReason::Ready)]);
}

#[test]
fn cancelled_tasks_and_stopped_timers_are_left_out() {
    let main = main_loop(LoopOptions::new());
    for delay in [Duration::ZERO, HOUR] {
        main.task_runner().task(|| {}).delay(delay).post_cancelable().unwrap().cancel();
        main.local_runner().task(|| {}).delay(delay).post_cancelable().unwrap().cancel();
    }
    let timer = main.local_runner().timer(|_| {});
    timer.start(HOUR);
    assert_eq!(pending().len(), 1);
    timer.stop();
    assert_eq!(pending(), []);
}

#[test]
fn listing_from_a_task_loses_nothing_and_keeps_the_order() {
    let (main, (report, seen)) = (main_loop(LoopOptions::new()), reports());
    let report = std::sync::Arc::new(report);
    for number in 0..3 {
        let report = report.clone();
        main.task_runner().post_task(move || report(&(number, pending().len()))).unwrap();
    }
    RunLoop::new().run_until_idle().unwrap();
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [(0, 2), (1, 1), (2, 0)]);
}

#[test]
fn the_table_has_a_line_for_each_site_and_reason_with_the_most_numerous_first() {
    let main = main_loop(LoopOptions::new());
    let runner = main.task_runner();
    let post = || posted!(runner.post_task(|| {}));
    let ready = post();
    let _barrier = runner.raise_barrier();
    let held = [post(), post()][0];
    let delayed = [1, 2, 3].map(|hours| posted!(runner.post_delayed_task(hours * HOUR, || {})))[0];
    let table = main.local_runner().pending().to_string();
    let expected = [("3", delayed), ("2", held), ("1", ready)];
    assert_eq!(table.lines().count(), 1 + expected.len(), "{table}");
    for (line, (count, origin)) in table.lines().skip(1).zip(expected) {
        assert!(line.trim_start().starts_with(count) && line.contains(&printed(origin)), "{table}");
    }
}

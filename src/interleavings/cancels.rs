//! A cancel against the task's run, another cancel, and the loop's end.

use super::*;

#[test]
fn a_cancel_succeeds_exactly_if_the_task_never_runs() {
    fn race(runner: TaskRunner, log: Log, has_deadline: bool) {
        let task = runner.task(log.fated_task());
        let task = if has_deadline { task.at(runner.now()) } else { task };
        let handle = task.post_cancelable().unwrap();
        let cancel = spawn(move || handle.cancel());
        RunLoop::new().run_until_idle().unwrap();
        log.expect_fate(!cancel.join().unwrap());
    }
    explore(|_main, runner, log| race(runner, log, false));
    explore(|_main, runner, log| race(runner, log, true));
}

#[test]
fn a_cancel_that_races_the_loops_end_drops_the_task_once() {
    explore(|main, runner, log| {
        let handle = runner.task(log.fated_task()).post_cancelable().unwrap();
        let cancel = spawn(move || handle.cancel());
        drop(main);
        cancel.join().unwrap();
        log.expect_fate(false);
    });
}

#[test]
fn one_of_two_cancels_succeeds() {
    explore(|_main, runner, log| {
        let handle = runner.task(log.fated_task()).post_cancelable().unwrap();
        let other = handle.clone();
        let other = spawn(move || other.cancel());
        assert_ne!(handle.cancel(), other.join().unwrap());
        log.expect_fate(false);
    });
}

//! Delayed posts against a loop that is falling asleep.

use super::*;

#[test]
fn an_earlier_deadline_wakes_a_loop_that_waits_for_a_later_one() {
    explore(|_main, runner, _| {
        runner.post_delayed_task(HOUR, || unreachable!()).unwrap();
        run_beside(move |quit| runner.task(move || quit.quit()).at(runner.now()).post().unwrap());
    });
}

#[test]
fn a_delayed_post_wakes_a_loop_that_has_no_deadline() {
    explore(|_main, runner, log| {
        let task = log.task("due");
        run_beside(move |quit| {
            runner.task(move || (task(), quit.quit()).1).at(runner.now()).post().unwrap();
        });
        log.expect(&["due"]);
    });
}

/// The second poster finds the first deadline announced, which the loop may just be collecting.
#[test]
fn a_delayed_post_that_wakes_nobody_is_collected_with_the_one_before() {
    explore(|_main, runner, log| {
        let (first, second, now) = (log.task("first"), log.task("second"), runner.now());
        runner.task(first).at(now).post_cancelable().unwrap();
        run_beside(move |quit| {
            runner.task(move || (second(), quit.quit()).1).at(now).post().unwrap();
        });
        log.expect(&["first", "second"]);
    });
}

#[test]
fn a_due_task_runs_while_the_poster_of_a_later_one_is_stalled() {
    explore_each_step(|_main, runner, log, step| {
        let (task, other) = (log.task("due"), runner.clone());
        let stalled = step.stall(move || other.post_delayed_task(HOUR, || unreachable!()));
        run_beside(move |quit| {
            runner.task(move || (task(), quit.quit()).1).at(runner.now()).post().unwrap();
        });
        stalled.finish().unwrap();
        log.expect(&["due"]);
    });
}

//! Posts against the end of their loop.

use super::*;

#[test]
fn a_post_that_races_a_stop_is_refused_or_runs() {
    explore(|main, runner, log| {
        let (task, stopped) = (log.fated_task(), runner.clone());
        let poster = spawn(move || runner.post_task(task).is_ok());
        let stopper = spawn(move || stop(&stopped));
        serve_until_stopped(main);
        stopper.join().unwrap();
        log.expect_fate(poster.join().unwrap());
    });
}

#[test]
fn a_cancelable_post_that_races_a_stop_is_refused_or_runs() {
    explore(|main, runner, log| {
        let (task, stopped) = (log.fated_task(), runner.clone());
        let poster = spawn(move || runner.task(task).post_cancelable().is_ok());
        let stopper = spawn(move || stop(&stopped));
        serve_until_stopped(main);
        stopper.join().unwrap();
        log.expect_fate(poster.join().unwrap());
    });
}

/// The other poster's deadline is as early, so this one leaves it to that poster to tell the loop.
#[test]
fn a_stop_runs_a_due_task_while_another_poster_is_halfway() {
    explore(|main, runner, log| {
        let (task, other, now) = (log.fated_task(), runner.clone(), runner.now());
        let other = spawn(move || _ = other.task(|| {}).at(now).post());
        runner.task(task).at(now).post_cancelable().unwrap();
        stop(&runner);
        serve_until_stopped(main);
        other.join().unwrap();
        log.expect_fate(true);
    });
}

#[test]
fn a_loop_that_is_dropped_during_a_post_leaks_nothing() {
    fn race(main: MessageLoop, runner: TaskRunner, log: Log, delay: Duration) {
        // A runner that lives on must not keep the task alive.
        let (task, poster) = (log.fated_task(), runner.clone());
        let poster = spawn(move || _ = poster.post_delayed_task(delay, task));
        drop(main);
        poster.join().unwrap();
        log.expect_fate(false);
    }
    explore(|main, runner, log| race(main, runner, log, Duration::ZERO));
    explore(|main, runner, log| race(main, runner, log, HOUR));
}

#[test]
fn a_stop_waits_for_a_stalled_post_that_was_accepted() {
    fn race(main: MessageLoop, log: Log, step: Step, post: fn(&TaskRunner, &Log) -> bool) {
        let (runner, poster, inner) = (main.task_runner(), main.task_runner(), log.clone());
        let stalled = step.stall(move || post(&poster, &inner));
        stop(&runner);
        let poster = stalled.resume();
        serve_until_stopped(main);
        log.expect_fate(poster.join().unwrap());
    }
    explore_each_step(|main, _, log, step| {
        race(main, log, step, |runner, log| runner.post_task(log.fated_task()).is_ok());
    });
    explore_each_step(|main, _, log, step| {
        race(main, log, step, |runner, log| {
            runner.task(log.fated_task()).at(runner.now()).post().is_ok()
        });
    });
    explore_each_step(|main, _, log, step| {
        race(main, log, step, |runner, log| {
            runner.task(log.fated_task()).post_cancelable().is_ok()
        });
    });
}

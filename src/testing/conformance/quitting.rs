//! How a run ends.

use std::thread;

use super::support::{HOUR, MS, Subject};
use super::{Check, checks};
use crate::{Priority, RunLoop};

pub(super) const CHECKS: &[Check<Subject>] = checks![
    a_quit_works_before_its_run_and_is_harmless_after,
    a_quit_on_the_loops_thread_leaves_the_other_tasks_queued,
    a_quit_from_another_thread_is_a_cut,
    held_tasks_never_delay_a_quit,
    running_until_idle_finishes_follow_ups_and_waits_for_no_timer,
    quit_when_idle_reaches_a_sleeping_loop,
];

fn a_quit_works_before_its_run_and_is_harmless_after(subject: &Subject) {
    subject.with_loop(|main, log| {
        main.task_runner().post_task(log.task("kept")).unwrap();
        let run = RunLoop::new();
        let quit = run.quit_handle();
        quit.quit();
        run.run().unwrap();
        log.expect_no_more();
        quit.quit();
        RunLoop::new().run_until_idle().unwrap();
        log.expect(&["kept"]);
    });
}

fn a_quit_on_the_loops_thread_leaves_the_other_tasks_queued(subject: &Subject) {
    subject.with_loop(|main, log| {
        let (runner, run) = (main.task_runner(), RunLoop::new());
        let quit = run.quit_handle();
        runner.post_task(move || quit.quit()).unwrap();
        runner.post_task(log.task("queued")).unwrap();
        run.run().unwrap();
        log.expect_no_more();
        RunLoop::new().run_until_idle().unwrap();
        log.expect(&["queued"]);
    });
}

fn a_quit_from_another_thread_is_a_cut(subject: &Subject) {
    subject.with_loop(|main, log| {
        let (runner, run) = (main.task_runner(), RunLoop::new());
        let quit = run.quit_handle();
        runner.task(log.task("earlier")).priority(Priority::Idle).post().unwrap();
        thread::spawn(move || quit.quit()).join().unwrap();
        runner.task(log.task("later")).priority(Priority::High).post().unwrap();
        run.run().unwrap();
        log.note("returned");
        RunLoop::new().run_until_idle().unwrap();
        log.expect(&["earlier", "returned", "later"]);
    });
}

fn held_tasks_never_delay_a_quit(subject: &Subject) {
    subject.with_loop(|main, log| {
        let (runner, run) = (main.task_runner(), RunLoop::new());
        let (quit, _barrier) = (run.quit_handle(), runner.raise_barrier());
        runner.post_task(log.task("held")).unwrap();
        thread::spawn(move || quit.quit());
        run.run().unwrap();
        RunLoop::new().run_until_idle().unwrap();
        log.expect_no_more();
    });
}

fn running_until_idle_finishes_follow_ups_and_waits_for_no_timer(subject: &Subject) {
    subject.with_loop(|main, log| {
        let (runner, follow_up) = (main.task_runner(), log.task("follow-up"));
        runner.post_delayed_task(HOUR, log.task("timer")).unwrap();
        let post = move || runner.task(follow_up).priority(Priority::Idle).post().unwrap();
        main.task_runner().post_task(post).unwrap();
        RunLoop::new().run_until_idle().unwrap();
        log.note("returned");
        log.expect(&["follow-up", "returned"]);
    });
}

fn quit_when_idle_reaches_a_sleeping_loop(subject: &Subject) {
    subject.with_loop(|main, log| {
        let (runner, run, task) = (main.task_runner(), RunLoop::new(), log.task("task"));
        let quit = run.quit_handle();
        thread::spawn(move || {
            runner.post_task(task).unwrap();
            thread::sleep(5 * MS);
            quit.quit_when_idle();
        });
        run.run().unwrap();
        log.note("returned");
        log.expect(&["task", "returned"]);
    });
}

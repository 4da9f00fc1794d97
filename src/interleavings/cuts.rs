//! Quits and barriers from another thread.

use super::*;
use crate::Priority;

#[test]
fn a_quit_from_another_thread_is_a_cut() {
    explore_briefly(|_main, runner, log| {
        let (before, after) = (log.task("before"), log.task("after"));
        run_beside(move |quit| {
            runner.post_task(before).unwrap();
            quit.quit();
            runner.task(after).priority(Priority::High).post().unwrap();
        });
        log.expect(&["before"]);
    });
}

#[test]
fn a_quit_when_idle_finishes_the_earlier_posts() {
    explore(|_main, runner, log| {
        let before = log.task("before");
        run_beside(move |quit| {
            runner.post_task(before).unwrap();
            quit.quit_when_idle();
        });
        log.expect(&["before"]);
    });
}

#[test]
fn a_barrier_holds_later_posts_and_lifting_it_wakes_the_loop() {
    explore(|_main, runner, log| {
        let inner = log.clone();
        run_beside(move |quit| {
            let barrier = runner.raise_barrier();
            let held = inner.task("held");
            let last = move || {
                held();
                quit.quit();
            };
            runner.post_task(last).unwrap();
            inner.note("lifting");
            drop(barrier);
        });
        log.expect(&["lifting", "held"]);
    });
}

#[test]
fn a_barrier_lets_earlier_posts_run() {
    explore_briefly(|_main, runner, log| {
        let (before, after) = (log.task("before"), log.task("after"));
        let _barrier = run_beside(move |quit| {
            runner.post_task(before).unwrap();
            let barrier = runner.raise_barrier();
            runner.post_task(after).unwrap();
            runner.task(move || quit.quit()).pass_barriers().post().unwrap();
            barrier
        });
        log.expect(&["before"]);
    });
}

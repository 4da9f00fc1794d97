//! Runs inside tasks.

use std::cell::Cell;
use std::rc::Rc;
use std::thread;

use super::support::{Log, MS, on_loop, scenario};
use super::{Check, checks};
use crate::{LocalRunner, RunError, RunLoop, TaskRunner};

pub(super) const CHECKS: &[Check<TaskRunner>] = checks![
    a_nested_run_runs_no_task_unless_allowed,
    a_nested_run_without_tasks_can_be_quit,
    a_nested_run_continues_the_batch_and_defers_non_nestable_tasks,
    the_permission_holds_for_one_level,
    a_nested_run_sleeps_and_wakes,
    an_outer_quit_waits_for_the_inner_run,
    nesting_past_the_limit_is_an_error,
];

fn a_nested_run_runs_no_task_unless_allowed(runner: &TaskRunner) {
    let body = |local: &LocalRunner, log: &Log| {
        local.post_task(log.task("task")).unwrap();
        RunLoop::new().run_until_idle().unwrap();
        log.note("returned");
    };
    scenario(runner, body, &["returned", "task"]);
}

fn a_nested_run_without_tasks_can_be_quit(runner: &TaskRunner) {
    let body = |local: &LocalRunner, log: &Log| {
        local.post_task(log.task("task")).unwrap();
        let run = RunLoop::new();
        let quit = run.quit_handle();
        thread::spawn(move || {
            thread::sleep(5 * MS);
            quit.quit();
        });
        run.run().unwrap();
        log.note("returned");
    };
    scenario(runner, body, &["returned", "task"]);
}

fn a_nested_run_continues_the_batch_and_defers_non_nestable_tasks(runner: &TaskRunner) {
    let body = |local: &LocalRunner, log: &Log| {
        let run = RunLoop::new().allow_nested_tasks();
        let quit = run.quit_handle();
        local.post_non_nestable_task(log.task("deferred 1")).unwrap();
        local.post_task(log.task("nested")).unwrap();
        local.task(log.task("deferred 2")).non_nestable().post_cancelable().unwrap();
        local.post_task(move || quit.quit()).unwrap();
        local.post_task(log.task("last")).unwrap();
        run.run().unwrap();
        log.note("returned");
    };
    scenario(runner, body, &["nested", "returned", "deferred 1", "deferred 2", "last"]);
}

fn the_permission_holds_for_one_level(runner: &TaskRunner) {
    let body = |local: &LocalRunner, log: &Log| {
        let returned = log.task("inner returned");
        let inner = || {
            RunLoop::new().run_until_idle().unwrap();
            returned();
        };
        local.post_task(inner).unwrap();
        local.post_task(log.task("task")).unwrap();
        RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
        log.note("outer returned");
    };
    scenario(runner, body, &["inner returned", "task", "outer returned"]);
}

fn a_nested_run_sleeps_and_wakes(runner: &TaskRunner) {
    let body = |local: &LocalRunner, log: &Log| {
        let run = RunLoop::new().allow_nested_tasks();
        let (quit, runner, remote) = (run.quit_handle(), local.task_runner(), log.task("remote"));
        let from_afar = move || {
            thread::sleep(2 * MS);
            runner.post_task(remote).unwrap();
            quit.quit();
        };
        local.post_delayed_task(2 * MS, || drop(thread::spawn(from_afar))).unwrap();
        run.run().unwrap();
        log.note("returned");
    };
    scenario(runner, body, &["remote", "returned"]);
}

fn an_outer_quit_waits_for_the_inner_run(runner: &TaskRunner) {
    let body = |local: &LocalRunner, log: &Log| {
        let [outer, inner] = [(); 2].map(|()| RunLoop::new().allow_nested_tasks());
        let (quit_outer, quit_inner) = (outer.quit_handle(), inner.quit_handle());
        local.post_task(|| inner.run().unwrap()).unwrap();
        local.post_task(move || quit_outer.quit()).unwrap();
        local.post_task(log.task("inner goes on")).unwrap();
        local.post_task(move || quit_inner.quit()).unwrap();
        local.post_task(log.task("after both")).unwrap();
        outer.run().unwrap();
        log.note("returned");
    };
    scenario(runner, body, &["inner goes on", "returned", "after both"]);
}

fn nesting_past_the_limit_is_an_error(runner: &TaskRunner) {
    fn descend(depth: usize, refused_at: Rc<Cell<usize>>) {
        let inner = Rc::clone(&refused_at);
        let deeper = LocalRunner::current()
            .unwrap()
            .task(move || descend(depth + 1, inner))
            .post_cancelable();
        if let Err(RunError::TooDeep) = RunLoop::new().allow_nested_tasks().run_until_idle() {
            deeper.unwrap().cancel();
            refused_at.set(depth);
        }
    }
    let refused_at = on_loop(runner, |_| {
        let refused_at = Rc::default();
        descend(1, Rc::clone(&refused_at));
        refused_at.get()
    });
    assert_eq!(refused_at, RunLoop::MAX_NESTING + 1);
}

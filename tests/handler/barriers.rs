//! Sync barriers.

use std::sync::mpsc;

use message_loop::{Priority, RunLoop};

use crate::common::*;
use crate::logging;

#[test]
fn a_barrier_is_a_cut_across_every_priority() {
    on_each_pump(|t| {
        let post = |name, priority| t.local.task(t.log.task(name)).priority(priority).post();
        post("earlier idle", Priority::Idle).unwrap();
        post("earlier", Priority::Normal).unwrap();
        let barrier = t.local.raise_barrier();
        post("idle", Priority::Idle).unwrap();
        post("normal", Priority::Normal).unwrap();
        post("high", Priority::High).unwrap();
        t.settle();
        t.log.expect(&["earlier", "earlier idle"]);
        drop(barrier);
        t.settle();
        t.log.expect(&["high", "normal", "idle"]);
    });
}

#[test]
fn marked_work_passes_and_held_work_resumes_in_order() {
    on_each_pump(|t| {
        let (handler, barrier) = (logging(t), t.runner.raise_barrier());
        t.runner.post_task(t.log.task("a")).unwrap();
        handler.message("passing message").pass_barriers().send().unwrap();
        handler.send("b").unwrap();
        t.runner.task(t.log.task("passing task")).pass_barriers().post().unwrap();
        t.settle();
        t.log.expect(&["passing message", "passing task"]);
        t.local.post_task(t.log.task("c")).unwrap();
        drop(barrier);
        t.local.task(t.log.task("d")).pass_barriers().post().unwrap();
        t.settle();
        t.log.expect(&["a", "b", "c", "d"]);
    });
}

#[test]
fn a_delayed_task_is_held_only_if_it_falls_due_after_the_barrier() {
    on_each_pump(|t| {
        t.runner.post_delayed_task(ms(5), t.stamp("due before")).unwrap();
        t.runner.post_delayed_task(ms(15), t.stamp("due after")).unwrap();
        t.runner.task(t.stamp("passing")).delay(ms(20)).pass_barriers().post().unwrap();
        t.clock.advance(ms(10));
        let barrier = t.runner.raise_barrier();
        t.clock.advance(ms(7));
        t.pass(13);
        drop(barrier);
        t.settle();
        t.log.expect(&["due before at 17", "passing at 20", "due after at 30"]);
    });
}

#[test]
fn a_result_stays_ahead_of_its_timeout_when_a_barrier_follows_both() {
    on_each_pump(|t| {
        t.local.post_delayed_task(ms(5), t.log.task("timeout")).unwrap();
        let (runner, result) = (&t.runner, t.log.task("result"));
        elsewhere(|| runner.post_task(result).unwrap());
        t.clock.advance(ms(5));
        let _barrier = elsewhere(|| runner.raise_barrier());
        t.settle();
        t.log.expect(&["result", "timeout"]);
    });
}

#[test]
fn barriers_stack_and_lift_in_any_order() {
    on_each_pump(|t| {
        let [first, second, third] = ["a", "b", "c"].map(|name| {
            let barrier = t.runner.raise_barrier();
            t.runner.post_task(t.log.task(name)).unwrap();
            barrier
        });
        for (barrier, released) in [(second, &[][..]), (first, &["a", "b"]), (third, &["c"])] {
            drop(barrier);
            t.settle();
            t.log.expect(released);
        }
    });
}

#[test]
fn a_barrier_raised_by_a_task_lets_the_rest_of_the_batch_run() {
    on_each_pump(|t| {
        let log = t.log;
        let raise = move || {
            let barrier = local().raise_barrier();
            local().post_task(log.task("held")).unwrap();
            let lift = move || {
                log.push("frame");
                drop(barrier);
            };
            local().task(lift).delay(ms(16)).pass_barriers().post().unwrap();
        };
        t.local.post_task(raise).unwrap();
        t.local.post_task(log.task("earlier")).unwrap();
        t.pass(16);
        log.expect(&["earlier", "frame", "held"]);
    });
}

#[test]
fn lifting_from_another_thread_always_wakes_the_loop() {
    on_each_pump(|t| {
        let (worker, (ran, runs)) = (t.worker(), mpsc::channel());
        for round in 0..2000 {
            let (barrier, ran) = (worker.runner.raise_barrier(), ran.clone());
            worker.runner.post_task(move || ran.send(()).unwrap()).unwrap();
            if round % 2 == 0 {
                worker.runner.task(|| {}).pass_barriers().call().unwrap().wait().unwrap();
            }
            assert!(runs.try_recv().is_err());
            drop(barrier);
            runs.recv().unwrap();
        }
    });
}

#[test]
fn a_barrier_holds_in_a_nested_run_and_does_not_delay_a_quit() {
    on_each_pump(|t| {
        t.local.post_task(run_here).unwrap();
        let _barrier = t.runner.raise_barrier();
        t.local.post_task(t.log.task("held")).unwrap();
        let run = RunLoop::new();
        let quit = run.quit_handle();
        elsewhere(|| quit.quit());
        run.run().unwrap();
        t.log.expect(&[]);
    });
}

#[test]
fn a_held_task_can_be_cancelled() {
    on_each_pump(|t| {
        let barrier = t.runner.raise_barrier();
        let handle = t.runner.task(t.log.probe("task").task()).post_cancelable().unwrap();
        t.settle();
        assert!(handle.cancel());
        drop(barrier);
        t.settle();
        t.log.expect(&["task dropped on main"]);
    });
}

#[test]
fn a_stop_runs_held_tasks_and_a_barrier_may_outlive_its_loop() {
    on_each_pump(|t| {
        let worker = t.worker();
        let (runner, barrier) = (worker.runner.clone(), worker.runner.raise_barrier());
        runner.post_task(t.log.task("held")).unwrap();
        worker.stop().unwrap();
        t.log.expect(&["held"]);
        elsewhere(|| drop((barrier, runner.raise_barrier())));
    });
}

#[test]
fn every_message_of_a_passing_handler_passes() {
    on_each_pump(|t| {
        let log = t.log;
        let handler = t.local.handler_passing_barriers(move |message: &str, handler| {
            log.push(message);
            if message == "plain" {
                handler.send("from the callback").unwrap();
            }
        });
        let _barrier = t.local.raise_barrier();
        t.local.post_task(t.log.task("held")).unwrap();
        handler.send("plain").unwrap();
        handler.send_delayed(ms(1), "delayed").unwrap();
        t.pass(1);
        t.log.expect(&["plain", "from the callback", "delayed"]);
    });
}

#[test]
fn an_option_that_is_given_twice_still_holds() {
    on_each_pump(|t| {
        let _barrier = t.runner.raise_barrier();
        t.runner.task(t.log.task("task")).pass_barriers().pass_barriers().post().unwrap();
        t.settle();
        t.log.expect(&["task"]);
    });
}

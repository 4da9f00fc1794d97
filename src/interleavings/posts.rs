//! Immediate posts against each other, and against a loop that is falling asleep.

use super::*;
use crate::{Priority, Pump, PumpWaker, Wait};

#[test]
fn posts_wake_a_loop_that_is_falling_asleep() {
    explore(|_main, runner, log| {
        let first = log.task("first");
        run_beside(move |quit| {
            runner.post_task(first).unwrap();
            runner.post_task(move || quit.quit()).unwrap();
        });
        log.expect(&["first"]);
    });
}

#[test]
fn two_posters_lose_no_wake() {
    explore_briefly(|_main, runner, _| {
        let run = RunLoop::new();
        let quit_when_last = Arc::new(run.quit_handle());
        let posters = [quit_when_last.clone(), quit_when_last].map(|quit| {
            let runner = runner.clone();
            let task = move || Arc::into_inner(quit).iter().for_each(QuitHandle::quit);
            spawn(move || runner.post_task(task).unwrap())
        });
        run.run().unwrap();
        posters.into_iter().for_each(|poster| poster.join().unwrap());
    });
}

#[test]
fn two_posters_cost_one_wake() {
    struct Hosted(Log);

    impl Pump for Hosted {
        fn waker(&self) -> PumpWaker {
            let log = self.0.clone();
            PumpWaker::new(move || {
                log.note("wake");
                Ok(())
            })
        }

        fn as_wait(&self) -> Option<&dyn Wait> {
            None
        }
    }

    explore(|main, _, log| {
        drop(main);
        let hosted = MessageLoop::with_pump(Hosted(log.clone()));
        let posters = [(); 2].map(|()| {
            let runner = hosted.task_runner();
            spawn(move || runner.post_task(|| {}).unwrap())
        });
        posters.into_iter().for_each(|poster| poster.join().unwrap());
        log.expect(&["wake"]);
    });
}

#[test]
fn a_local_post_follows_a_remote_one_that_it_has_heard_of() {
    explore_briefly(|_main, runner, log| {
        let (remote, local) = (log.task("remote"), log.task("local"));
        run_beside(move |quit| {
            runner.post_task(remote).unwrap();
            let post_locally = move || {
                let runner = TaskRunner::current().unwrap();
                runner.post_task(local).unwrap();
                runner.post_task(move || quit.quit()).unwrap();
            };
            runner.task(post_locally).priority(Priority::High).post().unwrap();
        });
        log.expect(&["remote", "local"]);
    });
}

#[test]
fn a_finished_post_runs_while_an_earlier_one_is_stalled() {
    explore_each_step(|_main, runner, log, step| {
        let (slow, other) = (log.fated_task(), runner.clone());
        let stalled = step.stall(move || other.post_task(slow).unwrap());
        run_beside(move |quit| runner.post_task(move || quit.quit()).unwrap());
        stalled.finish();
        run_until_idle();
        log.expect_fate(true);
    });
}

#[test]
fn a_cancelable_post_runs_while_an_earlier_one_is_stalled() {
    explore_each_step(|_main, runner, log, step| {
        let (slow, other) = (log.fated_task(), runner.clone());
        let stalled = step.stall(move || drop(other.task(slow).post_cancelable().unwrap()));
        run_beside(move |quit| drop(runner.task(move || quit.quit()).post_cancelable().unwrap()));
        stalled.finish();
        run_until_idle();
        log.expect_fate(true);
    });
}

#[test]
fn a_loop_that_falls_asleep_during_a_post_still_runs_it() {
    explore_each_step(|_main, runner, log, step| {
        let run = RunLoop::new();
        let (task, quit) = (log.task("posted"), run.quit_handle());
        let stalled = step.stall(move || runner.post_task(move || (task(), quit.quit()).1));
        let poster = stalled.resume();
        run.run().unwrap();
        poster.join().unwrap().unwrap();
        log.expect(&["posted"]);
    });
}

#[test]
fn a_cancelable_task_keeps_its_place_among_plain_ones() {
    explore(|_main, runner, log| {
        let (first, second) = (log.task("cancelable"), log.task("plain"));
        run_beside(move |quit| {
            runner.task(first).post_cancelable().unwrap();
            runner.post_task(move || (second(), quit.quit()).1).unwrap();
        });
        log.expect(&["cancelable", "plain"]);
    });
}

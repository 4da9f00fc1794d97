//! Races between threads, which loom runs in every order. Run them with `scripts/loom`.
//!
//! A lost wake shows as a deadlock. Time stands still, so a deadline is either due or never due.

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::thread::JoinHandle;

use crate::queue::Shutdown;
use crate::{
    DefaultPump, LoopOptions, MessageLoop, Priority, Pump, PumpWaker, QuitHandle, RunError,
    RunLoop, TaskError, TaskRunner, Wait,
};

const HOUR: Duration = Duration::from_secs(3600);

/// Runs `body` on a thread that has a loop.
fn explore(body: fn(MessageLoop, TaskRunner, Log)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(2);
    model.max_branches = 20_000;
    model.check(move || {
        let start = move || {
            let main = new_loop();
            let runner = main.task_runner();
            body(main, runner, Log::default());
        };
        spawn(start).join().unwrap();
    });
}

fn new_loop() -> MessageLoop {
    // A spin ends by the clock.
    MessageLoop::with_options(DefaultPump::new(), LoopOptions::new().spin(false))
}

fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 15).spawn(body).unwrap()
}

/// Runs this thread's loop until it is quit, while `other` runs on another thread.
fn run_beside<T: Send + 'static>(other: impl FnOnce(QuitHandle) -> T + Send + 'static) -> T {
    let run = RunLoop::new();
    let quit = run.quit_handle();
    let other = spawn(move || other(quit));
    run.run().unwrap();
    other.join().unwrap()
}

/// What a `Thread` does, which loom cannot run since it starts a real thread.
fn serve_until_stopped(main: MessageLoop) {
    assert!(matches!(RunLoop::new().run(), Err(RunError::Stopped)));
    main.local_runner().core.drain();
}

fn stop(runner: &TaskRunner) {
    runner.incoming.close(Shutdown::RunAccepted);
}

/// loom does not see this mutex, so logging orders nothing.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<&'static str>>>);

impl Log {
    fn note(&self, event: &'static str) {
        self.0.lock().unwrap().push(event);
    }

    fn task(&self, event: &'static str) -> impl FnOnce() + Send + use<> {
        let log = self.clone();
        move || log.note(event)
    }

    /// Logs "ran" if it runs, and "dropped" either way.
    fn fated_task(&self) -> impl FnOnce() + Send + use<> {
        struct Capture(Log);

        impl Drop for Capture {
            fn drop(&mut self) {
                self.0.note("dropped");
            }
        }

        let capture = Capture(self.clone());
        move || {
            let capture = capture;
            capture.0.note("ran");
        }
    }

    #[track_caller]
    fn expect(&self, events: &[&str]) {
        assert_eq!(self.0.lock().unwrap().clone(), events);
    }

    #[track_caller]
    fn expect_fate(&self, ran: bool) {
        self.expect(if ran { &["ran", "dropped"] } else { &["dropped"] });
    }
}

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
    explore(|_main, runner, _| {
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
fn an_earlier_deadline_wakes_a_loop_that_waits_for_a_later_one() {
    explore(|_main, runner, _| {
        runner.post_delayed_task(HOUR, || unreachable!()).unwrap();
        run_beside(move |quit| runner.task(move || quit.quit()).at(runner.now()).post().unwrap());
    });
}

#[test]
fn a_local_post_follows_a_remote_one_that_it_has_heard_of() {
    explore(|_main, runner, log| {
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
fn a_quit_from_another_thread_is_a_cut() {
    explore(|_main, runner, log| {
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
fn one_of_two_cancels_succeeds() {
    explore(|_main, runner, log| {
        let handle = runner.task(log.fated_task()).post_cancelable().unwrap();
        let other = handle.clone();
        let other = spawn(move || other.cancel());
        assert_ne!(handle.cancel(), other.join().unwrap());
        log.expect_fate(false);
    });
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
    explore(|_main, runner, log| {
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

#[test]
fn a_reply_learns_its_tasks_fate_when_the_worker_dies() {
    explore(|worker, runner, log| {
        let task = log.fated_task();
        let home = spawn(move || {
            let _home = new_loop();
            let run = RunLoop::new();
            let (quit, heard) = (run.quit_handle(), Rc::new(std::cell::Cell::new(None)));
            let hear = Rc::clone(&heard);
            let reply = move |result| {
                hear.set(Some(result));
                quit.quit();
            };
            runner.task(task).reply(reply).post().ok()?;
            run.run().unwrap();
            Some(heard.take().expect("only the reply quits"))
        });
        RunLoop::new().run_until_idle().unwrap();
        drop(worker);
        let heard = home.join().unwrap();
        assert!(matches!(heard, None | Some(Ok(()) | Err(TaskError::Dropped))));
        log.expect_fate(heard == Some(Ok(())));
    });
}

#[test]
fn a_reply_is_dropped_at_home_when_its_own_loop_dies() {
    explore(|_worker, runner, log| {
        let result = log.fated_task();
        run_beside(move |quit| {
            let home = new_loop();
            let token = Rc::new(());
            let capture = Rc::clone(&token);
            let task = move || {
                quit.quit();
                result
            };
            runner.task(task).reply(move |_| drop(capture)).post().unwrap();
            drop(home);
            assert_eq!(Rc::strong_count(&token), 1);
        });
        log.expect_fate(false);
    });
}

//! Races between threads, which loom runs in every order. Run them with `scripts/loom`.
//!
//! A lost wake shows as a deadlock. Time all but stands still, so a deadline is either due or never
//! due.

mod cancels;
mod channels;
mod cuts;
mod futures;
mod handlers;
mod mpsc;
mod pools;
mod posts;
mod replies;
mod stall;
mod stops;
mod timers;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::thread::JoinHandle;

use self::stall::{Step, for_each_step};
use crate::queue::Shutdown;
use crate::sync::POINTERS_ARE_SEQ_CST;
use crate::{DefaultPump, LoopOptions, MessageLoop, QuitHandle, RunError, RunLoop, TaskRunner};

const HOUR: Duration = Duration::from_secs(3600);

/// Runs `body` in every order of its threads that needs at most this many pre-emptions.
fn check(preemptions: usize, body: impl Fn() + Copy + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 20_000;
    model.check(move || spawn(body).join().unwrap());
}

/// Runs `body` on a thread that has a loop, with up to two pre-emptions.
fn explore(body: impl Fn(MessageLoop, TaskRunner, Log) + Copy + Send + Sync + 'static) {
    check(2, move || with_loop(body));
}

/// For a model that has too many orders with two pre-emptions.
fn explore_briefly(body: impl Fn(MessageLoop, TaskRunner, Log) + Copy + Send + Sync + 'static) {
    check(1, move || with_loop(body));
}

/// Explores `body` once for each step at which the thread that it stalls can be pre-empted, and
/// with one more pre-emption anywhere.
fn explore_each_step(body: fn(MessageLoop, TaskRunner, Log, Step)) {
    for_each_step(|step| explore_briefly(move |main, runner, log| body(main, runner, log, step)));
}

fn with_loop(body: impl FnOnce(MessageLoop, TaskRunner, Log)) {
    // The queue's own models cover outdated pointers to blocks. Here they only multiply the orders.
    POINTERS_ARE_SEQ_CST.set(true);
    let main = new_loop();
    // loom does not see the order that an `Arc` gives, so the last reference must end here.
    let runner = main.task_runner();
    body(main, runner.clone(), Log::default());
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

fn run_until_idle() {
    RunLoop::new().run_until_idle().unwrap();
}

fn stop(runner: &TaskRunner) {
    runner.incoming().close(Shutdown::RunAccepted);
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

    fn events(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }

    #[track_caller]
    fn expect(&self, events: &[&str]) {
        assert_eq!(self.events(), events);
    }

    #[track_caller]
    fn expect_fate(&self, ran: bool) {
        self.expect(if ran { &["ran", "dropped"] } else { &["dropped"] });
    }
}

//! What the tests of the vocabulary share: a loop on each pump, and a log of runs and drops.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part of this")]

mod log;
mod panics;
mod rig;

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::Duration;

pub use log::{Log, Probe};
use message_loop::{LocalRunner, Observer, PostError, RunLoop, Subscription, TaskRunner};
pub use panics::{Bomb, assert_panics_here, panic_of};
pub use rig::{Rig, Worker, on_each_pump, on_each_pump_with, with_small_backlog};

pub const HOUR: Duration = Duration::from_secs(3600);
/// Longer than anything takes on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn local() -> LocalRunner {
    LocalRunner::current().unwrap()
}

/// Runs what is ready on this thread's loop, even when nested, and waits for no other loop.
pub fn run_here() {
    RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
}

/// An idle handler that calls `action`, and gives `answer`.
pub fn on_idle(answer: ControlFlow<()>, action: impl Fn() + 'static) -> Subscription {
    local().on_idle(move || {
        action();
        answer
    })
}

/// Runs `job` on a thread that is called "other" and has no loop.
pub fn elsewhere<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let other = std::thread::Builder::new().name("other".into());
        other.spawn_scoped(scope, job).unwrap().join().unwrap()
    })
}

/// Posts to a loop that is not running until its backlog is full.
pub fn fill(runner: &TaskRunner) {
    let refusal = (0..1_000_000).find_map(|_| runner.post_task(|| {}).err());
    assert_eq!(refusal, Some(PostError::Full));
}

/// Keeps another thread's loop inside a task until the result is dropped.
#[must_use]
pub fn occupy(runner: &TaskRunner) -> impl Sized + Send + use<> {
    let (started, has_started) = std::sync::mpsc::channel();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let block = move || {
        started.send(()).unwrap();
        released.recv().unwrap_err();
    };
    runner.post_task(block).unwrap();
    has_started.recv().unwrap();
    release
}

/// Where the pending tasks of this thread's loop were posted, as lines of the caller's file.
#[track_caller]
pub fn pending_lines() -> Vec<u32> {
    let file = std::panic::Location::caller().file();
    let pending = local().pending();
    assert!(pending.tasks().iter().all(|task| task.origin.file() == file), "{pending}");
    pending.tasks().iter().map(|task| task.origin.line()).collect()
}

/// Runs a closure when it is dropped.
pub struct OnDrop<F: FnOnce()>(Option<F>);

pub fn on_drop<F: FnOnce()>(action: F) -> OnDrop<F> {
    OnDrop(Some(action))
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// A closure that owns `value`, and drops it when it runs or is dropped.
pub fn owning<T>(value: T) -> impl FnOnce() {
    move || drop(value)
}

/// Has an observer call `action` once, just before the next task.
pub fn before_next_task(action: impl FnOnce() + 'static) {
    struct Once(Cell<Option<Box<dyn FnOnce()>>>);

    impl Observer for Once {
        fn before_task(&self, _: &'static std::panic::Location<'static>) {
            self.0.take().into_iter().for_each(|action| action());
        }
    }

    local().observe(Once(Cell::new(Some(Box::new(action))))).detach();
}

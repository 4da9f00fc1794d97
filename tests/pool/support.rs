//! Pools and loops to test on.

use std::time::{Duration, Instant};

use message_loop::{
    JoinHandle, LoopOptions, PoolRunner, PostError, Sequence, StopError, StopGuard, TaskBuilder,
    TaskError, TaskRunner, Thread, ThreadPool, WaitError,
};

use crate::common::{Log, PATIENCE, ms};

pub fn pool(workers: usize) -> ThreadPool {
    pool_with(workers, LoopOptions::new())
}

pub fn pool_with(workers: usize, options: LoopOptions) -> ThreadPool {
    ThreadPool::builder("pool").workers(workers).options(options).spawn().unwrap()
}

/// What a sequence can run on.
pub enum Parent {
    Loop(Thread, TaskRunner),
    Pool(ThreadPool, PoolRunner),
}

/// Runs `test` on a loop and on a pool of one worker, so that both have one order.
pub fn on_each_parent(test: impl Fn(Parent, Log)) {
    on_each_parent_with(LoopOptions::new, test);
}

pub fn on_each_parent_with(options: impl Fn() -> LoopOptions, test: impl Fn(Parent, Log)) {
    println!("on a loop");
    let thread = Thread::builder("loop").options(options()).spawn().unwrap();
    let runner = thread.task_runner();
    test(Parent::Loop(thread, runner), Log::new());
    println!("on a pool");
    let pool = pool_with(1, options());
    let runner = pool.runner();
    test(Parent::Pool(pool, runner), Log::new());
}

macro_rules! either {
    ($parent:expr, |$owner:pat_param, $runner:pat_param| $body:expr) => {
        match $parent {
            Parent::Loop($owner, $runner) => $body,
            Parent::Pool($owner, $runner) => $body,
        }
    };
}

impl Parent {
    pub fn sequence(&self) -> (Sequence, TaskRunner) {
        let sequence = either!(self, |_, runner| runner.sequence());
        (sequence.clone(), sequence.task_runner())
    }

    #[track_caller]
    pub fn task<T, F: FnOnce() -> T + Send + 'static>(
        &self,
        task: F,
    ) -> TaskBuilder<'_, TaskRunner, F> {
        either!(self, |_, runner| runner.task(task))
    }

    #[track_caller]
    pub fn defer_stop(&self) -> Result<StopGuard, PostError> {
        either!(self, |_, runner| runner.defer_stop())
    }

    /// Waits until all that may run has run.
    pub fn settle(&self) {
        result_of(self.task(|| ()).priority(message_loop::Priority::Idle).call());
    }

    /// Keeps its one thread inside a task until the result is dropped.
    pub fn occupy(&self) -> impl Sized + Send + use<> {
        crate::common::occupy(&self.sequence().1)
    }

    pub fn stop(self) -> Result<(), StopError> {
        either!(self, |owner, _| owner.stop())
    }

    pub fn stop_now(self) -> Result<(), StopError> {
        either!(self, |owner, _| owner.stop_now())
    }

    pub fn stop_timeout(self, limit: Duration) -> Result<(), StopError> {
        either!(self, |owner, _| owner.stop_timeout(limit))
    }
}

#[track_caller]
pub fn result_of<T>(handle: Result<JoinHandle<T>, PostError>) -> T {
    handle.unwrap().wait_timeout(PATIENCE).unwrap()
}

#[track_caller]
pub fn assert_dropped<T>(mut handle: JoinHandle<T>) {
    assert_eq!(handle.wait_timeout(PATIENCE).err(), Some(WaitError::Task(TaskError::Dropped)));
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it did not happen");
        std::thread::sleep(ms(1));
    }
}

/// Drops `held` on another thread, once a stop has closed `runner`.
pub fn release_when_closed(runner: TaskRunner, held: impl Send + 'static) {
    std::thread::spawn(move || {
        wait_until(|| runner.post_task(|| {}).is_err());
        drop(held);
    });
}

/// Unwinds without printing.
pub fn fail(message: &'static str) {
    std::panic::resume_unwind(Box::new(message));
}

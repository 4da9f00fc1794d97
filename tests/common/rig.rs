//! Runs a test once on each pump that needs only Rust.

use std::any::Any;
use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use message_loop::testing::MockClock;
use message_loop::{
    DefaultPump, LocalRunner, LoopOptions, MessageLoop, Pump, TaskPanic, TaskRunner, Thread,
};
use message_loop_io::IoPump;

use super::{Log, PATIENCE};

/// A loop on a thread called "main". It and its workers have one kind of pump, and one clock.
pub struct Rig {
    pub local: LocalRunner,
    pub runner: TaskRunner,
    pub clock: MockClock,
    pub log: Log,
    start: Instant,
    main: Rc<Cell<Option<Box<dyn Any>>>>,
    spawn: Box<dyn Fn() -> Worker>,
}

/// Runs `test` on mock time.
pub fn on_each_pump(test: fn(&Rig)) {
    on_each_pump_with(PATIENCE / 2, |clock| LoopOptions::new().mock_clock(clock), test);
}

/// Runs `test` on mock time, with loops that are quick to [`fill`](super::fill).
pub fn with_small_backlog(test: fn(&Rig)) {
    let options = |clock: &_| LoopOptions::new().mock_clock(clock).backlog_limit(64 << 10);
    on_each_pump_with(PATIENCE / 2, options, test);
}

pub fn on_each_pump_with(hung: Duration, options: fn(&MockClock) -> LoopOptions, test: fn(&Rig)) {
    println!("on the default pump");
    run_bounded(move || test(&Rig::new(|| Ok(DefaultPump::new()), hung, options)));
    println!("on the IO pump");
    run_bounded(move || test(&Rig::new(IoPump::new, hung, options)));
}

/// Turns a deadlock into a failure.
fn run_bounded(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let main = std::thread::Builder::new().name("main".into()).spawn(move || {
        let _running = running;
        test();
    });
    assert_eq!(ended.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected), "it hangs");
    main.unwrap().join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

impl Rig {
    fn new<P: Pump>(
        pump: fn() -> io::Result<P>,
        hung: Duration,
        options: fn(&MockClock) -> LoopOptions,
    ) -> Self {
        let clock = MockClock::with_timeout(hung);
        let options = options(&clock);
        let main = MessageLoop::with_options(pump().unwrap(), options.clone());
        let spawn = move || {
            let builder = Thread::builder("worker").options(options.clone());
            let thread = builder.spawn_with_pump(pump).unwrap();
            let runner = thread.task_runner();
            let stop = move |now| Ok(if now { thread.stop_now() } else { thread.stop() }?);
            Worker { runner, stop: Box::new(stop) }
        };
        Self {
            local: super::local(),
            runner: main.task_runner(),
            start: clock.now(),
            clock,
            log: Log::new(),
            main: Rc::new(Cell::new(Some(Box::new(main)))),
            spawn: Box::new(spawn),
        }
    }

    /// Starts a thread called "worker".
    pub fn worker(&self) -> Worker {
        (self.spawn)()
    }

    /// Runs until this loop and its workers are all idle.
    #[track_caller]
    pub fn settle(&self) {
        self.clock.run_until_idle();
    }

    #[track_caller]
    pub fn pass(&self, millis: u64) {
        self.clock.fast_forward(super::ms(millis));
    }

    /// A closure that logs "`event` at MILLISECONDS", counted from the start of the test.
    pub fn stamp(&self, event: &'static str) -> impl Fn() + Clone + Send + use<> {
        let (log, clock, start) = (self.log, self.clock.clone(), self.start);
        move || log.push(format!("{event} at {}", (clock.now() - start).as_nanos() as f64 / 1e6))
    }

    pub fn drop_loop(&self) {
        self.loop_dropper()();
    }

    /// Lets a callback drop the loop that it runs on.
    pub fn loop_dropper(&self) -> impl Fn() + use<> {
        let main = Rc::downgrade(&self.main);
        move || drop(main.upgrade().unwrap().take())
    }
}

/// A [`Thread`] of either pump.
pub struct Worker {
    pub runner: TaskRunner,
    stop: Box<dyn FnOnce(bool) -> Result<(), TaskPanic> + Send>,
}

impl Worker {
    pub fn stop(self) -> Result<(), TaskPanic> {
        (self.stop)(false)
    }

    pub fn stop_now(self) -> Result<(), TaskPanic> {
        (self.stop)(true)
    }
}

//! What the checks are written with.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use crossbeam_channel::{Receiver, Sender};

use crate::{
    Driver, LocalRunner, LoopOptions, MessageLoop, Pump, PumpWaker, TaskPanic, TaskRunner, Thread,
    TypedRunner, Wait,
};

/// Only a broken pump takes this long.
const PATIENCE: Duration = Duration::from_secs(30);
pub(super) const MS: Duration = Duration::from_millis(1);
pub(super) const HOUR: Duration = Duration::from_secs(3600);

/// Records events in the order they happen, on any thread.
#[derive(Clone)]
pub(super) struct Log {
    sender: Sender<&'static str>,
    receiver: Receiver<&'static str>,
}

impl Log {
    pub(super) fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { sender, receiver }
    }

    pub(super) fn note(&self, event: &'static str) {
        self.sender.send(event).expect("the log holds its receiver");
    }

    /// A task that records `event`.
    pub(super) fn task(&self, event: &'static str) -> impl FnOnce() + Send + use<> {
        let log = self.clone();
        move || log.note(event)
    }

    /// A task that records `ran`, or else `dropped` as it is dropped.
    pub(super) fn fated(
        &self,
        ran: &'static str,
        dropped: &'static str,
    ) -> impl FnOnce() + Send + use<> {
        let (mut on_drop, on_run) = (OnDrop(Some(self.task(dropped))), self.task(ran));
        move || {
            on_drop.disarm();
            on_run();
        }
    }

    /// Waits for the next events.
    #[track_caller]
    pub(super) fn expect(&self, expected: &[&str]) {
        let next = |_| self.receiver.recv_timeout(PATIENCE).ok();
        assert_eq!(expected.iter().map_while(next).collect::<Vec<_>>(), expected);
    }

    #[track_caller]
    pub(super) fn expect_no_more(&self) {
        assert_eq!(self.receiver.try_recv().ok(), None);
    }
}

/// Runs a closure as it is dropped.
pub(super) struct OnDrop<F: FnOnce()>(pub(super) Option<F>);

impl<F: FnOnce()> OnDrop<F> {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        if let Some(action) = self.0.take() {
            action();
        }
    }
}

#[track_caller]
pub(super) fn receive<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(PATIENCE).expect("the loop did not get there")
}

#[track_caller]
pub(super) fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the loop did not get there");
        thread::sleep(MS);
    }
}

/// Runs `body` as a task, and returns its result.
#[track_caller]
pub(super) fn in_task<T: Send + 'static>(
    runner: &TaskRunner,
    body: impl FnOnce(&TaskRunner) -> T + Send + 'static,
) -> T {
    let ((sender, result), inner) = (crossbeam_channel::bounded(1), runner.clone());
    runner.post_task(move || drop(sender.send(body(&inner)))).unwrap();
    receive(&result)
}

/// Like [`in_task`], for a check that needs a loop.
#[track_caller]
pub(super) fn on_loop<T: Send + 'static>(
    runner: &TaskRunner,
    body: impl FnOnce(&LocalRunner) -> T + Send + 'static,
) -> T {
    in_task(runner, |_| body(&LocalRunner::current().unwrap()))
}

/// Runs `body` as a task, and expects the events that it and its tasks record.
#[track_caller]
pub(super) fn task_scenario(
    runner: &TaskRunner,
    body: impl FnOnce(&TaskRunner, &Log) + Send + 'static,
    expected: &[&str],
) {
    let log = Log::new();
    let inner = log.clone();
    in_task(runner, move |runner| body(runner, &inner));
    log.expect(expected);
    log.expect_no_more();
}

/// Like [`task_scenario`], for a check that needs a loop.
#[track_caller]
pub(super) fn scenario(
    runner: &TaskRunner,
    body: impl FnOnce(&LocalRunner, &Log) + Send + 'static,
    expected: &[&str],
) {
    task_scenario(runner, |_, log| body(&LocalRunner::current().unwrap(), log), expected);
}

/// Posts from a task of `runner`, and returns what cancels the post. It goes through the
/// `LocalRunner` if `runner` has one, since a loop keeps such tasks apart.
pub(super) fn post_from_inside(
    runner: &TaskRunner,
    task: impl FnOnce() + Send + 'static,
) -> Box<dyn FnOnce() -> bool> {
    if let Some(local) = LocalRunner::current().filter(|local| local.task_runner() == *runner) {
        let handle = local.task(task).post_cancelable().unwrap();
        return Box::new(move || handle.cancel());
    }
    let handle = runner.task(task).post_cancelable().unwrap();
    Box::new(move || handle.cancel())
}

/// Keeps the loop inside a task until the result is dropped.
#[track_caller]
pub(super) fn block(runner: &TaskRunner) -> Sender<()> {
    let (release, released) = crossbeam_channel::bounded(0);
    runner.post_task(move || released.iter().for_each(drop)).unwrap();
    release.send_timeout((), PATIENCE).expect("the loop did not get there");
    release
}

/// Starts a loop or a pool for a check that stops it.
pub(super) type Start = Box<dyn Fn(LoopOptions) -> Started>;

pub(super) struct Started {
    /// Of the loop, or of a sequence.
    pub(super) runner: TaskRunner,
    pub(super) stop: Box<dyn FnOnce() -> Result<(), TaskPanic> + Send>,
}

pub(super) type MakePump = Arc<dyn Fn() -> io::Result<Box<dyn Pump>> + Send + Sync>;

/// The pump under test.
#[derive(Clone)]
pub(super) struct Subject {
    make_pump: MakePump,
}

impl Subject {
    pub(super) fn new(make_pump: MakePump) -> Self {
        Self { make_pump }
    }

    pub(super) fn spawn(&self) -> Running {
        self.spawn_with(LoopOptions::new())
    }

    pub(super) fn spawn_with(&self, options: LoopOptions) -> Running {
        let counts = Arc::new(Counts::default());
        let make_pump = self.counted(&counts);
        let thread = Thread::builder("conformance").options(options).spawn_with_pump(make_pump);
        let thread = thread.expect("the pump starts");
        Running { runner: thread.typed_runner(), thread: Some(thread), counts }
    }

    /// `pick` gives the runner to check, from that of a new loop.
    pub(super) fn starter(&self, pick: fn(&TaskRunner) -> TaskRunner) -> Start {
        let subject = self.clone();
        Box::new(move |options| {
            let thread = subject.spawn_with(options);
            Started { runner: pick(&thread.runner), stop: Box::new(|| thread.stop()) }
        })
    }

    /// Runs `body` on a new thread, which owns a loop that is not running yet.
    #[track_caller]
    pub(super) fn with_loop(&self, body: impl FnOnce(MessageLoop<Counted>, &Log) + Send + 'static) {
        let make_pump = self.counted(&Arc::default());
        let (finish, finished) = crossbeam_channel::bounded(1);
        thread::spawn(move || {
            body(MessageLoop::with_pump(make_pump().expect("the pump starts")), &Log::new());
            finish.send(())
        });
        receive(&finished);
    }

    fn counted(&self, counts: &Arc<Counts>) -> impl FnOnce() -> io::Result<Counted> + Send + use<> {
        let (make_pump, counts) = (Arc::clone(&self.make_pump), Arc::clone(counts));
        move || Ok(Counted { pump: make_pump()?, counts })
    }
}

/// A thread under test.
pub(super) struct Running {
    pub(super) runner: TypedRunner<Counted>,
    pub(super) counts: Arc<Counts>,
    thread: Option<Thread<Counted>>,
}

impl Running {
    pub(super) fn into_thread(mut self) -> Thread<Counted> {
        self.thread.take().expect("it is taken once")
    }

    pub(super) fn stop(self) -> Result<(), TaskPanic> {
        Ok(self.into_thread().stop()?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // After a failure the thread may be stuck, and joining it would hide the failure.
        if thread::panicking() {
            mem::forget(self.thread.take());
        }
    }
}

#[derive(Default)]
pub(super) struct Counts {
    pub(super) wakes: AtomicUsize,
    pub(super) polls: AtomicUsize,
    /// Odd while the loop is in `wait`.
    pub(super) wait_edges: AtomicUsize,
}

/// Counts the calls that pass through to a pump.
pub(super) struct Counted {
    pump: Box<dyn Pump>,
    counts: Arc<Counts>,
}

impl Counted {
    fn inner(&self) -> &dyn Wait {
        self.pump.as_wait().expect("`as_wait` gave it before")
    }
}

impl Pump for Counted {
    fn waker(&self) -> PumpWaker {
        let (waker, counts) = (self.pump.waker(), Arc::clone(&self.counts));
        PumpWaker::new(move || {
            counts.wakes.fetch_add(1, SeqCst);
            waker.wake()
        })
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        self.pump.as_wait().and(Some(self))
    }

    fn attach(&self, driver: Driver) {
        self.pump.attach(driver);
    }

    fn detach(&self) {
        self.pump.detach();
    }

    fn native_depth(&self) -> usize {
        self.pump.native_depth()
    }

    #[cfg(unix)]
    fn watch_descriptor(&self, descriptor: std::os::fd::BorrowedFd<'_>) -> io::Result<bool> {
        self.pump.watch_descriptor(descriptor)
    }
}

impl Wait for Counted {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        self.counts.wait_edges.fetch_add(1, SeqCst);
        let result = self.inner().wait(deadline);
        self.counts.wait_edges.fetch_add(1, SeqCst);
        result
    }

    fn poll(&self) -> io::Result<bool> {
        self.counts.polls.fetch_add(1, SeqCst);
        self.inner().poll()
    }
}

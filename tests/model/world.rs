//! Takes a program's steps on either scheduler, and records what happens.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use message_loop::RunLoop;

use crate::program::{Panics, Run, Step, Task, TaskId};

pub type RunId = usize;

/// What the real loop and the model both offer.
pub trait Scheduler: Default + Send + Sync + 'static {
    /// Returns false if the loop is closed.
    fn post(&self, job: Job<Self>) -> bool;
    fn cancel(&self, task: TaskId) -> bool;
    fn is_pending(&self, task: TaskId) -> bool;
    fn raise(&self, barrier: usize);
    fn lift(&self, barrier: usize);
    fn quit(&self, run: RunId);
    fn quit_when_idle(&self, run: RunId);
    fn elsewhere(&self, steps: impl FnOnce() + Send);
    fn is_on_loop_thread(&self) -> bool;
    fn advance(&self, duration: Duration);
    /// Runs are numbered from zero. Returns false if the loop is stopping or nested too deeply.
    fn run(world: &Arc<World<Self>>, run: &Run, before: impl FnOnce()) -> bool;
    fn modal(&self, allows_tasks: bool);
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Posted(TaskId, Outcome),
    Began(TaskId),
    Dropped {
        task: TaskId,
        on_loop_thread: bool,
    },
    Cancelled(TaskId, Outcome),
    IsPending(TaskId, bool),
    Slept(RunId),
    RunEnded(RunId, Outcome),
    ModalEnded,
    /// What follows may come in any order.
    TeardownBegan,
    TeardownPanicked,
}

/// The answer of a call, or the task whose panic came out of it.
pub type Outcome = Result<bool, TaskId>;

pub fn catch(call: impl FnOnce() -> bool) -> Outcome {
    panic::catch_unwind(AssertUnwindSafe(call))
        .map_err(|payload| *payload.downcast().unwrap_or_else(|other| panic::resume_unwind(other)))
}

pub fn panic_as(task: TaskId) -> ! {
    // This skips the panic hook, which would print.
    panic::resume_unwind(Box::new(task))
}

#[derive(Default)]
pub struct World<S> {
    pub scheduler: S,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    events: Vec<Event>,
    runs_made: usize,
    runs: Vec<Frame>,
    is_stopping: bool,
    tasks_on_stack: usize,
}

struct Frame {
    run: RunId,
    while_asleep: Arc<[Step]>,
    sleeps: usize,
}

impl<S: Scheduler> World<S> {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    pub fn log(&self, event: Event) {
        self.record().events.push(event);
    }

    /// Stops the clock, since a deadline that passes during a stop may count or not.
    pub fn begin_stop(&self) {
        self.record().is_stopping = true;
    }

    pub fn take_events(&self) -> Vec<Event> {
        let mut events = std::mem::take(&mut self.record().events);
        let teardown = events.iter().position(|event| *event == Event::TeardownBegan).unwrap();
        events[teardown + 1..].sort();
        events
    }

    pub fn take_steps(self: &Arc<Self>, steps: &[Step]) {
        steps.iter().for_each(|step| self.take_step(step));
    }

    fn take_step(self: &Arc<Self>, step: &Step) {
        let scheduler = &self.scheduler;
        match *step {
            Step::Post(ref task) => self.post(task),
            Step::Cancel(id) => self.log(Event::Cancelled(id, catch(|| scheduler.cancel(id)))),
            Step::AskIfPending(id) => self.log(Event::IsPending(id, scheduler.is_pending(id))),
            Step::Raise(barrier) => scheduler.raise(barrier),
            Step::Lift(barrier) => scheduler.lift(barrier),
            Step::Quit(level) => self.with_run(level, S::quit),
            Step::QuitWhenIdle(level) => self.with_run(level, S::quit_when_idle),
            Step::Elsewhere(ref steps) => scheduler.elsewhere(|| self.take_steps(steps)),
            Step::Advance(_) if self.record().is_stopping => {}
            Step::Advance(duration) => scheduler.advance(duration),
            Step::Run(ref run) => self.run(run),
            Step::Modal { allows_tasks } => {
                scheduler.modal(allows_tasks);
                self.log(Event::ModalEnded);
            }
        }
    }

    fn post(self: &Arc<Self>, task: &Arc<Task>) {
        let job = Job { world: Arc::clone(self), task: Arc::clone(task) };
        self.log(Event::Posted(task.id, catch(|| self.scheduler.post(job))));
    }

    fn with_run(&self, level: usize, action: fn(&S, RunId)) {
        let record = self.record();
        let run = record.runs.iter().rev().nth(level).map(|frame| frame.run);
        let run = run.or(record.runs_made.checked_sub(1));
        drop(record);
        if let Some(run) = run {
            action(&self.scheduler, run);
        }
    }

    fn run(self: &Arc<Self>, run: &Run) {
        let mut record = self.record();
        let id = record.runs_made;
        record.runs_made += 1;
        // A run that may be refused would not look at the clock, so no deadline passes before it.
        let before =
            if record.tasks_on_stack < RunLoop::MAX_NESTING { &run.before[..] } else { &[] };
        record.runs.push(Frame { run: id, while_asleep: Arc::clone(&run.while_asleep), sleeps: 0 });
        drop(record);
        let outcome = catch(|| S::run(self, run, || self.take_steps(before)));
        self.record().runs.pop();
        self.log(Event::RunEnded(id, outcome));
    }

    /// Takes the innermost run's next step. Returns whether that was on the loop's thread, as a
    /// native event is. After any other step the loop sleeps on, unless it was woken.
    pub fn sleep(self: &Arc<Self>) -> bool {
        let mut record = self.record();
        let frame = record.runs.last_mut().expect("only a program's runs sleep");
        let (run, steps, index) = (frame.run, Arc::clone(&frame.while_asleep), frame.sleeps);
        frame.sleeps += 1;
        drop(record);
        assert!(index <= steps.len(), "a run slept after it was quit");
        self.log(Event::Slept(run));
        let step = steps.get(index).unwrap_or(&Step::Quit(0));
        self.take_step(step);
        !matches!(step, Step::Elsewhere(_) | Step::Advance(_))
    }
}

/// What a posted closure captures.
pub struct Job<S: Scheduler> {
    world: Arc<World<S>>,
    pub task: Arc<Task>,
}

impl<S: Scheduler> Job<S> {
    pub fn run(self) {
        self.world.log(Event::Began(self.task.id));
        self.world.record().tasks_on_stack += 1;
        self.world.take_steps(&self.task.body);
        self.world.record().tasks_on_stack -= 1;
        if self.task.panics == Some(Panics::InBody) {
            panic_as(self.task.id);
        }
    }
}

impl<S: Scheduler> Drop for Job<S> {
    fn drop(&mut self) {
        let on_loop_thread = self.world.scheduler.is_on_loop_thread();
        self.world.log(Event::Dropped { task: self.task.id, on_loop_thread });
        if let Some(task) = &self.task.posts_when_dropped {
            self.world.post(task);
        }
        if self.task.panics == Some(Panics::InDestructor) {
            panic_as(self.task.id);
        }
    }
}

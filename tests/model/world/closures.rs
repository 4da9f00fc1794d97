//! The user code that a program hands to a scheduler. It logs each call, and its own drop.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::World;
use crate::program::{self, Panics, Suspension, Task, TaskId};
use crate::scheduler::{Handler, Sleep, Timer};
use crate::trace::{Event, Fate, panic_as};

/// The argument that the loop gives to a callback.
#[derive(Clone, Copy)]
pub enum Lent<'a> {
    Nothing,
    Handler(&'a dyn Handler),
    Timer(&'a dyn Timer),
}

/// What a posted closure captures, or a message.
pub struct Job {
    world: Arc<World>,
    pub task: Arc<Task>,
    /// It can never run again once the loop is closed, and the contract does not say whether
    /// a stop drops it at once or in the teardown.
    may_be_dropped_late: bool,
}

impl Job {
    pub(super) fn new(world: &Arc<World>, task: &Arc<Task>) -> Self {
        let may_be_dropped_late = task.options.is_skipped_by_stop;
        Self { world: Arc::clone(world), task: Arc::clone(task), may_be_dropped_late }
    }

    pub fn run(self) {
        self.run_with(Lent::Nothing);
    }

    fn run_with(mut self, lent: Lent<'_>) {
        self.may_be_dropped_late = false;
        let world = &self.world;
        if world.scheduler.is_on_loop_thread() {
            world.check_flush();
        }
        world.log(Event::Began(self.task.id));
        world.progress().tasks_on_stack += 1;
        self.task.body.iter().for_each(|step| world.take_step(step, lent));
        world.progress().tasks_on_stack -= 1;
        if self.task.panics == Some(Panics::InBody) {
            panic_as(self.task.id);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let on_loop_thread = self.world.scheduler.is_on_loop_thread();
        let event = Event::Dropped { task: self.task.id, on_loop_thread };
        if self.may_be_dropped_late && self.world.is_stopping() {
            return self.world.trace.log_in_teardown(event);
        }
        self.world.log(event);
        if let Some(post) = &self.task.posts_when_dropped {
            self.world.post(post);
        }
        if self.task.panics == Some(Panics::InDestructor) {
            panic_as(self.task.id);
        }
    }
}

pub struct Reply {
    job: Job,
    pub from_worker: bool,
}

impl Reply {
    pub(super) fn new(world: &Arc<World>, reply: &program::Reply) -> Self {
        let mut job = Job::new(world, &reply.task);
        job.may_be_dropped_late = true;
        Self { job, from_worker: reply.from_worker }
    }

    pub fn run(self, fate: Fate) {
        self.job.world.log(Event::Replied(self.job.task.id, fate));
        self.job.run();
    }
}

/// What a handler, a channel, a timer and so on call many times, or a `ThreadBound`'s value.
pub struct Callback {
    capture: Job,
    program: Arc<program::Callback>,
    calls: usize,
}

impl Callback {
    pub(super) fn new(world: &Arc<World>, program: &Arc<program::Callback>) -> Self {
        Self { capture: Job::new(world, &program.capture), program: Arc::clone(program), calls: 0 }
    }

    pub(super) fn may_be_dropped_late(mut self) -> Self {
        self.capture.may_be_dropped_late = true;
        self
    }

    pub fn task(&self) -> &Arc<Task> {
        &self.capture.task
    }

    pub fn deliver(&mut self, job: Job, lent: Lent<'_>) {
        self.capture.world.log(Event::Called(self.task().id));
        job.run_with(lent);
    }

    pub fn call(&mut self, lent: Lent<'_>) {
        let world = &self.capture.world;
        self.calls += 1;
        match self.program.calls.get(self.calls - 1) {
            Some(task) => self.deliver(Job::new(world, task), lent),
            None => world.log(Event::Called(self.task().id)),
        }
    }
}

/// Makes a `ThreadBound`'s value.
pub struct Build {
    pub(super) job: Job,
    pub(super) value: Arc<program::Callback>,
}

impl Build {
    pub fn value_id(&self) -> TaskId {
        self.value.capture.id
    }

    pub fn run(self) -> Callback {
        let world = Arc::clone(&self.job.world);
        self.job.run();
        Callback::new(&world, &self.value)
    }
}

pub struct IdleHandler {
    pub callback: Callback,
    pub(super) breaks_at_call: usize,
}

impl IdleHandler {
    pub fn call(&mut self) -> ControlFlow<()> {
        self.callback.call(Lent::Nothing);
        match self.callback.calls < self.breaks_at_call {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    }
}

/// The future of [`FutureStep::Spawn`](program::FutureStep::Spawn).
pub struct Script {
    pub callback: Callback,
    pub(super) suspensions: Arc<[Suspension]>,
    pub(super) sleep: Option<Sleep>,
}

impl Script {
    pub fn has_begun(&self) -> bool {
        self.callback.calls > 0
    }

    fn suspension(&self) -> Option<Suspension> {
        self.suspensions.get(self.callback.calls.checked_sub(1)?).copied()
    }

    fn poll_sleep(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.sleep.as_mut().unwrap().as_mut().poll(context)
    }
}

impl Future for Script {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let (world, id) = (Arc::clone(&self.callback.capture.world), self.callback.task().id);
        world.log(Event::Polled(id));
        world.objects.keep_waker(id, context.waker());
        if let Some(Suspension::Sleep(_)) = self.suspension() {
            ready!(self.poll_sleep(context));
        }
        self.sleep = None;
        self.callback.call(Lent::Nothing);
        match self.suspension() {
            None => return Poll::Ready(()),
            Some(Suspension::Yield) => context.waker().wake_by_ref(),
            Some(Suspension::UntilWoken) => {}
            Some(Suspension::Sleep(delay) | Suspension::SleepUnlessWoken(delay)) => {
                self.sleep = Some(world.scheduler.sleep(delay));
                if self.poll_sleep(context).is_ready() {
                    // No sleep is ready at its first poll, so only a faulty one ends the future here.
                    return Poll::Ready(());
                }
            }
        }
        Poll::Pending
    }
}

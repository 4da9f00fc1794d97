//! Takes a program's steps on either scheduler, and records what happens.

mod closures;
mod objects;

use std::sync::{Arc, Mutex, MutexGuard};

use message_loop::RunLoop;

pub use closures::{Build, Callback, IdleHandler, Job, Lent, Reply, Script};
pub use objects::drop_local_objects;

use crate::program::{Post, Run, SequenceStep, Step};
use crate::scheduler::Scheduler;
use crate::trace::{Event, RunId, Trace, catch};

pub struct World {
    scheduler: Arc<dyn Scheduler>,
    pub trace: Arc<Trace>,
    progress: Mutex<Progress>,
    objects: objects::Shared,
}

#[derive(Default)]
struct Progress {
    runs_made: usize,
    runs: Vec<Frame>,
    is_stopping: bool,
    is_flushing: bool,
    tasks_on_stack: usize,
}

struct Frame {
    run: RunId,
    while_asleep: Arc<[Step]>,
    steps_taken: usize,
    runs_tasks: bool,
    /// Only a run until idle has, and only until it is quit.
    has_ready_events: bool,
}

impl World {
    pub fn new(scheduler: Arc<dyn Scheduler>, trace: Arc<Trace>) -> Arc<Self> {
        Arc::new(Self { scheduler, trace, progress: Mutex::default(), objects: Default::default() })
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap()
    }

    pub fn log(&self, event: Event) {
        self.trace.log(event);
    }

    /// Stops the clock, since a deadline that passes during a stop may count or not.
    pub fn begin_stop(&self) {
        self.progress().is_stopping = true;
    }

    fn is_stopping(&self) -> bool {
        self.progress().is_stopping
    }

    /// Drops the handles that have outlived the loop, which should own nothing by now.
    pub fn finish(&self) -> Vec<Event> {
        self.trace.end_teardown();
        self.check_flush();
        drop_local_objects();
        self.objects.clear();
        self.trace.take()
    }

    pub fn take_steps(self: &Arc<Self>, steps: &[Step]) {
        steps.iter().for_each(|step| self.take_step(step, Lent::Nothing));
    }

    fn take_step(self: &Arc<Self>, step: &Step, lent: Lent<'_>) {
        let scheduler = &*self.scheduler;
        match *step {
            Step::Post(ref post) => self.post(post),
            Step::Cancel(id) => {
                let outcome = self.trace.in_any_order(|| catch(|| scheduler.cancel(id)));
                self.log(Event::Cancelled(id, outcome));
            }
            Step::AskIfPending(id) => self.log(Event::IsPending(id, scheduler.is_pending(id))),
            Step::Raise(barrier) => scheduler.raise(barrier),
            Step::Lift(barrier) => scheduler.lift(barrier),
            Step::Quit(level) => self.with_run(level, |run| self.quit(run)),
            Step::QuitWhenIdle(level) => self.with_run(level, |run| scheduler.quit_when_idle(run)),
            Step::Handler(name, ref step) => self.use_handler(name, step, lent),
            Step::Channel(name, ref step) => self.use_channel(name, step),
            Step::Bound(name, ref step) => self.use_bound(name, step),
            Step::Future(name, ref step) => self.use_future(name, step),
            // It is unspecified whether a stop still follows a new priority.
            Step::Sequence(_, SequenceStep::SetPriority(_)) if self.is_stopping() => {}
            Step::Sequence(name, step) => {
                self.trace.in_any_order(|| scheduler.change_sequence(name, step));
            }
            // The rest need the loop's thread.
            _ if !scheduler.is_on_loop_thread() => {}
            Step::DropGroup(group) => self.trace.in_any_order(|| scheduler.drop_group(group)),
            Step::Elsewhere(ref steps) => scheduler.elsewhere(&|| self.take_steps(steps)),
            Step::Advance(_) if self.is_stopping() => {}
            Step::Advance(duration) => scheduler.advance(duration),
            Step::Run(ref run) => self.run(run),
            Step::Modal { allows_tasks } => {
                scheduler.modal(allows_tasks);
                self.log(Event::ModalEnded);
            }
            Step::Native(ref task) => scheduler.native(Job::new(self, task)),
            Step::Flush => {
                self.check_flush();
                if !std::mem::replace(&mut self.progress().is_flushing, true) {
                    scheduler.begin_flush();
                }
            }
            Step::Timer(name, ref step) => self.use_timer(name, step, lent),
            Step::Idle(name, ref step) => self.use_idle_handler(name, step),
        }
    }

    fn post(self: &Arc<Self>, Post { task, reply, group }: &Post) {
        // Replies and groups are not `Send`, so another thread posts the bare task.
        let is_here = self.scheduler.is_on_loop_thread();
        let reply = reply.as_ref().filter(|_| is_here).map(|reply| Reply::new(self, reply));
        let has_reply = reply.is_some();
        let (job, group) = (Job::new(self, task), group.filter(|_| is_here));
        let post = || catch(|| self.scheduler.post(job, reply, group));
        // A closed loop or sequence drops a task and its reply in either order.
        let may_be_closed = self.is_stopping() || task.options.sequence.is_some() && has_reply;
        let outcome = if may_be_closed { self.trace.in_any_order(post) } else { post() };
        self.log(Event::Posted(task.id, outcome));
    }

    /// Called as each task begins, which shows exactly where in the order a flush returns.
    fn check_flush(&self) {
        if self.progress().is_flushing
            && let Some(succeeded) = { self.scheduler.flush_result() }
        {
            self.progress().is_flushing = false;
            self.log(Event::Flushed(succeeded));
        }
    }

    fn with_run(&self, level: usize, action: impl FnOnce(RunId)) {
        let progress = self.progress();
        let run = progress.runs.iter().rev().nth(level).map(|frame| frame.run);
        let run = run.or(progress.runs_made.checked_sub(1));
        drop(progress);
        if let Some(run) = run {
            action(run);
        }
    }

    fn quit(&self, run: RunId) {
        // It is unspecified whether a run that has been quit still polls its pump.
        if let Some(frame) = self.progress().runs.iter_mut().find(|frame| frame.run == run) {
            frame.has_ready_events = false;
        }
        self.scheduler.quit(run);
    }

    fn run(self: &Arc<Self>, run: &Run) {
        let mut progress = self.progress();
        let id = progress.runs_made;
        progress.runs_made += 1;
        // A run that may be too deep would not look at the clock, so it gets no steps to move it.
        let (before, while_asleep) = match progress.tasks_on_stack < RunLoop::MAX_NESTING {
            true => (&run.before[..], Arc::clone(&run.while_asleep)),
            false => Default::default(),
        };
        progress.runs.push(Frame {
            run: id,
            while_asleep,
            steps_taken: 0,
            runs_tasks: run.allows_tasks || !run.is_nested,
            has_ready_events: run.until_idle,
        });
        drop(progress);
        let outcome = catch(|| self.scheduler.run(self, run, &|| self.take_steps(before)));
        self.progress().runs.pop();
        self.log(Event::RunEnded(id, outcome));
    }

    /// Takes the innermost run's next step. Returns whether that was on the loop's thread, as a
    /// native event is. After any other step the loop sleeps on, unless it was woken.
    pub fn sleep(self: &Arc<Self>) -> bool {
        let (run, steps, index) = self.next_step();
        assert!(index <= steps.len(), "a run slept after it was quit");
        self.log(Event::Slept(run));
        let step = steps.get(index).unwrap_or(&Step::Quit(0));
        self.take_step(step, Lent::Nothing);
        !matches!(step, Step::Elsewhere(_) | Step::Advance(_))
    }

    pub fn runs_tasks(&self) -> bool {
        self.progress().runs.last().is_none_or(|frame| frame.runs_tasks)
    }

    pub fn has_ready_event(&self) -> bool {
        let has_one =
            |run: &Frame| run.has_ready_events && run.steps_taken < run.while_asleep.len();
        let progress = self.progress();
        !progress.is_stopping && progress.runs.last().is_some_and(has_one)
    }

    pub fn dispatch_ready_event(self: &Arc<Self>) {
        let (_, steps, index) = self.next_step();
        self.take_step(&steps[index], Lent::Nothing);
    }

    fn next_step(&self) -> (RunId, Arc<[Step]>, usize) {
        let mut progress = self.progress();
        let frame = progress.runs.last_mut().expect("only a program's runs use the pump");
        frame.steps_taken += 1;
        (frame.run, Arc::clone(&frame.while_asleep), frame.steps_taken - 1)
    }
}

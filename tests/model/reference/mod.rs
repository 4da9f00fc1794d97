//! The contract as a scheduler. It runs on one thread, and only pretends to use others.

mod bound;
mod future;
mod idle;
mod mailbox;
mod posts;
mod queue;
mod run;
mod sequence;
mod timer;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use self::queue::{Queue, Work};
use crate::program::{Ending, Name, Options, Program, Run, SequenceStep, TaskId};
use crate::scheduler::{
    Bound, Channel, Handler, JoinHandle, Scheduler, Sleep, Subscription, Timer,
};
use crate::trace::{Event, RunId, catch};
use crate::world::{Build, Callback, IdleHandler, Job, Reply, Script, World};

/// Gives the trace that the contract demands, and where it stops demanding any, if it does.
///
/// `actual` is the real loop's trace. It is read only where an idle handler may be called or not.
pub fn execute(program: &Program, actual: &[Event]) -> (Vec<Event>, Option<usize>) {
    let model = Model::default();
    let world = World::new(Arc::new(model.clone()), Arc::clone(&model.state().queue.trace));
    model.state().idle.actual = actual.to_vec();
    model.state().has_host = program.host.is_some();
    if program.ending == Ending::Drop {
        world.take_steps(&program.steps);
    } else {
        model.on_stack(None, Options::default(), || world.take_steps(&program.steps));
        world.begin_stop();
    }
    model.state().queue.is_closed = true;
    if program.ending == Ending::Stop {
        while model.run_one(None) {}
    }
    world.log(Event::TeardownBegan);
    model.tear_down();
    if model.state().first_panic.is_some() && program.ending == Ending::Drop {
        world.log(Event::TeardownPanicked);
    }
    let events = world.finish();
    (events, model.state().queue.unspecified_from)
}

#[derive(Clone, Default)]
struct Model(Arc<Mutex<State>>);

/// User code takes the lock, so none may run or be dropped while it is held.
#[derive(Default)]
struct State {
    queue: Queue,
    quits: Vec<run::Quit>,
    nested_runs: usize,
    has_host: bool,
    first_panic: Option<TaskId>,
    is_elsewhere: bool,
    flush_result: Option<bool>,
    /// Those of handlers, channels, timers and `ThreadBound`s, except while they are called.
    callbacks: HashMap<TaskId, Callback>,
    posts: posts::Posts,
    mailboxes: HashMap<TaskId, mailbox::Handles>,
    timers: HashMap<TaskId, timer::TimerState>,
    futures: future::Futures,
    idle: idle::IdleHandlers,
}

impl Model {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Calls user code as the loop does, and keeps its panic if that is the first.
    fn guard<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        catch(call).inspect_err(|task| _ = self.state().first_panic.get_or_insert(*task)).ok()
    }

    fn on_stack(&self, target: Option<TaskId>, options: Options, call: impl FnOnce()) {
        self.state().queue.stack.push((target, options));
        self.guard(call);
        self.state().queue.stack.pop();
    }

    fn on_another_thread<T>(&self, call: impl FnOnce() -> T) -> T {
        self.state().is_elsewhere = true;
        let result = call();
        self.state().is_elsewhere = false;
        result
    }

    fn register(&self, callback: Callback) -> TaskId {
        let id = callback.task().id;
        self.state().callbacks.insert(id, callback);
        id
    }

    /// If there is no such callback, `call` is dropped.
    fn with_callback(&self, id: TaskId, call: impl FnOnce(&mut Callback)) {
        let Some(mut callback) = self.state().callbacks.remove(&id) else { return };
        self.guard(|| call(&mut callback));
        self.register(callback);
    }

    /// Does nothing while the callback is being called.
    fn drop_callback(&self, id: TaskId) {
        let callback = self.state().callbacks.remove(&id);
        self.guard(|| drop(callback));
    }

    fn tear_down(&self) {
        fn drop_each<T>(model: &Model, take: impl FnOnce(&mut State) -> Vec<T>) {
            let all = take(&mut model.state());
            all.into_iter().for_each(|one| _ = model.guard(|| drop(one)));
        }
        self.state().flush_result.get_or_insert(false);
        drop_each(self, |state| std::mem::take(&mut state.queue.waiting));
        drop_each(self, |state| state.callbacks.drain().collect());
        drop_each(self, |state| state.posts.replies.drain().collect());
        drop_each(self, |state| state.futures.scripts.drain().collect());
        drop_each(self, |state| std::mem::take(&mut state.idle.handlers));
    }
}

impl Scheduler for Model {
    fn post(&self, job: Job, reply: Option<Reply>, group: Option<Name>) -> bool {
        posts::post(self, job, reply, group)
    }

    fn cancel(&self, task: TaskId) -> bool {
        let has_handle = posts::ask_handle(&mut self.state(), task);
        has_handle && posts::cancel(self, task)
    }

    fn is_pending(&self, task: TaskId) -> bool {
        let mut state = self.state();
        posts::ask_handle(&mut state, task) && posts::is_pending(&state, task)
    }

    fn drop_group(&self, group: Name) {
        posts::drop_group(self, group);
    }

    fn raise(&self, barrier: Name) {
        let queue = &mut self.state().queue;
        let place = queue.cut();
        queue.barriers.insert(barrier, place);
    }

    fn lift(&self, barrier: Name) {
        self.state().queue.barriers.remove(&barrier);
    }

    fn change_sequence(&self, sequence: Name, step: SequenceStep) {
        sequence::change(self, sequence, step);
    }

    fn quit(&self, run: RunId) {
        run::quit(&mut self.state(), run);
    }

    fn quit_when_idle(&self, run: RunId) {
        self.state().quits[run].when_idle = true;
    }

    fn elsewhere(&self, steps: &(dyn Fn() + Sync)) {
        self.on_another_thread(steps);
    }

    fn is_on_loop_thread(&self) -> bool {
        !self.state().is_elsewhere
    }

    fn advance(&self, duration: Duration) {
        let queue = &mut self.state().queue;
        queue.now = queue.after(duration);
    }

    fn run(&self, world: &Arc<World>, run: &Run, before: &dyn Fn()) -> bool {
        run::run(self, world, run, before)
    }

    fn modal(&self, allows_tasks: bool) {
        run::modal(self, allows_tasks);
    }

    fn native(&self, job: Job) {
        self.state().idle.note_work();
        self.on_stack(None, Options::default(), || job.run());
    }

    fn begin_flush(&self) {
        let mut state = self.state();
        state.flush_result = state.queue.is_closed.then_some(false);
        let options = Options { non_nestable: true, ..Options::default() };
        state.queue.push_unless_closed(Work::Flush, None, options);
    }

    fn flush_result(&self) -> Option<bool> {
        self.state().flush_result
    }

    fn handler(&self, callback: Callback) -> Arc<dyn Handler> {
        Arc::new(mailbox::Mailbox::new(self, callback, None))
    }

    fn channel(&self, callback: Callback, capacity: usize) -> Arc<dyn Channel> {
        Arc::new(mailbox::Mailbox::new(self, callback, Some(capacity)))
    }

    fn bound(&self, build: Build) -> Option<Arc<dyn Bound>> {
        bound::new(self, build)
    }

    fn timer(&self, callback: Callback) -> Rc<dyn Timer> {
        timer::new(self, callback)
    }

    fn spawn(&self, script: Script) -> Option<Box<dyn JoinHandle>> {
        future::spawn(self, script)
    }

    fn sleep(&self, delay: Duration) -> Sleep {
        future::sleep(self, delay)
    }

    fn on_idle(&self, handler: IdleHandler) -> Box<dyn Subscription> {
        idle::register(self, handler)
    }
}

//! The real loop, under mock time, on a pump whose sleep is the program's next step.

mod flush;
mod objects;
mod owner;
mod posts;
mod run;
mod sequence;

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::Location;
use std::rc::{Rc, Weak};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, ThreadId};
use std::time::Duration;

use message_loop::testing::MockClock;
use message_loop::{
    Barrier, Driver, HostLoop, LocalRunner, LocalTaskHandle, QuitHandle, ReplyHandle, TaskGroup,
    TaskHandle, TaskRunner, ThreadBound,
};
pub use owner::execute;

use self::flush::Flush;
use self::posts::{LocalHandle, is_accepted, with_options};
use crate::program::{Host, Name, Run, SequenceStep, TaskId};
use crate::scheduler::{
    Bound, Channel, Handler, JoinHandle, Scheduler, Sleep, Subscription, Timer,
};
use crate::trace::RunId;
use crate::world::{Build, Callback, IdleHandler, Job, Lent, Reply, Script, World};

/// How long to wait for another thread before calling it hung.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Real {
    host: Option<Host>,
    clock: MockClock,
    runner: OnceLock<TaskRunner>,
    thread: OnceLock<ThreadId>,
    woken: Arc<AtomicBool>,
    handles: Mutex<HashMap<TaskId, TaskHandle>>,
    barriers: Mutex<HashMap<Name, Barrier>>,
    sequences: Mutex<sequence::Sequences>,
    quits: Mutex<Vec<run::Quit>>,
    flush: Mutex<Option<Flush>>,
}

/// What cannot leave the loop's thread.
struct Home {
    runner: LocalRunner,
    /// A `HostLoop` keeps its driver to itself.
    driver: Option<Driver>,
    host_loop: Weak<HostLoop>,
    handles: RefCell<HashMap<TaskId, LocalHandle>>,
    groups: RefCell<HashMap<Name, Rc<TaskGroup>>>,
}

thread_local!(static HOME: RefCell<Option<Rc<Home>>> = const { RefCell::new(None) });

fn home() -> Rc<Home> {
    HOME.with_borrow(Clone::clone).expect("this is the loop's thread")
}

/// False on other threads, and once the loop has let go of its pump.
fn is_home() -> bool {
    HOME.with_borrow(Option::is_some)
}

impl Home {
    fn keep(&self, task: TaskId, handle: LocalHandle) {
        self.handles.borrow_mut().insert(task, handle);
    }

    fn group(&self, name: Name) -> Rc<TaskGroup> {
        Rc::clone(self.groups.borrow_mut().entry(name).or_default())
    }
}

impl Real {
    /// Called on the loop's thread, once it has a loop.
    fn move_in(&self, driver: Option<Driver>, host_loop: Weak<HostLoop>) {
        let runner = LocalRunner::current().unwrap();
        self.runner.set(runner.task_runner()).unwrap();
        self.thread.set(thread::current().id()).unwrap();
        let (handles, groups) = Default::default();
        HOME.set(Some(Rc::new(Home { runner, driver, host_loop, handles, groups })));
    }

    fn runner(&self) -> &TaskRunner {
        self.runner.get().unwrap()
    }
}

impl Scheduler for Real {
    fn post(&self, job: Job, reply: Option<Reply>, group: Option<Name>) -> bool {
        is_accepted(&match reply {
            Some(reply) => self.post_with_reply(job, reply, group),
            None => self.post_task(job, group),
        })
    }

    fn cancel(&self, task: TaskId) -> bool {
        self.ask_handle(task, TaskHandle::cancel, LocalTaskHandle::cancel, ReplyHandle::cancel)
    }

    fn is_pending(&self, task: TaskId) -> bool {
        let (local, reply) = (LocalTaskHandle::is_pending, ReplyHandle::is_pending);
        self.ask_handle(task, TaskHandle::is_pending, local, reply)
    }

    fn drop_group(&self, group: Name) {
        let group = home().groups.borrow_mut().remove(&group);
        drop(group);
    }

    fn raise(&self, barrier: Name) {
        self.barriers.lock().unwrap().insert(barrier, self.runner().raise_barrier());
    }

    fn lift(&self, barrier: Name) {
        self.barriers.lock().unwrap().remove(&barrier);
    }

    fn change_sequence(&self, sequence: Name, step: SequenceStep) {
        self.take_sequence_step(sequence, step);
    }

    fn quit(&self, run: RunId) {
        self.quits.lock().unwrap()[run].quit(QuitHandle::quit);
    }

    fn quit_when_idle(&self, run: RunId) {
        self.quits.lock().unwrap()[run].quit(QuitHandle::quit_when_idle);
    }

    fn elsewhere(&self, steps: &(dyn Fn() + Sync)) {
        thread::scope(|scope| drop(scope.spawn(steps)));
    }

    fn is_on_loop_thread(&self) -> bool {
        self.thread.get() == Some(&thread::current().id())
    }

    fn advance(&self, duration: Duration) {
        self.clock.advance(duration);
    }

    fn run(&self, world: &Arc<World>, run: &Run, before: &dyn Fn()) -> bool {
        if self.host.is_none() {
            return self.run_loop(run, before);
        }
        self.run_host(world, run, before);
        true
    }

    fn modal(&self, allows_tasks: bool) {
        self.run_modal(allows_tasks);
    }

    fn native(&self, job: Job) {
        home().driver.as_ref().unwrap().callback(Location::caller(), || job.run());
    }

    fn begin_flush(&self) {
        *self.flush.lock().unwrap() = Some(Flush::begin(self.runner().clone()));
        // The flush is in line, but its thread may not have got as far as its wake.
        self.woken.store(true, std::sync::atomic::Ordering::SeqCst);
    }

    fn flush_result(&self) -> Option<bool> {
        self.flush.lock().unwrap().as_ref().unwrap().result()
    }

    fn handler(&self, mut callback: Callback) -> Arc<dyn Handler> {
        let passes_barriers = callback.task().options.passes_barriers;
        let deliver = move |job, handler: &message_loop::Handler<Job>| {
            callback.deliver(job, Lent::Handler(handler));
        };
        Arc::new(match passes_barriers {
            true => home().runner.handler_passing_barriers(deliver),
            false => home().runner.handler(deliver),
        })
    }

    fn channel(&self, mut callback: Callback, capacity: usize) -> Arc<dyn Channel> {
        Arc::new(home().runner.channel(capacity, move |job| callback.deliver(job, Lent::Nothing)))
    }

    fn bound(&self, build: Build) -> Option<Arc<dyn Bound>> {
        let bound = ThreadBound::new(self.runner(), || build.run());
        is_accepted(&bound).then(|| Arc::new(bound.unwrap()) as _)
    }

    fn timer(&self, mut callback: Callback) -> Rc<dyn Timer> {
        let options = callback.task().options;
        let timer = home().runner.timer(move |timer| callback.call(Lent::Timer(timer)));
        Rc::new(with_options!(timer, options))
    }

    fn spawn(&self, script: Script) -> Option<Box<dyn JoinHandle>> {
        self.spawn_future(script)
    }

    fn sleep(&self, delay: Duration) -> Sleep {
        Box::pin(message_loop::sleep(delay))
    }

    fn on_idle(&self, mut handler: IdleHandler) -> Box<dyn Subscription> {
        Box::new(home().runner.on_idle(move || handler.call()))
    }
}

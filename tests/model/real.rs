//! The real loop, under mock time, on a pump whose sleep is the program's next step.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use message_loop::testing::MockClock;
use message_loop::{
    Barrier, Driver, LocalRunner, LocalTaskHandle, LoopOptions, MessageLoop, NextWork, PostError,
    Pump, PumpWaker, QuitHandle, RunError, RunLoop, TaskBuilder, TaskHandle, TaskRunner, Thread,
    Wait,
};

use crate::program::{Ending, Program, Run, Task, TaskId, When};
use crate::world::{Event, Job, RunId, Scheduler, World, catch};

pub fn execute(program: &Program) -> Vec<Event> {
    let world = Arc::new(World::<Real>::default());
    let options = LoopOptions::new().mock_clock(&world.scheduler.clock).spin(false);
    let (alive, destroyed) = mpsc::channel();
    let pump = ScriptedPump {
        world: Arc::clone(&world),
        woken: Arc::default(),
        alive: Some(alive).into(),
    };
    if program.ending == Ending::Drop {
        let main = MessageLoop::with_options(pump, options);
        world.take_steps(&program.steps);
        world.log(Event::TeardownBegan);
        let teardown = || {
            drop(main);
            true
        };
        if catch(teardown).is_err() {
            world.log(Event::TeardownPanicked);
        }
    } else {
        start_thread(&world, program, pump, options);
    }
    let end = destroyed.recv_timeout(Duration::from_secs(60));
    assert_eq!(end, Err(mpsc::RecvTimeoutError::Disconnected), "the loop was not destroyed");
    world.take_events()
}

fn start_thread(
    world: &Arc<World<Real>>,
    program: &Program,
    pump: ScriptedPump,
    options: LoopOptions,
) {
    let (hand_over, own_thread) = mpsc::channel::<Thread<ScriptedPump>>();
    let (ending, steps) = (program.ending, Arc::clone(&program.steps));
    let (world, at_exit) = (Arc::clone(world), Arc::clone(world));
    let first_task = move || {
        let thread = own_thread.recv().unwrap();
        world.take_steps(&steps);
        world.begin_stop();
        if ending == Ending::Stop {
            thread.stop().unwrap();
        } else {
            world.log(Event::TeardownBegan);
            thread.stop_now().unwrap();
        }
    };
    let thread = Thread::builder("model")
        .options(options)
        .on_start(|local| local.post_task(first_task).unwrap())
        .on_exit(move |_| {
            if ending == Ending::Stop {
                at_exit.log(Event::TeardownBegan);
            }
        });
    hand_over.send(thread.spawn_with_pump(|| Ok(pump)).unwrap()).unwrap();
}

/// Sleeps exactly when a real pump would, so a lost wake shows as one sleep too many.
struct ScriptedPump {
    world: Arc<World<Real>>,
    woken: Arc<AtomicBool>,
    alive: RefCell<Option<mpsc::Sender<()>>>,
}

impl Pump for ScriptedPump {
    fn waker(&self) -> PumpWaker {
        let woken = Arc::clone(&self.woken);
        PumpWaker::new(move || {
            woken.store(true, SeqCst);
            Ok(())
        })
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        let runner = LocalRunner::current().unwrap();
        self.world.scheduler.runner.set(runner.task_runner()).unwrap();
        HOME.set(Some(Home { runner, driver, handles: HashMap::new() }));
    }

    fn detach(&self) {
        HOME.take();
        self.alive.take();
    }
}

impl Wait for ScriptedPump {
    fn wait(&self, _: Option<Instant>) -> io::Result<bool> {
        while !self.woken.swap(false, SeqCst) {
            if self.world.sleep() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn poll(&self) -> io::Result<bool> {
        Ok(false)
    }
}

/// What cannot leave the loop's thread.
struct Home {
    runner: LocalRunner,
    driver: Driver,
    handles: HashMap<TaskId, LocalTaskHandle>,
}

thread_local!(static HOME: RefCell<Option<Home>> = const { RefCell::new(None) });

fn at_home<R>(read: impl FnOnce(&mut Home) -> R) -> Option<R> {
    HOME.with_borrow_mut(|home| home.as_mut().map(read))
}

#[derive(Default)]
pub struct Real {
    clock: MockClock,
    runner: OnceLock<TaskRunner>,
    handles: Mutex<HashMap<TaskId, TaskHandle>>,
    barriers: Mutex<HashMap<usize, Barrier>>,
    quits: Mutex<Vec<QuitHandle>>,
}

impl Real {
    fn runner(&self) -> &TaskRunner {
        self.runner.get().unwrap()
    }

    fn with_options<'a, R, F>(
        &self,
        task: &Task,
        post: TaskBuilder<'a, R, F>,
    ) -> TaskBuilder<'a, R, F> {
        let post = match task.when {
            When::Now => post,
            When::Delay(delay) => post.delay(delay),
            When::Ahead(ahead) => post.at(self.clock.now() + ahead),
            When::Overdue(back) => post.at(self.clock.now() - back),
        };
        let post = if task.non_nestable { post.non_nestable() } else { post };
        if task.passes_barriers { post.pass_barriers() } else { post }.priority(task.priority)
    }

    fn post_locally(&self, runner: &LocalRunner, job: Job<Self>) -> Result<(), PostError> {
        let task = Arc::clone(&job.task);
        let post = self.with_options(&task, runner.task(|| job.run()));
        if !task.cancelable {
            return post.post();
        }
        let handle = post.post_cancelable()?;
        at_home(|home| home.handles.insert(task.id, handle));
        Ok(())
    }

    fn post_from_anywhere(&self, job: Job<Self>) -> Result<(), PostError> {
        let task = Arc::clone(&job.task);
        let post = self.with_options(&task, self.runner().task(|| job.run()));
        if !task.cancelable {
            return post.post();
        }
        let handle = post.post_cancelable()?;
        self.handles.lock().unwrap().insert(task.id, handle);
        Ok(())
    }

    fn ask_handle(
        &self,
        task: TaskId,
        local: fn(&LocalTaskHandle) -> bool,
        shared: fn(&TaskHandle) -> bool,
    ) -> bool {
        let handle = self.handles.lock().unwrap().get(&task).cloned();
        let local_handle = at_home(|home| home.handles.get(&task).cloned()).flatten();
        handle.as_ref().is_some_and(shared) || local_handle.as_ref().is_some_and(local)
    }
}

impl Scheduler for Real {
    fn post(&self, job: Job<Self>) -> bool {
        let result = match at_home(|home| home.runner.clone()).filter(|_| job.task.local) {
            Some(runner) => self.post_locally(&runner, job),
            None => self.post_from_anywhere(job),
        };
        result.inspect_err(|error| assert_eq!(*error, PostError::Closed)).is_ok()
    }

    fn cancel(&self, task: TaskId) -> bool {
        self.ask_handle(task, LocalTaskHandle::cancel, TaskHandle::cancel)
    }

    fn is_pending(&self, task: TaskId) -> bool {
        self.ask_handle(task, LocalTaskHandle::is_pending, TaskHandle::is_pending)
    }

    fn raise(&self, barrier: usize) {
        self.barriers.lock().unwrap().insert(barrier, self.runner().raise_barrier());
    }

    fn lift(&self, barrier: usize) {
        self.barriers.lock().unwrap().remove(&barrier);
    }

    fn quit(&self, run: RunId) {
        self.quits.lock().unwrap()[run].quit();
    }

    fn quit_when_idle(&self, run: RunId) {
        self.quits.lock().unwrap()[run].quit_when_idle();
    }

    fn elsewhere(&self, steps: impl FnOnce() + Send) {
        thread::scope(|scope| drop(scope.spawn(steps)));
    }

    fn is_on_loop_thread(&self) -> bool {
        at_home(|_| ()).is_some()
    }

    fn advance(&self, duration: Duration) {
        self.clock.advance(duration);
    }

    fn run(world: &Arc<World<Self>>, run: &Run, before: impl FnOnce()) -> bool {
        let real =
            if run.allows_tasks { RunLoop::new().allow_nested_tasks() } else { RunLoop::new() };
        world.scheduler.quits.lock().unwrap().push(real.quit_handle());
        before();
        let result = if run.until_idle { real.run_until_idle() } else { real.run() };
        assert!(matches!(result, Ok(()) | Err(RunError::Stopped | RunError::TooDeep)));
        result.is_ok()
    }

    fn modal(&self, allows_tasks: bool) {
        let (runner, driver) = at_home(|home| (home.runner.clone(), home.driver.clone())).unwrap();
        let modal = || while driver.do_work() == NextWork::Now {};
        if allows_tasks { runner.allow_nested_tasks(modal) } else { modal() }
    }
}

//! The owners of the real loop: the test's thread, a host on it, or a `Thread`.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use message_loop::{
    Driver, HostLoop, LocalRunner, LoopOptions, MessageLoop, PendingReason, Pump, PumpWaker,
    Thread, Wait,
};

use super::{HOME, PATIENCE, Real, home};
use crate::program::{Ending, Program};
use crate::trace::{Event, catch};
use crate::world::{World, drop_local_objects};

pub fn execute(program: &Program) -> Vec<Event> {
    let real = Arc::new(Real { host: program.host, ..Real::default() });
    let world = World::new(real.clone(), Arc::default());
    let options = LoopOptions::new().mock_clock(&real.clock).spin(false);
    let pump =
        ScriptedPump { real: Arc::clone(&real), world: Arc::clone(&world), ending: program.ending };
    if program.ending != Ending::Drop {
        on_own_thread(&world, program, pump, options);
    } else if program.host.is_some_and(|host| host.uses_host_loop) {
        let woken = Arc::clone(&real.woken);
        let host = Rc::new(HostLoop::with_options(move || woken.store(true, SeqCst), options));
        real.move_in(None, Rc::downgrade(&host));
        on_this_thread(&world, program, host);
    } else {
        on_this_thread(&world, program, MessageLoop::with_options(pump, options));
    }
    let events = world.finish();
    HOME.take();
    events
}

fn on_this_thread(world: &Arc<World>, program: &Program, owner: impl Sized) {
    world.take_steps(&program.steps);
    world.log(Event::TeardownBegan);
    if catch(|| drop(owner)).is_err() {
        world.log(Event::TeardownPanicked);
    }
}

fn on_own_thread(world: &Arc<World>, program: &Program, pump: ScriptedPump, options: LoopOptions) {
    // A thread that stops itself cannot be joined, so its locals tell when it has ended.
    thread_local!(static ALIVE: Cell<Option<mpsc::Sender<()>>> = const { Cell::new(None) });
    let (alive, ended) = mpsc::channel();
    let (hand_over, own_thread) = mpsc::channel::<Thread<ScriptedPump>>();
    let (ending, steps) = (program.ending, Arc::clone(&program.steps));
    let (world, at_exit) = (Arc::clone(world), Arc::clone(world));
    let first_task = move || {
        ALIVE.set(Some(alive));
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
        .on_start(|local: &LocalRunner| local.post_task(first_task).unwrap())
        .on_exit(move |_| {
            if ending == Ending::Stop {
                at_exit.log(Event::TeardownBegan);
            }
        });
    hand_over.send(thread.spawn_with_pump(|| Ok(pump)).unwrap()).unwrap();
    let end = ended.recv_timeout(PATIENCE);
    assert_eq!(end, Err(mpsc::RecvTimeoutError::Disconnected), "the thread did not end");
}

/// Sleeps exactly when a real pump would, so a lost wake shows as one sleep too many.
struct ScriptedPump {
    real: Arc<Real>,
    world: Arc<World>,
    ending: Ending,
}

impl Pump for ScriptedPump {
    fn waker(&self) -> PumpWaker {
        let woken = Arc::clone(&self.real.woken);
        PumpWaker::new(move || {
            woken.store(true, SeqCst);
            Ok(())
        })
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        self.real.host.is_none().then_some(self)
    }

    fn attach(&self, driver: Driver) {
        self.real.move_in(Some(driver), std::rc::Weak::new());
    }

    fn detach(&self) {
        // On the test's own thread the handles outlive the loop.
        if self.ending != Ending::Drop {
            drop_local_objects();
            HOME.take();
        }
    }
}

impl Wait for ScriptedPump {
    fn wait(&self, _: Option<Instant>) -> io::Result<bool> {
        while !self.real.woken.swap(false, SeqCst) {
            if self.world.sleep() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A busy loop polls at unspecified times, so an event waits until no task is ready.
    fn poll(&self) -> io::Result<bool> {
        if !self.world.has_ready_event() {
            return Ok(false);
        }
        let pending = self.world.runs_tasks().then(|| home().runner.pending());
        let has = |reason| pending.iter().flat_map(|all| all.tasks()).any(|it| it.reason == reason);
        // The loop has yet to notice a task that is due, which may then be ready. Have it look again.
        if has(PendingReason::Delayed(Duration::ZERO)) {
            return Ok(true);
        }
        let dispatches = !has(PendingReason::Ready);
        if dispatches {
            self.world.dispatch_ready_event();
        }
        Ok(dispatches)
    }
}

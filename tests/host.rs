//! A loop whose thread a host owns, and foreign modal loops inside it.

mod seeds;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, panic, thread};

use message_loop::testing::check_hosted_loop;
use message_loop::{
    Driver, HostLoop, LocalRunner, MessageLoop, NextWork, Pump, PumpWaker, RunError, RunLoop, Wait,
};

const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(30);

/// Calls the loop when woken and as the last answer said, and at no other time.
struct Host {
    share: HostLoop,
    wakes: Receiver<()>,
    next: Cell<NextWork>,
    log: RefCell<Vec<&'static str>>,
}

impl Host {
    fn new() -> Rc<Self> {
        let (wake, wakes) = mpsc::channel();
        let share = HostLoop::new(move || wake.send(()).unwrap());
        Rc::new(Self {
            share,
            wakes,
            next: Cell::new(NextWork::WhenWoken),
            log: RefCell::default(),
        })
    }

    /// Says whether it called the loop within `patience`.
    fn turn(&self, patience: Duration, budget: Duration) -> bool {
        let due_in = match self.next.get() {
            NextWork::Now => Duration::ZERO,
            NextWork::At(due) => due.saturating_duration_since(Instant::now()),
            NextWork::WhenWoken => Duration::MAX,
        };
        let is_due = self.wakes.recv_timeout(due_in.min(patience)).is_ok() || due_in <= patience;
        if is_due {
            self.next.set(self.share.run_for(budget).unwrap());
        }
        is_due
    }

    fn run_until(&self, is_done: impl Fn() -> bool) {
        while !is_done() {
            assert!(self.turn(PATIENCE, MS), "the loop stalled after {:?}", self.log);
        }
    }

    /// Also serves as a modal loop, which ends when it has nothing to do.
    fn settle(&self) {
        // The patience outlasts a pause.
        while self.turn(if self.is_about_due() { MS } else { Duration::ZERO }, MS) {}
    }

    fn is_about_due(&self) -> bool {
        matches!(self.next.get(), NextWork::At(due) if due < Instant::now() + MS)
    }

    fn note(&self, event: &'static str) {
        self.log.borrow_mut().push(event);
    }

    fn task(self: &Rc<Self>, event: &'static str) -> impl FnOnce() + use<> {
        let host = Rc::downgrade(self);
        move || host.upgrade().unwrap().note(event)
    }

    fn post(self: &Rc<Self>, task: impl FnOnce(&Rc<Self>, &LocalRunner) + 'static) {
        let (host, local) = (Rc::clone(self), self.share.local_runner());
        self.share.local_runner().post_task(move || task(&host, &local)).unwrap();
    }
}

#[test]
fn the_pump_keeps_the_contract() {
    let host = Host::new();
    let runner = host.share.task_runner();
    let suite = thread::spawn(move || check_hosted_loop(&runner));
    while !suite.is_finished() {
        host.turn(10 * MS, MS);
    }
    suite.join().unwrap();
}

#[test]
fn the_host_never_needs_a_backup_timer() {
    seeds::for_each(100, |random| {
        let host = Host::new();
        let (local, remote) = (host.share.local_runner(), host.share.task_runner());
        let (mut owed, (finish, finished)) = (0, mpsc::channel());
        for _ in 0..20 {
            let delay = Duration::from_micros([0, 0, 50, 400][random.usize(..4)]);
            let finish = finish.clone();
            let task = move || finish.send(()).unwrap();
            match random.u8(..7) {
                0 => local.post_delayed_task(delay, task).unwrap(),
                1 => remote.post_delayed_task(delay, task).unwrap(),
                2 => thread::scope(|scope| {
                    scope.spawn(|| remote.post_delayed_task(delay, task).unwrap());
                }),
                3 => host.post(move |_, local| local.post_delayed_task(delay, task).unwrap()),
                4 => {
                    local.task(|| {}).delay(delay / 2).post_cancelable().unwrap().cancel();
                    local.post_delayed_task(HOUR, || {}).unwrap();
                    local.post_delayed_task(delay, task).unwrap();
                }
                5 => {
                    let _barrier = remote.raise_barrier();
                    local.post_delayed_task(delay, task).unwrap();
                    host.settle();
                }
                _ => {
                    task();
                    host.turn(Duration::ZERO, Duration::ZERO);
                }
            }
            owed += 1;
            while random.bool() && owed > 0 {
                host.run_until(|| finished.try_recv().is_ok());
                owed -= 1;
            }
        }
        (0..owed).for_each(|_| host.run_until(|| finished.try_recv().is_ok()));
        host.settle();
    });
}

#[test]
fn a_burst_costs_one_wake_and_an_idle_loop_none() {
    let host = Host::new();
    (0..100).for_each(|_| host.post(|_, _| {}));
    assert_eq!(host.wakes.try_iter().count(), 1);
    assert_eq!(host.share.run_for(HOUR).unwrap(), NextWork::WhenWoken);
    assert_eq!(host.wakes.recv_timeout(50 * MS), Err(RecvTimeoutError::Timeout));
}

#[test]
fn a_local_delayed_post_wakes_the_host_only_if_it_is_the_earliest() {
    let host = Host::new();
    let (local, start) = (host.share.local_runner(), Instant::now());
    let wakes_for = |hours| {
        local.task(|| {}).at(start + hours * HOUR).post().unwrap();
        let wakes = host.wakes.try_iter().count();
        assert!(matches!(host.share.run_for(HOUR), Ok(NextWork::At(_))));
        wakes
    };
    assert_eq!([2, 3, 2, 1].map(wakes_for), [1, 0, 0, 1]);
}

#[test]
fn the_budget_returns_the_thread_under_endless_tasks() {
    fn repost(runs: Rc<Cell<u64>>) {
        runs.set(runs.get() + 1);
        LocalRunner::current().unwrap().post_task(|| repost(runs)).unwrap();
    }
    let (host, runs) = (Host::new(), Rc::default());
    repost(Rc::clone(&runs));
    assert_eq!(host.share.run_for(Duration::ZERO).unwrap(), NextWork::Now);
    assert_eq!(runs.get(), 2);
    let start = Instant::now();
    assert_ne!(host.share.run_for(5 * MS).unwrap(), NextWork::WhenWoken);
    assert!(start.elapsed() >= 5 * MS);
}

#[test]
fn two_plug_ins_share_a_loop_and_close_separately() {
    let (first, second) = (Host::new(), Host::new());
    let runner = first.share.task_runner();
    assert_eq!(runner, second.share.task_runner());
    first.share.local_runner().post_delayed_task(20 * MS, second.task("timer")).unwrap();
    // Only the first learns the deadline.
    first.settle();
    second.wakes.try_iter().for_each(drop);

    let Host { share, wakes, .. } = Rc::into_inner(first).unwrap();
    drop(share);
    assert_eq!(wakes.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    second.run_until(|| *second.log.borrow() == ["timer"]);

    drop(second);
    assert!(runner.post_task(|| {}).is_err());
    assert_ne!(Host::new().share.task_runner(), runner);
}

#[test]
fn a_plug_in_that_joins_a_suspended_one_is_woken() {
    let suspended = Host::new();
    suspended.post(|_, _| {});
    let host = Host::new();
    host.post(|host, _| host.note("task"));
    host.settle();
    assert_eq!(*host.log.borrow(), ["task"]);
}

#[test]
#[should_panic = "already has a MessageLoop"]
fn a_thread_with_another_pump_is_refused() {
    let _main = MessageLoop::new();
    let _host = HostLoop::new(|| {});
}

#[test]
fn a_run_loop_is_refused() {
    let _host = Host::new();
    assert!(matches!(RunLoop::new().run(), Err(RunError::HostOwned)));
}

#[test]
fn a_panic_is_handed_to_the_outermost_call_and_the_loop_goes_on() {
    let host = Host::new();
    host.post(|host, local| {
        local.post_task(|| panic::resume_unwind(Box::new("on purpose"))).unwrap();
        local.post_non_nestable_task(host.task("later")).unwrap();
        local.allow_nested_tasks(|| host.settle());
        host.note("outer task finished");
    });
    assert_eq!(host.share.run_for(HOUR).unwrap_err().message(), "on purpose");
    host.settle();
    assert_eq!(*host.log.borrow(), ["outer task finished", "later"]);
}

#[test]
fn a_modal_loop_runs_no_task_unless_allowed() {
    let host = Host::new();
    host.post(|host, local| {
        local.post_task(host.task("task")).unwrap();
        assert_eq!(host.share.run_for(HOUR).unwrap(), NextWork::WhenWoken);
        host.note("closed");
    });
    host.settle();
    assert_eq!(*host.log.borrow(), ["closed", "task"]);
}

#[test]
fn an_allowed_modal_loop_runs_tasks_and_timers_but_not_the_non_nestable() {
    let host = Host::new();
    host.post(|host, local| {
        local.post_non_nestable_task(host.task("teardown")).unwrap();
        local.post_task(host.task("task")).unwrap();
        local.post_delayed_task(5 * MS, host.task("timer")).unwrap();
        local.allow_nested_tasks(|| host.run_until(|| host.log.borrow().contains(&"timer")));
        host.note("closed");
    });
    host.settle();
    assert_eq!(*host.log.borrow(), ["task", "timer", "closed", "teardown"]);
}

#[test]
fn the_permission_holds_for_one_modal_loop() {
    let host = Host::new();
    host.post(|host, local| {
        host.post(|host, local| {
            local.post_task(host.task("task")).unwrap();
            assert_eq!(host.share.run_for(HOUR).unwrap(), NextWork::WhenWoken);
            host.note("inner closed");
        });
        local.allow_nested_tasks(|| host.settle());
        host.note("outer closed");
    });
    host.settle();
    assert_eq!(*host.log.borrow(), ["inner closed", "task", "outer closed"]);
}

#[test]
fn the_end_of_the_hosts_own_modal_loop_wakes_it_for_what_was_deferred() {
    let host = Host::new();
    let local = host.share.local_runner();
    local.allow_nested_tasks(|| {
        local.post_non_nestable_task(host.task("teardown")).unwrap();
        host.settle();
        host.note("closed");
    });
    host.settle();
    assert_eq!(*host.log.borrow(), ["closed", "teardown"]);
}

#[test]
fn modal_loops_past_the_nesting_limit_run_no_task() {
    fn descend(host: &Rc<Host>, local: &LocalRunner) {
        if !host.log.borrow().contains(&"closed") {
            host.note("opened");
            host.post(descend);
            local.allow_nested_tasks(|| host.settle());
            host.note("closed");
        }
    }
    let host = Host::new();
    host.post(descend);
    host.settle();
    let depth = host.log.borrow().iter().position(|&event| event == "closed");
    assert_eq!(depth, Some(RunLoop::MAX_NESTING + 1));
}

/// Its one native event is a drag: a modal loop that ends when it has nothing to do.
#[derive(Default)]
struct DragPump {
    driver: OnceCell<Driver>,
    drag_begins: Cell<bool>,
    log: Rc<RefCell<Vec<&'static str>>>,
}

impl Pump for DragPump {
    fn waker(&self) -> PumpWaker {
        PumpWaker::new(|| Ok(()))
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        self.driver.get_or_init(|| driver);
    }
}

impl Wait for DragPump {
    fn wait(&self, _: Option<Instant>) -> io::Result<bool> {
        let (driver, local) = (self.driver.get().unwrap(), LocalRunner::current().unwrap());
        let noting = |event| {
            let log = Rc::clone(&self.log);
            move || log.borrow_mut().push(event)
        };
        let drag = || {
            local.post_non_nestable_task(noting("teardown")).unwrap();
            local.post_task(noting("task")).unwrap();
            while driver.do_work() == NextWork::Now {}
            noting("dropped")();
        };
        let origin = panic::Location::caller();
        Ok(self.drag_begins.take() && driver.modal_callback(origin, drag).is_some())
    }
}

#[test]
fn an_events_modal_loop_runs_tasks_where_its_run_does() {
    let main = MessageLoop::with_pump(DragPump::default());
    main.pump().drag_begins.set(true);
    RunLoop::new().run_until_idle().unwrap();
    assert_eq!(main.pump().log.take(), ["task", "dropped", "teardown"]);

    let nest = |local: &message_loop::TypedLocalRunner<DragPump>| {
        local.pump().drag_begins.set(true);
        RunLoop::new().run_until_idle().unwrap();
    };
    main.typed_runner().post_task(nest).unwrap();
    RunLoop::new().run_until_idle().unwrap();
    assert_eq!(main.pump().log.take(), ["dropped", "teardown", "task"]);
}

//! User code that a toolkit calls: where tasks may run inside it, and when the pump is woken.

use std::cell::{Cell, OnceCell};
use std::io;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use message_loop::{
    DefaultPump, Driver, MessageLoop, NextWork, PendingReason, Pump, PumpWaker, RunLoop, Wait,
};

#[derive(Default)]
struct Toolkit {
    pump: DefaultPump,
    driver: OnceCell<Driver>,
    depth: Cell<usize>,
    wakes: Arc<AtomicUsize>,
    event: Cell<Option<Box<dyn FnOnce()>>>,
}

impl Toolkit {
    fn driver(&self) -> &Driver {
        self.driver.get().unwrap()
    }

    fn wakes_during(&self, action: impl FnOnce()) -> usize {
        let before = self.wakes.load(Relaxed);
        action();
        self.wakes.load(Relaxed) - before
    }
}

impl Pump for Toolkit {
    fn waker(&self) -> PumpWaker {
        let (waker, wakes) = (self.pump.waker(), Arc::clone(&self.wakes));
        PumpWaker::new(move || {
            wakes.fetch_add(1, Relaxed);
            waker.wake()
        })
    }

    fn as_wait(&self) -> Option<&dyn Wait> {
        Some(self)
    }

    fn attach(&self, driver: Driver) {
        self.driver.get_or_init(|| driver);
    }

    fn native_depth(&self) -> usize {
        self.depth.get()
    }
}

impl Wait for Toolkit {
    fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let Some(event) = self.event.take() else { return self.pump.wait(deadline) };
        event();
        Ok(true)
    }
}

/// Has a run's wait call `event`, and not through the driver.
fn in_a_wait<R: 'static>(event: fn(&MessageLoop<Toolkit>) -> R) -> R {
    let (main, seen) =
        (Rc::new(MessageLoop::with_pump(Toolkit::default())), Rc::new(Cell::new(None)));
    let (inner, record) = (Rc::clone(&main), Rc::clone(&seen));
    main.pump().event.set(Some(Box::new(move || record.set(Some(event(&inner))))));
    RunLoop::new().run_until_idle().unwrap();
    seen.take().unwrap()
}

/// Whether tasks may run here, and whether a modal loop and a run from here do run one.
fn tasks_run_here(main: &MessageLoop<Toolkit>) -> [bool; 3] {
    let driver = main.pump().driver();
    let post = || main.local_runner().task(|| {}).post_cancelable().unwrap();
    let task = post();
    let _ = driver.do_work();
    let in_modal_loop = !task.cancel();
    let task = post();
    RunLoop::new().run_until_idle().unwrap();
    [driver.may_run_tasks(), in_modal_loop, !task.cancel()]
}

#[test]
fn no_task_runs_inside_a_callback_that_the_pump_reports() {
    let main = MessageLoop::with_pump(Toolkit::default());
    assert_eq!(tasks_run_here(&main), [true; 3]);
    main.pump().depth.set(1);
    assert_eq!(tasks_run_here(&main), [false; 3]);
}

#[test]
fn no_task_runs_inside_a_callback_of_a_wait() {
    assert_eq!(in_a_wait(tasks_run_here), [false; 3]);
}

#[test]
fn a_modal_callback_runs_tasks_only_if_the_wait_itself_calls_it() {
    let [directly, in_a_callback] = in_a_wait(|main| {
        let (driver, here) = (main.pump().driver(), Location::caller());
        let modal = || driver.modal_callback(here, || driver.may_run_tasks()).unwrap();
        [modal(), driver.callback(here, modal).unwrap()]
    });
    assert!(directly && !in_a_callback);
}

#[test]
fn a_modal_callback_is_a_level_of_nesting() {
    let reason = in_a_wait(|main| {
        main.local_runner().post_non_nestable_task(|| {}).unwrap();
        let list = || main.local_runner().pending().tasks()[0].reason;
        main.pump().driver().modal_callback(Location::caller(), list)
    });
    assert_eq!(reason, Some(PendingReason::Nested));
}

#[test]
fn a_callbacks_post_wakes_a_modal_loop_that_was_entered_from_a_wait() {
    let wakes = in_a_wait(|main| {
        let (pump, local) = (main.pump(), main.local_runner());
        let click = || local.post_task(|| {}).unwrap();
        local.allow_nested_tasks(|| {
            assert_eq!(pump.driver().do_work(), NextWork::WhenWoken);
            pump.wakes_during(|| pump.driver().callback(Location::caller(), click).unwrap())
        })
    });
    assert_eq!(wakes, 1);
}

#[test]
fn a_callback_ends_with_a_wake_only_if_the_pump_was_refused_work_inside_it() {
    let main = MessageLoop::with_pump(Toolkit::default());
    let (pump, driver) = (main.pump(), main.pump().driver());
    let wakes_after = |callback: &dyn Fn()| {
        pump.wakes_during(|| driver.callback(Location::caller(), callback).unwrap())
    };
    assert!(driver.may_run_tasks());
    assert_eq!(wakes_after(&|| {}), 0);
    assert_eq!(wakes_after(&|| assert!(!driver.may_run_tasks())), 1);
    assert_eq!(wakes_after(&|| assert_eq!(driver.do_work(), NextWork::WhenWoken)), 1);
    assert_eq!(wakes_after(&|| {}), 0);
}

//! User code that a toolkit calls by itself, and not through the driver, still counts as nesting.

use std::cell::{Cell, OnceCell};
use std::io;
use std::rc::Rc;
use std::time::Instant;

use message_loop::{DefaultPump, Driver, MessageLoop, Pump, PumpWaker, RunLoop, Wait};

#[derive(Default)]
struct Toolkit {
    pump: DefaultPump,
    driver: OnceCell<Driver>,
    depth: Cell<usize>,
    event: Cell<Option<Box<dyn FnOnce()>>>,
}

impl Pump for Toolkit {
    fn waker(&self) -> PumpWaker {
        self.pump.waker()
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

/// Whether tasks may run here, and whether a modal loop and a run from here do run one.
fn tasks_run_here(main: &MessageLoop<Toolkit>) -> [bool; 3] {
    let driver = main.pump().driver.get().unwrap();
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
    let (main, seen) =
        (Rc::new(MessageLoop::with_pump(Toolkit::default())), Rc::new(Cell::new(None)));
    let (inner, record) = (Rc::clone(&main), Rc::clone(&seen));
    main.pump().event.set(Some(Box::new(move || record.set(Some(tasks_run_here(&inner))))));
    RunLoop::new().run_until_idle().unwrap();
    assert_eq!(seen.get(), Some([false; 3]));
}

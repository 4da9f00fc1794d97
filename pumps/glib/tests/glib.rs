//! The pump under a `RunLoop`, and under GLib's own loop.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use glib::thread_guard::ThreadGuard;
use glib::{ControlFlow, MainContext, MainLoop, Priority};
use message_loop::testing::{check_hosted_loop, check_pump};
use message_loop::{LocalRunner, MessageLoop, RunLoop, Thread};
use message_loop_glib::GlibPump;

const MS: Duration = Duration::from_millis(1);
const TIMEOUT: Duration = Duration::from_secs(30);
/// GDK's priority for painting.
const PAINT: i32 = 120;

#[derive(Clone, Copy, Debug)]
enum Owner {
    RunLoop,
    Glib,
}

struct Ui {
    local: LocalRunner,
    context: MainContext,
    quit: Box<dyn Fn()>,
    log: RefCell<Vec<&'static str>>,
}

impl Ui {
    fn note(&self, event: &'static str) {
        self.log.borrow_mut().push(event);
    }

    fn noting(self: &Rc<Self>, event: &'static str) -> impl FnOnce() + use<> {
        let ui = Rc::clone(self);
        move || ui.note(event)
    }

    fn quitting(self: &Rc<Self>) -> impl FnOnce() + use<> {
        let ui = Rc::clone(self);
        move || (ui.quit)()
    }

    /// A source of GLib's own that is always ready.
    fn add_native(&self, priority: Priority, callback: impl FnMut() -> ControlFlow + 'static) {
        let mut callback = ThreadGuard::new(callback);
        glib::idle_source_new(None, priority, move || callback.get_mut()())
            .attach(Some(&self.context));
    }

    fn in_native_callback(self: &Rc<Self>, priority: Priority, callback: fn(&Rc<Self>)) {
        let ui = Rc::clone(self);
        self.add_native(priority, move || {
            callback(&ui);
            ControlFlow::Break
        });
    }

    fn in_task(self: &Rc<Self>, task: fn(&Rc<Self>)) {
        let ui = Rc::clone(self);
        self.local.post_task(move || task(&ui)).unwrap();
    }

    /// A foreign loop that lasts for `time`. Returns how often it woke.
    fn modal_for(&self, time: Duration) -> usize {
        let timeout = glib::timeout_source_new(time, None, Priority::LOW, || ControlFlow::Break);
        timeout.attach(Some(&self.context));
        iter::from_fn(|| (!timeout.is_destroyed()).then(|| self.context.iteration(true))).count()
    }
}

/// Runs the loop that `start` prepares until it quits, once for each owner.
#[track_caller]
fn expect_of_both_owners(start: impl Fn(&Rc<Ui>), expected: &[&str]) {
    for owner in [Owner::RunLoop, Owner::Glib] {
        let main = MessageLoop::with_pump(GlibPump::with_new_context().unwrap());
        let context = main.pump().context().clone();
        let (run, host) = (RunLoop::new(), MainLoop::new(Some(&context), false));
        let (quit_run, quit_host) = (run.quit_handle(), host.clone());
        let quit = Box::new(move || match owner {
            Owner::RunLoop => quit_run.quit(),
            Owner::Glib => quit_host.quit(),
        });
        let local = LocalRunner::clone(&main.local_runner());
        let ui = Rc::new(Ui { local, context, quit, log: RefCell::default() });
        // It is GLib's own, so it fires even if the pump is broken.
        let stuck = || unreachable!("the loop is stuck");
        glib::timeout_source_new(TIMEOUT, None, Priority::HIGH, stuck).attach(Some(&ui.context));
        start(&ui);
        match owner {
            Owner::RunLoop => run.run().unwrap(),
            Owner::Glib => host.run(),
        }
        assert_eq!(*ui.log.borrow(), expected, "under {owner:?}");
    }
}

#[test]
fn the_pump_keeps_the_contract_under_a_run_loop() {
    check_pump(GlibPump::with_new_context);
}

#[test]
fn the_pump_keeps_the_contract_under_glibs_loop() {
    let main = MessageLoop::with_pump(GlibPump::with_new_context().unwrap());
    let (runner, context) = (main.task_runner(), main.pump().context().clone());
    let host = MainLoop::new(Some(&context), false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| check_hosted_loop(&runner)));
            host.quit();
            outcome.unwrap();
        });
        host.run();
    });
}

fn open_an_allowed_dialog(ui: &Rc<Ui>) {
    let dialog = MainLoop::new(Some(&ui.context), false);
    let (close, timer, runner) = (dialog.clone(), ui.noting("timer"), ui.local.task_runner());
    ui.local.post_non_nestable_task(ui.noting("teardown")).unwrap();
    ui.local.post_non_nestable_task(ui.quitting()).unwrap();
    ui.local.post_task(ui.noting("task")).unwrap();
    let close_from_afar = move || {
        timer();
        thread::spawn(move || runner.post_task(move || close.quit()));
    };
    ui.local.post_delayed_task(5 * MS, close_from_afar).unwrap();
    ui.local.allow_nested_tasks(|| dialog.run());
    ui.note("closed");
}

#[test]
fn an_allowed_dialog_runs_tasks_and_timers_but_not_the_non_nestable() {
    let expected = ["task", "timer", "closed", "teardown"];
    expect_of_both_owners(|ui| ui.in_task(open_an_allowed_dialog), &expected);
    expect_of_both_owners(
        |ui| ui.in_native_callback(Priority::DEFAULT, open_an_allowed_dialog),
        &expected,
    );
}

fn open_a_plain_dialog(ui: &Rc<Ui>) {
    ui.local.post_task(ui.noting("task")).unwrap();
    ui.local.post_delayed_task(MS, ui.quitting()).unwrap();
    ui.note(if ui.modal_for(50 * MS) < 10 { "closed" } else { "spun" });
}

#[test]
fn a_dialog_that_is_not_allowed_runs_no_task_and_does_not_spin() {
    expect_of_both_owners(|ui| ui.in_task(open_a_plain_dialog), &["closed", "task"]);
    expect_of_both_owners(
        |ui| {
            // A `RunLoop` then waits with a deadline, which passes behind the dialog.
            ui.local.post_delayed_task(5 * MS, || {}).unwrap();
            ui.in_native_callback(Priority::DEFAULT, open_a_plain_dialog);
        },
        &["closed", "task"],
    );
}

#[test]
fn work_that_was_ready_as_a_dialog_opened_runs_after_it() {
    let context = MainContext::new();
    let ran = Rc::new(Cell::new(false));
    // Attached before the pump's source, so it is dispatched first in the same iteration.
    let dialog = context.clone();
    let open = move || {
        (0..3).for_each(|_| _ = dialog.iteration(false));
        ControlFlow::Break
    };
    glib::idle_source_new(None, Priority::DEFAULT_IDLE, open).attach(Some(&context));
    let test = || {
        let (main, flag) = (MessageLoop::with_pump(GlibPump::new().unwrap()), Rc::clone(&ran));
        main.local_runner().post_task(move || flag.set(glib::main_depth() == 1)).unwrap();
        while context.iteration(false) {}
    };
    context.with_thread_default(test).unwrap();
    assert!(ran.get());
}

#[test]
fn the_permission_does_not_reach_a_dialog_opened_from_the_dialog() {
    let open_outer = |ui: &Rc<Ui>| {
        ui.in_native_callback(Priority::DEFAULT, |ui| {
            ui.local.post_task(ui.noting("task")).unwrap();
            ui.modal_for(20 * MS);
            ui.note("inner closed");
        });
        ui.local.allow_nested_tasks(|| {
            while ui.log.borrow().len() < 2 {
                ui.context.iteration(true);
            }
        });
        (ui.quit)();
    };
    expect_of_both_owners(|ui| ui.in_task(open_outer), &["inner closed", "task"]);
}

#[test]
fn a_run_inside_a_native_callback_is_nested() {
    let nest = |ui: &Rc<Ui>| {
        ui.local.post_task(ui.noting("task")).unwrap();
        ui.local.post_task(ui.quitting()).unwrap();
        RunLoop::new().run_until_idle().unwrap();
        ui.note("returned");
    };
    expect_of_both_owners(
        |ui| ui.in_native_callback(Priority::DEFAULT, nest),
        &["returned", "task"],
    );
}

#[test]
fn endless_tasks_and_endless_native_events_both_progress() {
    fn repost(ui: Rc<Ui>, events: Rc<Cell<u32>>, seen: u32, turns: u32) {
        let turns = turns + u32::from(events.get() != seen);
        if turns == 10 {
            ui.note("they took turns");
            return (ui.quit)();
        }
        let seen = events.get();
        ui.local.clone().post_task(move || repost(ui, events, seen, turns)).unwrap();
    }
    for priority in [Priority::HIGH, Priority::DEFAULT, PAINT.into(), Priority::DEFAULT_IDLE] {
        let start = |ui: &Rc<Ui>| {
            let events = Rc::new(Cell::new(0));
            repost(Rc::clone(ui), Rc::clone(&events), 0, 0);
            ui.add_native(priority, move || {
                events.update(|count| count + 1);
                ControlFlow::Continue
            });
        };
        expect_of_both_owners(start, &["they took turns"]);
    }
}

#[test]
fn an_idle_loop_makes_no_wake_ups_under_glibs_loop() {
    let main = MessageLoop::with_pump(GlibPump::with_new_context().unwrap());
    let (context, runner) = (main.pump().context(), main.task_runner());
    runner.post_delayed_task(Duration::from_secs(100_000_000), || {}).unwrap();
    while context.iteration(false) {}
    let start = Instant::now();
    thread::spawn(move || {
        thread::sleep(200 * MS);
        runner.post_task(|| {})
    });
    assert!(context.iteration(true));
    assert!(start.elapsed() >= 200 * MS);
}

#[test]
fn a_panic_never_crosses_glib() {
    let main = MessageLoop::with_pump(GlibPump::with_new_context().unwrap());
    let (local, context) = (main.local_runner(), main.pump().context().clone());
    let fail = |message: &'static str| {
        local.post_task(move || panic::resume_unwind(Box::new(message))).unwrap();
        while context.iteration(false) {}
    };
    fail("taken");
    assert_eq!(main.pump().take_panic().unwrap().message(), "taken");
    fail("left");
    let payload = panic::catch_unwind(AssertUnwindSafe(|| drop(main))).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"left"));
}

#[test]
fn a_task_may_drop_the_loop_which_frees_the_context() {
    let main = MessageLoop::with_pump(GlibPump::with_new_context().unwrap());
    let (local, context) = (main.local_runner(), main.pump().context().clone());
    local.post_task(move || drop(main)).unwrap();
    while context.iteration(false) {}
    assert!(!context.is_owner() && MainContext::thread_default().is_none());
}

#[test]
fn the_global_context_runs_on_one_spawned_thread_at_a_time() {
    let ui = Thread::spawn_with_pump("ui", GlibPump::new).unwrap();
    let is_owner = ui.task_runner().task(|| MainContext::default().is_owner()).call().unwrap();
    assert!(is_owner.wait().unwrap());
    let error = Thread::spawn_with_pump("second", GlibPump::new).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ResourceBusy);
    ui.stop().unwrap();
    Thread::spawn_with_pump("third", GlibPump::new).unwrap().stop().unwrap();
}

#[test]
fn glib_sleeps_between_the_sleep_hooks_and_dispatches_nothing_there() {
    let start = |ui: &Rc<Ui>| {
        let is_between = Rc::new(Cell::new(false));
        let (before, after) = (is_between.clone(), is_between.clone());
        ui.local.around_sleep(move || before.set(true), move |()| after.set(false)).detach();
        // The second shares its priority with the slices of tasks, and so follows one at once.
        for priority in [Priority::HIGH, Priority::DEFAULT_IDLE] {
            let (inner, is_between, mut calls) = (Rc::clone(ui), is_between.clone(), 0);
            let mut callback = ThreadGuard::new(move || {
                is_between.get().then(|| inner.note("between"));
                calls += 1;
                inner.in_task(|_| {});
                (calls == 20 && priority != Priority::HIGH).then(|| (inner.quit)());
                ControlFlow::Continue
            });
            glib::timeout_source_new(2 * MS, None, priority, move || callback.get_mut()())
                .attach(Some(&ui.context));
        }
    };
    expect_of_both_owners(start, &[]);
}

#[test]
fn a_ready_socket_waits_for_a_dialog_that_runs_no_task_and_lets_it_sleep() {
    use message_loop_io::{Interest, Reactor, net::UdpSocket};

    let task = |ui: &Rc<Ui>| {
        let (socket, inner) = (UdpSocket::bind(([127, 0, 0, 1], 0).into()).unwrap(), Rc::clone(ui));
        let watch = Reactor::current().unwrap().watch_once(socket, Interest::Write, move |_, _| {
            inner.note("socket");
            (inner.quit)();
        });
        watch.unwrap().detach();
        let wake_ups = ui.modal_for(30 * MS);
        ui.note(if wake_ups < 10 { "slept" } else { "spun" });
    };
    expect_of_both_owners(|ui| ui.in_task(task), &["slept", "socket"]);
}

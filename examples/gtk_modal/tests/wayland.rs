//! GTK on Wayland: the contract, and calls that wait for the compositor from a task that ends a sleep.
//!
//! GDK reserves the right to read the display while GLib sleeps. A task that runs before GDK has
//! given that up, and then waits for the compositor, waits for ever.

use std::fmt::Debug;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use gtk::glib::{self, ControlFlow, MainLoop};
use gtk::prelude::*;
use gtk::{Label, Popover, Window, gdk};
use message_loop::testing::check_hosted_loop;
use message_loop::{LocalRunner, MessageLoop, RunLoop};
use message_loop_glib::GlibPump;

/// Long enough for GTK to finish what it is doing and fall asleep.
const SLEEP: Duration = Duration::from_millis(200);
/// Only a case that fails waits this long.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Tells a child process which case to run.
const CASE: &str = "WAYLAND_TEST_CASE";
/// Not zero, which a process that ran no test would give too.
const PASSED: i32 = 42;

#[derive(Clone, Copy, Debug)]
enum Owner {
    Glib,
    RunLoop,
}

#[derive(Clone, Copy, Debug)]
enum SleepEndedBy {
    Deadline,
    PostFromAnotherThread,
    /// A source of the application's own, which makes GLib skip GDK's source for one iteration.
    HighPrioritySource,
}

type Task = Box<dyn FnOnce()>;

fn post_after_a_sleep(local: LocalRunner, cause: SleepEndedBy, task: Task) {
    match cause {
        SleepEndedBy::Deadline => local.post_delayed_task(SLEEP, task).unwrap(),
        SleepEndedBy::PostFromAnotherThread => {
            let (runner, task) = (local.task_runner(), glib::thread_guard::ThreadGuard::new(task));
            thread::spawn(move || {
                thread::sleep(SLEEP);
                runner.post_task(move || task.into_inner()()).unwrap();
            });
        }
        SleepEndedBy::HighPrioritySource => {
            let mut task = Some(task);
            glib::timeout_add_local_full(SLEEP, glib::Priority::HIGH, move || {
                local.post_task(task.take().unwrap()).unwrap();
                ControlFlow::Break
            });
        }
    }
}

/// Runs GTK and a loop, which `start` is given, until the process exits.
fn run_gtk(owner: Owner, start: impl FnOnce(LocalRunner)) {
    thread::spawn(|| {
        thread::sleep(TIMEOUT);
        process::exit(1);
    });
    gtk::init().unwrap();
    assert_eq!(gdk::Display::default().unwrap().type_().name(), "GdkWaylandDisplay");
    let main = MessageLoop::with_pump(GlibPump::new().unwrap());
    start(LocalRunner::clone(&main.local_runner()));
    match owner {
        Owner::Glib => MainLoop::new(None, false).run(),
        Owner::RunLoop => RunLoop::new().run().unwrap(),
    }
}

/// Each case ends once the task that `prepare` makes has returned.
fn assert_no_case_hangs(prepare: fn() -> Task) {
    use SleepEndedBy::*;

    assert_each_case_passes(
        &[Deadline, PostFromAnotherThread, HighPrioritySource],
        |local, cause| {
            let task = prepare();
            let task_then_exit = Box::new(move || {
                task();
                process::exit(PASSED)
            });
            post_after_a_sleep(local, cause, task_then_exit);
        },
    );
}

/// Runs the calling test again for each variant under each owner, in a new process, since GTK starts
/// only once. A case passes by exiting with [`PASSED`].
fn assert_each_case_passes<V: Copy + Debug>(variants: &[V], start: impl Fn(LocalRunner, V)) {
    let mut failed = Vec::new();
    for owner in [Owner::Glib, Owner::RunLoop] {
        for &variant in variants {
            let case = format!("{variant:?} under {owner:?}");
            if let Ok(chosen) = env::var(CASE) {
                if chosen == case {
                    run_gtk(owner, |local| start(local, variant));
                }
                continue;
            }
            let mut child = Command::new(env::current_exe().unwrap());
            child.args([thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"]);
            // The first window waits for the compositor as it sets up GL, so keep that renderer.
            child.envs([("GDK_BACKEND", "wayland"), ("GSK_RENDERER", "gl"), ("GTK_A11Y", "none")]);
            let output = child.env(CASE, &case).output().unwrap();
            if output.status.code() != Some(PASSED) {
                failed.push((case, String::from_utf8_lossy(&output.stderr).into_owned()));
            }
        }
    }
    assert!(failed.is_empty(), "these cases hung or failed: {failed:?}");
}

#[test]
#[ignore = "needs a Wayland display"]
fn on_wayland_a_task_presents_the_first_window() {
    assert_no_case_hangs(|| {
        Box::new(|| {
            let window = Window::new();
            window.present();
            assert!(window.is_realized());
        })
    });
}

#[test]
#[ignore = "needs a Wayland display"]
fn on_wayland_a_task_opens_a_popover() {
    assert_no_case_hangs(|| {
        let label = Label::new(Some("Parent"));
        let window = Window::builder().child(&label).build();
        window.present();
        while !window.is_mapped() || label.width() == 0 {
            glib::MainContext::default().iteration(true);
        }
        Box::new(move || {
            // With no seat there is no input to grab, which one that hides by itself would need.
            let popover = Popover::builder().autohide(false).child(&Label::new(Some("Hi"))).build();
            popover.set_parent(&label);
            popover.popup();
            assert!(popover.is_realized());
        })
    });
}

#[test]
#[ignore = "needs a Wayland display"]
fn on_wayland_a_task_syncs_the_display() {
    assert_no_case_hangs(|| Box::new(|| gdk::Display::default().unwrap().sync()));
}

#[test]
#[ignore = "needs a Wayland display"]
fn on_wayland_the_pump_keeps_the_contract_beside_a_window() {
    assert_each_case_passes(&[()], |local, ()| {
        Window::new().present();
        let runner = local.task_runner();
        thread::spawn(move || {
            check_hosted_loop(&runner);
            process::exit(PASSED)
        });
    });
}

//! The pump on the context that GTK uses. A process has only one, so this test has a file to itself.

use std::time::Duration;

use glib::{ControlFlow, MainLoop, Priority};
use message_loop::{MessageLoop, RunLoop};
use message_loop_glib::GlibPump;

/// Ends a sleep with a high-priority source that stays ready until `task` has run.
fn run_behind_endless_events(main: &MessageLoop<GlibPump>, task: impl FnOnce() + 'static) {
    let mut pending = Some((main.local_runner(), task));
    glib::timeout_add_local_full(Duration::from_millis(50), Priority::HIGH, move || {
        let (local, task) = pending.take().unwrap();
        let events = glib::idle_add_local_full(Priority::HIGH, || ControlFlow::Continue);
        local.post_task(move || (events.remove(), task()).1).unwrap();
        ControlFlow::Break
    });
}

#[test]
fn endless_events_that_keep_glib_from_checking_gdks_source_do_not_stop_tasks() {
    let main = MessageLoop::with_pump(GlibPump::new().unwrap());
    let stuck = || unreachable!("the task never ran");
    glib::timeout_add_local_full(Duration::from_secs(30), Priority::HIGH, stuck);

    let host = MainLoop::new(None, false);
    let quit = host.clone();
    run_behind_endless_events(&main, move || quit.quit());
    host.run();

    let run = RunLoop::new();
    let quit = run.quit_handle();
    run_behind_endless_events(&main, move || quit.quit());
    run.run().unwrap();
}

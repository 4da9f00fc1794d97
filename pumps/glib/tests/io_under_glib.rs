//! The tests of `message-loop-io`, on a GLib pump whose context the program iterates.

#![allow(unexpected_cfgs, reason = "the tests ask for that crate's features")]

#[path = "../../io/tests/any_loop/suite.rs"]
mod suite;

use std::rc::Rc;

use message_loop::{MessageLoop, TypedLocalRunner};
use message_loop_glib::GlibPump;
use suite::*;

fn io_loop() -> Io {
    support::HOST.set(Some(Rc::new(|is_done| {
        let local = TypedLocalRunner::<GlibPump>::current().unwrap();
        while !is_done() {
            local.pump().context().iteration(true);
            if let Some(panic) = local.pump().take_panic() {
                panic.resume();
            }
        }
    })));
    Io::new(MessageLoop::with_pump(GlibPump::with_new_context().unwrap()))
}

#[test]
#[cfg(target_os = "linux")]
fn no_thread_waits_for_events() {
    let _main = io_loop();
    support::run_a_while();
    for thread in std::fs::read_dir("/proc/self/task").unwrap() {
        let name = std::fs::read_to_string(thread.unwrap().path().join("comm"));
        assert_ne!(name.unwrap_or_default().trim(), "io-poll");
    }
}

//! The tests of `message-loop-io`, on a GLib pump under a `RunLoop`.

#![allow(unexpected_cfgs, reason = "the tests ask for that crate's features")]

#[path = "../../io/tests/io/nesting.rs"]
mod nesting;
#[path = "../../io/tests/any_loop/suite.rs"]
mod suite;

use message_loop::MessageLoop;
use message_loop_glib::GlibPump;
use suite::*;

fn io_loop() -> Io {
    Io::new(MessageLoop::with_pump(GlibPump::with_new_context().unwrap()))
}

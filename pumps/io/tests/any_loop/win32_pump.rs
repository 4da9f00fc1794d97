//! IO on the Win32 pump.

#![cfg(windows)]

#[path = "../io/nesting.rs"]
mod nesting;
mod suite;

use message_loop::MessageLoop;
use message_loop_win32::Win32Pump;
use suite::*;

fn io_loop() -> Io {
    Io::new(MessageLoop::with_pump(Win32Pump::new().unwrap()))
}

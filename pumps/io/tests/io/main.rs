//! The IO pump, through its public API.

mod fairness;
mod files;
mod memory;
#[cfg(unix)]
mod model;
mod nesting;
mod scale;
mod streams;
mod support;
mod timers;
mod turns;
#[cfg(unix)]
mod unix;
mod user_code;
mod watches;

use message_loop_io::IoPump;

#[test]
fn the_io_pump_keeps_the_contract() {
    message_loop::testing::check_pump(IoPump::new);
}

//! The IO pump, through its public API.

#[cfg(unix)]
mod children;
mod connect;
#[cfg(unix)]
mod descriptors;
mod fairness;
mod files;
#[cfg(feature = "hyper-client")]
mod http;
mod memory;
#[cfg(unix)]
mod model;
mod nesting;
mod pumps;
mod scale;
#[cfg(unix)]
mod signal_actions;
mod stopping;
mod streams;
mod support;
mod timers;
mod turns;
#[cfg(unix)]
mod unix;
mod user_code;
mod watches;
#[cfg(all(unix, feature = "wayland"))]
mod wayland;

use message_loop::MessageLoop;
use message_loop_io::IoPump;

type Io = MessageLoop<IoPump>;

fn io_loop() -> Io {
    MessageLoop::with_pump(IoPump::new().unwrap())
}

#[test]
fn the_io_pump_keeps_the_contract() {
    message_loop::testing::check_pump(IoPump::new);
}

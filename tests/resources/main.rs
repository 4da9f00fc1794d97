//! What can be counted: allocations in a steady state, memory after a burst, and the backlog.
//!
//! The conformance suite counts wakes. Allocations are counted for each thread by itself.

mod allocations;
mod backlog;
#[path = "../common/mod.rs"]
mod common;
mod memory;

use std::time::Duration;

use message_loop::RunLoop;

const MS: Duration = Duration::from_millis(1);

fn run_until_idle() {
    RunLoop::new().run_until_idle().unwrap();
}

/// A task that captures `BYTES`.
fn carrying<const BYTES: usize>() -> impl FnOnce() + Send {
    let cargo = [1_u8; BYTES];
    move || _ = std::hint::black_box(&cargo)
}

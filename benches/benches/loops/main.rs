//! Posting, waking, timers, replies, messages, futures and memory, beside the Rust peers.

mod diagnostics;
mod futures;
mod growth;
mod loops;
mod memory;
mod messages;
mod posting;
mod timers;

use message_loop_benches::{Bench, pin_to_core};

fn main() {
    let bench = Bench::from_args();
    let groups = [
        posting::rows,
        timers::rows,
        messages::rows,
        futures::rows,
        memory::rows,
        diagnostics::rows,
        growth::rows,
    ];
    let rows: Vec<_> = groups.into_iter().flat_map(|rows| rows()).collect();
    // Our loops count the cores once, which must be before this thread keeps to one of them.
    drop(message_loop::LoopOptions::new());
    pin_to_core(0);
    rows.into_iter().for_each(|row| bench.run(row));
}

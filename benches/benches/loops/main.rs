//! Posting, waking, timers, replies, messages, futures and memory, beside the Rust peers.

mod diagnostics;
mod futures;
mod growth;
mod loops;
mod memory;
mod messages;
mod posting;
mod tail;
mod timers;

use message_loop_benches::Bench;

fn main() {
    let bench = Bench::from_args();
    let groups = [
        posting::rows,
        tail::rows,
        timers::rows,
        messages::rows,
        futures::rows,
        memory::rows,
        diagnostics::rows,
        growth::rows,
    ];
    let rows: Vec<_> = groups.into_iter().flat_map(|rows| rows()).collect();
    rows.into_iter().for_each(|row| bench.run(row));
}

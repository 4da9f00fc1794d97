//! The thread pool and its sequences, beside the Rust peers.

mod pools;
mod sequences;
mod tally;
mod workloads;

use message_loop_benches::Bench;

fn main() {
    let bench = Bench::from_args();
    [2, 1, 8].into_iter().flat_map(workloads::rows).for_each(|row| bench.run(row));
}

//! The UI pumps beside their toolkits' own ways to post, and input under a flood of tasks.
//!
//! `xvfb-run -a cargo bench -p message-loop-benches --features ui --bench ui`

mod on_glib;
mod on_winit;
mod workloads;

use message_loop_benches::Bench;

fn main() {
    if on_winit::measure_for_parent() {
        return;
    }
    let bench = Bench::from_args();
    on_glib::rows().into_iter().chain(on_winit::rows()).for_each(|row| bench.run(row));
}

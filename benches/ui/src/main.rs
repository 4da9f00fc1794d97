//! The UI pumps beside their toolkits' own ways to post, input under a flood of tasks, and rest.
//!
//! `xvfb-run -a cargo bench -p message-loop-ui-bench`

mod on_egui;
mod on_glib;
mod on_gtk;
mod on_slint;
mod on_winit;
mod windowed;
mod workloads;

use message_loop_benches::Bench;

type Run = fn(workload: String);

const TOOLKITS: [(&str, Run); 4] = [
    ("winit", on_winit::run),
    ("GTK", on_gtk::run),
    ("egui", on_egui::run),
    ("Slint", on_slint::run),
];

fn main() {
    if let Some((toolkit, workload)) = windowed::request() {
        return TOOLKITS.iter().find(|(name, _)| *name == toolkit).unwrap().1(workload);
    }
    let bench = Bench::from_args();
    let windowed = TOOLKITS.iter().flat_map(|(name, _)| windowed::rows(name));
    let rows = on_glib::rows().into_iter().chain(on_winit::rows()).chain(windowed);
    rows.for_each(|row| bench.run(row));
}

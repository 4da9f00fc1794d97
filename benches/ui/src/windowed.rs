//! Measuring a toolkit with a window on X11. Most allow a process one event loop, so each sample is
//! taken in a new one.

use std::process::{self, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use message_loop::{LocalRunner, TaskRunner};
use message_loop_benches::{Row, Sample};
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT, ConnectionExt as _};
use x11rb::protocol::xtest::ConnectionExt as _;
use x11rb::rust_connection::RustConnection;

use crate::workloads::{Post, flood, input_latency, socket_latency};

const ENTRY: &str = "UI_BENCH_ENTRY";
const WATCHED_FOR: Duration = Duration::from_secs(1);
/// Long enough for a toolkit to have drawn the last click's frames.
const CLICK_GAP: Duration = Duration::from_millis(10);

static FRAMES: AtomicU64 = AtomicU64::new(0);
static CLICKS: OnceLock<Sender<Instant>> = OnceLock::new();

/// The application calls this when a button goes down in its window.
pub fn note_click() {
    CLICKS.get().unwrap().send(Instant::now()).unwrap();
}

/// The application calls this when it draws.
pub fn note_frame() {
    FRAMES.fetch_add(1, Relaxed);
}

pub fn rows(toolkit: &'static str) -> Vec<Row> {
    let entry = |workload| move || in_child(toolkit, workload);
    vec![
        Row::new(format!("{toolkit}: clicks under a flood of tasks; goal: p99 under 4 ms"), "ns")
            .ours("message-loop", entry("clicks"))
            .reference("with no flood", entry("clicks alone")),
        Row::new(format!("{toolkit}: at rest; goal: none"), "in a second")
            .ours("wake-ups of any thread", entry("wake-ups"))
            .ours("frames, with a timer", entry("frames")),
    ]
}

pub fn in_child(toolkit: &str, workload: &str) -> Sample {
    // Xvfb refuses clients for a moment each time its last one leaves.
    static DISPLAY: OnceLock<RustConnection> = OnceLock::new();
    DISPLAY.get_or_init(|| x11rb::connect(None).expect("it needs an X display").0);
    let mut child = Command::new(env::current_exe().unwrap());
    child.env(ENTRY, format!("{toolkit}:{workload}")).stderr(Stdio::inherit());
    child.envs([("GDK_BACKEND", "x11"), ("GSK_RENDERER", "cairo"), ("GTK_A11Y", "none")]);
    child.env("DBUS_SESSION_BUS_ADDRESS", "disabled:");
    let text = String::from_utf8(child.output().unwrap().stdout).unwrap();
    let mut numbers = text.split_whitespace().map(|number| number.parse().unwrap());
    Sample { value: numbers.next().expect("the child failed"), p99: numbers.next() }
}

/// In a child, the toolkit and the workload that the parent asked for.
pub fn request() -> Option<(String, String)> {
    let entry = env::var(ENTRY).ok()?;
    entry.split_once(':').map(|(toolkit, workload)| (toolkit.into(), workload.into()))
}

/// Takes the sample called `workload`, as [`measure`] does.
pub fn measure_loop(workload: String, ui: TaskRunner) {
    measure(move |time_clicks| match &*workload {
        "flood" => flood(&ui),
        "clicks" => time_clicks(Some(&ui)),
        "clicks alone" => time_clicks(None),
        "socket" => socket_latency(&ui, true),
        "socket alone" => socket_latency(&ui, false),
        "wake-ups" => {
            ui.post_delayed_task(Duration::from_secs(3600), || {}).unwrap();
            growth_of(times_scheduled)
        }
        "frames" => {
            ui.post(|| {
                let timer = LocalRunner::current().unwrap().timer(|_| {});
                timer.start_repeating(Duration::from_millis(10));
                timer.detach();
            });
            assert!(FRAMES.load(Relaxed) > 0, "not even the first frame was counted");
            growth_of(|| FRAMES.load(Relaxed))
        }
        other => unreachable!("{other}"),
    });
}

/// Times clicks, while it floods the given loop.
type TimeClicks<'a> = &'a dyn Fn(Option<&TaskRunner>) -> Sample;

/// On another thread, waits for a window in the screen's corner, prints the sample that `workload`
/// takes, and ends the process.
pub fn measure(workload: impl FnOnce(TimeClicks<'_>) -> Sample + Send + 'static) {
    let (send, clicks) = mpsc::channel();
    CLICKS.set(send).unwrap();
    thread::spawn(move || {
        // Clicks go through the X server, by its XTEST extension.
        let (server, screen) = x11rb::connect(None).unwrap();
        let root = server.setup().roots[screen].root;
        let click = || {
            for kind in [BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT] {
                server.xtest_fake_input(kind, 1, 0, x11rb::NONE, 0, 0, 0).unwrap();
            }
            server.flush().unwrap();
        };
        for offset in (0..2).cycle() {
            server.warp_pointer(x11rb::NONE, root, 0, 0, 0, 0, 30 + offset, 30).unwrap();
            click();
            if clicks.recv_timeout(Duration::from_millis(100)).is_ok() {
                break;
            }
        }
        while clicks.recv_timeout(Duration::from_millis(300)).is_ok() {}

        let time_clicks = |flooded: Option<&_>| input_latency(flooded, CLICK_GAP, click, &clicks);
        let Sample { value, p99 } = workload(&time_clicks);
        println!("{value} {}", p99.map_or(String::new(), |p99| p99.to_string()));
        process::exit(0);
    });
}

fn growth_of(count: impl Fn() -> u64) -> Sample {
    thread::sleep(WATCHED_FOR);
    let before = count();
    thread::sleep(WATCHED_FOR);
    Sample { value: count().abs_diff(before) as f64, p99: None }
}

/// How often the process's other threads have been given a core.
fn times_scheduled() -> u64 {
    let count = |path: std::path::PathBuf| -> Option<u64> {
        fs::read_to_string(path.join("schedstat")).ok()?.split_whitespace().nth(2)?.parse().ok()
    };
    let this = fs::canonicalize("/proc/thread-self").unwrap();
    let threads = fs::read_dir(this.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    threads.filter(|path| *path != this).filter_map(count).sum()
}

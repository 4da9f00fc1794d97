use std::panic::Location;
use std::time::Duration;

use crossbeam_channel::{Receiver, unbounded};
use message_loop::{
    DefaultPump, LoopOptions, MessageLoop, RunLoop, SiteStatistics, Statistics, TaskBacktrace,
    Thread,
};

/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How long a slow task takes.
pub const NAP: Duration = Duration::from_millis(30);
pub const HOUR: Duration = Duration::from_secs(3600);
/// It would forge a line of a log, and clear a terminal.
pub const ODD_NAME: &str = "a \"b\" {c} %s\r\nerror: ü\u{1b}[2J";

/// A file and a line.
pub type Site = (&'static str, u32);

pub fn site(origin: &'static Location<'static>) -> Site {
    (origin.file(), origin.line())
}

/// The origin, then the ancestors.
pub fn chain(backtrace: TaskBacktrace) -> Vec<Site> {
    [backtrace.origin()].into_iter().chain(backtrace.ancestors()).map(site).collect()
}

/// How reports begin to print a site.
pub fn printed((file, line): Site) -> String {
    format!("{file}:{line}:")
}

/// The site of an expression of one line, and its value.
macro_rules! at {
    ($expression:expr) => {
        ((file!(), line!()), $expression)
    };
}
pub(crate) use at;

/// Makes a post of one line, and gives its site.
macro_rules! posted {
    ($post:expr) => {{
        $post.unwrap();
        (file!(), line!())
    }};
}
pub(crate) use posted;

pub fn main_loop(options: LoopOptions) -> MessageLoop {
    MessageLoop::with_options(DefaultPump::new(), options)
}

pub fn spawn(name: &str, options: LoopOptions) -> Thread {
    Thread::builder(name).options(options).spawn().unwrap()
}

pub fn run_until_idle() {
    RunLoop::new().run_until_idle().unwrap();
}

pub fn run_nested_tasks() {
    RunLoop::new().allow_nested_tasks().run_until_idle().unwrap();
}

pub fn nap() {
    std::thread::sleep(NAP);
}

/// A callback for reports, and where they arrive.
pub fn reports<T: Clone + Send + 'static>() -> (impl Fn(&T) + Send + Sync + 'static, Receiver<T>) {
    let (sender, receiver) = unbounded();
    (move |report: &T| _ = sender.send(report.clone()), receiver)
}

#[track_caller]
pub fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(PATIENCE).unwrap()
}

#[track_caller]
pub fn row(statistics: &Statistics, origin: Site) -> SiteStatistics {
    let found = statistics.sites().into_iter().find(|row| site(row.origin) == origin);
    found.unwrap_or_else(|| panic!("{origin:?} is not in\n{statistics}"))
}

#[track_caller]
pub fn assert_shows_odd_name_as_text(report: &str) {
    assert!(report.contains(&format!("{ODD_NAME:?}")), "{report}");
    assert!(!report.contains(['\r', '\u{1b}']), "{report}");
}

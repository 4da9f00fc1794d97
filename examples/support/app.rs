//! Drives an example's window with xdotool, and reads what it prints. The examples' tests share it.

#![allow(dead_code)] // No test uses all of it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct App {
    process: Child,
    lines: Receiver<String>,
    window: String,
}

impl App {
    /// Returns once the window called `title` is drawn.
    pub fn start(command: &mut Command, title: &str) -> Self {
        // Keep the toolkit from the user's own desktop and its settings.
        command.env("DBUS_SESSION_BUS_ADDRESS", "disabled:");
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let (output, (send, lines)) = (process.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            BufReader::new(output).lines().try_for_each(|line| send.send(line.unwrap()))
        });
        let mut app = Self { process, lines, window: String::new() };
        app.window = xdotool(&["search", "--sync", "--onlyvisible", "--name", title]);
        app.expect_rest();
        app
    }

    pub fn click(&self, (x, y): (u32, u32)) {
        let (x, y) = (x.to_string(), y.to_string());
        xdotool(&["mousemove", "--window", &self.window, &x, &y, "click", "1"]);
    }

    pub fn set_visible(&self, is_visible: bool) {
        xdotool(&[if is_visible { "windowmap" } else { "windowunmap" }, "--sync", &self.window]);
    }

    #[track_caller]
    pub fn next_line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("the example printed nothing")
    }

    /// Waits for half a second in which none of the example's threads runs at all.
    #[track_caller]
    pub fn expect_rest(&self) {
        let start = Instant::now();
        loop {
            let before = self.run_times();
            thread::sleep(Duration::from_millis(500));
            if self.run_times() == before {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "the example never rests");
        }
    }

    #[track_caller]
    pub fn expect_success(mut self) {
        let start = Instant::now();
        while self.lines.recv_timeout(PATIENCE) != Err(mpsc::RecvTimeoutError::Disconnected) {
            assert!(start.elapsed() < PATIENCE, "the example does not exit");
        }
        assert!(self.process.wait().unwrap().success());
    }

    /// Each thread's time on a core, and how often it got one.
    fn run_times(&self) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap().flatten();
        let times = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
        let times = Vec::from_iter(times);
        assert!(times.iter().any(|time| !time.starts_with("0 ")), "the kernel keeps no run times");
        times
    }
}

impl Drop for App {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn xdotool(arguments: &[&str]) -> String {
    let output = Command::new("timeout").args(["60", "xdotool"]).args(arguments).output().unwrap();
    assert!(output.status.success(), "xdotool {arguments:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

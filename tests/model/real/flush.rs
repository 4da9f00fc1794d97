//! A thread that is blocked in `flush` while the program goes on.
//!
//! The loop's list of pending tasks tells when the flush has taken its place, and when it has had
//! its turn. Waiting for each keeps the program deterministic.

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use message_loop::TaskRunner;

use super::{PATIENCE, home, is_home};

pub struct Flush {
    result: mpsc::Receiver<bool>,
}

impl Flush {
    pub fn begin(runner: TaskRunner) -> Self {
        let (report, result) = mpsc::channel();
        let (thread, start) =
            (thread::spawn(move || report.send(runner.flush().is_ok())), Instant::now());
        while !is_in_line() && !thread.is_finished() {
            assert!(start.elapsed() < PATIENCE, "the flush posted no task");
            thread::yield_now();
        }
        Self { result }
    }

    pub fn result(&self) -> Option<bool> {
        if is_in_line() {
            return self.result.try_recv().ok();
        }
        Some(self.result.recv_timeout(PATIENCE).expect("the flush did not return"))
    }
}

fn is_in_line() -> bool {
    is_home() && home().runner.pending().tasks().iter().any(|task| task.origin.file() == file!())
}

//! Runs part of a test in a process of its own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use crate::support::*;

/// In the child: its role, and the store's location.
pub fn started() -> (String, String) {
    println!("\n>started");
    (env::var("ROLE").unwrap(), env::var("STORE").unwrap())
}

pub struct Process {
    child: Child,
    pub reports: mpsc::Receiver<String>,
}

impl Process {
    /// Runs the ignored test `body`, which reports in lines that start with ">".
    pub fn start(body: &str, role: &str, place: &Place) -> Self {
        Self::start_with(Command::new(env::current_exe().unwrap()), body, role, place)
    }

    /// The same, with `command` to run this program.
    pub fn start_with(mut command: Command, body: &str, role: &str, place: &Place) -> Self {
        command.args(["--exact", body, "--ignored", "--nocapture"]);
        command.env("ROLE", role).env("STORE", &place.location).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (report, reports) = mpsc::channel();
        let lines = lines.filter_map(|line| line.strip_prefix('>').map(str::to_owned));
        thread::spawn(move || lines.into_iter().try_for_each(|line| report.send(line)));
        Self { child, reports }
    }

    pub fn report(&self) -> String {
        self.reports.recv_timeout(PATIENCE).unwrap()
    }

    /// Sends SIGSTOP.
    #[cfg(all(unix, feature = "nats"))]
    pub fn stop(&self) {
        let stop = format!("kill -STOP {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &stop]).status().unwrap().success());
    }

    /// Sends SIGKILL, and returns the reports that were still unread.
    pub fn kill(mut self) -> Vec<String> {
        assert!(self.child.try_wait().unwrap().is_none(), "the child ended by itself");
        self.child.kill().unwrap();
        self.reports.iter().collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

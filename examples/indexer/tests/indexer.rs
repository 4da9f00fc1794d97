//! The example as a user runs it.

#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Only a test that fails waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

struct Indexer {
    child: Child,
    dir: PathBuf,
    answers: Receiver<String>,
    log: Receiver<String>,
}

fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = channel();
    std::thread::spawn(move || {
        BufReader::new(pipe).lines().try_for_each(|it| sender.send(it.unwrap()))
    });
    lines
}

fn command(home: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_indexer"));
    command.args(["dir", "cache"]).current_dir(home);
    command
}

/// A folder that holds `dir`, in which each of `files` holds its text.
fn home_with(files: &[(&str, &str)]) -> (TempDir, PathBuf) {
    let home = tempfile::tempdir().unwrap();
    let dir = home.path().canonicalize().unwrap().join("dir");
    fs::create_dir_all(dir.join("sub")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(dir.join(name), text).unwrap());
    (home, dir)
}

impl Indexer {
    fn start(home: &TempDir, dir: &Path) -> Self {
        let mut command = command(home);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let answers = lines_of(child.stdout.take().unwrap());
        Self { log: lines_of(child.stderr.take().unwrap()), answers, child, dir: dir.into() }
    }

    /// What it logs before it is next up to date.
    fn catch_up(&self) -> Vec<String> {
        let lines = std::iter::repeat_with(|| self.log.recv_timeout(TIMEOUT).unwrap());
        lines.take_while(|line| line != "up to date").collect()
    }

    /// Asks again after each line of the log, until the answer is `names`.
    #[track_caller]
    fn expect(&mut self, word: &str, names: &[&str]) {
        let paths: Vec<_> = names.iter().map(|name| self.dir.join(name)).collect();
        loop {
            writeln!(self.child.stdin.as_ref().unwrap(), "{word}").unwrap();
            let answer = self.answers.recv_timeout(TIMEOUT).unwrap();
            if answer == format!("{word}: {paths:?}") {
                return;
            }
            self.log.recv_timeout(TIMEOUT).expect(&answer);
        }
    }

    /// Adds a file that would take many minutes to read, and waits until the reading has begun.
    fn start_endless_scan(&self, name: &str) {
        let (draft, path) = (self.dir.with_file_name("draft"), self.dir.join(name));
        File::create(&draft).unwrap().set_len(1 << 40).and(fs::rename(&draft, &path)).unwrap();
        let open_files =
            || fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().flatten();
        let start = Instant::now();
        while !open_files().any(|fd| fd.path().read_link().is_ok_and(|it| it == path)) {
            assert!(start.elapsed() < TIMEOUT);
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn interrupt(mut self) {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        let end_of_output = self.answers.recv_timeout(TIMEOUT).unwrap_err();
        assert_eq!(end_of_output, std::sync::mpsc::RecvTimeoutError::Disconnected);
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Indexer {
    fn drop(&mut self) {
        _ = self.child.kill().and(self.child.wait());
    }
}

#[test]
fn it_follows_edits_moves_and_removals() {
    let (home, dir) = home_with(&[("a", "red green"), ("sub/b", "green, blue")]);
    let mut indexer = Indexer::start(&home, &dir);
    indexer.expect("green", &["a", "sub/b"]);

    fs::write(dir.join("a"), "blue").unwrap();
    indexer.expect("blue", &["a", "sub/b"]);
    indexer.expect("red", &[]);
    fs::rename(dir.join("sub"), dir.join("moved")).unwrap();
    indexer.expect("blue", &["a", "moved/b"]);
    fs::remove_dir_all(dir.join("moved")).unwrap();
    indexer.expect("blue", &["a"]);
}

#[test]
fn after_a_storm_of_edits_each_file_has_its_last() {
    let ((home, dir), names) = (home_with(&[]), ["a", "b", "c", "d"]);
    let mut indexer = Indexer::start(&home, &dir);
    indexer.catch_up();
    // Each edit is shorter than the one before, so a scan that overtook would be the later one.
    for left in (0..100).rev() {
        let text = format!("left_{left} {}", "filler ".repeat(100 * left));
        names.iter().for_each(|name| fs::write(dir.join(name), &text).unwrap());
    }
    indexer.expect("left_0", &names);
    indexer.expect("filler", &[]);
}

#[test]
fn an_edit_cancels_the_scan_that_it_makes_stale() {
    let (home, dir) = home_with(&[]);
    let mut indexer = Indexer::start(&home, &dir);
    indexer.catch_up();
    indexer.start_endless_scan("file");
    // The scan still has the old file, so only its cancellation lets the next one start.
    fs::write(home.path().join("new"), "short").unwrap();
    fs::rename(home.path().join("new"), dir.join("file")).unwrap();
    indexer.expect("short", &["file"]);
}

#[test]
fn ctrl_c_abandons_a_scan_and_saves_the_rest_for_the_next_run() {
    let (home, dir) = home_with(&[("kept", "word"), ("edited", "word"), ("sub/removed", "word")]);
    let mut indexer = Indexer::start(&home, &dir);
    indexer.catch_up();
    indexer.start_endless_scan("endless");
    indexer.expect("word", &["edited", "kept", "sub/removed"]);
    indexer.interrupt();

    fs::remove_file(dir.join("endless")).and(fs::remove_dir_all(dir.join("sub"))).unwrap();
    fs::write(dir.join("edited"), "another").unwrap();
    let mut indexer = Indexer::start(&home, &dir);
    let mut log = indexer.catch_up();
    log.sort();
    let dir = dir.display();
    assert_eq!(log, [format!("indexed {dir}/edited"), format!("removed {dir}/sub/removed")]);
    indexer.expect("word", &["kept"]);
}

#[test]
fn a_file_that_is_no_cache_is_named_and_left_alone() {
    let (home, _) = home_with(&[]);
    fs::write(home.path().join("cache"), "my diary").unwrap();
    let output = command(&home).output().unwrap();
    assert!(output.status.code() == Some(1) && output.stderr.starts_with(b"indexer: cache: "));
    assert_eq!(fs::read(home.path().join("cache")).unwrap(), b"my diary");
}

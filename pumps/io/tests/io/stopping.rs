//! Files and the stop of the thread or pool that uses them.

use std::path::Path;
use std::sync::mpsc;

use futures_lite::future::poll_once;
use message_loop::{TaskRunner, Thread, ThreadPool, sleep};
use message_loop_io::fs::{self, File};
use message_loop_io::run_blocking;

use crate::support::*;

/// Data that takes its writer long enough for a stop that does not wait to return first.
struct Slow;

impl AsRef<[u8]> for Slow {
    fn as_ref(&self) -> &[u8] {
        std::thread::sleep(50 * MS);
        b"saved"
    }
}

#[track_caller]
fn assert_saved(path: &Path) {
    assert_eq!(std::fs::read(path).unwrap(), b"saved");
}

/// Starts `write`, drops its future, and only then lets the caller go on.
fn start_and_drop(write: impl Future + Send) -> (impl Future<Output = ()> + Send, impl FnOnce()) {
    let (started, has_started) = mpsc::channel();
    let start = async move {
        poll_once(write).await;
        started.send(()).unwrap();
    };
    (start, move || has_started.recv().unwrap())
}

async fn until_stop_is_called() {
    while TaskRunner::current().unwrap().defer_stop().is_ok() {
        sleep(MS).await;
    }
}

#[test]
fn a_stop_waits_for_each_kind_of_write_that_has_started() {
    let (_main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    for kind in 0..4 {
        let path = folder.path().join(kind.to_string());
        let mut options = std::fs::File::options();
        options.create(true).write(true).append(kind == 3);
        let file = (kind >= 2).then(|| block_on(File::open_with(&path, &options)).unwrap());
        let (io, target) = (Thread::spawn("io").unwrap(), path.clone());
        let (start, wait_until_started) = start_and_drop(async move {
            match kind {
                0 => fs::write(target, Slow).await,
                1 => fs::replace(target, Slow).await,
                2 => file.unwrap().write_at(0, Slow).await,
                _ => file.unwrap().append(Slow).await,
            }
        });
        io.task_runner().spawn(start).unwrap();
        wait_until_started();
        io.stop().unwrap();
        assert_saved(&path);
    }
}

#[test]
fn so_does_the_stop_of_a_pool() {
    let folder = tempfile::tempdir().unwrap();
    for on_sequence in [false, true] {
        let (pool, path) =
            (ThreadPool::spawn("pool").unwrap(), folder.path().join(on_sequence.to_string()));
        let (start, wait_until_started) = start_and_drop(fs::write(path.clone(), Slow));
        match on_sequence {
            true => pool.runner().sequence().task_runner().spawn(start).unwrap(),
            false => pool.runner().spawn(start).unwrap(),
        };
        wait_until_started();
        pool.stop().unwrap();
        assert_saved(&path);
    }
}

#[test]
fn a_save_that_holds_a_guard_takes_all_its_steps_during_the_stop() {
    let (io, folder) = (Thread::spawn("io").unwrap(), tempfile::tempdir().unwrap());
    let [draft, path, last] = ["draft", "file", "last"].map(|name| folder.path().join(name));
    let (guard, target, last_target) =
        (io.task_runner().defer_stop().unwrap(), path.clone(), last.clone());
    let save = async move {
        until_stop_is_called().await;
        fs::write(&draft, Slow).await.unwrap();
        fs::rename(draft, target).await.unwrap();
        // This write outlasts the guard.
        assert!(poll_once(fs::write(last_target, Slow)).await.is_none());
        drop(guard);
    };
    io.task_runner().spawn(save).unwrap();
    io.stop().unwrap();
    assert_saved(&path);
    assert_saved(&last);
}

#[test]
fn a_write_that_starts_in_the_stops_last_tasks_is_finished_and_is_the_last() {
    let (io, folder) = (Thread::spawn("io").unwrap(), tempfile::tempdir().unwrap());
    let (runner, path) = (io.task_runner(), folder.path().join("file"));
    // The barrier holds the future back until the stop runs what is due.
    let (_barrier, target) = (runner.raise_barrier(), path.clone());
    let for_ever = async move { while fs::write(&target, Slow).await.is_ok() {} };
    runner.spawn(for_ever).unwrap();
    io.stop().unwrap();
    assert_saved(&path);
}

#[test]
fn a_future_that_writes_for_ever_does_not_hold_up_the_stop() {
    let (io, folder) = (Thread::spawn("io").unwrap(), tempfile::tempdir().unwrap());
    let (path, (wrote, has_written)) = (folder.path().join("file"), mpsc::channel());
    let target = path.clone();
    let for_ever = async move { while wrote.send(fs::write(&target, "saved").await).is_ok() {} };
    io.task_runner().spawn(for_ever).unwrap();
    has_written.recv().unwrap().unwrap();
    io.stop_timeout(TIMEOUT).unwrap();
    assert_saved(&path);
}

#[test]
fn a_stop_does_not_wait_for_other_blocking_work() {
    let (io, (_never, nothing)) = (Thread::spawn("io").unwrap(), mpsc::channel::<()>());
    let (started, has_started) = mpsc::channel();
    io.task_runner().spawn(run_blocking(move || (started.send(()), nothing.recv()))).unwrap();
    has_started.recv().unwrap();
    io.stop_timeout(TIMEOUT).unwrap();
}

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use futures_lite::future::zip;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use message_loop_io::signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use message_loop_io::{Async, Fd};
use rustix::process::{Pid, test_kill_process};

use crate::streams::much_data;
use crate::support::*;

fn cat() -> Child {
    Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}

/// A zombie still answers a signal.
fn is_reaped(pid: Pid) -> bool {
    test_kill_process(pid).is_err()
}

fn wait_until_reaped(pid: Pid) {
    let start = Instant::now();
    while !is_reaped(pid) {
        assert!(start.elapsed() < TIMEOUT);
        std::thread::sleep(MS);
    }
}

fn wait_for(main: &Io, child: Child, kill: bool) -> std::process::ExitStatus {
    let (pid, (status, slot)) = (Pid::from_child(&child), shared(None));
    let watch =
        main.pump().watch_child(child, move |it| _ = slot.replace(Some(it.unwrap()))).unwrap();
    if kill {
        watch.kill().unwrap();
    }
    let seen = status.clone();
    run_until(move || seen.borrow().is_some());
    assert!(is_reaped(pid));
    watch.kill().expect("a child that has exited is left alone");
    status.take().unwrap()
}

#[test]
fn a_child_is_fed_through_its_pipes_and_reaped() {
    let (main, mut child, data, mut echoed) = (io_loop(), cat(), much_data(), Vec::new());
    let mut input = Async::new(main.pump(), Fd::new(child.stdin.take().unwrap()).unwrap()).unwrap();
    let mut output =
        Async::new(main.pump(), Fd::new(child.stdout.take().unwrap()).unwrap()).unwrap();
    let feed = async { input.write_all(&data).await.and(input.close().await).unwrap() };
    block_on(zip(feed, output.read_to_end(&mut echoed))).1.unwrap();
    assert!(echoed == data && wait_for(&main, child, false).success());
}

#[test]
fn the_status_tells_how_a_child_ended_even_if_that_was_before_the_watch() {
    let (main, mut running) = (io_loop(), cat());
    let _input = running.stdin.take();
    assert_eq!(wait_for(&main, running, true).signal(), Some(SIGKILL));
    let mut done = Command::new("sh").args(["-c", "exit 3"]).spawn().unwrap();
    done.wait().unwrap();
    assert_eq!(wait_for(&main, done, false).code(), Some(3));
}

#[test]
fn a_child_that_outlives_its_watch_or_its_loop_leaves_no_zombie() {
    for detach in [false, true] {
        let (main, mut child) = (io_loop(), cat());
        let (pid, input) = (Pid::from_child(&child), child.stdin.take());
        let watch = main.pump().watch_child(child, |_| panic!("the watch has ended")).unwrap();
        if detach {
            watch.detach()
        } else {
            drop(watch)
        }
        drop(main);
        assert!(!is_reaped(pid));
        drop(input);
        wait_until_reaped(pid);
    }
}

#[test]
fn output_that_nobody_took_neither_stops_nor_kills_the_child() {
    let (main, folder) = (io_loop(), tempfile::tempdir().unwrap());
    let talker = |script: &str| {
        let script =
            format!("head -c 999999 /dev/zero && head -c 999999 /dev/zero >&2 && {script}");
        let mut command = Command::new("sh");
        command.args(["-c", &script]).current_dir(&folder);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    assert_eq!(wait_for(&main, talker("exit 3"), false).code(), Some(3));

    // The same holds once the watch and the loop are gone.
    let child = talker("touch done");
    let pid = Pid::from_child(&child);
    drop((main.pump().watch_child(child, drop).unwrap(), main));
    wait_until_reaped(pid);
    assert!(folder.path().join("done").exists());
}

#[test]
fn a_child_takes_any_signal_and_a_stop_is_no_exit() {
    let signals = [
        SIGTERM,
        #[cfg(target_os = "linux")]
        (libc::SIGRTMIN() + 1),
    ];
    for signal in signals {
        let (main, mut child, (status, slot)) = (io_loop(), cat(), shared(None));
        let (id, _input) = (child.id(), child.stdin.take());
        let watch = main.pump().watch_child(child, move |it| _ = slot.replace(it.ok())).unwrap();
        assert_eq!(watch.id(), id);
        assert_eq!(watch.signal(1_000).unwrap_err().kind(), std::io::ErrorKind::InvalidInput);
        watch.signal(SIGSTOP).unwrap();
        run_a_while();
        assert_eq!(*status.borrow(), None);
        watch.signal(SIGCONT).and(watch.signal(signal)).unwrap();
        let seen = status.clone();
        run_until(move || seen.borrow().is_some());
        assert_eq!(status.take().unwrap().signal(), Some(signal));
    }
}

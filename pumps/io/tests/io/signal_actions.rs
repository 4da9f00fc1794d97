//! What a signal does once its watches are gone. Each test runs in a process of its own.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use message_loop_io::signal::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};
use signal_hook::low_level::raise;

use crate::support::*;

/// Runs the calling test again in a child. There `before` must return, and the `SIGTERM` that it
/// is followed by must kill the process.
fn in_own_process(before: impl FnOnce()) {
    const MARK: &str = "MESSAGE_LOOP_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        before();
        println!("got to the end");
        return raise(SIGTERM).unwrap();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]).env(MARK, "");
    let output = child.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("got to the end"), "{output:?}");
    assert_eq!(output.status.signal(), Some(SIGTERM));
}

/// Watches `signal`, calls `meanwhile`, and sees the signal arrive.
fn watch_one<T>(main: &Io, signal: i32, meanwhile: impl FnOnce() -> T) -> T {
    let calls = Count::default();
    let count = calls.clone();
    let _watch = main.pump().watch_signals(&[signal], move |_| _ = count.add()).unwrap();
    let result = meanwhile();
    raise(signal).unwrap();
    run_to(&calls, 1);
    result
}

#[test]
fn a_signal_kills_again_once_its_last_watch_on_any_loop_is_gone() {
    in_own_process(|| {
        let main = io_loop();
        main.pump().watch_signals(&[SIGHUP], drop).unwrap().detach();
        watch_one(&main, SIGTERM, || {});
        watch_one(&main, SIGTERM, || {
            watch_one(&main, SIGTERM, || {});
            std::thread::spawn(|| watch_one(&io_loop(), SIGTERM, || {})).join().unwrap();
        });
        // The loop still has its pipe, for the other signal.
        std::mem::forget(main);
    });
}

#[test]
fn a_signal_kills_again_once_the_loop_of_a_detached_watch_is_gone() {
    in_own_process(|| io_loop().pump().watch_signals(&[SIGTERM], drop).unwrap().detach());
}

#[test]
fn a_signal_that_was_ignored_is_ignored_again() {
    // Rust's runtime ignores this one.
    in_own_process(|| {
        watch_one(&io_loop(), SIGPIPE, || {});
        raise(SIGPIPE).unwrap();
    });
}

#[test]
fn another_librarys_handler_keeps_working_whichever_came_first() {
    in_own_process(|| {
        let (main, arrived) = (io_loop(), Arc::new(AtomicBool::new(false)));
        let register = |signal| signal_hook::flag::register(signal, arrived.clone()).unwrap();
        register(SIGHUP);
        watch_one(&main, SIGINT, || register(SIGINT));
        for signal in [SIGHUP, SIGINT, SIGHUP, SIGINT] {
            arrived.store(false, SeqCst);
            watch_one(&main, signal, || {});
            assert!(arrived.swap(false, SeqCst));
            raise(signal).unwrap();
            assert!(arrived.load(SeqCst));
        }
    });
}

#[test]
fn loops_come_and_go_while_another_thread_takes_signals() {
    in_own_process(|| {
        let churn = || (0..100).for_each(|_| watch_one(&io_loop(), SIGPIPE, || {}));
        let loops = [(); 4].map(|()| std::thread::spawn(churn));
        while !loops.iter().all(std::thread::JoinHandle::is_finished) {
            raise(SIGPIPE).unwrap();
        }
        loops.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

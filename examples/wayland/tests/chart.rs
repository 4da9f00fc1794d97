//! The example as a user runs it. `scripts/with-wayland` gives it a compositor.

use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

fn example(frames: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_message-loop-wayland-example"));
    command.arg(frames).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn output_of(command: &mut Command) -> Output {
    let (mut child, start) = (command.spawn().unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > Duration::from_secs(60) {
            child.kill().unwrap();
            panic!("the example hangs");
        }
        thread::sleep(Duration::from_millis(20));
    }
    child.wait_with_output().unwrap()
}

#[test]
#[ignore = "needs a compositor"]
fn both_threads_get_their_events_in_each_of_many_windows() {
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| {
                let output = output_of(&mut example("60"));
                assert!(output.status.success(), "{}", output.stderr.escape_ascii());
                let summary = String::from_utf8(output.stdout).unwrap();
                let round_trips = summary.strip_prefix("60 frames, ").expect(&summary);
                let round_trips: u32 = round_trips.split(' ').next().unwrap().parse().unwrap();
                assert!(round_trips >= 10, "{summary}");
            });
        }
    });
}

#[test]
fn without_a_compositor_it_fails_and_says_so() {
    let nowhere = tempfile::tempdir().unwrap();
    let mut command = example("1");
    command.env("WAYLAND_DISPLAY", nowhere.path().join("none")).env_remove("WAYLAND_SOCKET");
    let output = output_of(&mut command);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("NoCompositor"));
}

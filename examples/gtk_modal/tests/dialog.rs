//! The example under GTK's own loop, with its dialog closed by a real click.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

#[test]
#[ignore = "needs a display and xdotool"]
fn the_counter_ticks_behind_the_dialog_and_the_teardown_waits() {
    let mut example = Command::new("timeout");
    example.args(["120", env!("CARGO_BIN_EXE_message-loop-gtk-modal")]).stdout(Stdio::piped());
    let environment = [("GDK_BACKEND", "x11"), ("GSK_RENDERER", "cairo"), ("GTK_A11Y", "none")];
    let mut example = example.envs(environment).spawn().unwrap();
    let mut lines = BufReader::new(example.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.by_ref().take(5).eq(["tick"; 5]));

    let click =
        "120 xdotool search --sync --onlyvisible --name Dialog mousemove --window %1 30 15 click 1";
    assert!(Command::new("timeout").args(click.split(' ')).status().unwrap().success());
    let rest: Vec<_> = lines.filter(|line| line != "tick").collect();
    assert_eq!(rest, ["the dialog has closed", "tearing down"]);
    assert!(example.wait().unwrap().success());
}

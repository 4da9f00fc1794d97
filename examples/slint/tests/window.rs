//! The example on a real display, with real clicks.

#![cfg(target_os = "linux")]

#[path = "../../support/app.rs"]
mod app;

use std::process::Command;

use app::App;

const DOWNLOAD: (u32, u32) = (60, 30);
const STALLING: (u32, u32) = (170, 30);
const FLOOD: (u32, u32) = (290, 30);
const QUIT: (u32, u32) = (400, 30);

#[test]
#[ignore = "needs a display and xdotool"]
fn it_downloads_times_out_and_takes_clicks_under_a_flood_and_then_rests() {
    let mut example = Command::new(env!("CARGO_BIN_EXE_message-loop-slint-example"));
    let app = App::start(example.env("SLINT_SCALE_FACTOR", "1"), "^Download$");
    let click = |button, lines: &[&str]| {
        app.click(button);
        lines.iter().for_each(|&line| assert_eq!(app.next_line(), line));
    };
    let time_out =
        ["Fetching /stalling", "Failed at 50%: the time ran out before there was a result"];

    click(STALLING, &time_out);
    click(FLOOD, &["Flooding"]);
    click(STALLING, &time_out);
    click(DOWNLOAD, &["Fetching /file", "Got 1000000 bytes"]);
    click(FLOOD, &["Flood stopped"]);
    app.expect_rest();

    click(FLOOD, &["Flooding"]);
    click(STALLING, &time_out[..1]);
    app.click(QUIT);
    app.expect_success();
}

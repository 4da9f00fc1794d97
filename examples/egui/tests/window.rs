//! The example on a real display, with real clicks.

#![cfg(target_os = "linux")]

#[path = "../../support/app.rs"]
mod app;

use std::fs::{self, File};
use std::process::Command;

use app::App;

const HASH: (u32, u32) = (40, 20);
const CANCEL: (u32, u32) = (120, 20);
const QUIT: (u32, u32) = (200, 20);

/// A sparse file of this size takes no room, and longer to hash than any test lasts.
const ENDLESS: u64 = 1 << 40;
const OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

#[track_caller]
fn skip_to(app: &App, start: &str) -> String {
    let mut lines = (0..120).map(|_| app.next_line());
    lines.find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("no line has {start:?}"))
}

/// Waits until the timer has reported three times with no frame between.
#[track_caller]
fn expect_ticks_and_no_repaint(app: &App) {
    let report = || skip_to(app, "0 of 1 files, after ");
    let is_still = |[first, second, third]: [String; 3]| first == second && second == third;
    assert!((0..20).any(|_| is_still([report(), report(), report()])));
}

#[test]
#[ignore = "needs a display with OpenGL, and xdotool"]
fn it_hashes_while_hidden_repaints_only_for_news_and_rests_once_cancelled() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let mut example = Command::new(env!("CARGO_BIN_EXE_message-loop-egui-example"));
    let app = App::start(example.arg(folder.path()).env("WINIT_X11_SCALE_FACTOR", "1"), "^Hash$");

    fs::write(&path, "abc").unwrap();
    app.click(HASH);
    assert_eq!(skip_to(&app, OF_ABC), format!("{OF_ABC}  {}", path.display()));
    skip_to(&app, "1 of 1 files");
    app.expect_rest();

    let file = File::create(&path).unwrap();
    file.set_len(ENDLESS).unwrap();
    app.click(HASH);
    expect_ticks_and_no_repaint(&app);
    app.click(CANCEL);
    skip_to(&app, "cancelled");
    app.expect_rest();

    app.click(HASH);
    skip_to(&app, "0 of 1 files");
    app.set_visible(false);
    expect_ticks_and_no_repaint(&app);
    file.set_len(0).unwrap();
    skip_to(&app, "1 of 1 files");

    app.set_visible(true);
    app.expect_rest();
    file.set_len(ENDLESS).unwrap();
    app.click(HASH);
    skip_to(&app, "0 of 1 files");
    app.click(QUIT);
    app.expect_success();
}

//! The `trace` example, in a process of its own because it installs a global subscriber.

#[allow(dead_code)]
#[path = "../../examples/trace.rs"]
mod example;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{self, Command, ExitCode};
use std::{env, fs, thread};

use crate::perfetto;
use crate::support::ODD_NAME;

#[test]
#[ignore = "not a test: the others run it as their program"]
fn program() {
    if let Some(file) = env::var_os("TRACE_FILE") {
        let arguments = Vec::from_iter((!file.is_empty()).then_some(file));
        let main = thread::Builder::new().name(ODD_NAME.into());
        let status = main.spawn(move || example::run(&arguments)).unwrap().join().unwrap();
        process::exit((status != ExitCode::SUCCESS).into());
    }
}

/// The error is what it printed.
fn trace(file: impl AsRef<Path>) -> Result<(), String> {
    let output = Command::new(env::current_exe().unwrap())
        .args(["timeline::program", "--exact", "--ignored", "--nocapture"])
        .env("TRACE_FILE", file.as_ref())
        .output()
        .unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
}

fn count<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

#[test]
fn a_trace_has_a_track_for_each_thread_and_an_arrow_from_each_post_to_its_run() {
    let file = env::temp_dir().join(format!("message-loop ü {}.pftrace", process::id()));
    trace(&file).unwrap();
    let slices = perfetto::slices(&fs::read(&file).unwrap());
    fs::remove_file(file).unwrap();

    let expected = [
        (ODD_NAME, ["post", "task", "task/paint"]),
        ("disk", ["task", "task/read", "task/post"]),
        ("decoder", ["task", "task/decode", "task/post"]),
    ];
    let expected =
        expected.iter().flat_map(|&(thread, paths)| paths.map(|path| ((thread, path), 4)));
    assert_eq!(count(slices.iter().map(|it| (&*it.thread, &*it.path))), expected.collect());

    let arrows = slices.iter().filter(|slice| slice.path == "task").map(|task| {
        let [arrow] = task.heads[..] else { panic!("{task:?}") };
        let posts: Vec<_> = slices.iter().filter(|slice| slice.tails.contains(&arrow)).collect();
        let [post] = posts[..] else { panic!("{task:?} has {posts:?}") };
        assert!(post.path.ends_with("post") && post.fields["origin"].contains("trace.rs:"));
        assert_eq!(post.fields["origin"], task.fields["origin"]);
        assert_eq!(task.fields["thread"], task.thread);
        (&*post.thread, &*task.thread)
    });
    let hops = [(ODD_NAME, "disk"), ("disk", "decoder"), ("decoder", ODD_NAME)];
    assert_eq!(count(arrows), hops.map(|hop| (hop, 4)).into());
}

#[test]
fn a_missing_argument_or_an_option_gets_the_usage() {
    for argument in ["", "--help"] {
        assert!(trace(argument).unwrap_err().starts_with("usage: trace FILE"));
    }
}

#[test]
fn a_file_that_cannot_be_made_or_filled_is_named() {
    let full = cfg!(target_os = "linux").then_some("/dev/full");
    for file in full.into_iter().chain(["no such folder/trace"]) {
        let error = trace(file).unwrap_err();
        assert!(error.starts_with(&format!("cannot write a trace to {file:?}: ")), "{error}");
    }
}

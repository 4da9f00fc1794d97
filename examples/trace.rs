//! Writes a timeline of three threads that post to each other.
//!
//! ```text
//! cargo run --release --example trace -- FILE
//! ```
//!
//! Open the file at <https://ui.perfetto.dev>. A click on a task shows the arrow from its post.

use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use message_loop::{DefaultPump, LoopOptions, MessageLoop, RunLoop, Thread};
use tracing::info_span;
use tracing_perfetto_file::{PerfettoLayer, SpanMode};
use tracing_subscriber::prelude::*;

const PHOTOS: u64 = 4;

fn main() -> ExitCode {
    run(&env::args_os().skip(1).collect::<Vec<_>>())
}

/// The program, given its arguments.
pub fn run(arguments: &[OsString]) -> ExitCode {
    let path = match arguments {
        [path] if !path.as_encoded_bytes().starts_with(b"-") => Path::new(path),
        _ => {
            eprintln!("usage: trace FILE\nWrites a trace to FILE, such as loops.pftrace.");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = record(path) {
        eprintln!("cannot write a trace to {path:?}: {error}");
        return ExitCode::FAILURE;
    }
    println!("wrote {path:?}: open it at https://ui.perfetto.dev");
    ExitCode::SUCCESS
}

fn record(path: &Path) -> Result<(), Box<dyn Error>> {
    let (layer, file) = PerfettoLayer::builder(File::create(path)?)
        .span_mode(SpanMode::ThreadTracks)
        .with_debug_annotations()
        .build();
    tracing_subscriber::registry().with(layer).init();
    show_photos(LoopOptions::new().task_spans(true))?;
    Ok(file.flush()?)
}

/// Each photo is read on one thread, decoded on a second and painted on this one.
fn show_photos(options: LoopOptions) -> Result<(), Box<dyn Error>> {
    let ui = MessageLoop::with_options(DefaultPump::new(), options.clone());
    let decoder = Thread::builder("decoder").options(options.clone()).spawn()?;
    let disk = Thread::builder("disk").options(options).spawn()?;
    let run = RunLoop::new();

    for photo in 0..PHOTOS {
        let (ui, decoder, quit) = (ui.task_runner(), decoder.task_runner(), run.quit_handle());
        let on_ui = move || {
            paint(photo);
            if photo == PHOTOS - 1 {
                quit.quit();
            }
        };
        let on_decoder = move || {
            decode(photo);
            ui.post_task(on_ui).expect("it runs until the last photo");
        };
        disk.task_runner().post_task(move || {
            read(photo);
            decoder.post_task(on_decoder).expect("it runs until the last photo");
        })?;
    }
    run.run()?;
    disk.stop()?;
    Ok(decoder.stop()?)
}

fn read(photo: u64) {
    let _span = info_span!("read", photo).entered();
    thread::sleep(Duration::from_millis(2));
}

/// The second photo is a large one, and holds up those behind it.
fn decode(photo: u64) {
    let _span = info_span!("decode", photo).entered();
    thread::sleep(Duration::from_millis(if photo == 1 { 9 } else { 2 }));
}

fn paint(photo: u64) {
    let _span = info_span!("paint", photo).entered();
    thread::sleep(Duration::from_micros(1500));
}

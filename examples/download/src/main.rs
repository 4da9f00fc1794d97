//! Serves the files under a folder on 127.0.0.1, fetches them on an IO thread, hashes them on
//! a thread pool, and shows progress on the UI thread. It prints what `sha256sum` would.
//!
//! `cargo run --release --example download -- DIR`
//!
//! `app.rs` is the application. It is the same in a window and in a terminal.

mod app;
mod files;
mod terminal;
mod window;
mod wire;

use std::env;
use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use winit::event_loop::EventLoop;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("download: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    let mut arguments = env::args_os().skip(1).map(PathBuf::from);
    let own_source = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src");
    let (dir, None) = (arguments.next().unwrap_or_else(own_source), arguments.next()) else {
        return Err("usage: download [DIR]".into());
    };
    dir.read_dir().map_err(|error| format!("{}: {error}", dir.display()))?;

    let outcomes = match EventLoop::new() {
        Ok(event_loop) => window::run(event_loop, dir.clone())?,
        Err(_no_display) => terminal::run(dir.clone())?,
    };

    let (mut stdout, mut code) = (BufWriter::new(io::stdout().lock()), ExitCode::SUCCESS);
    for (path, outcome) in outcomes {
        match outcome {
            Ok(digest) => stdout.write_all(&files::checksum_line(&digest, &path))?,
            Err(error) => {
                eprintln!("download: {}: {error}", dir.join(path).display());
                code = ExitCode::FAILURE;
            }
        }
    }
    stdout.flush()?;
    Ok(code)
}

//! The UI thread as a plain loop, with a bar on stderr.

use std::path::PathBuf;

use message_loop::MessageLoop;

use crate::Result;
use crate::app::{self, Outcomes, Progress};

const WIDTH: usize = 30;

pub fn run(dir: PathBuf) -> Result<Outcomes> {
    let main = MessageLoop::new();
    let show = |progress: Progress| {
        eprint!("\r[{:WIDTH$}] {progress}", "#".repeat(progress.filled(WIDTH)));
    };
    let outcomes = main.local_runner().block_on(app::download(dir, show))?;
    eprintln!();
    outcomes
}

//! Hashing one folder. Replies and a timer run on the UI thread, whether or not it draws.

use std::cell::{Ref, RefCell};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use eframe::egui;
use message_loop::{CancelToken, LocalRunner, PoolRunner, TaskGroup, Timer};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// Dropping it cancels the tasks, their replies and the timer.
pub struct Job(Rc<State>);

struct State {
    progress: RefCell<Progress>,
    tasks: TaskGroup,
    /// Reports to the terminal. It asks for no repaint, and so causes none.
    reporter: Timer,
    pool: PoolRunner,
    egui: egui::Context,
}

#[derive(Default)]
pub struct Progress {
    /// `None` while the folder is being listed.
    total: Option<usize>,
    /// One for each file that is done.
    pub lines: Vec<String>,
}

impl Job {
    pub fn start(folder: PathBuf, pool: PoolRunner, egui: egui::Context) -> Self {
        let ui = LocalRunner::current().expect("this is the UI thread");
        let state = Rc::new_cyclic(|state: &std::rc::Weak<State>| {
            let state = state.clone();
            let reporter = ui.timer(move |_| state.upgrade().iter().for_each(|it| it.report()));
            State { progress: RefCell::default(), tasks: TaskGroup::new(), reporter, pool, egui }
        });
        state.reporter.start_repeating(Duration::from_millis(500));
        state.post(move |token| list(&folder, token), State::hash_all);
        Self(state)
    }

    pub fn progress(&self) -> Ref<'_, Progress> {
        self.0.progress.borrow()
    }
}

impl State {
    /// Runs `work` on the pool, and then `apply` here.
    fn post<T: Send + 'static>(
        self: &Rc<Self>,
        work: impl FnOnce(&CancelToken) -> T + Send + 'static,
        apply: fn(&Rc<Self>, T),
    ) {
        let (token, state) = (self.tasks.token(), Rc::downgrade(self));
        let reply = move |result: Result<T, _>| {
            let state = state.upgrade().expect("dropping the state cancels its replies");
            apply(&state, result.expect("the work does not panic"));
            if state.progress.borrow().is_done() {
                state.reporter.stop();
                state.report();
            }
            state.egui.request_repaint();
        };
        let task = self.pool.task(move || work(&token));
        task.reply(reply).post_in(&self.tasks).expect("the pool outlives the job");
    }

    fn hash_all(self: &Rc<Self>, files: Vec<PathBuf>) {
        self.progress.borrow_mut().total = Some(files.len());
        for path in files {
            let describe = move |token: &CancelToken| match hash(&path, token) {
                Ok(digest) => format!("{digest}  {}", path.display()),
                Err(error) => format!("{error}: {}", path.display()),
            };
            self.post(describe, |state, line| {
                println!("{line}");
                state.progress.borrow_mut().lines.push(line);
            });
        }
    }

    fn report(&self) {
        println!("{}, after {} frames", self.progress.borrow(), self.egui.cumulative_frame_nr());
    }
}

impl Progress {
    pub fn is_done(&self) -> bool {
        self.total == Some(self.lines.len())
    }

    pub fn fraction(&self) -> f32 {
        self.total.map_or(0.0, |total| self.lines.len() as f32 / total.max(1) as f32)
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.total {
            Some(total) => write!(f, "{} of {total} files", self.lines.len()),
            None => write!(f, "listing"),
        }
    }
}

/// What cannot be listed counts as a file, so that opening it shows the error.
fn list(folder: &Path, token: &CancelToken) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).into_iter().take_while(|_| !token.is_canceled());
    let files = entries.filter_map(|entry| match entry {
        Ok(entry) => entry.file_type().is_file().then(|| entry.into_path()),
        Err(error) => error.path().map(Path::to_owned),
    });
    files.collect()
}

fn hash(path: &Path, token: &CancelToken) -> io::Result<String> {
    let (mut file, mut hasher, mut chunk) = (File::open(path)?, Sha256::new(), vec![0; 64 << 10]);
    while !token.is_canceled() {
        match file.read(&mut chunk)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            count => hasher.update(&chunk[..count]),
        }
    }
    Err(io::Error::other("cancelled"))
}

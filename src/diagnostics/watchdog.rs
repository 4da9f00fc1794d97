//! Naming a task that is stuck, from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

use crossbeam_channel::{Receiver, Sender};
use slab::Slab;

use super::TaskBacktrace;
use crate::sync::{Mutex, MutexGuard};
use crate::unwind::ignore_panic;

/// A thread that reports each task that is still running after a threshold, once.
///
/// It watches the loops that it is given to with
/// [`LoopOptions::watchdog`](crate::LoopOptions::watchdog), until it is dropped. A loop that is
/// idle, or waits in a nested run, is not stuck. While all are idle, the watchdog sleeps too.
/// Dropping it waits for a report that is under way.
///
/// ```
/// use std::time::Duration;
/// use message_loop::{LoopOptions, Thread, Watchdog};
///
/// let watchdog = Watchdog::spawn(Duration::from_secs(2), |hang| eprintln!("{hang}"))?;
/// let ui = Thread::builder("ui").options(LoopOptions::new().watchdog(&watchdog)).spawn()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it stops the watching"]
pub struct Watchdog {
    pub(crate) watch: Arc<Watch>,
    thread: Option<JoinHandle<()>>,
}

/// A task that a [`Watchdog`] found stuck.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Hang {
    /// The name of its loop's thread.
    pub thread: String,
    /// Where it was posted, with its ancestors if backtraces are on.
    pub backtrace: TaskBacktrace,
    /// How long it has been running.
    pub running: Duration,
}

impl fmt::Display for Hang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { thread, backtrace, running } = self;
        write!(f, "{thread:?} has been stuck for {running:.1?} in a task {backtrace}")
    }
}

impl Watchdog {
    /// Starts the thread, on which `report` is called. The threshold is in real time.
    ///
    /// # Errors
    /// If `threshold` is zero, or the system cannot start a thread.
    pub fn spawn(
        threshold: Duration,
        report: impl FnMut(&Hang) + Send + 'static,
    ) -> io::Result<Self> {
        if threshold.is_zero() {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "a watchdog needs a threshold above zero",
            ));
        }
        let (wake, wakes) = crossbeam_channel::bounded(1);
        let watch = Arc::new(Watch {
            loops: Mutex::default(),
            asleep: false.into(),
            ended: false.into(),
            wake,
        });
        let shared = Arc::clone(&watch);
        let thread = thread::Builder::new().name("watchdog".into());
        Ok(Self {
            watch,
            thread: Some(thread.spawn(move || shared.run(threshold, &wakes, report))?),
        })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.watch.ended.store(true, SeqCst);
        let _ = self.watch.wake.try_send(());
        let thread =
            self.thread.take().filter(|thread| thread.thread().id() != thread::current().id());
        drop(thread.map(JoinHandle::join));
    }
}

/// What the watchdog shares with its loops.
pub(crate) struct Watch {
    loops: Mutex<Slab<Arc<Watched>>>,
    /// It sleeps with no timeout, so the next task to start must wake it.
    asleep: AtomicBool,
    ended: AtomicBool,
    wake: Sender<()>,
}

struct Watched {
    thread: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: Option<Running>,
    /// A task has started since the watchdog last looked.
    has_started_task: bool,
}

struct Running {
    backtrace: TaskBacktrace,
    since: Instant,
    reported: bool,
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loops = self.loops().len();
        f.debug_struct("Watch").field("loops", &loops).finish_non_exhaustive()
    }
}

impl Watch {
    fn loops(&self) -> MutexGuard<'_, Slab<Arc<Watched>>> {
        self.loops.lock()
    }

    /// Looks once a threshold while tasks run. After two quiet looks in a row it sleeps.
    fn run(&self, threshold: Duration, wakes: &Receiver<()>, mut report: impl FnMut(&Hang)) {
        let mut was_quiet = false;
        while !self.ended.load(SeqCst) {
            // Set before the look, so that a task is either seen or sees it.
            self.asleep.store(was_quiet, SeqCst);
            let (hangs, next_look) = self.look(threshold);
            for hang in &hangs {
                ignore_panic(|| report(hang));
            }
            match next_look {
                // The reports took time, so the delay is out of date.
                Some(_) if !hangs.is_empty() => {}
                Some(delay) => _ = wakes.recv_timeout(delay),
                None if was_quiet => _ = wakes.recv(),
                None => {}
            }
            was_quiet = next_look.is_none() && !was_quiet;
        }
    }

    /// Finds the new hangs, and how soon there can be another. `None` if nothing is going on.
    fn look(&self, threshold: Duration) -> (Vec<Hang>, Option<Duration>) {
        let (mut hangs, mut next_look) = (Vec::new(), None);
        let mut look_within =
            |delay: Duration| next_look = Some(delay.min(next_look.unwrap_or(delay)));
        for (_, watched) in self.loops().iter() {
            let mut state = watched.state.lock();
            if mem::take(&mut state.has_started_task) {
                look_within(threshold);
            }
            let Some(task) = state.running.as_mut().filter(|task| !task.reported) else { continue };
            let running = task.since.elapsed();
            task.reported = running >= threshold;
            if task.reported {
                hangs.push(Hang {
                    thread: watched.thread.clone(),
                    backtrace: task.backtrace,
                    running,
                });
            } else {
                look_within(threshold - running);
            }
        }
        (hangs, next_look)
    }
}

/// What one loop uses to show the watchdog which task it runs.
pub(super) struct WatchedLoop {
    watch: Arc<Watch>,
    watched: Arc<Watched>,
    key: usize,
}

impl Drop for WatchedLoop {
    fn drop(&mut self) {
        self.watch.loops().remove(self.key);
    }
}

impl WatchedLoop {
    pub(super) fn new(watch: Arc<Watch>, thread: &str) -> Self {
        let watched = Arc::new(Watched { thread: thread.to_owned(), state: Mutex::default() });
        let key = watch.loops().insert(Arc::clone(&watched));
        Self { watch, watched, key }
    }

    pub(super) fn begin_task(&self, backtrace: TaskBacktrace, since: Instant) -> Shown<'_> {
        Shown {
            watched_loop: self,
            outer: self.show(Some(Running { backtrace, since, reported: false })),
        }
    }

    pub(super) fn pause(&self) -> Shown<'_> {
        Shown { watched_loop: self, outer: self.show(None) }
    }

    fn show(&self, running: Option<Running>) -> Option<Running> {
        let starts = running.is_some();
        let mut state = self.watched.state.lock();
        state.has_started_task |= starts;
        let outer = mem::replace(&mut state.running, running);
        drop(state);
        if starts && self.watch.asleep.load(SeqCst) && self.watch.asleep.swap(false, SeqCst) {
            let _ = self.watch.wake.try_send(());
        }
        outer
    }
}

/// Shows the enclosing task again when dropped, with its time starting anew.
pub(super) struct Shown<'a> {
    watched_loop: &'a WatchedLoop,
    outer: Option<Running>,
}

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.watched_loop
            .show(self.outer.take().map(|outer| Running { since: Instant::now(), ..outer }));
    }
}

//! The settings of one loop.

use std::sync::Arc;
use std::time::Duration;

use super::mock::MockTime;
use super::spin::has_many_cores;
use crate::diagnostics::{SlowTask, SlowTasks, Statistics, Tools, Watchdog};

/// Settings for [`MessageLoop::with_options`](crate::MessageLoop::with_options) and
/// [`ThreadBuilder::options`](crate::ThreadBuilder::options).
///
/// ```
/// use message_loop::{LoopOptions, Thread};
///
/// let options = LoopOptions::new().backlog_limit(16 << 20).spin(false);
/// let worker = Thread::builder("worker").options(options).spawn()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LoopOptions {
    pub(crate) backlog_limit: usize,
    pub(crate) spin: bool,
    pub(crate) tools: Tools,
    pub(crate) mock: Option<Arc<MockTime>>,
}

impl LoopOptions {
    /// The defaults.
    pub fn new() -> Self {
        // Settled here, since by the time a loop runs its thread may be pinned to one core of many.
        has_many_cores();
        Self { backlog_limit: 1 << 30, spin: true, tools: Tools::default(), mock: None }
    }

    /// How many bytes of waiting tasks make a post fail with
    /// [`PostError::Full`](crate::PostError::Full). The default is 1 GiB.
    ///
    /// It counts what the library allocates for waiting work, to within a factor of two: 64 bytes
    /// for a small task, 88 for a delayed one, and larger captures by their size. It does not count
    /// the heap memory that captures own, or a future that has started. The count moves in steps
    /// of up to 32 KiB.
    pub fn backlog_limit(mut self, bytes: usize) -> Self {
        self.backlog_limit = bytes;
        self
    }

    /// Whether the loop may spin, for up to 50 µs of CPU time, before it sleeps. The default is yes.
    ///
    /// It spins only while recent waits ended that soon, which makes an exchange between two
    /// loops up to a hundred times faster.
    pub fn spin(mut self, spin: bool) -> Self {
        self.spin = spin;
        self
    }

    /// Runs each task and callback in a `tracing` span named `task`, at the info level.
    ///
    /// Its fields are `origin`, `thread`, `priority` and `queued_us`. It has no parent. It follows
    /// from a brief span named `post`, a child of the span in which the task was posted, and it is
    /// open from that post on.
    pub fn task_spans(mut self, on: bool) -> Self {
        self.tools.spans = on;
        self
    }

    /// Gives each task a [`TaskBacktrace`](crate::TaskBacktrace), which panics and reports show.
    pub fn task_backtraces(mut self, on: bool) -> Self {
        self.tools.backtraces = on;
        self
    }

    /// Counts and times the loop's tasks and callbacks in `statistics`.
    pub fn statistics(mut self, statistics: &Statistics) -> Self {
        self.tools.statistics = Some(statistics.clone());
        self
    }

    /// Calls `report`, on the loop's thread, after each task that started more than `late_start`
    /// after it was posted or fell due, or that ran for more than `long_run`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use message_loop::LoopOptions;
    ///
    /// let frame = Duration::from_millis(16);
    /// let options = LoopOptions::new().slow_tasks(Duration::MAX, frame, |slow| eprintln!("{slow}"));
    /// ```
    pub fn slow_tasks(
        mut self,
        late_start: Duration,
        long_run: Duration,
        report: impl Fn(&SlowTask) + Send + Sync + 'static,
    ) -> Self {
        self.tools.slow_tasks = Some(SlowTasks { late_start, long_run, report: Arc::new(report) });
        self
    }

    /// Has `watchdog` watch the loop for stuck tasks.
    pub fn watchdog(mut self, watchdog: &Watchdog) -> Self {
        self.tools.watchdog = Some(Arc::clone(&watchdog.watch));
        self
    }
}

impl Default for LoopOptions {
    fn default() -> Self {
        Self::new()
    }
}

//! The loop's half: running a task under the tools that are on.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::probe::Probe;
use super::statistics::Sites;
use super::watchdog::{Watch, WatchedLoop};
use super::{Probes, SlowTask, SlowTasks, Statistics, TaskBacktrace, span};
use crate::sync::{Mutex, real_now};
use crate::task::{Header, Origin};

/// The tools that a loop's options turn on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tools {
    pub(crate) spans: bool,
    pub(crate) backtraces: bool,
    pub(crate) statistics: Option<Statistics>,
    pub(crate) slow_tasks: Option<SlowTasks>,
    pub(crate) watchdog: Option<Arc<Watch>>,
}

impl Tools {
    pub(crate) fn probes(&self) -> Probes {
        let Self { spans, backtraces, .. } = *self;
        let time = spans || self.statistics.is_some() || self.slow_tasks.is_some();
        Probes { any: time || backtraces || self.watchdog.is_some(), time, spans, backtraces }
    }
}

thread_local! {
    /// Like the loop that it belongs to, it stays usable while the thread exits.
    static CURRENT: ManuallyDrop<RefCell<Option<Rc<Monitor>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

pub(crate) struct Monitor {
    thread: String,
    probes: Probes,
    sites: Option<Arc<Mutex<Sites>>>,
    slow_tasks: Option<SlowTasks>,
    watched_loop: Option<WatchedLoop>,
    /// When the last task ended, if the next follows at once. It spares the statistics a third
    /// of their cost.
    last_end: Cell<Option<Instant>>,
    /// The time spent in nested runs, which is not held against the task that opened them.
    nested: Cell<Duration>,
}

impl Monitor {
    /// Makes this thread's monitor, if any tool is on.
    pub(crate) fn bind(tools: Tools) -> Option<Rc<Self>> {
        let probes = tools.probes();
        probes.are_on().then(|| {
            let thread = thread::current().name().unwrap_or("unnamed").to_owned();
            let monitor = Rc::new(Self {
                probes,
                sites: tools.statistics.map(|statistics| statistics.add_loop()),
                slow_tasks: tools.slow_tasks,
                watched_loop: tools.watchdog.map(|watch| WatchedLoop::new(watch, &thread)),
                last_end: Cell::new(None),
                nested: Cell::default(),
                thread,
            });
            CURRENT.with(|current| current.replace(Some(Rc::clone(&monitor))));
            monitor
        })
    }

    pub(crate) fn unbind() {
        CURRENT.with(|current| current.take());
    }

    /// The loop has done other work since the last task.
    pub(crate) fn note_gap(&self) {
        self.last_end.set(None);
    }

    #[inline]
    pub(super) fn run_current(probe: Probe, task: impl FnOnce()) {
        let monitor = CURRENT.with(|current| current.borrow().clone());
        monitor.expect("a task runs on its loop").run(probe, task);
    }

    /// Runs user code that was never posted.
    pub(crate) fn run_callback(&self, origin: Origin, callback: impl FnOnce()) {
        self.note_gap();
        self.run(Probe { header: Header::at(origin), ready_at: None, lineage: None }, callback);
    }

    /// Runs user code as a task that the caller has posted just now.
    pub(crate) fn run_in_place(&self, header: Header, task: impl FnOnce()) {
        self.note_gap();
        self.run(self.probes.probe(header, None), task);
    }

    #[inline]
    fn run(&self, probe: Probe, task: impl FnOnce()) {
        let mut task = Some(task);
        self.run_erased(probe, &mut || task.take().expect("it is called once")());
    }

    fn run_erased(&self, probe: Probe, task: &mut dyn FnMut()) {
        let Probe { header, ready_at, mut lineage } = probe;
        let parent = lineage.as_ref().and_then(|lineage| lineage.parent.as_ref());
        let backtrace = TaskBacktrace::new(header.origin, parent.copied());
        if !self.probes.time && self.watched_loop.is_none() {
            return backtrace.enter(task);
        }

        let only_counts =
            !self.probes.spans && self.slow_tasks.is_none() && self.watched_loop.is_none();
        let start = self.last_end.take().filter(|_| only_counts).unwrap_or_else(real_now);
        let queued =
            ready_at.map_or(Duration::ZERO, |ready_at| start.saturating_duration_since(ready_at));
        let _span;
        if self.probes.spans {
            let posted = lineage.take().and_then(|mut lineage| lineage.span.take());
            _span = span::enter(posted, header, &self.thread, queued);
        }
        let nested = self.nested.get();
        let _timing = Timing { monitor: self, backtrace: &backtrace, start, queued, nested };
        let _shown = self
            .watched_loop
            .as_ref()
            .map(|watched_loop| watched_loop.begin_task(backtrace, start));
        if self.probes.backtraces { backtrace.enter(task) } else { task() }
    }

    /// Runs a nested run or a foreign modal loop, for which the enclosing task is not to blame.
    pub(crate) fn nest<R>(&self, inner: impl FnOnce() -> R) -> R {
        let _pause = self.watched_loop.as_ref().map(WatchedLoop::pause);
        let _nesting =
            Nesting { total: &self.nested, before: self.nested.get(), start: real_now() };
        inner()
    }
}

/// Adds a nested run to the total as it ends, even by panicking. It covers the runs nested in it.
struct Nesting<'a> {
    total: &'a Cell<Duration>,
    before: Duration,
    start: Instant,
}

impl Drop for Nesting<'_> {
    fn drop(&mut self) {
        self.total.set(self.before + (real_now() - self.start));
    }
}

/// Records a task as it ends, even by panicking.
struct Timing<'a> {
    monitor: &'a Monitor,
    backtrace: &'a TaskBacktrace,
    start: Instant,
    queued: Duration,
    nested: Duration,
}

impl Drop for Timing<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Monitor { sites, slow_tasks, thread, last_end, nested, .. } = self.monitor;
        if sites.is_none() && slow_tasks.is_none() {
            return;
        }
        let end = real_now();
        last_end.set(Some(end));
        let mut ran = end.saturating_duration_since(self.start);
        if nested.get() != self.nested {
            ran = ran.saturating_sub(nested.get() - self.nested);
        }
        if let Some(sites) = sites {
            sites.lock().record(self.backtrace.origin(), self.queued, ran);
        }
        if let Some(slow_tasks) =
            slow_tasks.as_ref().filter(|limits| limits.are_passed(self.queued, ran))
        {
            slow_tasks.report(&SlowTask {
                thread: thread.clone(),
                backtrace: *self.backtrace,
                queued: self.queued,
                ran,
            });
        }
    }
}

//! The loop's half: running a task under the tools that are on.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::probe::Probe;
use super::statistics::Sites;
use super::watchdog::{Pulse, Watch};
use super::{Probes, SlowTask, SlowTasks, Statistics, TaskBacktrace};
use crate::sync::{Lock, real_now};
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
        let time = self.spans || self.statistics.is_some() || self.slow_tasks.is_some();
        let lineage = self.spans || self.backtraces;
        Probes { any: time || lineage || self.watchdog.is_some(), time, lineage }
    }
}

thread_local! {
    /// Like the loop that it belongs to, it stays usable while the thread exits.
    static CURRENT: ManuallyDrop<RefCell<Option<Rc<Monitor>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

pub(crate) struct Monitor {
    thread: String,
    spans: bool,
    backtraces: bool,
    sites: Option<Arc<Lock<Sites>>>,
    slow_tasks: Option<SlowTasks>,
    pulse: Option<Pulse>,
    /// When the last task ended, if the next follows at once. It spares the statistics a third
    /// of their cost.
    last_end: Cell<Option<Instant>>,
    /// The time spent in nested runs, which is not held against the task that opened them.
    nested: Cell<Duration>,
}

impl Monitor {
    /// Makes this thread's monitor, if any tool is on.
    pub(crate) fn bind(tools: Tools) -> Option<Rc<Self>> {
        tools.probes().are_on().then(|| {
            let thread = thread::current().name().unwrap_or("unnamed").to_owned();
            let monitor = Rc::new(Self {
                spans: tools.spans,
                backtraces: tools.backtraces,
                sites: tools.statistics.map(|statistics| statistics.add_loop()),
                slow_tasks: tools.slow_tasks,
                pulse: tools.watchdog.map(|watch| Pulse::new(watch, &thread)),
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

    pub(super) fn run_current(probe: Probe, task: impl FnOnce()) {
        let monitor = CURRENT.with(|current| current.borrow().clone());
        let mut task = Some(task);
        let task = &mut || task.take().expect("it is called once")();
        monitor.expect("a task runs on its loop").run(probe, task);
    }

    /// Runs user code that was never posted.
    pub(crate) fn run_callback(&self, origin: Origin, callback: impl FnOnce()) {
        let mut callback = Some(callback);
        self.note_gap();
        let probe = Probe { header: Header::at(origin), ready_at: None, lineage: None };
        self.run(probe, &mut || callback.take().expect("it is called once")());
    }

    fn run(&self, probe: Probe, task: &mut dyn FnMut()) {
        let Probe { header, ready_at, lineage } = probe;
        let only_counts = !self.spans && self.slow_tasks.is_none() && self.pulse.is_none();
        let start = self.last_end.take().filter(|_| only_counts).unwrap_or_else(real_now);
        let queued =
            ready_at.map_or(Duration::ZERO, |ready_at| start.saturating_duration_since(ready_at));
        let parent = lineage.as_ref().and_then(|lineage| lineage.backtrace);

        let _span = self.spans.then(|| {
            let span = tracing::info_span!(
                target: "message_loop",
                parent: None,
                "task",
                origin = %header.origin,
                thread = self.thread,
                priority = ?header.priority(),
                queued_us = queued.as_micros() as u64,
            );
            span.follows_from(lineage.as_ref().and_then(|lineage| lineage.span.id()));
            drop(lineage);
            span.entered()
        });
        let backtrace = TaskBacktrace::new(header.origin, parent.filter(|_| self.backtraces));
        let _timing = Timing {
            monitor: self,
            backtrace: &backtrace,
            start,
            queued,
            nested: self.nested.get(),
        };
        let _beat = self.pulse.as_ref().map(|pulse| pulse.begin_task(backtrace, start));
        if self.backtraces { backtrace.enter(task) } else { task() }
    }

    /// Runs a nested run or a foreign modal loop, for which the enclosing task is not to blame.
    pub(crate) fn nest<R>(&self, inner: impl FnOnce() -> R) -> R {
        let _pause = self.pulse.as_ref().map(Pulse::pause);
        let (start, before) = (real_now(), self.nested.get());
        let result = inner();
        self.nested.set(before + (real_now() - start));
        result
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
    fn drop(&mut self) {
        let Monitor { sites, slow_tasks, thread, last_end, nested, .. } = self.monitor;
        if sites.is_none() && slow_tasks.is_none() {
            return;
        }
        let end = real_now();
        last_end.set(Some(end));
        let ran = (end - self.start).saturating_sub(nested.get() - self.nested);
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

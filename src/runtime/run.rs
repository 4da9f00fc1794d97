//! The run loop proper: a slice, then a turn for the pump or a rest, until a quit.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use super::panics::watch_for_thread_exit;
use super::slice::SliceEnd;
use super::{Core, catch};
use crate::RunError;
use crate::pump::{NextWork, SLICE, Wait, WakeTimer};
use crate::queue::{IncomingQueue, NO_LIMIT, RunLevel};
use crate::sync::{AtomicBool, AtomicU64};
use crate::task::Origin;
use crate::time::RecentTime;

/// A loop that does not sleep polls for native events at least this often between slices.
const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// How a run is told to end.
pub(super) struct Quit {
    pub(super) incoming: Arc<IncomingQueue>,
    /// The run takes tasks from before this place, and ends when it has none.
    pub(super) limit: AtomicU64,
    pub(super) when_idle: AtomicBool,
}

/// Runs until a quit after which `is_done` agrees, or until a panic must be reported. The panic
/// stays in `core.panics`.
pub(super) fn run(
    core: &Core,
    quit: &Quit,
    nested_tasks: bool,
    origin: Origin,
    is_done: &mut dyn FnMut() -> bool,
) -> Result<(), RunError> {
    let pump = core.pump.as_wait().ok_or(RunError::HostOwned)?;
    let nested = core.is_nested();
    let runs_tasks = !nested || nested_tasks;
    watch_for_thread_exit();
    let now = RecentTime::now();
    let may_hang = nested || !core.panics.are_kept_for_stop.get();
    let mock = core.mock.as_ref().filter(|_| may_hang);
    let hung_at = mock.and_then(|(mock, _)| now.instant.checked_add(mock.timeout));
    let mut run = Run {
        core,
        pump,
        quit,
        origin,
        nested,
        runs_tasks,
        now,
        last_poll: now.instant,
        hung_at,
        timer: None,
    };
    let was_asleep = core.incoming.wake_state.mark_awake();
    core.after_sleep();
    let result = if !nested {
        run.until_done(is_done)
    } else if core.can_nest() {
        core.nest(None, || run.until_done(is_done))
    } else {
        Err(RunError::TooDeep)
    };
    // A host may take over from here, or a pump go on with the sleep that this run broke into.
    if !nested || was_asleep {
        core.incoming.wake_state.force_wake();
    }
    result
}

/// A run in progress.
struct Run<'a> {
    core: &'a Core,
    pump: &'a dyn Wait,
    quit: &'a Quit,
    origin: Origin,
    nested: bool,
    runs_tasks: bool,
    now: RecentTime,
    last_poll: Instant,
    /// Under mock time, when the run fails the test.
    hung_at: Option<Instant>,
    /// Only on Windows, from the first timed sleep on.
    timer: Option<WakeTimer>,
}

impl<'a> Run<'a> {
    fn until_done(&mut self, is_done: &mut dyn FnMut() -> bool) -> Result<(), RunError> {
        loop {
            self.until_quit()?;
            // First, because `is_done` may open a nested run in which the next quit comes.
            self.quit.limit.store(NO_LIMIT, Release);
            let nesting = self.core.enter_callback();
            if self.must_report_panic() || is_done() {
                return Ok(());
            }
            drop(nesting);
            self.now = RecentTime::now();
            self.poll_if_due()?;
        }
    }

    /// Each way round this loop gives the pump a turn, except the one that leads to its end.
    fn until_quit(&mut self) -> Result<(), RunError> {
        loop {
            // Read first: the slice then sees every post that came before the quit.
            let was_quitting = self.is_quitting();
            let end = self.slice(was_quitting);
            if self.core.work.borrow().shutdown().is_some() {
                return Err(RunError::Stopped);
            }
            if self.must_report_panic() || was_quitting && end == SliceEnd::Drained {
                return Ok(());
            }
            if self.hung_at.is_some_and(|hung_at| self.now.instant >= hung_at) {
                panic!(
                    "the run made at {} did not end within its mock clock's timeout\n{}",
                    self.origin,
                    self.core.pending()
                );
            }
            if end == SliceEnd::Interrupted {
                self.poll()?;
            } else if self.is_quitting() {
                continue;
            } else if !self.quit.when_idle.load(Acquire) {
                self.rest()?;
            } else if !self.poll()? && self.is_idle() {
                return Ok(());
            }
        }
    }

    /// `None` if this run serves only native events.
    fn level(&self, thorough: bool) -> Option<RunLevel<'a>> {
        self.runs_tasks.then_some(RunLevel {
            nested: self.nested,
            limit: &self.quit.limit,
            thorough,
        })
    }

    fn slice(&mut self, thorough: bool) -> SliceEnd {
        if self.must_report_panic() {
            SliceEnd::Interrupted
        } else if let Some(level) = self.level(thorough) {
            self.core.run_slice(level, SLICE, &mut self.now)
        } else {
            self.core.work.borrow_mut().collect_news();
            SliceEnd::Drained
        }
    }

    fn is_quitting(&self) -> bool {
        self.quit.limit.load(Acquire) != NO_LIMIT
    }

    fn must_report_panic(&self) -> bool {
        !self.nested && self.core.panics.must_report.get()
    }

    fn is_idle(&self) -> bool {
        let has_work = |level| self.core.has_ready_task(level) || self.core.has_idle_work(level);
        !self.level(true).is_some_and(has_work)
    }

    /// Returns once there may be something to do.
    fn rest(&mut self) -> Result<(), RunError> {
        let start = self.now.instant;
        if self.runs_tasks && self.core.take_remote_work(false) {
            return self.poll_if_due().map(drop);
        }
        if self.spin()? {
            return Ok(());
        }
        // A mock clock moves on once its loops sleep, so they must have served their ready IO.
        let mock_round = self.core.mock_round();
        if self.core.mock.is_some() && self.poll()? {
            return Ok(());
        }
        let deadline = match self.core.fall_asleep(self.level(true), mock_round, || self.must_end())
        {
            NextWork::Now if self.core.event_sources.any_is_ready() => {
                return self.poll().map(drop);
            }
            NextWork::Now => {
                self.now = RecentTime::now();
                return self.poll_if_due().map(drop);
            }
            NextWork::At(deadline) => Some(deadline),
            NextWork::WhenWoken => self.hung_at,
        };
        if cfg!(windows) && (deadline.is_some() || self.timer.is_some()) {
            // There, the timeout of whatever a pump sleeps in ends only on a tick of 15.6 ms.
            let new_timer = || WakeTimer::new(self.core.pump.waker());
            self.timer.get_or_insert_with(new_timer).set(deadline);
        }
        let dispatched = match self.core.event_sources.sleeper() {
            Some(source) => self.call_pump(|_| source.sleep(deadline).map(|()| false)),
            None => self.call_pump(|pump| pump.wait(deadline)),
        };
        let was_woken = !self.core.incoming.wake_state.mark_awake();
        let waited = self.now.instant - start;
        self.core.after_sleep();
        let dispatched = dispatched? | self.dispatch_sources()?;
        self.core.spinner.record_sleep(waited, !dispatched && was_woken);
        Ok(())
    }

    fn must_end(&self) -> bool {
        self.is_quitting()
            || self.quit.when_idle.load(Acquire)
            || self.must_report_panic()
            || self.core.work.borrow().shutdown().is_some()
    }

    /// Returns false if it is time to sleep.
    fn spin(&mut self) -> Result<bool, RunError> {
        let Core { spinner, incoming, work, .. } = self.core;
        let Some(mut spin) = spinner.start().filter(|_| self.runs_tasks) else { return Ok(false) };
        while !spin.is_over() {
            let deadline = work.borrow().deadline_bound();
            if self.poll_if_due()? || incoming.clock.now_given(self.now.instant) >= deadline {
                // Spinning is for posts. Whatever else keeps a loop busy must not keep it spinning.
                spin.end(false);
                spinner.record_sleep(Duration::ZERO, false);
                return Ok(true);
            }
            let core = self.core;
            if spin.wait_briefly(|| core.take_remote_work(false), &mut self.now)
                || core.take_remote_work(true)
            {
                let in_time = !spin.is_over();
                spin.end(in_time);
                return Ok(true);
            }
        }
        spin.end(false);
        Ok(false)
    }

    fn poll_if_due(&mut self) -> Result<bool, RunError> {
        if self.now.instant - self.last_poll < POLL_INTERVAL { Ok(false) } else { self.poll() }
    }

    fn poll(&mut self) -> Result<bool, RunError> {
        // A loop that never sleeps must still let its hooks flush and read.
        self.core.before_sleep();
        self.core.after_sleep();
        let dispatched = self.call_pump(|pump| pump.poll());
        self.core.after_sleep();
        Ok(dispatched? | self.dispatch_sources()?)
    }

    fn dispatch_sources(&mut self) -> Result<bool, RunError> {
        if self.core.event_sources.is_empty() {
            return Ok(false);
        }
        let decides_idleness = self.quit.when_idle.load(Acquire) || self.core.mock.is_some();
        let dispatched = self.core.dispatch_sources(decides_idleness);
        self.now = RecentTime::now();
        self.last_poll = self.now.instant;
        dispatched.map_err(RunError::Pump)
    }

    fn call_pump(
        &mut self,
        call: impl FnOnce(&dyn Wait) -> io::Result<bool>,
    ) -> Result<bool, RunError> {
        let nesting = self.core.enter_wait(self.runs_tasks);
        let result = catch(self.origin, || call(self.pump));
        drop(nesting);
        self.now = RecentTime::now();
        self.last_poll = self.now.instant;
        result.unwrap_or_else(|| Err(io::Error::other("it panicked"))).map_err(RunError::Pump)
    }
}

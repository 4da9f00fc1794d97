//! The run loop proper: a slice, then a turn for the pump or a rest, until a quit.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use super::Core;
use super::slice::SliceEnd;
use crate::RunError;
use crate::pump::{NextWork, SLICE, Wait};
use crate::queue::{IncomingQueue, NO_LIMIT, News};
use crate::sync::{AtomicBool, AtomicU64, real_now};
use crate::task::Origin;

/// A loop that does not sleep polls for native events at least this often between slices.
const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// How a run is told to end.
pub(super) struct Quit {
    pub(super) incoming: Arc<IncomingQueue>,
    /// The run takes tasks from before this epoch, and ends when it has none.
    pub(super) limit: AtomicU64,
    pub(super) when_idle: AtomicBool,
}

/// Runs until a quit after which `is_done` agrees, or until a panic is due. That stays in the loop.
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
    let now = real_now();
    let may_hang = nested || !core.runs_past_panics.get();
    let hung_at =
        core.mock.as_ref().filter(|_| may_hang).and_then(|mock| now.checked_add(mock.timeout));
    let mut run =
        Run { core, pump, quit, origin, nested, runs_tasks, now, last_poll: now, hung_at };
    core.incoming.attention.mark_awake();
    if !nested {
        let result = run.until_done(is_done);
        // A host may take over from here.
        core.incoming.attention.wake_pump();
        result
    } else if core.can_nest() {
        core.nest(None, || run.until_done(is_done))
    } else {
        Err(RunError::TooDeep)
    }
}

/// A run in progress.
struct Run<'a> {
    core: &'a Core,
    pump: &'a dyn Wait,
    quit: &'a Quit,
    origin: Origin,
    nested: bool,
    runs_tasks: bool,
    /// The last reading of the real clock.
    now: Instant,
    last_poll: Instant,
    /// Under mock time, when the run fails the test.
    hung_at: Option<Instant>,
}

impl Run<'_> {
    fn until_done(&mut self, is_done: &mut dyn FnMut() -> bool) -> Result<(), RunError> {
        loop {
            self.until_quit()?;
            // First, because `is_done` may open a nested run in which the next quit comes.
            self.quit.limit.store(NO_LIMIT, Release);
            let level = self.core.enter_callback();
            if self.must_report_panic() || is_done() {
                return Ok(());
            }
            drop(level);
            self.now = real_now();
            self.poll_if_due()?;
        }
    }

    fn until_quit(&mut self) -> Result<(), RunError> {
        loop {
            // Read first: the slice then sees every post that came before the quit.
            let was_quitting = self.is_quitting();
            let end = self.slice();
            if self.core.work.borrow().shutdown().is_some() {
                return Err(RunError::Stopped);
            }
            if self.must_report_panic() || was_quitting && end == SliceEnd::Drained {
                return Ok(());
            }
            if self.hung_at.is_some_and(|hung_at| self.now >= hung_at) {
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
            } else if self.quit.when_idle.load(Acquire) {
                if !self.poll()? && self.is_idle() {
                    return Ok(());
                }
            } else if !self.run_idle_handlers() {
                self.rest()?;
            }
        }
    }

    fn slice(&mut self) -> SliceEnd {
        if self.must_report_panic() {
            SliceEnd::Interrupted
        } else if self.runs_tasks {
            self.core.run_slice(self.nested, &self.quit.limit, SLICE, &mut self.now)
        } else {
            self.core.work.borrow_mut().take_news();
            SliceEnd::Drained
        }
    }

    fn is_quitting(&self) -> bool {
        self.quit.limit.load(Acquire) != NO_LIMIT
    }

    fn must_report_panic(&self) -> bool {
        !self.nested && self.core.panic_is_due.get()
    }

    fn has_ready_task(&self) -> bool {
        self.runs_tasks && self.core.has_ready_task(self.nested, &self.quit.limit)
    }

    fn is_idle(&mut self) -> bool {
        !self.has_ready_task() && !self.run_idle_handlers()
    }

    fn run_idle_handlers(&mut self) -> bool {
        let ran = self.runs_tasks && self.core.run_idle_handlers(self.nested, &self.quit.limit);
        if ran {
            self.now = real_now();
        }
        ran
    }

    /// Returns once there may be something to do.
    fn rest(&mut self) -> Result<(), RunError> {
        let start = self.now;
        if self.spin()? {
            return Ok(());
        }
        let attention = &self.core.incoming.attention;
        let has_task = self.runs_tasks && self.core.has_task_in_line(self.nested, &self.quit.limit);
        let is_busy = has_task || self.is_told_to_end();
        let deadline = match if is_busy { NextWork::Now } else { self.core.fall_asleep() } {
            NextWork::Now => {
                self.now = real_now();
                return self.poll_if_due().map(drop);
            }
            NextWork::At(deadline) if self.runs_tasks => Some(deadline),
            _ => self.hung_at,
        };
        let dispatched = self.call_pump(|pump| pump.wait(deadline));
        attention.mark_awake();
        self.core.spinner.record_sleep(self.now - start, !dispatched? && attention.has(News::ANY));
        Ok(())
    }

    /// Looking for tasks may have taken the news of a quit or a stop.
    fn is_told_to_end(&self) -> bool {
        self.is_quitting()
            || self.quit.when_idle.load(Acquire)
            || self.core.work.borrow().shutdown().is_some()
    }

    /// Returns false if it is time to sleep.
    fn spin(&mut self) -> Result<bool, RunError> {
        let Core { spinner, incoming, work, .. } = self.core;
        let Some(mut spin) = spinner.start().filter(|_| self.runs_tasks) else { return Ok(false) };
        while !spin.is_over() {
            if self.poll_if_due()?
                || incoming.clock.now_given(self.now) >= work.borrow().deadline_bound()
            {
                // Spinning is for posts. Whatever else keeps a loop busy must not keep it spinning.
                spin.end(false);
                spinner.record_sleep(Duration::ZERO, false);
                return Ok(true);
            }
            spin.pass_a_moment(incoming, &mut self.now);
            if incoming.attention.has(News::ANY) {
                let in_time = !spin.is_over();
                spin.end(in_time);
                return Ok(true);
            }
        }
        spin.end(false);
        Ok(false)
    }

    fn poll_if_due(&mut self) -> Result<bool, RunError> {
        if self.now - self.last_poll < POLL_INTERVAL { Ok(false) } else { self.poll() }
    }

    fn poll(&mut self) -> Result<bool, RunError> {
        self.call_pump(|pump| pump.poll())
    }

    fn call_pump(
        &mut self,
        call: impl FnOnce(&dyn Wait) -> io::Result<bool>,
    ) -> Result<bool, RunError> {
        let level = self.core.enter_wait(self.runs_tasks);
        let result = self.core.catch(self.origin, || call(self.pump));
        drop(level);
        self.now = real_now();
        self.last_poll = self.now;
        result.unwrap_or_else(|| Err(io::Error::other("it panicked"))).map_err(RunError::Pump)
    }
}

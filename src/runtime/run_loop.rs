//! Running a loop on the thread that it owns, until told to quit.

use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::Core;

use super::slice::SliceEnd;
use crate::RunError;
use crate::pump::{NextWork, SLICE, Wait};
use crate::queue::{IncomingQueue, NO_LIMIT, News};
use crate::sync::{AtomicBool, AtomicU64, real_now};

/// A loop that does not sleep polls for native events at least this often between slices.
const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// One run of this thread's loop. Inside a task or another callback, it is a nested run.
///
/// ```
/// use message_loop::{MessageLoop, RunLoop};
///
/// let main = MessageLoop::new();
/// let run = RunLoop::new();
/// let quit = run.quit_handle();
/// main.task_runner().post_task(move || quit.quit())?;
/// run.run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "it does nothing until it is run"]
pub struct RunLoop {
    core: Rc<Core>,
    quit: QuitHandle,
    nested_tasks: bool,
}

impl RunLoop {
    /// How many runs and foreign modal loops may be nested inside the outermost run.
    pub const MAX_NESTING: usize = super::level::MAX_NESTING;

    /// Prepares a run of this thread's loop.
    ///
    /// # Panics
    /// If the thread has no loop.
    #[track_caller]
    #[allow(clippy::new_without_default)] // A default should not need a loop.
    pub fn new() -> Self {
        Self::of(Core::expect_current())
    }

    pub(crate) fn of(core: Rc<Core>) -> Self {
        let quit = QuitHandle(Arc::new(Quit {
            incoming: Arc::clone(&core.incoming),
            limit: AtomicU64::new(NO_LIMIT),
            when_idle: AtomicBool::new(false),
        }));
        Self { core, quit, nested_tasks: false }
    }

    /// Runs tasks even when nested. Without this, a nested run serves only native events.
    ///
    /// The permission holds for this level, and not for runs nested in it. Non-nestable tasks
    /// wait regardless.
    pub fn allow_nested_tasks(mut self) -> Self {
        self.nested_tasks = true;
        self
    }

    /// A handle that ends this run, and no other.
    pub fn quit_handle(&self) -> QuitHandle {
        self.quit.clone()
    }

    /// Runs until told to quit.
    ///
    /// # Errors
    /// If the loop is stopping, the nesting is too deep, or the pump cannot wait or fails to.
    ///
    /// # Panics
    /// The outermost run resumes the panic of a task, at any level. The other tasks stay queued,
    /// and the loop can be run again.
    pub fn run(self) -> Result<(), RunError> {
        self.run_in_rounds(&mut || true)
    }

    /// Runs until a quit on this thread after which `is_done` agrees.
    pub(crate) fn run_in_rounds(self, is_done: &mut dyn FnMut() -> bool) -> Result<(), RunError> {
        let result = self.run_until_done_or_panic(is_done);
        if !self.core.is_nested()
            && let Some(panic) = self.core.take_panic()
        {
            panic.resume();
        }
        result
    }

    /// Runs until no task and no native event is ready. It waits for no timer.
    ///
    /// # Errors
    /// As for [`run`](Self::run), which also says when it panics.
    pub fn run_until_idle(self) -> Result<(), RunError> {
        self.quit.0.when_idle.store(true, Release);
        self.run()
    }

    /// Runs until told to quit, and leaves the first panic in the loop.
    pub(crate) fn run_past_panics(self) -> Result<(), RunError> {
        self.core.runs_past_panics.set(true);
        self.run_until_done_or_panic(&mut || true)
    }

    fn run_until_done_or_panic(&self, is_done: &mut dyn FnMut() -> bool) -> Result<(), RunError> {
        let core = &*self.core;
        let pump = core.pump.as_wait().ok_or(RunError::HostOwned)?;
        let nested = core.is_nested();
        let runs_tasks = !nested || self.nested_tasks;
        let now = real_now();
        let may_hang = nested || !core.runs_past_panics.get();
        let hung_at =
            core.mock.as_ref().filter(|_| may_hang).and_then(|mock| now.checked_add(mock.timeout));
        let mut run = Run {
            core,
            pump,
            quit: &self.quit.0,
            nested,
            runs_tasks,
            now,
            last_poll: now,
            hung_at,
        };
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
}

impl fmt::Debug for RunLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunLoop").field("nested_tasks", &self.nested_tasks).finish_non_exhaustive()
    }
}

/// Ends one [`RunLoop`], from any thread. It works before the run starts, and is harmless after.
///
/// If runs are nested inside that one, it ends once they have.
#[derive(Clone)]
pub struct QuitHandle(Arc<Quit>);

struct Quit {
    incoming: Arc<IncomingQueue>,
    /// The run takes tasks from before this epoch, and ends when it has none.
    limit: AtomicU64,
    when_idle: AtomicBool,
}

impl QuitHandle {
    /// Ends the run.
    ///
    /// On the loop's thread it ends when the current task returns. From another thread it first
    /// runs the tasks that were posted earlier. All other tasks stay queued.
    pub fn quit(&self) {
        let Quit { incoming, limit, .. } = &*self.0;
        if Core::owning(incoming).is_some() {
            limit.store(0, Release);
            incoming.attention.signal(News::NONE).send();
        } else if limit.load(Acquire) == NO_LIMIT {
            incoming.cut(|epoch| _ = limit.fetch_min(epoch, Release));
        }
    }

    /// Ends the run once no task and no native event is ready. It waits for no timer.
    pub fn quit_when_idle(&self) {
        self.0.when_idle.store(true, Release);
        self.0.incoming.attention.raise(News::CONTROL);
    }
}

impl fmt::Debug for QuitHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuitHandle").finish_non_exhaustive()
    }
}

/// A run in progress.
struct Run<'a> {
    core: &'a Core,
    pump: &'a dyn Wait,
    quit: &'a Quit,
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
                    "a run under mock time did not end within the clock's timeout\n{}",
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
        let ran = self.runs_tasks
            && self.core.observers.want_idle()
            && !self.has_ready_task()
            && self.core.run_idle_handlers();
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
        let result = self.core.catch(Location::caller(), || call(self.pump));
        drop(level);
        self.now = real_now();
        self.last_poll = self.now;
        result.unwrap_or_else(|| Err(io::Error::other("it panicked"))).map_err(RunError::Pump)
    }
}

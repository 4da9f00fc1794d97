//! One-shot, restartable and repeating timers.

use std::cell::Cell;
use std::fmt;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use crate::collections::Key;
use crate::queue::Gate;
use crate::runner::task_options;
use crate::runtime::{NonReentrant, catch};
use crate::task::{Flag, Header};
use crate::time::Time;
use crate::{LocalRunner, Priority};

/// A precise timer wakes this early, which covers the kernel's timer slack and wake-up.
const PRECISE_LEAD: Duration = Duration::from_micros(200);

type Callback = NonReentrant<Box<dyn FnMut(&Timer)>>;

/// Calls one callback after a delay, or repeatedly. Dropping the timer stops it.
///
/// Starting a running timer restarts it, which allocates nothing. The callback is given the timer,
/// to stop or restart it, and is never re-entered: a one-shot that falls due while it runs waits,
/// and a repeating timer misses that tick. Options hold from the next start.
///
/// ```
/// use std::time::Duration;
/// use message_loop::{MessageLoop, RunLoop};
///
/// let main = MessageLoop::new();
/// let run = RunLoop::new();
/// let quit = run.quit_handle();
/// let autosave = main.local_runner().timer(move |_| quit.quit());
/// for _keystroke in 0..100 {
///     autosave.start(Duration::from_millis(5)); // It fires once, 5 ms after the last.
/// }
/// run.run()?;
/// # Ok::<(), message_loop::RunError>(())
/// ```
#[must_use = "dropping it stops the timer"]
pub struct Timer {
    state: Rc<State>,
    /// False once detached, and for the one that is lent to the callback.
    is_owner: bool,
}

struct State {
    runner: LocalRunner,
    /// The loop owns the callback, so one that holds its own timer does not outlive the loop.
    callback: Key,
    /// Closed while the callback is on the stack.
    gate: Weak<dyn Gate>,
    header: Cell<Header>,
    precise: Cell<bool>,
    /// `None` while stopped.
    deadline: Cell<Option<Time>>,
    period: Cell<Option<Duration>>,
    tick: Cell<Option<Key>>,
    /// The task that keeps the loop awake before a precise tick.
    keep_awake_task: Cell<Option<Key>>,
    is_detached: Cell<bool>,
}

impl LocalRunner {
    /// Makes a timer that is not running yet.
    #[track_caller]
    pub fn timer(&self, callback: impl FnMut(&Timer) + 'static) -> Timer {
        let header = Header::here().with(Flag::Essential).with(Flag::Cancelable);
        let callback = Callback::new(header.origin, Box::new(callback));
        let state = State {
            runner: self.clone(),
            gate: callback.gate(),
            callback: self.locals().insert(header.origin, callback),
            header: Cell::new(header),
            precise: Cell::new(false),
            deadline: Cell::new(None),
            period: Cell::new(None),
            tick: Cell::new(None),
            keep_awake_task: Cell::new(None),
            is_detached: Cell::new(false),
        };
        Timer { state: Rc::new(state), is_owner: true }
    }
}

impl Timer {
    task_options!();

    fn map_header(self, change: impl FnOnce(Header) -> Header) -> Self {
        self.state.header.update(change);
        self
    }

    /// Makes ticks late by microseconds instead of tens of them, from the next start.
    ///
    /// The loop stays awake for the last 200 µs before each tick, and runs other tasks meanwhile.
    /// It is not idle then, so with a period that short it never is.
    pub fn precise(self) -> Self {
        if !self.state.runner.clock().is_mock() && !self.state.precise.replace(true) {
            self.state.runner.count_precise_timer(1);
        }
        self
    }

    /// Fires once, after `delay`.
    #[inline]
    pub fn start(&self, delay: Duration) {
        self.state.start(self.state.now().after(delay), None);
    }

    /// Fires once, at `deadline` on the loop's clock.
    pub fn start_at(&self, deadline: Instant) {
        self.state.start(self.state.runner.clock().time_of(deadline), None);
    }

    /// Fires every `period`. Ticks keep their phase, and those that are missed are skipped.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn start_repeating(&self, period: Duration) {
        assert!(!period.is_zero(), "a repeating timer needs a period above zero");
        self.state.start(self.state.now().after(period), Some(period));
    }

    /// Stops the timer. It can be started again.
    #[inline]
    pub fn stop(&self) {
        self.state.deadline.set(None);
        self.state.disarm();
    }

    /// Lets the timer go on for as long as it runs. Once it has fired its last, or its callback has
    /// stopped it, the callback is dropped.
    pub fn detach(mut self) {
        self.is_owner = false;
        self.state.is_detached.set(true);
        self.state.end_if_finished();
    }

    /// Whether it will fire again. On a closed loop it will not.
    pub fn is_running(&self) -> bool {
        let State { deadline, runner, callback, .. } = &*self.state;
        deadline.get().is_some()
            && !runner.is_closed()
            && runner.locals().contains::<Callback>(*callback)
    }
}

impl State {
    #[inline]
    fn now(&self) -> Time {
        self.runner.clock().now()
    }

    #[inline]
    fn is_in_callback(&self) -> bool {
        self.gate.upgrade().is_some_and(|gate| !gate.is_open())
    }

    #[inline]
    fn start(self: &Rc<Self>, deadline: Time, period: Option<Duration>) {
        self.disarm();
        self.deadline.set(Some(deadline));
        self.period.set(period);
        if !self.is_in_callback() {
            self.arm(deadline);
        }
    }

    #[inline]
    fn arm(self: &Rc<Self>, deadline: Time) {
        let (this, header) = (Rc::clone(self), self.header.get());
        self.tick.set(self.runner.submit_to_table(header, Some(deadline), || this.tick()).ok());
        if self.precise.get() {
            self.keep_awake(
                header.with_priority(Priority::Idle),
                Some(deadline.before(PRECISE_LEAD)),
            );
        }
    }

    /// Reposts an idle task until the tick cancels it. The loop looks at the clock before each idle
    /// task, and the tick waits for its true deadline, which keeps its place in the order.
    #[inline(never)]
    fn keep_awake(self: &Rc<Self>, header: Header, from: Option<Time>) {
        let this = Rc::clone(self);
        let go_on = move || {
            if this.has_left_queue(&this.keep_awake_task) {
                this.keep_awake(header, None);
            }
        };
        self.keep_awake_task.set(self.runner.submit_to_table(header, from, go_on).ok());
    }

    /// Whether `task` is the one that is running. It is not if an observer stopped or restarted the
    /// timer after the running task had left the queue, when that could no longer be cancelled.
    fn has_left_queue(&self, task: &Cell<Option<Key>>) -> bool {
        task.get().is_some_and(|key| !self.runner.is_pending(key))
    }

    #[inline]
    fn disarm(&self) {
        if let Some(key) = self.tick.take() {
            self.runner.cancel(key);
        }
        if self.precise.get() {
            self.let_sleep();
        }
    }

    #[inline(never)]
    fn let_sleep(&self) {
        if let Some(key) = self.keep_awake_task.take() {
            self.runner.cancel(key);
        }
    }

    fn tick(self: Rc<Self>) {
        if !self.has_left_queue(&self.tick) {
            return;
        }
        self.disarm();
        let Some(deadline) = self.deadline.get() else { return };
        let Some(callback) = self.runner.locals().get::<Callback>(self.callback) else { return };

        self.deadline.set(self.period.get().map(|period| deadline.after(period)));
        let timer = Timer { state: Rc::clone(&self), is_owner: false };
        catch(self.header.get().origin, || callback.call_or_skip(|callback| callback(&timer)));
        // The callback may have dropped its timer, and then have started the one that it was lent.
        if let Some(next) = self.deadline.get()
            && self.runner.locals().contains::<Callback>(self.callback)
        {
            let next =
                self.period.get().map_or(next, |period| next.first_step_after(self.now(), period));
            self.deadline.set(Some(next));
            self.arm(next);
        }
        self.end_if_finished();
    }

    /// Nobody can start a detached timer again once it has stopped and its callback has returned.
    fn end_if_finished(&self) {
        if self.is_detached.get() && self.deadline.get().is_none() && !self.is_in_callback() {
            self.end();
        }
    }

    fn end(&self) {
        if self.precise.take() {
            self.runner.count_precise_timer(-1);
        }
        drop(self.runner.locals().remove::<Callback>(self.callback));
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.is_owner {
            self.stop();
            self.state.end();
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer")
            .field("origin", self.state.header.get().origin)
            .field("is_running", &self.is_running())
            .finish_non_exhaustive()
    }
}

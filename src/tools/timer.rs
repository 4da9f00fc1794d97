//! One-shot, restartable and repeating timers.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::store::Store;

use crate::table::Key;
use crate::task::{Flag, Header};
use crate::time::Time;
use crate::{LocalRunner, Priority};

/// A precise timer wakes this early, which covers the kernel's timer slack and wake-up.
const PRECISE_LEAD: Duration = Duration::from_micros(200);

/// `None` while it runs.
type Callback = Option<Box<dyn FnMut(&Timer)>>;

/// Calls one callback after a delay, or repeatedly. Dropping the timer stops it.
///
/// Starting a running timer restarts it, which allocates nothing. The callback is given the timer,
/// to stop or restart it, and is never re-entered: a one-shot that falls due while it runs waits,
/// and a repeating timer misses that tick.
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
    callback: Option<Key>,
    header: Cell<Header>,
    precise: Cell<bool>,
    /// `None` while stopped.
    deadline: Cell<Option<Time>>,
    period: Cell<Option<Duration>>,
    tick: Cell<Option<Key>>,
    /// The task that keeps the loop awake before a precise tick.
    vigil: Cell<Option<Key>>,
    in_callback: Cell<bool>,
}

impl LocalRunner {
    /// Makes a timer that is not running yet.
    #[track_caller]
    pub fn timer(&self, callback: impl FnMut(&Timer) + 'static) -> Timer {
        let header = Header::here().with(Flag::Essential).with(Flag::Cancelable);
        let callback: Callback = Some(Box::new(callback));
        let state = State {
            runner: self.clone(),
            callback: Store::of(&self.core).map(|store| store.insert(header.origin, callback)),
            header: Cell::new(header),
            precise: Cell::new(false),
            deadline: Cell::new(None),
            period: Cell::new(None),
            tick: Cell::new(None),
            vigil: Cell::new(None),
            in_callback: Cell::new(false),
        };
        Timer { state: Rc::new(state), is_owner: true }
    }
}

impl Timer {
    /// Sets the priority of its ticks, from the next start.
    pub fn priority(self, priority: Priority) -> Self {
        self.state.header.update(|header| header.with_priority(priority));
        self
    }

    /// Lets its ticks pass barriers, from the next start.
    pub fn pass_barriers(self) -> Self {
        self.state.header.update(|header| header.with(Flag::PassesBarriers));
        self
    }

    /// Makes ticks late by microseconds instead of tens of them, from the next start.
    ///
    /// The loop stays awake for the last 200 µs before each tick, and runs other tasks meanwhile.
    /// It is not idle then, so with a period that short it never is.
    pub fn precise(self) -> Self {
        let core = &self.state.runner.core;
        if !core.incoming.clock.is_mock() && !self.state.precise.replace(true) {
            core.work.borrow_mut().precise_timers += 1;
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
        self.state.start(self.state.runner.core.incoming.clock.time_of(deadline), None);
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

    /// Lets the timer go on until its callback stops it, and keeps the callback for the life of
    /// the loop.
    pub fn detach(mut self) {
        self.is_owner = false;
    }

    /// Whether it will fire again. On a closed loop it will not.
    pub fn is_running(&self) -> bool {
        self.state.deadline.get().is_some() && !self.state.runner.core.incoming.is_closed()
    }
}

impl State {
    #[inline]
    fn now(&self) -> Time {
        self.runner.core.incoming.clock.now()
    }

    #[inline]
    fn start(self: &Rc<Self>, deadline: Time, period: Option<Duration>) {
        self.disarm();
        self.deadline.set(Some(deadline));
        self.period.set(period);
        if !self.in_callback.get() {
            self.arm(deadline);
        }
    }

    #[inline]
    fn arm(self: &Rc<Self>, deadline: Time) {
        let (this, header) = (Rc::clone(self), self.header.get());
        self.tick.set(self.runner.submit_in_slot(header, Some(deadline), || this.tick()).ok());
        if self.precise.get() {
            self.keep_vigil(
                header.with_priority(Priority::Idle),
                Some(deadline.before(PRECISE_LEAD)),
            );
        }
    }

    /// Reposts an idle task until the tick cancels it. The loop looks at the clock before each idle
    /// task, and the tick waits for its true deadline, which keeps its place in the order.
    #[inline(never)]
    fn keep_vigil(self: &Rc<Self>, header: Header, from: Option<Time>) {
        let this = Rc::clone(self);
        let go_on = move || {
            if this.is_on_the_stack(&this.vigil) {
                this.keep_vigil(header, None);
            }
        };
        self.vigil.set(self.runner.submit_in_slot(header, from, go_on).ok());
    }

    /// False if an observer stopped or restarted the timer, too late to cancel the calling task.
    fn is_on_the_stack(&self, task: &Cell<Option<Key>>) -> bool {
        task.get().is_some_and(|key| !self.runner.core.work.borrow().is_pending(key))
    }

    #[inline]
    fn disarm(&self) {
        if let Some(key) = self.tick.take() {
            self.runner.cancel(key);
        }
        if self.precise.get() {
            self.end_vigil();
        }
    }

    #[inline(never)]
    fn end_vigil(&self) {
        if let Some(key) = self.vigil.take() {
            self.runner.cancel(key);
        }
    }

    fn tick(self: Rc<Self>) {
        if !self.is_on_the_stack(&self.tick) {
            return;
        }
        self.disarm();
        let Some(deadline) = self.deadline.get() else { return };
        let (Some(store), Some(key)) = (Store::<Callback>::of(&self.runner.core), self.callback)
        else {
            return;
        };
        let Some(mut callback) = store.with(key, Option::take).flatten() else { return };

        self.deadline.set(self.period.get().map(|period| deadline.after(period)));
        let timer = Timer { state: Rc::clone(&self), is_owner: false };
        self.in_callback.set(true);
        self.runner.core.catch(self.header.get().origin, || callback(&timer));
        self.in_callback.set(false);

        // If the timer was dropped meanwhile, its slot is gone and the callback is dropped here.
        let mut callback = Some(callback);
        store.with(key, |slot| *slot = callback.take());
        if let Some(next) = self.deadline.get() {
            let next =
                self.period.get().map_or(next, |period| next.first_step_after(self.now(), period));
            self.deadline.set(Some(next));
            self.arm(next);
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.is_owner {
            self.stop();
            self.state.runner.core.work.borrow_mut().precise_timers -=
                usize::from(self.state.precise.get());
            let store = Store::<Callback>::of(&self.state.runner.core);
            drop(store.zip(self.state.callback).and_then(|(store, key)| store.remove(key)));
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

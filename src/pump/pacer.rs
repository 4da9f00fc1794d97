//! Sharing a thread with a toolkit's own loop: one wake at a time, and neither side starves.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::{Driver, NextWork, PumpWaker, SLICE, WakeTimer};
use crate::TaskPanic;

/// How long a toolkit's events may keep ready tasks waiting.
const MAX_TASK_DELAY: Duration = Duration::from_millis(4);

/// How long wakes are held back, so that the toolkit finds its queue empty and turns to input.
const PAUSE: Duration = Duration::from_micros(250);

/// Decides when tasks run inside a toolkit's loop. It is the common part of pumps for toolkits.
///
/// It keeps at most one wake in the toolkit's queue, and lets neither side starve the other:
///
/// | Where the toolkit calls you | Call |
/// |---|---|
/// | Once it has served its events, as in an idle callback | [`run_slice`](Self::run_slice) |
/// | Between two events | The same, if [`is_overdue`](Self::is_overdue) |
/// | For a wake, which it may deliver ahead of input and painting | [`run_slice_ahead`](Self::run_slice_ahead) |
///
/// Then have the toolkit come back as [`next_work`](Self::next_work) says, or leave that to
/// [`wake_for`](Self::wake_for).
///
/// ```
/// use std::{io, sync::mpsc, time::Duration};
/// use message_loop::{Driver, MessageLoop, Pacer, Pump, PumpWaker, Wait};
///
/// struct ToolkitPump(Pacer);
///
/// impl Pump for ToolkitPump {
///     fn waker(&self) -> PumpWaker { self.0.waker() }
///     fn as_wait(&self) -> Option<&dyn Wait> { None }
///     fn attach(&self, driver: Driver) { self.0.attach(driver) }
///     fn detach(&self) { self.0.detach() }
/// }
///
/// let (wake, toolkit_queue) = mpsc::channel();
/// let pacer = Pacer::new(PumpWaker::new(move || wake.send(()).map_err(io::Error::other)));
/// let main = MessageLoop::with_pump(ToolkitPump(pacer));
/// let call = main.task_runner().task(|| 42).delay(Duration::from_millis(2)).call()?;
///
/// let pacer = &main.pump().0;
/// while !call.is_finished() {
///     toolkit_queue.recv()?;
///     pacer.wake_for(pacer.run_slice_ahead(Duration::from_millis(1)));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pacer {
    wake: Arc<Wake>,
    /// Taken by `detach`. No borrow is held while it logs, since a subscriber may post.
    timer: RefCell<Option<Rc<WakeTimer>>>,
    driver: OnceCell<Driver>,
    next_work: Cell<NextWork>,
    last_slice_end: Cell<Instant>,
    streak: Cell<Option<Streak>>,
}

/// Slices that ran one after another, with no sign that the toolkit's events had a turn.
#[derive(Clone, Copy)]
struct Streak {
    start: Instant,
    slices: u32,
    /// The last slice left ready tasks behind.
    is_busy: bool,
    /// It should have ended in a pause, but a wake was in the toolkit's queue already.
    owes_pause: bool,
}

impl Pacer {
    /// Makes a pacer for a toolkit that `waker` wakes, from any thread.
    pub fn new(waker: PumpWaker) -> Self {
        let wake = Arc::new(Wake { state: AtomicU8::new(IDLE), waker });
        let timer_wake = Arc::clone(&wake);
        let on_time = PumpWaker::new(move || timer_wake.send_if(|state| state != SENT));
        Self {
            wake,
            timer: RefCell::new(Some(Rc::new(WakeTimer::new(on_time)))),
            driver: OnceCell::new(),
            next_work: Cell::new(NextWork::WhenWoken),
            last_slice_end: Cell::new(Instant::now()),
            streak: Cell::new(None),
        }
    }

    /// For [`Pump::waker`](super::Pump::waker). After one wake it sends no other until a slice or
    /// [`take_wake`](Self::take_wake).
    pub fn waker(&self) -> PumpWaker {
        let wake = Arc::clone(&self.wake);
        PumpWaker::new(move || wake.send())
    }

    /// For [`Pump::attach`](super::Pump::attach).
    pub fn attach(&self, driver: Driver) {
        self.driver.get_or_init(|| driver);
    }

    /// For [`Pump::detach`](super::Pump::detach). It ends the pacer's timer, and its thread.
    pub fn detach(&self) {
        self.timer.take();
    }

    /// The driver that was attached.
    ///
    /// # Panics
    /// If none was.
    #[track_caller]
    pub fn driver(&self) -> &Driver {
        self.driver.get().expect("give the pump to MessageLoop::with_pump first")
    }

    /// As [`Driver::take_panic`], but `None` if no driver was attached.
    pub fn take_panic(&self) -> Option<TaskPanic> {
        self.driver.get()?.take_panic()
    }

    /// When the next slice is needed: `Now` after a wake, and otherwise as the last slice said.
    pub fn next_work(&self) -> NextWork {
        if self.has_wake() { NextWork::Now } else { self.next_work.get() }
    }

    /// Whether a wake has been sent or held back, and not yet taken.
    pub fn has_wake(&self) -> bool {
        self.wake.state.load(SeqCst) != IDLE
    }

    /// Whether tasks are ready, and have had no slice for 4 ms.
    pub fn is_overdue(&self) -> bool {
        let now = Instant::now();
        now - self.last_slice_end.get() >= MAX_TASK_DELAY && is_due(self.next_work(), now)
    }

    /// Notes that a wake has left the toolkit's queue without a slice, so that the next is sent.
    /// Returns whether there was one.
    pub fn take_wake(&self) -> bool {
        let state = self.wake.state.swap(IDLE, SeqCst);
        if state == PAUSED {
            self.set_timer(None);
        }
        if state != IDLE {
            self.next_work.set(NextWork::Now);
        }
        state != IDLE
    }

    /// Runs tasks for about a millisecond, as [`Driver::do_work`] does.
    pub fn run_slice(&self) {
        _ = self.run_for(SLICE);
    }

    /// Runs tasks as [`Driver::do_work_for`] does, where the toolkit's events may be waiting.
    ///
    /// When such slices have followed each other for over a millisecond, it pauses: it answers `At`
    /// a quarter of a millisecond from now, holds back all wakes until then, and then sends one.
    /// A loop on a mock clock never pauses.
    pub fn run_slice_ahead(&self, budget: Duration) -> NextWork {
        let start = Instant::now();
        let gap = start - self.last_slice_end.get();
        let was_woken = self.wake.state.load(SeqCst) == SENT;
        // A host that comes back by itself, with its next frame, has served its events meanwhile.
        let earlier = self.streak.get().filter(|streak| match streak.is_busy {
            true => was_woken || gap < MAX_TASK_DELAY,
            false => was_woken && gap < PAUSE,
        });
        // Whoever sets no limit counts on all that is ready being run.
        let may_skip = was_woken && budget < Duration::MAX;
        if may_skip && earlier.is_some_and(|streak| streak.owes_pause) {
            self.take_wake();
            if let Some(end) = self.pause() {
                return NextWork::At(end);
            }
        }
        let next = self.run_for(budget);
        let now = self.last_slice_end.get();
        let (start, slices) =
            earlier.map_or((start, 1), |it| (it.start, it.slices.saturating_add(1)));
        let is_busy = is_due(next, now);
        // A slice that finishes its tasks starves events only if the next wake is always waiting,
        // as under a steady stream of posts. A few in a row are chance.
        let owes_pause = slices >= if is_busy { 2 } else { 8 } && now - start >= SLICE;
        self.streak.set(Some(Streak { start, slices, is_busy, owes_pause }));
        owes_pause.then(|| self.pause()).flatten().map_or(next, NextWork::At)
    }

    /// Sends a wake when `next` says, in place of the one that an earlier call planned. A pause
    /// ends in a wake anyway, so during one this does nothing.
    ///
    /// Deadlines and pauses need a timer. On Windows that is the system's. Elsewhere the first one
    /// starts a thread.
    pub fn wake_for(&self, next: NextWork) {
        let deadline = match next {
            _ if self.wake.state.load(SeqCst) == PAUSED => return,
            NextWork::Now if self.wake.send().is_ok() => return,
            // The timer tries until the toolkit's queue has room.
            NextWork::Now => Some(Instant::now()),
            NextWork::At(due) => Some(due),
            NextWork::WhenWoken => None,
        };
        self.set_timer(deadline);
    }

    fn run_for(&self, budget: Duration) -> NextWork {
        self.take_wake();
        let next = self.driver().do_work_for(budget);
        self.next_work.set(next);
        self.last_slice_end.set(Instant::now());
        next
    }

    /// Returns when the pause ends, or `None` if none could begin.
    fn pause(&self) -> Option<Instant> {
        let driver = self.driver();
        if driver.has_mock_clock() || !driver.may_run_tasks() {
            return None;
        }
        self.wake.state.compare_exchange(IDLE, PAUSED, SeqCst, SeqCst).ok()?;
        let end = Instant::now() + PAUSE;
        if !self.set_timer(Some(end)) {
            // Nothing would end the pause, and it may have held back a wake already.
            _ = self.wake.send_if(|state| state != SENT);
            return None;
        }
        self.streak.set(None);
        Some(end)
    }

    fn set_timer(&self, deadline: Option<Instant>) -> bool {
        let timer = self.timer.borrow().clone();
        timer.is_some_and(|timer| timer.set(deadline))
    }
}

impl fmt::Debug for Pacer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pacer").field("next_work", &self.next_work()).finish_non_exhaustive()
    }
}

fn is_due(next: NextWork, now: Instant) -> bool {
    match next {
        NextWork::Now => true,
        NextWork::At(due) => due <= now,
        NextWork::WhenWoken => false,
    }
}

/// The next wake must reach the toolkit.
const IDLE: u8 = 0;
/// A wake is on its way, and the loop has not looked for tasks since.
const SENT: u8 = 1;
/// Wakes stay out of the toolkit's queue, until the timer sends one.
const PAUSED: u8 = 2;

/// What other threads share with the pacer. The loop's thread returns the state to `IDLE` before it
/// looks for tasks, so a wake that finds another state is for tasks that will be seen.
struct Wake {
    state: AtomicU8,
    waker: PumpWaker,
}

impl Wake {
    fn send(&self) -> io::Result<()> {
        self.send_if(|state| state == IDLE)
    }

    fn send_if(&self, is_needed: impl Fn(u8) -> bool) -> io::Result<()> {
        if self
            .state
            .fetch_update(SeqCst, SeqCst, |state| is_needed(state).then_some(SENT))
            .is_err()
        {
            return Ok(());
        }
        self.waker.wake_without_unwinding().inspect_err(|_| {
            _ = self.state.compare_exchange(SENT, IDLE, SeqCst, SeqCst);
        })
    }
}

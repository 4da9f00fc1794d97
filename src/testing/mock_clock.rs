//! Mock time, on the production loop.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::Backoff;

use crate::queue::{IncomingQueue, News};
use crate::runtime::{Core, MockTime};
use crate::time::{Clock, Time};
use crate::{LocalRunner, LoopOptions, Priority, RunLoop, TaskRunner};

/// A clock that moves only when a test moves it.
///
/// Give it to one loop, or to several, with [`LoopOptions::mock_clock`]. Their delays, timers and
/// sleeps then count on it. Slices, spinning and the watchdog stay on real time. Move it from one
/// thread at a time.
///
/// ```
/// use std::time::Duration;
/// use message_loop::testing::MockClock;
/// use message_loop::{DefaultPump, LoopOptions, MessageLoop};
///
/// let clock = MockClock::new();
/// let main = MessageLoop::with_options(DefaultPump::new(), LoopOptions::new().mock_clock(&clock));
/// let (runner, start) = (main.task_runner(), clock.now());
/// let hour = Duration::from_secs(3600);
///
/// let ran_at = main.task_runner().task(move || runner.now()).delay(hour).call()?;
/// clock.fast_forward(24 * hour);
/// assert_eq!(ran_at.wait()?, start + hour);
/// assert_eq!(clock.now(), start + 24 * hour);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct MockClock(Arc<MockTime>);

impl LoopOptions {
    /// Makes the loop's deadlines count on `clock`.
    pub fn mock_clock(mut self, clock: &MockClock) -> Self {
        self.mock = Some(Arc::clone(&clock.0));
        self
    }
}

impl MockClock {
    /// A clock whose runs count as hung after 30 seconds of real time.
    pub fn new() -> Self {
        Self::with_timeout(Duration::from_secs(30))
    }

    /// A clock whose runs count as hung after `timeout` of real time.
    ///
    /// A hung [`RunLoop`] panics with a list of what is pending, and so does a step of
    /// [`fast_forward`](Self::fast_forward). A [`Thread`](crate::Thread) may idle for ever.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self(Arc::new(MockTime {
            clock: Clock::mock(),
            timeout,
            rests: 0.into(),
            loops: Vec::new().into(),
        }))
    }

    /// The mock time.
    pub fn now(&self) -> Instant {
        self.0.clock.now_as_instant()
    }

    /// Runs this thread's loop, if it is on this clock, until every loop on the clock is idle.
    /// Time stands still.
    ///
    /// # Panics
    /// If that takes longer than the timeout, if this thread's loop cannot run, or with the panic
    /// of one of its tasks.
    #[track_caller]
    pub fn run_until_idle(&self) {
        let (start, backoff) = (Instant::now(), Backoff::new());
        loop {
            let here = self.here();
            if let Some(core) = &here {
                let run = RunLoop::of(Rc::clone(core)).allow_nested_tasks();
                run.run_until_idle().expect("a mock clock runs this thread's loop");
            }
            // A loop that woke another and came to rest while we looked shows in `rests`.
            let rests = self.0.rests.load(SeqCst);
            let others_sleep = self.others().iter().all(|other| other.attention.is_asleep());
            let is_idle_here = here.is_none_or(|core| core.is_idle());
            if others_sleep && is_idle_here && self.0.rests.load(SeqCst) == rests {
                return;
            }
            assert!(start.elapsed() < self.0.timeout, "{}", self.describe_hang());
            if backoff.is_completed() {
                thread::sleep(Duration::from_micros(100));
            }
            backoff.snooze();
        }
    }

    /// Moves time forward by exactly `duration`. It stops at each deadline on the way, and there
    /// [runs until idle](Self::run_until_idle).
    ///
    /// # Panics
    /// As for `run_until_idle`.
    #[track_caller]
    pub fn fast_forward(&self, duration: Duration) {
        let target = self.later_by(duration);
        loop {
            self.run_until_idle();
            let now = self.0.clock.now();
            if now >= target {
                return;
            }
            let here = self.here().map(|core| core.work.borrow_mut().exact_deadline());
            let others = self.others().into_iter().map(|other| other.known_deadline());
            // A deadline that is not ahead belongs to a level that runs no tasks.
            self.move_to(
                others.chain(here).filter(|&deadline| deadline > now).fold(target, Time::min),
            );
        }
    }

    /// Moves time forward by `duration` in one jump, as a slow task or a suspended machine would.
    /// It runs nothing on this thread, and may be called from a task.
    #[track_caller]
    pub fn advance(&self, duration: Duration) {
        self.move_to(self.later_by(duration));
    }

    #[track_caller]
    fn later_by(&self, duration: Duration) -> Time {
        let time = self.0.clock.now().after(duration);
        assert!(
            time != Time::NEVER,
            "a mock clock cannot move by {duration:?}: its range is 438 years"
        );
        time
    }

    fn move_to(&self, time: Time) {
        self.0.clock.move_mock_to(time);
        for incoming in self.all() {
            incoming.attention.raise(News::DEADLINE);
        }
    }

    fn all(&self) -> Vec<Arc<IncomingQueue>> {
        self.0.loops().iter().filter_map(Weak::upgrade).collect()
    }

    fn others(&self) -> Vec<Arc<IncomingQueue>> {
        self.all().into_iter().filter(|incoming| Core::owning(incoming).is_none()).collect()
    }

    fn here(&self) -> Option<Rc<Core>> {
        self.all().iter().find_map(|incoming| Core::owning(incoming))
    }

    fn describe_hang(&self) -> String {
        let describe = || {
            let pending = LocalRunner::current().expect("a task runs on its loop").pending();
            format!("on thread {:?}:\n{pending}", thread::current().name().unwrap_or("unnamed"))
        };
        let ask = |incoming| {
            let runner = TaskRunner { incoming };
            let call = runner.task(describe).priority(Priority::High).pass_barriers().call().ok();
            let answer = call.and_then(|mut call| call.wait_timeout(Duration::from_secs(1)).ok());
            answer.unwrap_or_else(|| {
                "a loop does not answer: it is stuck in a task, or nobody runs it".into()
            })
        };
        let loops: Vec<_> = self
            .here()
            .map(|_| describe())
            .into_iter()
            .chain(self.others().into_iter().map(ask))
            .collect();
        format!(
            "the loops on a mock clock were not idle after {:?}\n{}",
            self.0.timeout,
            loops.join("\n")
        )
    }
}

impl Default for MockClock {
    fn default() -> Self {
        Self::new()
    }
}

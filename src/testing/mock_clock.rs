//! Mock time, on the production loop.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::Backoff;

use crate::pump::{Drive, SLICE};
use crate::runtime::{Core, MockLoop, MockTime};
use crate::sync::Mutex;
use crate::thread_pool::Pool;
use crate::time::{Clock, Time};
use crate::{LocalRunner, LoopOptions, NextWork, Priority, RunLoop, TaskRunner};

/// A clock that moves only when a test moves it.
///
/// Give it to one loop or pool, or to several, with [`LoopOptions::mock_clock`]. Their delays, timers and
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
            round: 1.into(),
            activity: 0.into(),
            loops: Mutex::default(),
            pools: Mutex::default(),
        }))
    }

    /// The mock time.
    pub fn now(&self) -> Instant {
        self.0.clock.now_as_instant()
    }

    /// Runs this thread's loop, if it is on this clock, until every loop on the clock is idle.
    /// Time stands still. A loop with ready IO is not idle.
    ///
    /// # Panics
    /// If that takes longer than the timeout, if this thread's loop cannot run, or with the panic
    /// of one of its tasks.
    #[track_caller]
    pub fn run_until_idle(&self) {
        let start = Instant::now();
        let activity = || {
            let here = self.here().map(|here| here.core.busy_count.get());
            (here, self.0.activity.load(SeqCst))
        };
        loop {
            let before = activity();
            let round = self.0.round.fetch_add(1, SeqCst) + 1;
            if let Some(here) = self.here() {
                self.run_here(&here, start);
            }
            let backoff = Backoff::new();
            // Not `all`, which would wake them one at a time.
            while self.others().iter().filter(|other| !has_rested(other, round)).count() > 0
                || self.pools().iter().any(|pool| !pool.is_idle())
            {
                self.check_for_hang(start);
                if backoff.is_completed() {
                    thread::sleep(Duration::from_micros(100));
                }
                backoff.snooze();
            }
            if activity() == before && self.here().is_none_or(|here| here.core.is_idle()) {
                return;
            }
            self.check_for_hang(start);
        }
    }

    #[track_caller]
    fn run_here(&self, here: &LocalRunner, start: Instant) {
        let core = &here.core;
        if core.pump.as_wait().is_some() {
            let run = RunLoop::of(here).allow_nested_tasks();
            return run.run_until_idle().expect("a mock clock runs this thread's loop");
        }
        // A host owns the thread, so the clock stands in for it.
        let is_nested = core.is_nested();
        let serve = || {
            while core.do_work(SLICE) == NextWork::Now
                && (is_nested || !core.panics.must_report.get())
            {
                self.check_for_hang(start);
            }
        };
        if is_nested {
            return here.allow_nested_tasks(serve);
        }
        serve();
        if let Some(panic) = core.panics.take() {
            core.incoming.wake_state.force_wake();
            panic.resume();
        }
    }

    #[track_caller]
    fn check_for_hang(&self, start: Instant) {
        assert!(start.elapsed() < self.0.timeout, "{}", self.describe_hang());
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
            let here = self.here().map(|here| here.core.work.borrow_mut().refresh_next_deadline());
            let others = self.others().into_iter().map(|other| other.incoming.next_collection());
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
        self.all().iter().for_each(|member| member.incoming.interrupt());
    }

    fn all(&self) -> Vec<Arc<MockLoop>> {
        self.0.loops.lock().clone()
    }

    fn pools(&self) -> Vec<Arc<Pool>> {
        self.0.pools.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn others(&self) -> Vec<Arc<MockLoop>> {
        self.all().into_iter().filter(|member| Core::owning(&member.incoming).is_none()).collect()
    }

    fn here(&self) -> Option<LocalRunner> {
        self.all().iter().find_map(|it| Core::owning(&it.incoming)).map(|core| LocalRunner { core })
    }

    fn describe_hang(&self) -> String {
        let describe = || {
            let pending = LocalRunner::current().expect("a task runs on its loop").pending();
            format!("on thread {:?}:\n{pending}", thread::current().name().unwrap_or("unnamed"))
        };
        let ask = |member: Arc<MockLoop>| {
            let runner = TaskRunner::of_loop(Arc::clone(&member.incoming));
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
            .chain(self.pools().iter().map(|pool| pool.describe()))
            .collect();
        format!(
            "the loops on a mock clock were not idle after {:?}\n{}",
            self.0.timeout,
            loops.join("\n")
        )
    }
}

/// Whether the loop sleeps, and has looked for work since `round` began. If it fell asleep before
/// that, this wakes it to look again.
fn has_rested(member: &MockLoop, round: u64) -> bool {
    let wake_state = &member.incoming.wake_state;
    // In this order, since a loop that is woken resets `rested_in` before it is marked asleep again.
    match wake_state.is_asleep().then(|| member.rested_in.load(SeqCst)) {
        None | Some(MockLoop::FALLING_ASLEEP) => false,
        Some(rested_in) if rested_in == MockLoop::NEVER_RUN || rested_in >= round => true,
        Some(_) => {
            wake_state.wake();
            false
        }
    }
}

impl Default for MockClock {
    fn default() -> Self {
        Self::new()
    }
}

//! Time for futures.

use std::error::Error;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::collections::Key;
use crate::runner::When;
use crate::task::{Flag, Header, Origin};
use crate::thread_pool::Worker;
use crate::time::{Clock, Time};
use crate::{LocalRunner, TaskHandle, TaskRunner};

/// Completes once `delay` has passed since this call, and never before. It counts on the clock of
/// the loop or pool that awaits it.
///
/// ```
/// use std::time::Duration;
/// use message_loop::{MessageLoop, sleep};
///
/// let main = MessageLoop::new();
/// main.local_runner().block_on(sleep(Duration::from_millis(1)))?;
/// # Ok::<(), message_loop::RunError>(())
/// ```
#[inline]
#[track_caller]
pub fn sleep(delay: Duration) -> Sleep {
    Sleep::new(When::After(delay), Location::caller())
}

/// Like [`sleep`], until `deadline`.
#[inline]
#[track_caller]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::new(When::At(deadline), Location::caller())
}

/// Gives the output of `future`, or drops it once `limit` has passed. If both are ready, the
/// output wins.
///
/// ```
/// use std::{future::pending, time::Duration};
/// use message_loop::{MessageLoop, TimedOut, timeout};
///
/// let main = MessageLoop::new();
/// let result = main.local_runner().block_on(timeout(Duration::from_millis(1), pending::<()>()))?;
/// assert_eq!(result, Err(TimedOut));
/// # Ok::<(), message_loop::RunError>(())
/// ```
#[track_caller]
pub fn timeout<F: IntoFuture>(
    limit: Duration,
    future: F,
) -> impl Future<Output = Result<F::Output, TimedOut>> {
    let (mut sleep, future) = (sleep(limit), future.into_future());
    async move {
        let mut future = pin!(future);
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => Pin::new(&mut sleep).poll(context).map(|()| Err(TimedOut)),
        })
        .await
    }
}

/// The time given to [`timeout`] ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOut;

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the time ran out before there was a result")
    }
}

impl Error for TimedOut {}

impl From<TimedOut> for io::Error {
    fn from(error: TimedOut) -> Self {
        Self::new(io::ErrorKind::TimedOut, error)
    }
}

/// The future of [`sleep`] and [`sleep_until`]. It is `Send`, `Sync` and `Unpin`.
///
/// It can be made on any thread, and uses the loop or pool that polls it. Polled on a thread with no loop,
/// it uses the last loop that it was made or polled on. It always suspends at least once, so a
/// future that sleeps for no time still lets other tasks run, and lets its loop stop.
///
/// # Panics
/// A poll panics if there is no such loop, or that is gone, since nothing could wake it.
#[derive(Debug)]
#[must_use = "it does nothing unless it is awaited"]
pub struct Sleep {
    home: Home,
    origin: Origin,
    /// On the clock of `home`.
    deadline: Time,
    /// What it was given. An instant holds on any clock.
    when: When,
    alarm: Option<(AlarmTask, Waker)>,
}

#[derive(Debug)]
enum AlarmTask {
    /// Set on its loop's own thread, where setting and cancelling one takes no atomic operation.
    Local(Key),
    Shared(TaskHandle),
}

#[derive(Debug)]
enum Home {
    Loop(TaskRunner),
    Nowhere(Clock),
}

impl Home {
    #[inline]
    fn clock(&self) -> &Clock {
        match self {
            Self::Loop(runner) => runner.clock(),
            Self::Nowhere(clock) => clock,
        }
    }
}

impl Sleep {
    #[inline]
    pub(super) fn new(when: When, origin: Origin) -> Self {
        let home = loop_here().map_or_else(|| Home::Nowhere(Clock::real()), Home::Loop);
        let deadline = deadline_on(home.clock(), when);
        Self { home, origin, deadline, when, alarm: None }
    }

    /// The loop that it was made on may be blocked, or stop, while another awaits it.
    #[inline]
    fn move_to_this_loop(&mut self) {
        if !matches!(&self.home, Home::Loop(runner) if is_here(runner))
            && let Some(here) = loop_here()
        {
            self.cancel_alarm();
            let (old, new) = (self.home.clock(), here.clock());
            // Real time does not count on a mock clock.
            let starts_anew = new.is_mock() && !old.is_mock();
            let left = match self.when {
                When::After(_) if !starts_anew => When::After(self.deadline.since(old.now())),
                as_given => as_given,
            };
            self.deadline = deadline_on(new, left);
            (self.home, self.alarm) = (Home::Loop(here), None);
        }
    }

    #[inline]
    fn cancel_alarm(&self) {
        match (&self.alarm, &self.home) {
            (Some((AlarmTask::Shared(task), _)), _) => _ = task.cancel(),
            (&Some((AlarmTask::Local(key), _)), Home::Loop(runner)) => match runner.as_local() {
                Some(local) => _ = local.cancel(key),
                None => {
                    let header = Header::at(self.origin).with(Flag::PassesBarriers);
                    let cancel = move || _ = LocalRunner::expect_current().cancel(key);
                    // A closed loop drops the alarm by itself.
                    let _ = runner.submit(header, When::Now, cancel);
                }
            },
            _ => {}
        }
    }
}

/// The loop that keeps this thread's deadlines: its own, or its pool's service loop.
#[inline]
fn loop_here() -> Option<TaskRunner> {
    let of_pool = || Worker::with_current(|it| TaskRunner::of_loop(Arc::clone(&it.pool.service)));
    LocalRunner::current().map(|local| local.task_runner()).or_else(of_pool)
}

#[inline]
fn is_here(runner: &TaskRunner) -> bool {
    runner.is_current()
        || Worker::with_current(|it| Arc::ptr_eq(&it.pool.service, runner.incoming())) == Some(true)
}

#[inline]
fn deadline_on(clock: &Clock, when: When) -> Time {
    when.deadline(clock).unwrap_or_else(|| clock.now())
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.move_to_this_loop();
        let Self { home, origin, deadline, alarm, .. } = &*self;
        let Home::Loop(runner) = home else {
            panic!(
                "the sleep at {origin} has no loop: await it on a Thread, a MessageLoop or a ThreadPool"
            );
        };
        // The first poll need not read the clock, since an alarm that is already due runs at once.
        // But no alarm will run for another thread once the loop has closed.
        let is_closed = runner.is_closed();
        if (alarm.is_some() || is_closed && !is_here(runner)) && runner.clock().now() >= *deadline {
            return Poll::Ready(());
        }
        if !is_closed && alarm.as_ref().is_some_and(|(_, waker)| waker.will_wake(context.waker())) {
            return Poll::Pending;
        }
        self.cancel_alarm();
        let mut header = Header::at(origin).with(Flag::Essential);
        // An urgent future must not wait for an alarm that is stuck behind less urgent tasks.
        let here = runner.as_local();
        if let Some(running) = here.as_ref().map(LocalRunner::running) {
            header = header.with_priority(running.priority());
            if running.is(Flag::PassesBarriers) {
                header = header.with(Flag::PassesBarriers);
            }
        }
        let alarm = Alarm(Some(context.waker().clone()));
        let (header, deadline, wake) =
            (header.with(Flag::Cancelable), Some(*deadline), || alarm.wake());
        let task = match here {
            Some(local) => local.submit_to_table(header, deadline, wake).map(AlarmTask::Local),
            None => runner.submit_cancelable(header, deadline, wake).map(AlarmTask::Shared),
        };
        let task = task.ok();
        assert!(task.is_some() || is_here(runner), "the loop of the sleep at {origin} is gone");
        self.alarm = task.map(|task| (task, context.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.cancel_alarm();
    }
}

/// The delayed task that wakes a sleep.
struct Alarm(Option<Waker>);

impl Alarm {
    fn wake(mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

impl Drop for Alarm {
    /// A loop that drops its tasks wakes their sleepers, so that none waits for ever.
    fn drop(&mut self) {
        if let Some(waker) = self.0.take()
            && LocalRunner::current().is_some_and(|here| here.is_closed())
        {
            waker.wake();
        }
    }
}

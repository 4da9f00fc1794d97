//! Time for futures.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::runtime::Core;
use crate::table::Key;
use crate::task::{Flag, Header, Origin};
use crate::time::{Clock, Time};
use crate::tools::TimedOut;
use crate::{LocalRunner, TaskRunner};

/// Completes once `delay` has passed on the clock of this thread's loop, and never before.
///
/// ```
/// use std::time::Duration;
/// use message_loop::{MessageLoop, sleep};
///
/// let main = MessageLoop::new();
/// main.local_runner().block_on(sleep(Duration::from_millis(1)))?;
/// # Ok::<(), message_loop::RunError>(())
/// ```
///
/// # Panics
/// If this thread has no loop.
#[inline]
#[track_caller]
pub fn sleep(delay: Duration) -> Sleep {
    Sleep::new(|clock| clock.now().after(delay))
}

/// Like [`sleep`], until `deadline`.
///
/// # Panics
/// If this thread has no loop.
#[inline]
#[track_caller]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::new(|clock| clock.time_of(deadline))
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
///
/// # Panics
/// If this thread has no loop.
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

/// The future of [`sleep`] and [`sleep_until`]. It is `Send`, `Sync` and `Unpin`.
///
/// It may be awaited on another thread than the one that made it. There, it panics if its own
/// loop is destroyed before the deadline, since nothing could wake it any more.
#[derive(Debug)]
#[must_use = "it does nothing unless it is awaited"]
pub struct Sleep {
    runner: TaskRunner,
    origin: Origin,
    deadline: Time,
    alarm: Option<(Key, Waker)>,
}

impl Sleep {
    #[inline]
    #[track_caller]
    fn new(deadline: impl FnOnce(&Clock) -> Time) -> Self {
        let runner = LocalRunner { core: Core::expect_current() }.task_runner();
        Self {
            deadline: deadline(&runner.incoming.clock),
            runner,
            origin: Header::here().origin,
            alarm: None,
        }
    }

    #[inline]
    fn cancel_alarm(&mut self) {
        drop(self.alarm.take().and_then(|(key, _)| self.runner.incoming.cancel(key)));
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let incoming = &self.runner.incoming;
        // The first poll spares itself the clock: an alarm that is already due rings at once.
        let is_closed = incoming.is_closed();
        if (self.alarm.is_some() || is_closed) && incoming.clock.now() >= self.deadline {
            return Poll::Ready(());
        }
        if !is_closed
            && self.alarm.as_ref().is_some_and(|(_, waker)| waker.will_wake(context.waker()))
        {
            return Poll::Pending;
        }
        self.cancel_alarm();
        let header = Header::at(self.origin).with(Flag::Essential).with(Flag::Cancelable);
        let alarm = Alarm(Some(context.waker().clone()));
        match self.runner.submit_in_slot(header, Some(self.deadline), || alarm.ring()) {
            Ok(key) => self.alarm = Some((key, context.waker().clone())),
            Err(_) => assert!(
                self.runner.is_current(),
                "the loop of the sleep at {} is gone",
                self.origin
            ),
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.cancel_alarm();
    }
}

struct Alarm(Option<Waker>);

impl Alarm {
    fn ring(mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

impl Drop for Alarm {
    /// A loop that drops its tasks wakes their sleepers, so that none waits for ever.
    fn drop(&mut self) {
        if let Some(waker) = self.0.take()
            && Core::current().is_some_and(|core| core.incoming.is_closed())
        {
            waker.wake();
        }
    }
}

//! Waiting for a result.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::Backoff;

use super::promise::{Shared, Work};
use crate::thread_pool::blocking;
use crate::{TaskError, TaskGroup, TaskRunner, WaitError};

/// The result of a [call](crate::TaskBuilder::call) or a
/// [spawned future](crate::TaskRunner::spawn), to await or to block on.
///
/// Dropping the handle lets the work go on.
pub struct JoinHandle<T> {
    /// `None` once the result has been given.
    pub(super) shared: Option<Arc<Shared<T>>>,
    /// The id of the task's runner. It cannot be reused while the task is unfinished.
    pub(super) home: usize,
}

impl<T> JoinHandle<T> {
    /// Blocks until there is a result. On a pool, another thread works in this one's place meanwhile.
    ///
    /// # Errors
    /// If the task panicked or was dropped, or is unfinished and belongs to the caller's own loop or
    /// sequence.
    #[track_caller]
    pub fn wait(mut self) -> Result<T, WaitError> {
        self.wait_until(None)
    }

    /// Blocks until there is a result, for at most `timeout` of real time. After a timeout the
    /// handle can be used again.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait), or if the time runs out.
    ///
    /// # Panics
    /// If the result has already been given.
    #[track_caller]
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<T, WaitError> {
        self.wait_until(Instant::now().checked_add(timeout))
    }

    /// Whether a wait would return at once.
    pub fn is_finished(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.is_finished())
    }

    /// Stops the work: it is not polled again, or not started. The loop drops it in its turn, which
    /// for a delayed call is its deadline. To free a task at once, use `post_cancelable`.
    pub fn cancel(self) {
        self.shared.iter().for_each(|shared| shared.cancel());
    }

    /// Has the work [cancelled](Self::cancel) if `group` is dropped before it has finished.
    ///
    /// ```
    /// use message_loop::{TaskError, TaskGroup, Thread, WaitError};
    ///
    /// let net = Thread::spawn("net")?;
    /// let page = TaskGroup::new();
    /// let download = net.task_runner().spawn(std::future::pending::<()>())?.in_group(&page);
    /// drop(page);
    /// assert_eq!(download.wait(), Err(WaitError::Task(TaskError::Dropped)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn in_group(self, group: &TaskGroup) -> Self
    where
        T: 'static,
    {
        self.shared.iter().for_each(|shared| group.add_work(Arc::<Shared<T>>::downgrade(shared)));
        self
    }

    #[track_caller]
    fn wait_until(&mut self, deadline: Option<Instant>) -> Result<T, WaitError> {
        let is_home = TaskRunner::current().is_some_and(|here| here.id() == self.home);
        // A short call is over before this thread could fall asleep.
        let backoff = Backoff::new();
        while !(is_home || self.is_finished() || backoff.is_completed()) {
            backoff.snooze();
        }
        if let Poll::Ready(result) = self.poll_with(Waker::noop()) {
            return result.map_err(WaitError::Task);
        } else if is_home {
            return Err(WaitError::OwnLoop);
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        blocking(|| {
            loop {
                if let Poll::Ready(result) = self.poll_with(&waker) {
                    return result.map_err(WaitError::Task);
                }
                match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                    None => thread::park(),
                    Some(Duration::ZERO) => return Err(WaitError::TimedOut),
                    Some(left) => thread::park_timeout(left),
                }
            }
        })
    }

    #[inline]
    #[track_caller]
    fn poll_with(&mut self, waker: &Waker) -> Poll<Result<T, TaskError>> {
        let shared = self.shared.as_ref().expect("this JoinHandle has already given its result");
        let result = std::task::ready!(shared.poll(waker));
        self.shared = None;
        Poll::Ready(result)
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, TaskError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_with(context.waker())
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("is_finished", &self.is_finished()).finish()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

//! The result of an operation that a store's thread is working on.

use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_channel::oneshot;
use futures_util::future::{self, BoxFuture, FutureExt, TryFutureExt};

use crate::error::{Error, Result};

/// The store's end of a [`Pending`]. Dropping it answers that the store is closed.
pub(crate) type Reply<T> = oneshot::Sender<Result<T>>;

thread_local! {
    /// Whether this is a store's own thread, which would wait for itself.
    pub(crate) static ON_STORE_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// An operation that has already begun. `.await` it on a loop, or [`wait`](Self::wait) elsewhere.
///
/// The result is kept here until you take it, so a full or closed loop cannot lose it. Dropping a
/// `Pending` does not stop the operation, except that an abandoned pull gives its messages back,
/// and a send that still waits for room is not made.
#[must_use = "only the result says whether the operation succeeded"]
pub struct Pending<T>(BoxFuture<'static, Result<T>>);

impl<T: Send + 'static> Pending<T> {
    pub(crate) fn new(answer: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(answer.boxed())
    }

    pub(crate) fn channel() -> (Reply<T>, Self) {
        let (reply, answer) = oneshot::channel();
        (reply, Self::new(answer.unwrap_or_else(|_| Err(Error::closed()))))
    }

    pub(crate) fn ready(result: Result<T>) -> Self {
        Self::new(future::ready(result))
    }

    /// Starts an operation whose arguments may be refused first.
    pub(crate) fn checked(start: impl FnOnce() -> Result<Self>) -> Self {
        start().unwrap_or_else(|refusal| Self::ready(Err(refusal)))
    }

    /// Converts the result at the moment when the caller takes it.
    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Pending<U> {
        Pending(self.0.map_ok(convert).boxed())
    }
}

impl<T> Pending<T> {
    /// Blocks this thread until the result is there. On a loop, `.await` instead.
    ///
    /// # Panics
    ///
    /// Inside a closure that was given the store's SQL connection, where it would never return.
    #[track_caller]
    pub fn wait(self) -> std::result::Result<T, Error> {
        assert!(!ON_STORE_THREAD.get(), "a store's own thread cannot wait for a store");
        futures_lite::future::block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = std::result::Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context)
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}

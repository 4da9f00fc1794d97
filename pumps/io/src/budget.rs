//! How long IO may keep the loop's thread before the rest of the loop gets a turn.

use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// How long callbacks, or one future's operations, run before tasks get a turn.
pub(crate) const SLICE: Duration = Duration::from_millis(1);

/// The most operations in one [`Budget`].
pub(crate) const MAX_OPERATIONS: u8 = 32;

/// Limits the operations that a future makes on a source without returning to the loop. A future
/// that loops on a source that is always ready would otherwise never return.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Budget {
    spent: u8,
    /// When the second operation began. Most budgets serve only one, and never read the clock.
    started: Option<Instant>,
}

impl Budget {
    /// Counts one more operation, or returns false if the future must yield instead.
    #[inline]
    pub(crate) fn spend(&mut self) -> bool {
        let is_allowed = self.spent == 0 || self.spent < MAX_OPERATIONS && self.has_time();
        self.spent += u8::from(is_allowed);
        is_allowed
    }

    /// For a stream that is its own budget's only user: polls `operation` unless the future must
    /// yield. Whenever the future returns to its loop, the budget is renewed.
    pub(crate) fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        operation: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let poll = if self.spend() {
            operation(context)
        } else {
            context.waker().wake_by_ref();
            Poll::Pending
        };
        if poll.is_pending() {
            *self = Self::default();
        }
        poll
    }

    fn has_time(&mut self) -> bool {
        let now = Instant::now();
        now - *self.started.get_or_insert(now) < SLICE
    }
}

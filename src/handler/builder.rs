//! A message with its options, before it is sent.

use std::fmt;
use std::time::{Duration, Instant};

use super::Handler;
use crate::PostError;
use crate::runner::{When, task_options};
use crate::task::{Flag, Header};

/// A message and its options, from [`Handler::message`].
#[must_use = "the message is dropped unless it is sent"]
pub struct MessageBuilder<'a, M: Send + 'static> {
    handler: &'a Handler<M>,
    message: M,
    header: Header,
    /// `None` for the front of the queue.
    when: Option<When>,
    key: Option<u64>,
}

impl<'a, M: Send> MessageBuilder<'a, M> {
    #[track_caller]
    pub(super) fn new(handler: &'a Handler<M>, message: M) -> Self {
        Self { handler, message, header: handler.header(), when: Some(When::Now), key: None }
    }

    task_options!();

    fn map_header(self, change: impl FnOnce(Header) -> Header) -> Self {
        Self { header: change(self.header), ..self }
    }

    /// Delivers it no sooner than `delay` after it is sent.
    pub fn delay(self, delay: Duration) -> Self {
        Self { when: Some(When::After(delay)), ..self }
    }

    /// Delivers it no sooner than `deadline`, on the loop's clock.
    pub fn at(self, deadline: Instant) -> Self {
        Self { when: Some(When::At(deadline)), ..self }
    }

    /// Delivers it before every waiting task and message of its priority, and before any barrier.
    /// Of several such messages, the last is delivered first. It replaces a delay.
    pub fn at_front(self) -> Self {
        Self { when: None, ..self }
    }

    /// Replaces the pending message that has the same key, if there is one.
    ///
    /// The new message takes its own place, after all that was posted before it, and a delay starts
    /// anew. So a burst of requests gives one delivery, at its end.
    ///
    /// Constant immediate requests cannot put that off for ever. Once the loop reaches the place of
    /// the first, the newest is no longer replaced by more of the same, which start over behind it.
    pub fn key(self, key: u64) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Sends the message.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The message is then dropped here, and one
    /// that it would have replaced stays.
    pub fn send(self) -> Result<(), PostError> {
        let Self { handler: Handler { shared, .. }, message, header, when, key } = self;
        let header = if when.is_none() { header.with(Flag::Front) } else { header };
        let deadline = when.and_then(|when| when.deadline(shared.runner.clock()));
        shared.mailbox.push_with_options(&shared.runner, header, deadline, key, message)
    }
}

impl<M: Send> fmt::Debug for MessageBuilder<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageBuilder")
            .field("when", &self.when)
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}

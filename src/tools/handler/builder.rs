//! A message with its options, before it is sent.

use std::fmt;
use std::time::{Duration, Instant};

use super::mailbox::Envelope;
use super::{Handler, Shared, delivery};
use crate::PostError;
use crate::runner::When;
use crate::task::Flag;

/// A message and its options, from [`Handler::message`].
#[must_use = "the message is dropped unless it is sent"]
pub struct MessageBuilder<'a, M: Send + 'static> {
    handler: &'a Handler<M>,
    message: M,
    envelope: Envelope,
}

impl<'a, M: Send> MessageBuilder<'a, M> {
    #[track_caller]
    pub(super) fn new(handler: &'a Handler<M>, message: M) -> Self {
        let envelope = Envelope { header: handler.header(), when: Some(When::Now), key: None };
        Self { handler, message, envelope }
    }

    /// Delivers it no sooner than `delay` after it is sent.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.envelope.when = Some(When::After(delay));
        self
    }

    /// Delivers it no sooner than `deadline`, on the loop's clock.
    pub fn at(mut self, deadline: Instant) -> Self {
        self.envelope.when = Some(When::At(deadline));
        self
    }

    /// Delivers it before every waiting task and message of normal priority, and before any
    /// barrier. Of several such messages, the last is delivered first. It replaces a delay.
    ///
    /// Messages that a nested run has already brought to a busy callback keep their turn.
    pub fn at_front(mut self) -> Self {
        self.envelope.when = None;
        self
    }

    /// Lets it be delivered while a barrier is up. A full backlog does not refuse it either.
    pub fn pass_barriers(mut self) -> Self {
        self.envelope.header = self.envelope.header.with(Flag::PassesBarriers);
        self
    }

    /// Replaces the pending message that has the same key, if there is one.
    ///
    /// An immediate message takes over the place in line of the immediate one that it replaces, so
    /// constant requests cannot put it off for ever. A delay starts anew, which debounces.
    pub fn key(mut self, key: u64) -> Self {
        self.envelope.key = Some(key);
        self
    }

    /// Sends the message.
    ///
    /// # Errors
    /// If the loop is closed or its backlog is full. The message is then dropped here, and one
    /// that it would have replaced stays.
    #[track_caller]
    pub fn send(self) -> Result<(), PostError> {
        let Shared { mailbox, runner, recipient, .. } = &*self.handler.shared;

        mailbox.file(runner, self.envelope, self.message, |address| {
            delivery::<M, _>(*recipient, move |mailbox| mailbox.take_filed(address))
        })
    }
}

impl<M: Send> fmt::Debug for MessageBuilder<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageBuilder")
            .field("when", &self.envelope.when)
            .field("key", &self.envelope.key)
            .finish_non_exhaustive()
    }
}

//! One attempt at one message.

use std::ops::Deref;
use std::time::Duration;
use std::{fmt, mem, thread};

use crate::attempts::Outcome;
use crate::engine::{Claimed, Sql, short_reason};
use crate::error::HandlerError;
use crate::message::Record;
use crate::options::CENTURY;
use crate::pending::Pending;

/// A message in your hands. It dereferences to its [`Record`].
///
/// The messages behind it wait until you settle it, with [`ack`](Self::ack), [`fail`](Self::fail),
/// [`retry_after`](Self::retry_after) or [`dead_letter`](Self::dead_letter). Dropping it fails it.
#[must_use = "a delivery that is dropped counts as a failed attempt"]
pub struct Delivery {
    claimed: Claimed,
    writes: Vec<Sql>,
}

impl Delivery {
    pub(crate) fn new(claimed: Claimed) -> Self {
        Self { claimed, writes: Vec::new() }
    }

    /// Which attempt at the message this is, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.claimed.attempt
    }

    /// Adds statements that commit together with the acknowledgement, or not at all: they take
    /// effect exactly once. If they fail, so does the attempt. They run as in
    /// [`Store::sql`](crate::Store::sql).
    ///
    /// On NATS, and under at-most-once delivery, the acknowledgement is then refused.
    ///
    /// ```
    /// # use message_loop_durable::{Message, Store};
    /// # let store = Store::in_memory().wait()?;
    /// # let topic = store.topic("orders").wait()?;
    /// # topic.send(Message::new("a kettle")).wait()?;
    /// # let group = topic.group("billing").wait()?;
    /// store.sql(|db| Ok(db.execute_batch("CREATE TABLE billed (item BLOB)")?)).wait()?;
    ///
    /// for mut delivery in group.pull(1, std::time::Duration::ZERO).wait()? {
    ///     let item = delivery.message.body.clone();
    ///     delivery.write_with_ack(move |db| {
    ///         db.execute("INSERT INTO billed VALUES (?)", [item])?;
    ///         Ok(())
    ///     });
    ///     delivery.ack().wait()?;
    /// }
    /// # Ok::<(), message_loop_durable::Error>(())
    /// ```
    pub fn write_with_ack(
        &mut self,
        statements: impl FnOnce(&rusqlite::Connection) -> Result<(), HandlerError> + Send + 'static,
    ) {
        self.writes.push(Box::new(statements));
    }

    /// Tells the store that the group is done with the message.
    pub fn ack(mut self) -> Pending<()> {
        self.claimed.settle(Outcome::Ack, mem::take(&mut self.writes))
    }

    /// Has the message tried again after its back-off. After the last attempt it becomes a dead
    /// letter, which keeps the first 1,024 bytes of the reason.
    pub fn fail(mut self, reason: impl fmt::Display) -> Pending<()> {
        self.end(Outcome::Fail(short_reason(reason)))
    }

    /// Has the message delivered again after `delay`, and does not count this attempt.
    pub fn retry_after(mut self, delay: Duration) -> Pending<()> {
        self.end(Outcome::RetryAfter(delay.min(CENTURY)))
    }

    /// Makes the message a dead letter now, however many attempts it has left.
    pub fn dead_letter(mut self, reason: impl fmt::Display) -> Pending<()> {
        self.end(Outcome::DeadLetter(short_reason(reason)))
    }

    /// Settles the message without acknowledging it.
    pub(crate) fn end(&mut self, outcome: Outcome) -> Pending<()> {
        if let Some(reason) = outcome.reason() {
            let (offset, attempt) = (self.offset, self.attempt());
            tracing::warn!(offset, attempt, reason, "an attempt at a message failed");
        }
        self.claimed.settle(outcome, Vec::new())
    }
}

impl Deref for Delivery {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.claimed.record
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if self.claimed.lease.is_some() {
            drop(self.end(if thread::panicking() {
                Outcome::Panic("it was dropped in a panic".to_owned())
            } else {
                Outcome::Fail("it was dropped without being acknowledged".to_owned())
            }));
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("record", &self.claimed.record)
            .field("attempt", &self.attempt())
            .finish()
    }
}

/// An error with which a [`consume`](crate::Group::consume) handler says what is to become of its
/// message. Any other error has it retried after its back-off.
///
/// ```
/// # use message_loop_durable::{Delivery, HandlerError, Verdict};
/// async fn handle(delivery: &mut Delivery) -> Result<(), HandlerError> {
///     let Ok(text) = str::from_utf8(&delivery.message.body) else {
///         return Err(Verdict::DeadLetter("it is not text".to_owned()).into());
///     };
///     println!("{text}");
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// As [`Delivery::dead_letter`], with this reason.
    DeadLetter(String),
    /// As [`Delivery::retry_after`].
    RetryAfter(Duration),
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DeadLetter(reason) => write!(f, "the message is to be a dead letter: {reason}"),
            Self::RetryAfter(delay) => write!(f, "the message is to be retried after {delay:?}"),
        }
    }
}

impl std::error::Error for Verdict {}

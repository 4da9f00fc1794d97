//! One attempt at one message.

use std::ops::Deref;
use std::{fmt, mem};

use crate::engine::{Claimed, Outcome, Sql, short_reason};
use crate::error::HandlerError;
use crate::message::Record;
use crate::pending::Pending;

/// A message in your hands. It dereferences to its [`Record`].
///
/// Its queue waits until you [`ack`](Self::ack) or [`fail`](Self::fail) it. Dropping it fails it.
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
        self.claimed.settle(Outcome::Ack(mem::take(&mut self.writes)))
    }

    /// Has the message tried again after its back-off. After the last attempt it becomes a dead
    /// letter, which keeps the first 1,024 bytes of the reason.
    pub fn fail(mut self, reason: impl fmt::Display) -> Pending<()> {
        self.claimed.settle(Outcome::Fail(short_reason(reason)))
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
            let reason = "it was dropped without being acknowledged";
            drop(self.claimed.settle(Outcome::Fail(reason.to_owned())));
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

//! Receiving as a member of a consumer group.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::delivery::Delivery;
use crate::engine::{Claimed, GroupEngine, Trimming};
use crate::error::{ErrorKind, ensure};
use crate::message::DeadLetter;
use crate::options::CENTURY;
use crate::pending::Pending;

/// A member of a consumer group. Cheap to clone.
///
/// Each group sees every message of its topic. Its members, in any thread or process, share the
/// work: a message goes to whoever asks, once those before it in the group's
/// [`Order`](crate::Order) have been acknowledged or have become dead letters.
#[derive(Clone)]
pub struct Group {
    name: Arc<str>,
    engine: Arc<dyn GroupEngine>,
    pub(crate) time_limit: Option<Duration>,
    _trimming: Trimming,
}

impl Group {
    pub(crate) fn new(
        name: String,
        engine: Arc<dyn GroupEngine>,
        time_limit: Option<Duration>,
        trimming: Trimming,
    ) -> Self {
        Self { name: name.into(), engine, time_limit, _trimming: trimming }
    }

    /// Takes up to `max` messages, none of which waits for another. It answers as soon as it has
    /// any, or with none once `wait` has passed and it has looked through the backlog.
    ///
    /// A message that was in flight when its consumer died comes alone: only once this store's
    /// other deliveries of the group are settled, and with no more until it is settled too. A store
    /// hands out one such message at a time, whatever their groups.
    pub fn pull(&self, max: usize, wait: Duration) -> Pending<Vec<Delivery>> {
        self.claim(max, wait).map(|claims| claims.into_iter().map(Delivery::new).collect())
    }

    /// Pulls messages that are released, and not failed, if they are dropped.
    pub(crate) fn claim(&self, max: usize, wait: Duration) -> Pending<Vec<Claimed>> {
        Pending::checked(|| {
            ensure(max > 0, ErrorKind::Invalid, "receiving needs room for at least one message")?;
            Ok(self.engine.clone().pull(max, wait.min(CENTURY)))
        })
    }

    /// Counts the messages that the group has yet to finish: waiting, in flight or backing off.
    pub fn backlog(&self) -> Pending<u64> {
        self.engine.clone().backlog()
    }

    /// Ends the back-offs and the [`retry_after`](Delivery::retry_after) delays of all the group's
    /// messages. Call it when the cause of their failure is gone, as when the network is back.
    pub fn retry_now(&self) -> Pending<()> {
        self.engine.clone().retry_now()
    }

    /// Empties the group's backlog, as if it had acknowledged it all. Other groups and dead letters
    /// are not affected. SQLite spares the messages in flight; NATS refuses to settle them.
    pub fn purge(&self) -> Pending<()> {
        self.engine.clone().purge()
    }

    /// Returns the group's first `max` dead letters whose number is at least `from_number`.
    /// Retention never drops a dead letter.
    pub fn dead_letters(&self, from_number: u64, max: usize) -> Pending<Vec<DeadLetter>> {
        self.engine.clone().dead_letters(from_number, max)
    }

    /// Moves a dead letter to the back of its queue, with a new offset and fresh attempts. Only
    /// this group sees it again, and it is no longer urgent.
    pub fn replay_dead_letter(&self, number: u64) -> Pending<()> {
        self.engine.clone().remove_dead_letter(number, true)
    }

    /// Deletes a dead letter.
    pub fn discard_dead_letter(&self, number: u64) -> Pending<()> {
        self.engine.clone().remove_dead_letter(number, false)
    }

    /// Deletes the group, for all its members, with its dead letters. Retention no longer waits
    /// for it.
    pub fn delete(self) -> Pending<()> {
        self.engine.delete()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.name).finish()
    }
}

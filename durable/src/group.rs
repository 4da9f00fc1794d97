//! Receiving as a member of a consumer group.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::delivery::Delivery;
use crate::engine::{Claimed, GroupEngine};
use crate::error::{ErrorKind, ensure};
use crate::message::DeadLetter;
use crate::options::CENTURY;
use crate::pending::Pending;
use crate::trimmer::Trimmer;

/// A member of a consumer group. Cheap to clone.
///
/// Each group sees every message of its topic. Its members, in any thread or process, share the
/// queues: a queue's next message goes to whoever asks, once the one before it has been
/// acknowledged or has become a dead letter.
#[derive(Clone)]
pub struct Group {
    name: Arc<str>,
    engine: Arc<dyn GroupEngine>,
    trimmer: Arc<Trimmer>,
}

impl Group {
    pub(crate) fn new(name: String, engine: Arc<dyn GroupEngine>, trimmer: Arc<Trimmer>) -> Self {
        Self { name: name.into(), engine, trimmer }
    }

    /// Takes up to `max` messages, each from a different queue. It answers as soon as it has any,
    /// or with none once `wait` has passed and it has looked through the backlog.
    pub fn pull(&self, max: usize, wait: Duration) -> Pending<Vec<Delivery>> {
        self.claim(max, wait).map(|claims| claims.into_iter().map(Delivery::new).collect())
    }

    /// Pulls messages that are released, and not failed, if they are dropped.
    pub(crate) fn claim(&self, max: usize, wait: Duration) -> Pending<Vec<Claimed>> {
        Pending::checked(|| {
            ensure(max > 0, ErrorKind::Invalid, "receiving needs room for at least one message")?;
            self.trimmer.trim_if_due();
            Ok(self.engine.clone().pull(max, wait.min(CENTURY)))
        })
    }

    /// Counts the messages that the group has yet to finish: waiting, in flight or backing off.
    pub fn backlog(&self) -> Pending<u64> {
        self.engine.clone().backlog()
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

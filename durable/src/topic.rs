//! Sending to a topic, and reading it back.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::engine::{TopicEngine, Unconfirmed};
use crate::group::Group;
use crate::message::{Message, Receipt, Record, key_hash};
use crate::options::{Access, GroupOptions, check_name};
use crate::pending::Pending;
use crate::trimmer::Trimmer;

/// A named log of messages, divided into ordered queues. Cheap to clone.
#[derive(Clone)]
pub struct Topic(Arc<Shared>);

struct Shared {
    name: String,
    engine: Arc<dyn TopicEngine>,
    unconfirmed: Unconfirmed,
    trimmer: Arc<Trimmer>,
    /// Deals messages without a key to the queues.
    turn: AtomicU32,
}

impl Topic {
    pub(crate) fn new(
        name: String,
        engine: Arc<dyn TopicEngine>,
        unconfirmed: Unconfirmed,
    ) -> Self {
        // Short-lived producers would otherwise all fill the first queue.
        let turn = AtomicU32::new(RandomState::new().hash_one(()) as u32 / 2);
        let trimmer = Arc::new(Trimmer::new(engine.clone()));
        Self(Arc::new(Shared { name, engine, unconfirmed, trimmer, turn }))
    }

    /// The number of queues that the topic was made with.
    pub fn queues(&self) -> u32 {
        self.0.engine.queues()
    }

    /// Stores a message. The receipt comes once it is safe, and no consumer need exist.
    ///
    /// Messages are stored in the order of the calls. Sends that overlap share one write to the
    /// disk, so for speed start many before you wait for the first.
    pub fn send(&self, message: Message) -> Pending<Receipt> {
        Pending::checked(|| {
            let room = self.0.unconfirmed.reserve(message.checked_size()?)?;
            let pick = match &message.key {
                Some(key) => key_hash(key),
                None => self.0.turn.fetch_add(1, Ordering::Relaxed),
            };
            self.0.trimmer.trim_if_due();
            Ok(self.0.engine.send(message, pick % self.queues(), room))
        })
    }

    /// Returns the first `max` messages that retention has kept at or after an offset, whether
    /// acknowledged or not. No group is affected.
    pub fn read(&self, from_offset: u64, max: usize) -> Pending<Vec<Record>> {
        self.0.engine.read(from_offset, max)
    }

    /// Joins a consumer group with the default options, making it if need be. A name is any text
    /// of 1 to 64 bytes.
    pub fn group(&self, name: &str) -> Pending<Group> {
        self.group_with(name, GroupOptions::new())
    }

    /// Joins a consumer group, making it if need be.
    pub fn group_with(&self, name: &str, options: GroupOptions) -> Pending<Group> {
        Pending::checked(|| {
            check_name(name)?;
            options.check()?;
            let joined = self.0.engine.group(name, options);
            let (name, trimmer) = (name.to_owned(), self.0.trimmer.clone());
            Ok(joined.map(move |engine| Group::new(name, engine, trimmer)))
        })
    }

    /// What the topic allows at present.
    pub fn access(&self) -> Pending<Access> {
        self.0.engine.access()
    }

    /// Changes what the topic allows.
    pub fn set_access(&self, access: Access) -> Pending<()> {
        self.0.engine.set_access(access)
    }

    /// Applies the topic's [`Retention`](crate::Retention) now. A topic that is in use does this
    /// by itself every ten seconds.
    pub fn trim(&self) -> Pending<()> {
        self.0.engine.trim()
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.0.name).finish()
    }
}

//! Sending to a topic, and reading it back.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use crate::engine::{TopicEngine, Trimming};
use crate::error::Error;
use crate::group::Group;
use crate::isolation::InFlight;
use crate::message::{Message, Receipt, Record, key_hash};
use crate::options::{Access, GroupOptions, check_name};
use crate::pending::Pending;
use crate::room::Unconfirmed;

/// A named log of messages, divided into ordered queues. Cheap to clone.
#[derive(Clone)]
pub struct Topic(Arc<Shared>);

struct Shared {
    name: String,
    engine: Arc<dyn TopicEngine>,
    unconfirmed: Unconfirmed,
    in_flight: InFlight,
    trimming: Trimming,
    /// Deals messages without a key to the queues.
    turn: AtomicU32,
}

impl Topic {
    pub(crate) fn new(
        name: String,
        engine: Arc<dyn TopicEngine>,
        unconfirmed: Unconfirmed,
        in_flight: InFlight,
    ) -> Self {
        // Short-lived producers would otherwise all fill the first queue.
        let turn = AtomicU32::new(RandomState::new().hash_one(()) as u32 / 2);
        let trimming = Arc::new(Mutex::new(engine.keep_trimming()));
        Self(Arc::new(Shared { name, engine, unconfirmed, in_flight, trimming, turn }))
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
            let queue = self.queue_for(&message);
            Ok(self.0.engine.send(message, queue, room))
        })
    }

    /// Like [`send`](Self::send), but where that is refused as [`Busy`](crate::ErrorKind::Busy),
    /// this waits its turn. Dropping the result while it waits withdraws the message.
    pub fn send_when_room(&self, message: Message) -> Pending<Receipt> {
        Pending::checked(|| {
            let (size, queue) = (message.checked_size()?, self.queue_for(&message));
            let engine = self.0.engine.clone();
            Ok(self.0.unconfirmed.when_room(size, move |room| engine.send(message, queue, room)))
        })
    }

    /// Stores a message as part of the transaction that is open on `db`, so that it is sent if and
    /// only if your own writes commit. The receipt means nothing until then. NATS refuses.
    ///
    /// `db` is the connection given by [`Store::sql`](crate::Store::sql) or
    /// [`Delivery::write_with_ack`](crate::Delivery::write_with_ack), or one of your own to the
    /// store's file. The message is then as durable as that connection's commits.
    ///
    /// ```
    /// # use message_loop_durable::{Message, Store};
    /// # let store = Store::in_memory().wait()?;
    /// # store.sql(|db| Ok(db.execute_batch("CREATE TABLE orders (item TEXT)")?)).wait()?;
    /// let placed = store.topic("placed").wait()?;
    /// store.sql(move |db| {
    ///     db.execute("INSERT INTO orders VALUES ('a kettle')", [])?;
    ///     placed.send_in(db, Message::new(db.last_insert_rowid().to_string()))?;
    ///     Ok(())
    /// }).wait()?;
    /// # Ok::<(), message_loop_durable::Error>(())
    /// ```
    pub fn send_in(&self, db: &rusqlite::Connection, message: Message) -> Result<Receipt, Error> {
        message.checked_size()?;
        self.0.engine.send_in(db, &message, self.queue_for(&message))
    }

    fn queue_for(&self, message: &Message) -> u32 {
        let pick = match &message.key {
            Some(key) => key_hash(key),
            None => self.0.turn.fetch_add(1, Ordering::Relaxed),
        };
        pick % self.queues()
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
            let joined =
                self.0.engine.group(name, options, self.0.in_flight.of(&self.0.name, name));
            let (name, trimming) = (name.to_owned(), self.0.trimming.clone());
            Ok(joined.map(move |engine| Group::new(name, engine, options.time_limit, trimming)))
        })
    }

    /// Like [`Group::delete`], without joining the group first.
    pub fn delete_group(&self, name: &str) -> Pending<()> {
        Pending::checked(|| check_name(name).map(|()| self.0.engine.delete_group(name)))
    }

    /// Drops the topic's messages, whether acknowledged, waiting or delayed. Its groups and their
    /// dead letters stay. Messages in flight fare as in [`Group::purge`].
    pub fn purge(&self) -> Pending<()> {
        self.0.engine.purge()
    }

    /// What the topic allows at present.
    pub fn access(&self) -> Pending<Access> {
        self.0.engine.access()
    }

    /// Changes what the topic allows.
    pub fn set_access(&self, access: Access) -> Pending<()> {
        self.0.engine.set_access(access)
    }

    /// Applies the topic's [`Retention`](crate::Retention) now. An open topic does this by itself,
    /// at least every ten seconds.
    pub fn trim(&self) -> Pending<()> {
        self.0.engine.trim()
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.0.name).finish()
    }
}

//! What each engine provides. No method blocks: the work happens on the store's own thread.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::attempts::Outcome;
use crate::error::{Error, ErrorKind, HandlerError, Result, ensure};
use crate::isolation::{Isolation, Permit};
use crate::message::{DeadLetter, Message, Receipt, Record};
use crate::options::{Access, GroupOptions, TopicOptions};
use crate::pending::{ON_STORE_THREAD, Pending};
use crate::room::Room;
use crate::status::TopicStatus;

/// A user's own statements, to run inside the store's transaction.
pub(crate) type Sql =
    Box<dyn FnOnce(&rusqlite::Connection) -> std::result::Result<(), HandlerError> + Send>;

/// Starts a store's thread. There, `open` returns the engine and the loop that serves it.
pub(crate) fn spawn_store<E: StoreEngine + 'static, Serve: FnOnce()>(
    open: impl FnOnce() -> Result<(E, Serve)> + Send + 'static,
) -> Pending<Arc<dyn StoreEngine>> {
    let (reply, opened) = Pending::channel();
    let thread = thread::Builder::new().name("durable-store".to_owned()).spawn(move || {
        ON_STORE_THREAD.set(true);
        match open() {
            Ok((engine, serve)) => {
                drop(reply.send(Ok(Arc::new(engine) as _)));
                serve();
            }
            Err(error) => drop(reply.send(Err(error))),
        }
    });
    match thread {
        Ok(_) => opened,
        Err(error) => Pending::ready(Err(Error::new(ErrorKind::Engine, error))),
    }
}

pub(crate) trait StoreEngine: Send + Sync {
    /// Makes or opens a topic. With no options, one that exists keeps its own.
    fn topic(&self, name: &str, options: Option<TopicOptions>) -> Pending<Arc<dyn TopicEngine>>;
    fn delete_topic(&self, name: &str) -> Pending<()>;
    /// Lists the topics and their groups, in any order.
    fn status(&self) -> Pending<Vec<TopicStatus>>;
    fn sql(&self, sql: Sql) -> Pending<()>;
    fn backup(&self, to: PathBuf) -> Pending<()>;
    fn close(&self) -> Pending<()>;
}

pub(crate) trait TopicEngine: Send + Sync {
    fn queues(&self) -> u32;
    fn send(&self, message: Message, queue: u32, room: Room) -> Pending<Receipt>;
    /// The one method that works on the caller's thread, where the connection is.
    fn send_in(&self, db: &rusqlite::Connection, message: &Message, queue: u32) -> Result<Receipt>;
    fn read(&self, from: u64, max: usize) -> Pending<Vec<Record>>;
    fn access(&self) -> Pending<Access>;
    fn set_access(&self, access: Access) -> Pending<()>;
    fn trim(&self) -> Pending<()>;
    /// Trims now and at every interval, and logs failures, until the result is dropped.
    fn keep_trimming(&self) -> Pending<()>;
    fn purge(&self) -> Pending<()>;
    fn group(
        &self,
        name: &str,
        options: GroupOptions,
        isolation: Isolation,
    ) -> Pending<Arc<dyn GroupEngine>>;
    fn delete_group(&self, name: &str) -> Pending<()>;
}

/// Keeps a topic's retention running while the topic or one of its groups has a handle.
pub(crate) type Trimming = Arc<Mutex<Pending<()>>>;

pub(crate) trait GroupEngine: Send + Sync {
    fn pull(self: Arc<Self>, max: usize, wait: Duration) -> Pending<Vec<Claimed>>;
    fn backlog(self: Arc<Self>) -> Pending<u64>;
    fn retry_now(self: Arc<Self>) -> Pending<()>;
    fn purge(self: Arc<Self>) -> Pending<()>;
    fn dead_letters(self: Arc<Self>, from: u64, max: usize) -> Pending<Vec<DeadLetter>>;
    /// Removes a dead letter, after queueing it again for this group if `replay`.
    fn remove_dead_letter(self: Arc<Self>, number: u64, replay: bool) -> Pending<()>;
    fn delete(self: Arc<Self>) -> Pending<()>;
}

/// The exclusive right to a message, which lasts until it is settled or this process dies.
pub(crate) trait Lease: Send + Sync {
    /// Only an acknowledgement comes with writes, which commit together with it.
    ///
    /// The permit is kept until no other message can start before the outcome is stored. Otherwise
    /// that one's crash would be blamed on this one. The pulls that this wakes must find it gone.
    fn settle(self: Box<Self>, outcome: Outcome, writes: Vec<Sql>, permit: Permit) -> Pending<()>;
}

/// Cuts the reason for a failure down to what a dead letter keeps.
pub(crate) fn short_reason(reason: impl ToString) -> String {
    let mut reason = reason.to_string();
    reason.truncate(reason.floor_char_boundary(Message::MAX_TEXT));
    reason
}

/// A message that this process holds. Dropping it releases the message.
pub(crate) struct Claimed {
    pub record: Record,
    pub attempt: u32,
    /// `None` once the message is settled, which under at-most-once delivery it already is.
    pub lease: Option<(Box<dyn Lease>, Permit)>,
}

impl Claimed {
    pub fn settle(&mut self, outcome: Outcome, writes: Vec<Sql>) -> Pending<()> {
        match self.lease.take() {
            Some((lease, permit)) => lease.settle(outcome, writes, permit),
            None => Pending::ready(ensure(
                writes.is_empty()
                    && !matches!(outcome, Outcome::DeadLetter(_) | Outcome::RetryAfter(_)),
                ErrorKind::Unsupported,
                "at-most-once delivery finished the message before handing it over, so it cannot \
                 be retried, become a dead letter or commit writes",
            )),
        }
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        if self.lease.is_some() {
            drop(self.settle(Outcome::Release, Vec::new()));
        }
    }
}

//! What each engine provides. No method blocks: the work happens on the store's own thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use crate::error::{Error, ErrorKind, HandlerError, Result, ensure};
use crate::message::{DeadLetter, Message, Receipt, Record};
use crate::options::{Access, GroupOptions, TopicOptions};
use crate::pending::{ON_STORE_THREAD, Pending};

/// The reason given for a message whose last holder died.
pub(crate) const LEASE_RAN_OUT: &str = "its lease ran out, so its consumer died or was cut off";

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
    fn sql(&self, sql: Sql) -> Pending<()>;
    fn close(&self) -> Pending<()>;
}

pub(crate) trait TopicEngine: Send + Sync {
    fn queues(&self) -> u32;
    fn send(&self, message: Message, queue: u32, room: Room) -> Pending<Receipt>;
    fn read(&self, from: u64, max: usize) -> Pending<Vec<Record>>;
    fn access(&self) -> Pending<Access>;
    fn set_access(&self, access: Access) -> Pending<()>;
    fn trim(&self) -> Pending<()>;
    fn group(&self, name: &str, options: GroupOptions) -> Pending<Arc<dyn GroupEngine>>;
}

pub(crate) trait GroupEngine: Send + Sync {
    fn pull(self: Arc<Self>, max: usize, wait: Duration) -> Pending<Vec<Claimed>>;
    fn backlog(self: Arc<Self>) -> Pending<u64>;
    fn dead_letters(self: Arc<Self>, from: u64, max: usize) -> Pending<Vec<DeadLetter>>;
    /// Removes a dead letter, after queueing it again for this group if `replay`.
    fn remove_dead_letter(self: Arc<Self>, number: u64, replay: bool) -> Pending<()>;
    fn delete(self: Arc<Self>) -> Pending<()>;
}

/// The exclusive right to the first message of a queue. The engine renews it while it exists.
pub(crate) trait Lease: Send + Sync {
    fn settle(self: Box<Self>, outcome: Outcome) -> Pending<()>;
}

/// How an attempt ended.
pub(crate) enum Outcome {
    /// Done. The statements commit together with the acknowledgement.
    Ack(Vec<Sql>),
    /// Failed for this reason: retry, or make a dead letter.
    Fail(String),
    /// Nobody saw the message, so it is available again at once.
    Release,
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
    pub lease: Option<Box<dyn Lease>>,
}

impl Claimed {
    pub fn settle(&mut self, outcome: Outcome) -> Pending<()> {
        match self.lease.take() {
            Some(lease) => lease.settle(outcome),
            None => Pending::ready(ensure(
                !matches!(outcome, Outcome::Ack(writes) if !writes.is_empty()),
                ErrorKind::Unsupported,
                "at-most-once delivery has no acknowledgement for writes to commit with",
            )),
        }
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            drop(lease.settle(Outcome::Release));
        }
    }
}

/// Counts the memory held by a store's unconfirmed sends.
#[derive(Clone, Default)]
pub(crate) struct Unconfirmed(Arc<AtomicUsize>);

/// One send's share of [`Unconfirmed`]. The engine drops it before it answers.
pub(crate) struct Room {
    total: Unconfirmed,
    bytes: usize,
}

impl Unconfirmed {
    const LIMIT: usize = 256 << 20;
    const BOOKKEEPING: usize = 256;

    pub fn reserve(&self, message_size: usize) -> Result<Room> {
        let bytes = message_size + Self::BOOKKEEPING;
        let before = self.0.fetch_add(bytes, Ordering::Relaxed);
        let room = Room { total: self.clone(), bytes };
        ensure(
            before + bytes <= Self::LIMIT,
            ErrorKind::Busy,
            "256 MiB of sends await confirmation; wait for some before sending more",
        )?;
        Ok(room)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.total.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

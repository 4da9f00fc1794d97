//! A topic: making it, deleting it, and its operations.

use std::sync::Arc;
use std::time::Instant;

use rusqlite::Connection;

use super::claim::Member;
use super::error::sql_error;
use super::job::{Jobs, Kind, Step};
use super::lanes::Lanes;
use super::log::Log;
use super::query::{Query, millis, period, wall_clock};
use super::tx::{SMALL_CHUNK, Tx};
use super::{member, retention, users_sql};
use crate::engine::{GroupEngine, TopicEngine};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::isolation::Isolation;
use crate::message::{Message, Receipt, Record};
use crate::options::{Access, GroupOptions, TopicOptions, trim_interval};
use crate::pending::Pending;
use crate::room::Room;

const FIND: &str = "SELECT id, queues FROM ml_topics WHERE name = ?";

pub(super) struct SqliteTopic {
    jobs: Jobs,
    /// The id of the store, by which a user's connection is recognised.
    store: i64,
    id: i64,
    queues: u32,
}

impl SqliteTopic {
    pub fn open(tx: &Tx, jobs: Jobs, name: &str, options: Option<TopicOptions>) -> Result<Self> {
        let existing: Option<(i64, u32)> = tx.first(FIND, [name])?;
        if existing.is_none() || options.is_some() {
            configure(tx, name, options.unwrap_or_default(), existing)?;
        }
        let (id, queues) = tx.one(FIND, [name])?;
        Ok(Self { jobs, store: tx.number("SELECT id FROM ml_store", [])?, id, queues })
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Tx, Log) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let topic = self.id;
        self.jobs.run(Some(topic), move |tx| work(tx, tx.log(topic)?))
    }
}

fn configure(
    tx: &Tx,
    name: &str,
    options: TopicOptions,
    existing: Option<(i64, u32)>,
) -> Result<()> {
    let is_single = options.replicas.unwrap_or(1) == 1;
    ensure(is_single, ErrorKind::Unsupported, "SQLite keeps one copy; replicas need NATS")?;
    let id = match existing {
        Some((id, queues)) => options.check_queues(queues).map(|()| id)?,
        None => {
            tx.number("UPDATE ml_store SET last_topic = last_topic + 1 RETURNING last_topic", [])?
        }
    };
    let (keep, drops_unacknowledged) = options.retention.parts();
    tx.run(
        "INSERT INTO ml_topics (id, name, queues, keep, drops_unacknowledged, duplicate_window)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6)
         ON CONFLICT DO UPDATE SET keep = ?4, drops_unacknowledged = ?5, duplicate_window = ?6",
        (id, name, options.queues, millis(keep), drops_unacknowledged, millis(options.window())),
    )
    .map(drop)
}

/// Takes one step of deleting a topic. The first removes all but its messages, which frees the name
/// and ends its handles. The later ones know it by its id, `removed`, as the name may be another's.
pub(super) fn delete(tx: &Tx, name: &str, removed: i64) -> Result<Step<()>> {
    if removed != 0 {
        return drop_messages(tx, removed);
    }
    let (topic,) = tx.first(FIND, [name])?.ok_or_else(Error::no_topic)?;
    Lanes::of_topic(tx, topic)?.into_iter().try_for_each(|lanes| lanes.delete(tx))?;
    tx.run("DELETE FROM ml_delayed WHERE topic = ?", [topic])?;
    tx.run("DELETE FROM ml_ids WHERE topic = ?", [topic])?;
    tx.run("DELETE FROM ml_topics WHERE id = ?", [topic])?;
    drop_messages(tx, topic)
}

/// Takes one step of dropping a removed topic's messages. The cursor is its id.
fn drop_messages(tx: &Tx, topic: i64) -> Result<Step<()>> {
    Ok(match retention::purge(tx, topic, 0, i64::MAX)? {
        Step::Continue(_) => Step::Continue(topic),
        step => step,
    })
}

/// Starts dropping the messages that have no topic, because a deletion was cut short.
pub(super) fn resume_deletions(db: &Connection, jobs: &Jobs) -> Result<()> {
    let mut after = 0;
    let next = "SELECT topic, topic IN (SELECT id FROM ml_topics) FROM ml_messages WHERE topic > ?
                ORDER BY topic LIMIT 1";
    while let Some((topic, exists)) = db.first::<(i64, bool)>(next, [after])? {
        if !exists {
            let step = move |tx: &Tx, _| drop_messages(tx, topic);
            drop(jobs.run_in_steps(Kind::Ordinary, Some(topic), step));
        }
        after = topic;
    }
    Ok(())
}

impl TopicEngine for SqliteTopic {
    fn queues(&self) -> u32 {
        self.queues
    }

    fn send(&self, message: Message, queue: u32, room: Room) -> Pending<Receipt> {
        let topic = self.id;
        self.jobs.run_in_steps(Kind::Send, Some(topic), move |tx, _| {
            let _kept_until_the_answer = &room;
            tx.send(topic, &message, queue).map(Step::Done)
        })
    }

    fn send_in(&self, db: &Connection, message: &Message, queue: u32) -> Result<Receipt> {
        let text = "`send_in` needs a transaction to commit with; begin one, or use `send`";
        ensure(!db.is_autocommit(), ErrorKind::Invalid, text)?;
        users_sql::run_ours(db, || {
            let text = "`send_in` needs a connection to this topic's own store";
            // A write comes first. SQLite waits for the write lock only in a transaction that has
            // not read yet.
            let touch = db.prepare_cached("UPDATE ml_store SET id = id WHERE id = ?");
            let mut touch = touch.map_err(|_| Error::new(ErrorKind::Invalid, text))?;
            let touched = touch.execute([self.store]).map_err(sql_error)?;
            ensure(touched == 1, ErrorKind::Invalid, text)?;
            Log::open(db, self.id, wall_clock(), SMALL_CHUNK)?.send(db, message, queue)
        })
    }

    fn read(&self, from: u64, max: usize) -> Pending<Vec<Record>> {
        self.run(move |tx, log| log.read(tx, from, max))
    }

    fn access(&self) -> Pending<Access> {
        self.run(|_, log| Ok(log.access))
    }

    fn set_access(&self, access: Access) -> Pending<()> {
        let change = (access.name(), self.id);
        self.run(move |tx, _| {
            tx.run("UPDATE ml_topics SET access = ? WHERE id = ?", change).map(drop)
        })
    }

    fn trim(&self) -> Pending<()> {
        let topic = self.id;
        self.jobs.run_in_steps(Kind::Ordinary, Some(topic), move |tx, after| {
            retention::trim(tx, &tx.log(topic)?, after)
        })
    }

    fn keep_trimming(&self) -> Pending<()> {
        let topic = self.id;
        self.jobs.run_in_steps(Kind::Upkeep, Some(topic), move |tx, after| {
            let log = tx.log(topic)?;
            Ok(match retention::trim(tx, &log, after)? {
                Step::Done(()) => Step::Sleep(Instant::now() + trim_interval(period(log.keep))),
                step => step,
            })
        })
    }

    fn purge(&self) -> Pending<()> {
        let (topic, mut through) = (self.id, 0);
        self.jobs.run_in_steps(Kind::Ordinary, Some(topic), move |tx, after| {
            // What is sent after the first step is kept.
            if after == 0 {
                tx.run("DELETE FROM ml_delayed WHERE topic = ?", [topic])?;
                Lanes::of_topic(tx, topic)?.into_iter().try_for_each(|lanes| lanes.purge(tx))?;
                through = tx.log(topic)?.last_offset;
            }
            retention::purge(tx, topic, after, through)
        })
    }

    fn group(
        &self,
        name: &str,
        options: GroupOptions,
        isolation: Isolation,
    ) -> Pending<Arc<dyn GroupEngine>> {
        let (jobs, topic, queue_count) = (self.jobs.clone(), self.id, self.queues);
        let name = name.to_owned();
        let joined = self.jobs.run(Some(topic), move |tx| member::join(tx, topic, &name, &options));
        joined.map(move |(lanes, order, lease)| {
            let options = options.lease(lease);
            Arc::new(Member { jobs, lanes, queue_count, order, options, isolation }) as _
        })
    }

    fn delete_group(&self, name: &str) -> Pending<()> {
        let name = name.to_owned();
        self.run(move |tx, Log { topic, .. }| {
            let find = "SELECT id FROM ml_groups WHERE topic = ? AND name = ?";
            let (group,) = tx.first(find, (topic, &name))?.ok_or_else(Error::no_group)?;
            Lanes { topic, group }.delete(tx)
        })
    }
}

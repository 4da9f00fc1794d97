//! The SQLite engine. `schema.sql` is the stored format, and `worker.rs` the thread that owns it.
//!
//! Queries say `LIMIT +?`, because SQLite compiles one with a plain `LIMIT ?` anew at each use.

mod file;
mod log;
mod member;
mod queues;
mod renewals;
mod retention;
mod tx;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use self::log::Log;
use self::member::Member;
use self::queues::Queues;
use self::tx::{Tx, clamped, millis};
use self::worker::{Jobs, Kind, Worker};
use crate::engine::{GroupEngine, Room, Sql, StoreEngine, TopicEngine, spawn_store};
use crate::error::{ErrorKind, Result, ensure};
use crate::message::{Message, Receipt, Record};
use crate::options::{Access, GroupOptions, TopicOptions};
use crate::pending::Pending;

/// Opens a file, or with no path a database in memory.
pub(crate) fn open(path: Option<PathBuf>) -> Pending<Arc<dyn StoreEngine>> {
    spawn_store(move || {
        let db = path.map_or_else(file::open_in_memory, |path| file::open(&path))?;
        let worker = Worker::new(Tx::new(db)?);
        let (jobs, inbox) = Jobs::channel();
        Ok((jobs, || worker.serve(inbox)))
    })
}

impl StoreEngine for Jobs {
    fn topic(&self, name: &str, options: Option<TopicOptions>) -> Pending<Arc<dyn TopicEngine>> {
        let (jobs, name) = (self.clone(), name.to_owned());
        self.run(None, move |tx| {
            let (id, queues) = open_topic(tx, &name, options)?;
            Ok(Arc::new(SqliteTopic { jobs, id, queues }) as _)
        })
    }

    fn sql(&self, sql: Sql) -> Pending<()> {
        self.run(None, |tx| tx.run_users_sql(vec![sql]))
    }

    fn close(&self) -> Pending<()> {
        Jobs::close(self)
    }
}

/// Returns the topic's id, and its number of queues.
fn open_topic(tx: &Tx, name: &str, options: Option<TopicOptions>) -> Result<(i64, u32)> {
    let find = "SELECT id, queues FROM ml_topics WHERE name = ?";
    match (tx.first(find, [name])?, options) {
        (Some(topic), None) => return Ok(topic),
        (Some((_, queues)), Some(options)) => options.check_queues(queues)?,
        (None, _) => {}
    }
    let options = options.unwrap_or_default();
    let is_single = options.replicas.unwrap_or(1) == 1;
    ensure(is_single, ErrorKind::Unsupported, "SQLite keeps one copy; replicas need NATS")?;
    let (keep, drops_unacknowledged) = options.retention.parts();
    tx.execute(
        "INSERT INTO ml_topics (name, queues, keep, drops_unacknowledged, duplicate_window)
         VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT DO UPDATE SET keep = ?3, drops_unacknowledged = ?4, duplicate_window = ?5",
        (name, options.queues, millis(keep), drops_unacknowledged, millis(options.window())),
    )?;
    tx.one(find, [name])
}

struct SqliteTopic {
    jobs: Jobs,
    id: i64,
    queues: u32,
}

impl SqliteTopic {
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx, Log) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let topic = self.id;
        self.jobs.run(Some(topic), move |tx| work(tx, Log::of(tx, topic)?))
    }
}

impl TopicEngine for SqliteTopic {
    fn queues(&self) -> u32 {
        self.queues
    }

    fn send(&self, message: Message, queue: u32, room: Room) -> Pending<Receipt> {
        self.run(move |tx, log| {
            let _room = room;
            log.send(tx, &message, queue)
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
            tx.execute("UPDATE ml_topics SET access = ? WHERE id = ?", change).map(drop)
        })
    }

    fn trim(&self) -> Pending<()> {
        let topic = self.id;
        self.jobs.run_in_steps(Kind::Ordinary, Some(topic), move |tx, _| retention::trim(tx, topic))
    }

    fn group(&self, name: &str, mut options: GroupOptions) -> Pending<Arc<dyn GroupEngine>> {
        let (jobs, topic, queue_count) = (self.jobs.clone(), self.id, self.queues);
        let name = name.to_owned();
        self.run(move |tx, log| {
            let find = "SELECT id, lease FROM ml_groups WHERE topic = ? AND name = ?";
            if tx.first::<(i64,)>(find, (topic, &name))?.is_none() {
                let oldest = "SELECT min(offset) FROM ml_messages WHERE topic = ?";
                let (oldest,): (Option<i64>,) = tx.one(oldest, [topic])?;
                let end = log.last_offset + 1;
                let start = clamped(options.start).max(oldest.unwrap_or(end)).min(end);
                tx.execute(
                    "INSERT INTO ml_groups (topic, name, lease, dispatched) VALUES (?, ?, ?, ?)",
                    (topic, &name, millis(options.lease), start - 1),
                )?;
            }
            let (group, lease) = tx.one(find, (topic, &name))?;
            options.lease = Duration::from_millis(lease);
            let queues = Queues { topic, group };
            Ok(Arc::new(Member { jobs, queues, queue_count, options }) as _)
        })
    }
}

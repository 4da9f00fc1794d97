//! The SQLite engine. `schema.sql` is the stored format, and `worker.rs` the thread that owns it.

mod backup;
mod claim;
mod error;
mod ffi;
mod file;
mod format;
mod job;
mod lanes;
mod locks;
mod log;
mod member;
mod presence;
mod query;
mod retention;
mod space;
mod status;
mod topic;
mod tx;
mod users_sql;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::Connection;

use self::job::{Command, Jobs, Kind, Step};
use self::topic::SqliteTopic;
use self::tx::Tx;
use self::worker::Worker;
use crate::engine::{Sql, StoreEngine, TopicEngine, spawn_store};
use crate::options::TopicOptions;
use crate::pending::Pending;
use crate::status::TopicStatus;

pub(crate) enum Location {
    Memory,
    /// If it `is_apps_own`, the file may be a database that holds no store yet.
    File {
        path: PathBuf,
        is_apps_own: bool,
    },
}

pub(crate) fn open(location: Location) -> Pending<Arc<dyn StoreEngine>> {
    spawn_store(move || {
        let tx = match location {
            Location::Memory => {
                let mut db = Connection::open_in_memory().map_err(error::sql_error)?;
                format::prepare(&mut db, false)?;
                Tx::new(db, None)?
            }
            Location::File { path, is_apps_own } => {
                let (db, files) = file::open(&path, is_apps_own)?;
                Tx::new(db, Some(files))?
            }
        };
        let (jobs, inbox) = Jobs::channel();
        topic::resume_deletions(&tx, &jobs)?;
        Ok((jobs, || Worker::new(tx).serve(inbox)))
    })
}

impl StoreEngine for Jobs {
    fn topic(&self, name: &str, options: Option<TopicOptions>) -> Pending<Arc<dyn TopicEngine>> {
        let (jobs, name) = (self.clone(), name.to_owned());
        self.run(None, move |tx| {
            Ok(Arc::new(SqliteTopic::open(tx, jobs.clone(), &name, options)?) as _)
        })
    }

    fn delete_topic(&self, name: &str) -> Pending<()> {
        let name = name.to_owned();
        self.run_in_steps(Kind::Ordinary, None, move |tx, cursor| topic::delete(tx, &name, cursor))
    }

    fn status(&self) -> Pending<Vec<TopicStatus>> {
        self.run(None, status::topics)
    }

    fn sql(&self, sql: Sql) -> Pending<()> {
        let mut sql = Some(sql);
        self.run_in_steps(Kind::UsersSql, None, move |tx, _| match sql.take() {
            Some(sql) => users_sql::run(tx, vec![sql]).map(Step::Done),
            None => Ok(Step::Refused(tx.lost_writes())),
        })
    }

    fn backup(&self, to: PathBuf) -> Pending<()> {
        self.request(|reply| Command::Backup(to, reply))
    }

    fn close(&self) -> Pending<()> {
        self.request(Command::Close)
    }
}

//! The store's connection, and the transaction that is open on it as jobs see it.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::error::{io_error, sql_error};
use super::file::{Files, keep_log_apart};
use super::log::Log;
use super::presence::Presence;
use super::query::{Query, end_of, wall_clock};
use super::space::Space;
use super::users_sql;
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Message, Receipt};

/// How many rows a job handles in one step, so that it holds up no other for long.
const CHUNK: i64 = 4096;
/// The same where there may be little room on the disk.
pub(super) const SMALL_CHUNK: i64 = 16;

pub(super) struct Tx {
    // The connection closes first, so that the files' locks can tell whether it was the last.
    db: Connection,
    /// `None` for a store in memory.
    pub files: Option<Files>,
    pub presence: Presence,
    space: Option<Space>,
    last_token: Cell<i64>,

    /// When the transaction began, in milliseconds since 1970.
    pub now: i64,
    /// Set while the jobs of a transaction that failed so are run again, one by one.
    pub failure: Option<Error>,
    changes_before: u64,
    /// The log that the latest jobs have sent to. A run of sends reads its row once.
    sending: RefCell<Option<Log>>,
}

impl Deref for Tx {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.db
    }
}

impl Tx {
    pub fn new(mut db: Connection, files: Option<Files>) -> Result<Self> {
        db.set_prepared_statement_cache_capacity(128);
        // Otherwise SQLite compiles some statements anew at each use, to suit the values bound.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).map_err(sql_error)?;
        users_sql::guard(&mut db);
        let id = db.number("SELECT random()", [])? & i64::MAX | 1;
        Ok(Self {
            presence: Presence::new(id, files.as_ref().map(Files::database)),
            space: files.as_ref().map(|_| Space::of(&db)).transpose()?,
            db,
            files,
            last_token: Cell::new(0),
            now: 0,
            failure: None,
            changes_before: 0,
            sending: RefCell::new(None),
        })
    }

    /// Begins a transaction. Call [`end`](Self::end) afterwards, whatever happens.
    pub fn begin(&mut self) -> Result<()> {
        self.lock()?;
        self.run("BEGIN IMMEDIATE", [])?;
        (self.now, self.changes_before) = (wall_clock(), self.total_changes());
        self.space.iter_mut().try_for_each(|space| space.begin(&self.db))?;
        // A clock that was put back a year must not add a year to each lease and back-off.
        let latest = self.number("SELECT latest FROM ml_clock", [])?;
        if self.now < latest {
            let shift = "UPDATE ml_heads SET due = max(due - ?, 1) WHERE due > 0";
            self.run(shift, [latest - self.now])?;
            self.due_in(Duration::ZERO)?;
        }
        Ok(())
    }

    /// `has_producer` says whether it may have added messages, or a user's own data.
    pub fn commit(&mut self, has_producer: bool) -> Result<()> {
        if let Some(space) = &mut self.space
            && (has_producer || self.db.total_changes() != self.changes_before)
        {
            space.before_commit(&self.db, has_producer)?;
        }
        self.run("COMMIT", [])?;
        self.files.iter().try_for_each(Files::check_log_in_place)
    }

    /// Undoes whatever was not committed, and lets other processes write.
    pub fn end(&self) {
        self.end_sends();
        if !self.is_autocommit() {
            let _ = self.run("ROLLBACK", []);
        }
        self.files.iter().for_each(|files| files.locks.end_writing());
    }

    fn lock(&self) -> Result<()> {
        self.files.iter().try_for_each(|files| files.locks.begin_writing()).map_err(io_error)?;
        self.check_in_place()
    }

    pub fn check_in_place(&self) -> Result<()> {
        self.files.iter().try_for_each(Files::check_in_place)
    }

    /// Copies the write-ahead log into the database, and returns whether readers let it copy all.
    pub fn merge(&self) -> Result<bool> {
        let merged = self.lock().and_then(|()| self.one("PRAGMA wal_checkpoint(PASSIVE)", []));
        self.end();
        merged.map(|(is_busy, frames, copied): (bool, i64, i64)| !is_busy && frames == copied)
    }

    /// Leaves the files in the best state that this error, which ends all writing, allows.
    pub fn abandon(&self, error: &Error) {
        let _ = keep_log_apart(&self.db, true);
        // What was confirmed may be only in a log that the next open will not find.
        if error.kind() == ErrorKind::Moved
            && let Some(files) = self.files.as_ref().filter(|files| !files.is_log_replaced())
            && files.locks.begin_writing().is_ok()
        {
            let _ = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            self.end();
        }
    }

    /// How many rows a job should handle in this step.
    pub fn chunk(&self) -> i64 {
        if self.failure.is_some() { SMALL_CHUNK } else { CHUNK }
    }

    /// The time at which a lease or a back-off that starts now ends.
    pub fn due_in(&self, period: Duration) -> Result<i64> {
        self.run("UPDATE ml_clock SET latest = ?1 WHERE latest != ?1", [self.now])?;
        Ok(end_of(period, self.now))
    }

    /// Tells a lease from the others of this store.
    pub fn new_token(&self) -> i64 {
        self.last_token.update(|token| token + 1);
        self.last_token.get()
    }

    pub fn log(&self, topic: i64) -> Result<Log> {
        Log::open(self, topic, self.now, self.chunk())
    }

    /// Like [`log`](Self::log), however many delayed messages have fallen due.
    pub fn whole_log(&self, topic: i64) -> Result<Log> {
        Log::open(self, topic, self.now, i64::MAX)
    }

    /// The answer for a user's statements that were rolled back. They cannot be run again.
    pub fn lost_writes(&self) -> Error {
        let text = "the transaction that held the writes was rolled back";
        self.failure.clone().unwrap_or_else(|| Error::new(ErrorKind::Engine, text))
    }

    /// Call [`end_sends`](Self::end_sends) before anything but another send uses the transaction.
    pub fn send(&self, topic: i64, message: &Message, queue: u32) -> Result<Receipt> {
        if let Some(log) = self.sending.borrow_mut().as_mut().filter(|log| log.topic == topic) {
            return log.send(self, message, queue);
        }
        self.sending.borrow_mut().insert(self.log(topic)?).send(self, message, queue)
    }

    pub fn end_sends(&self) {
        self.sending.take();
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        self.files.iter().for_each(|files| files.locks.release());
    }
}

//! Keeps enough of the disk for the store to be drained when the rest is full.
//!
//! Receiving writes too, first to the write-ahead log. The log can be reused only once it has been
//! merged into the database, and a merge that finds no room there never succeeds. So the database
//! gets its room before each commit, and producers must leave some spare in both files.

use rusqlite::Connection;

use super::error::disk_full;
use super::ffi::OpenFile;
use super::query::Query;
use crate::error::Result;
use crate::message::Message;

/// Holds any transaction of a consumer, once it is retried in small steps.
const LOG_RESERVE: i64 = 512 << 10;
const LEAST_RESERVE: i64 = 256 << 10;
const MOST_RESERVE: i64 = 16 << 20;
/// The reserve moves by this much at a time, so that most transactions need not extend the file.
const STEP: i64 = 64 << 10;

pub(super) struct Space {
    page_size: i64,
    /// The bytes of the database that were in use when the transaction began.
    used: i64,
    /// How long the database's file is known to be.
    size: i64,
    /// If the file is shorter than its committed pages, some other program has written them and
    /// may be merging them now. Extending the file could then overwrite what it has merged.
    may_extend: bool,
    /// It is remembered because asking for the log's size makes its next sync slower.
    has_log_reserve: bool,
}

impl Space {
    pub fn of(db: &Connection) -> Result<Self> {
        let page_size = db.number("PRAGMA page_size", [])?;
        Ok(Self { page_size, used: 0, size: 0, may_extend: false, has_log_reserve: false })
    }

    /// Call it under the write lock. It also takes back the reserve, which each merge gives up.
    pub fn begin(&mut self, db: &Connection) -> Result<()> {
        let (total, used) = self.measure(db)?;
        self.size = OpenFile::Database.size(db).unwrap_or(0);
        (self.used, self.may_extend) = (used, self.size >= total);
        if self.may_extend {
            self.reserve(db, used);
        }
        Ok(())
    }

    /// Gets the room that the transaction needs in order to commit, or refuses.
    pub fn before_commit(&mut self, db: &Connection, has_producer: bool) -> Result<()> {
        let (total, used) = self.measure(db)?;
        // The room for one more copy lets the largest of these messages become a dead letter.
        let copy = (used - self.used).min(Message::MAX_BODY as i64);
        let fits = !self.may_extend
            || (!has_producer || used <= self.used || self.reserve(db, used + copy))
                && self.extend(db, total);
        if fits { Ok(()) } else { Err(disk_full()) }
    }

    /// The bytes in all the database's pages, and in those that are not free.
    fn measure(&self, db: &Connection) -> Result<(i64, i64)> {
        let total = db.number("PRAGMA page_count", [])?;
        let used = total - db.number("PRAGMA freelist_count", [])?;
        Ok((total * self.page_size, used * self.page_size))
    }

    /// Tries to get room for this much data, and for what consumers need beside it.
    fn reserve(&mut self, db: &Connection, used: i64) -> bool {
        self.has_log_reserve = self.has_log_reserve || OpenFile::Log.allocate(db, LOG_RESERVE);
        let size = used + (used / 16).clamp(LEAST_RESERVE, MOST_RESERVE);
        self.has_log_reserve && self.extend(db, size - size % STEP)
    }

    fn extend(&mut self, db: &Connection, size: i64) -> bool {
        if size > self.size && OpenFile::Database.allocate(db, size) {
            self.size = size;
        }
        size <= self.size
    }
}

//! A topic's log: appending to it, and reading it.

use std::time::{Duration, SystemTime};

use rusqlite::Row;

use super::file::damaged;
use super::tx::{Tx, clamped};
use crate::error::Result;
use crate::message::{Message, Receipt, Record};
use crate::options::Access;

/// A topic's row.
pub(super) struct Log {
    topic: i64,
    pub access: Access,
    duplicate_window: i64,
    pub last_offset: i64,
    pub last_urgent_offset: i64,
}

/// Reads a row that starts with `urgent, key, label, id, body`.
pub(super) fn message_in(row: &Row<'_>) -> rusqlite::Result<Message> {
    let (urgent, key, label, id, body) = row.try_into()?;
    Ok(Message { body, key, label, id, urgent })
}

/// Reads a row of `urgent, key, label, id, body, offset, queue, stored_at`.
fn record_in(row: &Row<'_>) -> rusqlite::Result<Record> {
    Ok(Record {
        message: message_in(row)?,
        offset: row.get(5)?,
        queue: row.get(6)?,
        stored_at: SystemTime::UNIX_EPOCH + Duration::from_millis(row.get(7)?),
    })
}

impl Log {
    pub fn of(tx: &Tx, topic: i64) -> Result<Self> {
        let (access, duplicate_window, last_offset, last_urgent_offset): (String, _, _, _) = tx
            .one(
                "SELECT access, duplicate_window, last_offset, last_urgent_offset
             FROM ml_topics WHERE id = ?",
                [topic],
            )?;
        let access = Access::named(&access).ok_or_else(|| damaged("a topic has no access"))?;
        Ok(Self { topic, access, duplicate_window, last_offset, last_urgent_offset })
    }

    /// Appends a producer's message, unless its id has been seen.
    pub fn send(self, tx: &Tx, message: &Message, queue: u32) -> Result<Receipt> {
        self.access.check_write()?;
        if let Some(id) = &message.id {
            let seen = "SELECT offset FROM ml_ids WHERE topic = ? AND id = ? AND expires >= ?";
            if let Some((offset,)) = tx.first(seen, (self.topic, id, tx.now))? {
                return Ok(Receipt { offset, duplicate: true });
            }
            tx.execute(
                "REPLACE INTO ml_ids (topic, id, offset, expires) VALUES (?, ?, ?, ?)",
                (self.topic, id, self.last_offset + 1, tx.now + self.duplicate_window),
            )?;
        }
        let offset = self.append(tx, message, queue, None)?;
        Ok(Receipt { offset, duplicate: false })
    }

    pub fn append(
        self,
        tx: &Tx,
        message: &Message,
        queue: u32,
        only_group: Option<i64>,
    ) -> Result<u64> {
        let Message { body, key, label, id, urgent } = message;
        let offset = self.last_offset + 1;
        tx.execute(
            "INSERT INTO ml_messages
                 (topic, offset, queue, stored_at, only_group, urgent, key, label, id, body)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (self.topic, offset, queue, tx.now, only_group, urgent, key, label, id, body),
        )?;
        tx.execute(
            "UPDATE ml_topics SET last_offset = ?, last_urgent_offset = ? WHERE id = ?",
            (offset, if *urgent { offset } else { self.last_urgent_offset }, self.topic),
        )?;
        Ok(offset as u64)
    }

    pub fn read(&self, tx: &Tx, from: u64, max: usize) -> Result<Vec<Record>> {
        self.access.check_read()?;
        tx.rows(
            "SELECT urgent, key, label, id, body, offset, queue, stored_at FROM ml_messages
             WHERE topic = ? AND offset >= ? AND only_group IS NULL ORDER BY offset LIMIT +?",
            (self.topic, clamped(from), clamped(max)),
            record_in,
        )
    }

    pub fn record_at(&self, tx: &Tx, offset: i64) -> Result<Record> {
        let mut found = tx.rows(
            "SELECT urgent, key, label, id, body, offset, queue, stored_at FROM ml_messages
             WHERE topic = ? AND offset = ?",
            (self.topic, offset),
            record_in,
        )?;
        found.pop().ok_or_else(|| damaged("a waiting message is missing"))
    }
}

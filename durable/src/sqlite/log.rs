//! A topic's log: appending to it, at once or after a delay, and reading it.

use std::time::SystemTime;

use rusqlite::{Connection, Row};

use super::error::damaged;
use super::query::{Query, clamped, end_of, millis, period};
use crate::error::{Error, Result};
use crate::message::{Message, Receipt, Record};
use crate::options::Access;

/// A topic's row, as of one instant. It is stale once anything else appends.
pub(super) struct Log {
    pub topic: i64,
    now: i64,
    pub access: Access,
    /// For how long messages are kept, and whether they are then dropped even if unacknowledged.
    pub keep: i64,
    pub drops_unacknowledged: bool,
    duplicate_window: i64,
    pub last_offset: i64,
    pub last_urgent_offset: i64,
    /// When the first of the delayed messages is due.
    pub next_due: Option<i64>,
}

/// Reads a row that starts with `urgent, key, label, id, body`.
pub(super) fn message_in(row: &Row<'_>) -> rusqlite::Result<Message> {
    let (urgent, key, label, id, body): (_, _, _, _, Vec<u8>) = row.try_into()?;
    Ok(Message { key, label, id, urgent, ..Message::new(body) })
}

/// A query for records, which ends with the given conditions. Its sixth column says whether the
/// record is live, given the time as `?2` and the stamp that has just become too old as `?3`.
macro_rules! select_records {
    ($rest:literal) => {
        concat!(
            "SELECT urgent, key, label, id, body,
                    coalesce(expires > ?2, 1) AND stored_at > ?3 AS is_live,
                    offset, queue, stored_at, expires - stored_at
             FROM ml_messages LEFT JOIN ml_expiries USING (topic, offset) WHERE topic = ?1 AND ",
            $rest
        )
    };
}

/// Reads a row of `select_records`.
fn record_in(row: &Row<'_>) -> rusqlite::Result<Record> {
    let time_to_live = row.get::<_, Option<i64>>(9)?.map(period);
    Ok(Record {
        message: Message { time_to_live, ..message_in(row)? },
        offset: row.get::<_, i64>(6)? as u64,
        queue: row.get(7)?,
        stored_at: SystemTime::UNIX_EPOCH + period(row.get(8)?),
    })
}

impl Log {
    /// Reads the row, and first appends up to `max_due` delayed messages that have fallen due.
    /// Whatever uses a topic does this, so the delays need no timer.
    pub fn open(db: &Connection, topic: i64, now: i64, max_due: i64) -> Result<Self> {
        let row = db.first(
            "SELECT access, keep, drops_unacknowledged, duplicate_window,
                    max(last_dropped,
                        coalesce((SELECT max(offset) FROM ml_messages WHERE topic = t.id), 0)),
                    last_urgent_offset, (SELECT min(due) FROM ml_delayed WHERE topic = t.id)
             FROM ml_topics t WHERE id = ?",
            [topic],
        )?;
        let (
            access,
            keep,
            drops_unacknowledged,
            duplicate_window,
            last_offset,
            last_urgent_offset,
            next_due,
        ): (String, _, _, _, _, _, _) = row.ok_or_else(Error::no_topic)?;
        let access = Access::named(&access).ok_or_else(|| damaged("a topic has no access"))?;
        let mut log = Self {
            topic,
            now,
            access,
            keep,
            drops_unacknowledged,
            duplicate_window,
            last_offset,
            last_urgent_offset,
            next_due,
        };
        if max_due == 0 || next_due.is_none_or(|due| due > now) {
            return Ok(log);
        }
        log.append_due(db, max_due)?;
        Self::open(db, topic, now, 0)
    }

    fn append_due(&mut self, db: &Connection, max: i64) -> Result<()> {
        let due: Vec<(i64, i64, u32, Option<i64>)> = db.all(
            "SELECT number, due, queue, time_to_live FROM ml_delayed WHERE topic = ? AND due <= ?
             ORDER BY due, number LIMIT ?",
            (self.topic, self.now, max),
        )?;
        for (number, due, queue, time_to_live) in due {
            let take =
                "DELETE FROM ml_delayed WHERE number = ? RETURNING urgent, key, label, id, body";
            for mut message in db.rows(take, [number], message_in)? {
                message.time_to_live = time_to_live.map(period);
                self.append(db, &message, queue, due, None)?;
            }
        }
        Ok(())
    }

    /// Stores a producer's message, unless its id has been seen.
    pub fn send(&mut self, db: &Connection, message: &Message, queue: u32) -> Result<Receipt> {
        self.access.check_write()?;
        let Message { body, key, label, id, urgent, delay, time_to_live } = message;
        let offset = if delay.is_zero() { self.last_offset + 1 } else { 0 };
        if let Some(id) = id {
            let seen = "SELECT offset FROM ml_ids WHERE topic = ? AND id = ? AND expires >= ?";
            if let Some((offset,)) = db.first::<(i64,)>(seen, (self.topic, id, self.now))? {
                return Ok(Receipt { offset: offset as u64, duplicate: true });
            }
            db.run(
                "REPLACE INTO ml_ids (topic, id, offset, expires) VALUES (?, ?, ?, ?)",
                (self.topic, id, offset, self.now + self.duplicate_window),
            )?;
        }
        if delay.is_zero() {
            self.append(db, message, queue, self.now, None)?;
        } else {
            let (due, time_to_live) = (end_of(*delay, self.now), time_to_live.map(millis));
            db.run(
                "INSERT INTO ml_delayed (topic, due, queue, time_to_live, urgent, key, label, id, body)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (self.topic, due, queue, time_to_live, urgent, key, label, id, body),
            )?;
        }
        Ok(Receipt { offset: offset as u64, duplicate: false })
    }

    pub fn append(
        &mut self,
        db: &Connection,
        message: &Message,
        queue: u32,
        stored_at: i64,
        only_group: Option<i64>,
    ) -> Result<()> {
        let Message { body, key, label, id, urgent, delay: _, time_to_live } = message;
        self.last_offset += 1;
        let offset = self.last_offset;
        if *urgent {
            self.last_urgent_offset = offset;
            db.run(
                "UPDATE ml_topics SET last_urgent_offset = ? WHERE id = ?",
                (offset, self.topic),
            )?;
        }
        db.run(
            "INSERT INTO ml_messages
                 (topic, offset, queue, stored_at, only_group, urgent, key, label, id, body)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (self.topic, offset, queue, stored_at, only_group, urgent, key, label, id, body),
        )?;
        if let Some(time_to_live) = time_to_live {
            let expiry = (self.topic, offset, stored_at + millis(*time_to_live));
            db.run("INSERT INTO ml_expiries (topic, offset, expires) VALUES (?, ?, ?)", expiry)?;
        }
        Ok(())
    }

    /// Messages stamped at or before this have expired, whether or not they were dropped yet.
    fn too_old(&self) -> i64 {
        if self.drops_unacknowledged { self.now - self.keep } else { i64::MIN }
    }

    pub fn read(&self, db: &Connection, from: u64, max: usize) -> Result<Vec<Record>> {
        self.access.check_read()?;
        db.rows(
            select_records!(
                "offset >= ?4 AND only_group IS NULL AND is_live ORDER BY offset LIMIT ?5"
            ),
            (self.topic, self.now, self.too_old(), clamped(from), clamped(max)),
            record_in,
        )
    }

    /// A message that some group waits for, unless it has expired.
    pub fn live_record_at(&self, db: &Connection, offset: i64) -> Result<Option<Record>> {
        let mut found = db.rows(
            select_records!("offset = ?4"),
            (self.topic, self.now, self.too_old(), offset),
            |row| row.get::<_, bool>(5)?.then(|| record_in(row)).transpose(),
        )?;
        found.pop().ok_or_else(|| damaged("a waiting message is missing"))
    }
}

//! One group's queues: filling them from the log, and keeping each one's head in place.
//!
//! ```text
//! ml_messages ── dispatch ──▶ ml_waiting ── first of each queue ──▶ ml_heads ──▶ a member
//! ```

use super::tx::Tx;
use crate::error::{Error, Result};
use crate::message::key_hash;

#[derive(Clone, Copy)]
pub(super) struct Queues {
    pub topic: i64,
    pub group: i64,
}

impl Queues {
    /// The offset up to which the log has been dispatched.
    pub fn dispatched(self, tx: &Tx) -> Result<i64> {
        let row = tx.first("SELECT dispatched FROM ml_groups WHERE id = ?", [self.group])?;
        row.map(|(offset,)| offset).ok_or_else(Error::no_group)
    }

    /// Sorts the log's messages after one offset, and through another, into the queues.
    pub fn dispatch(self, tx: &Tx, after: i64, through: i64) -> Result<()> {
        let messages = tx.rows(
            "SELECT offset, queue, urgent, key FROM ml_messages
             WHERE topic = ?1 AND offset > ?2 AND offset <= ?3 AND coalesce(only_group, ?4) = ?4
             ORDER BY offset",
            (self.topic, after, through, self.group),
            |row| <(i64, u32, bool, Option<String>)>::try_from(row),
        )?;
        for (offset, queue, urgent, key) in messages {
            let hash = key.as_deref().map(key_hash);
            tx.execute(
                "INSERT INTO ml_waiting (grp, offset, queue, ordinary, key_hash)
                 VALUES (?, ?, ?, ?, ?)",
                (self.group, offset, queue, !urgent, hash),
            )?;
            if urgent {
                self.hurry(tx, queue, hash)?;
            } else {
                tx.execute(
                    "INSERT OR IGNORE INTO ml_heads (grp, queue, offset, ordinary)
                     VALUES (?, ?, ?, 1)",
                    (self.group, queue, offset),
                )?;
            }
        }
        let advance = "UPDATE ml_groups SET dispatched = ? WHERE id = ?";
        tx.execute(advance, (through, self.group)).map(drop)
    }

    /// Lets a new urgent message go ahead, together with all the earlier ones of its key. Keys
    /// that share a hash go ahead too, each in its own order.
    fn hurry(self, tx: &Tx, queue: u32, key_hash: Option<u32>) -> Result<()> {
        tx.execute(
            "UPDATE ml_waiting INDEXED BY ml_waiting_by_key SET ordinary = 0
             WHERE grp = ? AND key_hash = ? AND ordinary",
            (self.group, key_hash),
        )?;
        // A head that has been tried keeps its place, along with its lease or its back-off.
        let tried = "UPDATE ml_heads SET ordinary = 0 WHERE grp = ? AND queue = ? AND attempts > 0";
        if tx.execute(tried, (self.group, queue))? == 0 {
            self.choose_head(tx, queue)?;
        }
        Ok(())
    }

    fn choose_head(self, tx: &Tx, queue: u32) -> Result<()> {
        tx.execute("DELETE FROM ml_heads WHERE grp = ? AND queue = ?", (self.group, queue))?;
        let first: Option<(i64, bool)> = tx.first(
            "SELECT offset, ordinary FROM ml_waiting WHERE grp = ? AND queue = ?
             ORDER BY ordinary, offset LIMIT 1",
            (self.group, queue),
        )?;
        if let Some((offset, ordinary)) = first {
            tx.execute(
                "INSERT INTO ml_heads (grp, queue, offset, ordinary) VALUES (?, ?, ?, ?)",
                (self.group, queue, offset, ordinary),
            )?;
        }
        Ok(())
    }

    /// Removes the head of a queue, so that the next message takes its place.
    pub fn finish(self, tx: &Tx, queue: u32, offset: i64) -> Result<()> {
        tx.execute("DELETE FROM ml_waiting WHERE grp = ? AND offset = ?", (self.group, offset))?;
        self.choose_head(tx, queue)
    }

    /// Moves the head of a queue to the dead letters.
    pub fn give_up(self, tx: &Tx, queue: u32, offset: i64, reason: &str) -> Result<()> {
        tx.execute(
            "INSERT INTO ml_dead_letters (grp, reason, offset, queue, urgent, key, label, id, body)
             SELECT ?, ?, offset, queue, urgent, key, label, id, body FROM ml_messages
             WHERE topic = ? AND offset = ?",
            (self.group, reason, self.topic, offset),
        )?;
        self.finish(tx, queue, offset)
    }

    /// Forgets the messages that retention is about to drop.
    pub fn skip_through(self, tx: &Tx, offset: i64) -> Result<()> {
        let span = (self.group, offset);
        tx.execute("UPDATE ml_groups SET dispatched = max(dispatched, ?2) WHERE id = ?1", span)?;
        tx.execute("DELETE FROM ml_waiting WHERE grp = ? AND offset <= ?", span)?;
        let beheaded = "SELECT queue FROM ml_heads WHERE grp = ? AND offset <= ?";
        let queues = tx.rows(beheaded, span, |row| row.get(0))?;
        queues.into_iter().try_for_each(|queue| self.choose_head(tx, queue))
    }
}

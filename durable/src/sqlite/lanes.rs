//! One group's lanes: filling them from the log, and keeping each one's head in place.
//!
//! A lane holds messages that wait for each other. By the group's order it is a queue, a key, or
//! a single message.
//!
//! ```text
//! ml_messages ── dispatch ──▶ ml_waiting ── first of each lane ──▶ ml_heads ──▶ a member
//! ```

use super::log::Log;
use super::query::Query;
use super::tx::Tx;
use crate::error::{Error, Result};
use crate::message::{key_hash, wide_key_hash};
use crate::options::Order;

#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub topic: i64,
    pub group: i64,
}

impl Lanes {
    /// The offset up to which the log has been dispatched.
    pub fn dispatched(self, tx: &Tx) -> Result<i64> {
        let row = tx.first("SELECT dispatched FROM ml_groups WHERE id = ?", [self.group])?;
        row.map(|(offset,)| offset).ok_or_else(Error::no_group)
    }

    /// Sorts up to `max` of the log's messages after an offset into the lanes. Returns the offset
    /// that it has come to.
    pub fn dispatch(self, tx: &Tx, log: &Log, order: Order, after: i64, max: i64) -> Result<i64> {
        let messages = tx.all::<(i64, u32, bool, Option<String>, Option<i64>)>(
            "SELECT offset, queue, urgent, key, only_group FROM ml_messages
             WHERE topic = ? AND offset > ? ORDER BY offset LIMIT ?",
            (self.topic, after, max),
        )?;
        let through = messages.get(max as usize - 1).map_or(log.last_offset, |last| last.0);
        for (offset, queue, urgent, key, only_group) in messages {
            if only_group.is_some_and(|group| group != self.group) {
                continue;
            }
            let key = key.as_deref().filter(|_| order != Order::Unordered);
            let lane = match (order, key) {
                (Order::PerQueue, _) => queue.into(),
                // The sign keeps the lanes of keys apart from those of single messages.
                (_, Some(key)) => wide_key_hash(key) as i64 | i64::MIN,
                (_, None) => offset,
            };
            let hash = key.map(key_hash);
            tx.run(
                "INSERT INTO ml_waiting (grp, offset, lane, ordinary, key_hash)
                 VALUES (?, ?, ?, ?, ?)",
                (self.group, offset, lane, !urgent, hash),
            )?;
            if urgent {
                self.hurry(tx, lane, hash)?;
            } else {
                tx.run(
                    "INSERT OR IGNORE INTO ml_heads (grp, lane, offset, ordinary)
                     VALUES (?, ?, ?, 1)",
                    (self.group, lane, offset),
                )?;
            }
        }
        self.skip_through(tx, through).map(|()| through)
    }

    fn skip_through(self, tx: &Tx, offset: i64) -> Result<()> {
        tx.run("UPDATE ml_groups SET dispatched = ? WHERE id = ?", (offset, self.group)).map(drop)
    }

    /// Lets a new urgent message go ahead, together with all the earlier ones of its key. Keys
    /// that share a hash go ahead too, each in its own order.
    fn hurry(self, tx: &Tx, lane: i64, key_hash: Option<u32>) -> Result<()> {
        tx.run(
            "UPDATE ml_waiting INDEXED BY ml_waiting_by_key SET ordinary = 0
             WHERE grp = ? AND key_hash = ? AND ordinary",
            (self.group, key_hash),
        )?;
        // A head that has been tried keeps its place, along with its lease or its back-off.
        let tried = "UPDATE ml_heads SET ordinary = 0
                     WHERE grp = ? AND lane = ? AND (attempts > 0 OR due > 0)";
        if tx.run(tried, (self.group, lane))? == 0 {
            tx.run("DELETE FROM ml_heads WHERE grp = ? AND lane = ?", (self.group, lane))?;
            self.choose_head(tx, lane)?;
        }
        Ok(())
    }

    fn choose_head(self, tx: &Tx, lane: i64) -> Result<()> {
        let first: Option<(i64, bool)> = tx.first(
            "SELECT offset, ordinary FROM ml_waiting WHERE grp = ? AND lane = ?
             ORDER BY ordinary, offset LIMIT 1",
            (self.group, lane),
        )?;
        if let Some((offset, ordinary)) = first {
            tx.run(
                "INSERT INTO ml_heads (grp, lane, offset, ordinary) VALUES (?, ?, ?, ?)",
                (self.group, lane, offset, ordinary),
            )?;
        }
        Ok(())
    }

    /// Removes a message from its lane. If it was the head, the next takes its place.
    pub fn finish(self, tx: &Tx, lane: i64, offset: i64) -> Result<()> {
        tx.run("DELETE FROM ml_waiting WHERE grp = ? AND offset = ?", (self.group, offset))?;
        let behead = "DELETE FROM ml_heads WHERE grp = ? AND lane = ? AND offset = ?";
        if tx.run(behead, (self.group, lane, offset))? > 0 {
            self.choose_head(tx, lane)?;
        }
        Ok(())
    }

    /// Moves the head of a lane to the dead letters.
    pub fn give_up(self, tx: &Tx, lane: i64, offset: i64, reason: &str) -> Result<()> {
        tx.run(
            "INSERT INTO ml_dead_letters (grp, reason, offset, queue, urgent, key, label, id, body)
             SELECT ?, ?, offset, queue, urgent, key, label, id, body FROM ml_messages
             WHERE topic = ? AND offset = ?",
            (self.group, reason, self.topic, offset),
        )?;
        self.finish(tx, lane, offset)
    }

    /// Counts the messages in the lanes, and those that are yet to be dispatched.
    pub fn backlog(self, tx: &Tx) -> Result<u64> {
        // Beyond the last offset that was dropped the log has no gaps, and need not be counted.
        let count = "SELECT (SELECT count(*) FROM ml_waiting WHERE grp = ?2)
                          + (SELECT count(*) FROM ml_messages
                             WHERE topic = ?1 AND offset > dispatched AND offset <= last_dropped)
                          + ?4 - max(dispatched, last_dropped)
                          + (SELECT count(*) FROM ml_delayed WHERE topic = ?1 AND due <= ?3)
                     FROM ml_topics t, ml_groups g WHERE t.id = ?1 AND g.id = ?2";
        let last_offset = tx.log(self.topic)?.last_offset;
        tx.number(count, (self.topic, self.group, tx.now, last_offset)).map(|count| count as u64)
    }

    /// The lowest offset that the group may still need.
    pub fn first_unfinished(self, tx: &Tx) -> Result<i64> {
        tx.number(
            "SELECT coalesce((SELECT min(offset) FROM ml_waiting WHERE grp = id), dispatched + 1)
             FROM ml_groups WHERE id = ?",
            [self.group],
        )
    }

    /// Finishes every message but those that live members hold.
    pub fn purge(self, tx: &Tx) -> Result<()> {
        let holders = "SELECT DISTINCT holder FROM ml_heads WHERE grp = ? AND holder NOT NULL";
        for (holder,) in tx.all::<(i64,)>(holders, [self.group])? {
            if !tx.presence.is_alive(holder)? {
                tx.run("DELETE FROM ml_heads WHERE grp = ? AND holder = ?", (self.group, holder))?;
            }
        }
        tx.run("DELETE FROM ml_heads WHERE grp = ? AND holder IS NULL", [self.group])?;
        tx.run(
            "DELETE FROM ml_waiting
             WHERE grp = ?1 AND offset NOT IN (SELECT offset FROM ml_heads WHERE grp = ?1)",
            [self.group],
        )?;
        self.skip_through(tx, tx.whole_log(self.topic)?.last_offset)
    }

    /// Deletes the group, with its dead letters.
    pub fn delete(self, tx: &Tx) -> Result<()> {
        tx.run("DELETE FROM ml_heads WHERE grp = ?", [self.group])?;
        tx.run("DELETE FROM ml_waiting WHERE grp = ?", [self.group])?;
        tx.run("DELETE FROM ml_dead_letters WHERE grp = ?", [self.group])?;
        tx.run("DELETE FROM ml_groups WHERE id = ?", [self.group]).map(drop)
    }

    /// The lanes of each of a topic's groups.
    pub fn of_topic(tx: &Tx, topic: i64) -> Result<Vec<Self>> {
        let groups = "SELECT id FROM ml_groups WHERE topic = ?";
        tx.rows(groups, [topic], |row| Ok(Self { topic, group: row.get(0)? }))
    }
}

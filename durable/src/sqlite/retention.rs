//! Dropping a topic's messages and expired ids, a chunk at a time.

use super::job::Step;
use super::lanes::Lanes;
use super::log::Log;
use super::query::Query;
use super::tx::Tx;
use crate::error::Result;

/// Takes one step of a trim, which has dealt with the log up to the offset `after`.
pub(super) fn trim(tx: &Tx, log: &Log, after: i64) -> Result<Step<()>> {
    let (topic, chunk) = (log.topic, tx.chunk());
    let ids = tx.run(
        "DELETE FROM ml_ids WHERE topic = ?1 AND id IN
             (SELECT id FROM ml_ids WHERE topic = ?1 AND expires < ?2 LIMIT ?3)",
        (topic, tx.now, chunk),
    )?;
    let expired = "SELECT offset FROM ml_expiries INDEXED BY ml_expiries_in_order
                   WHERE topic = ? AND expires <= ? LIMIT ?";
    let expired = tx.rows(expired, (topic, tx.now, chunk), |row| row.get(0))?;
    let has_more = expired.len() as i64 == chunk;
    let has_more = discard(tx, topic, expired)? > 0 && has_more || ids as i64 == chunk;
    Ok(match drop_old(tx, log, after)? {
        Some(reached) => Step::Continue(reached),
        None if has_more => Step::Continue(after),
        None => Step::Done(()),
    })
}

/// Drops the old messages in one chunk of the log. Returns its end, if more may lie beyond.
fn drop_old(tx: &Tx, log: &Log, after: i64) -> Result<Option<i64>> {
    let first_needed = if log.drops_unacknowledged {
        i64::MAX
    } else {
        let groups = Lanes::of_topic(tx, log.topic)?.into_iter();
        let needs = groups.map(|lanes| lanes.first_unfinished(tx)).collect::<Result<Vec<_>>>()?;
        // With no group, everything is still needed.
        needs.into_iter().min().unwrap_or(0)
    };
    let stamps: Vec<(i64, i64)> = tx.all(
        "SELECT offset, stored_at FROM ml_messages WHERE topic = ? AND offset > ? AND offset < ?
         ORDER BY offset LIMIT ?",
        (log.topic, after, first_needed, tx.chunk()),
    )?;
    // Each message is judged by its own stamp. One from the future says nothing about those behind
    // it, so only a chunk that ends in a recent one ends the search.
    let is_old = |stored_at: i64| stored_at <= tx.now - log.keep;
    let old = stamps.iter().filter(|(_, stored_at)| is_old(*stored_at)).map(|(offset, _)| *offset);
    discard(tx, log.topic, old.collect())?;
    let last = stamps.get(tx.chunk() as usize - 1);
    Ok(last.filter(|(_, stored_at)| is_old(*stored_at) || *stored_at > tx.now).map(|last| last.0))
}

/// Takes one step of dropping the messages after one offset, and through another.
pub(super) fn purge(tx: &Tx, topic: i64, after: i64, through: i64) -> Result<Step<()>> {
    let offsets = tx.rows(
        "SELECT offset FROM ml_messages WHERE topic = ? AND offset > ? AND offset <= ?
         ORDER BY offset LIMIT ?",
        (topic, after, through, tx.chunk()),
        |row| row.get(0),
    )?;
    let step = offsets.get(tx.chunk() as usize - 1).copied().map_or(Step::Done(()), Step::Continue);
    discard(tx, topic, offsets).map(|_| step)
}

/// Deletes messages from the log and from every lane, and returns how many. One that a live member
/// holds is spared, or the next of its key would start beside it.
fn discard(tx: &Tx, topic: i64, offsets: Vec<i64>) -> Result<usize> {
    let (mut count, mut last_dropped) = (0, 0);
    'messages: for offset in offsets {
        let places: Vec<(i64, i64, Option<i64>)> = tx.all(
            "SELECT w.grp, w.lane, holder FROM ml_groups g
             CROSS JOIN ml_waiting w ON w.grp = g.id AND w.offset = ?2
             LEFT JOIN ml_heads h ON (h.grp, h.lane, h.offset) = (w.grp, w.lane, w.offset)
             WHERE g.topic = ?1",
            (topic, offset),
        )?;
        for holder in places.iter().filter_map(|(_, _, holder)| *holder) {
            if tx.presence.is_alive(holder)? {
                continue 'messages;
            }
        }
        for (group, lane, _) in places {
            Lanes { topic, group }.finish(tx, lane, offset)?;
        }
        tx.run("DELETE FROM ml_expiries WHERE topic = ? AND offset = ?", (topic, offset))?;
        tx.run("DELETE FROM ml_messages WHERE topic = ? AND offset = ?", (topic, offset))?;
        (count, last_dropped) = (count + 1, last_dropped.max(offset));
    }
    let mark = "UPDATE ml_topics SET last_dropped = ?1 WHERE id = ?2 AND last_dropped < ?1";
    tx.run(mark, (last_dropped, topic)).map(|_| count)
}

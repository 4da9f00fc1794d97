//! Dropping a topic's oldest messages and expired ids, a chunk at a time.

use super::queues::Queues;
use super::tx::Tx;
use super::worker::Step;
use crate::error::Result;

const CHUNK: usize = 4096;

pub(super) fn trim(tx: &Tx, topic: i64) -> Result<Step<()>> {
    let ids = tx.execute(
        "DELETE FROM ml_ids WHERE topic = ?1 AND id IN
             (SELECT id FROM ml_ids WHERE topic = ?1 AND expires < ?2 LIMIT +?3)",
        (topic, tx.now, CHUNK),
    )?;
    let messages = drop_oldest(tx, topic)?;
    Ok(if ids.max(messages) == CHUNK { Step::Continue } else { Step::Done(()) })
}

fn drop_oldest(tx: &Tx, topic: i64) -> Result<usize> {
    let (keep, drops_unacknowledged): (i64, bool) =
        tx.one("SELECT keep, drops_unacknowledged FROM ml_topics WHERE id = ?", [topic])?;
    let first_needed = if drops_unacknowledged { i64::MAX } else { first_unfinished(tx, topic)? };
    let oldest = tx.rows(
        "SELECT offset, stored_at FROM ml_messages WHERE topic = ? AND offset < ?
         ORDER BY offset LIMIT +?",
        (topic, first_needed, CHUNK),
        |row| <(i64, i64)>::try_from(row),
    )?;
    let expired = oldest.iter().take_while(|(_, stored_at)| *stored_at <= tx.now - keep);
    let Some(&(through, _)) = expired.last() else { return Ok(0) };
    if drops_unacknowledged {
        for group in
            tx.rows("SELECT id FROM ml_groups WHERE topic = ?", [topic], |row| row.get(0))?
        {
            Queues { topic, group }.skip_through(tx, through)?;
        }
    }
    tx.execute("DELETE FROM ml_messages WHERE topic = ? AND offset <= ?", (topic, through))
}

/// The lowest offset that some group has not finished. With no group, that is all of them.
fn first_unfinished(tx: &Tx, topic: i64) -> Result<i64> {
    let (offset,): (Option<i64>,) = tx.one(
        "SELECT min(coalesce((SELECT min(offset) FROM ml_waiting WHERE grp = id), dispatched + 1))
         FROM ml_groups WHERE topic = ?",
        [topic],
    )?;
    Ok(offset.unwrap_or(0))
}

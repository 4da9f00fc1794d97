//! Counting what each topic and group holds.

use super::lanes::Lanes;
use super::query::{Query, period};
use super::tx::Tx;
use crate::error::Result;
use crate::status::{GroupStatus, TopicStatus};

pub(super) fn topics(tx: &Tx) -> Result<Vec<TopicStatus>> {
    let status = |(topic, name, queues): (i64, _, _)| {
        let access = tx.whole_log(topic)?.access;
        let (messages, delayed): (i64, i64) = tx.one(
            "SELECT (SELECT count(*) FROM ml_messages WHERE topic = ?1),
                    (SELECT count(*) FROM ml_delayed WHERE topic = ?1)",
            [topic],
        )?;
        let groups = Lanes::of_topic(tx, topic)?.into_iter().map(|lanes| group(tx, lanes));
        let (messages, delayed) = (messages as u64, delayed as u64);
        Ok(TopicStatus {
            name,
            queues,
            access,
            messages,
            delayed,
            groups: groups.collect::<Result<_>>()?,
        })
    };
    tx.all("SELECT id, name, queues FROM ml_topics", [])?.into_iter().map(status).collect()
}

fn group(tx: &Tx, lanes: Lanes) -> Result<GroupStatus> {
    let (name, last_error, in_flight, dead_letters, oldest): (_, _, i64, i64, Option<i64>) = tx
        .one(
            "SELECT name, last_error,
                (SELECT count(*) FROM ml_heads WHERE grp = ?1 AND due > 0 AND holder NOT NULL),
                (SELECT count(*) FROM ml_dead_letters WHERE grp = ?1),
                (SELECT stored_at FROM ml_messages WHERE topic = ?2 AND offset >= ?3
                 ORDER BY offset LIMIT 1)
         FROM ml_groups WHERE id = ?1",
            (lanes.group, lanes.topic, lanes.first_unfinished(tx)?),
        )?;
    Ok(GroupStatus {
        name,
        backlog: lanes.backlog(tx)?,
        in_flight: in_flight as u64,
        dead_letters: dead_letters as u64,
        oldest_age: oldest.map(|stored_at| period(tx.now - stored_at)),
        last_error,
    })
}

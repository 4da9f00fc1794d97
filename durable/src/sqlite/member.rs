//! A member of a group: joining it, and the operations other than claiming and settling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::claim::Member;
use super::error::damaged;
use super::job::Kind;
use super::lanes::Lanes;
use super::log::message_in;
use super::query::{Query, clamped, millis, period};
use super::tx::Tx;
use crate::engine::{Claimed, GroupEngine};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::message::{DeadLetter, Message};
use crate::options::{GroupOptions, Order};
use crate::pending::Pending;

/// Each order, and its name in `ml_groups`.
const ORDERS: [(Order, &str); 3] =
    [(Order::PerQueue, "queue"), (Order::PerKey, "key"), (Order::Unordered, "none")];

/// Makes the group if need be. Returns its lanes, and the order and the lease that it was made with.
pub(super) fn join(
    tx: &Tx,
    topic: i64,
    name: &str,
    options: &GroupOptions,
) -> Result<(Lanes, Order, Duration)> {
    let end = tx.log(topic)?.last_offset + 1;
    tx.presence.announce()?;
    let find = "SELECT id, ordering, lease FROM ml_groups WHERE topic = ? AND name = ?";
    if tx.first::<(i64,)>(find, (topic, name))?.is_none() {
        let oldest = "SELECT min(offset) FROM ml_messages WHERE topic = ?";
        let (oldest,): (Option<i64>,) = tx.one(oldest, [topic])?;
        let start = clamped(options.start).max(oldest.unwrap_or(end)).min(end);
        let order = ORDERS.iter().find(|(order, _)| *order == options.order.unwrap_or_default());
        tx.run(
            "INSERT INTO ml_groups (topic, name, lease, dispatched, ordering) VALUES (?, ?, ?, ?, ?)",
            (topic, name, millis(options.lease), start - 1, order.map(|(_, name)| name)),
        )?;
    }
    let (group, order, lease): (_, String, _) = tx.one(find, (topic, name))?;
    let order = ORDERS.iter().find(|(_, name)| *name == order);
    let (order, _) = *order.ok_or_else(|| damaged("a group has no order"))?;
    ensure(
        options.order.is_none_or(|wanted| wanted == order),
        ErrorKind::Invalid,
        format_args!(
            "the group was made with the order {order:?}; another order needs a new group"
        ),
    )?;
    Ok((Lanes { topic, group }, order, period(lease)))
}

impl Member {
    /// Runs a job, unless the group has been deleted.
    fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Tx, Lanes) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let lanes = self.lanes;
        self.jobs
            .run(Some(lanes.topic), move |tx| lanes.dispatched(tx).and_then(|_| work(tx, lanes)))
    }
}

impl GroupEngine for Member {
    fn pull(self: Arc<Self>, max: usize, wait: Duration) -> Pending<Vec<Claimed>> {
        let (member, deadline) = (self.clone(), Instant::now() + wait);
        self.jobs.run_in_steps(Kind::Pull, Some(self.lanes.topic), move |tx, cursor| {
            member.try_pull(tx, clamped(max), cursor > 0, deadline)
        })
    }

    fn backlog(self: Arc<Self>) -> Pending<u64> {
        self.run(|tx, lanes| lanes.backlog(tx))
    }

    fn retry_now(self: Arc<Self>) -> Pending<()> {
        self.run(|tx, lanes| {
            let wake = "UPDATE ml_heads SET due = 0, back_offs = max(back_offs - 1, 0)
                        WHERE grp = ? AND due > ? AND holder IS NULL";
            tx.run(wake, (lanes.group, tx.now)).map(drop)
        })
    }

    fn purge(self: Arc<Self>) -> Pending<()> {
        self.run(|tx, lanes| lanes.purge(tx))
    }

    fn dead_letters(self: Arc<Self>, from: u64, max: usize) -> Pending<Vec<DeadLetter>> {
        self.run(move |tx, Lanes { topic, group }| {
            tx.log(topic)?.access.check_read()?;
            tx.rows(
                "SELECT urgent, key, label, id, body, number, offset, reason FROM ml_dead_letters
                 WHERE grp = ? AND number >= ? ORDER BY number LIMIT ?",
                (group, clamped(from), clamped(max)),
                |row| {
                    Ok(DeadLetter {
                        message: message_in(row)?,
                        number: row.get::<_, i64>(5)? as u64,
                        offset: row.get::<_, i64>(6)? as u64,
                        reason: row.get(7)?,
                    })
                },
            )
        })
    }

    fn remove_dead_letter(self: Arc<Self>, number: u64, replay: bool) -> Pending<()> {
        self.run(move |tx, Lanes { topic, group }| {
            let letter = (group, clamped(number));
            let mut found = tx.rows(
                "SELECT urgent, key, label, id, body, queue FROM ml_dead_letters
                 WHERE grp = ? AND number = ?",
                letter,
                |row| Ok((message_in(row)?, row.get(5)?)),
            )?;
            let (message, queue) = found.pop().ok_or_else(|| Error::no_dead_letter(number))?;
            if replay {
                let mut log = tx.log(topic)?;
                log.access.check_write()?;
                log.append(tx, &Message { urgent: false, ..message }, queue, tx.now, Some(group))?;
            }
            tx.run("DELETE FROM ml_dead_letters WHERE grp = ? AND number = ?", letter).map(drop)
        })
    }

    fn delete(self: Arc<Self>) -> Pending<()> {
        self.run(|tx, lanes| lanes.delete(tx))
    }
}

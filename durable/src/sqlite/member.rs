//! A member of a group: claiming the heads of queues, settling them, and the dead letters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::log::{Log, message_in};
use super::queues::Queues;
use super::renewals::{Hold, Renewals};
use super::tx::{Tx, clamped};
use super::worker::{Jobs, Kind, Step};
use crate::engine::{Claimed, GroupEngine, LEASE_RAN_OUT, Lease, Outcome, short_reason};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{DeadLetter, Message};
use crate::options::GroupOptions;
use crate::pending::Pending;

/// How often a waiting pull looks for what other processes have done. SQLite cannot tell us.
const POLL: Duration = Duration::from_millis(100);
/// The least and the most of the log that one step of a pull dispatches.
const MIN_DISPATCH: i64 = 256;
const MAX_DISPATCH: i64 = 4096;

pub(super) struct Member {
    pub jobs: Jobs,
    pub queues: Queues,
    pub queue_count: u32,
    pub options: GroupOptions,
}

/// The first message of a queue.
#[derive(Clone, Copy)]
struct Head {
    queue: u32,
    offset: i64,
    attempts: u32,
}

impl Member {
    fn try_pull(
        self: &Arc<Self>,
        tx: &Tx,
        renewals: &mut Renewals,
        max: i64,
        stride: i64,
        deadline: Instant,
    ) -> Result<Step<Vec<Claimed>>> {
        let group = self.queues.group;
        let log = Log::of(tx, self.queues.topic)?;
        log.access.check_read()?;
        let wake = "UPDATE ml_heads SET due = 0 WHERE grp = ? AND due BETWEEN 1 AND ?";
        tx.execute(wake, (group, tx.now))?;

        let before = self.queues.dispatched(tx)?;
        let dispatched =
            log.last_offset.min(before + self.to_dispatch(tx, &log, before, max, stride)?);
        if dispatched > before {
            self.queues.dispatch(tx, before, dispatched)?;
        }
        // Ordinary messages wait while an urgent one is still on its way from the log.
        let allows_ordinary = dispatched >= log.last_urgent_offset;
        let heads = tx.rows(
            "SELECT queue, offset, attempts FROM ml_heads WHERE grp = ? AND due = 0 AND ordinary <= ?
             ORDER BY ordinary, offset LIMIT +?",
            (group, allows_ordinary, max),
            |row| row.try_into().map(|(queue, offset, attempts)| Head { queue, offset, attempts }),
        )?;
        let mut claimed = Vec::new();
        for &head in &heads {
            if head.attempts < self.options.attempts {
                claimed.push(self.claim(tx, renewals, &log, head)?);
            } else {
                self.queues.give_up(tx, head.queue, head.offset, LEASE_RAN_OUT)?;
            }
        }
        if !claimed.is_empty() {
            Ok(Step::Done(claimed))
        } else if !heads.is_empty() || before < dispatched && dispatched < log.last_offset {
            Ok(Step::Continue)
        } else if Instant::now() >= deadline {
            Ok(Step::Done(claimed))
        } else {
            Ok(Step::Sleep(deadline.min(Instant::now() + self.pause(tx)?)))
        }
    }

    /// How much more of the log a pull for `max` messages should dispatch.
    fn to_dispatch(
        &self,
        tx: &Tx,
        log: &Log,
        dispatched: i64,
        max: i64,
        stride: i64,
    ) -> Result<i64> {
        if dispatched < log.last_urgent_offset {
            return Ok(MAX_DISPATCH);
        }
        let has_nth_head = |sql, n: i64| {
            Ok::<_, Error>(tx.first::<(u8,)>(sql, (self.queues.group, n - 1))?.is_some())
        };
        let available = "SELECT 1 FROM ml_heads WHERE grp = ? AND due = 0 LIMIT 1 OFFSET +?";
        let any = "SELECT 1 FROM ml_heads WHERE grp = ? LIMIT 1 OFFSET +?";
        let is_pointless = dispatched == log.last_offset
            || has_nth_head(available, max)?
            || has_nth_head(any, self.queue_count.into())?;
        Ok(if is_pointless { 0 } else { stride })
    }

    /// How long a pull that found nothing may sleep.
    fn pause(&self, tx: &Tx) -> Result<Duration> {
        let next = "SELECT max(min(due) - ?, 0) FROM ml_heads WHERE grp = ? AND due > 0";
        let (millis,): (Option<u64>,) = tx.one(next, (tx.now, self.queues.group))?;
        Ok(millis.map_or(POLL, Duration::from_millis).min(POLL))
    }

    fn claim(
        self: &Arc<Self>,
        tx: &Tx,
        renewals: &mut Renewals,
        log: &Log,
        head: Head,
    ) -> Result<Claimed> {
        let Head { queue, offset, attempts } = head;
        let (record, attempt) = (log.record_at(tx, offset)?, attempts + 1);
        if self.options.at_most_once {
            self.queues.finish(tx, queue, offset)?;
            return Ok(Claimed { record, attempt, lease: None });
        }
        let (group, lease) = (self.queues.group, self.options.lease);
        let (token,) = tx.one("SELECT random()", [])?;
        tx.execute(
            "UPDATE ml_heads SET attempts = ?, due = ?, token = ? WHERE grp = ? AND queue = ?",
            (attempt, tx.due_in(lease)?, token, group, queue),
        )?;
        let hold = Arc::new(Hold { group, queue, token, lease });
        renewals.add(tx, &hold);
        Ok(Claimed { record, attempt, lease: Some(Box::new((self.clone(), hold))) })
    }

    fn settle(&self, tx: &Tx, hold: &Hold, outcome: Outcome) -> Result<()> {
        let held =
            "SELECT offset, attempts FROM ml_heads WHERE grp = ? AND queue = ? AND token = ?";
        let Some((offset, attempts)) = tx.first(held, (hold.group, hold.queue, hold.token))? else {
            let text = "the message is no longer held: its lease ran out, or it was deleted";
            return Err(Error::new(ErrorKind::LeaseLost, text));
        };
        let head = Head { queue: hold.queue, offset, attempts };
        match outcome {
            Outcome::Ack(writes) if writes.is_empty() => self.queues.finish(tx, head.queue, offset),
            Outcome::Ack(writes) => match tx.run_users_sql(writes) {
                Ok(()) => self.queues.finish(tx, head.queue, offset),
                Err(error) if error.kind() == ErrorKind::RolledBack => {
                    self.fail(tx, head, &short_reason(&error)).and(Err(error))
                }
                Err(error) => Err(error),
            },
            Outcome::Fail(reason) => self.fail(tx, head, &reason),
            Outcome::Release => self.put_back(tx, head.queue, attempts - 1, 0),
        }
    }

    fn fail(&self, tx: &Tx, head: Head, reason: &str) -> Result<()> {
        match self.options.delay_after(head.attempts) {
            Some(delay) => self.put_back(tx, head.queue, head.attempts, tx.due_in(delay)?),
            None => self.queues.give_up(tx, head.queue, head.offset, reason),
        }
    }

    fn put_back(&self, tx: &Tx, queue: u32, attempts: u32, due: i64) -> Result<()> {
        let sql =
            "UPDATE ml_heads SET attempts = ?, due = ?, token = NULL WHERE grp = ? AND queue = ?";
        tx.execute(sql, (attempts, due, self.queues.group, queue)).map(drop)
    }

    /// Runs a job, unless the group has been deleted.
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx, Queues) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let queues = self.queues;
        self.jobs
            .run(Some(queues.topic), move |tx| queues.dispatched(tx).and_then(|_| work(tx, queues)))
    }
}

impl Lease for (Arc<Member>, Arc<Hold>) {
    fn settle(self: Box<Self>, outcome: Outcome) -> Pending<()> {
        let (member, hold) = *self;
        let (jobs, topic) = (member.jobs.clone(), member.queues.topic);
        let kind = if matches!(outcome, Outcome::Release) { Kind::Release } else { Kind::Ordinary };
        jobs.run_as(kind, Some(topic), move |tx| member.settle(tx, &hold, outcome))
    }
}

impl GroupEngine for Member {
    fn pull(self: Arc<Self>, max: usize, wait: Duration) -> Pending<Vec<Claimed>> {
        let (member, deadline) = (self.clone(), Instant::now() + wait);
        let mut stride = clamped(max).clamp(MIN_DISPATCH, MAX_DISPATCH);
        self.jobs.run_in_steps(Kind::Pull, Some(self.queues.topic), move |tx, renewals| {
            let step = member.try_pull(tx, renewals, clamped(max), stride, deadline)?;
            if matches!(step, Step::Continue) {
                // It is passing the backlog of busy queues, and each step costs a sync.
                stride = MAX_DISPATCH;
            }
            Ok(step)
        })
    }

    fn backlog(self: Arc<Self>) -> Pending<u64> {
        self.run(|tx, Queues { topic, group }| {
            let count = "SELECT (SELECT count(*) FROM ml_waiting WHERE grp = ?2)
                                + last_offset - dispatched
                         FROM ml_topics t, ml_groups g WHERE t.id = ?1 AND g.id = ?2";
            tx.one(count, (topic, group)).map(|(count,)| count)
        })
    }

    fn dead_letters(self: Arc<Self>, from: u64, max: usize) -> Pending<Vec<DeadLetter>> {
        self.run(move |tx, Queues { topic, group }| {
            Log::of(tx, topic)?.access.check_read()?;
            tx.rows(
                "SELECT urgent, key, label, id, body, number, offset, reason FROM ml_dead_letters
                 WHERE grp = ? AND number >= ? ORDER BY number LIMIT +?",
                (group, clamped(from), clamped(max)),
                |row| {
                    Ok(DeadLetter {
                        message: message_in(row)?,
                        number: row.get(5)?,
                        offset: row.get(6)?,
                        reason: row.get(7)?,
                    })
                },
            )
        })
    }

    fn remove_dead_letter(self: Arc<Self>, number: u64, replay: bool) -> Pending<()> {
        self.run(move |tx, Queues { topic, group }| {
            let letter = (group, clamped(number));
            let mut found = tx.rows(
                "SELECT urgent, key, label, id, body, queue FROM ml_dead_letters
                 WHERE grp = ? AND number = ?",
                letter,
                |row| Ok((message_in(row)?, row.get(5)?)),
            )?;
            let (message, queue) = found.pop().ok_or_else(|| Error::no_dead_letter(number))?;
            if replay {
                let log = Log::of(tx, topic)?;
                log.access.check_write()?;
                log.append(tx, &Message { urgent: false, ..message }, queue, Some(group))?;
            }
            tx.execute("DELETE FROM ml_dead_letters WHERE grp = ? AND number = ?", letter).map(drop)
        })
    }

    fn delete(self: Arc<Self>) -> Pending<()> {
        self.run(|tx, Queues { group, .. }| {
            tx.execute("DELETE FROM ml_heads WHERE grp = ?", [group])?;
            tx.execute("DELETE FROM ml_waiting WHERE grp = ?", [group])?;
            tx.execute("DELETE FROM ml_dead_letters WHERE grp = ?", [group])?;
            tx.execute("DELETE FROM ml_groups WHERE id = ?", [group]).map(drop)
        })
    }
}

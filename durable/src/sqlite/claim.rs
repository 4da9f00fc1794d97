//! Claiming the heads of a group's lanes, holding them, and settling them.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Row;

use super::job::{Jobs, Kind, Step};
use super::lanes::Lanes;
use super::log::Log;
use super::query::{Query, period};
use super::tx::Tx;
use super::users_sql;
use crate::attempts::{History, Next, Outcome, Start};
use crate::engine::{Claimed, Lease, Sql, short_reason};
use crate::error::{Error, ErrorKind, Result};
use crate::isolation::{Isolation, Permit};
use crate::message::Record;
use crate::options::{GroupOptions, Order};
use crate::pending::Pending;

/// How often a waiting pull looks for what other processes have done. SQLite cannot tell us.
const POLL: Duration = Duration::from_millis(100);
/// The least of the log that one step of a pull dispatches.
const MIN_DISPATCH: i64 = 256;

pub(super) struct Member {
    pub jobs: Jobs,
    pub lanes: Lanes,
    pub queue_count: u32,
    pub order: Order,
    pub options: GroupOptions,
    pub isolation: Isolation,
}

/// The first message of a lane.
#[derive(Clone, Copy)]
struct Head {
    lane: i64,
    offset: i64,
    history: History,
}

/// Reads a row that starts with `lane, offset, attempts, back_offs, crashes, suspect`.
fn head_in(row: &Row<'_>) -> rusqlite::Result<Head> {
    let (lane, offset, attempts, back_offs, crashes, is_suspect) = row.try_into()?;
    Ok(Head { lane, offset, history: History { attempts, back_offs, crashes, is_suspect } })
}

impl Member {
    /// Takes one step of a pull for `max` messages. It is `is_passing` if the last step found none
    /// in the part of the log that it dispatched.
    pub fn try_pull(
        self: &Arc<Self>,
        tx: &Tx,
        max: i64,
        is_passing: bool,
        deadline: Instant,
    ) -> Result<Step<Vec<Claimed>>> {
        let log = tx.log(self.lanes.topic)?;
        log.access.check_read()?;
        let before = self.lanes.dispatched(tx)?;
        self.wake_due(tx)?;
        let dispatched = if self.should_dispatch(tx, &log, before, max)? {
            // Each step costs a sync, so a long way is gone in long strides.
            let is_far = is_passing || before < log.last_urgent_offset;
            let stride = if is_far { i64::MAX } else { max.max(MIN_DISPATCH) };
            self.lanes.dispatch(tx, &log, self.order, before, stride.min(tx.chunk()))?
        } else {
            before
        };
        // Everything waits while an urgent message is still on its way from the log.
        if dispatched < log.last_urgent_offset {
            return Ok(Step::Continue(1));
        }
        let (claimed, expired) = self.claim_available(tx, &log, max)?;
        let is_behind = before < dispatched && dispatched < log.last_offset;
        if !claimed.is_empty() {
            tx.presence.announce()?;
            Ok(Step::Done(claimed))
        } else if expired > 0 || is_behind || log.next_due.is_some_and(|due| due <= tx.now) {
            Ok(Step::Continue(1))
        } else if Instant::now() >= deadline {
            Ok(Step::Done(claimed))
        } else {
            Ok(Step::Sleep(deadline.min(Instant::now() + self.pause(tx, &log)?)))
        }
    }

    /// Ends the back-offs that are over, and the leases of dead holders. A live one gets more time.
    fn wake_due(&self, tx: &Tx) -> Result<()> {
        let group = self.lanes.group;
        let held: Vec<(Head, i64)> = tx.rows(
            "SELECT lane, offset, attempts, back_offs, crashes, suspect, holder FROM ml_heads
             WHERE grp = ? AND due BETWEEN 1 AND ? AND holder NOT NULL",
            (group, tx.now),
            |row| Ok((head_in(row)?, row.get(6)?)),
        )?;
        for (head, holder) in held {
            if tx.presence.is_alive(holder)? {
                let extend = "UPDATE ml_heads SET due = ? WHERE grp = ? AND lane = ?";
                tx.run(extend, (tx.due_in(self.options.lease)?, group, head.lane))?;
            } else {
                tracing::warn!(offset = head.offset, "a message's consumer has died");
                self.conclude(tx, head, &Outcome::Crash)?;
            }
        }
        let wake = "UPDATE ml_heads SET due = 0 WHERE grp = ? AND due BETWEEN 1 AND ?";
        tx.run(wake, (group, tx.now)).map(drop)
    }

    /// Whether dispatching more of the log could help a pull for `max` messages.
    fn should_dispatch(&self, tx: &Tx, log: &Log, dispatched: i64, max: i64) -> Result<bool> {
        if dispatched >= log.last_offset || dispatched < log.last_urgent_offset {
            return Ok(dispatched < log.last_offset);
        }
        let has_nth_head = |sql, n: i64| {
            Ok::<_, Error>(tx.first::<(u8,)>(sql, (self.lanes.group, n - 1))?.is_some())
        };
        let available = "SELECT 1 FROM ml_heads WHERE grp = ? AND due = 0 LIMIT 1 OFFSET ?";
        let any = "SELECT 1 FROM ml_heads WHERE grp = ? LIMIT 1 OFFSET ?";
        Ok(!(has_nth_head(available, max)?
            || self.order == Order::PerQueue && has_nth_head(any, self.queue_count.into())?))
    }

    /// How long a pull that found nothing may sleep.
    fn pause(&self, tx: &Tx, log: &Log) -> Result<Duration> {
        let next = "SELECT min(due) FROM ml_heads WHERE grp = ? AND due > 0";
        let (next,): (Option<i64>,) = tx.one(next, [self.lanes.group])?;
        let pauses = next.into_iter().chain(log.next_due).map(|due| period(due - tx.now));
        Ok(pauses.fold(POLL, Duration::min))
    }

    /// Returns up to `max` messages, and how many expired ones it has passed over.
    fn claim_available(
        self: &Arc<Self>,
        tx: &Tx,
        log: &Log,
        max: i64,
    ) -> Result<(Vec<Claimed>, i64)> {
        let (mut claimed, mut expired) = (Vec::new(), 0);
        loop {
            let expired_before = expired;
            let heads = tx.rows(
                "SELECT lane, offset, attempts, back_offs, crashes, suspect FROM ml_heads
                 WHERE grp = ? AND due = 0 ORDER BY suspect DESC, ordinary, offset LIMIT ?",
                (self.lanes.group, if tx.failure.is_some() { max.min(tx.chunk()) } else { max }),
                head_in,
            )?;
            for head in heads {
                // Suspects come first, so nothing new starts while one waits to be alone.
                let Some(permit) = self.isolation.admit(head.history.is_suspect) else { break };
                match log.live_record_at(tx, head.offset)? {
                    Some(record) => claimed.push(self.claim(tx, head, record, permit)?),
                    None => {
                        self.lanes.finish(tx, head.lane, head.offset)?;
                        expired += 1;
                    }
                }
            }
            if !claimed.is_empty() || expired == expired_before || expired >= tx.chunk() {
                return Ok((claimed, expired));
            }
        }
    }

    fn claim(
        self: &Arc<Self>,
        tx: &Tx,
        head: Head,
        record: Record,
        permit: Permit,
    ) -> Result<Claimed> {
        let lease = match head.history.start(&self.options) {
            Start::Finish => self.lanes.finish(tx, head.lane, head.offset).map(|()| None)?,
            Start::Hold(history) => {
                let (head, token) = (Head { history, ..head }, tx.new_token());
                self.update(tx, head, self.options.lease, Some(token))?;
                Some((Box::new(Held { member: self.clone(), head, token }) as _, permit))
            }
        };
        Ok(Claimed { record, attempt: head.history.next_attempt(), lease })
    }

    /// Stores a head's history, and keeps it from others for a time: held, if there is a token.
    fn update(&self, tx: &Tx, head: Head, time: Duration, token: Option<i64>) -> Result<()> {
        let History { attempts, back_offs, crashes, is_suspect } = head.history;
        let due = if time.is_zero() { 0 } else { tx.due_in(time)? };
        let holder = token.map(|_| tx.presence.id);
        tx.run(
            "UPDATE ml_heads SET attempts = ?, back_offs = ?, crashes = ?, suspect = ?, due = ?,
                                 holder = ?, token = ?
             WHERE grp = ? AND lane = ?",
            (
                attempts,
                back_offs,
                crashes,
                is_suspect,
                due,
                holder,
                token,
                self.lanes.group,
                head.lane,
            ),
        )
        .map(drop)
    }

    fn conclude(&self, tx: &Tx, head: Head, outcome: &Outcome) -> Result<()> {
        if let Some(reason) = outcome.reason() {
            tx.run("UPDATE ml_groups SET last_error = ? WHERE id = ?", (reason, self.lanes.group))?;
        }
        match head.history.after(outcome, &self.options) {
            Next::Finish => self.lanes.finish(tx, head.lane, head.offset),
            Next::Retry(history, delay) => self.update(tx, Head { history, ..head }, delay, None),
            Next::DeadLetter(reason) => {
                tracing::error!(offset = head.offset, reason, "a message became a dead letter");
                self.lanes.give_up(tx, head.lane, head.offset, reason)
            }
        }
    }
}

/// The head of a lane that this store holds.
struct Held {
    member: Arc<Member>,
    head: Head,
    token: i64,
}

impl Held {
    fn check(&self, tx: &Tx) -> Result<()> {
        let held = "SELECT 1 FROM ml_heads WHERE grp = ? AND lane = ? AND holder = ? AND token = ?";
        let lease = (self.member.lanes.group, self.head.lane, tx.presence.id, self.token);
        tx.first::<(u8,)>(held, lease)?.map(drop).ok_or_else(Error::lease_lost)
    }
}

impl Lease for Held {
    fn settle(
        self: Box<Self>,
        outcome: Outcome,
        mut writes: Vec<Sql>,
        permit: Permit,
    ) -> Pending<()> {
        let (jobs, topic) = (self.member.jobs.clone(), self.member.lanes.topic);
        let (has_writes, mut permit) = (!writes.is_empty(), Some(permit));
        jobs.run_in_steps(Kind::Settle, Some(topic), move |tx, _| {
            // A pull that finds it gone commits together with this, or later.
            drop(permit.take());
            self.check(tx)?;
            let written = match mem::take(&mut writes) {
                _ if !has_writes => Ok(()),
                writes if writes.is_empty() => Err(tx.lost_writes()),
                writes => match users_sql::run(tx, writes) {
                    Err(error) if error.kind() != ErrorKind::RolledBack => return Err(error),
                    written => written,
                },
            };
            match written {
                Ok(()) => self.member.conclude(tx, self.head, &outcome).map(Step::Done),
                Err(error) => {
                    self.member.conclude(tx, self.head, &Outcome::Fail(short_reason(&error)))?;
                    Ok(Step::Refused(error))
                }
            }
        })
    }
}

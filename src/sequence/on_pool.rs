//! A sequence on a pool: posting to it, and seeing to it that the pool has a job for it whenever one
//! of its tasks may run.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::SequenceState;
use super::pool_queue::{Inbox, Lines, is_plain};
use crate::runtime::catch;
use crate::sync::{Locked, SpinLock, spin_loop};
use crate::task::{Header, Place};
use crate::thread_pool::{Body, Job, Pool, PoolTask, Stored};
use crate::{PendingReason, PendingTask, PostError, Priority};

impl SequenceState {
    #[inline]
    fn expect_pool(&self) -> &Pool {
        self.pool().expect("only a pool's sequence has a queue")
    }

    pub(super) fn collect(&self, lines: &mut Lines) -> Locked<'_, Inbox> {
        self.queue.collect(lines, self.expect_pool())
    }

    /// Posts the immediate task that `make` gives. It runs no user code.
    #[inline(always)]
    pub(crate) fn post(
        self: &Arc<Self>,
        pool: &Pool,
        header: Header,
        make: impl FnOnce() -> Body,
    ) -> Result<(), PostError> {
        pool.service.admit(header)?;
        let Some(mut inbox) = self.queue.inbox.try_lock().or_else(|| self.retry_inbox()) else {
            return self.post_to_overflow(pool, PoolTask { header, body: make() });
        };
        if self.is_closed() {
            return Err(PostError::Closed);
        }
        let priority = self.prioritize(header).priority();
        let slot = if inbox.needs_job(priority) { Some(pool.reserve(priority)?) } else { None };
        self.queue.push(&mut inbox, pool, header, make);
        if let Some(slot) = slot {
            inbox.is_queued[priority as usize] = true;
            drop(inbox);
            slot.publish(Job::turn(self));
            pool.notify();
        } else if inbox.unshown_turn.is_some() {
            self.show_turn(&mut inbox);
        }
        Ok(())
    }

    /// Lets a listing find the tasks that wait behind a running one. It waits for no lock.
    #[cold]
    pub(super) fn show_turn(self: &Arc<Self>, inbox: &mut Inbox) {
        let turn = inbox.unshown_turn.map(|index| &self.expect_pool().turns[usize::from(index)]);
        if let Some(mut turn) = turn.and_then(SpinLock::try_lock) {
            (*turn, inbox.unshown_turn) = (Some(Arc::clone(self)), None);
        }
    }

    /// The lock is held only for a moment, unless its holder has been pre-empted.
    #[cold]
    fn retry_inbox(&self) -> Option<Locked<'_, Inbox>> {
        (0..if cfg!(message_loop_loom) { 0 } else { 6 }).find_map(|tries| {
            (0..1 << tries).for_each(|_| spin_loop());
            self.queue.inbox.try_lock()
        })
    }

    /// It cannot see whether the sequence has a job, and so adds one. A spare job does no harm.
    #[cold]
    fn post_to_overflow(self: &Arc<Self>, pool: &Pool, task: PoolTask) -> Result<(), PostError> {
        if self.is_closed() {
            return Err(PostError::Closed);
        }
        let (header, queue) = (task.header, &self.queue);
        let slot = pool.reserve(self.prioritize(header).priority())?;
        queue.overflow.push(task);
        if !is_plain(header) {
            queue.has_news.store(true, Release);
        }
        slot.publish(Job::turn(self));
        pool.notify();
        Ok(())
    }

    pub(crate) fn note_deadline(&self) {
        self.queue.has_had_deadline.store(true, Relaxed);
    }

    /// Puts the delayed tasks that are due in line. The service thread does this when one is, and so
    /// does whoever must not get ahead of them.
    pub(crate) fn release_due(self: &Arc<Self>) {
        let pool = self.expect_pool();
        if !self.queue.has_had_deadline.load(Relaxed) {
            return;
        }
        pool.with_stored(|stored| {
            let now = pool.service.clock.now();
            let due: Vec<_> = self.items.lock().range(..=(now, u64::MAX)).map(|it| it.1).collect();
            for &id in &due {
                let header = stored.release(id).expect("it has a deadline");
                self.queue.push(&mut self.queue.inbox.lock(), pool, header, || Body::Ticket(id));
            }
            // Under this lock, so that a stop finds either the deadlines or the job.
            if !due.is_empty() {
                self.ask_for_turn();
            }
        });
    }

    pub(super) fn change_on_pool<R>(self: &Arc<Self>, change: impl FnOnce(Place) -> R) -> R {
        self.release_due();
        let mut lines = self.queue.lines.lock();
        let mut inbox = self.collect(&mut lines);
        let result = change(inbox.next_place());
        self.apply_settings();
        self.plan_turn(lines, inbox);
        result
    }

    /// Gives the pool a job, if the sequence needs one.
    pub(crate) fn ask_for_turn(self: &Arc<Self>) {
        let mut lines = self.queue.lines.lock();
        let inbox = self.collect(&mut lines);
        self.plan_turn(lines, inbox);
    }

    /// For a sequence that has been closed: a turn is what ends the values that it owns.
    pub(super) fn ask_for_last_turn(self: &Arc<Self>, pool: &Pool) {
        // A closed pool ends them by itself.
        if let Ok(slot) = pool.reserve(Priority::High) {
            slot.publish(Job::turn(self));
            pool.notify();
        }
    }

    /// Unless a worker has the turn, sees to it that the tasks in `lines` get one when they may run.
    #[inline]
    pub(super) fn plan_turn(
        self: &Arc<Self>,
        mut lines: Locked<'_, Lines>,
        mut inbox: Locked<'_, Inbox>,
    ) {
        if inbox.is_running {
            return self.show_turn(&mut inbox);
        }
        let next = self.first(&lines).map(|header| self.prioritize(header).priority());
        let is_held = next.is_none() && lines.len() > 0;
        let pool = self.expect_pool();
        let slot = next.filter(|&priority| inbox.needs_job(priority)).map(|priority| {
            inbox.is_queued[priority as usize] = true;
            pool.reserve_for_accepted(priority)
        });
        if mem::replace(&mut inbox.is_held, is_held) != is_held {
            pool.set_held(self, is_held);
        }
        if let Some(slot) = slot {
            drop((inbox, lines));
            slot.publish(Job::turn(self));
            pool.notify();
        } else if next.is_none() {
            lines.trim(&mut inbox, pool);
        }
    }

    #[inline(always)]
    fn lets_through(&self, header: Header) -> bool {
        self.holds(header).is_none() || self.expect_pool().is_closed()
    }

    /// The task in `lines` that runs next, if one may.
    #[inline]
    pub(super) fn first(&self, lines: &Lines) -> Option<Header> {
        let heads = lines.all().filter_map(|line| Some(line.front()?.header));
        let order = |&header: &Header| (self.prioritize(header).priority() as u8, header.place());
        heads.filter(|&header| self.lets_through(header)).min_by_key(order)
    }

    /// Removes the tasks that `is_unwanted` picks, and returns how many others are left.
    fn drop_tasks(self: &Arc<Self>, mut is_unwanted: impl FnMut(Header) -> bool) -> usize {
        let pool = self.expect_pool();
        let (unwanted, left) = pool.with_stored(|stored| {
            let mut lines = self.queue.lines.lock();
            drop(self.collect(&mut lines));
            lines.stale_tickets = 0;
            (lines.extract(|task| !task.is_live(stored) || is_unwanted(task.header)), lines.len())
        });
        for PoolTask { header, body } in unwanted {
            self.queue.refund(&pool.service.backlog, header);
            catch(header.origin, || match body {
                Body::Closure(closure) => drop(closure),
                Body::Ticket(ticket) => drop(pool.redeem(ticket)),
            });
        }
        let mut lines = self.queue.lines.lock();
        let inbox = self.collect(&mut lines);
        self.plan_turn(lines, inbox);
        left
    }

    pub(super) fn drop_pool_tasks(self: &Arc<Self>) {
        if self.pool().is_some() {
            self.drop_tasks(|_| true);
        }
    }

    /// For a stop that would like to abandon this sequence's running task.
    pub(crate) fn has_tasks_after_dropping_skipped(self: &Arc<Self>) -> bool {
        let shutdown = self.incoming().shutdown().expect("the pool is stopping");
        self.drop_tasks(|header| shutdown.drops(header)) > 0
    }

    /// Sweeps out the tickets of cancelled tasks once they are a fair part of all, so that they do
    /// not pile up while the sequence is paused or stuck.
    pub(crate) fn note_cancel(self: &Arc<Self>) {
        let mut lines = self.queue.lines.lock();
        lines.stale_tickets += 1;
        if lines.stale_tickets > 16 + lines.len() / 2 {
            drop(lines);
            self.drop_tasks(|_| false);
        }
    }

    pub(crate) fn list(&self, stored: &mut Stored, tasks: &mut Vec<PendingTask>) {
        let mut lines = self.queue.lines.lock();
        drop(self.collect(&mut lines));
        for PoolTask { header, .. } in lines.all().flatten().filter(|task| task.is_live(stored)) {
            let reason = self.holds(*header).unwrap_or(PendingReason::Ready);
            tasks.push(PendingTask::new(self.prioritize(*header), reason));
        }
    }
}

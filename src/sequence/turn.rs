//! The worker that takes a sequence's job has its **turn**: it runs tasks until none may run, or
//! others deserve the worker more.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use super::SequenceState;
use super::pool_queue::Lines;
use crate::Priority;
use crate::sync::Locked;
use crate::task::Header;
use crate::thread_pool::{Worker, run_task};
use crate::time::Stopwatch;

/// After about this long a sequence goes to the back of the pool's queue.
const TURN: Duration = Duration::from_micros(50);

impl SequenceState {
    /// Whether a plain task at the front is the next to run.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        !self.queue.has_news.load(Acquire) && self.has_default_settings()
    }

    /// Runs tasks for a job that `worker` has taken from a queue of `priority`.
    #[inline(always)]
    pub(crate) fn take_turn(self: &Arc<Self>, worker: &Worker, priority: Priority) {
        let mut inbox = self.queue.lock_inbox();
        inbox.is_queued[priority as usize] = false;
        if mem::replace(&mut inbox.is_running, true) {
            return self.show_turn(&mut inbox);
        }
        let only = inbox.only.as_mut().filter(|_| priority == Priority::Normal && self.is_plain());
        let Some(task) = only else {
            drop(inbox);
            return self.run_lines(worker, priority, 0);
        };
        self.queue.refund(&worker.pool.service.backlog, task.header);
        run_task!(worker, task, {
            mem::forget(inbox.only.take());
            inbox.unshown_turn = Some(worker.index as u16);
            drop(inbox);
        });

        let mut inbox = self.queue.lock_inbox();
        inbox.unshown_turn = None;
        if inbox.is_idle() && self.queue.overflow.is_empty() && !self.is_closed() {
            inbox.is_running = false;
        } else {
            drop(inbox);
            self.run_lines(worker, priority, 1);
        }
    }

    /// Goes on with a turn in which `count` tasks have run.
    #[inline(never)]
    fn run_lines(self: &Arc<Self>, worker: &Worker, priority: Priority, mut count: u32) {
        worker.show_turn();
        let (pool, queue, start) = (&*worker.pool, &self.queue, Stopwatch::start());
        loop {
            let mut lines = queue.lines.lock();
            let (line, own) = if lines.is_plain() && self.is_plain() {
                (&mut lines.plain, Priority::Normal)
            } else {
                let next;
                (lines, next) = self.choose(lines);
                let Some(header) = next else { return self.end_turn(lines) };
                (lines.line_for(header), self.prioritize(header).priority())
            };
            let is_over = || count.is_multiple_of(2) && start.has_passed(TURN);
            let must_yield = || pool.has_job_above(own) || worker.was_replaced() || is_over();
            if priority.outranks(own) || count > 0 && must_yield() {
                return self.end_turn(lines);
            }
            let task = line.front_mut().expect("it was just found");
            queue.refund(&pool.service.backlog, task.header);
            run_task!(worker, task, (mem::forget(line.pop_front()), drop(lines)));
            count += 1;
        }
    }

    /// Collects, and finds the task that runs next.
    #[inline(never)]
    fn choose<'a>(
        self: &'a Arc<Self>,
        mut lines: Locked<'a, Lines>,
    ) -> (Locked<'a, Lines>, Option<Header>) {
        let look = |lines: &mut Lines| {
            drop(self.collect(lines));
            lines.drop_empty_lines();
            self.first(lines).filter(|_| !self.is_closed())
        };
        let mut next = look(&mut lines);
        if next.is_some_and(|header| header.priority() == Priority::Idle) {
            // An idle task must not get ahead of a timer that the service thread has yet to notice.
            drop(lines);
            self.release_due();
            lines = self.queue.lines.lock();
            next = look(&mut lines);
        }
        (lines, next)
    }

    #[inline(never)]
    fn end_turn(self: &Arc<Self>, mut lines: Locked<'_, Lines>) {
        let mut inbox = self.collect(&mut lines);
        inbox.is_running = false;
        if !self.is_closed() {
            return self.plan_turn(lines, inbox);
        }
        drop((inbox, lines));
        self.drop_pool_tasks();
        self.end_owned();
    }
}

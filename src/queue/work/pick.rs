//! Picking the task that runs next, and listing those that wait.

use std::sync::atomic::Ordering::Acquire;

use super::ready::{Body, Next, Rules};
use super::{NO_LIMIT, WorkQueue};
use crate::queue::incoming::News;
use crate::queue::{PendingReason, PendingTask, PendingTasks};
use crate::sync::{AtomicU64, real_now};
use crate::task::{Closure, Header, Local, Priority};
use crate::time::Time;

/// How many tasks may step aside before the loop gets to look at the clock.
const STEPS_AT_A_TIME: usize = 256;

/// The level of the loop that asks for a task.
#[derive(Clone, Copy)]
pub(crate) struct RunLevel<'a> {
    pub(crate) nested: bool,
    /// It takes only tasks from before this place, which a quit sets.
    pub(crate) limit: &'a AtomicU64,
    /// False for a caller that will ask again before it sleeps or ends. It may then be told that
    /// there is no task when one waits behind an unfinished post.
    pub(crate) exact: bool,
}

pub(crate) enum Pick {
    Task(Next),
    /// Blocked tasks were moved aside, and there are more to look at.
    AskAgain,
    Nothing,
}

impl WorkQueue {
    /// Finds the task that runs next, and leaves it where it is.
    #[inline(always)]
    pub(crate) fn pick(&mut self, level: RunLevel<'_>) -> Pick {
        // Nearly always it is the first task of normal priority, or there is none.
        let rules = self.rules(level);
        let [high, normal, idle] = &mut self.ready;
        let next = normal.first(rules, level.exact);
        if high.is_empty() && !self.incoming.wake_state.has(News::ANY) {
            match next {
                Some(next) if rules.allow(next.header) => return Pick::Task(next),
                None if idle.is_empty() => return Pick::Nothing,
                _ => {}
            }
        }
        self.search(level)
    }

    #[inline(never)]
    fn search(&mut self, level: RunLevel<'_>) -> Pick {
        let (mut has_collected, mut has_read_clock) = (false, false);
        for _ in 0..STEPS_AT_A_TIME {
            // The lowest priority is read first and the news last. So whatever was posted before
            // the task that is found, and outranks it, is seen too.
            let rules = self.rules(level);
            let queues = self.ready.iter_mut().rev().filter(|queue| !queue.is_empty());
            let next = queues.fold(None, |lower, queue| queue.first(rules, true).or(lower));
            let is_idle = next.is_some_and(|next| next.header.priority() == Priority::Idle);

            let is_old = next.is_some_and(|next| next.header.place() < self.collected_to);
            let news = if is_old && !is_idle { News::ANY_BUT_ARRIVAL } else { News::ANY };
            // One collection settles what came before it, however much news follows.
            let is_settled = has_collected && (is_old || next.is_none());
            if !is_settled && self.incoming.wake_state.has(news) {
                self.collect(None);
                has_collected = true;
                continue;
            }
            let Some(next) = next else { return Pick::Nothing };
            if !rules.allow(next.header) {
                self.queue_of(next.header).step_aside(next);
            } else if is_idle && !has_read_clock && self.deadline_bound() != Time::NEVER {
                // An idle task must not get ahead of a timer that the loop has yet to notice.
                self.release_due(real_now());
                has_read_clock = true;
            } else {
                return Pick::Task(next);
            }
        }
        Pick::AskAgain
    }

    #[inline(always)]
    fn rules(&self, level: RunLevel<'_>) -> Rules {
        let RunLevel { nested, limit, .. } = level;
        let rules = Rules { nested, barrier: self.barrier, limit: limit.load(Acquire) };
        match self.shutdown {
            None => rules,
            Some(_) if self.draining && !nested => Rules { barrier: NO_LIMIT, ..rules },
            Some(_) => Rules { limit: 0, ..rules },
        }
    }

    /// Removes `next`, which was picked under this borrow. `None` means that it was cancelled.
    #[inline(always)]
    pub(crate) fn remove(&mut self, next: Next) -> Option<Closure<Local>> {
        match self.queue_of(next.header).remove(next)?.body {
            Body::Task(closure) => Some(closure),
            Body::Ticket(key) => self.slots.redeem(key),
        }
    }

    /// Whether there is something to collect that must keep the loop awake.
    #[inline(always)]
    pub(crate) fn has_news(&self) -> bool {
        self.incoming.wake_state.has(News::ANY_BUT_CANCEL)
    }

    /// Whether a plain post from another thread waits. See [`RunLevel`] for `exact`.
    #[inline(always)]
    pub(crate) fn has_remote_task(&mut self, exact: bool) -> bool {
        let [high, normal, idle] = &mut self.ready;
        normal.remote.peek(exact).is_some()
            || high.remote.peek(true).is_some()
            || idle.remote.peek(true).is_some()
    }

    /// Whether a poster has reserved a slot that the loop has not read.
    pub(crate) fn has_unfinished_post(&self) -> bool {
        self.ready.iter().any(|queue| !queue.remote.is_drained())
    }

    /// Lists the waiting tasks, as a level that is or is not `nested` sees them.
    pub(crate) fn pending(&mut self, nested: bool) -> PendingTasks {
        self.collect(None);
        let rules = Rules { nested, barrier: self.barrier, limit: NO_LIMIT };
        let listed = |header: Header, reason| PendingTask {
            origin: header.origin,
            priority: header.priority(),
            reason,
        };
        let mut tasks = Vec::new();
        for queue in &mut self.ready {
            // That merges the queues, and keeps the order.
            while let Some(next) = queue.first_in_line(true)
                && next.header.place() < self.collected_to
            {
                queue.step_aside(next);
            }
            let live = queue.blocked.list().filter(|(entry, _)| entry.is_live(&self.slots));
            tasks.extend(live.map(|(entry, is_free)| match entry.header {
                header if rules.hold(header) => listed(header, PendingReason::Barrier),
                header if rules.defer(header) || !is_free => listed(header, PendingReason::Nested),
                header => listed(header, PendingReason::Ready),
            }));
        }
        let now = self.incoming.clock.now();
        let delayed = self.slots.delayed();
        tasks.extend(delayed.map(|(due, it)| listed(it, PendingReason::Delayed(due.since(now)))));
        PendingTasks(tasks)
    }
}

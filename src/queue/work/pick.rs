//! Picking the task that runs next, and listing those that wait.

use std::cell::{Cell, RefMut};
use std::sync::atomic::Ordering::Acquire;

use super::ready::{Body, Entry, Next, Queue, Rules};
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
    /// there is no task when one waits behind an unfinished post, or has yet to be collected.
    pub(crate) thorough: bool,
}

/// What the loop remembers of the task that it runs, in case that has to wait for a callback.
#[derive(Clone, Copy)]
pub(crate) struct Running {
    pub(crate) header: Header,
    /// Its rank among the tasks set aside, or zero if it has never been one of them.
    pub(super) rank: u64,
}

impl Running {
    pub(crate) fn new(header: Header) -> Self {
        Self { header, rank: 0 }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Pick {
    Task(Next),
    /// Tasks that may not run were set aside, and there are more to look at.
    AskAgain,
    Nothing,
}

impl WorkQueue {
    /// Finds the task that runs next, and leaves it where it is.
    #[inline(always)]
    pub(crate) fn pick(&mut self, level: RunLevel<'_>) -> Pick {
        // Nearly always the first task of the highest priority that has one may run, and there is
        // no news. `search` says why the checks come in this order.
        let first = self.ready[Priority::Normal as usize].first_in_line(level.thorough);
        let [high, normal, idle] = &mut self.ready;
        let pick = if !high.is_empty() {
            let first = high.first_in_line(true);
            self.pick_if_plain(Priority::High, first, level)
        } else if first.is_some() || !normal.aside.is_empty() {
            self.pick_if_plain(Priority::Normal, first, level)
        } else if idle.is_empty() {
            let news = if level.thorough { News::ANY } else { News::ANY_BUT_ARRIVAL };
            (!self.incoming.wake_state.has(news)).then_some(Pick::Nothing)
        } else {
            let first = idle.first_in_line(true);
            let is_alone =
                normal.is_empty() && high.is_empty() && self.deadline_bound() == Time::NEVER;
            self.pick_if_plain(Priority::Idle, first.filter(|_| is_alone), level)
        };
        pick.unwrap_or_else(|| self.search(level.nested, level.limit))
    }

    #[inline(always)]
    fn pick_if_plain(
        &self,
        priority: Priority,
        first: Option<(Header, Queue)>,
        level: RunLevel<'_>,
    ) -> Option<Pick> {
        let (header, queue) = first?;
        let is_plain = self.ready[priority as usize].aside.is_empty()
            && self.rules(level).allow(header)
            && !self.incoming.wake_state.has(self.news_that_may_outrank(header));
        is_plain.then_some(Pick::Task(Next { priority, queue }))
    }

    /// An arrival is newer than the last collection, so it outranks an older task only if that is idle.
    #[inline(always)]
    fn news_that_may_outrank(&self, header: Header) -> News {
        let is_older = header.place() < self.collected_to && header.priority() != Priority::Idle;
        if is_older { News::ANY_BUT_ARRIVAL } else { News::ANY }
    }

    #[inline(never)]
    fn search(&mut self, nested: bool, limit: &AtomicU64) -> Pick {
        let (mut has_collected, mut has_read_clock) = (false, false);
        for _ in 0..STEPS_AT_A_TIME {
            // The lowest priority is read first and the news last. So whatever was posted before
            // the task that is found, and outranks it, is seen too.
            let rules = self.rules(RunLevel { nested, limit, thorough: true });
            let [high, normal, idle] = &mut self.ready;
            let (idle, normal, high) = (idle.first(rules), normal.first(rules), high.first(rules));
            let first = high.or(normal).or(idle);
            let is_idle = high.or(normal).is_none();

            let precedes_collection =
                first.is_some_and(|(header, _)| header.place() < self.collected_to);
            let news = first.map_or(News::ANY, |(header, _)| self.news_that_may_outrank(header));
            // After one full collection, newer news cannot concern an earlier task. It is ignored,
            // or constant posting would keep that task from ever running.
            let is_settled = has_collected && (precedes_collection || first.is_none());
            if !is_settled && self.incoming.wake_state.has(news) {
                if is_idle && first.is_some() || rules.limit != NO_LIMIT {
                    // An idle task must see every task that could outrank it, and a run that has
                    // been quit must end even if the flood does not.
                    self.collect(None);
                    has_collected = true;
                } else {
                    has_collected = self.collect_some();
                }
                continue;
            }
            let Some((header, queue)) = first else { return Pick::Nothing };
            if !rules.allow(header) {
                self.queue_of(header).step_aside(queue);
            } else if is_idle && !has_read_clock && self.deadline_bound() != Time::NEVER {
                // An idle task must not get ahead of a timer that the loop has yet to notice.
                self.release_due(real_now());
                has_read_clock = true;
            } else {
                return Pick::Task(Next { priority: header.priority(), queue });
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

    /// Ends the borrow under which `next` was picked, notes the task in `running`, and runs it.
    #[inline(always)]
    pub(crate) fn run(mut work: RefMut<'_, Self>, next: Next, running: &Cell<Running>) {
        let priority = next.priority as usize;
        if next.queue == Queue::Remote {
            return Closure::run_in_place(RefMut::map(work, |work| {
                let task = work.ready[priority].remote.pop_in_place().1;
                work.incoming.running.store(Some(task.header.origin));
                running.set(Running::new(task.header));
                &mut task.closure
            }));
        }
        if next.queue == Queue::Aside {
            let task = work.remove(next);
            drop(work);
            if let Some((task, closure)) = task {
                running.set(task);
                closure.run();
            }
            return;
        }
        Closure::run_in_place(RefMut::map(
            work,
            #[inline(always)]
            |Self { ready, table, incoming, .. }| {
                let queue = &mut ready[priority];
                let fifo = if next.queue == Queue::Local {
                    &mut queue.local
                } else {
                    &mut queue.collected
                };
                let Entry { header, body } = fifo.pop_in_place();
                incoming.running.store(Some(header.origin));
                running.set(Running::new(*header));
                body.redeem(table)
            },
        ));
    }

    /// Whether `next` is in line, and a stop runs it. Such a task can run where it lies.
    #[inline]
    pub(crate) fn runs_at_stop(&mut self, next: Next) -> bool {
        let queue = &mut self.ready[next.priority as usize];
        let header = match next.queue {
            Queue::Remote => queue.remote.peek(true).map(|task| task.header),
            Queue::Local => queue.local.front().map(|entry| entry.header),
            Queue::Collected => queue.collected.front().map(|entry| entry.header),
            Queue::Aside => None,
        };
        header.zip(self.shutdown()).is_some_and(|(header, how)| !how.drops(header))
    }

    /// Removes `next`, which was picked under this borrow. `None` means that it was cancelled.
    #[inline(never)]
    pub(crate) fn remove(&mut self, next: Next) -> Option<(Running, Closure<Local>)> {
        let (Entry { header, body }, rank) = self.ready[next.priority as usize].remove(next.queue);
        let closure = match body {
            Body::Task(closure) => closure,
            Body::Ticket(key) => self.table.redeem(key)?,
        };
        self.incoming.running.store(Some(header.origin));
        Some((Running { header, rank }, closure))
    }

    /// Whether there is something to collect that must keep the loop awake.
    #[inline(always)]
    pub(crate) fn has_news(&self) -> bool {
        self.incoming.wake_state.has(News::ANY_BUT_CANCEL)
    }

    /// Whether a plain post from another thread waits. See [`RunLevel`] for `thorough`.
    #[inline(always)]
    pub(crate) fn has_remote_task(&mut self, thorough: bool) -> bool {
        let [high, normal, idle] = &mut self.ready;
        normal.remote.peek(thorough).is_some()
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
        let listed = PendingTask::new;
        let (mut tasks, sequences) = (Vec::new(), self.incoming.cancelable.sequences_by_proxy());
        let held_by_sequence = |entry: &Entry| match entry.body {
            Body::Ticket(key) => sequences.get(&key.generation)?.holds_on_loop(entry.header),
            Body::Task(_) => None,
        };
        for queue in &mut self.ready {
            // That merges the queues, and keeps the order.
            while let Some((header, from)) = queue.first_in_line(true)
                && header.place() < self.collected_to
            {
                queue.step_aside(from);
            }
            let live = queue.aside.list().filter(|(entry, _)| entry.is_live(&self.table));
            tasks.extend(live.map(|(entry, reason)| match entry.header {
                header if rules.is_behind_barrier(header) => listed(header, PendingReason::Barrier),
                header if rules.waits_for_outermost(header) => {
                    listed(header, PendingReason::Nested)
                }
                header => listed(header, held_by_sequence(entry).unwrap_or(reason)),
            }));
        }
        let now = self.incoming.clock.now();
        let delayed = self.table.delayed();
        tasks.extend(delayed.map(|(due, it)| listed(it, PendingReason::Delayed(due.since(now)))));
        PendingTasks(tasks)
    }
}

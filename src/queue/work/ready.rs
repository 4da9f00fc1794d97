//! The tasks of one priority that wait for no deadline.
//!
//! They come from three queues, each in order by itself. The next task is the one with the lowest
//! place, so nothing is copied from one queue to another. Only a task that may not run when its
//! turn comes is moved: it steps aside, into [`SetAside`].

use std::mem;
use std::sync::Arc;

use super::aside::SetAside;
use super::task_table::TaskTable;
use crate::backlog::Backlog;
use crate::collections::mpsc::Receiver;
use crate::collections::{Fifo, Key};
use crate::task::{Closure, Flag, Header, Local, Place, Priority, Sendable, Task};

pub(super) struct Entry {
    pub(super) header: Header,
    pub(super) body: Body,
}

pub(super) enum Body {
    Task(Closure<Local>),
    /// A task that can be cancelled stays in the table, and only its key waits here.
    Ticket(Key),
}

impl Body {
    /// The task, or one that does nothing if it was cancelled.
    #[inline(always)]
    pub(super) fn redeem(&mut self, table: &mut TaskTable) -> &mut Closure<Local> {
        #[inline(never)]
        fn exchange(body: &mut Body, key: Key, table: &mut TaskTable) {
            *body = Body::Task(table.redeem(key).unwrap_or_default());
        }

        if let Self::Ticket(key) = *self {
            exchange(self, key, table);
        }
        let Self::Task(closure) = self else { unreachable!("the ticket was exchanged") };
        closure
    }
}

impl Default for Entry {
    fn default() -> Self {
        Self { header: Header::here(), body: Body::Task(Closure::default()) }
    }
}

impl Entry {
    pub(super) fn is_live(&self, table: &TaskTable) -> bool {
        !matches!(self.body, Body::Ticket(key) if !table.contains(key))
    }
}

/// What one level of the loop may run.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) nested: bool,
    /// The place of the oldest barrier that is up.
    pub(super) barrier: Place,
    /// The place of the quit that ends this level.
    pub(super) limit: Place,
}

impl Rules {
    #[inline]
    pub(super) fn allow(self, header: Header) -> bool {
        header.place() < self.limit
            && !self.is_behind_barrier(header)
            && !self.waits_for_outermost(header)
    }

    #[inline]
    pub(super) fn is_behind_barrier(self, header: Header) -> bool {
        header.place() > self.barrier && !header.is(Flag::PassesBarriers) && !header.is(Flag::Front)
    }

    #[inline]
    pub(super) fn waits_for_outermost(self, header: Header) -> bool {
        self.nested && header.is(Flag::NonNestable)
    }
}

/// Where the next task is. It fits in a register.
#[derive(Clone, Copy)]
pub(crate) struct Next {
    pub(super) priority: Priority,
    pub(super) queue: Queue,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Queue {
    Local,
    Remote,
    Collected,
    Aside,
}

pub(super) struct ReadyQueue {
    /// Posts from the loop's own thread.
    pub(super) local: Fifo<Entry>,
    /// Plain posts from other threads.
    pub(super) remote: Receiver<Task<Sendable>>,
    /// Delayed tasks that have fallen due, and whatever else the loop has collected.
    pub(super) collected: Fifo<Entry>,
    pub(super) aside: SetAside,
    /// How many remote posts there had been at the last local one.
    remote_posts: u64,
}

impl ReadyQueue {
    pub(super) fn new(remote: Receiver<Task<Sendable>>, backlog: &Arc<Backlog>) -> Self {
        Self {
            local: Fifo::new(backlog),
            remote,
            collected: Fifo::new(backlog),
            aside: SetAside::new(backlog),
            remote_posts: 0,
        }
    }

    /// Whether another thread has posted since the last call.
    #[inline]
    pub(super) fn has_new_remote_posts(&mut self) -> bool {
        let reserved = self.remote.reserved();
        mem::replace(&mut self.remote_posts, reserved) != reserved
    }

    /// Whether any tasks that it has are plain posts.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.collected.is_empty() && self.aside.is_empty()
    }

    #[inline(always)]
    pub(super) fn is_empty(&mut self) -> bool {
        self.is_plain() && self.local.is_empty() && self.remote.peek(true).is_none()
    }

    /// The first task set aside that may run now, or else the first in line, which may have to step
    /// aside.
    #[inline(always)]
    pub(super) fn first(&mut self, rules: Rules) -> Option<(Header, Queue)> {
        let in_line = self.first_in_line(true).filter(|(header, _)| header.place() < rules.limit);
        // A task that came here with its sequence, from another priority, has not had its turn. If it
        // shares its place it was delayed, and fell due after the plain tasks there were posted.
        let precedes = |aside: Header, (first, queue): (Header, Queue)| {
            let wins_tie = queue == Queue::Collected || !aside.is(Flag::Proxy);
            aside.place() < first.place() + u64::from(wins_tie)
        };
        if !self.aside.is_empty()
            && let Some(header) = self.aside.first(rules)
            && (header.is(Flag::Front) || in_line.is_none_or(|first| precedes(header, first)))
        {
            return Some((header, Queue::Aside));
        }
        in_line
    }

    /// See [`Receiver::peek`] for `thorough`.
    #[inline(always)]
    pub(super) fn first_in_line(&mut self, thorough: bool) -> Option<(Header, Queue)> {
        let thorough = thorough || !self.local.is_empty() || !self.collected.is_empty();
        let mut first = self.remote.peek(thorough).map(|task| (task.header, Queue::Remote));
        // Among tasks with the same place the local ones are first, and the collected ones last.
        if let Some(Entry { header, .. }) = self.local.front()
            && first.is_none_or(|(first, _)| header.place() <= first.place())
        {
            first = Some((*header, Queue::Local));
        }
        if let Some(Entry { header, .. }) = self.collected.front()
            && first.is_none_or(|(first, _)| header.place() < first.place())
        {
            first = Some((*header, Queue::Collected));
        }
        first
    }

    /// Removes the task that has just been found in `queue`. Also returns its rank among the
    /// tasks set aside, or zero.
    pub(super) fn remove(&mut self, queue: Queue) -> (Entry, u64) {
        match queue {
            Queue::Local => (mem::take(self.local.pop_in_place()), 0),
            Queue::Collected => (mem::take(self.collected.pop_in_place()), 0),
            Queue::Aside => self.aside.remove_first(),
            Queue::Remote => {
                let Task { header, closure } = self.remote.pop_in_place().1;
                (Entry { header: *header, body: Body::Task(mem::take(closure).into_local()) }, 0)
            }
        }
    }

    /// Moves the task that has just been found in `queue` among the tasks set aside.
    pub(super) fn step_aside(&mut self, queue: Queue) {
        let (entry, _) = self.remove(queue);
        self.aside.push(entry, 0, None);
    }

    #[cold]
    pub(super) fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.local.retain(&keep);
        self.collected.retain(&keep);
        self.aside.retain(&keep);
    }

    pub(super) fn trim(&mut self) {
        self.local.trim();
        self.remote.trim();
        self.collected.trim();
        self.aside.trim();
    }
}

//! The tasks of one priority that wait for no deadline.
//!
//! They come from three queues, each in order by itself. The next task is the one with the lowest
//! place, so nothing is copied from one queue to another. Only a task that may not run when its
//! turn comes is moved: it steps aside, into [`Blocked`].

use std::sync::Arc;

use super::blocked::Blocked;
use super::delayed::Slots;
use crate::backlog::Backlog;
use crate::collections::mpsc::Receiver;
use crate::collections::{Fifo, Key};
use crate::task::{Closure, Flag, Header, Local, Place, Sendable, Task};

pub(super) struct Entry {
    pub(super) header: Header,
    pub(super) body: Body,
}

pub(super) enum Body {
    Task(Closure<Local>),
    /// A task that can be cancelled stays in its slot, and only its key waits here.
    Ticket(Key),
}

impl Entry {
    pub(super) fn is_live(&self, slots: &Slots) -> bool {
        !matches!(self.body, Body::Ticket(key) if !slots.contains(key))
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
        header.place() < self.limit && !self.hold(header) && !self.defer(header)
    }

    #[inline]
    pub(super) fn hold(self, header: Header) -> bool {
        header.place() > self.barrier && !header.is(Flag::PassesBarriers) && !header.is(Flag::Front)
    }

    #[inline]
    pub(super) fn defer(self, header: Header) -> bool {
        self.nested && header.is(Flag::NonNestable)
    }
}

/// The task that is next, and where it is.
#[derive(Clone, Copy)]
pub(crate) struct Next {
    pub(crate) header: Header,
    /// Its rank among the blocked tasks, or zero if it has never been one of them.
    pub(super) rank: u64,
    pub(super) queue: Queue,
}

#[derive(Clone, Copy)]
pub(super) enum Queue {
    Local,
    Remote,
    Collected,
    /// The index of a line of blocked tasks.
    Blocked(u32),
}

impl Next {
    /// Stands for code that is no task.
    pub(crate) fn outside_tasks(header: Header) -> Self {
        Self { header, rank: 0, queue: Queue::Local }
    }
}

pub(super) struct ReadyQueue {
    /// Posts from the loop's own thread.
    pub(super) local: Fifo<Entry>,
    /// Plain posts from other threads.
    pub(super) remote: Receiver<Task<Sendable>>,
    /// Delayed tasks that have fallen due, and whatever else the loop has collected.
    pub(super) collected: Fifo<Entry>,
    pub(super) blocked: Blocked,
    /// How many remote posts there had been at the last local one.
    remote_posts: u64,
}

impl ReadyQueue {
    pub(super) fn new(remote: Receiver<Task<Sendable>>, backlog: &Arc<Backlog>) -> Self {
        Self {
            local: Fifo::new(backlog),
            remote,
            collected: Fifo::new(backlog),
            blocked: Blocked::new(backlog),
            remote_posts: 0,
        }
    }

    /// Whether another thread has posted since the last call.
    #[inline]
    pub(super) fn has_new_remote_posts(&mut self) -> bool {
        let reserved = self.remote.reserved();
        std::mem::replace(&mut self.remote_posts, reserved) != reserved
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.local.is_empty()
            && self.collected.is_empty()
            && self.blocked.is_empty()
            && self.remote.is_drained()
    }

    /// The first blocked task that may run now, or else the first in line, which may have to step
    /// aside. See [`Receiver::peek`] for `exact`.
    #[inline(always)]
    pub(super) fn first(&mut self, rules: Rules, exact: bool) -> Option<Next> {
        if !self.blocked.is_empty()
            && let Some(next) = self.blocked.first(rules)
        {
            return Some(next);
        }
        self.first_in_line(exact).filter(|next| next.header.place() < rules.limit)
    }

    #[inline(always)]
    pub(super) fn first_in_line(&mut self, exact: bool) -> Option<Next> {
        let next = |header, queue| Next { header, rank: 0, queue };
        let local = self.local.front().map(|entry| next(entry.header, Queue::Local));
        let collected = self.collected.front().map(|entry| next(entry.header, Queue::Collected));
        let remote = self.remote.peek(exact || local.is_some() || collected.is_some());
        let remote = remote.map(|task| next(task.header, Queue::Remote));
        earlier(earlier(local, remote), collected)
    }

    /// Removes `next`, which has just been found.
    #[inline(always)]
    pub(super) fn remove(&mut self, next: Next) -> Option<Entry> {
        match next.queue {
            Queue::Local => self.local.pop(),
            Queue::Remote => self.remote.pop_peeked().map(|(_, Task { header, closure })| Entry {
                header,
                body: Body::Task(closure.into_local()),
            }),
            Queue::Collected => self.collected.pop(),
            Queue::Blocked(line) => self.blocked.remove(line as usize, next.header),
        }
    }

    /// Moves `next`, which has just been found in line, among the blocked tasks.
    pub(super) fn step_aside(&mut self, next: Next) {
        if let Some(entry) = self.remove(next) {
            self.blocked.push(entry, 0, None);
        }
    }

    #[cold]
    pub(super) fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.local.retain(&keep);
        self.collected.retain(&keep);
        self.blocked.retain(&keep);
    }

    pub(super) fn trim(&mut self) {
        self.local.trim();
        self.remote.trim();
        self.collected.trim();
        self.blocked.trim();
    }
}

/// Of two tasks with the same place, `first` is the earlier.
#[inline(always)]
fn earlier(first: Option<Next>, second: Option<Next>) -> Option<Next> {
    match (first, second) {
        (Some(first), Some(second)) if second.header.place() < first.header.place() => Some(second),
        _ => first.or(second),
    }
}

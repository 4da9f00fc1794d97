//! The tasks of one priority, on the loop's thread.
//!
//! A task that may not run when it reaches the head of the line steps aside, once, into a queue
//! that keeps its order. So the backlog is not rescanned, except once after a nesting that had to
//! skip a task that passes barriers while others were held.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::slots::Slot;
use crate::task::{Closure, Epoch, Flag, Header, Local, Origin, Pool, Priority, TaskQueue};

/// What one level of the loop may run.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) nested: bool,
    /// The epoch of the oldest barrier that is up.
    pub(super) barrier: Epoch,
    /// The epoch of the quit that ends this level.
    pub(super) limit: Epoch,
}

#[derive(PartialEq)]
pub(super) enum Verdict {
    Run,
    AfterQuit,
    Hold,
    Defer,
}

impl Rules {
    #[inline]
    pub(super) fn judge(self, header: Header) -> Verdict {
        if header.epoch() >= self.limit {
            Verdict::AfterQuit
        } else if header.epoch() >= self.barrier && !header.is(Flag::PassesBarriers) {
            Verdict::Hold
        } else if self.nested && header.is(Flag::NonNestable) {
            Verdict::Defer
        } else {
            Verdict::Run
        }
    }
}

/// A lane's queues, from the oldest tasks to the newest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Queue {
    /// Non-nestable tasks that a nested run skipped.
    Deferred,
    /// Tasks that met a barrier.
    Held,
    Line,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Head(Queue),
    /// At the head too, but as a ticket.
    Ticket(Queue),
    Front,
}

impl Place {
    pub(super) const LINE: Self = Self::Head(Queue::Line);
}

/// The task that runs next, still in its place. It fits in two registers.
#[derive(Clone, Copy)]
pub(crate) struct Next {
    pub(crate) origin: Origin,
    pub(super) priority: Priority,
    pub(super) place: Place,
}

pub(super) struct Lane {
    /// Set while anything may be waiting outside the line.
    has_detours: bool,
    /// A task that passes barriers is among the held, where it waits for a nesting to end.
    holds_deferred: bool,
    pub(super) queues: [TaskQueue<Local>; 3],
    /// Tasks posted at the front. The last one runs first, whatever barriers are up.
    pub(super) front: Vec<Slot<Local>>,
    next_in_front: usize,
}

impl Lane {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        Self {
            has_detours: false,
            holds_deferred: false,
            queues: [(); 3].map(|()| TaskQueue::new(pool)),
            front: Vec::new(),
            next_in_front: 0,
        }
    }

    pub(super) fn push_front(&mut self, slot: Slot<Local>) {
        self.has_detours = true;
        self.front.push(slot);
    }

    /// Removes the task that [`next`](Self::next) has just found at the front.
    pub(super) fn take_front(&mut self) -> Closure<Local> {
        let slot = self.front.remove(self.next_in_front);
        if self.front.is_empty() {
            self.front.shrink_to(16);
        }
        slot.closure
    }

    /// May say no once more after the last task has left a detour.
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        !self.has_detours && self[Queue::Line].is_empty()
    }

    /// The origin of the first task, if it is in the line, is no ticket, and may run.
    #[inline(always)]
    pub(super) fn plain_head(&self, rules: Rules) -> Option<Origin> {
        let header = self[Queue::Line].front()?;
        let is_plain = !self.has_detours
            && !header.is(Flag::Cancelable)
            && rules.judge(header) == Verdict::Run;
        is_plain.then_some(header.origin)
    }

    /// Finds the next task that may run, and leaves it where it is.
    pub(super) fn next(&mut self, rules: Rules) -> Option<Next> {
        let found = |header: Header, place| Next {
            origin: header.origin,
            priority: header.priority(),
            place,
        };
        if let Some(index) = self.front.iter().rposition(|slot| slot.header.epoch() < rules.limit) {
            self.next_in_front = index;
            return Some(found(self.front[index].header, Place::Front));
        }
        let next = [Queue::Deferred, Queue::Held, Queue::Line].into_iter().find_map(|queue| {
            let header = self.runnable_head(queue, rules)?;
            Some(found(
                header,
                if header.is(Flag::Cancelable) { Place::Ticket(queue) } else { Place::Head(queue) },
            ))
        });
        self.has_detours = !(self.front.is_empty()
            && self[Queue::Deferred].is_empty()
            && self[Queue::Held].is_empty());
        next
    }

    #[inline]
    fn runnable_head(&mut self, queue: Queue, rules: Rules) -> Option<Header> {
        loop {
            let header = self[queue].front()?;
            let aside = match rules.judge(header) {
                Verdict::Run => return Some(header),
                Verdict::AfterQuit => return None,
                Verdict::Hold if self.holds_deferred && !rules.nested => {
                    self.return_held_to_line();
                    continue;
                }
                Verdict::Hold => Queue::Held,
                // It must not get ahead of the held tasks, as their barrier may be lifted first.
                Verdict::Defer if queue == Queue::Line && !self[Queue::Held].is_empty() => {
                    self.holds_deferred = true;
                    Queue::Held
                }
                Verdict::Defer => Queue::Deferred,
            };
            // If it is already there, so is everything behind it.
            let [from, to] = self.queues.get_disjoint_mut([queue as usize, aside as usize]).ok()?;
            to.push_first_of(from);
        }
    }

    #[cold]
    fn return_held_to_line(&mut self) {
        self.holds_deferred = false;
        let [_, held, line] = &mut self.queues;
        while !line.is_empty() {
            held.push_first_of(line);
        }
        held.swap(line);
    }
}

impl Index<Queue> for Lane {
    type Output = TaskQueue<Local>;

    #[inline]
    fn index(&self, queue: Queue) -> &Self::Output {
        &self.queues[queue as usize]
    }
}

impl IndexMut<Queue> for Lane {
    #[inline]
    fn index_mut(&mut self, queue: Queue) -> &mut Self::Output {
        &mut self.queues[queue as usize]
    }
}

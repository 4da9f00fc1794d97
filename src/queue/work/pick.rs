//! Picking the task that runs next, and taking it out.

use std::cell::RefMut;
use std::sync::atomic::Ordering::Acquire;

use super::{NO_LIMIT, WorkQueue};
use crate::queue::News;
use crate::queue::lane::{Next, Place, Rules};
use crate::sync::{AtomicU64, real_now};
use crate::task::{Closure, Fate, Local, Priority, TaskQueue, Ticket};
use crate::time::Time;

impl WorkQueue {
    /// Finds the task that runs next at a level that stops at the epoch in `limit`.
    #[inline(always)]
    pub(crate) fn next(&mut self, nested: bool, limit: &AtomicU64) -> Option<Next> {
        // Nearly always, the first task that is found may run and nothing has come to outrank it.
        // Spelled out, each case is compiled with its priority as a constant.
        let plain = match &self.lanes {
            [high, ..] if !high.is_empty() => self.plain_next(Priority::High, nested, limit),
            [_, normal, _] if !normal.is_empty() => {
                self.plain_next(Priority::Normal, nested, limit)
            }
            _ if self.next_deadline == Time::NEVER => {
                self.plain_next(Priority::Idle, nested, limit)
            }
            _ => None,
        };
        plain.or_else(|| self.search(nested, limit))
    }

    #[inline(always)]
    fn plain_next(&self, priority: Priority, nested: bool, limit: &AtomicU64) -> Option<Next> {
        let origin = self.lanes[priority as usize].plain_head(self.rules(nested, limit))?;
        let may_be_outranked = self.incoming.attention.has(News::outranking(priority));
        (!may_be_outranked).then_some(Next { origin, priority, place: Place::LINE })
    }

    #[inline(never)]
    fn search(&mut self, nested: bool, limit: &AtomicU64) -> Option<Next> {
        let mut next = self.next_in_lanes(nested, limit);
        let news = next.map_or(News::ANY, |next| News::outranking(next.priority));
        if self.incoming.attention.has(news) {
            if next.is_none() {
                self.linger.before_take();
            }
            let bytes = self.take_incoming();
            if next.is_none() {
                self.linger.after_take(bytes);
            }
            next = self.next_in_lanes(nested, limit);
        }
        // An idle task must not get ahead of a timer that the loop has yet to notice.
        if next?.priority == Priority::Idle
            && self.next_deadline != Time::NEVER
            && self.release_due(real_now())
        {
            next = self.next_in_lanes(nested, limit);
        }
        next
    }

    #[inline]
    fn next_in_lanes(&mut self, nested: bool, limit: &AtomicU64) -> Option<Next> {
        let rules = self.rules(nested, limit);
        self.lanes.iter_mut().filter(|lane| !lane.is_empty()).find_map(|lane| lane.next(rules))
    }

    /// Made anew after any take: a quit sets its limit before a later task can be posted.
    #[inline(always)]
    fn rules(&self, nested: bool, limit: &AtomicU64) -> Rules {
        let rules = Rules { nested, barrier: self.barrier, limit: limit.load(Acquire) };
        match self.shutdown {
            None => rules,
            Some(_) if self.draining && !nested => Rules { barrier: NO_LIMIT, ..rules },
            Some(_) => Rules { limit: 0, ..rules },
        }
    }

    /// Lets [`next`](Self::next) go through a closed queue.
    pub(crate) fn start_draining(&mut self) {
        self.take_news();
        self.draining = true;
        // A value may have been accepted on the strength of a ring that has yet to come.
        self.ring_doorbell();
    }

    /// Ends the borrow, then runs or drops `next`, which was found under that same borrow.
    #[inline(always)]
    pub(crate) fn consume(mut work: RefMut<'_, Self>, next: Next, fate: Fate) {
        match next.place {
            Place::Head(queue) => {
                let queue =
                    RefMut::map(work, |work| &mut work.lanes[next.priority as usize][queue]);
                TaskQueue::consume_front(queue, fate);
            }
            Place::Ticket(_) | Place::Front => {
                let closure = work.take_closure(next);
                drop(work);
                if let Some(closure) = closure {
                    closure.consume(fate);
                }
            }
        }
    }

    /// Removes `next`, which was found under this borrow. `None` means that it was cancelled.
    pub(crate) fn take_closure(&mut self, next: Next) -> Option<Closure<Local>> {
        let lane = &mut self.lanes[next.priority as usize];
        match next.place {
            Place::Front => Some(lane.take_front()),
            Place::Head(queue) => lane[queue].pop_closure(),
            Place::Ticket(queue) => match lane[queue].pop_ticket()? {
                Ticket::Local(key) => self.slots.redeem(key),
                Ticket::Shared(key) => {
                    self.incoming.slots.lock().slots.redeem(key).map(Closure::into_local)
                }
            },
        }
    }
}

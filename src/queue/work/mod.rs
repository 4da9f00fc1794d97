//! The half of a loop that only its own thread touches, and how that thread posts to it.

mod due;
mod linger;
mod listing;
mod pick;
mod take;

use std::sync::Arc;

use self::linger::Linger;
use super::incoming::{IncomingQueue, Lines, Shutdown};
use super::lane::{Lane, Queue};
use super::rarely;
use super::slots::{Slot, Slots};
use crate::PostError;
use crate::table::Key;
use crate::task::{Closure, Epoch, Flag, Header, Local, Priority, Ticket};
use crate::time::Time;

/// An epoch that no task reaches.
pub(crate) const NO_LIMIT: Epoch = Epoch::MAX;

pub(crate) struct WorkQueue {
    incoming: Arc<IncomingQueue>,
    lanes: [Lane; 3],
    /// Swapped with the incoming lines, and empty between two takes.
    batch: Lines,
    linger: Linger,
    /// Delayed and cancelable tasks that never leave this thread.
    slots: Slots<Local>,
    /// No delayed task is due before this. Cancelling leaves it too early, which is safe.
    next_deadline: Time,
    /// Until then, a crowd of delayed tasks does not wake the loop again.
    quiet_until: Time,
    /// While there are any, no wake-up is put off.
    pub(crate) precise_timers: usize,
    /// What a ring of the doorbell puts in line.
    pub(crate) doorbell: Option<(Header, fn())>,
    // What the incoming queue said when it was last taken:
    epoch: Epoch,
    barrier: Epoch,
    shutdown: Option<Shutdown>,
    /// The outermost level is emptying the closed queue, and nothing holds a task back.
    draining: bool,
}

impl WorkQueue {
    pub(crate) fn new(incoming: &Arc<IncomingQueue>, may_spin: bool) -> Self {
        let pool = &incoming.pool;
        Self {
            incoming: Arc::clone(incoming),
            lanes: Priority::HIGHEST_FIRST.map(|_| Lane::new(pool)),
            batch: Lines::new(pool),
            linger: Linger::new(may_spin),
            slots: Slots::new(pool),
            next_deadline: Time::NEVER,
            quiet_until: Time(0),
            precise_timers: 0,
            doorbell: None,
            epoch: 0,
            barrier: NO_LIMIT,
            shutdown: None,
            draining: false,
        }
    }

    pub(crate) fn shutdown(&self) -> Option<Shutdown> {
        self.shutdown
    }

    pub(crate) fn has_barrier(&self) -> bool {
        self.barrier != NO_LIMIT
    }

    #[inline]
    fn lane(&mut self, header: Header) -> &mut Lane {
        &mut self.lanes[header.priority() as usize]
    }

    /// Decides whether a post from this thread is accepted. Earlier posts from other threads go
    /// into line first, which is what keeps the one order.
    #[inline]
    pub(crate) fn admit(&mut self, header: Header) -> Result<(), PostError> {
        self.take_news();
        self.incoming.admit(header, self.shutdown.is_some())
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, header: Header, task: impl FnOnce() + 'static) {
        self.push_in_epoch(header, self.epoch, task);
    }

    #[inline(always)]
    fn push_in_epoch(&mut self, header: Header, epoch: Epoch, task: impl FnOnce() + 'static) {
        let (header, probes) = (header.in_epoch(epoch), self.incoming.probes);
        if probes.are_on() {
            return rarely(move || self.push_as_is(header, probes.attach(header, None, task)));
        }
        self.push_as_is(header, task);
    }

    #[inline(always)]
    fn push_as_is(&mut self, header: Header, task: impl FnOnce() + 'static) {
        if header.is(Flag::Front) {
            self.lane(header).push_front(Slot { header, closure: Closure::new(task) });
        } else {
            self.lane(header)[Queue::Line].push(header, task);
        }
    }

    /// Puts work that has already had its turn back at the front. No limit or cut applies to it.
    pub(crate) fn resume(&mut self, header: Header, task: impl FnOnce() + 'static) {
        self.push_in_epoch(header.with(Flag::Front), 0, task);
    }

    /// Queues a task that is delayed, or cancelable, or both. Also returns whether a sleeping
    /// loop has to hear of it.
    #[inline(always)]
    pub(crate) fn push_in_slot(
        &mut self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + 'static,
    ) -> (Key, bool) {
        let (sequence, probes) = (self.incoming.sequence.next_local(), self.incoming.probes);
        let key = if probes.are_on() {
            let due = deadline.map(|time| (&self.incoming.clock, time));
            let slots = &mut self.slots;
            rarely(move || {
                slots.insert(sequence, header, deadline, probes.attach(header, due, task))
            })
        } else {
            self.slots.insert(sequence, header, deadline, task)
        };
        let Some(time) = deadline else {
            let header = header.in_epoch(self.epoch);
            self.lane(header)[Queue::Line].push_ticket(header, Ticket::Local(key));
            return (key, true);
        };
        let is_earliest = time < self.next_deadline;
        self.next_deadline = self.next_deadline.min(time);
        (key, is_earliest)
    }

    #[inline(always)]
    pub(crate) fn cancel(&mut self, key: Key) -> Option<Closure<Local>> {
        if self.slots.claim_ticket_sweep(&self.incoming.pool) {
            self.sweep_tickets();
        }
        self.slots.cancel(key)
    }

    pub(crate) fn is_pending(&self, key: Key) -> bool {
        self.slots.contains(key)
    }

    #[cold]
    fn sweep_tickets(&mut self) {
        for queue in self.lanes.iter_mut().flat_map(|lane| &mut lane.queues) {
            queue.retain_tickets(|ticket| match ticket {
                Ticket::Shared(key) => self.incoming.is_pending(key),
                Ticket::Local(key) => self.slots.contains(key),
            });
        }
    }
}

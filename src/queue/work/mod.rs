//! The half of a loop that only its own thread touches, and how that thread posts to it.

mod aside;
mod collect;
mod deadlines;
mod pick;
mod ready;
mod sequence_lines;
mod sequences;
mod sources;
mod task_table;

use std::collections::VecDeque;
use std::rc::Weak;
use std::sync::Arc;

pub(crate) use self::aside::Gate;
pub(crate) use self::pick::{Pick, RunLevel, Running};
pub(crate) use self::ready::Next;
use self::ready::{Body, Entry, ReadyQueue};
use self::sources::Sources;
pub(crate) use self::sources::{Notifier, Source};
use self::task_table::TaskTable;
use super::incoming::{Cut, IncomingQueue, Receivers, Shutdown};
use crate::collections::Key;
use crate::collections::mpsc::Receiver;
use crate::task::{Closure, Header, Local, Place, Sendable, Task};
use crate::time::Time;

/// A place that no task reaches.
pub(crate) const NO_LIMIT: Place = Place::MAX;

pub(crate) struct WorkQueue {
    incoming: Arc<IncomingQueue>,
    /// One for each priority, the highest first.
    ready: [ReadyQueue; 3],
    /// Delayed and cancelable tasks.
    table: TaskTable,
    delayed_posts: Receiver<(Time, Task<Sendable>)>,
    sources: Sources,

    /// All that was handed over before this place has been collected.
    collected_to: Place,
    /// What a collection has found, until it is sorted by place.
    arrivals: Vec<Entry>,
    cuts: VecDeque<Cut>,

    /// No task in `table` is due before this. Cancelling leaves it too early, which is safe.
    next_deadline: Time,
    /// When delayed tasks last fell due.
    last_release: Time,
    /// While there are any, no wake-up is put off.
    precise_timers: usize,

    /// The place of the oldest barrier that is up.
    barrier: Place,
    /// How the loop is to stop, and when it was first told to.
    shutdown: Option<(Shutdown, Time)>,
    /// The outermost level is emptying the closed queue, and no barrier holds a task back.
    draining: bool,
}

impl WorkQueue {
    /// About what a proxy takes: an entry in the table, and one among the deadlines or the ready tasks.
    pub(crate) const PROXY_BYTES: usize = task_table::ENTRY_BYTES;

    pub(crate) fn new(incoming: &Arc<IncomingQueue>, receivers: Receivers) -> Self {
        Self {
            incoming: Arc::clone(incoming),
            ready: receivers.immediate.map(|remote| ReadyQueue::new(remote, &incoming.backlog)),
            table: TaskTable::new(&incoming.backlog),
            delayed_posts: receivers.delayed,
            sources: Sources::default(),
            collected_to: 0,
            arrivals: Vec::new(),
            cuts: VecDeque::new(),
            next_deadline: Time::NEVER,
            last_release: Time(0),
            precise_timers: 0,
            barrier: NO_LIMIT,
            shutdown: None,
            draining: false,
        }
    }

    pub(crate) fn shutdown(&self) -> Option<Shutdown> {
        self.shutdown.map(|(how, _)| how)
    }

    pub(crate) fn has_barrier(&self) -> bool {
        self.barrier != NO_LIMIT
    }

    /// Adds 1 as a precise timer is made, and -1 as it ends.
    pub(crate) fn count_precise_timer(&mut self, change: isize) {
        self.precise_timers = self.precise_timers.wrapping_add_signed(change);
    }

    #[inline]
    fn queue_of(&mut self, header: Header) -> &mut ReadyQueue {
        &mut self.ready[header.priority() as usize]
    }

    /// Queues an immediate task that the loop has accepted.
    #[inline]
    pub(crate) fn push(&mut self, header: Header, task: impl FnOnce() + 'static) {
        let queue = &mut self.ready[header.priority() as usize];
        // On a tie the local task runs first. So after a remote post, this one needs a later place.
        let place = match queue.has_new_remote_posts() {
            true => self.incoming.unique_place(),
            false => self.incoming.current_place(),
        };
        let arena = self.incoming.arena(header.priority());
        queue.local.push_with(|| Entry {
            header: header.with_place(place),
            body: Body::Task(Closure::in_arena(task, arena)),
        });
    }

    /// Queues a task that is delayed, or cancelable, or both. Also returns whether a sleeping
    /// loop has to hear of it.
    #[inline]
    pub(crate) fn push_to_table(
        &mut self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + 'static,
    ) -> (Key, bool) {
        let header = header.with_place(self.incoming.unique_place());
        let is_earliest = deadline.is_none_or(|time| time < self.next_deadline);
        let key = self.add_to_table(header, deadline, task);
        if deadline.is_none() {
            self.queue_of(header).local.push(Entry { header, body: Body::Ticket(key) });
        }
        (key, is_earliest)
    }

    /// For a [`Source`]: queues a task at the unique place that `header` already has.
    pub(crate) fn add_arrival(&mut self, header: Header, task: impl FnOnce() + 'static) {
        let arena = self.incoming.arena(header.priority());
        let closure = match self.incoming.probes.probe_without_lineage(header) {
            Some(probe) => Closure::in_arena(move || probe.run(task), arena),
            None => Closure::in_arena(task, arena),
        };
        self.arrivals.push(Entry { header, body: Body::Task(closure) });
    }

    /// The same for a task that may be delayed, and can be cancelled.
    #[inline]
    pub(super) fn add_proxy(
        &mut self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + 'static,
    ) -> Key {
        let key = self.add_to_table(header, deadline, task);
        if deadline.is_none() {
            self.arrivals.push(Entry { header, body: Body::Ticket(key) });
        }
        key
    }

    #[inline]
    fn add_to_table(
        &mut self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + 'static,
    ) -> Key {
        self.next_deadline = self.next_deadline.min(deadline.unwrap_or(Time::NEVER));
        self.table.insert(header, deadline, || Closure::new(task, &self.incoming.backlog))
    }

    /// Gives `task` the place of `running`, which found `gate` closed, to run once that is open.
    pub(crate) fn wait_for_gate(
        &mut self,
        running: Running,
        gate: Weak<dyn Gate>,
        task: impl FnOnce() + 'static,
    ) -> Key {
        let header = Header::at(running.header.origin).with_place(self.incoming.unique_place());
        let key = self.add_to_table(header, None, task);
        let entry = Entry { header: running.header, body: Body::Ticket(key) };
        self.queue_of(running.header).aside.push(entry, running.rank, Some(gate));
        key
    }

    /// Takes a task back. The caller drops it once the queue is no longer borrowed.
    #[inline(always)]
    pub(crate) fn cancel(&mut self, key: Key) -> Option<Closure<Local>> {
        if self.table.claim_ticket_sweep() {
            self.ready.iter_mut().for_each(|queue| queue.retain(|it| it.is_live(&self.table)));
        }
        self.table.cancel(key)
    }

    pub(crate) fn is_pending(&self, key: Key) -> bool {
        self.table.contains(key)
    }

    /// Gives back the memory of a burst.
    pub(crate) fn trim(&mut self) {
        self.ready.iter_mut().for_each(ReadyQueue::trim);
        self.delayed_posts.trim();
        self.arrivals.shrink_to(512);
        self.cuts.shrink_to(16);
        self.incoming.trim();
    }
}

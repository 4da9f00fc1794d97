//! Where a [`TaskRunner`]'s tasks go: to a loop, a sequence or a pool.

use std::sync::Arc;

use super::{TaskHandle, TaskRunner, with_probe};
use crate::queue::{IncomingQueue, Item, ItemId, Owned, Tag};
use crate::sequence::SequenceState;
use crate::task::{Closure, Flag, Header, Sendable};
use crate::thread_pool::{Body, Job, Pool, PoolTask};
use crate::time::Time;
use crate::{PostError, Priority};

#[derive(Clone)]
pub(super) enum Target {
    Loop(Arc<IncomingQueue>),
    Sequence(Arc<SequenceState>),
    Pool(Arc<Pool>),
}

impl TaskRunner {
    #[inline]
    pub(crate) fn of_loop(incoming: Arc<IncomingQueue>) -> Self {
        Self(Target::Loop(incoming))
    }

    #[inline]
    pub(crate) fn of_sequence(sequence: Arc<SequenceState>) -> Self {
        Self(Target::Sequence(sequence))
    }

    #[inline]
    pub(crate) fn of_pool(pool: Arc<Pool>) -> Self {
        Self(Target::Pool(pool))
    }

    /// The loop that runs the tasks, or else the pool's service loop.
    #[inline(always)]
    pub(crate) fn incoming(&self) -> &Arc<IncomingQueue> {
        match &self.0 {
            Target::Loop(incoming) => incoming,
            Target::Sequence(sequence) => sequence.incoming(),
            Target::Pool(pool) => &pool.service,
        }
    }

    #[inline]
    pub(crate) fn as_sequence(&self) -> Option<&Arc<SequenceState>> {
        if let Target::Sequence(sequence) = &self.0 { Some(sequence) } else { None }
    }

    /// The pool that runs the tasks, if one does.
    #[inline]
    pub(crate) fn pool(&self) -> Option<&Arc<Pool>> {
        match &self.0 {
            Target::Loop(_) => None,
            Target::Sequence(sequence) => sequence.pool(),
            Target::Pool(pool) => Some(pool),
        }
    }

    #[inline]
    pub(crate) fn is_on_pool(&self) -> bool {
        self.pool().is_some()
    }

    /// Tells the target from every other that is alive.
    #[inline]
    pub(super) fn address(&self) -> usize {
        match &self.0 {
            Target::Loop(incoming) => Arc::as_ptr(incoming).addr(),
            Target::Sequence(sequence) => sequence.id(),
            Target::Pool(pool) => Arc::as_ptr(pool).addr(),
        }
    }

    /// Posts an immediate task to a sequence or a pool. It is kept out of line, so that a post to a
    /// loop stays small.
    #[inline(never)]
    pub(super) fn push_off_loop<F>(&self, header: Header, task: F) -> Result<(), PostError>
    where
        F: FnOnce() + Send + 'static,
    {
        with_probe!(self.incoming(), header, None, |task| self.push_probed(header, task))
    }

    #[inline(always)]
    fn push_probed<F: FnOnce() + Send + 'static>(
        &self,
        header: Header,
        task: F,
    ) -> Result<(), PostError> {
        match (&self.0, self.pool()) {
            (Target::Pool(pool), _) => pool.post(header, || {
                Body::Closure(Closure::in_arena(task, pool.service.arena(header.priority())))
            }),
            (Target::Sequence(sequence), Some(pool)) => {
                // A sequence may wait long, so its tasks must not keep chunks of the pool's arena.
                sequence
                    .post(pool, header, || Body::Closure(Closure::new(task, &pool.service.backlog)))
            }
            _ => self.store_closure(header, None, Closure::new(task, self.backlog())).map(drop),
        }
    }

    /// Posts a task that waits in the cancelable queue of [`incoming`](Self::incoming).
    #[inline(never)]
    pub(super) fn store_off_loop(
        &self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<ItemId, PostError> {
        let incoming = self.incoming();
        let value =
            with_probe!(incoming, header, deadline, |task| Closure::new(task, &incoming.backlog));
        self.store_closure(header, deadline, value)
    }

    fn store_closure(
        &self,
        header: Header,
        deadline: Option<Time>,
        value: Closure<Sendable>,
    ) -> Result<ItemId, PostError> {
        if self.is_closed() {
            return Err(PostError::Closed);
        }
        if let Some(sequence) = self.as_sequence().filter(|_| deadline.is_some()) {
            sequence.note_deadline();
        }
        let (incoming, tag) = (self.incoming(), Tag::Runner(self.clone()));
        let id = incoming.cancelable.push(incoming, Item { header, deadline, tag, value })?;
        if deadline.is_some() && self.is_closed() {
            // The sequence's close may have missed the task, and the loop drops it once it looks.
            incoming.interrupt();
        } else if deadline.is_none()
            && let Some(sequence) = self.as_sequence().filter(|_| !self.is_on_pool())
            && sequence.prioritize(header).priority() == Priority::High
            && header.priority() != Priority::High
        {
            // It must overtake the tasks in line. A priority that is put in force later than this
            // check is followed by a collection, which finds the task.
            incoming.interrupt();
        }
        let Some(pool) = self.pool().filter(|_| deadline.is_none()) else { return Ok(id) };

        // The backlog has already admitted the task.
        let (header, body) = (header.with(Flag::Essential), Body::Ticket(id));
        let posted = match self.as_sequence() {
            Some(sequence) => sequence.post(pool, header, || body),
            None => pool.post(header, || body),
        };
        posted.map(|()| id).inspect_err(|_| drop(incoming.cancelable.cancel(incoming, id)))
    }

    /// On a pool's service thread: gives the pool a delayed task that has fallen due.
    pub(crate) fn hand_over_due(&self, id: ItemId) {
        match (self.as_sequence(), self.pool()) {
            (Some(sequence), _) if !sequence.is_closed() => sequence.release_due(),
            (None, Some(pool)) => {
                if let Some(header) = pool.with_stored(|stored| stored.release(id)) {
                    let task = PoolTask { header, body: Body::Ticket(id) };
                    pool.push(header.priority(), Job::Task(task));
                }
            }
            _ => _ = TaskHandle { runner: self.clone(), id }.cancel(),
        }
    }

    /// A task that was posted here has been cancelled.
    #[inline]
    pub(super) fn note_cancel(&self) {
        match (self.as_sequence(), self.pool()) {
            (_, None) => {}
            (Some(sequence), Some(_)) => sequence.note_cancel(),
            (None, Some(pool)) => pool.note_cancel(),
        }
    }

    /// Has this runner's sequence or pool end `value` when it closes, unless the guard is gone by
    /// then. Call it from one of its tasks.
    pub(crate) fn own(&self, value: Arc<dyn Owned>) -> Ownership {
        Ownership {
            number: self.incoming().owned.insert(self.address(), value),
            owner: self.clone(),
        }
    }
}

pub(crate) struct Ownership {
    owner: TaskRunner,
    number: u64,
}

impl Drop for Ownership {
    fn drop(&mut self) {
        self.owner.incoming().owned.remove(self.owner.address(), self.number);
    }
}

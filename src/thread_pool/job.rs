//! What waits in a pool's queues.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use crate::backlog::Backlog;
use crate::collections::mpsc::{self, Receiver, Sender, Sizing};
use crate::queue::ItemId;
use crate::sequence::SequenceState;
use crate::sync::{AtomicU64, SpinLock};
use crate::task::{Closure, Header, Sendable};

pub(crate) enum Job {
    Task(PoolTask),
    /// A sequence has tasks, and asks for a worker.
    Turn(Arc<SequenceState>),
}

pub(crate) struct PoolTask {
    pub(crate) header: Header,
    pub(crate) body: Body,
}

pub(crate) enum Body {
    Closure(Closure<Sendable>),
    /// A task that was delayed, or can be cancelled, stays with the pool's service loop.
    Ticket(ItemId),
}

/// A loop's lock-free queue, whose receiver the workers share.
pub(super) struct JobQueue {
    pub(super) sender: Sender<Job>,
    head: CachePadded<Head>,
}

struct Head {
    receiver: SpinLock<Receiver<Job>>,
    /// How many slots have been read, for those who only look.
    taken: AtomicU64,
}

impl JobQueue {
    pub(super) fn new(backlog: &Arc<Backlog>) -> Self {
        let (sender, receiver) = mpsc::queue(Sizing::LARGE, backlog);
        let head = Head { receiver: SpinLock::new(receiver), taken: AtomicU64::new(0) };
        Self { sender, head: head.into() }
    }

    /// It changes whenever a job leaves.
    #[inline]
    pub(super) fn taken(&self) -> u64 {
        self.head.taken.load(Acquire)
    }

    /// It counts the jobs whose posters have yet to finish. This is a `SeqCst` operation.
    #[inline]
    pub(super) fn len(&self) -> usize {
        let taken = self.taken();
        (self.sender.reserved() - taken) as usize
    }

    #[inline]
    pub(super) fn has_jobs(&self) -> bool {
        self.len() > 0
    }

    #[inline(always)]
    pub(super) fn push(&self, job: Job) {
        self.sender.reserve().publish(job);
    }

    #[inline(always)]
    fn receive<R>(&self, receive: impl FnOnce(&mut Receiver<Job>) -> R) -> R {
        let mut receiver = self.head.receiver.lock();
        let result = receive(&mut receiver);
        self.head.taken.store(receiver.read(), Release);
        result
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> Option<Job> {
        if self.has_jobs() { self.receive(Receiver::pop).map(|(_, job)| job) } else { None }
    }

    /// Takes a job, and moves up to `more` of the next ones to `other`. Also returns their number.
    pub(super) fn pop_and_move(&self, more: usize, other: &Self) -> Option<(Job, usize)> {
        self.receive(|receiver| {
            let (_, first) = receiver.pop()?;
            let rest = (0..more).map_while(|_| receiver.pop());
            Some((first, rest.map(|(_, job)| other.push(job)).count()))
        })
    }

    /// Shows each job to `keep`, and removes those that it does not want.
    pub(super) fn retain(&self, mut keep: impl FnMut(&Job) -> bool) {
        self.receive(|receiver| {
            receiver.drain().filter(|(_, job)| keep(job)).for_each(|(_, job)| self.push(job));
        });
    }

    /// Gives back the memory of a burst.
    pub(super) fn trim(&self) {
        self.head.receiver.try_lock().iter_mut().for_each(|receiver| receiver.trim());
    }
}

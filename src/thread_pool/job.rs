//! What waits in a pool's queues.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use super::{Worker, run_task};
use crate::Priority;
use crate::backlog::Backlog;
use crate::collections::mpsc::{self, Receiver, Sender, Sizing};
use crate::queue::ItemId;
use crate::sequence::SequenceState;
use crate::sync::{AtomicU64, SpinLock};
use crate::task::{Closure, Header, Sendable};

pub(crate) enum Job {
    Task(PoolTask),
    /// A sequence has tasks, and asks for a worker.
    /// It is `None` only once a worker has taken it out.
    Turn(Option<Arc<SequenceState>>),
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

impl Job {
    #[inline]
    pub(crate) fn turn(sequence: &Arc<SequenceState>) -> Self {
        Self::Turn(Some(Arc::clone(sequence)))
    }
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

    /// Gives `worker` the first job, unless another has just taken that.
    #[inline(always)]
    pub(super) fn run_next(&self, worker: &Worker, priority: Priority) {
        let mut receiver = self.head.receiver.lock();
        let has_job = receiver.peek(true).is_some();
        self.head.taken.store(receiver.read() + u64::from(has_job), Release);
        if !has_job {
            return;
        }
        match receiver.pop_in_place().1 {
            Job::Task(task) => {
                run_task!(worker, task, drop(receiver));
            }
            Job::Turn(sequence) => {
                let sequence = sequence.take().expect("it is taken once");
                drop(receiver);
                worker.run_turn(sequence, priority);
            }
        }
    }

    /// Whether a job is there whose poster has finished.
    pub(super) fn has_published_job(&self) -> bool {
        self.has_jobs() && self.receive(|receiver| receiver.peek(true).is_some())
    }

    /// Moves up to `most` jobs to `other`, and returns their number.
    pub(super) fn move_to(&self, other: &Self, most: usize) -> usize {
        self.receive(|receiver| {
            let jobs = (0..most).map_while(|_| receiver.pop());
            jobs.map(|(_, job)| other.push(job)).count()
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

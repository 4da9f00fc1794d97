//! What a pool's posters and threads share, and posting to it. No post waits for another thread.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::job::{Body, Job, JobQueue, PoolTask};
use super::sleepers::Sleepers;
use super::threads::{EXTRA_THREADS, Threads};
use super::worker::Worker;
use crate::collections::mpsc::{Reservation, Sender};
use crate::queue::{IncomingQueue, ItemId, Items};
use crate::sequence::{SequenceState, SpareBuffers, SpareSequences};
use crate::sync::{self, AtomicBool, Mutex, SpinLock, Unparker};
use crate::task::{Closure, Header, Sendable};
use crate::unwind::ignore_panic;
use crate::{
    LoopOptions, PendingReason, PendingTask, PendingTasks, PostError, Priority, TaskPanic,
};

pub(crate) struct Pool {
    /// The loop of the pool's service thread. The pool shares its clock, backlog and diagnostics,
    /// keeps its delayed and cancelable tasks there, and closes when it does.
    pub(crate) service: Arc<IncomingQueue>,
    pub(super) service_thread: Unparker,
    /// By priority.
    pub(super) shared: [JobQueue; 3],
    /// One for each worker, for the jobs of normal priority that it has posted or taken in a batch.
    pub(super) local: Box<[JobQueue]>,
    pub(super) sleepers: Sleepers,
    pub(super) threads: Mutex<Threads>,
    /// By thread: the sequence whose turn it has, or has had. Showing one here costs a third of a
    /// short turn, so that is done only once it has a task that waits, or one that blocks.
    pub(crate) turns: Box<[SpinLock<Option<Arc<SequenceState>>>]>,
    /// Sequences that have tasks but no job, because a pause or a barrier holds them back.
    pub(super) held: Mutex<HashMap<usize, Arc<SequenceState>>>,
    /// About how many tickets in the queues belong to cancelled tasks.
    stale_tickets: AtomicUsize,
    pub(crate) buffers: CachePadded<SpareBuffers>,
    pub(crate) spare_sequences: CachePadded<SpareSequences>,
    pub(super) first_panic: Mutex<Option<TaskPanic>>,
    /// A stop that is waiting must look again.
    pub(super) stop_has_news: AtomicBool,
    /// A stop has seen all work done, and the threads are to exit.
    pub(super) is_finished: AtomicBool,
    pub(super) options: LoopOptions,
}

impl Pool {
    /// Call it on the service thread.
    pub(crate) fn new(
        service: Arc<IncomingQueue>,
        workers: usize,
        threads: Threads,
        options: LoopOptions,
    ) -> Arc<Self> {
        let pool = Arc::new(Self {
            service_thread: sync::current_thread(),
            shared: [(); 3].map(|()| JobQueue::new(&service.backlog)),
            local: (0..workers).map(|_| JobQueue::new(&service.backlog)).collect(),
            sleepers: Sleepers::new(workers, workers + EXTRA_THREADS),
            threads: Mutex::new(threads),
            turns: (0..workers + EXTRA_THREADS).map(|_| SpinLock::new(None)).collect(),
            held: Mutex::default(),
            stale_tickets: AtomicUsize::new(0),
            buffers: SpareBuffers::new().into(),
            spare_sequences: SpareSequences::new().into(),
            first_panic: Mutex::default(),
            stop_has_news: AtomicBool::new(false),
            is_finished: AtomicBool::new(false),
            options,
            service,
        });
        if let Some(mock) = &pool.options.mock {
            let mut pools = mock.pools.lock();
            pools.retain(|pool| pool.strong_count() > 0);
            pools.push(Arc::downgrade(&pool));
        }
        pool
    }

    /// The pool that the calling thread works for.
    pub(crate) fn current() -> Option<Arc<Self>> {
        Worker::with_current(|worker| Arc::clone(&worker.pool))
    }

    #[inline]
    pub(super) fn workers(&self) -> usize {
        self.local.len()
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.service.wake_state.is_closed()
    }

    /// The queue for a job that the calling thread posts.
    #[inline(always)]
    fn queue_for(&self, priority: Priority) -> &Sender<Job> {
        let own =
            Worker::with_current(|worker| std::ptr::eq(&*worker.pool, self).then_some(worker.home));
        match own.flatten() {
            Some(home) if priority == Priority::Normal => &self.local[home].sender,
            _ => &self.shared[priority as usize].sender,
        }
    }

    /// Takes a slot for a post that has been admitted. A stop that comes afterwards waits for it.
    /// Call [`notify`](Self::notify) once it is written.
    #[inline(always)]
    pub(crate) fn reserve(&self, priority: Priority) -> Result<Reservation<'_, Job>, PostError> {
        let slot = self.queue_for(priority).reserve();
        if self.is_closed() { Err(PostError::Closed) } else { Ok(slot) }
    }

    /// Posts an immediate task. `make` is called only if the post is accepted.
    #[inline(always)]
    pub(crate) fn post(
        &self,
        header: Header,
        make: impl FnOnce() -> Body,
    ) -> Result<(), PostError> {
        self.service.admit(header)?;
        self.reserve(header.priority())?.publish(Job::Task(PoolTask { header, body: make() }));
        self.notify();
        Ok(())
    }

    /// Takes a slot for work that was accepted earlier, even if the pool has closed since. The caller
    /// has a lock without which a stop cannot find that work done.
    #[inline]
    pub(crate) fn reserve_for_accepted(&self, priority: Priority) -> Reservation<'_, Job> {
        self.queue_for(priority).reserve()
    }

    /// For the service thread: queues a job for a task that has fallen due.
    #[inline]
    pub(crate) fn push(&self, priority: Priority, job: Job) {
        self.reserve_for_accepted(priority).publish(job);
        self.notify();
    }

    /// Notes that `sequence` is held back, or no longer is and has a slot for any job that it needs.
    pub(crate) fn set_held(&self, sequence: &Arc<SequenceState>, is_held: bool) {
        let mut held = self.held.lock();
        if is_held {
            held.insert(sequence.id(), Arc::clone(sequence));
        } else if !self.is_closed() {
            // A stop may have looked at the queues already, and so it empties the list by itself.
            held.remove(&sequence.id());
            if held.capacity() > 4 * held.len() + 64 {
                held.shrink_to_fit();
            }
        }
    }

    /// Sees to it that a thread looks at the queues.
    #[inline(always)]
    pub(crate) fn notify(&self) {
        if self.sleepers.need_waking() {
            self.wake_one();
        }
    }

    #[cold]
    fn wake_one(&self) {
        self.sleepers.wake_one();
        self.tell_stop();
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &JobQueue> {
        self.shared.iter().chain(&self.local)
    }

    pub(super) fn has_jobs(&self) -> bool {
        self.queues().any(JobQueue::has_jobs)
    }

    /// Whether a job waits that outranks `priority`.
    #[inline]
    pub(crate) fn has_job_above(&self, priority: Priority) -> bool {
        let [high, normal, _] = &self.shared;
        match priority {
            Priority::High => false,
            Priority::Normal => high.has_jobs(),
            Priority::Idle => [high, normal].into_iter().chain(&self.local).any(JobQueue::has_jobs),
        }
    }

    /// The closure for a ticket, unless its task was cancelled.
    pub(crate) fn redeem(&self, ticket: ItemId) -> Option<Closure<Sendable>> {
        self.service.cancelable.cancel(&self.service, ticket)
    }

    /// Gives `access` the delayed and the cancelable tasks. It may lock a queue or a sequence.
    pub(crate) fn with_stored<R>(&self, access: impl FnOnce(&mut Stored) -> R) -> R {
        self.service.cancelable.with(&self.service, access)
    }

    /// Sweeps out the tickets of cancelled tasks once they are a fair part of the queues, so that
    /// they do not pile up while every worker is stuck.
    pub(crate) fn note_cancel(&self) {
        let stale = self.stale_tickets.fetch_add(1, Relaxed) + 1;
        if stale.is_multiple_of(256) && 2 * stale >= self.queues().map(JobQueue::len).sum() {
            self.stale_tickets.store(0, Relaxed);
            self.with_stored(|stored| {
                let keep =
                    &mut |job: &Job| !matches!(job, Job::Task(task) if !task.is_live(stored));
                self.queues().for_each(|queue| queue.retain(&mut *keep));
            });
        }
    }

    pub(crate) fn keep_panic(&self, panic: TaskPanic) {
        panic.log();
        let mut first = self.first_panic.lock();
        let later = if first.is_some() { Some(panic) } else { first.replace(panic) };
        drop(first);
        ignore_panic(|| drop(later));
    }

    pub(super) fn pending(&self) -> PendingTasks {
        let mut sequences = self.held.lock().clone();
        sequences.extend(
            self.turns.iter().filter_map(|turn| turn.lock().clone()).map(|it| (it.id(), it)),
        );
        self.with_stored(|stored| {
            let mut tasks = Vec::new();
            for queue in self.queues() {
                queue.retain(|job| {
                    match job {
                        Job::Turn(it) => sequences.extend(it.clone().map(|it| (it.id(), it))),
                        Job::Task(task) if task.is_live(stored) => {
                            tasks.push(PendingTask::new(task.header, PendingReason::Ready));
                        }
                        Job::Task(_) => {}
                    }
                    true
                });
            }
            sequences.values().for_each(|sequence| sequence.list(stored, &mut tasks));
            tasks.sort_by_key(|task| task.priority as u8);

            let (now, mut delayed) = (self.service.clock.now(), Vec::from_iter(stored.delayed()));
            delayed.sort_by_key(|&(due, _)| due);
            let waiting = |(due, it): (crate::time::Time, _)| {
                PendingTask::new(it, PendingReason::Delayed(due.since(now)))
            };
            tasks.extend(delayed.into_iter().map(waiting));
            PendingTasks(tasks)
        })
    }

    /// Whether no task is ready or running.
    #[cfg(feature = "testing")]
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_jobs() && {
            let threads = self.threads.lock();
            threads.blocked().next().is_none() && self.sleepers.active() == 0
        }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn describe(&self) -> String {
        let running: Vec<_> = self.threads.lock().running().map(ToString::to_string).collect();
        format!("on a pool that is running the tasks posted at {running:?}:\n{}", self.pending())
    }
}

/// The tasks that a pool keeps with its service loop.
pub(crate) type Stored = Items<Closure<Sendable>>;

impl PoolTask {
    /// False for the ticket of a task that was cancelled.
    pub(crate) fn is_live(&self, stored: &mut Stored) -> bool {
        !matches!(self.body, Body::Ticket(id) if !stored.contains(id))
    }
}

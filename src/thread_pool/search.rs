//! Which job a worker takes next.
//!
//! It looks at the shared queue of high priority, then at the shared one of normal priority and at
//! its own in turns, then at the other workers', and last at the idle jobs.

use std::time::Duration;

use super::Pool;
use super::job::JobQueue;
use crate::Priority;
use crate::runtime::Spinner;
use crate::sync::{pause, sleep};
use crate::time::{RecentTime, Stopwatch};

/// How many jobs a worker moves from another queue to its own, at most.
const BATCH: usize = 128;

/// A busy worker looks this often for jobs that wait behind another's long task.
const RESCUE_INTERVAL: Duration = Duration::from_micros(25);

/// A job that is alone in its worker's queue is left there for this long. That worker has the job's
/// data in its cache, and is usually about to take it.
const GRACE: Duration = Duration::from_micros(2);

/// If a chain of such jobs goes on for this many looks, the looks become this rare.
const LOOKS_BEFORE_NAPS: u32 = if cfg!(message_loop_loom) { 0 } else { 8 };
const NAP: Duration = Duration::from_micros(50);

/// The queue whose first job is next, and that job's priority.
pub(super) type Found<'a> = (&'a JobQueue, Priority);

pub(super) struct Search<'a> {
    pool: &'a Pool,
    home: &'a JobQueue,
    /// The other workers' queues, each with how many jobs had left it at the last look.
    others: Vec<(&'a JobQueue, u64)>,
    /// How many jobs of its own it takes before it looks at the shared queue again.
    own_turns: usize,
    jobs: u32,
    last_rescue: Stopwatch,
    spinner: Spinner,
}

impl<'a> Search<'a> {
    pub(super) fn new(pool: &'a Pool, home: usize) -> Self {
        let (before, after) = (&pool.local[..home], &pool.local[home + 1..]);
        Self {
            pool,
            home: &pool.local[home],
            others: after.iter().chain(before).map(|queue| (queue, 0)).collect(),
            own_turns: 0,
            jobs: 0,
            last_rescue: Stopwatch::start(),
            spinner: Spinner::new(pool.options.spin),
        }
    }

    pub(super) fn record_sleep(&self, waited: Duration) {
        self.spinner.record_sleep(waited, true);
    }

    /// For a busy worker.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Option<Found<'a>> {
        let [high, shared, idle] = &self.pool.shared;
        if high.has_jobs() && high.has_published_job() {
            return Some((high, Priority::High));
        }
        self.jobs = self.jobs.wrapping_add(1);
        if self.jobs.is_multiple_of(8)
            && let Some(stuck) = self.stuck_queue()
        {
            return Some((stuck, Priority::Normal));
        }
        if (self.own_turns == 0 || !self.home.has_jobs()) && shared.has_jobs() {
            self.take_share_of(shared, self.pool.workers());
        }
        self.own_turns = self.own_turns.saturating_sub(1);
        if self.home.has_jobs() {
            return Some((self.home, Priority::Normal));
        }
        let is_idle_next = idle.has_published_job() && !self.pool.has_job_above(Priority::Idle);
        is_idle_next.then_some((idle, Priority::Idle))
    }

    /// Moves some jobs to this worker's own queue. Returns false if it got none.
    #[inline(never)]
    fn take_share_of(&mut self, queue: &JobQueue, sharers: usize) -> bool {
        self.own_turns = queue.move_to(self.home, queue.len().div_ceil(sharers).min(BATCH));
        if self.own_turns > 1 {
            // A thread that looked while they were on the move may have missed them.
            self.pool.notify();
        }
        self.own_turns > 0
    }

    /// Finds a queue that no job has left for a while. Without this, endless work of a worker's own
    /// would keep it from ever helping one that is stuck.
    #[inline]
    fn stuck_queue(&mut self) -> Option<&'a JobQueue> {
        if self.others.is_empty() || !self.last_rescue.has_passed(RESCUE_INTERVAL) {
            return None;
        }
        self.last_rescue = Stopwatch::start();
        self.others.rotate_left(1);
        let (queue, taken) = &mut self.others[0];
        let is_stuck = queue.taken() == *taken && queue.has_jobs();
        *taken = queue.taken() + u64::from(is_stuck);
        is_stuck.then_some(queue)
    }

    /// The error tells whether any of the other queues has moved since the last look.
    fn steal(&mut self) -> Result<(), bool> {
        let mut any_has_moved = false;
        for index in 0..self.others.len() {
            let (queue, taken) = &mut self.others[index];
            let (queue, has_moved) = (*queue, std::mem::replace(taken, queue.taken()) != *taken);
            if queue.len() > usize::from(has_moved) && self.take_share_of(queue, 2) {
                return Ok(());
            }
            any_has_moved |= has_moved;
        }
        Err(any_has_moved)
    }

    /// Looks everywhere, and spins if that has lately paid. `None` means that it is time to sleep.
    pub(super) fn until_found(&mut self) -> Option<Found<'a>> {
        let mut looks = 0_u32;
        loop {
            if let Some(found) = self.next() {
                return Some(found);
            }
            let others_are_busy = match self.steal() {
                Ok(()) => return Some((self.home, Priority::Normal)),
                Err(has_moved) => has_moved && looks > 0,
            };
            // A job that is seen but not found was left to its worker, or its poster is not done.
            if others_are_busy || self.pool.has_jobs() {
                if looks < LOOKS_BEFORE_NAPS {
                    pause(GRACE)
                } else {
                    sleep(NAP)
                }
                looks = looks.saturating_add(1);
            } else if !self.spin() {
                return None;
            }
        }
    }

    /// Returns true if a job has come.
    fn spin(&self) -> bool {
        let pool = self.pool;
        let spin = self.spinner.start().filter(|_| pool.sleepers.searching() == 1);
        let (Some(mut spin), mut now) = (spin, RecentTime::now()) else { return false };
        while !spin.is_over() {
            let has_shared_job = || pool.shared.iter().any(JobQueue::has_jobs);
            if spin.wait_briefly(has_shared_job, &mut now) || pool.has_jobs() {
                let in_time = !spin.is_over();
                spin.end(in_time);
                return true;
            }
        }
        spin.end(false);
        false
    }
}

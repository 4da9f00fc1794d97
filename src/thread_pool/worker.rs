//! One of a pool's threads: its life, and how it runs a task.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::Pool;
use super::job::{Job, PoolTask};
use super::search::Search;
use super::sleepers::Role;
use super::threads::Status;
use crate::Priority;
use crate::diagnostics::Monitor;
use crate::runtime::catch;
use crate::sequence::SequenceState;
use crate::sync::{self, real_now};
use crate::task::{Closure, Flag, Header, Sendable};

/// An extra thread exits after sleeping this long.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

sync::thread_local! {
    /// With no destructor it is faster to reach.
    static CURRENT: ManuallyDrop<RefCell<Option<Rc<Worker>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

pub(crate) struct Worker {
    pub(crate) pool: Arc<Pool>,
    index: usize,
    /// Which of the pool's local queues is this thread's. An extra thread shares one.
    pub(super) home: usize,
    status: Arc<CachePadded<Status>>,
    monitor: Option<Rc<Monitor>>,
    /// The job is a sequence's turn.
    is_in_turn: Cell<bool>,
    /// It has blocked during this job, so another thread may have taken its place.
    was_replaced: Cell<bool>,
}

/// Whether the calling thread is one of a pool's.
pub(crate) fn is_worker() -> bool {
    Worker::with_current(|_| ()).is_some()
}

/// Calls `wait`. If this thread is a pool's, another works in its place meanwhile.
pub(crate) fn blocking<R>(wait: impl FnOnce() -> R) -> R {
    struct Unblock(Rc<Worker>);

    impl Drop for Unblock {
        fn drop(&mut self) {
            self.0.pool.unblock(self.0.index);
            self.0.was_replaced.set(true);
        }
    }

    let worker = Worker::with_current(Rc::clone);
    let _unblock = worker.filter(|it| it.pool.block(it.index, |_| true)).map(Unblock);
    wait()
}

impl Worker {
    /// Lends this thread's worker to `access`, which runs no user code.
    #[inline(always)]
    pub(crate) fn with_current<R>(access: impl FnOnce(&Rc<Self>) -> R) -> Option<R> {
        CURRENT.with(|current| current.borrow().as_ref().map(access))
    }

    /// Lends the pool's sequence whose task is running on this thread.
    #[inline]
    pub(crate) fn with_current_sequence<R>(
        access: impl FnOnce(&Arc<SequenceState>) -> R,
    ) -> Option<R> {
        Self::with_current(|worker| {
            worker.is_in_turn.get().then(|| worker.status.sequence.lock().as_ref().map(access))?
        })?
    }

    pub(super) fn main(pool: Arc<Pool>, index: usize) {
        pool.sleepers.enroll(index);
        let status = Arc::clone(&pool.threads.lock().all[index].status);
        let worker = Rc::new(Self {
            index,
            home: index % pool.workers(),
            status,
            monitor: Monitor::bind(pool.options.tools.clone()),
            is_in_turn: Cell::new(false),
            was_replaced: Cell::new(false),
            pool,
        });
        CURRENT.with(|current| current.replace(Some(Rc::clone(&worker))));
        let (mut search, mut role) = (Search::new(&worker.pool, worker.home), Role::Inactive);
        loop {
            let start = real_now();
            if !worker.sleep(role) {
                break;
            }
            search.record_sleep(real_now() - start);
            role = worker.work(&mut search);
        }
        Monitor::unbind();
        CURRENT.with(|current| current.take());
    }

    /// Runs jobs until it is time to sleep, and returns the role that it has then.
    fn work(&self, search: &mut Search<'_>) -> Role {
        let pool = &*self.pool;
        while let Some(mut next) = search.until_found() {
            // Posts have woken nobody while this thread searched.
            pool.sleepers.change_role(Role::Searching, Role::Working);
            if pool.sleepers.need_waking() && pool.has_jobs() {
                pool.notify();
            }
            self.monitor.iter().for_each(|monitor| monitor.note_gap());
            loop {
                self.run_job(next);
                if self.was_replaced.take() && pool.sleepers.too_many_are_active() {
                    return Role::Working;
                }
                let Some(found) = search.next() else { break };
                next = found;
            }
            pool.sleepers.change_role(Role::Working, Role::Searching);
        }
        Role::Searching
    }

    #[inline(always)]
    fn run_job(&self, (priority, job): (Priority, Job)) {
        match job {
            Job::Task(task) => self.run_task(task),
            Job::Turn(sequence) => {
                let last = self.status.sequence.lock().replace(Arc::clone(&sequence));
                drop(last);
                self.is_in_turn.set(true);
                sequence.take_turn(self, priority);
                self.is_in_turn.set(false);
            }
        }
        if let Some(mock) = &self.pool.options.mock {
            mock.activity.fetch_add(1, SeqCst);
        }
    }

    /// Whether a sequence should give up its turn, so that this thread can step back.
    #[inline]
    pub(crate) fn was_replaced(&self) -> bool {
        self.was_replaced.get()
    }

    #[inline(always)]
    pub(crate) fn run_task(&self, PoolTask { header, body }: PoolTask) {
        let Some(closure) = self.pool.redeem(body) else { return };
        self.status.task.store(Some(header.origin));
        if header.is(Flag::MayBlock) || header.is(Flag::AbandonedByStop) || self.pool.is_closed() {
            self.run_unusual_task(header, closure);
        } else {
            catch(header.origin, || closure.run());
        }
        self.status.task.store(None);
    }

    #[cold]
    fn run_unusual_task(&self, header: Header, closure: Closure<Sendable>) {
        if self.pool.service.shutdown().is_some_and(|how| how.drops(header)) {
            catch(header.origin, || drop(closure));
            return;
        }
        let run = || _ = catch(header.origin, || closure.run());
        let run = || if header.is(Flag::MayBlock) { blocking(run) } else { run() };
        if !header.is(Flag::AbandonedByStop) {
            return run();
        }
        if !self.is_in_turn.get() {
            self.forget_sequence();
        }
        self.pool.threads.lock().all[self.index].may_be_abandoned = true;
        self.pool.tell_stop();
        run();
        self.pool.threads.lock().all[self.index].may_be_abandoned = false;
        // A stop may have replaced it.
        self.pool.unblock(self.index);
        self.was_replaced.set(self.was_replaced.get() || self.pool.is_closed());
    }

    fn forget_sequence(&self) {
        let last = self.status.sequence.lock().take();
        drop(last);
    }

    /// Returns true once it has been woken to search, and false if it is to exit.
    fn sleep(&self, role: Role) -> bool {
        let (pool, index) = (&*self.pool, self.index);
        self.forget_sequence();
        pool.shared.iter().chain([&pool.local[self.home]]).for_each(|queue| queue.trim());
        pool.service.trim();

        pool.sleepers.mark_asleep(index, role);
        if pool.has_jobs() {
            pool.notify();
        }
        pool.tell_stop();
        let mut exit_time = None;
        while pool.sleepers.is_asleep(index) {
            if pool.is_finished.load(SeqCst) {
                return false;
            } else if !pool.has_extra_threads() {
                sync::park();
                continue;
            }
            let now = real_now();
            match exit_time.get_or_insert(now + KEEP_ALIVE).checked_duration_since(now) {
                Some(left) => sync::park_timeout(left),
                None if pool.retire(index) => return false,
                None => {}
            }
        }
        true
    }
}

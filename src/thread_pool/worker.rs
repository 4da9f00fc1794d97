//! One of a pool's threads: its life, and how it runs a task.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::search::Search;
use super::sleepers::Role;
use super::threads::RunningTask;
use super::{Body, Pool};
use crate::Priority;
use crate::diagnostics::Monitor;
use crate::runtime::catch;
use crate::sequence::SequenceState;
use crate::sync::{self, real_now};
use crate::task::{Closure, Flag, Header, Origin, Sendable};

/// An extra thread exits after sleeping this long.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

sync::thread_local! {
    /// With no destructor it is faster to reach.
    static CURRENT: ManuallyDrop<RefCell<Option<Rc<Worker>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

pub(crate) struct Worker {
    pub(crate) pool: Arc<Pool>,
    pub(crate) index: usize,
    /// Which of the pool's local queues is this thread's. An extra thread shares one.
    pub(super) home: usize,
    running: Arc<RunningTask>,
    monitor: Option<Rc<Monitor>>,
    /// The sequence whose turn it is.
    sequence: RefCell<Option<Arc<SequenceState>>>,
    spare_sequences: RefCell<Vec<Arc<SequenceState>>>,
    /// It has ceased to search, and has yet to see whether another thread must.
    owes_notice: Cell<bool>,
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
    worker.iter().for_each(|worker| worker.show_turn());
    let _unblock = worker.filter(|it| it.pool.block(it.index, |_| true)).map(Unblock);
    wait()
}

/// Has `$worker` run the `&mut PoolTask` that `$task` is, once `$unlock` has let go of its queue.
/// What is left of the task needs no dropping.
///
/// Only the closure is copied, and only once. Passing the task on by value copies it in pieces of
/// other sizes, which stalls the processor for longer than an empty task takes.
macro_rules! run_task {
    ($worker:expr, $task:expr, $unlock:expr) => {{
        let (worker, $crate::thread_pool::PoolTask { header, body }) = ($worker, $task);
        let header = *header;
        match body {
            $crate::thread_pool::Body::Closure(closure) if worker.is_usual(header) => {
                let mut closure = std::mem::ManuallyDrop::new(std::mem::take(closure));
                $unlock;
                worker.run_usual_task(header.origin, &mut closure);
            }
            _ => {
                let body = std::mem::replace(body, $crate::thread_pool::Body::Ticket(0));
                $unlock;
                worker.run_any_task(header, body);
            }
        }
    }};
}
pub(crate) use run_task;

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
        Self::with_current(|worker| worker.sequence.borrow().as_ref().map(access))?
    }

    pub(super) fn main(pool: Arc<Pool>, index: usize) {
        pool.sleepers.enroll(index);
        let running = Arc::clone(&pool.threads.lock().all[index].running);
        let worker = Rc::new(Self {
            index,
            home: index % pool.workers(),
            running,
            monitor: Monitor::bind(pool.options.tools.clone()),
            sequence: RefCell::new(None),
            spare_sequences: RefCell::default(),
            owes_notice: Cell::new(false),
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
        while let Some((mut queue, mut priority)) = search.until_found() {
            // Posts have woken nobody while this thread searched.
            pool.sleepers.change_role(Role::Searching, Role::Working);
            self.owes_notice.set(true);
            self.monitor.iter().for_each(|monitor| monitor.note_gap());
            loop {
                queue.run_next(self, priority);
                if let Some(mock) = &pool.options.mock {
                    mock.activity.fetch_add(1, SeqCst);
                }
                if self.was_replaced.get() && self.must_step_back() {
                    return Role::Working;
                }
                let Some(found) = search.next() else { break };
                (queue, priority) = found;
            }
            pool.sleepers.change_role(Role::Working, Role::Searching);
        }
        Role::Searching
    }

    #[cold]
    fn must_step_back(&self) -> bool {
        self.was_replaced.set(false);
        self.pool.sleepers.too_many_are_active()
    }

    /// Wakes another thread if there are more jobs than the first, which this one has just taken.
    #[inline(always)]
    fn pass_on_wake(&self) {
        if self.owes_notice.get() {
            self.owes_notice.set(false);
            if self.pool.sleepers.need_waking() && self.pool.has_jobs() {
                self.pool.notify();
            }
        }
    }

    #[inline(never)]
    pub(super) fn run_turn(&self, sequence: Arc<SequenceState>, priority: Priority) {
        self.pass_on_wake();
        self.sequence.replace(Some(sequence));
        self.sequence.borrow().iter().for_each(|sequence| sequence.take_turn(self, priority));
        if let Some(sequence) = self.sequence.take() {
            self.pool.spare_sequences.give_back(sequence, &mut self.spare_sequences.borrow_mut());
        }
    }

    /// Whether a sequence should give up its turn, so that this thread can step back.
    #[inline]
    pub(crate) fn was_replaced(&self) -> bool {
        self.was_replaced.get()
    }

    /// Whether a task needs nothing but to be called.
    #[inline(always)]
    pub(crate) fn is_usual(&self, header: Header) -> bool {
        !(header.is(Flag::MayBlock) || header.is(Flag::AbandonedByStop) || self.pool.is_closed())
    }

    #[inline(always)]
    pub(crate) fn run_usual_task(&self, origin: Origin, closure: &mut Closure<Sendable>) {
        self.show(origin, || _ = catch(origin, || closure.run_and_empty()));
    }

    #[inline(never)]
    pub(crate) fn run_any_task(&self, header: Header, body: Body) {
        let closure = match body {
            Body::Closure(closure) => Some(closure),
            Body::Ticket(ticket) => self.pool.redeem(ticket),
        };
        self.show(header.origin, || closure.map_or((), |it| self.run_or_drop(header, it)));
    }

    #[inline(always)]
    fn show(&self, origin: Origin, task: impl FnOnce()) {
        self.pass_on_wake();
        self.running.store(Some(origin));
        task();
        self.running.store(None);
    }

    fn run_or_drop(&self, header: Header, closure: Closure<Sendable>) {
        if self.pool.service.shutdown().is_some_and(|how| how.drops(header)) {
            catch(header.origin, || drop(closure));
            return;
        }
        let run = || _ = catch(header.origin, || closure.run());
        let run = || if header.is(Flag::MayBlock) { blocking(run) } else { run() };
        if !header.is(Flag::AbandonedByStop) {
            return run();
        }
        self.show_turn();
        self.pool.threads.lock().all[self.index].may_be_abandoned = true;
        self.pool.tell_stop();
        run();
        self.pool.threads.lock().all[self.index].may_be_abandoned = false;
        // A stop may have replaced it.
        self.pool.unblock(self.index);
        self.was_replaced.set(self.was_replaced.get() || self.pool.is_closed());
    }

    /// Shows other threads whose turn it is, if anyone's. A listing needs that to find the tasks that
    /// wait, and a stop to know what a blocked or abandoned task belongs to.
    pub(crate) fn show_turn(&self) {
        let sequence = self.sequence.borrow().clone();
        let last = std::mem::replace(&mut *self.pool.turns[self.index].lock(), sequence);
        drop(last);
    }

    /// Returns true once it has been woken to search, and false if it is to exit.
    fn sleep(&self, role: Role) -> bool {
        let (pool, index) = (&*self.pool, self.index);
        self.show_turn();
        pool.shared.iter().chain([&pool.local[self.home]]).for_each(|queue| queue.trim());
        pool.service.trim();
        pool.buffers.trim();
        pool.spare_sequences.clear();
        self.spare_sequences.borrow_mut().clear();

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

//! What a sequence's handles and runners share, on a loop as on a pool.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::atomic::AtomicCell;

use super::pool_queue::PoolQueue;
use crate::queue::{IncomingQueue, ItemId, NO_LIMIT};
use crate::runner::When;
use crate::runtime::catch;
use crate::sync::{AtomicBool, AtomicU64, Mutex};
use crate::task::{Flag, Header, Origin, Place};
use crate::thread_pool::Pool;
use crate::time::Time;
use crate::{PendingReason, Priority, TaskRunner};

#[derive(Clone)]
pub(crate) enum Parent {
    Loop(Arc<IncomingQueue>),
    Pool(Arc<Pool>),
}

/// The fields keep their order, so that the rarely used ones lie between those that every post and
/// every task reads, and the queue that they write.
#[repr(C)]
pub(crate) struct SequenceState {
    pub(crate) parent: Parent,

    // The settings that are in force. A loop brings these up to date itself, between two tasks, so
    // that they never change while it is picking one.
    is_paused: AtomicBool,
    /// The place of the oldest barrier that is up.
    barrier: AtomicU64,
    priority: AtomicCell<Priority>,
    has_new_priority: AtomicBool,

    is_closed: AtomicBool,
    /// On a loop: one of its tasks is on the stack.
    is_running: AtomicBool,

    /// Its tasks in the loop's cancelable queue, by deadline. Only that queue's lock holder uses it.
    pub(crate) items: Mutex<BTreeSet<(Time, ItemId)>>,
    settings: Mutex<Settings>,
    /// Unused on a loop.
    pub(super) queue: PoolQueue,
}

/// What the users have asked for.
#[derive(Default)]
pub(crate) struct Settings {
    pub(super) pauses: usize,
    pub(crate) barriers: BTreeSet<Place>,
    pub(super) priority: Priority,
}

impl SequenceState {
    #[inline]
    pub(crate) fn new(parent: Parent) -> Arc<Self> {
        Arc::new(Self {
            parent,
            queue: PoolQueue::new(),
            items: Mutex::default(),
            settings: Mutex::default(),
            is_paused: AtomicBool::new(false),
            barrier: AtomicU64::new(NO_LIMIT),
            priority: AtomicCell::default(),
            has_new_priority: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            is_running: AtomicBool::new(false),
        })
    }

    /// Tells it from every other sequence, loop and pool that is alive.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Its loop, or its pool's service loop.
    #[inline]
    pub(crate) fn incoming(&self) -> &Arc<IncomingQueue> {
        match &self.parent {
            Parent::Loop(incoming) => incoming,
            Parent::Pool(pool) => &pool.service,
        }
    }

    #[inline]
    pub(crate) fn pool(&self) -> Option<&Arc<Pool>> {
        if let Parent::Pool(pool) = &self.parent { Some(pool) } else { None }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Whether it is open, and no pause, barrier or priority is in force.
    #[inline(always)]
    pub(super) fn has_default_settings(&self) -> bool {
        !self.is_paused.load(Acquire)
            && self.barrier.load(Acquire) == NO_LIMIT
            && self.priority.load() == Priority::Normal
            && !self.is_closed()
    }

    /// The header with the priority at which the task competes.
    #[inline]
    pub(crate) fn prioritize(&self, header: Header) -> Header {
        match self.priority.load() {
            Priority::Normal => header,
            priority => header.with_priority(priority),
        }
    }

    /// Why the sequence holds back a task that is in line, if it does.
    #[inline]
    pub(crate) fn holds(&self, header: Header) -> Option<PendingReason> {
        if self.is_paused.load(Acquire) {
            Some(PendingReason::Paused)
        } else if header.place() > self.barrier.load(Acquire) && !header.is(Flag::PassesBarriers) {
            Some(PendingReason::Barrier)
        } else {
            None
        }
    }

    /// Like [`holds`](Self::holds), on a loop, where a run may be nested in one of its tasks.
    #[inline]
    pub(crate) fn holds_on_loop(&self, header: Header) -> Option<PendingReason> {
        self.holds(header).or(self.is_running().then_some(PendingReason::Nested))
    }

    /// Changes the settings. `change` is given the place of a cut in the sequence's order.
    pub(crate) fn change<R>(self: &Arc<Self>, change: impl FnOnce(&mut Settings, Place) -> R) -> R {
        let change = |place| change(&mut self.settings.lock(), place);
        match &self.parent {
            Parent::Loop(incoming) => incoming.change_sequence(self, change),
            Parent::Pool(_) => self.change_on_pool(change),
        }
    }

    /// Puts the settings in force.
    pub(crate) fn apply_settings(&self) {
        let settings = self.settings.lock();
        self.is_paused.store(settings.pauses > 0, Release);
        self.barrier.store(settings.barriers.first().copied().unwrap_or(NO_LIMIT), Release);
        if self.priority.swap(settings.priority) != settings.priority {
            self.has_new_priority.store(true, Relaxed);
        }
    }

    pub(crate) fn take_priority_change(&self) -> bool {
        self.has_new_priority.swap(false, Relaxed)
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    /// On a loop: runs one of its tasks, and keeps the others out of the runs nested in that.
    #[inline]
    pub(crate) fn run_exclusively<R>(&self, task: impl FnOnce() -> R) -> R {
        struct Running<'a>(&'a AtomicBool, bool);

        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.store(self.1, Relaxed);
            }
        }

        let _running = Running(&self.is_running, self.is_running());
        self.is_running.store(true, Relaxed);
        task()
    }

    pub(crate) fn close(self: &Arc<Self>, origin: Origin) {
        if self.is_closed.swap(true, SeqCst) {
            return;
        }
        let incoming = self.incoming();
        self.drop_pool_tasks();
        let stored = incoming.cancelable.with(incoming, |items| items.take_those_of(self));
        stored.into_iter().for_each(|(header, task)| _ = catch(header.origin, || drop(task)));

        // What it owns is ended where its tasks run, once the one that is running has returned.
        if let Some(pool) = self.pool() {
            self.ask_for_last_turn(pool);
        } else {
            let this = Arc::clone(self);
            let header = Header::at(origin).with_priority(Priority::High);
            let header = header.with(Flag::NonNestable).with(Flag::PassesBarriers);
            // A closed loop ends them by itself.
            let _ =
                TaskRunner::of_loop(Arc::clone(incoming))
                    .submit(header, When::Now, move || this.end_owned());
        }
    }

    pub(super) fn end_owned(&self) {
        self.incoming().owned.end_those_of(self.id());
    }
}

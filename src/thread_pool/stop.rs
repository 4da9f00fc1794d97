//! The end of a pool. Its service thread sees to that, once its own loop has closed and has handed
//! over the delayed tasks that were due.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Pool;
use crate::sync;

impl Pool {
    /// Has a stop that is waiting look again.
    #[inline]
    pub(super) fn tell_stop(&self) {
        if self.is_closed() {
            self.service_thread.unpark();
        }
    }

    /// Waits until the workers have run or dropped every task, and joins them.
    pub(crate) fn finish(self: &Arc<Self>) {
        while !self.hasten_and_check() {
            sync::park();
        }
        self.is_finished.store(true, SeqCst);
        self.sleepers.unpark_all();
        let mut threads = self.threads.lock();
        let joinable = threads.all.iter_mut().filter(|(_, thread)| !thread.may_be_abandoned);
        let handles: Vec<_> = joinable.filter_map(|(_, thread)| thread.handle.take()).collect();
        drop(threads);
        handles.into_iter().for_each(|handle| drop(handle.join()));
    }

    /// Removes what would keep the remaining tasks waiting, and returns whether none is left.
    fn hasten_and_check(self: &Arc<Self>) -> bool {
        let held = std::mem::take(&mut *self.held.lock());
        held.values().for_each(|sequence| sequence.ask_for_turn());
        let indices: Vec<_> = self.threads.lock().all.iter().map(|(index, _)| index).collect();
        for index in indices {
            self.block(index, |thread| thread.may_be_abandoned);
        }
        if self.has_jobs() {
            if self.sleepers.need_waking() {
                self.sleepers.wake_one();
            }
            return false;
        }

        let threads = self.threads.lock();
        if self.sleepers.active() > 0 || threads.blocked().any(|it| !it.may_be_abandoned) {
            return false;
        }
        let abandoned: Vec<_> =
            threads.blocked().map(|it| it.status.sequence.lock().clone()).collect();
        drop(threads);
        // A task that must run cannot start while an abandoned one of its sequence goes on.
        let is_needed = abandoned.iter().flatten().any(|it| it.has_tasks_after_dropping_skipped());
        !is_needed && !self.has_jobs() && self.held.lock().is_empty()
    }
}

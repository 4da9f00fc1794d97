//! The end of a pool. Its service thread sees to that, once its own loop has closed and has handed
//! over the delayed tasks that were due.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Pool;
use crate::runtime::catch;
use crate::sequence::SequenceState;
use crate::sync;

impl Pool {
    /// Has a stop that is waiting look again.
    #[inline]
    pub(super) fn tell_stop(&self) {
        if self.is_closed() {
            self.stop_has_news.store(true, SeqCst);
            self.service_thread.unpark();
        }
    }

    /// Waits until the workers have run or dropped every task, and joins them.
    pub(crate) fn finish(self: &Arc<Self>) {
        while !self.hasten_and_check() {
            // A destructor that has parked this thread may have used up the token.
            while !self.stop_has_news.swap(false, SeqCst) {
                sync::park();
            }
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
        let Some((blocked, delayed)) =
            self.with_stored(|stored| Some((self.blocked_if_at_rest()?, stored.take_delayed())))
        else {
            return false;
        };

        // A blocked task may be waiting for a delayed task or a future, which can no longer finish.
        delayed.into_iter().for_each(|(header, task)| _ = catch(header.origin, || drop(task)));
        // A task that must run cannot start while an abandoned one of its sequence goes on.
        let is_needed = |task: &&BlockedTask| {
            !task.may_be_abandoned
                || task.sequence.iter().any(SequenceState::has_tasks_after_dropping_skipped)
        };
        if blocked.iter().filter(is_needed).count() > 0 {
            let in_use: Vec<_> =
                blocked.iter().flat_map(|it| &it.sequence).map(|it| it.id()).collect();
            self.service.owned.end_all_but_those_of(&in_use);
            return false;
        }
        self.blocked_if_at_rest().is_some_and(|tasks| tasks.iter().all(|it| it.may_be_abandoned))
    }

    /// The blocked tasks, if no task is running besides, and none could.
    fn blocked_if_at_rest(&self) -> Option<Vec<BlockedTask>> {
        // Under this lock no thread begins or ceases to block.
        let threads = self.threads.lock();
        let is_at_rest =
            !self.has_jobs() && self.sleepers.active() == 0 && self.held.lock().is_empty();
        let blocked = threads.blocked().map(|(index, thread)| BlockedTask {
            sequence: self.turns[index].lock().clone(),
            may_be_abandoned: thread.may_be_abandoned,
        });
        is_at_rest.then(|| blocked.collect())
    }
}

struct BlockedTask {
    sequence: Option<Arc<SequenceState>>,
    may_be_abandoned: bool,
}

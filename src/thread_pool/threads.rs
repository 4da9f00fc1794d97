//! Starting and ending a pool's threads, and replacing those that block.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use slab::Slab;

use super::Pool;
use super::sleepers::Role;
use super::worker::Worker;
use crate::task::Origin;
use crate::thread::ThreadSettings;
use crate::unwind::ignore_panic;

/// How many threads a pool may have beyond its workers.
pub(super) const EXTRA_THREADS: usize = if cfg!(message_loop_loom) { 0 } else { 256 };

pub(crate) struct Threads {
    settings: ThreadSettings,
    /// By index.
    pub(super) all: Slab<Entry>,
    blocked: usize,
}

pub(super) struct Entry {
    pub(super) handle: Option<JoinHandle<()>>,
    pub(super) running: Arc<RunningTask>,
    /// It does not count against the workers.
    is_blocked: bool,
    /// It is running a task that a stop need not wait for.
    pub(super) may_be_abandoned: bool,
}

/// The origin of the task that a thread is running.
pub(super) type RunningTask = CachePadded<AtomicCell<Option<Origin>>>;

impl Threads {
    pub(crate) fn new(settings: ThreadSettings) -> Self {
        Self { settings, all: Slab::new(), blocked: 0 }
    }

    /// Adds a thread that has yet to start.
    pub(super) fn add(&mut self) -> usize {
        let running = Arc::default();
        self.all.insert(Entry { handle: None, running, is_blocked: false, may_be_abandoned: false })
    }

    fn unblocked(&self) -> usize {
        self.all.len() - self.blocked
    }

    /// With their indices.
    pub(super) fn blocked(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.all.iter().filter(|(_, thread)| thread.is_blocked)
    }

    pub(super) fn running(&self) -> impl Iterator<Item = Origin> {
        self.all.iter().filter_map(|(_, thread)| thread.running.load())
    }
}

impl Pool {
    /// Starts a thread. It first tells `started` whether it could set its priority.
    pub(super) fn start_thread(
        self: &Arc<Self>,
        threads: &mut Threads,
        started: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        let (pool, index) = (Arc::clone(self), threads.add());
        let settings = threads.settings.with_suffix(index);
        let spawned = settings.spawn(move |has_priority| {
            started(has_priority);
            Worker::main(pool, index);
        });
        let handle = spawned.inspect_err(|_| drop(threads.all.remove(index)))?;
        threads.all[index].handle = Some(handle);
        Ok(())
    }

    /// Lets another thread work in the place of one that is in a task, if `is_wanted` agrees.
    /// Returns false if that is not wanted, or was done already.
    pub(super) fn block(self: &Arc<Self>, index: usize, is_wanted: fn(&Entry) -> bool) -> bool {
        let mut threads = self.threads.lock();
        let Some(thread) = threads.all.get_mut(index).filter(|it| !it.is_blocked && is_wanted(it))
        else {
            return false;
        };
        thread.is_blocked = true;
        threads.blocked += 1;
        self.sleepers.change_role(Role::Working, Role::Inactive);
        let has_too_few = threads.unblocked() < self.workers();
        let started = match has_too_few && threads.all.len() < self.workers() + EXTRA_THREADS {
            true => self.start_thread(&mut threads, warn_of_failure),
            false => Ok(()),
        };
        drop(threads);
        warn_of_failure(started);
        if self.has_jobs() {
            self.notify();
        }
        true
    }

    /// Counts a thread against the workers again, even if that makes too many until its task ends.
    pub(super) fn unblock(&self, index: usize) {
        let mut threads = self.threads.lock();
        if std::mem::take(&mut threads.all[index].is_blocked) {
            threads.blocked -= 1;
            self.sleepers.change_role(Role::Inactive, Role::Working);
        }
        drop(threads);
        self.tell_stop();
    }

    pub(super) fn has_extra_threads(&self) -> bool {
        self.threads.lock().unblocked() > self.workers()
    }

    /// Returns true if a thread that has slept for long is to exit.
    pub(super) fn retire(&self, index: usize) -> bool {
        let mut threads = self.threads.lock();
        let may_exit = threads.unblocked() > self.workers() && self.sleepers.withdraw(index);
        may_exit.then(|| threads.all.remove(index)).is_some()
    }
}

/// The pool goes on with the threads that it has.
fn warn_of_failure(result: io::Result<()>) {
    if let Err(error) = result {
        ignore_panic(|| tracing::warn!(%error, "a pool could not set up an extra thread"));
    }
}

/// loom starts the threads of its models by itself.
#[cfg(all(test, message_loop_loom))]
impl Pool {
    pub(crate) fn without_threads(
        service: Arc<crate::queue::IncomingQueue>,
        workers: usize,
    ) -> Arc<Self> {
        let threads = Threads::new(ThreadSettings::new(String::new()));
        Self::new(service, workers, threads, crate::LoopOptions::new().spin(false))
    }

    pub(crate) fn workers_to_start(self: &Arc<Self>) -> Vec<impl FnOnce() + Send + use<>> {
        let worker = |_| {
            let (pool, index) = (Arc::clone(self), self.threads.lock().add());
            move || Worker::main(pool, index)
        };
        (0..self.workers()).map(worker).collect()
    }
}

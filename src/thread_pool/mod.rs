//! Chromium's `ThreadPool`.
//!
//! A post goes into one of the pool's queues (`pool.rs`, `job.rs`) and wakes a thread if need be
//! (`sleepers.rs`). That finds the job (`search.rs`) and runs it (`worker.rs`). One more thread, the
//! **service thread**, runs an ordinary loop that keeps the deadlines and sees to the stop.

mod job;
mod pool;
mod runner;
mod search;
mod sleepers;
mod stop;
mod threads;
mod worker;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

pub(crate) use self::job::{Body, Job, PoolTask};
pub(crate) use self::pool::{Pool, Stored};
pub use self::runner::PoolRunner;
use self::threads::Threads;
pub(crate) use self::worker::{Worker, blocking, is_worker, run_task};
use crate::queue::Shutdown;
use crate::runtime::watch_for_thread_exit;
use crate::thread::{ThreadSettings, report_in_destructor};
use crate::{LoopOptions, StopError, Thread, ThreadPriority};

/// Threads that share their tasks, and the [sequences](crate::Sequence) that run on them.
///
/// A task that panics is logged through `tracing`, and its worker goes on. Dropping the pool
/// [stops](Self::stop) it, and resumes the first such panic unless already unwinding.
///
/// ```
/// use message_loop::ThreadPool;
///
/// let pool = ThreadPool::spawn("workers")?;
/// pool.runner().post_task(|| println!("on any worker"))?;
///
/// let document = pool.runner().sequence().task_runner();
/// document.post_task(|| println!("first"))?;
/// document.post_task(|| println!("second"))?;
/// pool.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it stops the pool"]
pub struct ThreadPool {
    runner: PoolRunner,
    service: Thread,
}

impl ThreadPool {
    /// Starts a pool with a worker for each core. Their names begin with `name`.
    ///
    /// # Errors
    /// As for [`ThreadPoolBuilder::spawn`].
    #[track_caller]
    pub fn spawn(name: impl Into<String>) -> io::Result<Self> {
        Self::builder(name).spawn()
    }

    /// Prepares a pool with other settings.
    pub fn builder(name: impl Into<String>) -> ThreadPoolBuilder {
        ThreadPoolBuilder {
            settings: ThreadSettings::new(name.into()),
            workers: thread::available_parallelism().map_or(1, NonZeroUsize::get),
            options: LoopOptions::new(),
        }
    }

    /// Posts to this pool.
    pub fn runner(&self) -> PoolRunner {
        watch_for_thread_exit();
        self.runner.clone()
    }

    /// Stops the pool as [`Thread::stop`] stops a thread: it waits for the
    /// [guards](PoolRunner::defer_stop), closes the pool and its sequences, runs every accepted task
    /// that is due, drops the rest, and joins. [`OnStop`](crate::OnStop) makes exceptions.
    ///
    /// A task that is blocked on a future of this pool, or on a task that is not due, gets `Dropped`.
    /// A pool that one of its own tasks stops is not joined.
    ///
    /// # Errors
    /// The first panic that the pool caught in its life.
    pub fn stop(mut self) -> Result<(), StopError> {
        self.shut_down(Shutdown::RunAccepted, None)
    }

    /// Like [`stop`](Self::stop), but gives up after `limit` of real time. It then has the workers
    /// drop the tasks that have not started, and returns without waiting for them.
    ///
    /// # Errors
    /// As for `stop`, or [`StopError::TimedOut`], which names what it was waiting for.
    pub fn stop_timeout(mut self, limit: Duration) -> Result<(), StopError> {
        self.shut_down(Shutdown::RunAccepted, Some(limit))
    }

    /// Like [`stop`](Self::stop), but waits for no guard, and drops the tasks that have not started.
    ///
    /// # Errors
    /// As for `stop`.
    pub fn stop_now(mut self) -> Result<(), StopError> {
        self.shut_down(Shutdown::DropAccepted, None)
    }

    fn shut_down(&mut self, shutdown: Shutdown, limit: Option<Duration>) -> Result<(), StopError> {
        let pool = self.runner.pool();
        let Some(thread) = self.service.begin_stop(shutdown) else { return Ok(()) };
        if Pool::current().is_some_and(|current| Arc::ptr_eq(&current, pool)) {
            return Ok(());
        }
        let stuck_task = || {
            let threads = pool.threads.lock();
            let mut awaited = threads.all.iter().filter(|(_, thread)| !thread.may_be_abandoned);
            awaited.find_map(|(_, thread)| thread.running.load()).or(threads.running().next())
        };
        match self.service.join(thread, limit, stuck_task) {
            timed_out @ Err(StopError::TimedOut { .. }) => timed_out,
            result => {
                pool.first_panic.lock().take().map_or(result, |it| Err(StopError::Panicked(it)))
            }
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        report_in_destructor(self.shut_down(Shutdown::RunAccepted, None));
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool")
            .field("workers", &self.runner.pool().workers())
            .field("runner", &self.runner)
            .finish_non_exhaustive()
    }
}

/// The settings of a [`ThreadPool`], from [`ThreadPool::builder`].
///
/// ```
/// use message_loop::{ThreadPool, ThreadPriority};
///
/// let indexing = ThreadPool::builder("index").workers(2).priority(ThreadPriority::Low).spawn()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is spawned"]
pub struct ThreadPoolBuilder {
    settings: ThreadSettings,
    workers: usize,
    options: LoopOptions,
}

impl ThreadPoolBuilder {
    /// Sets how many tasks run at once, not counting those that [block](crate::TaskBuilder::may_block).
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// Sets the size of each worker's stack.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = Some(bytes);
        self
    }

    /// Sets the priority that the system gives the workers.
    pub fn priority(mut self, priority: ThreadPriority) -> Self {
        self.settings.priority = Some(priority);
        self
    }

    /// Sets the pool's backlog limit, spinning, diagnostics and clock. Its sequences share them.
    pub fn options(mut self, options: LoopOptions) -> Self {
        self.options = options;
        self
    }

    /// Starts the workers. Posting works at once.
    ///
    /// # Errors
    /// If the system refuses a thread or its priority, the name contains a NUL, or the number of
    /// workers is not from 1 to 4,096.
    #[track_caller]
    pub fn spawn(self) -> io::Result<ThreadPool> {
        let Self { settings, workers, options } = self;
        if !(1..=4096).contains(&workers) {
            let message = "a pool needs from 1 to 4,096 workers";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let (made, pools) = crossbeam_channel::bounded(1);
        let service = Thread::builder(settings.with_suffix("service").name)
            .options(options.clone().spin(false))
            .serve(move |service| {
                let pool = Pool::new(service, workers, Threads::new(settings), options);
                made.send(Arc::clone(&pool)).expect("the spawner waits for it");
                Box::new(move || pool.finish())
            })
            .spawn()?;
        let pool = pools.recv().expect("the service thread has started");
        // From here on, an error drops this, which stops the threads that have started.
        let this = ThreadPool { runner: PoolRunner::new(Arc::clone(&pool)), service };
        let (report, reports) = crossbeam_channel::unbounded();
        for _ in 0..workers {
            let report = report.clone();
            pool.start_thread(&mut pool.threads.lock(), move |result| drop(report.send(result)))?;
        }
        reports.iter().take(workers).collect::<io::Result<()>>().map(|()| this)
    }
}

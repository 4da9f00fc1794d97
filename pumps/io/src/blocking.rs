//! Work that blocks, done on a pool that the whole process shares.

use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError, mpsc};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, mem, thread};

use message_loop::{PoolRunner, TaskRunner, ThreadPool};

use crate::cancel_on_drop::CancelOnDrop;

/// Runs `work`, which may block, on another thread, and gives its result to whoever awaits it.
///
/// It is handed over at the first poll. If the future is dropped, `work` is too, unless it has
/// started. A stop does not wait for it, unless it holds a [guard](TaskRunner::defer_stop).
///
/// ```
/// use message_loop::MessageLoop;
/// use message_loop_io::run_blocking;
///
/// let main = MessageLoop::new();
/// let count = run_blocking(|| std::fs::read_dir(".").map(Iterator::count));
/// println!("{} entries", main.local_runner().block_on(count)???);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the pool cannot be started, or its backlog is full.
///
/// # Panics
/// If `work` panics.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    Job::start(work)?.await
}

/// Like [`run_blocking`], for a write. From the first poll on, it is finished whatever becomes of the
/// future, and before a stop of the polling thread or pool returns.
pub(crate) async fn run_to_end<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (runner, pool) = (TaskRunner::current(), PoolRunner::current());
    let runner = runner.or_else(|| Some(pool?.sequence().task_runner()));
    let Ok(guard) = runner.as_ref().map(TaskRunner::defer_stop).transpose() else {
        return run_during_stop(&runner.expect("it has refused a guard"), work).await;
    };
    Job::start_holding(guard, work)?.await
}

/// A stop that has been called grants no more guards, though it may still be waiting for the one of
/// a save that this write is a step of. So `runner` gets a task that is never due instead. The stop
/// drops that, and the drop waits for the write.
async fn run_during_stop<T: Send + 'static>(
    runner: &TaskRunner,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    struct WaitOnDrop(mpsc::Receiver<()>);

    impl Drop for WaitOnDrop {
        fn drop(&mut self) {
            _ = self.0.recv();
        }
    }

    let (unfinished, finished) = mpsc::channel();
    let (job, wait) = (Job::start_holding(unfinished, work)?, WaitOnDrop(finished));
    let Ok(waiter) = runner.task(|| drop(wait)).delay(Duration::MAX).post_cancelable() else {
        // The task was refused, so it has waited here. Suspend all the same, which lets the stop
        // end a future that writes for ever.
        let mut is_first = true;
        poll_fn(|context| {
            context.waker().wake_by_ref();
            if mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        return job.await;
    };
    let result = job.await;
    waiter.cancel();
    result
}

/// Work that has been handed to the pool.
pub(crate) struct Job<T>(CancelOnDrop<thread::Result<T>>);

impl<T: Send + 'static> Job<T> {
    pub(crate) fn start(work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        Ok(Self(CancelOnDrop::new(post(work)?)))
    }

    /// The work is done even if nobody waits for it any more, and `held` is dropped after it.
    fn start_holding(
        held: impl Send + 'static,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<impl Future<Output = io::Result<T>>> {
        let handle = post(move || (work(), drop(held)).0)?;
        Ok(async { handle.await.map(resume_panic).map_err(io::Error::other) })
    }
}

impl<T> Future for Job<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        Pin::new(&mut self.0).poll(context).map_ok(resume_panic)
    }
}

fn post<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<message_loop::JoinHandle<thread::Result<T>>> {
    // Nobody ever stops this pool, so a panic that it kept would be lost.
    let task = || panic::catch_unwind(AssertUnwindSafe(work));
    pool()?.task(task).may_block().call().map_err(io::Error::other)
}

fn resume_panic<T>(result: thread::Result<T>) -> T {
    result.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

fn pool() -> io::Result<PoolRunner> {
    static POOL: Mutex<Option<ThreadPool>> = Mutex::new(None);
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(match &*pool {
        Some(pool) => pool.runner(),
        // Every task may block, and so gets a thread beyond the workers if it needs one.
        None => pool.insert(ThreadPool::builder("blocking").workers(1).spawn()?).runner(),
    })
}

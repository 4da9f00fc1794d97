//! Every contender as a pool that closures can be posted to.

use std::sync::Arc;
use std::thread;

use message_loop::{PoolRunner, ThreadPool};

pub type Boxed = Box<dyn FnOnce() + Send>;
type Stop = Box<dyn FnOnce()>;

pub trait Pool: Sync + Sized + 'static {
    fn start(workers: usize) -> (Self, Stop);

    fn post(&self, task: impl FnOnce() + Send + 'static);
}

/// Runs `measure` on a new pool. Tasks refer to it as `&'static`, so that nobody pays for reference
/// counts.
pub fn with_pool<P: Pool, R>(workers: usize, measure: impl FnOnce(&'static P) -> R) -> R {
    let (pool, stop) = P::start(workers);
    let result = measure(Box::leak(Box::new(pool)));
    stop();
    result
}

/// Runs `main` on each of `workers` threads, which `signal` tells to end.
fn on_threads(
    workers: usize,
    main: impl FnOnce() + Clone + Send + 'static,
    signal: impl FnOnce() + 'static,
) -> Stop {
    let threads: Vec<_> = std::iter::repeat_n(main, workers).map(thread::spawn).collect();
    Box::new(|| {
        signal();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    })
}

pub struct Ours(pub PoolRunner);

impl Pool for Ours {
    fn start(workers: usize) -> (Self, Stop) {
        let pool = ThreadPool::builder("bench").workers(workers).spawn().unwrap();
        (Self(pool.runner()), Box::new(|| pool.stop().unwrap()))
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.post_task(task).unwrap();
    }
}

pub struct Rayon(rayon::ThreadPool);

impl Pool for Rayon {
    /// Only a drop would end its threads, so they stay, asleep.
    fn start(workers: usize) -> (Self, Stop) {
        (
            Self(rayon::ThreadPoolBuilder::new().num_threads(workers).build().unwrap()),
            Box::new(|| ()),
        )
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn(task);
    }
}

pub struct Tokio(pub tokio::runtime::Handle);

impl Pool for Tokio {
    fn start(workers: usize) -> (Self, Stop) {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(workers).build().unwrap();
        (Self(runtime.handle().clone()), Box::new(|| drop(runtime)))
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn(async { task() });
    }
}

pub struct AsyncExecutor(pub Arc<async_executor::Executor<'static>>);

impl Pool for AsyncExecutor {
    fn start(workers: usize) -> (Self, Stop) {
        let executor = Arc::new(async_executor::Executor::new());
        let (stop, stopped) = async_channel::bounded::<()>(1);
        let this = Self(Arc::clone(&executor));
        let main = move || _ = futures_lite::future::block_on(executor.run(stopped.recv()));
        (this, on_threads(workers, main, || drop(stop)))
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.spawn(async { task() }).detach();
    }
}

pub struct Crossbeam(crossbeam_channel::Sender<Option<Boxed>>);

impl Pool for Crossbeam {
    fn start(workers: usize) -> (Self, Stop) {
        let (sender, tasks) = crossbeam_channel::unbounded::<Option<Boxed>>();
        let this = Self(sender.clone());
        let main = move || tasks.iter().map_while(|task| task).for_each(|task| task());
        (
            this,
            on_threads(workers, main, move || {
                (0..workers).for_each(|_| sender.send(None).unwrap())
            }),
        )
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.0.send(Some(Box::new(task))).unwrap();
    }
}

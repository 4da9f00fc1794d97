//! Every contender's way to run tasks one at a time and in order on a pool.

use std::mem;
use std::sync::{Arc, Mutex};

use message_loop::TaskRunner;

use crate::pools::{AsyncExecutor, Boxed, Ours, Pool, Tokio};

pub trait Sequence: Sync + 'static {
    type Pool: Pool;

    fn new(pool: &'static Self::Pool) -> Self;

    fn post(&self, task: impl FnOnce() + Send + 'static);
}

impl Sequence for TaskRunner {
    type Pool = Ours;

    #[inline]
    fn new(pool: &'static Ours) -> Self {
        pool.0.sequence().task_runner()
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        self.post_task(task).unwrap();
    }
}

/// What people write by hand: a locked vector, and a flag that says whether it is scheduled.
pub struct Strand<P: 'static>(Arc<Mutex<(Vec<Boxed>, bool)>>, &'static P);

impl<P: Pool> Sequence for Strand<P> {
    type Pool = P;

    fn new(pool: &'static P) -> Self {
        Self(Arc::default(), pool)
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        let task = Box::new(task);
        let mut state = self.0.lock().unwrap();
        state.0.push(task);
        if mem::replace(&mut state.1, true) {
            return;
        }
        drop(state);
        let shared = Arc::clone(&self.0);
        self.1.post(move || {
            let mut batch = Vec::new();
            loop {
                let mut state = shared.lock().unwrap();
                mem::swap(&mut state.0, &mut batch);
                if batch.is_empty() {
                    return state.1 = false;
                }
                drop(state);
                batch.drain(..).for_each(|task| task());
            }
        });
    }
}

pub struct TokioActor(tokio::sync::mpsc::UnboundedSender<Boxed>);

impl Sequence for TokioActor {
    type Pool = Tokio;

    fn new(pool: &'static Tokio) -> Self {
        let (sender, mut tasks) = tokio::sync::mpsc::unbounded_channel::<Boxed>();
        pool.0.spawn(async move {
            while let Some(task) = tasks.recv().await {
                task();
            }
        });
        Self(sender)
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        assert!(self.0.send(Box::new(task)).is_ok());
    }
}

pub struct AsyncActor(async_channel::Sender<Boxed>);

impl Sequence for AsyncActor {
    type Pool = AsyncExecutor;

    fn new(pool: &'static AsyncExecutor) -> Self {
        let (sender, tasks) = async_channel::unbounded::<Boxed>();
        let serve = async move {
            while let Ok(task) = tasks.recv().await {
                task();
            }
        };
        pool.0.spawn(serve).detach();
        Self(sender)
    }

    #[inline]
    fn post(&self, task: impl FnOnce() + Send + 'static) {
        assert!(self.0.try_send(Box::new(task)).is_ok());
    }
}

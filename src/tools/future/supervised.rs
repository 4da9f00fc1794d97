//! What keeps a spawned future to the rules of a task.
//!
//! async-task aborts if a destructor panics, or if a local future is dropped off its thread. So
//! panics are caught here, and a loop that is destroyed calls in every future that awaits a wake:
//!
//! ```text
//! loop:   close the queue ──▶ wake each future ──▶ collect as many orphans, and drop them
//! waker:  post the poll ──▶ refused ──▶ leave it as an orphan
//! ```

use std::cell::Cell;
use std::pin::Pin;
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;

use crate::TaskRunner;
use crate::runtime::Core;
use crate::table::Key;
use crate::task::{Charge, Origin};
use crate::tools::TaskError;
use crate::tools::store::{Contained, Store, contain};

pub(super) type Runnable = async_task::Runnable<Home>;
pub(super) type Outcome<T> = Contained<Result<T, TaskError>>;

/// Counting a future costs four atomic exchanges, which one up to this size is spared.
const UNCOUNTED_BYTES: usize = 128;

/// Where a future's polls are posted.
pub(super) struct Home {
    pub(super) runner: TaskRunner,
    pub(super) origin: Origin,
}

/// Of all loops that are closing.
static ORPHANS: Mutex<Vec<Runnable>> = Mutex::new(Vec::new());
static ORPHAN_LEFT: Condvar = Condvar::new();

/// The next poll of a future that was woken. If it is dropped instead, it leaves an orphan.
pub(super) struct NextPoll(Option<Runnable>);

impl NextPoll {
    #[inline]
    pub(super) fn task(runnable: Runnable) -> impl FnOnce() + Send {
        let mut this = Self(Some(runnable));
        move || _ = this.take().map(Runnable::run)
    }

    #[inline]
    fn take(&mut self) -> Option<Runnable> {
        self.0.take()
    }
}

impl Drop for NextPoll {
    #[inline]
    fn drop(&mut self) {
        if let Some(runnable) = self.take() {
            ORPHANS.lock().unwrap_or_else(PoisonError::into_inner).push(runnable);
            ORPHAN_LEFT.notify_all();
        }
    }
}

thread_local! {
    /// How many of the waiting futures are on the stack. One that destroys its own loop is no orphan.
    static BEING_POLLED: Cell<usize> = const { Cell::new(0) };
}

/// The wakers of one loop's futures that have returned `Pending`.
struct Waiting {
    wakers: Store<Waker>,
    runner: Option<TaskRunner>,
}

impl Default for Waiting {
    fn default() -> Self {
        // They are tasks, and a value's destructor may join a thread that waits for one.
        Core::expect_current().values.drop_first::<Self>();
        Self { wakers: Store::default(), runner: TaskRunner::current() }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut missing = self.wakers.take_all().map(Waker::wake).count() - BEING_POLLED.take();
        let mut ours = Vec::new();
        let mut orphans = ORPHANS.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let is_ours =
                |orphan: &mut Runnable| Some(&orphan.metadata().runner) == self.runner.as_ref();
            missing -= orphans.extract_if(.., is_ours).map(|orphan| ours.push(orphan)).count();
            if missing == 0 {
                break;
            }
            orphans = ORPHAN_LEFT.wait(orphans).unwrap_or_else(PoisonError::into_inner);
        }
        orphans.shrink_to_fit();
        drop(orphans);
    }
}

pin_project! {
    pub(super) struct Supervised<F> {
        #[pin]
        future: Option<F>,
        origin: Origin,
        waker: Option<Key>,
        // Until the first poll, a large future counts toward the backlog.
        charge: Option<Charge>,
    }

    impl<F> PinnedDrop for Supervised<F> {
        fn drop(this: Pin<&mut Self>) {
            this.finish();
        }
    }
}

impl<F> Supervised<F> {
    #[inline]
    pub(super) fn new(home: &Home, future: F) -> Self {
        let is_large = size_of::<F>() > UNCOUNTED_BYTES;
        let charge = is_large.then(|| Charge::new(&home.runner.incoming.pool, size_of::<F>()));
        Self { future: Some(future), origin: home.origin, waker: None, charge }
    }

    #[inline]
    fn finish(self: Pin<&mut Self>) {
        let mut this = self.project();
        if let Some(key) = this.waker.take()
            && let Some(waiting) = Core::current().and_then(|core| core.values.get::<Waiting>())
        {
            waiting.wakers.remove(key);
        }
        if this.future.is_some() {
            contain(this.origin, || this.future.set(None));
        }
    }
}

impl<F: Future> Future for Supervised<F> {
    type Output = Outcome<F::Output>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let core = Core::expect_current();
        let is_waiting = usize::from(self.waker.is_some());
        let this = self.as_mut().project();
        *this.charge = None;
        let future = this.future.as_pin_mut().expect("a finished future is not polled");
        BEING_POLLED.set(BEING_POLLED.get() + is_waiting);
        let polled = core.catch(this.origin, || future.poll(context));
        BEING_POLLED.set(BEING_POLLED.get().saturating_sub(is_waiting));
        let result = match polled {
            Some(Poll::Ready(output)) => Ok(output),
            None => Err(TaskError::Panicked),
            Some(Poll::Pending) if core.values.are_dropped() => Err(TaskError::Dropped),
            Some(Poll::Pending) => {
                if this.waker.is_none() {
                    let waiting = core.values.get::<Waiting>();
                    *this.waker =
                        waiting.map(|all| all.wakers.insert(this.origin, context.waker().clone()));
                }
                return Poll::Pending;
            }
        };
        let origin = self.origin;
        self.finish();
        Poll::Ready(Contained::new(origin, result))
    }
}

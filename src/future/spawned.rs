//! A future on its loop.
//!
//! The loop keeps the future among its locals, and a waker knows only its key. So a waker may go to
//! any thread and outlive the loop, and the loop drops the futures that are left when it ends.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Context, Poll, Wake, Waker};

use pin_project_lite::pin_project;

use super::promise::{Promise, Promised};
use crate::collections::Key;
use crate::runner::{Ownership, When};
use crate::runtime::{NonReentrant, catch};
use crate::sync::AtomicBool;
use crate::task::{Flag, Header, Origin};
use crate::{LocalRunner, TaskError, TaskRunner};

/// A place for one future at a time, with its waker.
struct FutureCell {
    future: Option<Pin<Box<dyn Future<Output = ()>>>>,
    poster: Arc<PollPoster>,
    waker: Waker,
    /// `Some` if it belongs to a sequence.
    ownership: Option<Ownership>,
}

thread_local! {
    /// The cell of the future that finished last. Reusing it spares the next two allocations.
    static SPARE: Cell<Option<(Header, Key)>> = const { Cell::new(None) };
}

/// Makes a future and polls it for the first time. Later polls have the running task's options.
#[inline]
pub(super) fn start<F: Future + 'static>(make: Promised<impl FnOnce() -> F, F::Output>) {
    let local = LocalRunner::expect_current();
    let header = local.running().with_place(0).with(Flag::Essential);
    let Some(future) = Spawned::make(header.origin, make).map(Box::pin) else { return };
    let spare = SPARE.get().filter(|(options, _)| *options == header).and_then(|_| SPARE.take());
    let cell = spare.and_then(|(_, key)| local.locals().get(key));
    let cell = cell.unwrap_or_else(|| new_cell(&local, local.task_runner(), header));
    cell.call_or_skip(|cell: &mut FutureCell| {
        cell.future = Some(future);
        cell.poll();
    });
}

/// Like [`start`], for a future whose polls are tasks of a sequence on this thread's loop.
pub(super) fn start_in<F: Future + 'static>(
    sequence: TaskRunner,
    header: Header,
    make: Promised<impl FnOnce() -> F, F::Output>,
) {
    let Some(future) = Spawned::make(header.origin, make).map(Box::pin) else { return };
    let cell = new_cell(&LocalRunner::expect_current(), sequence, header.with(Flag::Essential));
    cell.call_or_skip(|cell| {
        let PollPoster { runner, key, .. } = &*cell.poster;
        cell.ownership = Some(NonReentrant::<FutureCell>::release_with(runner, *key));
        cell.future = Some(future);
        cell.poll();
    });
}

fn new_cell(local: &LocalRunner, runner: TaskRunner, header: Header) -> NonReentrant<FutureCell> {
    // Futures go first, since another local's destructor may join a thread that awaits one.
    local.locals().drop_first::<NonReentrant<FutureCell>>();
    let mut cell = None;
    local.locals().insert_with(header.origin, |key| {
        let is_posted = AtomicBool::new(false);
        let poster = Arc::new(PollPoster { runner, header, key, is_posted });
        let waker = Arc::clone(&poster).into();
        let new = FutureCell { future: None, waker, poster, ownership: None };
        cell.insert(NonReentrant::new(header.origin, new)).clone()
    });
    cell.expect("it was just made")
}

impl FutureCell {
    #[inline]
    fn poll(&mut self) {
        let Some(future) = &mut self.future else { return };
        if future.as_mut().poll(&mut Context::from_waker(&self.waker)).is_pending() {
            return;
        }
        self.future = None;
        let PollPoster { header, key, ref is_posted, .. } = *self.poster;
        // A waker that is still out there would poll the cell's next future for nothing.
        let is_reusable = Arc::strong_count(&self.poster) == 2
            && !is_posted.load(Acquire)
            && self.ownership.is_none();
        let unwanted =
            if is_reusable { SPARE.replace(Some((header, key))) } else { Some((header, key)) };
        unwanted.into_iter().for_each(|(_, key)| NonReentrant::<Self>::release(key));
    }
}

/// A future's waker.
struct PollPoster {
    runner: TaskRunner,
    header: Header,
    key: Key,
    /// A poll is in line, and has not begun.
    is_posted: AtomicBool,
}

impl Wake for PollPoster {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let key = self.key;
        let poll = move || {
            let Some(cell) = NonReentrant::<FutureCell>::find(key) else { return };
            cell.call_or_queue(|cell| {
                cell.poster.is_posted.swap(false, AcqRel);
                cell.poll();
            });
        };
        if !self.is_posted.swap(true, AcqRel) {
            // A closed loop drops the future by itself.
            let _ = self.runner.submit(self.header, When::Now, poll);
        }
    }
}

pin_project! {
    /// Keeps a user's future to the rules of a task. The future is dropped before its handle learns
    /// of its end.
    pub(super) struct Spawned<F: Future> {
        #[pin]
        future: Option<F>,
        promise: Promise<F::Output>,
        origin: Origin,
        was_polled: bool,
    }
}

impl<F: Future> Spawned<F> {
    /// `None` if it was cancelled, or `make` panicked.
    #[inline]
    pub(super) fn make(
        origin: Origin,
        make: Promised<impl FnOnce() -> F, F::Output>,
    ) -> Option<Self> {
        let (future, promise) = make.start(|make| make())?;
        Some(Self { future: Some(future), promise, origin, was_polled: false })
    }
}

impl<F: Future> Future for Spawned<F> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        // A cancel during the first poll must take its place at once, as any wake does.
        if !std::mem::replace(this.was_polled, true) {
            this.promise.wake_on_cancel(context.waker());
        }
        let future = this.future.as_mut().as_pin_mut().filter(|_| !this.promise.is_cancelled());
        let result = match future.map(|future| catch(this.origin, || future.poll(context))) {
            None => Err(TaskError::Dropped),
            Some(None) => Err(TaskError::Panicked),
            Some(Some(Poll::Ready(output))) => Ok(output),
            Some(Some(Poll::Pending)) => return Poll::Pending,
        };
        catch(this.origin, || this.future.set(None));
        this.promise.fulfil(result);
        Poll::Ready(())
    }
}

//! Posting from any thread.

use std::convert::Infallible;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use super::builder::When;
use super::{LocalRunner, TaskBuilder, TaskHandle, rarely, with_probe};
use crate::PostError;
use crate::backlog::Backlog;
use crate::diagnostics::Probe;
use crate::queue::{CancelableQueue, IncomingQueue, Item, ItemId, Items, Notifier};
use crate::runtime::Core;
use crate::task::{Closure, Flag, Header, Place};
use crate::time::{Clock, Time};

/// Posts tasks to one loop, from any thread, whatever its pump.
///
/// It is cheap to clone, and does not keep the loop running. Two runners are equal if they post
/// to the same loop.
///
/// ```
/// use message_loop::Thread;
///
/// let worker = Thread::spawn("worker")?;
/// let runner = worker.task_runner();
/// runner.post_task(|| println!("on {:?}", std::thread::current().name()))?;
/// worker.stop()?;
/// assert!(runner.post_task(|| {}).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct TaskRunner {
    pub(crate) incoming: Arc<IncomingQueue>,
}

impl TaskRunner {
    /// The runner of this thread's loop, if it has one.
    pub fn current() -> Option<Self> {
        LocalRunner::current().map(|local| local.task_runner())
    }

    /// Whether this runner's loop belongs to the calling thread.
    pub fn is_current(&self) -> bool {
        Core::owning(&self.incoming).is_some()
    }

    /// The time on the loop's clock, which delays and deadlines count on.
    pub fn now(&self) -> Instant {
        self.clock().now_as_instant()
    }

    /// Starts a post with options.
    #[inline]
    #[track_caller]
    pub fn task<T, F: FnOnce() -> T + Send + 'static>(&self, task: F) -> TaskBuilder<'_, Self, F> {
        TaskBuilder::new(self, task)
    }

    super::post_shorthands!(FnOnce() + Send + 'static);
}

/// What features use of the place where tasks go. They know nothing else of it.
impl TaskRunner {
    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.incoming.clock
    }

    #[inline]
    pub(crate) fn backlog(&self) -> &Arc<Backlog> {
        &self.incoming.backlog
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.incoming.wake_state.is_closed()
    }

    /// The runner for this thread's loop, if that is where the tasks go.
    #[inline]
    pub(crate) fn as_local(&self) -> Option<LocalRunner> {
        Core::owning(&self.incoming).map(|core| LocalRunner { core })
    }

    /// Tells this runner's loop from every other that is alive.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.incoming).addr()
    }

    /// Raises a barrier, and returns its place.
    pub(crate) fn hold_from_here(&self) -> Place {
        self.incoming.raise_barrier()
    }

    pub(crate) fn release_from(&self, barrier: Place) {
        self.incoming.lift_barrier(barrier);
    }

    /// Disconnects when the loop closes, for a thread that must not stay blocked then.
    pub(crate) fn closing(&self) -> &crossbeam_channel::Receiver<Infallible> {
        &self.incoming.closing
    }

    /// The place in the loop's order for an item of a [`Source`](crate::queue::Source).
    #[inline]
    pub(crate) fn unique_place(&self) -> Place {
        self.incoming.unique_place()
    }

    /// Tells the loop that an immediate item with `header` has been published in a source.
    #[inline]
    pub(crate) fn notify_source(&self, notifier: &Notifier, header: Header) {
        self.incoming.announce(Some(notifier), header, None);
    }

    /// Posts to `queue`, which belongs to a source of this runner's loop.
    pub(crate) fn submit_item<T>(
        &self,
        queue: &CancelableQueue<T>,
        item: Item<T>,
    ) -> Result<ItemId, PostError> {
        queue.push(&self.incoming, item)
    }

    /// Gives `access` the items in `queue`, which belongs to a source of this runner's loop.
    #[inline]
    pub(crate) fn with_items<T, R>(
        &self,
        queue: &CancelableQueue<T>,
        access: impl FnOnce(&mut Items<T>) -> R,
    ) -> R {
        queue.with(&self.incoming, access)
    }

    /// Notes a post for the diagnostic tools, if any is on.
    pub(crate) fn probe(&self, header: Header, deadline: Option<Time>) -> Option<Box<Probe>> {
        self.incoming.probes.are_on().then(|| Box::new(self.incoming.probe(header, deadline)))
    }

    #[inline]
    pub(crate) fn submit<F>(&self, header: Header, when: When, task: F) -> Result<(), PostError>
    where
        F: FnOnce() + Send + 'static,
    {
        let Some(deadline) = when.deadline(self.clock()) else {
            return self.submit_with(header, || task);
        };
        let incoming = &*self.incoming;
        match self.as_local() {
            Some(local) => local.submit_to_table(header, Some(deadline), task).map(drop),
            None => with_probe!(incoming, header, Some(deadline), |task| {
                incoming.push_delayed(header, deadline, task)
            }),
        }
    }

    /// Posts the immediate task that `make` gives. It is called only if the post is accepted, and
    /// runs no user code.
    #[inline]
    pub(crate) fn submit_with<F: FnOnce() + Send + 'static>(
        &self,
        header: Header,
        make: impl FnOnce() -> F,
    ) -> Result<(), PostError> {
        if !self.incoming.probes.are_on() {
            return self.push(header, make);
        }
        rarely(move || {
            let probe = self.incoming.probe(header, None);
            self.push(header, move || {
                let task = make();
                move || probe.run(task)
            })
        })
    }

    #[inline]
    fn push<F: FnOnce() + Send + 'static>(
        &self,
        header: Header,
        make: impl FnOnce() -> F,
    ) -> Result<(), PostError> {
        match Core::owning(&self.incoming) {
            Some(core) => core.push(header, make),
            None => self.incoming.push(header, make),
        }
    }

    #[inline]
    pub(crate) fn submit_cancelable(
        &self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<TaskHandle, PostError> {
        let (incoming, header) = (&*self.incoming, header.with(Flag::Cancelable));
        let value =
            with_probe!(incoming, header, deadline, |task| Closure::new(task, &incoming.backlog));
        let id = incoming.cancelable.push(incoming, Item { header, deadline, key: None, value })?;
        Ok(TaskHandle { runner: self.clone(), id })
    }
}

impl PartialEq for TaskRunner {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.incoming, &other.incoming)
    }
}

impl Eq for TaskRunner {}

impl Hash for TaskRunner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.incoming).hash(state);
    }
}

impl fmt::Debug for TaskRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskRunner").field(&Arc::as_ptr(&self.incoming)).finish()
    }
}

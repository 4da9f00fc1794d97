//! Posting from any thread.

use std::convert::Infallible;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use super::builder::When;
use super::target::Target;
use super::{LocalRunner, TaskBuilder, TaskHandle, rarely, with_probe};
use crate::PostError;
use crate::backlog::Backlog;
use crate::diagnostics::Probe;
use crate::queue::{CancelableQueue, IncomingQueue, Item, ItemId, Items, Notifier, Tag};
use crate::runtime::Core;
use crate::task::{Closure, Flag, Header, Place};
use crate::thread_pool::Worker;
use crate::time::{Clock, Time};

/// Posts tasks that run one at a time and in order, from any thread: to a loop, whatever its pump,
/// or to a [`Sequence`](crate::Sequence).
///
/// It is cheap to clone, and does not keep the loop running. Two runners are equal if they post
/// to the same loop or sequence.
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
pub struct TaskRunner(pub(super) Target);

impl TaskRunner {
    /// The runner of this thread's loop or, on a pool, of the sequence whose task is running.
    ///
    /// A task of a sequence on a loop gets the loop's, so that what a library posts by itself is
    /// not paused or closed with that sequence.
    pub fn current() -> Option<Self> {
        let of_sequence = || Worker::with_current_sequence(Arc::clone).map(Self::of_sequence);
        LocalRunner::current().map(|local| local.task_runner()).or_else(of_sequence)
    }

    /// Whether this runner's loop belongs to the calling thread or, on a pool, whether the caller
    /// is a task of this runner's sequence.
    pub fn is_current(&self) -> bool {
        match self.is_on_pool() {
            false => Core::owning(self.incoming()).is_some(),
            true => Worker::with_current_sequence(|it| it.id()) == Some(self.address()),
        }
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
        &self.incoming().clock
    }

    #[inline]
    pub(crate) fn backlog(&self) -> &Arc<Backlog> {
        &self.incoming().backlog
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.incoming().wake_state.is_closed()
            || self.as_sequence().is_some_and(|it| it.is_closed())
    }

    /// The runner for this thread's loop, if that is where the tasks go.
    #[inline]
    pub(crate) fn as_local(&self) -> Option<LocalRunner> {
        Core::owning(self.incoming())
            .filter(|_| !self.is_on_pool())
            .map(|core| LocalRunner { core })
    }

    /// Tells what runs the tasks from all else that is alive: a loop, a pool, or a pool's sequence.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        if self.is_on_pool() { self.address() } else { Arc::as_ptr(self.incoming()).addr() }
    }

    /// Raises a barrier, and returns its place.
    pub(crate) fn hold_from_here(&self) -> Place {
        match self.as_sequence() {
            None => self.incoming().raise_barrier(),
            Some(sequence) => sequence.change(|settings, place| {
                settings.barriers.insert(place);
                place
            }),
        }
    }

    pub(crate) fn release_from(&self, barrier: Place) {
        match self.as_sequence() {
            None => self.incoming().lift_barrier(barrier),
            Some(sequence) => _ = sequence.change(|settings, _| settings.barriers.remove(&barrier)),
        }
    }

    /// Disconnects when the loop closes, for a thread that must not stay blocked then.
    pub(crate) fn closing(&self) -> &crossbeam_channel::Receiver<Infallible> {
        &self.incoming().closing
    }

    /// The place in the loop's order for an item of a [`Source`](crate::queue::Source).
    #[inline]
    pub(crate) fn unique_place(&self) -> Place {
        self.incoming().unique_place()
    }

    /// Tells the loop that an immediate item with `header` has been published in a source.
    #[inline]
    pub(crate) fn notify_source(&self, notifier: &Notifier, header: Header) {
        self.incoming().announce(Some(notifier), header, None);
    }

    /// Posts to `queue`, which belongs to a source of this runner's loop.
    pub(crate) fn submit_item<T>(
        &self,
        queue: &CancelableQueue<T>,
        item: Item<T>,
    ) -> Result<ItemId, PostError> {
        queue.push(self.incoming(), item)
    }

    /// Gives `access` the items in `queue`, which belongs to a source of this runner's loop.
    #[inline]
    pub(crate) fn with_items<T, R>(
        &self,
        queue: &CancelableQueue<T>,
        access: impl FnOnce(&mut Items<T>) -> R,
    ) -> R {
        queue.with(self.incoming(), access)
    }

    /// Notes a post for the diagnostic tools, if any is on.
    pub(crate) fn probe(&self, header: Header, deadline: Option<Time>) -> Option<Box<Probe>> {
        self.incoming().probes.are_on().then(|| Box::new(self.incoming().probe(header, deadline)))
    }

    #[inline]
    pub(crate) fn submit<F>(&self, header: Header, when: When, task: F) -> Result<(), PostError>
    where
        F: FnOnce() + Send + 'static,
    {
        let Target::Loop(incoming) = &self.0 else {
            return match when.deadline(self.clock()) {
                None => self.push_off_loop(header, task),
                deadline => self.store_off_loop(header, deadline, task).map(drop),
            };
        };
        let Some(deadline) = when.deadline(&incoming.clock) else {
            return submit_with(incoming, header, || task);
        };
        match Core::owning(incoming).map(|core| LocalRunner { core }) {
            Some(local) => local.submit_to_table(header, Some(deadline), task).map(drop),
            None => with_probe!(incoming, header, Some(deadline), |task| {
                incoming.push_delayed(header, deadline, task)
            }),
        }
    }

    /// For a loop's own runner: posts the immediate task that `make` gives. It is called only if the
    /// post is accepted, and runs no user code.
    #[inline]
    pub(crate) fn submit_with<F: FnOnce() + Send + 'static>(
        &self,
        header: Header,
        make: impl FnOnce() -> F,
    ) -> Result<(), PostError> {
        let Target::Loop(incoming) = &self.0 else { unreachable!("only a loop has handlers") };
        submit_with(incoming, header, make)
    }

    #[inline]
    pub(crate) fn submit_cancelable(
        &self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<TaskHandle, PostError> {
        let header = header.with(Flag::Cancelable);
        let Target::Loop(incoming) = &self.0 else {
            let id = self.store_off_loop(header, deadline, task)?;
            return Ok(TaskHandle { runner: self.clone(), id });
        };
        let value =
            with_probe!(incoming, header, deadline, |task| Closure::new(task, &incoming.backlog));
        let item = Item { header, deadline, tag: Tag::None, value };
        let id = incoming.cancelable.push(incoming, item)?;
        Ok(TaskHandle { runner: Self::of_loop(Arc::clone(incoming)), id })
    }
}

#[inline]
fn submit_with<F: FnOnce() + Send + 'static>(
    incoming: &IncomingQueue,
    header: Header,
    make: impl FnOnce() -> F,
) -> Result<(), PostError> {
    if !incoming.probes.are_on() {
        return push(incoming, header, make);
    }
    rarely(move || {
        let probe = incoming.probe(header, None);
        push(incoming, header, move || {
            let task = make();
            move || probe.run(task)
        })
    })
}

#[inline]
fn push<F: FnOnce() + Send + 'static>(
    incoming: &IncomingQueue,
    header: Header,
    make: impl FnOnce() -> F,
) -> Result<(), PostError> {
    match Core::owning(incoming) {
        Some(core) => core.push(header, make),
        None => incoming.push(header, make),
    }
}

impl PartialEq for TaskRunner {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for TaskRunner {}

impl Hash for TaskRunner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl fmt::Debug for TaskRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskRunner").field(&format_args!("{:#x}", self.address())).finish()
    }
}

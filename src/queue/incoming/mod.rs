//! The half of a loop that any thread may touch. No post waits for another thread here.

mod cancelable;
mod contention;
mod control;
mod keys;
mod owned;
mod routed;
mod wake_state;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;

pub(super) use self::cancelable::Collected;
pub(crate) use self::cancelable::{CancelableQueue, Item, ItemId, Items, Tag};
use self::control::Control;
pub(super) use self::control::Cut;
pub(crate) use self::control::Shutdown;
pub(crate) use self::owned::{Owned, OwnedValues};
pub(crate) use self::routed::Start;
pub(super) use self::wake_state::News;
use self::wake_state::WakeState;
use crate::PostError;
use crate::backlog::Backlog;
use crate::collections::mpsc::{self, Receiver, Reservation, Sender, Sizing};
use crate::diagnostics::{Probe, Probes};
use crate::pump::PumpWaker;
use crate::queue::Notifier;
use crate::sync::{AtomicU64, Mutex, fence};
use crate::task::{Arena, Closure, Flag, Header, Origin, Place, Priority, Sendable, Task};
use crate::time::{Clock, Time};

/// The loop's ends of the queues.
pub(crate) struct Receivers {
    pub(super) immediate: [Receiver<Task<Sendable>>; 3],
    pub(super) delayed: Receiver<(Time, Task<Sendable>)>,
}

pub(crate) struct IncomingQueue {
    /// Plain tasks from other threads, by priority.
    immediate: [Sender<Task<Sendable>>; 3],
    /// One for each priority, so that a starved task does not keep a chunk that others have left.
    arenas: [Arena; 3],
    /// Delayed tasks from other threads that nobody can cancel.
    delayed: Sender<(Time, Task<Sendable>)>,
    /// Tasks that any thread can cancel.
    pub(crate) cancelable: CancelableQueue<Closure<Sendable>>,
    /// Always even. See [`unique_place`](Self::unique_place).
    place: CachePadded<AtomicU64>,
    /// The loop will collect by this time without being woken.
    pub(super) collect_by: CachePadded<AtomicU64>,
    pub(crate) wake_state: CachePadded<WakeState>,
    pub(super) control: Mutex<Control>,
    /// Disconnects when the loop closes, for a thread that must not stay blocked then.
    pub(crate) closing: crossbeam_channel::Receiver<Infallible>,
    /// What the loop's sequences own, or a pool and its sequences.
    pub(crate) owned: OwnedValues,
    /// The origin of the task or callback that is running, for a stop that runs out of time.
    pub(crate) running: CachePadded<AtomicCell<Option<Origin>>>,
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) clock: Clock,
    pub(crate) probes: Probes,
}

impl IncomingQueue {
    pub(crate) fn new(
        waker: PumpWaker,
        clock: Clock,
        backlog_limit: usize,
        probes: Probes,
    ) -> (Arc<Self>, Receivers) {
        let backlog = Backlog::new(backlog_limit);
        let [high, normal, idle] = [(); 3].map(|()| mpsc::queue(Sizing::LARGE, &backlog));
        let (delayed, delayed_receiver) = mpsc::queue(Sizing::LARGE, &backlog);
        let (open, closing) = crossbeam_channel::bounded(0);
        let this = Self {
            immediate: [high.0, normal.0, idle.0],
            arenas: [(); 3].map(|()| Arena::new(&backlog)),
            delayed,
            cancelable: CancelableQueue::new(Sizing::LARGE, &backlog),
            place: AtomicU64::new(2).into(),
            collect_by: AtomicU64::new(Time::NEVER.0).into(),
            wake_state: WakeState::new(waker).into(),
            control: Mutex::new(Control::new(open)),
            closing,
            owned: OwnedValues::default(),
            running: CachePadded::default(),
            backlog,
            clock,
            probes,
        };
        let immediate = [high.1, normal.1, idle.1];
        (Arc::new(this), Receivers { immediate, delayed: delayed_receiver })
    }

    /// The place of a plain post. Such posts share a place, and their queue orders them.
    #[inline]
    pub(super) fn current_place(&self) -> Place {
        self.place.load(SeqCst)
    }

    /// A place after that of everything handed over so far, and before all that follows.
    ///
    /// Whatever does not go through a queue of plain tasks takes one of these: a cut, a cancelable
    /// task, a channel's value. The loop merges them with the plain tasks by place.
    #[inline]
    pub(crate) fn unique_place(&self) -> Place {
        self.place.fetch_add(2, SeqCst) + 1
    }

    #[inline]
    pub(crate) fn arena(&self, priority: Priority) -> &Arena {
        &self.arenas[priority as usize]
    }

    /// Notes a task for the diagnostic tools. It may call a `tracing` subscriber.
    #[inline]
    pub(crate) fn probe(&self, header: Header, deadline: Option<Time>) -> Probe {
        self.probes
            .probe(header, deadline.map(|time| (&self.clock, time)))
            .counted_in(&self.backlog)
    }

    /// Decides whether a post is accepted.
    #[inline]
    pub(crate) fn admit(&self, header: Header) -> Result<(), PostError> {
        if self.wake_state.is_closed() {
            Err(PostError::Closed)
        } else if self.backlog.is_full()
            && !header.is(Flag::Essential)
            && !header.is(Flag::PassesBarriers)
        {
            Err(PostError::Full)
        } else {
            Ok(())
        }
    }

    /// Accepts a post into `queue`. A loop that closes afterwards waits for the slot to be written.
    #[inline]
    pub(crate) fn reserve<'a, T>(
        &self,
        header: Header,
        queue: &'a Sender<T>,
    ) -> Result<Reservation<'a, T>, PostError> {
        self.admit(header)?;
        let slot = queue.reserve();
        if self.wake_state.is_closed() { Err(PostError::Closed) } else { Ok(slot) }
    }

    /// Posts the immediate task that `make` gives. It is called only if the post is accepted.
    #[inline]
    pub(crate) fn push<F: FnOnce() + Send + 'static>(
        &self,
        header: Header,
        make: impl FnOnce() -> F,
    ) -> Result<(), PostError> {
        let header = header.with_place(self.current_place());
        let slot = self.reserve(header, &self.immediate[header.priority() as usize])?;
        let closure = Closure::in_arena(make(), self.arena(header.priority()));
        let index = slot.publish(Task { header, closure });
        self.wake_state.wake();
        contention::after_post(index);
        Ok(())
    }

    #[inline]
    pub(crate) fn push_delayed(
        &self,
        header: Header,
        deadline: Time,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<(), PostError> {
        let slot = self.reserve(header, &self.delayed)?;
        let header = header.with_place(self.unique_place());
        slot.publish((deadline, Task { header, closure: Closure::new(task, &self.backlog) }));
        self.announce(None, header, Some(deadline));
        Ok(())
    }

    /// Tells the loop of an item that has been published, in `source` or in a queue of its own, and
    /// wakes it unless it will collect in time.
    #[inline]
    pub(crate) fn announce(
        &self,
        source: Option<&Notifier>,
        header: Header,
        deadline: Option<Time>,
    ) {
        // Without this we could see news as still raised that the loop has cleared, while the loop
        // does not yet see the item.
        fence(SeqCst);
        source.into_iter().for_each(Notifier::notify);
        match deadline {
            Some(Time(time)) if time < self.collect_by.load(SeqCst) => {
                self.collect_by.fetch_min(time, SeqCst);
            }
            Some(_) if self.wake_state.last_wake_failed() => {}
            // The poster of the earlier deadline wakes the loop, if anyone has to.
            Some(_) => return,
            None if header.priority() == Priority::High || header.is(Flag::Front) => {
                self.wake_state.raise(News::URGENT);
            }
            None => self.wake_state.raise(News::ARRIVAL),
        }
        self.wake_state.wake();
    }

    /// Makes the loop go round once more, and see whatever the caller has written.
    pub(crate) fn interrupt(&self) {
        fence(SeqCst);
        self.wake_state.raise(News::URGENT);
        self.wake_state.wake();
    }

    /// The time by which a loop that sleeps will next look at its delayed tasks.
    #[inline]
    pub(crate) fn next_collection(&self) -> Time {
        Time(self.collect_by.load(SeqCst))
    }

    /// Gives back the memory of a burst.
    pub(crate) fn trim(&self) {
        self.arenas.iter().for_each(Arena::trim);
        self.cancelable.trim();
    }
}

//! The half of a loop that any thread may touch.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;

use super::attention::{Attention, News, Signal};
use super::rarely;
use super::sequence::Sequence;
use super::slots::{Slot, Slots};
use crate::PostError;
use crate::diagnostics::Probes;
use crate::pump::PumpWaker;
use crate::sync::{AtomicBool, Lock};
use crate::table::Key;
use crate::task::{Closure, Epoch, Flag, Header, Pool, Priority, Sendable, TaskQueue, Ticket};
use crate::time::{Clock, Time};

/// What becomes of the accepted tasks when a loop closes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shutdown {
    RunAccepted,
    DropAccepted,
}

/// A point in the posting order. Tasks queued after it have at least this epoch.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub(super) epoch: Epoch,
    /// A delayed task is before the cut if it was posted before `sequence` and due by `time`.
    pub(super) time: Time,
    pub(super) sequence: u64,
}

/// One line for each priority.
#[repr(C)]
pub(super) struct Lines {
    normal: TaskQueue<Sendable>,
    high: TaskQueue<Sendable>,
    idle: TaskQueue<Sendable>,
}

impl Lines {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        Self {
            normal: TaskQueue::new(pool),
            high: TaskQueue::new(pool),
            idle: TaskQueue::new(pool),
        }
    }

    #[inline]
    pub(super) fn of(&mut self, priority: Priority) -> &mut TaskQueue<Sendable> {
        match priority {
            Priority::High => &mut self.high,
            Priority::Normal => &mut self.normal,
            Priority::Idle => &mut self.idle,
        }
    }
}

/// What the loop must learn apart from posts. It is rare, and kept off the posts' cache line.
#[derive(Default)]
pub(super) struct Control {
    pub(super) cuts: Vec<Cut>,
    pub(super) front: Vec<Slot<Sendable>>,
    pub(super) sweep: bool,
}

#[repr(C)] // An ordinary post writes one cache line of this.
pub(super) struct Posts {
    pub(super) shutdown: Option<Shutdown>,
    has_control: bool,
    /// A copy of the attention's mark, which spares a post a look at that cache line.
    pub(super) posted: News,
    epoch: Epoch,
    pub(super) lines: Lines,
    control: Control,
    /// The epochs of the barriers that are up.
    pub(super) barriers: BTreeSet<Epoch>,
}

impl Posts {
    fn control(&mut self) -> &mut Control {
        self.has_control = true;
        &mut self.control
    }

    #[inline]
    pub(super) fn take_control(&mut self) -> Option<Control> {
        mem::take(&mut self.has_control).then(|| mem::take(&mut self.control))
    }
}

pub(super) struct SharedSlots {
    pub(super) slots: Slots<Sendable>,
    /// The loop will look at the slots by this time without being told.
    pub(super) known_deadline: Time,
    open: Option<Sender<Infallible>>,
}

/// Whoever needs both locks takes `slots` first.
pub(crate) struct IncomingQueue {
    pub(super) posts: CachePadded<Lock<Posts>>,
    pub(super) slots: CachePadded<Lock<SharedSlots>>,
    pub(crate) attention: CachePadded<Attention>,
    pub(super) sequence: CachePadded<Sequence>,
    /// Set under the lock of `slots`.
    closed: AtomicBool,
    /// Disconnects once `closed` is set, for a thread that must not stay blocked then.
    pub(crate) closing: Receiver<Infallible>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) clock: Clock,
    pub(super) probes: Probes,
}

impl IncomingQueue {
    pub(crate) fn new(
        waker: PumpWaker,
        clock: Clock,
        backlog_limit: usize,
        probes: Probes,
    ) -> Self {
        let pool = Pool::new(backlog_limit);
        let posts = Posts {
            shutdown: None,
            has_control: false,
            posted: News::NONE,
            epoch: 0,
            lines: Lines::new(&pool),
            control: Control::default(),
            barriers: BTreeSet::new(),
        };
        let (open, closing) = crossbeam_channel::bounded(0);
        let slots =
            SharedSlots { slots: Slots::new(&pool), known_deadline: Time::NEVER, open: Some(open) };
        Self {
            posts: Lock::new(posts).into(),
            slots: Lock::new(slots).into(),
            attention: Attention::new(waker).into(),
            sequence: CachePadded::default(),
            closed: AtomicBool::new(false),
            closing,
            pool,
            clock,
            probes,
        }
    }

    #[inline]
    pub(super) fn admit(&self, header: Header, closed: bool) -> Result<(), PostError> {
        if closed {
            Err(PostError::Closed)
        } else if self.pool.refuses(header) {
            Err(PostError::Full)
        } else {
            Ok(())
        }
    }

    /// A refused `task` is dropped after the lock is released, as arguments outlive locals.
    #[inline]
    pub(crate) fn push<F>(&self, header: Header, task: F) -> Result<Signal<'_>, PostError>
    where
        F: FnOnce() + Send + 'static,
    {
        if self.probes.are_on() {
            return rarely(move || self.push_as_is(header, self.probes.attach(header, None, task)));
        }
        self.push_as_is(header, task)
    }

    #[inline(always)]
    fn push_as_is(
        &self,
        header: Header,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<Signal<'_>, PostError> {
        let mut posts = self.posts.lock();
        self.admit(header, posts.shutdown.is_some())?;
        let header = header.in_epoch(posts.epoch);
        if header.is(Flag::Front) {
            posts.control().front.push(Slot { header, closure: Closure::new(task) });
            return Ok(self.attention.signal(News::CONTROL));
        }
        posts.lines.of(header.priority()).push(header, task);
        self.mark_posted(&mut posts, header.priority());
        Ok(self.attention.signal(News::NONE))
    }

    /// Queues a task that is delayed, or cancelable, or both.
    #[inline(always)]
    pub(crate) fn push_in_slot(
        &self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<(Key, Option<Signal<'_>>), PostError> {
        if self.probes.are_on() {
            let due = deadline.map(|time| (&self.clock, time));
            return rarely(move || {
                self.push_in_slot_as_is(header, deadline, self.probes.attach(header, due, task))
            });
        }
        self.push_in_slot_as_is(header, deadline, task)
    }

    #[inline(always)]
    fn push_in_slot_as_is(
        &self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<(Key, Option<Signal<'_>>), PostError> {
        let mut shared = self.slots.lock();
        self.admit(header, self.is_closed())?;
        let key = shared.slots.insert(self.sequence.next_shared(), header, deadline, task);
        let news = match deadline {
            Some(time) if time >= shared.known_deadline => {
                self.attention.is_owed_a_wake().then_some(News::NONE)
            }
            Some(time) => {
                shared.known_deadline = time;
                Some(News::DEADLINE)
            }
            None => {
                let mut posts = self.posts.lock();
                let header = header.in_epoch(posts.epoch);
                posts.lines.of(header.priority()).push_ticket(header, Ticket::Shared(key));
                self.mark_posted(&mut posts, header.priority());
                Some(News::NONE)
            }
        };
        Ok((key, news.map(|news| self.attention.signal(news))))
    }

    /// A burst writes the attention's cache line once.
    #[inline]
    fn mark_posted(&self, posts: &mut Posts, priority: Priority) {
        if !posts.posted.includes(News::posts(priority)) {
            posts.posted = posts.posted | News::posts(priority);
            self.attention.mark_posted(posts.posted);
        }
    }

    /// Returns false if there is news. Otherwise the next post wakes the pump.
    pub(crate) fn try_fall_asleep(&self) -> bool {
        let _posts = self.posts.lock();
        self.attention.try_fall_asleep()
    }

    /// Takes a task back. It wakes nobody.
    #[inline(always)]
    pub(crate) fn cancel(&self, key: Key) -> Option<Closure<Sendable>> {
        let mut shared = self.slots.lock();
        if shared.slots.claim_ticket_sweep(&self.pool) {
            self.sweep(&shared.slots);
        }
        shared.slots.cancel(key)
    }

    /// Sweeps the incoming lines now, and has the loop sweep its own when it next takes posts.
    #[cold]
    fn sweep(&self, slots: &Slots<Sendable>) {
        let mut posts = self.posts.lock();
        posts.control().sweep = true;
        for priority in Priority::HIGHEST_FIRST {
            let is_live = |ticket| matches!(ticket, Ticket::Shared(key) if slots.contains(key));
            posts.lines.of(priority).retain_tickets(is_live);
        }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn known_deadline(&self) -> Time {
        self.slots.lock().known_deadline
    }

    pub(crate) fn is_pending(&self, key: Key) -> bool {
        self.slots.lock().slots.contains(key)
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Cuts the posting order. `mark` gets the new epoch before any task can.
    pub(crate) fn cut(&self, mark: impl FnOnce(Epoch)) {
        self.change(|posts| mark(self.add_cut(posts)));
    }

    /// Returns the epoch from which tasks are held.
    pub(crate) fn raise_barrier(&self) -> Epoch {
        self.change(|posts| {
            let epoch = self.add_cut(posts);
            posts.barriers.insert(epoch);
            epoch
        })
    }

    pub(crate) fn lift_barrier(&self, epoch: Epoch) {
        self.change(|posts| posts.barriers.remove(&epoch));
    }

    pub(crate) fn close(&self, shutdown: Shutdown) {
        // The slots close first, so that no ticket can follow the cut.
        let mut slots = self.slots.lock();
        self.closed.store(true, Relaxed);
        let open = slots.open.take();
        drop((slots, open));
        self.change(|posts| {
            self.add_cut(posts);
            posts.shutdown = posts.shutdown.max(Some(shutdown));
        });
    }

    fn change<R>(&self, change: impl FnOnce(&mut Posts) -> R) -> R {
        let mut posts = self.posts.lock();
        posts.has_control = true;
        let result = change(&mut posts);
        drop(posts);
        self.attention.raise(News::CONTROL);
        result
    }

    fn add_cut(&self, posts: &mut Posts) -> Epoch {
        if posts.shutdown.is_none() {
            posts.epoch += 1;
            let sequence = self.sequence.peek();
            let cut = Cut { epoch: posts.epoch, time: self.clock.now(), sequence };
            posts.control().cuts.push(cut);
        }
        posts.epoch
    }
}

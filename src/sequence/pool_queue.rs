//! The tasks of a sequence on a pool. Like a loop, it has a half for posters and a half for whoever
//! runs it, but both are small, since there may be a million sequences.
//!
//! ```text
//! poster ──▶ inbox ──── all at once ────▶ lines ──▶ the worker whose turn it is
//!    └─▶ overflow ─┘
//! ```
//!
//! A poster only tries the inbox's lock. If that is taken it uses the overflow, which the next holder
//! empties into the inbox before anything else. Whoever needs both locks takes `lines` first.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{mem, ptr};

use crate::Priority;
use crate::backlog::Backlog;
use crate::collections::Stack;
use crate::sync::{AtomicBool, Locked, SpinLock, pause};
use crate::task::{Flag, Header, Place};
use crate::thread_pool::{Body, Pool, PoolTask};

type Line = VecDeque<PoolTask>;

/// One task in this many counts toward the backlog, for all of them.
const SAMPLE: Place = 64;
/// Half as much again allows for spare capacity.
const SAMPLE_BYTES: usize = SAMPLE as usize * size_of::<PoolTask>() * 3 / 2;

#[repr(C)]
pub(super) struct PoolQueue {
    pub(super) inbox: SpinLock<Inbox>,
    pub(super) overflow: Stack<PoolTask>,
    /// Keeps the two halves off each other's cache lines. Aligning them would slow the allocation.
    _gap: MaybeUninit<[u8; 56]>,
    /// A task has arrived that is not plain, and may have to run before those in `lines`.
    pub(super) has_news: AtomicBool,
    /// A task has been delayed at some time, so one may be due that is not here yet.
    pub(super) has_had_deadline: AtomicBool,
    pub(super) lines: SpinLock<Lines>,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// A plain task that has no other before it, which spares most sequences a buffer.
    pub(super) only: Option<PoolTask>,
    /// Empty while `only` is in use.
    tasks: Vec<PoolTask>,
    /// `lines` may have tasks.
    is_collected: bool,
    /// Not all of `tasks` are plain.
    is_mixed: bool,
    last_place: Place,
    /// By priority: the pool has a job for this sequence.
    pub(super) is_queued: [bool; 3],
    /// A worker has the turn, and will look here before it gives that up.
    pub(super) is_running: bool,
    /// That worker's index, while the pool does not yet show that it has this turn.
    pub(super) unshown_turn: Option<u16>,
    /// The pool lists it as held back.
    pub(super) is_held: bool,
}

/// Tasks that have the same priority, and pass barriers or do not, share a line.
#[derive(Default)]
pub(super) struct Lines {
    /// Normal priority, and no passing: all that most sequences ever use.
    pub(super) plain: Line,
    others: Option<Box<[Line; 5]>>,
    /// About how many tickets belong to cancelled tasks.
    pub(super) stale_tickets: usize,
}

/// Zero is the plain line.
#[inline]
fn line_of(header: Header) -> usize {
    let by_priority = match header.priority() {
        Priority::Normal => 0,
        Priority::High => 1,
        Priority::Idle => 2,
    };
    by_priority + 3 * usize::from(header.is(Flag::PassesBarriers))
}

#[inline]
pub(super) fn is_plain(header: Header) -> bool {
    line_of(header) == 0
}

impl PoolQueue {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            inbox: SpinLock::new(Inbox::default()),
            overflow: Stack::new(),
            _gap: MaybeUninit::uninit(),
            has_news: AtomicBool::new(false),
            has_had_deadline: AtomicBool::new(false),
            lines: SpinLock::new(Lines::default()),
        }
    }

    /// Adds a task behind all that were posted before it. It is made where it is to lie.
    #[inline(always)]
    pub(super) fn push(
        &self,
        inbox: &mut Inbox,
        pool: &Pool,
        header: Header,
        make: impl FnOnce() -> Body,
    ) {
        self.empty_overflow(inbox, pool);
        self.push_now(inbox, pool, header, make);
    }

    #[inline(always)]
    fn push_now(
        &self,
        inbox: &mut Inbox,
        pool: &Pool,
        header: Header,
        make: impl FnOnce() -> Body,
    ) {
        let header = header.with_place(inbox.next_place());
        if self.is_sample(header) {
            pool.service.backlog.charge(SAMPLE_BYTES);
        }
        if !is_plain(header) {
            inbox.is_mixed = true;
            self.has_news.store(true, Release);
        }
        if inbox.tasks.len() == inbox.tasks.capacity() {
            if inbox.is_idle() && is_plain(header) {
                return mem::forget(inbox.only.replace(PoolTask { header, body: make() }));
            }
            inbox.make_room(pool);
        }
        inbox.tasks.push(PoolTask { header, body: make() });
    }

    /// Each sequence starts at another point, so that many short ones count too.
    #[inline(always)]
    fn is_sample(&self, header: Header) -> bool {
        let start = (ptr::from_ref(self).addr() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 58;
        (start + header.place()).is_multiple_of(SAMPLE)
    }

    /// Call it for each task that leaves.
    #[inline(always)]
    pub(super) fn refund(&self, backlog: &Backlog, header: Header) {
        if self.is_sample(header) {
            backlog.refund(SAMPLE_BYTES);
        }
    }

    #[inline(always)]
    fn empty_overflow(&self, inbox: &mut Inbox, pool: &Pool) {
        #[cold]
        fn empty(this: &PoolQueue, inbox: &mut Inbox, pool: &Pool) {
            for PoolTask { header, body } in this.overflow.take_all() {
                this.push_now(inbox, pool, header, || body);
            }
        }

        if !self.overflow.is_empty() {
            empty(self, inbox, pool);
        }
    }

    /// For a worker. A poster that has the lock is most likely flooding, and taking its tasks a few
    /// at a time would take its cache lines away for each few. So the worker lets a batch gather.
    #[inline(always)]
    pub(super) fn lock_inbox(&self) -> Locked<'_, Inbox> {
        self.inbox.try_lock().unwrap_or_else(|| {
            pause(Duration::from_micros(3));
            self.inbox.lock()
        })
    }

    /// Puts all that has been posted in line, and keeps the inbox locked.
    pub(super) fn collect(&self, lines: &mut Lines, pool: &Pool) -> Locked<'_, Inbox> {
        let mut inbox = self.lock_inbox();
        if self.has_news.load(Relaxed) {
            self.has_news.swap(false, Acquire);
        }
        inbox.is_collected = true;
        self.empty_overflow(&mut inbox, pool);
        if inbox.only.is_some() {
            inbox.make_room(pool);
        }
        if inbox.tasks.is_empty() {
        } else if !mem::take(&mut inbox.is_mixed) && lines.plain.is_empty() {
            let emptied = Vec::from(mem::take(&mut lines.plain));
            lines.plain = mem::replace(&mut inbox.tasks, emptied).into();
        } else {
            lines.sort_in(inbox.tasks.drain(..));
        }
        inbox
    }
}

impl Inbox {
    /// Whether the sequence has no task at all, apart from the overflow.
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        !self.is_collected && self.only.is_none() && self.tasks.is_empty()
    }

    #[inline(never)]
    fn make_room(&mut self, pool: &Pool) {
        if self.tasks.capacity() == 0 {
            self.tasks = pool.buffers.take();
        }
        self.tasks.extend(self.only.take());
        self.tasks.reserve(1);
    }

    #[inline]
    pub(super) fn next_place(&mut self) -> Place {
        self.last_place += 1;
        self.last_place
    }

    /// Whether a task of `priority` needs a job of the pool to get to run.
    #[inline]
    pub(super) fn needs_job(&self, priority: Priority) -> bool {
        !self.is_running && !self.is_queued[priority as usize]
    }
}

impl Lines {
    fn sort_in(&mut self, tasks: impl Iterator<Item = PoolTask>) {
        tasks.for_each(|task| self.line(line_of(task.header)).push_back(task));
    }

    #[inline]
    fn line(&mut self, index: usize) -> &mut Line {
        match index.checked_sub(1) {
            None => &mut self.plain,
            Some(index) => &mut self.others.get_or_insert_default()[index],
        }
    }

    /// Whether it has tasks, and only plain ones.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        !self.plain.is_empty() && self.others.is_none()
    }

    #[inline]
    pub(super) fn all(&self) -> impl Iterator<Item = &Line> {
        [&self.plain].into_iter().chain(self.others.iter().flat_map(|others| &**others))
    }

    pub(super) fn len(&self) -> usize {
        self.all().map(Line::len).sum()
    }

    /// The line that a task with `header` belongs in.
    pub(super) fn line_for(&mut self, header: Header) -> &mut Line {
        self.line(line_of(header))
    }

    pub(super) fn drop_empty_lines(&mut self) {
        self.others.take_if(|others| others.iter().all(Line::is_empty));
    }

    /// Removes the tasks that `is_unwanted` picks, and returns them in the order of posting.
    pub(super) fn extract(
        &mut self,
        mut is_unwanted: impl FnMut(&PoolTask) -> bool,
    ) -> Vec<PoolTask> {
        let others = self.others.take().into_iter().flat_map(|others| *others).flatten();
        let all = mem::take(&mut self.plain).into_iter().chain(others);
        let (mut unwanted, kept): (Vec<_>, _) = all.partition(|task| is_unwanted(task));
        self.sort_in(Vec::into_iter(kept));
        unwanted.sort_by_key(|task| task.header.place());
        unwanted
    }

    /// Gives up the memory that a sequence does not need while it is idle or held back.
    pub(super) fn trim(&mut self, inbox: &mut Inbox, pool: &Pool) {
        pool.buffers.give_back(mem::take(&mut inbox.tasks));
        self.drop_empty_lines();
        inbox.is_collected = self.others.is_some() || !self.plain.is_empty();
        if self.plain.is_empty() {
            pool.buffers.give_back(mem::take(&mut self.plain).into());
        } else if self.plain.capacity() > 4 * self.plain.len() {
            self.plain.shrink_to(2 * self.plain.len());
        }
    }
}

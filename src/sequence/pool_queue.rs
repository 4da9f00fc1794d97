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
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::Priority;
use crate::collections::Stack;
use crate::sync::{AtomicBool, Locked, SpinLock};
use crate::task::{Flag, Header, Place};
use crate::thread_pool::PoolTask;

type Line = VecDeque<PoolTask>;

pub(super) struct PoolQueue {
    pub(super) inbox: SpinLock<Inbox>,
    pub(super) overflow: Stack<PoolTask>,
    /// A task has arrived that is not plain, and may have to run before those in `lines`.
    pub(super) has_news: AtomicBool,
    /// A task has been delayed at some time, so one may be due that is not here yet.
    pub(super) has_had_deadline: AtomicBool,
    pub(super) lines: SpinLock<Lines>,
}

#[derive(Default)]
pub(super) struct Inbox {
    tasks: Line,
    /// Not all of `tasks` are plain.
    is_mixed: bool,
    last_place: Place,
    /// By priority: the pool has a job for this sequence.
    pub(super) is_queued: [bool; 3],
    /// A worker has the turn, and will look here before it gives that up.
    pub(super) is_running: bool,
    /// The pool lists it as held back.
    pub(super) is_held: bool,
}

/// Tasks that have the same priority, and pass barriers or do not, share a line.
#[derive(Default)]
pub(super) struct Lines {
    /// Normal priority, and no passing: all that most sequences ever use.
    plain: Line,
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
            has_news: AtomicBool::new(false),
            has_had_deadline: AtomicBool::new(false),
            lines: SpinLock::new(Lines::default()),
        }
    }

    /// Adds a task behind all that were posted before it.
    #[inline(always)]
    pub(super) fn push(&self, inbox: &mut Inbox, task: PoolTask) {
        self.empty_overflow(inbox);
        let is_plain = is_plain(task.header);
        inbox.push(task);
        if !is_plain {
            self.has_news.store(true, Release);
        }
    }

    #[inline(always)]
    fn empty_overflow(&self, inbox: &mut Inbox) {
        #[cold]
        fn empty(overflow: &Stack<PoolTask>, inbox: &mut Inbox) {
            overflow.take_all().for_each(|task| inbox.push(task));
        }

        if !self.overflow.is_empty() {
            empty(&self.overflow, inbox);
        }
    }

    /// Puts all that has been posted in line, and keeps the inbox locked.
    #[inline(always)]
    pub(super) fn collect(&self, lines: &mut Lines) -> Locked<'_, Inbox> {
        let mut inbox = self.inbox.lock();
        if self.has_news.load(Relaxed) {
            self.has_news.swap(false, Acquire);
        }
        self.empty_overflow(&mut inbox);
        if inbox.tasks.is_empty() {
        } else if !mem::take(&mut inbox.is_mixed) && lines.plain.is_empty() {
            mem::swap(&mut inbox.tasks, &mut lines.plain);
        } else {
            lines.sort_in(&mut inbox.tasks);
        }
        inbox
    }
}

impl Inbox {
    #[inline(always)]
    fn push(&mut self, mut task: PoolTask) {
        self.is_mixed |= !is_plain(task.header);
        task.header = task.header.with_place(self.next_place());
        self.tasks.push_back(task);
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
    #[inline(never)]
    fn sort_in(&mut self, tasks: &mut Line) {
        tasks.drain(..).for_each(|task| self.line(line_of(task.header)).push_back(task));
    }

    #[inline]
    fn line(&mut self, index: usize) -> &mut Line {
        match index.checked_sub(1) {
            None => &mut self.plain,
            Some(index) => &mut self.others.get_or_insert_default()[index],
        }
    }

    /// The next task, if there are only plain ones.
    #[inline(always)]
    pub(super) fn first_if_plain(&self) -> Option<Header> {
        self.plain.front().filter(|_| self.others.is_none()).map(|task| task.header)
    }

    #[inline]
    pub(super) fn all(&self) -> impl Iterator<Item = &Line> {
        [&self.plain].into_iter().chain(self.others.iter().flat_map(|others| &**others))
    }

    pub(super) fn len(&self) -> usize {
        self.all().map(Line::len).sum()
    }

    /// Removes the first task of the line that `header` belongs in.
    #[inline(always)]
    pub(super) fn pop(&mut self, header: Header) -> Option<PoolTask> {
        let task = self.line(line_of(header)).pop_front();
        self.others.take_if(|others| others.iter().all(Line::is_empty));
        task
    }

    /// Removes the tasks that `is_unwanted` picks, and returns them in the order of posting.
    pub(super) fn extract(
        &mut self,
        mut is_unwanted: impl FnMut(&PoolTask) -> bool,
    ) -> Vec<PoolTask> {
        let others = self.others.take().into_iter().flat_map(|others| *others).flatten();
        let all = mem::take(&mut self.plain).into_iter().chain(others);
        let (mut unwanted, kept): (Vec<_>, _) = all.partition(|task| is_unwanted(task));
        self.sort_in(&mut kept.into());
        unwanted.sort_by_key(|task| task.header.place());
        unwanted
    }

    /// Frees the memory of a sequence that has run out of tasks, but for room for a few.
    #[inline]
    pub(super) fn trim(&mut self, inbox: &mut Inbox) {
        let spare = mem::take(&mut self.plain);
        if inbox.tasks.capacity() == 0 {
            inbox.tasks = spare;
        }
        if inbox.tasks.capacity() > 4 {
            inbox.tasks = Line::new();
        }
    }
}

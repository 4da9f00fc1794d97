//! The one order: a list of all that waits, searched from the start for each entry to run.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use message_loop::Priority;

use super::mailbox::Message;
use super::sequence::Sequence;
use crate::program::{Name, Options, TaskId, When};
use crate::trace::{Fate, Trace};
use crate::world::{Build, Job};

/// A position in the one order of posts, timers that fall due, barriers and quits.
pub type Place = u64;

/// Nanoseconds since the program began.
pub type Time = i128;

pub struct Entry {
    pub work: Work,
    pub options: Options,
    /// The callback, value or future that it is for. It is not ready while that is on the stack.
    pub target: Option<TaskId>,
    place: Place,
    standing: Standing,
    /// When the loop found it due, if it was delayed.
    fell_due: Option<Time>,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    InLine,
    AtFront,
    Until(Time),
    /// Its deadline had come when it was armed. It joins its line when the loop next looks at
    /// the clock, which may be now or as late as when nothing else is ready.
    Unnoticed,
}

pub enum Work {
    Task(Job),
    Reply(TaskId, Fate),
    Message(Message),
    /// The place of the first request with this key that was replaced.
    RememberedPlace(u64),
    ReleaseMailbox(TaskId),
    Build(Build),
    Call(Job),
    ReleaseValue,
    Tick,
    Poll,
    Alarm(usize, Waker),
    Flush,
    /// Those that a closed sequence has left.
    DropFutures(Name),
    /// What is left of an entry that was removed. The real loop may still give it a turn.
    Nothing,
}

#[derive(Default)]
pub struct Queue {
    pub trace: Arc<Trace>,
    /// The length of the trace when the program first depended on what the contract leaves open.
    pub unspecified_from: Option<usize>,
    pub now: Time,
    pub is_closed: bool,
    /// In the order of their places.
    pub waiting: Vec<Entry>,
    pub barriers: HashMap<Name, Place>,
    pub sequences: HashMap<Name, Sequence>,
    /// The target and options of each task and callback that is running, outermost first.
    pub stack: Vec<(Option<TaskId>, Options)>,
    last_place: Place,
    has_unnoticed: bool,
}

impl Queue {
    pub fn mark_unspecified(&mut self) {
        self.unspecified_from.get_or_insert(self.trace.position());
    }

    fn next_place(&mut self) -> Place {
        self.last_place += 1;
        self.last_place
    }

    pub fn after(&self, duration: Duration) -> Time {
        self.now + duration.as_nanos() as Time
    }

    fn is_target_on_stack(&self, entry: &Entry) -> bool {
        entry.target.is_some() && self.stack.iter().any(|(target, _)| *target == entry.target)
    }

    fn sequence(&self, options: Options) -> Option<&Sequence> {
        self.sequences.get(&options.sequence?)
    }

    pub fn refuses(&self, options: Options) -> bool {
        self.is_closed || self.sequence(options).is_some_and(|sequence| sequence.is_closed)
    }

    fn priority(&self, options: Options) -> Priority {
        let of_sequence = self.sequence(options).map(|sequence| sequence.priority);
        of_sequence.filter(|priority| *priority != Priority::Normal).unwrap_or(options.priority)
    }

    fn waits_for_sequence(&self, &Entry { options, place, .. }: &Entry) -> bool {
        let is_running = || self.stack.iter().any(|(_, outer)| outer.sequence == options.sequence);
        let is_held = self.sequence(options).is_some_and(|sequence| sequence.holds(options, place));
        options.sequence.is_some() && is_running() || is_held && !self.is_closed
    }

    /// Whether a task of `sequence` waits in line with another's that fell due at the same moment.
    /// Their order is unspecified once a new priority has brought them together.
    pub fn fell_due_with_others(&self, sequence: Name) -> bool {
        let moments = |is_own| {
            let chosen = move |entry: &&Entry| (entry.options.sequence == Some(sequence)) == is_own;
            self.waiting.iter().filter(chosen).filter_map(|entry| entry.fell_due)
        };
        moments(true).any(|own| moments(false).any(|other| other == own))
    }

    /// Adds work that owns no user code, so that a closed loop can drop it here.
    pub fn push_unless_closed(&mut self, work: Work, target: Option<TaskId>, options: Options) {
        if !self.refuses(options) {
            self.push(work, target, options, When::Now);
        }
    }

    pub fn push(&mut self, work: Work, target: Option<TaskId>, options: Options, when: When) {
        let standing = match when {
            When::Now | When::Delay(Duration::ZERO) => Standing::InLine,
            When::Delay(ahead) | When::Ahead(ahead) => Standing::Until(self.after(ahead)),
            When::Overdue(back) => Standing::Until(self.now - back.as_nanos() as Time),
            When::AtFront => Standing::AtFront,
        };
        self.insert(work, target, options, standing);
    }

    /// Adds a timer's tick or a sleep's alarm, unless the loop is closed.
    pub fn arm(&mut self, work: Work, target: Option<TaskId>, options: Options, deadline: Time) {
        if !self.is_closed {
            let is_due = deadline <= self.now;
            let standing = if is_due { Standing::Unnoticed } else { Standing::Until(deadline) };
            self.insert(work, target, options, standing);
            self.has_unnoticed |= is_due;
        }
    }

    fn insert(&mut self, work: Work, target: Option<TaskId>, options: Options, standing: Standing) {
        if !matches!(standing, Standing::Until(deadline) if deadline > self.now) {
            let priority = self.priority(options);
            self.race_with_unnoticed(|entry| entry.options.priority == priority);
        }
        let place = self.next_place();
        self.waiting.push(Entry { work, options, target, place, standing, fell_due: None });
    }

    /// The place of a barrier, or of a quit from another thread.
    pub fn cut(&mut self) -> Place {
        self.race_with_unnoticed(|_| true);
        self.next_place()
    }

    fn race_with_unnoticed(&mut self, matters: impl Fn(&Entry) -> bool) {
        let races = |entry: &Entry| entry.standing == Standing::Unnoticed && matters(entry);
        if self.has_unnoticed && self.waiting.iter().any(races) {
            self.mark_unspecified();
        }
    }

    pub fn look_at_clock(&mut self) {
        for entry in self.waiting.iter_mut().filter(|e| e.standing == Standing::Unnoticed) {
            (entry.standing, entry.fell_due) = (Standing::InLine, Some(self.now));
        }
        self.has_unnoticed = false;
        let now = self.now;
        let due_at = |entry: &Entry| match entry.standing {
            Standing::Until(deadline) if deadline <= now => Some(deadline),
            _ => None,
        };
        let mut due: Vec<_> = self.waiting.extract_if(.., |e| due_at(e).is_some()).collect();
        due.sort_by_key(due_at);
        for Entry { work, target, options, .. } in due {
            self.insert(work, target, options, Standing::InLine);
            self.waiting.last_mut().unwrap().fell_due = Some(now);
        }
    }

    /// Takes the entry that runs next, of those from before `cut`.
    pub fn take_next(&mut self, cut: Place) -> Option<Entry> {
        let barrier = self.barriers.values().min().filter(|_| !self.is_closed);
        let is_ready = |entry: &Entry| {
            let passes = entry.options.passes_barriers || entry.standing == Standing::AtFront;
            !matches!(entry.standing, Standing::Until(_))
                && entry.place < cut
                && (passes || barrier.is_none_or(|barrier| entry.place < *barrier))
                && (!entry.options.non_nestable || self.stack.is_empty())
                && !self.is_target_on_stack(entry)
                && !self.waits_for_sequence(entry)
                && !(self.is_closed && entry.options.is_skipped_by_stop)
        };
        let rank = |entry: &Entry| {
            let line = match self.priority(entry.options) {
                Priority::High => 0,
                Priority::Normal => 1,
                Priority::Idle => 2,
            };
            let place = i128::from(entry.place);
            (line, if entry.standing == Standing::AtFront { -place } else { place })
        };
        let ready = self.waiting.iter().enumerate().filter(|(_, entry)| is_ready(entry));
        let (index, next) = ready.clone().min_by_key(|(_, entry)| rank(entry))?;
        if next.standing == Standing::Unnoticed && ready.count() > 1 {
            self.mark_unspecified();
        }
        let mut next = self.waiting.remove(index);
        next.options.priority = self.priority(next.options);
        Some(next)
    }

    /// Takes the work out of the entries that match. The caller drops it once it holds no lock.
    pub fn remove(&mut self, matches: impl Fn(&Entry) -> bool) -> Vec<Work> {
        let entries = self.waiting.iter_mut().filter(|entry| matches(entry));
        entries.map(|entry| std::mem::replace(&mut entry.work, Work::Nothing)).collect()
    }

    /// Whether the real loop may have spent a turn on an entry that still waits here: one that was
    /// removed, or one that waits for its target or its sequence.
    pub fn may_hide_bookkeeping(&self) -> bool {
        let is_in_line = |entry: &&Entry| !matches!(entry.standing, Standing::Until(_));
        self.waiting.iter().filter(is_in_line).any(|entry| {
            matches!(entry.work, Work::Nothing)
                || self.is_target_on_stack(entry)
                || self.waits_for_sequence(entry)
        })
    }
}

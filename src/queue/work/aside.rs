//! Tasks of one priority that could not run when their turn came, and tasks for the front.
//!
//! A task may be behind a barrier, or non-nestable inside a nested run, or for a callback that is
//! on the stack. Tasks with the same options and the same callback share a line. If the first of a
//! line may not run, neither may the others, so finding the next task never searches a line.
//! Tasks that wait for their sequence have [lines of their own](SequenceLines).

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Weak;
use std::sync::Arc;

use super::ready::{Entry, Rules};
use super::sequence_lines::{LineKey, SequenceLines};
use crate::PendingReason;
use crate::backlog::Backlog;
use crate::collections::Fifo;
use crate::sequence::SequenceState;
use crate::task::{Flag, Header, Place};

/// A callback that tasks wait for while it is on the stack.
pub(crate) trait Gate {
    fn is_open(&self) -> bool;
}

pub(super) struct SetAside {
    /// No task is here, or only tasks whose sequences hold them back.
    is_empty: bool,
    sequences: SequenceLines,
    /// None is empty. They are few: one for each mix of options, and for each level of nesting.
    lines: Vec<Line>,
    /// Tasks are ranked as they step aside, which gives their order across lines.
    last_rank: u64,
    /// Where the task is that `first` found last.
    found: Found,
    backlog: Arc<Backlog>,
}

#[derive(Clone, Copy)]
enum Found {
    Line(usize, Place),
    Sequence(LineKey),
}

struct Line {
    options: Header,
    gate: Option<Weak<dyn Gate>>,
    /// With their ranks.
    tasks: Fifo<(u64, Entry)>,
    /// Used instead of `tasks` if the options say [`Flag::Front`]. The last one runs first.
    front: BTreeMap<Place, Entry>,
}

impl Line {
    fn is_open(&self) -> bool {
        self.gate.as_ref().and_then(Weak::upgrade).is_none_or(|gate| gate.is_open())
    }

    fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.front.is_empty()
    }
}

/// Sorts tasks into the order in which they run.
fn run_order(rank: u64, header: Header) -> (u64, Reverse<Place>) {
    (if header.is(Flag::Front) { 0 } else { rank }, Reverse(header.place()))
}

impl SetAside {
    pub(super) fn new(backlog: &Arc<Backlog>) -> Self {
        Self {
            is_empty: true,
            sequences: SequenceLines::default(),
            lines: Vec::new(),
            last_rank: 0,
            found: Found::Line(0, 0),
            backlog: Arc::clone(backlog),
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.is_empty
    }

    fn note_change(&mut self) {
        self.is_empty = self.lines.is_empty() && !self.sequences.any_is_open();
    }

    fn rank_or_next(&mut self, rank: u64) -> u64 {
        self.last_rank += 1;
        if rank == 0 { self.last_rank } else { rank }
    }

    /// Like [`push`](Self::push), for a task that waits for its sequence.
    pub(super) fn push_for(&mut self, sequence: &Arc<SequenceState>, entry: Entry, rank: u64) {
        let rank = self.rank_or_next(rank);
        self.sequences.push(sequence, rank, entry);
        self.note_change();
    }

    /// Call it when `sequence` may have begun or ceased to hold its tasks back.
    pub(super) fn review(&mut self, sequence: &SequenceState) {
        self.sequences.review(sequence);
        self.note_change();
    }

    /// Removes the tickets that wait for `sequence`. The caller gives its tasks new ones.
    pub(super) fn forget(&mut self, sequence: &SequenceState) {
        self.sequences.clear(sequence);
        self.note_change();
    }

    /// A task that has been here before keeps its `rank`. Zero gives it a new one.
    pub(super) fn push(&mut self, entry: Entry, rank: u64, gate: Option<Weak<dyn Gate>>) {
        let address = |gate: &Option<Weak<dyn Gate>>| gate.as_ref().map(|it| it.as_ptr().addr());
        let index = self.lines.iter().position(|line| {
            line.options.has_same_options(entry.header) && address(&line.gate) == address(&gate)
        });
        let index = index.unwrap_or_else(|| {
            let (tasks, front) = (Fifo::new(&self.backlog), BTreeMap::new());
            self.lines.push(Line { options: entry.header, gate, tasks, front });
            self.lines.len() - 1
        });
        let rank = self.rank_or_next(rank);
        if entry.header.is(Flag::Front) {
            self.lines[index].front.insert(entry.header.place(), entry);
        } else {
            self.lines[index].tasks.push((rank, entry));
        }
        self.is_empty = false;
    }

    /// The first task that may run now.
    #[inline(never)]
    pub(super) fn first(&mut self, rules: Rules) -> Option<Header> {
        let heads = self.lines.iter().enumerate().filter_map(|(index, line)| {
            let (rank, header) = match line.tasks.front() {
                Some((rank, entry)) => (*rank, entry.header),
                None => (0, line.front.range(..rules.limit).next_back()?.1.header),
            };
            let found = Found::Line(index, header.place());
            (rules.allow(header) && line.is_open()).then_some((found, rank, header))
        });
        let first = heads.min_by_key(|&(_, rank, header)| run_order(rank, header));
        // A sequence's task is ranked anew when its priority changes, so here places decide.
        let of_sequences = self.sequences.first(rules);
        let (found, _, header) = first
            .into_iter()
            .chain(of_sequences.map(|(line, rank, header)| (Found::Sequence(line), rank, header)))
            .min_by_key(|&(_, rank, header)| (!header.is(Flag::Front), header.place(), rank))?;
        self.found = found;
        Some(header)
    }

    /// Removes the task that [`first`](Self::first) has just found, and returns it with its rank.
    pub(super) fn remove_first(&mut self) -> (Entry, u64) {
        let found = match self.found {
            Found::Sequence(line) => self.sequences.pop(line),
            Found::Line(index, place) => {
                let Line { tasks, front, .. } = &mut self.lines[index];
                let found = tasks.pop().or_else(|| front.remove(&place).map(|entry| (0, entry)));
                if self.lines[index].is_empty() {
                    self.lines.swap_remove(index);
                }
                found
            }
        };
        self.note_change();
        found.map(|(rank, entry)| (entry, rank)).expect("it was just found")
    }

    /// All tasks in the order in which they would run, each with what its callback makes it wait for.
    pub(super) fn list(&self) -> impl Iterator<Item = (&Entry, PendingReason)> {
        let of_sequences = self.sequences.list();
        let mut all: Vec<_> =
            of_sequences.map(|(rank, it)| (*rank, it, PendingReason::Ready)).collect();
        for line in &self.lines {
            let reason = if line.is_open() { PendingReason::Ready } else { PendingReason::Nested };
            let tasks = line.tasks.iter().map(|(rank, entry)| (*rank, entry));
            let tasks = tasks.chain(line.front.values().map(|entry| (0, entry)));
            all.extend(tasks.map(|(rank, entry)| (rank, entry, reason)));
        }
        all.sort_by_key(|&(rank, Entry { header, .. }, _)| match header.is(Flag::Front) {
            true => (0, run_order(rank, *header)),
            false => (header.place(), run_order(rank, *header)),
        });
        all.into_iter().map(|(_, entry, reason)| (entry, reason))
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.lines.retain_mut(|line| {
            line.tasks.retain(|(_, entry)| keep(entry));
            line.front.retain(|_, entry| keep(entry));
            !line.is_empty()
        });
        self.sequences.retain(keep);
        self.note_change();
    }

    /// Lets go of every callback and sequence, so that a closed loop runs or drops all its tasks,
    /// even if it is destroyed from inside one.
    pub(super) fn open_gates(&mut self) {
        self.lines.iter_mut().for_each(|line| line.gate = None);
        self.sequences.open_all();
        self.note_change();
    }

    pub(super) fn trim(&mut self) {
        self.lines.iter_mut().for_each(|line| line.tasks.trim());
    }
}

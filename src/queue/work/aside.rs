//! Tasks of one priority that could not run when their turn came, and tasks for the front.
//!
//! A task may be behind a barrier, or non-nestable inside a nested run, or for a callback that is
//! on the stack. Tasks with the same options and the same callback share a line. If the first of a
//! line may not run, neither may the others, so finding the next task never searches a line.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Weak;
use std::sync::Arc;

use super::ready::{Entry, Rules};
use crate::backlog::Backlog;
use crate::collections::Fifo;
use crate::task::{Flag, Header, Place};

/// A callback that tasks wait for while it is on the stack.
pub(crate) trait Gate {
    fn is_open(&self) -> bool;
}

pub(super) struct SetAside {
    /// None is empty. They are few: one for each mix of options, and for each level of nesting.
    lines: Vec<Line>,
    /// Tasks are ranked as they step aside, which gives their order across lines.
    last_rank: u64,
    /// The line and the place of the task that `first` found last.
    found: (usize, Place),
    backlog: Arc<Backlog>,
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
        Self { lines: Vec::new(), last_rank: 0, found: (0, 0), backlog: Arc::clone(backlog) }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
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
        self.last_rank += 1;
        if entry.header.is(Flag::Front) {
            self.lines[index].front.insert(entry.header.place(), entry);
        } else {
            self.lines[index].tasks.push((if rank == 0 { self.last_rank } else { rank }, entry));
        }
    }

    /// The first task that may run now.
    #[inline(never)]
    pub(super) fn first(&mut self, rules: Rules) -> Option<Header> {
        let heads = self.lines.iter().enumerate().filter_map(|(index, line)| {
            let (rank, header) = match line.tasks.front() {
                Some((rank, entry)) => (*rank, entry.header),
                None => (0, line.front.range(..rules.limit).next_back()?.1.header),
            };
            (rules.allow(header) && line.is_open()).then_some((index, rank, header))
        });
        let (index, _, header) = heads.min_by_key(|&(_, rank, header)| run_order(rank, header))?;
        self.found = (index, header.place());
        Some(header)
    }

    /// Removes the task that [`first`](Self::first) has just found, and returns it with its rank.
    pub(super) fn remove_first(&mut self) -> (Entry, u64) {
        let (index, place) = self.found;
        let Line { tasks, front, .. } = &mut self.lines[index];
        let found = tasks.pop().or_else(|| front.remove(&place).map(|entry| (0, entry)));
        if self.lines[index].is_empty() {
            self.lines.swap_remove(index);
        }
        found.map(|(rank, entry)| (entry, rank)).expect("it was just found")
    }

    /// All tasks in the order in which they would run, each with whether its callback is free.
    pub(super) fn list(&self) -> impl Iterator<Item = (&Entry, bool)> {
        let mut all = Vec::new();
        for line in &self.lines {
            let tasks = line.tasks.iter().map(|(rank, entry)| (*rank, entry));
            let tasks = tasks.chain(line.front.values().map(|entry| (0, entry)));
            all.extend(tasks.map(|(rank, entry)| (rank, entry, line.is_open())));
        }
        all.sort_by_key(|(rank, entry, _)| run_order(*rank, entry.header));
        all.into_iter().map(|(_, entry, is_open)| (entry, is_open))
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.lines.retain_mut(|line| {
            line.tasks.retain(|(_, entry)| keep(entry));
            line.front.retain(|_, entry| keep(entry));
            !line.is_empty()
        });
    }

    /// Lets go of every callback, so that a loop that is destroyed from inside one drops its tasks.
    pub(super) fn open_gates(&mut self) {
        self.lines.iter_mut().for_each(|line| line.gate = None);
    }

    pub(super) fn trim(&mut self) {
        self.lines.iter_mut().for_each(|line| line.tasks.trim());
    }
}

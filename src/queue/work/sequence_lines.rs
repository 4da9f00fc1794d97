//! The tasks of one priority that have had to wait for their sequence.
//!
//! There may be very many paused sequences, so unlike the other lines of tasks set aside, these are
//! not searched. A line is **open** if its sequence lets its first task through, and the open ones
//! are kept in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::ready::{Entry, Rules};
use crate::sequence::SequenceState;
use crate::task::{Flag, Header, Place};

/// The sequence's id, and the conditions that the line's tasks share.
pub(super) type LineKey = (usize, u64);

#[derive(Default)]
pub(super) struct SequenceLines {
    /// None is empty.
    lines: BTreeMap<LineKey, Line>,
    /// One map for each [class](class_of), by the place and the rank of each line's first task.
    open: [BTreeMap<(Place, u64), LineKey>; 4],
    /// The loop has closed, and sequences hold nothing back.
    are_all_open: bool,
}

struct Line {
    sequence: Arc<SequenceState>,
    /// With their ranks.
    tasks: VecDeque<(u64, Entry)>,
}

/// Within a class, if the loop's rules hold a task back, they hold back all later ones too.
fn class_of(header: Header) -> usize {
    usize::from(header.is(Flag::NonNestable)) + 2 * usize::from(header.is(Flag::PassesBarriers))
}

impl SequenceLines {
    pub(super) fn any_is_open(&self) -> bool {
        self.open.iter().any(|open| !open.is_empty())
    }

    pub(super) fn push(&mut self, sequence: &Arc<SequenceState>, rank: u64, entry: Entry) {
        let key = (sequence.id(), entry.header.conditions());
        let new = || Line { sequence: Arc::clone(sequence), tasks: VecDeque::new() };
        self.lines.entry(key).or_insert_with(new);
        self.change(key, |tasks| tasks.push_back((rank, entry)));
    }

    /// The first task that may run now, with its line and its rank.
    pub(super) fn first(&self, rules: Rules) -> Option<(LineKey, u64, Header)> {
        let is_free = |key: &LineKey| self.are_all_open || !self.lines[key].sequence.is_running();
        let heads = self.open.iter().filter_map(|open| open.iter().find(|(_, key)| is_free(key)));
        heads
            .map(|(&(_, rank), key)| (*key, rank, self.lines[key].tasks[0].1.header))
            .filter(|&(_, _, header)| rules.allow(header))
            .min_by_key(|&(_, rank, header)| (header.place(), rank))
    }

    pub(super) fn pop(&mut self, key: LineKey) -> Option<(u64, Entry)> {
        self.change(key, VecDeque::pop_front)
    }

    pub(super) fn review(&mut self, sequence: &SequenceState) {
        self.change_those_of(sequence, |_| ());
    }

    pub(super) fn clear(&mut self, sequence: &SequenceState) {
        self.change_those_of(sequence, VecDeque::clear);
    }

    fn change_those_of(
        &mut self,
        sequence: &SequenceState,
        change: fn(&mut VecDeque<(u64, Entry)>),
    ) {
        let lines = self.lines.range((sequence.id(), 0)..=(sequence.id(), u64::MAX));
        for key in lines.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.change(key, change);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        for key in self.lines.keys().copied().collect::<Vec<_>>() {
            self.change(key, |tasks| tasks.retain(|(_, entry)| keep(entry)));
        }
    }

    pub(super) fn open_all(&mut self) {
        self.are_all_open = true;
        self.retain(|_| true);
    }

    pub(super) fn list(&self) -> impl Iterator<Item = &(u64, Entry)> {
        self.lines.values().flat_map(|line| &line.tasks)
    }

    /// Changes a line's tasks, and then decides again whether it is open.
    fn change<R>(
        &mut self,
        key: LineKey,
        change: impl FnOnce(&mut VecDeque<(u64, Entry)>) -> R,
    ) -> R {
        let Line { sequence, tasks } = self.lines.get_mut(&key).expect("the caller found it");
        if let Some((rank, Entry { header, .. })) = tasks.front() {
            self.open[class_of(*header)].remove(&(header.place(), *rank));
        }
        let result = change(tasks);
        if tasks.capacity() > 4 * tasks.len() + 16 {
            tasks.shrink_to(2 * tasks.len());
        }
        match tasks.front() {
            None => drop(self.lines.remove(&key)),
            Some((rank, first)) if self.are_all_open || sequence.holds(first.header).is_none() => {
                self.open[class_of(first.header)].insert((first.header.place(), *rank), key);
            }
            Some(_) => {}
        }
        result
    }
}

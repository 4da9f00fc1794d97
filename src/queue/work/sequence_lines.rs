//! The tasks of one priority that have had to wait for their sequence.
//!
//! There may be very many paused sequences, so unlike the other lines of tasks set aside, these are
//! not searched. A line is **open** if its sequence lets its first task through, and the open ones
//! are kept in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::ready::{Entry, Rules};
use crate::sequence::SequenceState;
use crate::task::{Header, Place};

/// The sequence's id, and the conditions that the line's tasks share.
pub(super) type LineKey = (usize, u64);

#[derive(Default)]
pub(super) struct SequenceLines {
    /// None is empty.
    lines: BTreeMap<LineKey, Line>,
    /// By the place and the rank of their first task.
    open: BTreeMap<(Place, u64), LineKey>,
    /// The loop has closed, and sequences hold nothing back.
    are_all_open: bool,
}

struct Line {
    sequence: Arc<SequenceState>,
    /// With their ranks.
    tasks: VecDeque<(u64, Entry)>,
}

impl SequenceLines {
    pub(super) fn any_is_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn push(&mut self, sequence: &Arc<SequenceState>, rank: u64, entry: Entry) {
        let key = (sequence.id(), entry.header.conditions());
        let new = || Line { sequence: Arc::clone(sequence), tasks: VecDeque::new() };
        self.lines.entry(key).or_insert_with(new);
        self.change(key, |tasks| tasks.push_back((rank, entry)));
    }

    /// The first task that may run now, with its line and its rank.
    pub(super) fn first(&self, rules: Rules) -> Option<(LineKey, u64, Header)> {
        self.open.iter().find_map(|(&(_, rank), key)| {
            let Line { sequence, tasks } = &self.lines[key];
            let header = tasks[0].1.header;
            let is_free = self.are_all_open || !sequence.is_running();
            (is_free && rules.allow(header)).then_some((*key, rank, header))
        })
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
        tasks.front().map(|(rank, first)| self.open.remove(&(first.header.place(), *rank)));
        let result = change(tasks);
        if tasks.capacity() > 4 * tasks.len() + 16 {
            tasks.shrink_to(2 * tasks.len());
        }
        match tasks.front() {
            None => drop(self.lines.remove(&key)),
            Some((rank, first)) if self.are_all_open || sequence.holds(first.header).is_none() => {
                self.open.insert((first.header.place(), *rank), key);
            }
            Some(_) => {}
        }
        result
    }
}

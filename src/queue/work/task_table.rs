//! The tasks that are delayed, or can be cancelled.
//!
//! Such a task lives in the table, and only its key waits: first among the deadlines, then as a
//! ticket among the ready tasks. Cancelling empties its entry. The key is left behind, to be skipped
//! when its turn comes or swept out once such keys outnumber the live ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::deadlines::{Deadline, Deadlines};
use super::ready::{Body, Entry};
use crate::backlog::{Backlog, Meter};
use crate::collections::{Key, Table};
use crate::task::{Closure, Flag, Header, Local, Place, Task};
use crate::time::Time;

pub(super) const ENTRY_BYTES: usize = size_of::<(u64, Task<Local>, Deadline)>();

/// An entry's header has this for its place while its task waits for a deadline.
const NOT_IN_LINE: Place = 0;

pub(super) struct TaskTable {
    table: Table<Task<Local>>,
    deadlines: Deadlines,
    /// Deadlines that a collection has put aside for a moment, by the place of their post.
    skipped: BTreeMap<Place, Deadline>,
    /// How many of `deadlines` belong to cancelled tasks.
    stale_deadlines: usize,
    /// About how many tickets do.
    stale_tickets: usize,
    meter: Meter,
}

#[inline]
fn bytes_of(header: Header) -> usize {
    if header.is(Flag::Proxy) { 0 } else { ENTRY_BYTES }
}

impl TaskTable {
    pub(super) fn new(backlog: &Arc<Backlog>) -> Self {
        Self {
            table: Table::default(),
            deadlines: Deadlines::default(),
            skipped: BTreeMap::new(),
            stale_deadlines: 0,
            stale_tickets: 0,
            meter: Meter::new(backlog),
        }
    }

    /// `header` has a unique place, which becomes the key's generation. With no `deadline`, the
    /// caller puts a ticket in line.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        header: Header,
        deadline: Option<Time>,
        make: impl FnOnce() -> Closure<Local>,
    ) -> Key {
        self.meter.add(bytes_of(header));
        let stored = if deadline.is_some() { header.with_place(NOT_IN_LINE) } else { header };
        let key =
            self.table.insert_with(header.place(), |_| Task { header: stored, closure: make() });
        if let Some(time) = deadline {
            self.deadlines.push(Deadline { time, key });
        }
        key
    }

    #[inline]
    pub(super) fn contains(&self, key: Key) -> bool {
        self.table.get(key).is_some()
    }

    /// Changes the header of a task, and returns its place if it is in line.
    pub(super) fn change(&mut self, key: Key, to: impl FnOnce(Header) -> Header) -> Option<Place> {
        let header = &mut self.table.get_mut(key)?.header;
        *header = to(*header);
        Some(header.place()).filter(|&place| place != NOT_IN_LINE)
    }

    #[inline(always)]
    fn remove(&mut self, key: Key) -> Option<Closure<Local>> {
        self.meter.remove(bytes_of(self.table.get(key)?.header));
        self.table.remove(key).map(|task| task.closure)
    }

    /// Exchanges a ticket for its task, unless that was cancelled.
    #[inline]
    pub(super) fn redeem(&mut self, key: Key) -> Option<Closure<Local>> {
        if !self.contains(key) {
            self.stale_tickets = self.stale_tickets.saturating_sub(1);
        }
        self.remove(key)
    }

    #[inline(always)]
    pub(super) fn cancel(&mut self, key: Key) -> Option<Closure<Local>> {
        if self.table.get(key)?.header.place() != NOT_IN_LINE {
            self.stale_tickets += 1;
        } else {
            if self.stale_deadlines > 32 + self.deadlines.len() / 2 {
                self.sweep_deadlines();
            }
            self.stale_deadlines += 1;
        }
        self.remove(key)
    }

    #[cold]
    fn sweep_deadlines(&mut self) {
        self.deadlines.retain(|key| self.table.get(key).is_some());
        self.stale_deadlines = 0;
    }

    /// True, once, when the stale tickets are worth a pass over the whole backlog.
    #[inline]
    pub(super) fn claim_ticket_sweep(&mut self) -> bool {
        let worth_it =
            self.stale_tickets > 256 && self.stale_tickets > self.meter.backlog().bytes() / 256;
        if worth_it {
            self.stale_tickets = 0;
        }
        worth_it
    }

    /// The earliest deadline of a task that is not cancelled.
    #[inline]
    pub(super) fn first_deadline(&mut self) -> Option<Deadline> {
        loop {
            let first = self.deadlines.first()?;
            if self.stale_deadlines == 0 || self.contains(first.key) {
                return Some(first);
            }
            self.deadlines.remove_first(Time(0));
            self.stale_deadlines -= 1;
        }
    }

    /// Hides `first`, which [`first_deadline`](Self::first_deadline) has just given.
    pub(super) fn skip(&mut self, first: Deadline) {
        self.deadlines.remove_first(Time(0));
        self.skipped.insert(first.key.generation, first);
    }

    /// Shows the skipped tasks that were posted before `place`, and returns their first deadline.
    #[inline]
    pub(super) fn restore_skipped_before(&mut self, place: Place) -> Time {
        let mut earliest = Time::NEVER;
        while let Some(entry) = self.skipped.first_entry().filter(|entry| *entry.key() < place) {
            earliest = earliest.min(entry.get().time);
            self.deadlines.push(entry.remove());
        }
        earliest
    }

    /// The time of the `count`th deadline, if that many are before `end`.
    pub(super) fn nth_deadline_before(&mut self, count: usize, end: Time) -> Option<Time> {
        let mut taken = Vec::new();
        while self.deadlines.len() + taken.len() >= count
            && taken.len() < count
            && let Some(first) = self.first_deadline().filter(|first| first.time < end)
        {
            self.deadlines.remove_first(Time(0));
            taken.push(first);
        }
        taken.iter().for_each(|&deadline| self.deadlines.push(deadline));
        taken.get(count - 1).map(|last| last.time)
    }

    /// Ends the wait of `first`, which [`first_deadline`](Self::first_deadline) has just given.
    /// The task gets `place` in line. One that can still be cancelled keeps its entry.
    #[inline(always)]
    pub(super) fn release(&mut self, first: Deadline, place: Place) -> Entry {
        self.deadlines.remove_first(first.time);
        let task = self.table.get_mut(first.key).expect("the first deadline is live");
        let header = task.header.with_place(place);
        if header.is(Flag::Cancelable) {
            task.header = header;
            return Entry { header, body: Body::Ticket(first.key) };
        }
        Entry { header, body: Body::Task(self.remove(first.key).expect("it was just found")) }
    }

    /// The tasks that wait for a deadline, in order.
    pub(super) fn delayed(&self) -> impl Iterator<Item = (Time, Header)> {
        let mut deadlines: Vec<_> = self.deadlines.iter().collect();
        deadlines.sort_unstable();
        deadlines.into_iter().filter_map(|it| Some((it.time, self.table.get(it.key)?.header)))
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Task<Local>> + use<> {
        std::mem::replace(self, Self::new(self.meter.backlog())).table.take_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASKS: usize = 20_000;

    fn filled(backlog: &Arc<Backlog>, deadline: Option<Time>) -> (TaskTable, Vec<Key>) {
        let mut table = TaskTable::new(backlog);
        let task = || Closure::new(|| {}, backlog);
        let insert = |place| table.insert(Header::here().with_place(place), deadline, task);
        let keys = (1..=TASKS as u64).map(insert).collect();
        (table, keys)
    }

    #[test]
    fn cancelled_deadlines_are_swept_out_in_linear_time() {
        let (mut table, keys) = filled(&Backlog::new(usize::MAX), Some(Time::START));
        let mut visited = 0;
        for (live, key) in (0..TASKS).rev().zip(keys) {
            let before = table.deadlines.len();
            assert!(table.cancel(key).is_some());
            visited += if table.deadlines.len() < before { before } else { 0 };
            assert_eq!(table.deadlines.len() - table.stale_deadlines, live);
            assert!(table.deadlines.len() <= 2 * live + 100);
        }
        assert!(visited <= 3 * TASKS, "the sweeps visited {visited} deadlines");
    }

    #[test]
    fn a_larger_backlog_is_swept_for_tickets_less_often() {
        let sweeps_beside = |other_bytes| {
            let backlog = Backlog::new(usize::MAX);
            let mut other_work = Meter::new(&backlog);
            other_work.add(other_bytes);
            let (mut table, keys) = filled(&backlog, None);
            let sweeps = |&key: &Key| table.cancel(key).is_some() && table.claim_ticket_sweep();
            keys.into_iter().filter(sweeps).count()
        };
        assert!((2..20).contains(&sweeps_beside(0)));
        assert_eq!(sweeps_beside(1 << 30), 0);
    }

    #[test]
    fn cancelled_deadlines_are_swept_out_once_the_live_ones_have_fallen_due() {
        let (mut table, keys) = filled(&Backlog::new(usize::MAX), Some(Time::START));
        keys[TASKS - 1_000..].iter().for_each(|&key| drop(table.cancel(key)));
        for _ in 0..TASKS - 1_001 {
            let first = table.first_deadline().unwrap();
            drop(table.release(first, 1));
        }
        assert!(table.cancel(keys[TASKS - 1_001]).is_some());
        assert_eq!(table.deadlines.len(), 1);
    }
}

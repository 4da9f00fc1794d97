//! The delayed queue, and the home of every task that can be cancelled.
//!
//! Such a task lives in a slot, and only its key waits: first among the deadlines, then as a
//! ticket in a line. Cancelling empties the slot. The key is left behind, to be skipped when its
//! turn comes or swept out once such keys outnumber the live ones.

use std::sync::Arc;

use super::deadlines::{Deadline, Deadlines};
use crate::table::{Key, Table};
use crate::task::{Closure, Flag, Header, Holds, Local, Meter, Pool, Ticket};
use crate::time::Time;

pub(super) struct Slot<Kind> {
    pub(super) header: Header,
    pub(super) closure: Closure<Kind>,
}

const SLOT_BYTES: usize = size_of::<(u64, Slot<Local>, Deadline)>();

/// What joins the line for a delayed task. One that can still be cancelled keeps its slot.
pub(super) enum Due {
    Task(Closure<Local>),
    Ticket(Ticket),
}

pub(super) struct Slots<Kind> {
    table: Table<Slot<Kind>>,
    deadlines: Deadlines,
    /// How many of `deadlines` belong to cancelled tasks.
    stale_deadlines: usize,
    /// About how many tickets do.
    stale_tickets: usize,
    meter: Meter,
}

impl<Kind> Slots<Kind> {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        Self {
            table: Table::default(),
            deadlines: Deadlines::default(),
            stale_deadlines: 0,
            stale_tickets: 0,
            meter: Meter::new(pool),
        }
    }

    /// With no `deadline`, the caller puts a ticket in line.
    #[inline(always)]
    pub(super) fn insert<F>(
        &mut self,
        sequence: u64,
        header: Header,
        deadline: Option<Time>,
        task: F,
    ) -> Key
    where
        F: FnOnce() + 'static,
        Kind: Holds<F>,
    {
        let header = if deadline.is_none() { header.with(Flag::Ticketed) } else { header };
        self.meter.add(SLOT_BYTES + Closure::<Kind>::boxed_bytes_of::<F>());
        let key = self.table.insert_with(sequence, || Slot { header, closure: Closure::new(task) });
        if let Some(time) = deadline {
            self.deadlines.push(Deadline { time, key });
        }
        key
    }

    #[inline]
    pub(super) fn contains(&self, key: Key) -> bool {
        self.table.get(key).is_some()
    }

    #[inline(always)]
    fn remove(&mut self, key: Key) -> Option<Slot<Kind>> {
        self.meter.remove(SLOT_BYTES + self.table.get(key)?.closure.boxed_bytes());
        self.table.remove(key)
    }

    /// Exchanges a ticket for its task, unless that was cancelled.
    #[inline(always)]
    pub(super) fn redeem(&mut self, key: Key) -> Option<Closure<Kind>> {
        let slot = self.remove(key);
        if slot.is_none() {
            self.stale_tickets = self.stale_tickets.saturating_sub(1);
        }
        slot.map(|slot| slot.closure)
    }

    #[inline(always)]
    pub(super) fn cancel(&mut self, key: Key) -> Option<Closure<Kind>> {
        if self.table.get(key)?.header.is(Flag::Ticketed) {
            self.stale_tickets += 1;
        } else {
            if self.stale_deadlines > 32 + self.deadlines.len() / 2 {
                self.sweep_deadlines();
            }
            self.stale_deadlines += 1;
        }
        self.remove(key).map(|slot| slot.closure)
    }

    #[cold]
    fn sweep_deadlines(&mut self) {
        self.deadlines.retain(|key| self.table.get(key).is_some());
        self.stale_deadlines = 0;
    }

    /// True, once, when the stale tickets are worth a pass over the whole backlog.
    #[inline]
    pub(super) fn claim_ticket_sweep(&mut self, pool: &Pool) -> bool {
        let worth_it = self.stale_tickets > 1024 && self.stale_tickets > pool.backlog() / 128;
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

    /// Ends the wait of `first`, which [`first_deadline`](Self::first_deadline) has just given.
    #[inline(always)]
    pub(super) fn release(&mut self, first: Deadline, ticket: fn(Key) -> Ticket) -> (Header, Due) {
        self.deadlines.remove_first(first.time);
        let slot = self.table.get_mut(first.key).expect("the first deadline is live");
        let header = slot.header;
        if header.is(Flag::Cancelable) {
            slot.header = header.with(Flag::Ticketed);
            return (header, Due::Ticket(ticket(first.key)));
        }
        let slot = self.remove(first.key).expect("it was just found");
        (header, Due::Task(slot.closure.into_local()))
    }

    #[inline]
    pub(super) fn delayed_count(&self) -> usize {
        self.deadlines.len() - self.stale_deadlines
    }

    /// The tasks that wait for a deadline, in no order.
    pub(super) fn delayed(&self) -> impl Iterator<Item = (Deadline, Header)> {
        self.deadlines
            .iter()
            .filter_map(|deadline| Some((deadline, self.table.get(deadline.key)?.header)))
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Slot<Kind>> + use<Kind> {
        self.deadlines = Deadlines::default();
        self.stale_deadlines = 0;
        self.table.take_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASKS: usize = 20_000;

    fn filled(pool: &Arc<Pool>, deadline: Option<Time>) -> (Slots<Local>, Vec<Key>) {
        let mut slots = Slots::new(pool);
        let insert = |sequence| slots.insert(sequence, Header::here(), deadline, || {});
        let keys = (0..TASKS as u64).map(insert).collect();
        (slots, keys)
    }

    #[test]
    fn cancelled_deadlines_are_swept_out_in_linear_time() {
        let (mut slots, keys) = filled(&Pool::new(usize::MAX), Some(Time::START));
        let mut visited = 0;
        for (live, key) in (0..TASKS).rev().zip(keys) {
            let before = slots.deadlines.len();
            assert!(slots.cancel(key).is_some());
            visited += if slots.deadlines.len() < before { before } else { 0 };
            assert_eq!(slots.delayed_count(), live);
            assert!(slots.deadlines.len() <= 2 * live + 100);
        }
        assert!(visited <= 3 * TASKS, "the sweeps visited {visited} deadlines");
    }

    #[test]
    fn a_larger_backlog_is_swept_for_tickets_less_often() {
        let sweeps_beside = |other_bytes| {
            let pool = Pool::new(usize::MAX);
            let mut other_work = Meter::new(&pool);
            other_work.add(other_bytes);
            let (mut slots, keys) = filled(&pool, None);
            let sweeps =
                |&key: &Key| slots.cancel(key).is_some() && slots.claim_ticket_sweep(&pool);
            keys.into_iter().filter(sweeps).count()
        };
        assert!((2..20).contains(&sweeps_beside(0)));
        assert_eq!(sweeps_beside(1 << 30), 0);
    }

    #[test]
    fn cancelled_deadlines_are_swept_out_once_the_live_ones_have_fallen_due() {
        let (mut slots, keys) = filled(&Pool::new(usize::MAX), Some(Time::START));
        keys[TASKS - 1_000..].iter().for_each(|&key| drop(slots.cancel(key)));
        for _ in 0..TASKS - 1_001 {
            let first = slots.first_deadline().unwrap();
            drop(slots.release(first, Ticket::Local));
        }
        assert!(slots.cancel(keys[TASKS - 1_001]).is_some());
        assert_eq!(slots.deadlines.len(), 1);
    }
}

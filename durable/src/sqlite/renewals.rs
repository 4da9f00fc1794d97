//! Keeps this process's leases from running out while it lives.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::tx::{Tx, millis};
use crate::error::Result;

/// Identifies a lease on the head of a queue. It is renewed until its last `Arc` is dropped.
pub(super) struct Hold {
    pub group: i64,
    pub queue: u32,
    pub token: i64,
    pub lease: Duration,
}

#[derive(Default)]
pub(super) struct Renewals {
    holds: Vec<Weak<Hold>>,
    next: Option<Instant>,
    /// The same on the wall clock, by which leases run out. It gets ahead in a suspend.
    next_by_wall: Option<i64>,
}

impl Renewals {
    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    pub fn add(&mut self, tx: &Tx, hold: &Arc<Hold>) {
        if self.holds.len() == self.holds.capacity() {
            self.holds.retain(|hold| hold.strong_count() > 0);
            self.holds.reserve(self.holds.len());
        }
        self.holds.push(Arc::downgrade(hold));
        let period = hold.lease / 3;
        self.next = self.next.into_iter().chain([Instant::now() + period]).min();
        self.next_by_wall = self.next_by_wall.into_iter().chain([tx.now + millis(period)]).min();
    }

    fn is_due(&self, tx: &Tx) -> bool {
        self.next.is_some_and(|next| next <= Instant::now())
            || self.next_by_wall.is_some_and(|next| next <= tx.now)
    }

    pub fn renew_if_due(&mut self, tx: &Tx) -> Result<()> {
        if !self.is_due(tx) {
            return Ok(());
        }
        for hold in self.reschedule(tx) {
            tx.execute(
                "UPDATE ml_heads SET due = ? WHERE grp = ? AND queue = ? AND token = ?",
                (tx.due_in(hold.lease)?, hold.group, hold.queue, hold.token),
            )?;
        }
        Ok(())
    }

    /// After a transaction that failed, and may have taken a renewal with it, the next one renews.
    /// None is begun early for that, so a store that keeps failing does not spin.
    pub fn postpone(&mut self, tx: &Tx) {
        if self.is_due(tx) {
            self.reschedule(tx);
        }
        self.next_by_wall = Some(0);
    }

    /// Forgets the holds that have ended, and returns the others.
    fn reschedule(&mut self, tx: &Tx) -> Vec<Arc<Hold>> {
        let live: Vec<_> = self.holds.drain(..).filter_map(|hold| hold.upgrade()).collect();
        (self.next, self.next_by_wall) = (None, None);
        live.iter().for_each(|hold| self.add(tx, hold));
        live
    }
}

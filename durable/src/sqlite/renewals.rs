//! Keeps this process's leases from running out while it lives.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::tx::Tx;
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
}

impl Renewals {
    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    pub fn add(&mut self, hold: &Arc<Hold>) {
        if self.holds.len() == self.holds.capacity() {
            self.holds.retain(|hold| hold.strong_count() > 0);
            self.holds.reserve(self.holds.len());
        }
        self.holds.push(Arc::downgrade(hold));
        let due = Instant::now() + hold.lease / 3;
        self.next = Some(self.next.map_or(due, |next| next.min(due)));
    }

    pub fn renew_if_due(&mut self, tx: &Tx) -> Result<()> {
        if self.next.is_none_or(|next| next > Instant::now()) {
            return Ok(());
        }
        for hold in self.reschedule() {
            tx.execute(
                "UPDATE ml_heads SET due = ? WHERE grp = ? AND queue = ? AND token = ?",
                (tx.due_in(hold.lease)?, hold.group, hold.queue, hold.token),
            )?;
        }
        Ok(())
    }

    /// Skips a renewal that is due, so that a store that keeps failing does not spin.
    pub fn postpone(&mut self) {
        if self.next.is_some_and(|next| next <= Instant::now()) {
            self.reschedule();
        }
    }

    /// Forgets the holds that have ended, and returns the others.
    fn reschedule(&mut self) -> Vec<Arc<Hold>> {
        let live: Vec<_> = self.holds.drain(..).filter_map(|hold| hold.upgrade()).collect();
        self.next = None;
        live.iter().for_each(|hold| self.add(hold));
        live
    }
}

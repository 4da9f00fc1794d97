//! Taking what other threads have posted.

use super::{NO_LIMIT, WorkQueue};
use crate::queue::News;
use crate::queue::incoming::{Control, Cut};
use crate::queue::lane::Queue;
use crate::queue::slots::Slot;
use crate::task::Priority;

impl WorkQueue {
    #[inline]
    pub(crate) fn take_news(&mut self) {
        if self.incoming.attention.has(News::ANY) {
            self.take_incoming();
        }
    }

    /// Swaps the incoming lines for empty ones, and appends them to the lanes. Returns about how
    /// many bytes they held.
    pub(super) fn take_incoming(&mut self) -> usize {
        let mut posts = self.incoming.posts.lock();
        let news = self.incoming.attention.take();
        posts.posted = News::NONE;
        for priority in Priority::HIGHEST_FIRST {
            let line = posts.lines.of(priority);
            if !line.is_empty() {
                line.swap(self.batch.of(priority));
            }
        }
        let control = posts.take_control();
        if control.is_some() {
            self.barrier = posts.barriers.first().copied().unwrap_or(NO_LIMIT);
            self.shutdown = posts.shutdown;
        }
        drop(posts);

        // A cut must see every deadline before it, even one whose poster has yet to signal.
        if news.includes(News::DEADLINE) || control.is_some() {
            self.next_deadline = self.next_deadline.min(self.incoming.slots.lock().known_deadline);
        }
        if news.includes(News::DOORBELL) {
            self.ring_doorbell();
        }
        if let Some(control) = control {
            self.obey(control);
        }
        let mut bytes = 0;
        for priority in Priority::HIGHEST_FIRST {
            let batch = self.batch.of(priority);
            if !batch.is_empty() {
                bytes += batch.bytes();
                self.lanes[priority as usize][Queue::Line].append(batch);
            }
        }
        bytes
    }

    pub(super) fn ring_doorbell(&mut self) {
        if let Some((header, task)) = self.doorbell {
            self.push(header, task);
        }
    }

    #[cold]
    fn obey(&mut self, control: Control) {
        for Slot { header, closure } in control.front {
            self.lane(header).push_front(Slot { header, closure: closure.into_local() });
        }
        for cut in control.cuts {
            self.cross(cut);
        }
        if control.sweep {
            self.sweep_tickets();
        }
    }

    /// Delayed tasks that fell due before a cut stand before it, however late the loop looks.
    fn cross(&mut self, cut: Cut) {
        if self.next_deadline <= cut.time {
            for priority in Priority::HIGHEST_FIRST {
                let batch = self.batch.of(priority);
                while batch.front().is_some_and(|header| header.epoch() < cut.epoch) {
                    self.lanes[priority as usize][Queue::Line].push_first_of(batch);
                }
            }
            self.release_delayed(cut.time, cut.sequence);
        }
        self.epoch = cut.epoch;
    }
}

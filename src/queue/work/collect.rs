//! Collecting all that does not come as a plain task: cuts, delayed and cancelable tasks, and the
//! items of sources. Delayed tasks join the ready ones here too, as they fall due.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{NO_LIMIT, WorkQueue};
use crate::queue::incoming::{Collected, Cut, News};
use crate::runtime::run_cancelable;
use crate::sync::fence;
use crate::task::{Flag, Local, Place, Task};
use crate::time::Time;

/// A wake-up costs as much CPU as a hundred timers. So if at least `COALESCE_COUNT` deadlines follow a
/// wake-up within `COALESCE_WINDOW`, the loop wakes once for them all, at the end of that time.
const COALESCE_COUNT: usize = 32;
const COALESCE_WINDOW: Duration = Duration::from_millis(1);

impl WorkQueue {
    /// Puts all that has been handed over in line. With `now`, so are the tasks that are due then.
    pub(crate) fn collect(&mut self, now: Option<Time>) {
        self.collect_at_most(usize::MAX, now);
    }

    /// Like [`collect`](Self::collect), but it may leave the later part of a flood of cancelable
    /// tasks for another time. The tasks then stay in the processor's cache until they run.
    /// Returns whether it collected everything.
    pub(crate) fn collect_some(&mut self) -> bool {
        self.collect_at_most(256, None)
    }

    fn collect_at_most(&mut self, most: usize, now: Option<Time>) -> bool {
        // Whatever has an earlier place is found below, unless its post has yet to return.
        let mut end = self.incoming.unique_place();
        let news = self.incoming.wake_state.take_news();
        let has_deadline = self.incoming.next_collection() != Time::NEVER;
        if has_deadline {
            self.incoming.collect_by.swap(Time::NEVER.0, SeqCst);
        }
        fence(SeqCst);
        if news.includes(News::CONTROL) {
            let mut control = self.incoming.control.lock();
            self.cuts.extend(std::mem::take(&mut control.cuts));
            self.barrier = control.barriers.first().copied().unwrap_or(NO_LIMIT);
            self.shutdown = control.shutdown;
            let changed = std::mem::take(&mut control.changed_sequences);
            changed.iter().for_each(|sequence| sequence.apply_settings());
            drop(control);
            changed.iter().for_each(|sequence| self.review(sequence));
        }
        self.collect_notified_sources();
        // Stop early only if nothing that is left could outrank a task that is already in line.
        let may_stop =
            !(has_deadline || news.includes(News::ANY_BUT_ARRIVAL)) && self.arrivals.is_empty();
        let stopped_at = self.collect_posts(if may_stop { most } else { usize::MAX }).stopped_at;
        if let Some(last) = stopped_at {
            end = end.min(last + 1);
            self.incoming.wake_state.raise(News::ARRIVAL);
        }

        self.arrivals.sort_unstable_by_key(|entry| entry.header.place());
        let mut arrivals = std::mem::take(&mut self.arrivals);
        let ready = arrivals.partition_point(|entry| entry.header.place() < end);
        for entry in arrivals.drain(..ready) {
            self.pass_cuts_before(entry.header.place());
            let queue = self.queue_of(entry.header);
            match entry.header.is(Flag::Front) {
                true => queue.aside.push(entry, 0, None),
                false => queue.collected.push(entry),
            }
        }
        self.arrivals = arrivals;
        self.pass_cuts_before(end);
        if let Some(time) = now.filter(|_| self.shutdown.is_none() || self.draining) {
            self.release_before(Cut { place: end, time });
        }
        self.restore_deadlines_before(NO_LIMIT);
        self.collected_to = self.collected_to.max(end);
        // What came during this collection may have missed an earlier item, so it waits for the next.
        if !(self.arrivals.is_empty() && self.cuts.is_empty()) {
            self.incoming.wake_state.raise(News::URGENT);
        }
        stopped_at.is_none()
    }

    /// Collects the delayed tasks, and up to `most` cancelable ones.
    fn collect_posts(&mut self, most: usize) -> Collected {
        for (_, (deadline, Task { header, closure })) in self.delayed_posts.drain() {
            self.next_deadline = self.next_deadline.min(deadline);
            self.table.insert(header, Some(deadline), || closure.into_local());
        }
        let incoming = Arc::clone(&self.incoming);
        incoming.cancelable.collect(self, most, |id| move || run_cancelable(id))
    }

    #[inline]
    fn pass_cuts_before(&mut self, place: Place) {
        while let Some(&cut) = self.cuts.front().filter(|cut| cut.place < place) {
            self.cuts.pop_front();
            self.release_before(cut);
        }
    }

    /// Puts the delayed tasks that were due at a cut just before it, however late the loop looks.
    fn release_before(&mut self, cut: Cut) {
        self.restore_deadlines_before(cut.place);
        while self.next_deadline <= cut.time {
            let first = self.table.first_deadline();
            self.next_deadline = first.map_or(Time::NEVER, |first| first.time);
            let Some(first) = first.filter(|first| first.time <= cut.time) else { return };
            // A key's generation is the place at which its task was posted. One that was posted
            // after the cut, already overdue, must not hide those that were due before it.
            if first.key.generation > cut.place {
                self.table.skip(first);
                continue;
            }
            let entry = self.table.release(first, cut.place - 1);
            self.queue_of(entry.header).collected.push(entry);
            self.last_release = cut.time;
        }
    }

    fn restore_deadlines_before(&mut self, place: Place) {
        self.next_deadline = self.next_deadline.min(self.table.restore_skipped_before(place));
    }

    /// Collects if there is news, for a level that runs no tasks.
    pub(crate) fn collect_news(&mut self) {
        if self.incoming.wake_state.has(News::ANY) {
            self.collect(None);
        }
    }

    /// Puts the delayed tasks that are due in line. `real_now` was read before this call, so
    /// whatever was posted before a deadline runs first.
    #[inline]
    pub(crate) fn release_due(&mut self, real_now: Instant) {
        let deadline = self.deadline_bound();
        if deadline != Time::NEVER {
            let now = self.incoming.clock.now_given(real_now);
            if now >= deadline {
                self.collect(Some(now));
            }
        }
    }

    /// No delayed task is due before this.
    #[inline]
    pub(crate) fn deadline_bound(&self) -> Time {
        self.next_deadline.min(self.incoming.next_collection())
    }

    /// Finds the earliest deadline of a task that is not cancelled.
    pub(crate) fn refresh_next_deadline(&mut self) -> Time {
        if self.deadline_bound() != Time::NEVER {
            self.collect(None);
            self.next_deadline = self.table.first_deadline().map_or(Time::NEVER, |it| it.time);
        }
        self.next_deadline
    }

    /// Decides when a loop that sleeps now will look at its delayed tasks, and tells the posters.
    pub(crate) fn plan_wake_up(&mut self) {
        let (first, window_end) = (self.next_deadline, self.last_release.after(COALESCE_WINDOW));
        let is_coalesced = self.precise_timers == 0
            && !self.incoming.clock.is_mock()
            && first < window_end
            && self
                .table
                .nth_deadline_before(COALESCE_COUNT, window_end)
                .is_some_and(|last| last > first);
        let time = if is_coalesced { window_end } else { first };
        if time != Time::NEVER {
            self.incoming.collect_by.fetch_min(time.0, SeqCst);
        }
    }

    /// Lets [`pick`](Self::pick) go through a closed queue, and puts in line all that was accepted
    /// and due. Returns false if a poster that was accepted has yet to finish.
    pub(crate) fn collect_for_shutdown(&mut self) -> bool {
        self.collect_news();
        self.draining = true;
        self.ready.iter_mut().for_each(|queue| queue.aside.open_gates());
        let is_complete = self.collect_posts(usize::MAX).is_complete
            & self.delayed_posts.is_drained()
            & self.collect_all_sources();
        self.collect(self.shutdown.map(|(_, time)| time));
        is_complete
    }

    /// Removes the tasks that a closed queue still has in its table.
    pub(crate) fn take_delayed(&mut self) -> impl Iterator<Item = Task<Local>> + use<> {
        self.next_deadline = Time::NEVER;
        self.table.take_all()
    }
}

//! Putting delayed tasks in line as they fall due.

use std::time::{Duration, Instant};

use super::WorkQueue;
use crate::queue::News;
use crate::queue::lane::Queue;
use crate::queue::slots::Due;
use crate::task::{Closure, Local, Origin, Ticket};
use crate::time::Time;

/// With more delayed tasks than this pending, their wake-ups are at least `CROWD_PAUSE` apart. A
/// wake-up costs as much CPU as a hundred timers.
const CROWD: usize = 1000;
const CROWD_PAUSE: Duration = Duration::from_millis(1);

impl WorkQueue {
    /// Puts the delayed tasks that are due in line. `real_now` was read before this call, so
    /// whatever was posted before a deadline is taken first. Returns whether any may have been due.
    #[inline]
    pub(crate) fn release_due(&mut self, real_now: Instant) -> bool {
        if self.incoming.attention.has(News::DEADLINE) {
            self.take_incoming();
        }
        if self.next_deadline == Time::NEVER {
            return false;
        }
        let now = self.incoming.clock.now_given(real_now);
        if now < self.next_deadline {
            return false;
        }
        self.take_news();
        if self.shutdown.is_none() {
            self.release_delayed(now, u64::MAX);
        }
        true
    }

    /// Merges the local and the shared deadlines up to `time`, and learns the next one exactly.
    pub(super) fn release_delayed(&mut self, time: Time, before_sequence: u64) {
        let mut shared = self.incoming.slots.lock();

        self.next_deadline = loop {
            let local_first = self.slots.first_deadline();
            let shared_first = shared.slots.first_deadline();
            let Some(first) = local_first.into_iter().chain(shared_first).min() else {
                break Time::NEVER;
            };
            if first.time > time || first.key.generation >= before_sequence {
                break first.time;
            }
            if self.slots.delayed_count() + shared.slots.delayed_count() > CROWD {
                self.quiet_until = time.after(CROWD_PAUSE);
            }
            let (header, due) = if Some(first) == local_first {
                self.slots.release(first, Ticket::Local)
            } else {
                shared.slots.release(first, Ticket::Shared)
            };
            let line = &mut self.lanes[header.priority() as usize][Queue::Line];
            match due {
                Due::Task(closure) => line.push_closure(header.in_epoch(self.epoch), closure),
                Due::Ticket(ticket) => line.push_ticket(header.in_epoch(self.epoch), ticket),
            }
        };
        shared.known_deadline = self.next_deadline;
    }

    /// The earliest deadline of a task that is not cancelled.
    pub(crate) fn exact_deadline(&mut self) -> Time {
        if self.next_deadline != Time::NEVER {
            self.release_delayed(Time(0), 0);
        }
        self.next_deadline
    }

    /// When a loop with nothing else to do should look at its delayed tasks.
    pub(crate) fn wake_time(&mut self) -> Time {
        let deadline = self.exact_deadline();
        if self.precise_timers == 0 { deadline.max(self.quiet_until) } else { deadline }
    }

    /// No delayed task is due before this.
    pub(crate) fn deadline_bound(&self) -> Time {
        self.next_deadline
    }

    /// Removes the tasks that a closed queue still has in its slots.
    pub(crate) fn take_delayed(
        &mut self,
    ) -> impl Iterator<Item = (Origin, Closure<Local>)> + use<> {
        self.next_deadline = Time::NEVER;
        let shared = self.incoming.slots.lock().slots.take_all();
        let shared = shared.map(|slot| (slot.header.origin, slot.closure.into_local()));
        shared.chain(self.slots.take_all().map(|slot| (slot.header.origin, slot.closure)))
    }
}

//! The half of a loop that only its own thread touches: it takes the posts, and picks what runs.

use std::cell::RefMut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use super::attention::News;
use super::incoming::{Control, Cut, IncomingQueue, Lines, Shutdown};
use super::lane::{Lane, Next, Place, Queue, Rules, Verdict};
use super::linger::Linger;
use super::pending::{PendingTask, PendingTasks, WaitReason};
use super::rarely;
use super::slots::{Slot, Slots};
use crate::PostError;
use crate::sync::{AtomicU64, real_now};
use crate::table::Key;
use crate::task::{Closure, Epoch, Fate, Flag, Header, Local, Origin, Priority, TaskQueue, Ticket};
use crate::time::Time;

/// With more delayed tasks than this pending, their wake-ups are at least `CROWD_PAUSE` apart. A
/// wake-up costs as much CPU as a hundred timers.
const CROWD: usize = 1000;
const CROWD_PAUSE: Duration = Duration::from_millis(1);

/// An epoch that no task reaches.
pub(crate) const NO_LIMIT: Epoch = Epoch::MAX;

pub(crate) struct WorkQueue {
    incoming: Arc<IncomingQueue>,
    lanes: [Lane; 3],
    /// Swapped with the incoming lines, and empty between two takes.
    batch: Lines,
    linger: Linger,
    /// Delayed and cancelable tasks that never leave this thread.
    slots: Slots<Local>,
    /// No delayed task is due before this. Cancelling leaves it too early, which is safe.
    next_deadline: Time,
    /// Until then, a crowd of delayed tasks does not wake the loop again.
    quiet_until: Time,
    /// While there are any, no wake-up is put off.
    pub(crate) precise_timers: usize,
    /// What [`News::DOORBELL`] puts in line.
    pub(crate) doorbell: Option<(Header, fn())>,
    // What the incoming queue said when it was last taken:
    epoch: Epoch,
    barrier: Epoch,
    shutdown: Option<Shutdown>,
    /// The outermost level is emptying the closed queue, and nothing holds a task back.
    draining: bool,
}

impl WorkQueue {
    pub(crate) fn new(incoming: &Arc<IncomingQueue>, may_spin: bool) -> Self {
        let pool = &incoming.pool;
        Self {
            incoming: Arc::clone(incoming),
            lanes: Priority::HIGHEST_FIRST.map(|_| Lane::new(pool)),
            batch: Lines::new(pool),
            linger: Linger::new(may_spin),
            slots: Slots::new(pool),
            next_deadline: Time::NEVER,
            quiet_until: Time(0),
            precise_timers: 0,
            doorbell: None,
            epoch: 0,
            barrier: NO_LIMIT,
            shutdown: None,
            draining: false,
        }
    }

    pub(crate) fn shutdown(&self) -> Option<Shutdown> {
        self.shutdown
    }

    pub(crate) fn has_barrier(&self) -> bool {
        self.barrier != NO_LIMIT
    }

    #[inline]
    fn lane(&mut self, header: Header) -> &mut Lane {
        &mut self.lanes[header.priority() as usize]
    }

    /// Decides whether a post from this thread is accepted. Earlier posts from other threads go
    /// into line first, which is what keeps the one order.
    #[inline]
    pub(crate) fn admit(&mut self, header: Header) -> Result<(), PostError> {
        self.take_news();
        self.incoming.admit(header, self.shutdown.is_some())
    }

    #[inline]
    pub(crate) fn push(&mut self, header: Header, task: impl FnOnce() + 'static) {
        self.push_in_epoch(header, self.epoch, task);
    }

    #[inline(always)]
    fn push_in_epoch(&mut self, header: Header, epoch: Epoch, task: impl FnOnce() + 'static) {
        let (header, probes) = (header.in_epoch(epoch), self.incoming.probes);
        if probes.are_on() {
            return rarely(|| self.push_as_is(header, probes.attach(header, None, task)));
        }
        self.push_as_is(header, task);
    }

    #[inline(always)]
    fn push_as_is(&mut self, header: Header, task: impl FnOnce() + 'static) {
        if header.is(Flag::Front) {
            self.lane(header).push_front(Slot { header, closure: Closure::new(task) });
        } else {
            self.lane(header)[Queue::Line].push(header, task);
        }
    }

    /// Puts work that has already had its turn back at the front. No limit or cut applies to it.
    pub(crate) fn resume(&mut self, header: Header, task: impl FnOnce() + 'static) {
        self.push_in_epoch(header.with(Flag::Front), 0, task);
    }

    /// Queues a task that is delayed, or cancelable, or both. Also returns whether a sleeping
    /// loop has to hear of it.
    #[inline(always)]
    pub(crate) fn push_in_slot(
        &mut self,
        header: Header,
        deadline: Option<Time>,
        task: impl FnOnce() + 'static,
    ) -> (Key, bool) {
        let (sequence, probes) = (self.incoming.sequence.next_local(), self.incoming.probes);
        let key = if probes.are_on() {
            let due = deadline.map(|time| (&self.incoming.clock, time));
            rarely(|| {
                self.slots.insert(sequence, header, deadline, probes.attach(header, due, task))
            })
        } else {
            self.slots.insert(sequence, header, deadline, task)
        };
        let Some(time) = deadline else {
            let header = header.in_epoch(self.epoch);
            self.lane(header)[Queue::Line].push_ticket(header, Ticket::Local(key));
            return (key, true);
        };
        let is_earliest = time < self.next_deadline;
        self.next_deadline = self.next_deadline.min(time);
        (key, is_earliest)
    }

    #[inline(always)]
    pub(crate) fn cancel(&mut self, key: Key) -> Option<Closure<Local>> {
        if self.slots.claim_ticket_sweep(&self.incoming.pool) {
            self.sweep_tickets();
        }
        self.slots.cancel(key)
    }

    pub(crate) fn is_pending(&self, key: Key) -> bool {
        self.slots.contains(key)
    }

    #[cold]
    fn sweep_tickets(&mut self) {
        for queue in self.lanes.iter_mut().flat_map(|lane| &mut lane.queues) {
            queue.retain_tickets(|ticket| match ticket {
                Ticket::Shared(key) => self.incoming.is_pending(key),
                Ticket::Local(key) => self.slots.contains(key),
            });
        }
    }

    #[inline]
    pub(crate) fn take_news(&mut self) {
        if self.incoming.attention.has(News::ANY) {
            self.take_incoming();
        }
    }

    /// Swaps the incoming lines for empty ones, and appends them to the lanes. Returns their size in bytes.
    fn take_incoming(&mut self) -> usize {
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
        if let Some((header, task)) = self.doorbell.filter(|_| news.includes(News::DOORBELL)) {
            self.push(header, task);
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
    fn release_delayed(&mut self, time: Time, before_sequence: u64) {
        let mut shared = self.incoming.slots.lock();
        let (lanes, epoch) = (&mut self.lanes, self.epoch);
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
            let lanes = &mut *lanes;
            let line_for = move |header: Header| {
                let lanes = lanes;
                (header.in_epoch(epoch), &mut lanes[header.priority() as usize][Queue::Line])
            };
            if Some(first) == local_first {
                self.slots.release(first, Ticket::Local, line_for);
            } else {
                shared.slots.release(first, Ticket::Shared, line_for);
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

    /// Finds the task that runs next at a level that stops at the epoch in `limit`.
    #[inline(always)]
    pub(crate) fn next(&mut self, nested: bool, limit: &AtomicU64) -> Option<Next> {
        let rules = self.rules(nested, limit);
        // Nearly always, the first task that is found may run and nothing has come to outrank it.
        for (priority, lane) in Priority::HIGHEST_FIRST.into_iter().zip(&self.lanes) {
            if !lane.is_empty() {
                let may_be_outranked = self.incoming.attention.has(News::outranking(priority))
                    || priority == Priority::Idle && self.next_deadline != Time::NEVER;
                match lane.plain_head(rules) {
                    Some(origin) if !may_be_outranked => {
                        return Some(Next { origin, priority, place: Place::LINE });
                    }
                    _ => break,
                }
            }
        }
        self.search(nested, limit)
    }

    #[inline(never)]
    fn search(&mut self, nested: bool, limit: &AtomicU64) -> Option<Next> {
        let mut next = self.next_in_lanes(nested, limit);
        if self
            .incoming
            .attention
            .has(next.map_or(News::ANY, |next| News::outranking(next.priority)))
        {
            if next.is_none() {
                self.linger.before_take();
                let bytes = self.take_incoming();
                self.linger.after_take(bytes);
            } else {
                self.take_incoming();
            }
            next = self.next_in_lanes(nested, limit);
        }
        if next?.priority == Priority::Idle
            && self.next_deadline != Time::NEVER
            && self.release_due(real_now())
        {
            next = self.next_in_lanes(nested, limit);
        }
        next
    }

    #[inline]
    fn next_in_lanes(&mut self, nested: bool, limit: &AtomicU64) -> Option<Next> {
        let rules = self.rules(nested, limit);
        self.lanes.iter_mut().filter(|lane| !lane.is_empty()).find_map(|lane| lane.next(rules))
    }

    /// Made anew after any take: a quit sets its limit before a later task can be posted.
    #[inline(always)]
    fn rules(&self, nested: bool, limit: &AtomicU64) -> Rules {
        let rules = Rules { nested, barrier: self.barrier, limit: limit.load(Acquire) };
        match self.shutdown {
            None => rules,
            Some(_) if self.draining && !nested => Rules { barrier: NO_LIMIT, ..rules },
            Some(_) => Rules { limit: 0, ..rules },
        }
    }

    /// Lists the waiting tasks, as a level that is or is not `nested` sees them.
    pub(crate) fn pending(&mut self, nested: bool) -> PendingTasks {
        self.take_news();
        let shared = self.incoming.slots.lock();
        let rules = Rules { nested, barrier: self.barrier, limit: NO_LIMIT };
        let listed = |header: Header, reason| PendingTask {
            origin: header.origin,
            priority: header.priority(),
            reason,
        };
        let mut tasks = Vec::new();
        for lane in &self.lanes {
            tasks
                .extend(lane.front.iter().rev().map(|slot| listed(slot.header, WaitReason::Ready)));
            let live =
                lane.queues.iter().flat_map(TaskQueue::iter).filter(|(_, ticket)| match *ticket {
                    Some(Ticket::Shared(key)) => shared.slots.contains(key),
                    Some(Ticket::Local(key)) => self.slots.contains(key),
                    None => true,
                });
            tasks.extend(live.map(|(header, _)| match rules.judge(header) {
                Verdict::Hold => listed(header, WaitReason::Barrier),
                Verdict::Defer => listed(header, WaitReason::Nested),
                Verdict::Run | Verdict::AfterQuit => listed(header, WaitReason::Ready),
            }));
        }
        let mut delayed: Vec<_> = self.slots.delayed().chain(shared.slots.delayed()).collect();
        drop(shared);
        delayed.sort_unstable_by_key(|(deadline, _)| *deadline);
        let now = self.incoming.clock.now();
        tasks.extend(delayed.into_iter().map(|(deadline, header)| {
            listed(header, WaitReason::Delayed(deadline.time.since(now)))
        }));
        PendingTasks(tasks)
    }

    /// Lets [`next`](Self::next) go through a closed queue.
    pub(crate) fn start_draining(&mut self) {
        self.take_news();
        self.draining = true;
    }

    /// Ends the borrow, then runs or drops `next`, which was found under that same borrow.
    #[inline(always)]
    pub(crate) fn consume(mut work: RefMut<'_, Self>, next: Next, fate: Fate) {
        match next.place {
            Place::Head(queue) => {
                let queue =
                    RefMut::map(work, |work| &mut work.lanes[next.priority as usize][queue]);
                TaskQueue::consume_front(queue, fate);
            }
            Place::Ticket(_) | Place::Front => {
                let closure = work.take_closure(next);
                drop(work);
                if let Some(closure) = closure {
                    closure.consume(fate);
                }
            }
        }
    }

    /// Removes `next`, which was found under this borrow. `None` means that it was cancelled.
    pub(crate) fn take_closure(&mut self, next: Next) -> Option<Closure<Local>> {
        let lane = &mut self.lanes[next.priority as usize];
        match next.place {
            Place::Front => Some(lane.take_front()),
            Place::Head(queue) => lane[queue].pop_closure(),
            Place::Ticket(queue) => match lane[queue].pop_ticket()? {
                Ticket::Local(key) => self.slots.redeem(key),
                Ticket::Shared(key) => {
                    self.incoming.slots.lock().slots.redeem(key).map(Closure::into_local)
                }
            },
        }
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

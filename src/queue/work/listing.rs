//! Listing the tasks that wait.

use super::{NO_LIMIT, WorkQueue};
use crate::queue::lane::{Rules, Verdict};
use crate::queue::{PendingReason, PendingTask, PendingTasks};
use crate::task::{Header, TaskQueue, Ticket};

impl WorkQueue {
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
            tasks.extend(
                lane.front.iter().rev().map(|slot| listed(slot.header, PendingReason::Ready)),
            );
            let live =
                lane.queues.iter().flat_map(TaskQueue::iter).filter(|(_, ticket)| match *ticket {
                    Some(Ticket::Shared(key)) => shared.slots.contains(key),
                    Some(Ticket::Local(key)) => self.slots.contains(key),
                    None => true,
                });
            tasks.extend(live.map(|(header, _)| match rules.judge(header) {
                Verdict::Hold => listed(header, PendingReason::Barrier),
                Verdict::Defer => listed(header, PendingReason::Nested),
                Verdict::Run | Verdict::AfterQuit => listed(header, PendingReason::Ready),
            }));
        }
        let mut delayed: Vec<_> = self.slots.delayed().chain(shared.slots.delayed()).collect();
        drop(shared);
        delayed.sort_unstable_by_key(|(deadline, _)| *deadline);
        let now = self.incoming.clock.now();
        tasks.extend(delayed.into_iter().map(|(deadline, header)| {
            listed(header, PendingReason::Delayed(deadline.time.since(now)))
        }));
        PendingTasks(tasks)
    }
}

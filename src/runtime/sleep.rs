//! Falling asleep without missing a post or a deadline.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Core;
use super::mock::MockLoop;
use crate::pump::NextWork;
use crate::queue::RunLevel;
use crate::sync::real_now;

/// A poster that was pre-empted half-way nearly always wakes the loop as it finishes. Since it may
/// not, the loop looks again after this long.
const UNFINISHED_POST_RETRY: Duration = Duration::from_millis(1);

impl Core {
    /// The round of the mock clock, if there is one. Read it before the pump is polled.
    pub(super) fn mock_round(&self) -> u64 {
        self.mock.as_ref().map_or(0, |(mock, _)| mock.round.load(SeqCst))
    }

    /// Marks the loop asleep, unless there is work or `must_end` says so, and tells when to look
    /// again. `level` is `None` where no task may run. Unless it answers `Now`, the sleep hooks
    /// await their `after`.
    pub(super) fn fall_asleep(
        &self,
        level: Option<RunLevel<'_>>,
        mock_round: u64,
        must_end: impl FnOnce() -> bool,
    ) -> NextWork {
        // First, so that what the hooks post is seen.
        self.before_sleep();
        let next = self.mark_asleep_if_idle(level, mock_round, must_end);
        if next == NextWork::Now {
            self.after_sleep();
        }
        next
    }

    fn mark_asleep_if_idle(
        &self,
        level: Option<RunLevel<'_>>,
        mock_round: u64,
        must_end: impl FnOnce() -> bool,
    ) -> NextWork {
        let incoming = &self.incoming;
        // Both steps may collect, which clears the news. So the reasons not to sleep come after.
        self.work.borrow_mut().refresh_next_deadline();
        if level.is_some_and(|level| self.has_task_in_line(level) || self.has_idle_work(level))
            || must_end()
        {
            return NextWork::Now;
        }
        if let Some((_, member)) = &self.mock {
            member.rested_in.store(MockLoop::FALLING_ASLEEP, SeqCst);
        }
        let mut work = self.work.borrow_mut();
        work.plan_wake_up();
        incoming.wake_state.mark_asleep();

        let takes_tasks = level.is_some() && work.shutdown().is_none();
        let due = incoming.next_collection();
        // A real deadline that has passed is left to the pump. Mock time never passes by itself.
        let is_due_on_mock = self.mock.is_some() && due <= incoming.clock.now();
        if work.has_news()
            || takes_tasks && (is_due_on_mock || work.has_remote_task(true))
            || self.event_sources.any_is_ready()
        {
            incoming.wake_state.mark_awake();
            return NextWork::Now;
        }
        work.trim();
        if let Some((mock, member)) = &self.mock {
            mock.note_rest(member, mock_round, self.busy_count.get());
        }
        let deadline = incoming.clock.instant_of(due).filter(|_| self.mock.is_none());
        let retry = work.has_unfinished_post().then(|| real_now() + UNFINISHED_POST_RETRY);
        let first = deadline.into_iter().chain(retry).min();
        first.filter(|_| takes_tasks).map_or(NextWork::WhenWoken, NextWork::At)
    }

    /// Whether another thread has handed anything over, which is then in line. See [`RunLevel`] for
    /// `thorough`.
    #[inline(always)]
    pub(super) fn take_remote_work(&self, thorough: bool) -> bool {
        let mut work = self.work.borrow_mut();
        let has_news = work.has_news();
        if has_news {
            work.collect_some();
        }
        has_news || work.has_remote_task(thorough)
    }
}

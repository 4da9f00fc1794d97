//! The poster's half: what is noted about a task as it is posted.

use std::sync::Arc;
use std::time::Instant;

use tracing::Span;

use super::{Monitor, TaskBacktrace, span};
use crate::backlog::{Backlog, Charge};
use crate::sync::real_now;
use crate::task::Header;
use crate::time::{Clock, Time};
use crate::unwind::ignore_panic;

/// What a loop wants noted about its tasks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Probes {
    pub(super) any: bool,
    pub(super) time: bool,
    pub(super) spans: bool,
    pub(super) backtraces: bool,
}

/// What was noted about one task. Making or dropping one may call a `tracing` subscriber.
pub(crate) struct Probe {
    pub(super) header: Header,
    /// When it was posted, or falls due. `None` for a pump's callback, and for a mock deadline.
    pub(super) ready_at: Option<Instant>,
    pub(super) lineage: Option<Box<Lineage>>,
}

pub(super) struct Lineage {
    /// The task's own span, already linked to its post.
    pub(super) span: Option<Span>,
    /// The backtrace of the task that posted it.
    pub(super) parent: Option<TaskBacktrace>,
    charge: Option<Charge>,
}

impl Drop for Lineage {
    fn drop(&mut self) {
        ignore_panic(|| drop(self.span.take()));
    }
}

impl Probe {
    /// Counts what it has allocated toward `backlog`.
    #[inline]
    pub(crate) fn counted_in(mut self, backlog: &Arc<Backlog>) -> Self {
        if let Some(lineage) = &mut self.lineage {
            lineage.charge = backlog.sample(size_of::<Lineage>());
        }
        self
    }

    /// Runs `task` under the tools of this thread's loop.
    #[inline]
    pub(crate) fn run(self, task: impl FnOnce()) {
        Monitor::run_current(self, task);
    }
}

impl Probes {
    #[inline]
    pub(crate) fn are_on(self) -> bool {
        self.any
    }

    /// Notes a task that is being posted. Hold no lock or borrow.
    #[inline]
    pub(crate) fn probe(self, header: Header, deadline: Option<(&Clock, Time)>) -> Probe {
        let lineage = (self.spans || self.backtraces).then(|| self.lineage(header));
        let ready_at = self.time.then(real_now).and_then(|now| match deadline {
            None => Some(now),
            Some((clock, _)) if clock.is_mock() => None,
            Some((clock, time)) => clock.instant_of(time).map(|due| due.max(now)),
        });
        Probe { header, ready_at, lineage }
    }

    /// For a task that the loop makes on its sender's behalf. It calls no subscriber.
    #[inline]
    pub(crate) fn probe_without_lineage(self, header: Header) -> Option<Probe> {
        self.any.then(|| Probe { header, ready_at: self.time.then(real_now), lineage: None })
    }

    fn lineage(self, header: Header) -> Box<Lineage> {
        Box::new(Lineage {
            span: self.spans.then(|| ignore_panic(|| span::post(header))).flatten(),
            parent: TaskBacktrace::current().filter(|_| self.backtraces),
            charge: None,
        })
    }
}

//! The poster's half: what is noted about a task as it is posted.

use std::time::Instant;

use tracing::Span;

use super::{Monitor, TaskBacktrace, span};
use crate::sync::real_now;
use crate::task::Header;
use crate::time::{Clock, Time};

/// What a loop wants noted about its tasks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Probes {
    pub(super) any: bool,
    pub(super) time: bool,
    pub(super) spans: bool,
    pub(super) backtraces: bool,
}

pub(super) struct Probe {
    pub(super) header: Header,
    /// When it was posted, or falls due. `None` for a pump's callback, and for a mock deadline.
    pub(super) ready_at: Option<Instant>,
    pub(super) lineage: Option<Box<Lineage>>,
}

pub(super) struct Lineage {
    /// The task's own span, already linked to its post.
    pub(super) span: Span,
    /// The backtrace of the task that posted it.
    pub(super) parent: Option<TaskBacktrace>,
}

impl Probes {
    #[inline]
    pub(crate) fn are_on(self) -> bool {
        self.any
    }

    /// Wraps a task that is being posted.
    #[inline]
    pub(crate) fn attach<F: FnOnce()>(
        self,
        header: Header,
        deadline: Option<(&Clock, Time)>,
        task: F,
    ) -> impl FnOnce() + use<F> {
        let probe = self.probe(header, deadline);
        move || Monitor::run_current(probe, task)
    }

    #[inline]
    pub(super) fn probe(self, header: Header, deadline: Option<(&Clock, Time)>) -> Probe {
        let lineage = (self.spans || self.backtraces).then(|| self.lineage(header));
        let ready_at = self.time.then(real_now).and_then(|now| match deadline {
            None => Some(now),
            Some((clock, _)) if clock.is_mock() => None,
            Some((clock, time)) => clock.instant_of(time).map(|due| due.max(now)),
        });
        Probe { header, ready_at, lineage }
    }

    fn lineage(self, header: Header) -> Box<Lineage> {
        Box::new(Lineage {
            span: if self.spans { span::post(header) } else { Span::none() },
            parent: TaskBacktrace::current().filter(|_| self.backtraces),
        })
    }
}

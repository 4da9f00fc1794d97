//! The poster's half: what is noted about a task as it is posted.

use std::time::Instant;

use tracing::Span;

use super::{Monitor, TaskBacktrace};
use crate::sync::real_now;
use crate::task::Header;
use crate::time::{Clock, Time};

/// What a loop wants noted about its tasks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Probes {
    pub(super) any: bool,
    pub(super) time: bool,
    /// The poster's span and backtrace.
    pub(super) lineage: bool,
}

pub(super) struct Probe {
    pub(super) header: Header,
    /// When it was posted, or falls due. `None` for a pump's callback, and for a mock deadline.
    pub(super) ready_at: Option<Instant>,
    pub(super) lineage: Option<Box<Lineage>>,
}

pub(super) struct Lineage {
    pub(super) span: Span,
    pub(super) backtrace: Option<TaskBacktrace>,
}

impl Probes {
    #[inline]
    pub(crate) fn are_on(self) -> bool {
        self.any
    }

    /// Wraps a task that is being posted.
    pub(crate) fn attach<F: FnOnce()>(
        self,
        header: Header,
        deadline: Option<(&Clock, Time)>,
        task: F,
    ) -> impl FnOnce() + use<F> {
        let probe = self.probe(header, deadline);
        move || Monitor::run_current(probe, task)
    }

    fn probe(self, header: Header, deadline: Option<(&Clock, Time)>) -> Probe {
        let ready_at = self.time.then(real_now).and_then(|now| match deadline {
            None => Some(now),
            Some((clock, _)) if clock.is_mock() => None,
            Some((clock, time)) => clock.instant_of(time).map(|due| due.max(now)),
        });
        let lineage =
            || Box::new(Lineage { span: Span::current(), backtrace: TaskBacktrace::current() });
        Probe { header, ready_at, lineage: self.lineage.then(lineage) }
    }
}

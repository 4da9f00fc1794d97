//! A listing of the tasks that wait, and why.

use std::collections::HashMap;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use crate::task::{Header, Priority};

/// Why a task has not run yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum PendingReason {
    /// It waits only for its turn.
    Ready,
    /// A nested run is under way, and the task is non-nestable or its callback is on the stack.
    Nested,
    /// It was posted, or fell due, behind a barrier that is still up.
    Barrier,
    /// Its sequence is paused.
    Paused,
    /// Its deadline is this far away. `Duration::MAX` means never.
    Delayed(Duration),
}

/// One task in a [`PendingTasks`] listing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PendingTask {
    /// Where it was posted.
    pub origin: &'static Location<'static>,
    /// Its priority.
    pub priority: Priority,
    /// Why it waits.
    pub reason: PendingReason,
}

impl PendingTask {
    pub(crate) fn new(header: Header, reason: PendingReason) -> Self {
        Self { origin: header.origin, priority: header.priority(), reason }
    }
}

/// What a loop or a pool has not run yet, from [`LocalRunner::pending`](crate::LocalRunner::pending)
/// or [`PoolRunner::pending`](crate::PoolRunner::pending).
///
/// It prints as a table, with one line for each posting site and reason, the most numerous first.
#[derive(Clone, Debug)]
pub struct PendingTasks(pub(crate) Vec<PendingTask>);

impl PendingTasks {
    /// The tasks in line, by priority, and then the delayed ones by deadline.
    pub fn tasks(&self) -> &[PendingTask] {
        &self.0
    }
}

impl fmt::Display for PendingTasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("no task is pending");
        }
        let mut groups = HashMap::new();
        for (place, task) in self.0.iter().enumerate() {
            let group = (task.origin, task.priority, std::mem::discriminant(&task.reason));
            groups.entry(group).or_insert((0, place)).0 += 1;
        }
        let mut groups: Vec<(usize, usize)> = groups.into_values().collect();
        groups.sort_unstable_by_key(|&(count, first)| (std::cmp::Reverse(count), first));

        write!(f, "{:>7}  {:<8}  {:<24}  posted at", "tasks", "priority", "waiting for")?;
        for (count, first) in groups {
            let PendingTask { origin, priority, reason } = self.0[first];
            let reason = match reason {
                PendingReason::Ready => "its turn".to_owned(),
                PendingReason::Nested => "a nested run to end".to_owned(),
                PendingReason::Barrier => "a barrier".to_owned(),
                PendingReason::Paused => "its sequence to resume".to_owned(),
                PendingReason::Delayed(Duration::MAX) => "ever".to_owned(),
                PendingReason::Delayed(left) => format!("a deadline in {left:.1?}"),
            };
            write!(f, "\n{count:>7}  {:<8}  {reason:<24}  {origin}", format!("{priority:?}"))?;
        }
        Ok(())
    }
}

//! Seeing who posted what, and who blocks the loop.
//!
//! With any tool on, a post wraps its task in a [`Probe`], which runs it under the loop's
//! [`Monitor`]. With none on, a post tests one flag and nothing else changes.

mod backtrace;
mod monitor;
mod probe;
mod slow;
mod span;
mod statistics;
mod watchdog;

pub use backtrace::TaskBacktrace;
pub(crate) use monitor::{Monitor, Tools};
pub(crate) use probe::{Probe, Probes};
pub use slow::SlowTask;
pub(crate) use slow::SlowTasks;
pub use statistics::{SiteStatistics, Statistics};
pub use watchdog::{Hang, Watchdog};

//! Spans, task backtraces, statistics, slow-task reports, the watchdog and the pending listing.

mod backtraces;
mod origins;
mod pending;
mod perfetto;
mod slow_tasks;
mod spans;
mod statistics;
mod support;
mod timeline;
mod watchdog;
